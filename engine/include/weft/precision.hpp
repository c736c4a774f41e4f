// Trading the accuracy of matrix products for speed.
#pragma once

#include <cstdint>

namespace weft {

/// How far float32 matrix products may round their operands for speed. Sums and tensors stay float32.
enum class Precision : std::uint8_t {
  highest,  ///< not at all
  high,     ///< to TF32, on a GPU
  medium,   ///< also to bfloat16, on a processor where that is quicker
};

/// Sets the precision for the whole process, which starts at `highest`.
void set_float32_matmul_precision(Precision precision);

/// The precision that is set.
Precision get_float32_matmul_precision();

}  // namespace weft

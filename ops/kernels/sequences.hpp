// The contracts of the kernels that treat each sequence of a packed batch alone.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

struct Sequences {
  std::int64_t count;           // B
  std::int64_t tokens;          // N
  const std::int64_t* offsets;  // [B + 1], in the device's memory
};

// NaN wins in `max`, where ties share the gradient and no sequence is empty. Only `max` has a backward
// kernel.
enum class Pooling : std::uint8_t { sum, max };

struct SequencePooling {
  Pooling kind;
  DType dtype;
  Sequences sequences;
  std::int64_t width;
  const void* input;  // [N, width]
  void* output;       // [B, width]
};

}  // namespace weft::detail

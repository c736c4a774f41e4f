// Intel's matrix unit, AMX. Its registers are tiles of up to 16 rows of 64 bytes.
// Use it only where `processor::has_amx()`.
#pragma once

#include <cstdint>

namespace weft::detail::cpu::amx {

inline constexpr std::int64_t most_rows = 16;
inline constexpr std::int64_t panel_width = 64;

// out = a @ b + addend. Each element of a and b holds two bfloat16 numbers, neighbours along the depth.
struct Product {
  std::int64_t rows;
  std::int64_t panels;
  std::int64_t depth;
  const float* a;
  std::int64_t a_stride;
  const float* b;
  std::int64_t panel_stride;
  float* out;
  std::int64_t out_stride;
  const float* addend;  // or null
  std::int64_t addend_stride;
};

void multiply(Product product);

}  // namespace weft::detail::cpu::amx

#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace weft::detail {

struct SizeClass {
  std::size_t index;
  std::size_t bytes;
};

// Rounds up to 5, 6, 7 or 8 times a power of two.
inline SizeClass size_class(std::size_t bytes) {
  const std::size_t last = std::max<std::size_t>(bytes, 512) - 1;
  const std::size_t shift = std::bit_width(last) - 3;
  const std::size_t steps = (last >> shift) + 1;
  return {.index = 4 * shift + steps, .bytes = steps << shift};
}

}  // namespace weft::detail

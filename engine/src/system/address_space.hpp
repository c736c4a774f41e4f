// WebAssembly has a `size_t` of 32 bits, into which a larger size would wrap around.
#pragma once

#include "engine/src/tensor/op.hpp"

#include <cstddef>
#include <cstdint>

namespace weft::detail {

inline constexpr bool has_small_address_space = sizeof(std::size_t) < sizeof(std::int64_t);

// The bytes of `count` elements, to ask an allocator for.
inline std::size_t addressable_bytes(std::int64_t count, std::int64_t element_bytes) {
  const std::int64_t bytes = count * element_bytes;
  if constexpr (has_small_address_space) {
    check(bytes <= PTRDIFF_MAX, "out of memory: a 32-bit program cannot allocate {} bytes", bytes);
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace weft::detail

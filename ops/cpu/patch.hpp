#pragma once

#include <weft/dtype.hpp>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace weft::detail::cpu {

struct PatchSize {
  std::int64_t rows;
  std::int64_t width;

  bool operator==(const PatchSize&) const = default;
};

// Where a rectangle of an array's elements lies. Strides count elements.
struct Patch {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t stride;
  DType dtype;

  template <class T>
  T* row(std::int64_t index) const {
    return reinterpret_cast<T*>(data) + index * row_stride;
  }
  Patch transposed() const { return {data, stride, row_stride, dtype}; }
};

template <class T>
Patch patch_at(const T* data, std::int64_t row_stride, std::int64_t stride) {
  return {reinterpret_cast<std::byte*>(const_cast<T*>(data)), row_stride, stride, dtype_of<T>};
}

// Compilers vectorize loops over bytes more readily than loops over booleans.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

}  // namespace weft::detail::cpu

// The factorizations under `linalg`.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

// [count, size, size]
struct Squares {
  DType dtype;
  std::int64_t count;
  std::int64_t size;
  void* data;
};

// Which part of a square matrix is read.
struct Triangle {
  bool upper = false;
  bool unit = false;  // the diagonal counts as ones
};

}  // namespace weft::detail

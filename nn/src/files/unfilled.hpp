#pragma once

#include <weft/tensor.hpp>

namespace weft::detail {

// A weight that must be written before it is read. Until then a large one takes no host memory.
Tensor unfilled_weight(const Shape& shape, DType dtype, Device device);

// Whether any of its elements is still to be written, and whether all are.
bool is_unfilled(const Tensor& x);
bool is_wholly_unfilled(const Tensor& x);

}  // namespace weft::detail

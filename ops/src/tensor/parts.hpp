// Views of part of a tensor. A `cut` is an unrecorded function from a tensor to that part of it, in which no
// element appears twice. Cutting the input's gradient the same way shows where the part's gradient belongs.
#pragma once

#include "engine/src/graph/node.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft::detail {

// The scope of an op that gives a view. Such an op takes its argument by value, and this releases it at the
// end. The view of a temporary is then alone with its elements, so `check_not_lost` can refuse
// `select(x[mask], 1, 0) = 0`.
class ViewOp {
 public:
  ViewOp(const char* name, Tensor& argument) : op_(name), argument_(argument) {}
  ~ViewOp() { argument_ = Tensor(); }
  ViewOp(const ViewOp&) = delete;
  ViewOp& operator=(const ViewOp&) = delete;

 private:
  Op op_;
  Tensor& argument_;
};

template <class Cut>
Tensor part_of(const Tensor& x, Cut cut);

// Zeros of a shape, with `values` in the part that `cut` gives.
template <class Cut>
Tensor among_zeros(const Tensor& values, const Shape& shape, Cut cut) {
  Tensor result = filled(shape, 0, values.dtype(), values.device());
  backend_of(values).copy(view_of(cut(result)), view_of(values));
  return record(std::move(result), {values},
                [cut](Backward& back) { back.give(0, part_of(back.grad(), cut)); });
}

template <class Cut>
Tensor part_of(const Tensor& x, Cut cut) {
  return record(cut(x), {x}, [cut](Backward& back) {
    auto add = [&](const Tensor& total, const Tensor& part) {
      backend_of(part).accumulate(view_of(cut(total)), view_of(part));
    };
    give_part(back, add, [cut](const Tensor& whole) { return part_of(whole, cut); });
  });
}

// `length` positions along a wrapped dim, `step` apart.
struct Range {
  std::int64_t dim;
  std::int64_t start;
  std::int64_t length;
  std::int64_t step = 1;

  Tensor operator()(const Tensor& x) const {
    Shape shape = x.shape();
    Shape strides = x.strides();
    shape[dim] = length;
    if (length > 1) strides[dim] *= step;
    return alias(x, shape, strides, start * x.strides()[dim]);
  }
};

// One position along a wrapped dim, which is dropped.
struct Position {
  std::int64_t dim;
  std::int64_t index;

  Tensor operator()(const Tensor& x) const {
    return alias(x, without_dim(x.shape(), dim), without_dim(x.strides(), dim), index * x.strides()[dim]);
  }
};

// Wraps a dim for an op that a 0-d tensor has no use for.
inline std::int64_t wrap_existing_dim(std::int64_t dim, const Tensor& x) {
  check(x.dim() > 0, "expected a tensor with dimensions, but got a 0-d one");
  return wrap_dim(dim, x.dim());
}

// A 0-d tensor counts as one element along dim 0.
inline std::int64_t size_along(const Tensor& x, std::int64_t dim) {
  return x.dim() == 0 ? 1 : x.shape()[dim];
}

}  // namespace weft::detail

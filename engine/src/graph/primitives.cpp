#include "engine/src/graph/primitives.hpp"

namespace weft::detail {

namespace {

// Moves into one dim of a view all of `dims` that continue it in memory, at either end.
void join_dims(View& view, std::int64_t into, DimSet dims) {
  for (std::int64_t dim = 0; dim < view.shape.size(); ++dim) {
    if (dim == into || !dims[dim] || view.shape[dim] == 1) continue;
    const bool is_inside = view.strides[dim] * view.shape[dim] == view.strides[into];
    if (!is_inside && view.strides[into] * view.shape[into] != view.strides[dim]) continue;
    if (is_inside) view.strides[into] = view.strides[dim];
    view.shape[into] *= std::exchange(view.shape[dim], 1);
    dim = -1;  // an earlier dim may now continue it
  }
}

// One kernel's worth of a reduction. What was broadcast along other dims is folded once, and stays broadcast.
Tensor folded_along(Fold fold, const Tensor& x, std::int64_t dim, DimSet dims, DType dtype) {
  View in = view_of(x);
  join_dims(in, dim, dims);
  Shape shape = in.shape;
  shape[dim] = 1;
  for (std::int64_t other = 0; other < x.dim(); ++other) {
    if (other != dim && in.strides[other] == 0 && in.shape[other] > 1) in.shape[other] = 1;
  }
  in.numel = in.shape.numel();

  Shape distinct = in.shape;
  distinct[dim] = 1;
  Tensor result = allocate(distinct, dtype, x.device());
  backend_of(x).reduce(fold, view_of(result), in, dim);
  return distinct == shape ? result : expanded(result, shape);
}

}  // namespace

Tensor unrecorded_reduce(Fold fold, const Tensor& x, DimSet dims) {
  const bool counts = x.dtype() == DType::boolean && (fold == Fold::sum || fold == Fold::prod);
  const DType dtype = counts ? DType::int64 : x.dtype();
  Tensor result = x;
  while (true) {
    // The longest dim leaves the least for the next kernel.
    std::optional<std::int64_t> longest;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
      const std::int64_t size = result.shape()[dim];
      if (dims[dim] && size != 1 && (!longest || size >= result.shape()[*longest])) longest = dim;
    }
    if (!longest) return result.is_same(x) ? unrecorded_copy(x, dtype) : compact(result);
    result = folded_along(fold, result, *longest, dims, dtype);
  }
}

Tensor reshaped(const Tensor& x, const Shape& shape) {
  return record(alias(compact(x), shape, contiguous_strides(shape)), {x},
                [original = x.shape()](Backward& back) { back.give(0, reshaped(back.grad(), original)); });
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const std::int64_t leading = to.size() - from.size();
  if (leading < 0) return false;
  for (std::int64_t dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != 1 && from[dim] != to[leading + dim]) return false;
  }
  return true;
}

Tensor expanded(const Tensor& x, const Shape& shape) {
  const std::int64_t leading = shape.size() - x.dim();
  Shape strides;
  for (std::int64_t dim = 0; dim < shape.size(); ++dim) {
    const bool is_own = dim >= leading && x.shape()[dim - leading] == shape[dim];
    strides.push_back(is_own ? x.strides()[dim - leading] : 0);
  }
  return record(alias(x, shape, strides), {x}, pass_through);
}

Tensor summed_to(const Tensor& x, const Shape& shape) {
  if (x.numel() == shape.numel() && x.numel() > 0) return reshaped(x, shape);
  const std::int64_t leading = x.dim() - shape.size();
  DimSet dims;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) dims[dim] = dim < leading || shape[dim - leading] == 1;
  return record(alias(unrecorded_reduce(Fold::sum, x, dims), shape, contiguous_strides(shape)), {x},
                [original = x.shape()](Backward& back) { back.give(0, expanded(back.grad(), original)); });
}

Tensor recorded_copy(const Tensor& x, DType dtype) {
  return record(unrecorded_copy(x, dtype), {x}, pass_through);
}

Tensor unpermuted(const Tensor& gradient) {
  std::int64_t outer_stride = INT64_MAX;
  for (std::int64_t dim = 0; gradient.defined() && dim < gradient.dim(); ++dim) {
    const std::int64_t stride = gradient.strides()[dim];
    if (gradient.shape()[dim] == 1 || stride == 0) continue;
    if (stride > std::exchange(outer_stride, stride)) return recorded_copy(gradient, gradient.dtype());
  }
  return gradient;
}

Tensor added(Tensor a, Tensor b) {
  if (!is_exclusive(a) && is_exclusive(b)) std::swap(a, b);
  const bool in_place = is_exclusive(a) && !is_tracked({b});
  Tensor total = in_place ? a : unrecorded_copy(a, a.dtype());
  backend_of(total).accumulate(view_of(total), view_of(b));
  if (in_place) return total;
  return record(std::move(total), {a, b}, [](Backward& back) {
    back.give(0, back.grad());
    back.give(1, back.grad());
  });
}

void throw_unless_all(const Tensor& conditions, const char* message, MessageValues values) {
  check(conditions.dtype() == DType::boolean, "expected boolean conditions for check_all, but got {}",
        conditions.dtype());
  if (conditions.numel() == 0) return;
  if (is_traced(conditions)) {
    return current_tracer->check_at_each_step(view_of(compact(conditions)), formatted(message, values));
  }
  if (!unrecorded_reduce(Fold::min, conditions, DimSet().set()).item<bool>()) throw_error(message, values);
}

}  // namespace weft::detail

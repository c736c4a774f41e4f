#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/tensor/parts.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <cmath>

namespace weft {

using namespace detail;

namespace {

// The positions of the first `count` along a wrapped dim, in sorted order.
Tensor sorted_positions(const Tensor& x, std::int64_t dim, std::int64_t count, bool descending) {
  const Shape shape = x.dim() > 0 ? with_size(x.shape(), dim, count) : x.shape();
  Tensor indices = allocate(shape, DType::int64, x.device());
  if (indices.numel() > 0) {
    backend_of(x).argsort(x.dtype(), extent_around(x.shape(), dim), descending, size_along(indices, dim),
                          view_of(indices).as<std::int64_t>(), data_of(compact(x)));
  }
  return indices;
}

// The shares of a quantile as a vector. Float32 cannot tell more than 2^24 places apart.
Tensor checked_shares(const Operand& q, const Tensor& x, std::int64_t count) {
  const DType dtype = count <= (1 << 24) ? x.dtype() : DType::float64;
  const Tensor shares = q.is_tensor() ? to(q.tensor(), dtype) : filled({}, q.number(), dtype, x.device());
  check_same_device(x, shares);
  check(shares.dim() <= 1, "expected a number or a vector for q, but got shape {}", shares.shape());
  check_all(logical_and(shares >= 0, shares <= 1), "expected q from 0 to 1; divide a percentage by 100");
  return flatten(shares);
}

// The values at places in the last dim, which may lie between two elements.
Tensor values_at(const Tensor& sorted, const Tensor& places, Interpolation interpolation) {
  auto at = [&](const Tensor& whole_places) { return gather(sorted, -1, to(whole_places, DType::int64)); };
  const Tensor below = floor(places.detach());
  const Tensor above = ceil(places.detach());
  switch (interpolation) {
    case Interpolation::lower: return at(below);
    case Interpolation::higher: return at(above);
    case Interpolation::nearest: return at(round(places.detach()));
    case Interpolation::midpoint: return lerp(at(below), at(above), 0.5);
    default: return lerp(at(below), at(above), to(places - below, sorted.dtype()));
  }
}

}  // namespace

Tensor argsort(const Tensor& x, const SortOptions& options) {
  const Op op("argsort");
  const std::int64_t dim = wrap_dim(options.dim, x.dim());
  return sorted_positions(x, dim, size_along(x, dim), options.descending);
}

ValuesAndIndices sort(const Tensor& x, const SortOptions& options) {
  const Op op("sort");
  const Tensor indices = argsort(x, options);
  return {gather(x, options.dim, indices), indices};
}

ValuesAndIndices topk(const Tensor& x, StrictInt k, const TopkOptions& options) {
  const Op op("topk");
  const std::int64_t dim = wrap_dim(options.dim, x.dim());
  check(k >= 0 && k <= size_along(x, dim), "expected k between 0 and {}, but got {}", size_along(x, dim), k);
  const Tensor indices = sorted_positions(x, dim, k, options.largest);
  return {gather(x, dim, indices), indices};
}

ValuesAndIndices median(const Tensor& x, StrictInt dim, const ReduceOptions& options) {
  const Op op("median");
  const std::int64_t count = size_along(x, wrap_dim(dim, x.dim()));
  check(count > 0, "expected at least one element along dim {}, but got shape {}", dim, x.shape());
  const Tensor nans = sum(isnan(x), dim, {.keepdim = true});  // they are sorted to the end
  const Tensor indices =
      gather(argsort(x, {.dim = dim}), dim, where(nans > 0, count - nans, (count - 1) / 2));
  const Tensor values = gather(x, dim, indices);
  if (options.keepdim) return {values, indices};
  return {squeeze(values, dim), squeeze(indices, dim)};
}

Tensor median(const Tensor& x) {
  const Op op("median");
  if (x.numel() == 0 && is_floating_point(x.dtype())) return mean(x);  // NaN
  const Tensor middle = median(flatten(x.detach()), 0).values;
  // `max` shares the gradient among ties.
  return is_tracked({x}) ? max(masked_fill(x, x > middle, -INFINITY)) : middle;
}

Tensor quantile(const Tensor& x, Operand q, StrictInt dim, const QuantileOptions& options) {
  const Op op("quantile");
  check_floating(x, "x");
  const std::int64_t along = wrap_dim(dim, x.dim());
  const std::int64_t count = size_along(x, along);
  check(count > 0, "expected at least one element along dim {}, but got shape {}", dim, x.shape());
  const Tensor shares = checked_shares(q, x, count);

  // A new last dim takes the reduced one's elements, and then the quantiles.
  const Tensor sorted = sort(transpose(unsqueeze(x, -1), along, -1)).values;
  const Tensor has_nan = isnan(narrow(sorted, -1, count - 1, 1));
  Tensor result = values_at(sorted, where(has_nan, 1, shares) * (count - 1), options.interpolation);
  if (!options.keepdim && x.dim() > 0) result = squeeze(result, along);
  const bool is_vector = q.is_tensor() && q.tensor().dim() == 1;
  return is_vector ? contiguous(squeeze(transpose(unsqueeze(result, 0), 0, -1), -1)) : squeeze(result, -1);
}

Tensor quantile(const Tensor& x, Operand q, const QuantileOptions& options) {
  const Op op("quantile");
  Tensor result = quantile(flatten(x), q, 0, {.interpolation = options.interpolation});
  for (std::int64_t dim = 0; options.keepdim && dim < x.dim(); ++dim) result = unsqueeze(result, -1);
  return result;
}

}  // namespace weft

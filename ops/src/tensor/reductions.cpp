#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/formula_ops.hpp"
#include "ops/src/tensor/overflow.hpp"

#include <algorithm>
#include <cmath>

namespace weft {

using namespace detail;

namespace {

constexpr ReduceOptions keep{.keepdim = true};

Dims every_dim(const Tensor& x) {
  Dims dims;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) dims.push_back(dim);
  return dims;
}

template <class Options>
using AlongDims = Tensor (*)(const Tensor&, const Dims&, const Options&);

template <class Options = ReduceOptions>
Tensor over_every_dim(const char* name, std::type_identity_t<AlongDims<Options>> reduce, const Tensor& x) {
  const Op op(name);
  return reduce(x, every_dim(x), {});
}

// What reducing some dims of a tensor comes to.
struct ReductionPlan {
  ReductionPlan(const Tensor& x, const Dims& given, bool keepdim) {
    for (const std::int64_t dim : wrap_dims(given, x.dim())) dims.set(dim);
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
      kept.push_back(dims[dim] ? 1 : x.shape()[dim]);
      if (keepdim || !dims[dim]) shape.push_back(kept.back());
      if (dims[dim]) count *= x.shape()[dim];
    }
  }

  // Unrecorded.
  Tensor run(Fold fold, const Tensor& x) const {
    const Tensor result = unrecorded_reduce(fold, x, dims);
    return shape == kept ? result : alias(result, shape, contiguous_strides(shape));
  }

  DimSet dims;
  Shape shape;             // of the result
  Shape kept;              // the same under keepdim
  std::int64_t count = 1;  // elements behind each one of the result
};

Tensor summed(const Tensor& x, const ReductionPlan& plan) {
  return record(plan.run(Fold::sum, x), {x}, [kept = plan.kept, shape = x.shape()](Backward& back) {
    back.give(0, expanded(reshape(back.grad(), kept), shape));
  });
}

// Multiplying halves divides by nothing, so derivatives of every order are right at zeros too.
Tensor multiplied_along(Tensor x, std::int64_t dim) {
  if (x.shape()[dim] == 0) return sum(x, dim, keep) + 1;
  while (x.shape()[dim] > 1) {
    const std::int64_t half = x.shape()[dim] / 2;
    const Tensor pairs = narrow(x, dim, 0, half) * narrow(x, dim, half, half);
    x = x.shape()[dim] % 2 == 0 ? pairs : cat({pairs, slice(x, dim, -1)}, dim);
  }
  return x;
}

void check_something_to_choose(const Tensor& x, std::int64_t count) {
  check(count > 0, "expected at least one element along the reduced dims, but got shape {}", x.shape());
}

Tensor extreme(Fold fold, const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const ReductionPlan plan(x, dims, options.keepdim);
  check_something_to_choose(x, plan.count);
  return record(plan.run(fold, x), {x},
                [x = Saved(x), dims, kept = plan.kept](Backward& back, const Tensor& result) {
                  const Tensor is_tied = logical_or(*x == reshape(result, kept), isnan(*x));
                  back.give(0, where(is_tied, reshape(back.grad(), kept) / sum(is_tied, dims, keep), 0));
                });
}

Tensor extreme_position(Fold fold, const Tensor& x, std::int64_t dim, const ReduceOptions& options) {
  const ReductionPlan plan(x, dim, options.keepdim);
  check_something_to_choose(x, plan.count);
  if (x.dim() == 0) return filled({}, 0, DType::int64, x.device());
  const Tensor result = allocate(plan.kept, DType::int64, x.device());
  backend_of(x).arg_reduce(fold, view_of(result), view_of(x), wrap_dim(dim, x.dim()));
  return alias(result, plan.shape, contiguous_strides(plan.shape));
}

ValuesAndIndices extreme_with_position(Fold fold, const Tensor& x, std::int64_t dim,
                                       const ReduceOptions& options) {
  const Tensor indices = extreme_position(fold, x, dim, keep);
  const Tensor values = gather(x, dim, indices);
  if (options.keepdim) return {values, indices};
  return {squeeze(values, dim), squeeze(indices, dim)};
}

Tensor any_or_all(Fold fold, const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const ReductionPlan plan(x, dims, options.keepdim);
  if (plan.count == 0) return filled(plan.shape, fold == Fold::min, DType::boolean, x.device());
  return plan.run(fold, x.dtype() == DType::boolean ? x : x != 0);
}

// A power of values that are not negative, whose gradient at 0 is 0 and not infinite.
Tensor power_flat_at_zero(const Tensor& x, double exponent) {
  const Tensor is_zero = x == 0;
  const Tensor base = masked_fill(x, is_zero, 1);
  return masked_fill(exponent == 0.5 ? sqrt(base) : pow(base, exponent), is_zero,
                     exponent > 0 ? 0 : INFINITY);
}

Tensor variance(const Tensor& x, const Dims& dims, const VarOptions& options) {
  const ReductionPlan plan(x, dims, options.keepdim);
  // Centring twice removes the first mean's rounding, so that a constant gives exactly 0.
  const Tensor shifted = x - mean(x.detach(), dims, keep);
  const Tensor centred = shifted - mean(shifted, dims, keep);
  return summed(squared(centred), plan) / std::max(static_cast<double>(plan.count) - options.correction, 0.0);
}

// A sum of powers of x is that of `x / divisor`, times the same power of the divisor.
struct SumOfPowers {
  Tensor sums;
  Tensor divisor;  // undefined where there was no need for one

  Tensor times_divisor(const Tensor& x) const { return divisor.defined() ? x * divisor : x; }
};

template <class Sum>
SumOfPowers without_overflow(const Tensor& x, const Dims& dims, double power, const Sum& sum_of) {
  const Tensor quick = sum_of(x);
  const Tensor divisor = power > 1 ? overflow_divisor(quick, x, dims, power) : Tensor();
  if (!divisor.defined()) return {quick, {}};
  return {sum_of(x / divisor), reshape(divisor, quick.shape())};
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("sum");
  return summed(x, ReductionPlan(x, dims, options.keepdim));
}

Tensor prod(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("prod");
  const ReductionPlan plan(x, dims, options.keepdim);
  if (!is_tracked({x})) return plan.run(Fold::prod, x);
  if (x.numel() == 0) return sum(x, dims, options) + 1;
  Tensor result = x;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    if (plan.dims[dim]) result = multiplied_along(result, dim);
  }
  return clone(reshape(result, plan.shape));
}

Tensor mean(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("mean");
  check_floating(x, "x");
  const ReductionPlan plan(x, dims, options.keepdim);
  // Not a recorded division, which would save a tensor and so allow only one backward pass.
  return record(plan.run(Fold::sum, x) / plan.count, {x},
                [kept = plan.kept, shape = x.shape(), count = plan.count](Backward& back) {
                  back.give(0, expanded(reshape(back.grad(), kept) / count, shape));
                });
}

Tensor logsumexp(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("logsumexp");
  const ReductionPlan plan(x, dims, options.keepdim);
  const Tensor values = is_floating_point(x.dtype()) ? x : unrecorded_copy(x, DType::float32);
  const Tensor largest = unrecorded_reduce(plan.count > 0 ? Fold::max : Fold::sum, values, plan.dims);
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor total = summed(exp(values - shift), plan);
  const Tensor is_zero = total == 0;
  return masked_fill(log(masked_fill(total, is_zero, 1)) + reshape(shift, plan.shape), is_zero, -INFINITY);
}

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
  const Op op("var");
  const SumOfPowers squares =
      without_overflow(x, dims, 2, [&](const Tensor& y) { return variance(y, dims, options); });
  return squares.times_divisor(squares.times_divisor(squares.sums));
}

Tensor std(const Tensor& x, const Dims& dims, const VarOptions& options) {
  const Op op("std");
  const SumOfPowers squares =
      without_overflow(x, dims, 2, [&](const Tensor& y) { return variance(y, dims, options); });
  return squares.times_divisor(power_flat_at_zero(squares.sums, 0.5));
}

Tensor norm(const Tensor& x, double p, const Dims& dims, const ReduceOptions& options) {
  const Op op("norm");
  check_floating(x, "x");
  check(!std::isnan(p), "expected a number for p, but got NaN");
  if (std::isinf(p)) return extreme(p > 0 ? Fold::max : Fold::min, abs(x), dims, options);
  if (p == 0) return sum(masked_fill(sign(x), x != 0, 1), dims, options);
  if (p == 1) return sum(abs(x), dims, options);
  const SumOfPowers powers = without_overflow(x, dims, p, [&](const Tensor& y) {
    return sum(p == 2 ? squared(y) : power_flat_at_zero(abs(y), p), dims, options);
  });
  return powers.times_divisor(power_flat_at_zero(powers.sums, 1 / p));
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  const Op op("normalize");
  check_non_negative(options.eps, "eps");
  return x / clamp(norm(x, options.p, options.dim, keep), options.eps);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineSimilarityOptions& options) {
  const Op op("cosine_similarity");
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  const std::int64_t dim = wrap_dim(options.dim, shape.size());
  // Only the vectors' own dim is broadcast before their lengths are taken.
  Shape one_vector(std::vector<std::int64_t>(shape.size(), 1));
  if (!shape.empty()) one_vector[dim] = shape[dim];
  auto direction = [&](const Tensor& x) {
    return normalize(expand(x, broadcast_shapes(x.shape(), one_vector)), {.dim = dim, .eps = options.eps});
  };
  return sum(direction(a) * direction(b), dim);
}

Tensor amax(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("amax");
  return extreme(Fold::max, x, dims, options);
}

Tensor amin(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("amin");
  return extreme(Fold::min, x, dims, options);
}

ValuesAndIndices max(const Tensor& x, StrictInt dim, const ReduceOptions& options) {
  const Op op("max");
  return extreme_with_position(Fold::max, x, dim, options);
}

ValuesAndIndices min(const Tensor& x, StrictInt dim, const ReduceOptions& options) {
  const Op op("min");
  return extreme_with_position(Fold::min, x, dim, options);
}

Tensor argmax(const Tensor& x, StrictInt dim, const ReduceOptions& options) {
  const Op op("argmax");
  return extreme_position(Fold::max, x, dim, options);
}

Tensor argmin(const Tensor& x, StrictInt dim, const ReduceOptions& options) {
  const Op op("argmin");
  return extreme_position(Fold::min, x, dim, options);
}

Tensor any(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("any");
  return any_or_all(Fold::max, x, dims, options);
}

Tensor all(const Tensor& x, const Dims& dims, const ReduceOptions& options) {
  const Op op("all");
  return any_or_all(Fold::min, x, dims, options);
}

Tensor sum(const Tensor& x) { return over_every_dim("sum", sum, x); }
Tensor prod(const Tensor& x) { return over_every_dim("prod", prod, x); }
Tensor mean(const Tensor& x) { return over_every_dim("mean", mean, x); }
Tensor logsumexp(const Tensor& x) { return over_every_dim("logsumexp", logsumexp, x); }
Tensor any(const Tensor& x) { return over_every_dim("any", any, x); }
Tensor all(const Tensor& x) { return over_every_dim("all", all, x); }
Tensor var(const Tensor& x) { return over_every_dim<VarOptions>("var", var, x); }
Tensor std(const Tensor& x) { return over_every_dim<VarOptions>("std", weft::std, x); }

Tensor norm(const Tensor& x, double p) {
  const Op op("norm");
  return norm(x, p, every_dim(x));
}

Tensor max(const Tensor& x) {
  const Op op("max");
  return extreme(Fold::max, x, every_dim(x), {});
}

Tensor min(const Tensor& x) {
  const Op op("min");
  return extreme(Fold::min, x, every_dim(x), {});
}

Tensor argmax(const Tensor& x) {
  const Op op("argmax");
  return extreme_position(Fold::max, flatten(x.detach()), 0, {});
}

Tensor argmin(const Tensor& x) {
  const Op op("argmin");
  return extreme_position(Fold::min, flatten(x.detach()), 0, {});
}

bool equal(const Tensor& a, const Tensor& b) {
  const Op op("equal");
  check_same_device(a, b);
  return a.shape() == b.shape() && all(a == b).item<bool>();
}

bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options) {
  const Op op("allclose");
  check(options.rtol >= 0 && options.atol >= 0,
        "expected tolerances that are not negative, but got {} and {}", options.rtol, options.atol);
  const Tensor actual = unrecorded_copy(a, DType::float64);
  const Tensor expected = unrecorded_copy(b, DType::float64);
  const Tensor gap = abs(actual - expected);
  Tensor close = logical_and(isfinite(gap), gap <= options.atol + options.rtol * abs(expected));
  close = logical_or(close, actual == expected);
  if (options.equal_nan) close = logical_or(close, logical_and(isnan(a), isnan(b)));
  return all(close).item<bool>();
}

}  // namespace weft

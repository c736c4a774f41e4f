// Running totals. None divides, so their derivatives are right at zeros too.
#include <weft/elementwise.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/scan.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"

namespace weft {

using namespace detail;

namespace {

using Combine = Tensor (*)(Operand, Operand);

// Along dim 1 of three. Combining neighbours halves the problem, so the work is linear in the length and the
// number of ops logarithmic.
Tensor running_totals(const Tensor& x, Combine combine) {
  const std::int64_t length = x.shape()[1];
  if (length < 2 || x.numel() == 0) return clone(x);
  const Tensor odd = running_totals(combine(slice(x, 1, 0, -1, 2), slice(x, 1, 1, length, 2)), combine);
  const Tensor followed = slice(odd, 1, 0, (length - 1) / 2);  // by an element at an even position
  const Tensor even = combine(followed, slice(x, 1, 2, length, 2));
  const Tensor interleaved = flatten(stack({followed, even}, 2), 1, 2);
  return cat({slice(x, 1, 0, 1), interleaved, slice(odd, 1, followed.size(1))}, 1);
}

Tensor running_totals(const Tensor& x, std::int64_t dim, Combine combine) {
  const auto [outer, size, inner] = extent_around(x.shape(), wrap_dim(dim, x.dim()));
  return reshape(running_totals(reshape(x, {outer, size, inner}), combine), x.shape());
}

}  // namespace

Tensor cumsum(const Tensor& x, StrictInt dim) {
  const Op op("cumsum");
  dim = wrap_dim(dim, x.dim());
  const Tensor values = x.dtype() == DType::boolean ? unrecorded_copy(x, DType::int64) : compact(x);
  Tensor result = allocate_like(values);
  if (x.numel() > 0) {
    backend_of(x).cumsum(values.dtype(), extent_around(x.shape(), dim), data_of(result), data_of(values));
  }
  return record(std::move(result), {x},
                [dim](Backward& back) { back.give(0, flip(cumsum(flip(back.grad(), dim), dim), dim)); });
}

Tensor cumprod(const Tensor& x, StrictInt dim) {
  const Op op("cumprod");
  if (!is_floating_point(x.dtype()) || x.dim() == 0 || x.numel() == 0) {
    return running_totals(to(x, promote(x.dtype(), DType::int64)), dim, mul);
  }
  // Reals go one after another: the product of a later pair might overflow where no running product does.
  // The term that is added is -0, which changes no number, not even a -0.
  const Tensor nothing = expand(filled({}, -0.0, x.dtype(), x.device()), x.shape());
  return linear_scan(x, nothing, filled({}, 1, x.dtype(), x.device()), {.dim = dim});
}

Tensor logcumsumexp(const Tensor& x, StrictInt dim) {
  const Op op("logcumsumexp");
  check_floating(x, "x");
  return running_totals(x, dim, logaddexp);
}

}  // namespace weft

#include <weft/elementwise.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

constexpr ReduceOptions kept{.keepdim = true};

// Unrecorded.
Tensor plain_softmax(const Tensor& x, std::int64_t dim, bool log) {
  const Tensor shifted = x - amax(x, dim, kept);
  const Tensor powers = exp(shifted);
  const Tensor total = sum(powers, dim, kept);
  return log ? shifted - weft::log(total) : powers / total;
}

Tensor softmax_along(const Tensor& x, std::int64_t dim, bool log) {
  check_floating(x, "the input");
  dim = wrap_dim(dim, x.dim());
  if (x.numel() == 0) return clone(x);

  // The kernel takes rows. Down columns, ordinary ops fill their vectors without a transpose.
  const Extent extent = extent_around(x.shape(), dim);
  const Rows rows{x.dtype(), extent.outer, extent.size};
  FusedKernels* kernels = extent.inner == 1 ? fused_kernels(x) : nullptr;
  Tensor result = kernels != nullptr ? allocate_like(x) : Tensor();
  const bool is_fused =
      kernels != nullptr && kernels->softmax(rows, log, data_of(result), data_of(compact(x)));
  if (!is_fused) result = plain_softmax(x.detach(), dim, log);

  return record(std::move(result), {x}, [=](Backward& back, const Tensor& y) {
    const Tensor& grad = back.grad();
    if (back.is_recorded() || !is_fused) {
      return back.give(0, log ? grad - exp(y) * sum(grad, dim, kept) : y * (grad - sum(grad * y, dim, kept)));
    }
    Tensor gradient = allocate_like(y);
    backend_of(y).fused()->softmax_backward(rows, log, data_of(gradient), data_of(compact(grad)), data_of(y));
    back.give(0, std::move(gradient));
  });
}

}  // namespace

Tensor softmax(const Tensor& x, StrictInt dim) {
  const Op op("softmax");
  return softmax_along(x, dim, false);
}

Tensor log_softmax(const Tensor& x, StrictInt dim) {
  const Op op("log_softmax");
  return softmax_along(x, dim, true);
}

}  // namespace weft

#include <weft/elementwise.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

Tensor plain_softmax(const Tensor& x, bool log) {
  const Tensor shifted = x - amax(x.detach(), -1, {.keepdim = true});
  const Tensor total = sum(exp(shifted), -1, {.keepdim = true});
  return log ? shifted - weft::log(total) : exp(shifted) / total;
}

Tensor softmax_along(const Tensor& x, std::int64_t dim, bool log) {
  check_floating(x, "the input");
  dim = wrap_dim(dim, x.dim());
  if (x.numel() == 0) return clone(x);
  if (dim < x.dim() - 1) return contiguous(transpose(softmax_along(transpose(x, dim, -1), -1, log), dim, -1));
  FusedKernels* kernels = fused_kernels(x);
  if (kernels == nullptr) return plain_softmax(x, log);

  const Extent extent = extent_around(x.shape(), dim);
  const Rows rows{x.dtype(), extent.outer, extent.size};
  Tensor result = allocate_like(x);
  if (!kernels->softmax(rows, log, data_of(result), data_of(compact(x)))) return plain_softmax(x, log);
  return record(std::move(result), {x}, [=](Backward& back, const Tensor& y) {
    const Tensor& grad = back.grad();
    if (back.is_recorded()) {
      return back.give(0, log ? grad - exp(y) * sum(grad, -1, {.keepdim = true})
                              : y * (grad - sum(grad * y, -1, {.keepdim = true})));
    }
    Tensor gradient = allocate_like(y);
    backend_of(y).fused()->softmax_backward(rows, log, data_of(gradient), data_of(compact(grad)), data_of(y));
    back.give(0, std::move(gradient));
  });
}

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t dim) {
  const Op op("softmax");
  return softmax_along(x, dim, false);
}

Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  const Op op("log_softmax");
  return softmax_along(x, dim, true);
}

}  // namespace weft

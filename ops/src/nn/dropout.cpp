#include <weft/dropout.hpp>

#include <weft/elementwise.hpp>

#include "ops/kernels/formulas/philox.hpp"
#include "ops/src/nn/dropout.hpp"
#include "ops/src/tensor/map.hpp"

namespace weft {

using namespace detail;

Tensor detail::draw_keep_mask(const Tensor& x, double p, RandomState stream) {
  Tensor keep = allocate(x.shape(), DType::boolean, x.device());
  backend_of(x).random({.distribution = Distribution::keep, .stream = stream, .drop = p}, view_of(keep));
  return keep;
}

bool TrainingMode::checked() const {
  check(is_asked_ || this_thread.grad_enabled,
        "expected eval() or train() to have reached this layer, as it would use dropout or a batch's "
        "statistics while gradients are off; call model.eval(), or model.train() if that is meant, and name "
        "the layer in its model's members()");
  return training_;
}

Tensor dropout(const Tensor& x, double p, const DropoutFuncOptions& options) {
  const Op op("dropout");
  check_probability(p, "p");
  check_floating(x, "the input");
  if (options.training.dropout_p(p) == 0) return x;
  const Tensor keep = draw_keep_mask(x, p, next_random_stream());
  const double scale = philox::keep_scale(p);
  return record(map<formula::Dropout>(x.dtype(), x, keep, scale), {x}, [=](Backward& back) {
    back.give(0, back.is_recorded() ? back.grad() * keep * scale
                                    : map_gradient<formula::Dropout>(back, keep, scale));
  });
}

}  // namespace weft

#include <weft/normalization.hpp>

#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>

#include "ops/src/tensor/overflow.hpp"
#include "ops/src/twin.hpp"

#include <limits>

namespace weft {

using namespace detail;

namespace {

struct NormSettings {
  std::int64_t dims;  // how many, from the last
  bool centered;
  double eps;
};

Tensor plain_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, NormSettings settings) {
  Dims dims;
  for (std::int64_t dim = -settings.dims; dim < 0; ++dim) dims.push_back(dim);
  Tensor deviation;
  auto variance_of = [&](const Tensor& y) {
    deviation = settings.centered ? y - mean(y, dims, {.keepdim = true}) : y;
    return mean(deviation * deviation, dims, {.keepdim = true});
  };
  Tensor variance = variance_of(x);
  // A row that had to be divided is still so large that eps does not count.
  if (const Tensor divisor = overflow_divisor(variance, x, dims); divisor.defined()) {
    variance = variance_of(x / divisor);
  }
  Tensor result = deviation * rsqrt(variance + settings.eps);
  if (weight.defined()) result = result * weight;
  return bias.defined() ? result + bias : result;
}

void check_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias) {
  check_floating(x, "the input");
  check(!shape.empty() && shape.size() <= x.dim() &&
            std::equal(shape.begin(), shape.end(), x.shape().end() - shape.size()),
        "expected an input whose shape ends in a non-empty normalized_shape, but got {} and {}", x.shape(),
        shape);
  for (const auto& [parameter, name] : {std::pair{&weight, "a weight"}, {&bias, "a bias"}}) {
    if (!parameter->defined()) continue;
    check_like(*parameter, x, name);
    check_shape(*parameter, shape, name);
  }
}

Tensor normalized(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias,
                  NormSettings settings) {
  check_norm(x, shape, weight, bias);
  check(settings.eps >= 0, "expected an eps that is not negative, but got {}", settings.eps);
  FusedKernels* kernels = fused_kernels(x);
  if (kernels == nullptr || x.numel() == 0) return plain_norm(x, weight, bias, settings);

  const Rows rows{x.dtype(), x.numel() / shape.numel(), shape.numel()};
  const Tensor statistics = allocate_like(x, {rows.count, 2});
  Tensor result = allocate_like(x);
  const bool accepted = kernels->norm({rows, settings.centered, settings.eps, data_of(compact(x)),
                                       data_of(compact(weight)), data_of(compact(bias)), data_of(statistics)},
                                      data_of(result));
  if (!accepted) return plain_norm(x, weight, bias, settings);

  auto derivative = [=, x = Saved(x), weight = Saved(weight), bias = Saved(bias)](Backward& back) {
    if (back.is_recorded()) {
      return differentiate_twin(back, {*x, *weight, *bias}, [&](const std::vector<Tensor>& in) {
        return plain_norm(in[0], in[1], in[2], settings);
      });
    }
    const Tensor* so_far = back.needs(0) ? back.partial(0) : nullptr;
    std::array<Tensor, 3> gradients{so_far != nullptr ? Tensor() : allocate_like(*x)};
    for (const std::size_t i : {1, 2}) {
      if (back.needs(i)) gradients[i] = allocate_like(*x, back.shape_of(i));
    }
    backend_of(*x).fused()->norm_backward(
        {rows, settings.centered, settings.eps, data_of(compact(*x)), data_of(compact(*weight)), nullptr,
         data_of(statistics)},
        {data_of(compact(back.grad())), data_of(so_far != nullptr ? *so_far : gradients[0]),
         data_of(gradients[1]), data_of(gradients[2]), so_far != nullptr});
    for (std::size_t i = 0; i < gradients.size(); ++i) back.give(i, std::move(gradients[i]));
  };
  return record(std::move(result), {x, weight, bias}, std::move(derivative));
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const LayerNormFuncOptions& options) {
  const Op op("layer_norm");
  return normalized(x, normalized_shape, options.weight, options.bias,
                    {.dims = normalized_shape.size(), .centered = true, .eps = options.eps});
}

Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const RMSNormFuncOptions& options) {
  const Op op("rms_norm");
  const double epsilon =
      with_float_type(x.dtype(), []<class T>(T) -> double { return std::numeric_limits<T>::epsilon(); });
  return normalized(
      x, normalized_shape, options.weight, {},
      {.dims = normalized_shape.size(), .centered = false, .eps = options.eps.value_or(epsilon)});
}

}  // namespace weft

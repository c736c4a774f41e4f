#include <weft/normalization.hpp>

#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>

#include "ops/src/tensor/overflow.hpp"
#include "ops/src/twin.hpp"

#include <limits>

namespace weft {

using namespace detail;

namespace {

struct FusedNorm {
  Shape shape;  // of the last dims, over which it normalizes
  bool centered;
  double eps;
  Tensor statistics{};

  Tensor twin(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    Dims dims;
    for (std::int64_t dim = -shape.size(); dim < 0; ++dim) dims.push_back(dim);
    Tensor deviation;
    auto variance_of = [&](const Tensor& y) {
      deviation = centered ? y - mean(y, dims, {.keepdim = true}) : y;
      return mean(deviation * deviation, dims, {.keepdim = true});
    };
    Tensor variance = variance_of(x);
    // A row that had to be divided is still so large that eps does not count.
    if (const Tensor divisor = overflow_divisor(variance, x, dims); divisor.defined()) {
      variance = variance_of(x / divisor);
    }
    Tensor result = deviation * rsqrt(variance + eps);
    if (weight.defined()) result = result * weight;
    return bias.defined() ? result + bias : result;
  }

  // The tensors are contiguous.
  Norm problem(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    const Rows rows{x.dtype(), statistics.numel() / 2, shape.numel()};
    return {rows, centered, eps, data_of(x), data_of(weight), data_of(bias), data_of(statistics)};
  }

  Tensor forward(FusedKernels& kernels, const Tensor& x, const Tensor& weight, const Tensor& bias) {
    if (x.numel() == 0) return {};
    statistics = allocate_like(x, {x.numel() / shape.numel(), 2});
    Tensor result = allocate_like(x);
    if (!kernels.norm(problem(compact(x), compact(weight), compact(bias)), data_of(result))) return {};
    return result;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& x, const Saved& weight,
                const Saved& /*bias*/) const {
    const Tensor* so_far = back.needs(0) ? back.partial(0) : nullptr;
    std::array<Tensor, 3> gradients{so_far != nullptr ? Tensor() : allocate_like(*x)};
    for (const std::size_t i : {1, 2}) {
      if (back.needs(i)) gradients[i] = allocate_like(*x, back.shape_of(i));
    }
    kernels.norm_backward(problem(compact(*x), compact(*weight), {}),
                          {data_of(compact(back.grad())), data_of(so_far != nullptr ? *so_far : gradients[0]),
                           data_of(gradients[1]), data_of(gradients[2]), so_far != nullptr});
    for (std::size_t i = 0; i < gradients.size(); ++i) back.give(i, std::move(gradients[i]));
  }
};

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

Tensor normalized(FusedNorm norm, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_norm(x, norm.shape, weight, bias);
  check(norm.eps >= 0, "expected an eps that is not negative, but got {}", norm.eps);
  return run_fused(std::move(norm), x, weight, bias);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const LayerNormFuncOptions& options) {
  const Op op("layer_norm");
  return normalized({.shape = normalized_shape, .centered = true, .eps = options.eps}, x, options.weight,
                    options.bias);
}

Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const RMSNormFuncOptions& options) {
  const Op op("rms_norm");
  const double epsilon =
      with_float_type(x.dtype(), []<class T>(T) -> double { return std::numeric_limits<T>::epsilon(); });
  return normalized({.shape = normalized_shape, .centered = false, .eps = options.eps.value_or(epsilon)}, x,
                    options.weight, {});
}

}  // namespace weft

#include <weft/normalization.hpp>

#include <weft/autograd.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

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

// A norm whose weight and bias broadcast, which the kernel's do not. As separate ops, the norm and the
// product would each keep a tensor of x's size.
struct FusedGroupNorm {
  FusedNorm norm;

  Tensor twin(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    return norm.twin(x, weight, bias);
  }

  Tensor forward(FusedKernels& kernels, const Tensor& x, const Tensor& weight, const Tensor& bias) {
    const NoGrad unrecorded;
    Tensor result = norm.forward(kernels, x, {}, {});
    if (result.defined() && weight.defined()) mul_(result, weight);
    if (result.defined() && bias.defined()) add_(result, bias);
    return result;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& x, const Saved& weight,
                const Saved& /*bias*/) const {
    if (back.needs(2)) back.give(2, back.grad());
    if (back.needs(1)) back.give(1, run_fused(norm, *x, Tensor(), Tensor()) * back.grad());
    if (!back.needs(0)) return;
    const Tensor scaled = compact(weight->defined() ? back.grad() * *weight : back.grad());
    Tensor gradient = allocate_like(*x);
    kernels.norm_backward(norm.problem(compact(*x), {}, {}),
                          {data_of(scaled), data_of(gradient), nullptr, nullptr});
    back.give(0, std::move(gradient));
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

Tensor group_norm(const Tensor& x, StrictInt num_groups, const GroupNormFuncOptions& options) {
  const Op op("group_norm");
  check_floating(x, "the input");
  check(x.dim() >= 2, "expected an input of shape [N, channels, ...], but got {}", x.shape());
  const std::int64_t channels = x.size(1);
  check(num_groups > 0 && channels % num_groups == 0,
        "expected a num_groups that divides {} channels, but got {}", channels, num_groups);
  check(options.eps >= 0, "expected an eps that is not negative, but got {}", options.eps);
  auto by_group = [&](const Tensor& parameter, const char* name) {
    if (!parameter.defined()) return parameter;
    check_like(parameter, x, name);
    check_shape(parameter, {channels}, name);
    return reshape(parameter, {num_groups, channels / num_groups, 1});
  };
  const Shape group{channels / num_groups, extent_around(x.shape(), 1).inner};
  const Tensor result = run_fused(FusedGroupNorm{{.shape = group, .centered = true, .eps = options.eps}},
                                  reshape(x, {x.size(0), num_groups, group[0], group[1]}),
                                  by_group(options.weight, "a weight"), by_group(options.bias, "a bias"));
  return reshape(result, x.shape());
}

PackedSequence group_norm(const PackedSequence& x, StrictInt num_groups,
                          const GroupNormFuncOptions& options) {
  const Op op("group_norm");
  check(x.data().dim() == 2, "expected packed data [N, channels], but got {}", x.data().shape());
  std::vector<Tensor> results;
  for (const Tensor& tokens : unpack_sequence(x)) {
    if (tokens.size(0) == 0) continue;
    const Tensor sample = contiguous(unsqueeze(transpose(tokens, 0, 1), 0));
    results.push_back(transpose(squeeze(group_norm(sample, num_groups, options), 0), 0, 1));
  }
  return x.with_data(results.empty() ? group_norm(x.data(), num_groups, options) : cat(results));
}

}  // namespace weft

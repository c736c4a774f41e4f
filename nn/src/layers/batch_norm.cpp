#include <weft/nn/batch_norm.hpp>

#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "nn/src/layers/layer_support.hpp"

#include <cmath>
#include <mutex>

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

// Dividing first costs a pass. The CPU does so only if the sum overflowed, which a GPU would wait to learn.
Tensor mean_without_overflow(const Tensor& x, const Dims& dims, std::int64_t count) {
  if (x.device() == cpu_device()) {
    Tensor quick = mean(x, dims, {.keepdim = true});
    if (all(isfinite(quick)).item<bool>()) return quick;
  }
  return sum(x / count, dims, {.keepdim = true});
}

}  // namespace

BatchNormBase::BatchNormBase(const char* name, std::int64_t num_features, const BatchNorm1dOptions& options)
    : num_features_(num_features), options_(options) {
  const Op op(name);
  check(num_features > 0, "expected a positive num_features, but got {}", num_features);
  check_non_negative(options.eps, "eps");
  check_probability(options.momentum.value_or(0), "momentum");
  if (options.affine) weight = ones({num_features}, {.requires_grad = true});
  if (options.affine && options.bias) bias = zeros({num_features}, {.requires_grad = true});
  if (options.track_running_stats) {
    running_mean = zeros({num_features});
    running_var = ones({num_features});
    num_batches_tracked = zeros({}, {.dtype = DType::int64});
  }
  remember_shapes(*this);
}

void BatchNormBase::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit.buffer("running_mean", running_mean);
  visit.buffer("running_var", running_var);
  visit.buffer("num_batches_tracked", num_batches_tracked, {.required = false});
  visit.setting("eps", options_.eps);
}

Tensor BatchNormBase::normalized(const Tensor& x) const {
  check_floating(x, "the input");
  // As it broadcasts against x.
  auto per_channel = [&](const Tensor& values, const char* name) {
    if (!values.defined()) return values;
    check_like(values, x, name);
    check_shape(values, {num_features_}, name);
    return x.dim() == 3 ? unsqueeze(values, 1) : values;
  };
  const Tensor scale = per_channel(weight, "the weight");
  const Tensor shift = per_channel(bias, "the bias");
  const Tensor average = per_channel(running_mean, "running_mean");
  const Tensor variance = per_channel(running_var, "running_var");
  if (x.numel() == 0) return clone(x);

  const bool uses_batch = !options_.track_running_stats || is_training().checked();
  const auto [centred, factor] =
      uses_batch ? centre_by_batch(x) : std::pair(x - average, rsqrt(variance + options_.eps));
  const Tensor result = centred * (scale.defined() ? scale * factor : factor);
  return shift.defined() ? result + shift : result;
}

// Gives x less each channel's mean, and the factor that takes that channel's variance, plus eps, to 1.
std::pair<Tensor, Tensor> BatchNormBase::centre_by_batch(const Tensor& x) const {
  const std::int64_t count = x.numel() / num_features_;
  check(count > 1,
        "expected more than one value for each channel, but got one; use a larger batch, or running "
        "statistics after eval()");
  const Dims others = x.dim() == 3 ? Dims{0, 2} : Dims{0};
  // Measuring from each channel's first value keeps a large offset out of the rounding.
  const Tensor first = slice(slice(x.detach(), 0, 0, 1), -1, 0, x.dim() == 3 ? 1 : num_features_);
  const Tensor shifted = x - first;
  const Tensor excess = mean_without_overflow(shifted, others, count);
  Tensor centred = shifted - excess;

  // Norms stay finite where squares would overflow, so the root of spread² + eps is one too.
  const Tensor spread = norm(centred, 2, others, {.keepdim = true}) / std::sqrt(count);
  const Tensor deviation = norm(stack({spread, full_like(spread, std::sqrt(options_.eps))}), 2, 0);
  if (options_.track_running_stats && !is_recomputing()) update_running_stats(first + excess, spread, count);
  // The gradient of a plain 1 / deviation could underflow.
  return {std::move(centred), deviation.detach() / deviation / deviation.detach()};
}

void BatchNormBase::update_running_stats(const Tensor& average, const Tensor& spread,
                                         std::int64_t count) const {
  static std::mutex turns;  // threads may train one model together
  const std::lock_guard lock(turns);
  const NoGrad no_grad;
  add_(num_batches_tracked, 1);
  // Adding a share of the difference would lose a small new value beside a large old one.
  const Tensor share = options_.momentum ? full_like(running_mean, *options_.momentum)
                                         : 1 / to(num_batches_tracked, running_mean.dtype());
  auto blend = [&](const Tensor& running, const Tensor& newest) {
    const Tensor blended = running * (1 - share) + flatten(newest) * share;
    copy_(running, where(share == 1, flatten(newest), where(share == 0, running, blended)));
  };
  blend(running_mean, average);
  blend(running_var, spread * spread * (static_cast<double>(count) / static_cast<double>(count - 1)));
}

Tensor BatchNorm1d::operator()(const Tensor& x) const {
  const LayerOp op("BatchNorm1d", *this);
  check((x.dim() == 2 || x.dim() == 3) && x.size(1) == num_features_,
        "expected an input of shape [N, {0}] or [N, {0}, L], but got {1}{2}", num_features_, x.shape(),
        x.dim() == 4 ? "; BatchNorm2d takes images" : "");
  return normalized(x);
}

PackedSequence BatchNorm1d::operator()(const PackedSequence& x) const {
  const Op op("BatchNorm1d");
  check(x.data().dim() == 2, "expected packed data [N, {}], but got {}", num_features_, x.data().shape());
  return x.with_data((*this)(x.data()));
}

Tensor BatchNorm2d::operator()(const Tensor& x) const {
  const LayerOp op("BatchNorm2d", *this);
  check(x.dim() == 4 && x.size(1) == num_features_, "expected an input of shape [N, {}, H, W], but got {}{}",
        num_features_, x.shape(),
        x.dim() < 4 ? "; unsqueeze(x, 0) makes a batch of one image, and BatchNorm1d takes signals" : "");
  return reshape(normalized(flatten(x, 2)), x.shape());
}

}  // namespace weft::nn

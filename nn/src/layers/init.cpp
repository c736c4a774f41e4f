#include <weft/autograd.hpp>
#include <weft/checks.hpp>
#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/matmul.hpp>
#include <weft/nn/init.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "nn/src/files/unfilled.hpp"

#include <cfloat>
#include <cmath>
#include <numbers>
#include <utility>

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

thread_local bool skips_init = false;

double largest_value(const Tensor& x) {
  check_floating(x, "the tensor");
  return x.dtype() == DType::float32 ? FLT_MAX : DBL_MAX;
}

void check_weight(const Tensor& x, double gain) {
  check(x.dim() >= 2, "expected a weight [out, in, ...], but got shape {}", x.shape());
  check(std::abs(gain) <= largest_value(x), "expected a finite gain, but got {}", gain);
}

double fan(const Tensor& x, init::FanMode mode) {
  const std::int64_t count = x.numel() / x.size(mode == init::FanMode::fan_in ? 0 : 1);
  return static_cast<double>(count);
}

double gain_of(const init::KaimingOptions& options) {
  using enum init::Nonlinearity;
  if (options.nonlinearity == tanh) return 5.0 / 3;
  if (options.nonlinearity == relu) return std::numbers::sqrt2;
  if (options.nonlinearity == leaky_relu) return std::sqrt(2 / (1 + options.a * options.a));
  return options.nonlinearity == selu ? 0.75 : 1;
}

double kaiming_deviation(const Tensor& x, const init::KaimingOptions& options) {
  check(std::isfinite(options.a), "expected a finite a, but got {}", options.a);
  check_weight(x, gain_of(options));
  return x.numel() == 0 ? 0 : gain_of(options) / std::sqrt(fan(x, options.mode));
}

// Gram-Schmidt, in place and by halves, so that nearly all of the work is in large products.
void orthonormalize(const Tensor& rows) {
  if (rows.size(0) == 1) return div_(rows, norm(rows));
  const Tensor top = slice(rows, 0, 0, rows.size(0) / 2);
  const Tensor bottom = slice(rows, 0, rows.size(0) / 2);
  orthonormalize(top);
  // The second round removes what rounding left of the first.
  for (int round = 0; round < 2; ++round) sub_(bottom, matmul(linear(bottom, top), top));
  orthonormalize(bottom);
}

}  // namespace

SkipInit::SkipInit() : previous_(std::exchange(skips_init, true)) {}
SkipInit::~SkipInit() { skips_init = previous_; }
bool SkipInit::is_active() { return skips_init; }

Tensor zero_parameter(const Shape& shape) {
  const Op op("zero_parameter");
  if (!skips_init) return zeros(shape, {.requires_grad = true});
  return unfilled_weight(shape, DType::float32, cpu_device()).requires_grad_();
}

Tensor init::uniform_(WriteTarget target, double low, double high) {
  const Op op("uniform_");
  const Tensor& x = target.checked_or_new();
  const double largest = largest_value(x);
  check(-largest <= low && low <= high && high <= largest,
        "expected finite bounds of {}, the low one first, but got {} and {}", x.dtype(), low, high);
  const NoGrad no_grad;
  if (high - low <= largest / 2) {
    copy_(x, rand_like(x) * (high - low) + low);
  } else {  // the width itself may overflow
    copy_(x, clamp((rand_like(x) * (high / 2 - low / 2) + low / 2) * 2, low, high));
  }
  return x;
}

Tensor init::normal_(WriteTarget target, double mean, double std) {
  const Op op("normal_");
  const Tensor& x = target.checked_or_new();
  constexpr double farthest_draw = 9;  // in standard deviations
  check(std >= 0, "expected std of at least 0, but got {}", std);
  check(std::abs(mean) + farthest_draw * std <= largest_value(x),
        "expected a mean and std whose draws are finite in {}, but got {} and {}", x.dtype(), mean, std);
  const NoGrad no_grad;
  copy_(x, randn_like(x) * std + mean);
  return x;
}

Tensor init::constant_(WriteTarget target, double value) {
  const Op op("constant_");
  const Tensor& x = target.checked_or_new();
  check_floating(x, "the tensor");
  const NoGrad no_grad;
  fill_(x, value);
  return x;
}

Tensor init::xavier_uniform_(WriteTarget target, double gain) {
  const Op op("xavier_uniform_");
  const Tensor& x = target.checked_or_new();
  check_weight(x, gain);
  if (x.numel() == 0) return x;
  const double bound = gain * std::sqrt(6 / (fan(x, FanMode::fan_in) + fan(x, FanMode::fan_out)));
  return uniform_(x, -bound, bound);
}

Tensor init::kaiming_uniform_(WriteTarget target, const KaimingOptions& options) {
  const Op op("kaiming_uniform_");
  const Tensor& x = target.checked_or_new();
  const double bound = std::numbers::sqrt3 * kaiming_deviation(x, options);
  return uniform_(x, -bound, bound);
}

Tensor init::kaiming_normal_(WriteTarget target, const KaimingOptions& options) {
  const Op op("kaiming_normal_");
  const Tensor& x = target.checked_or_new();
  return normal_(x, 0, kaiming_deviation(x, options));
}

Tensor init::orthogonal_(WriteTarget target, double gain) {
  const Op op("orthogonal_");
  const Tensor& x = target.checked_or_new();
  check_weight(x, gain);
  if (x.numel() == 0) return x;
  const NoGrad no_grad;
  const std::int64_t rows = x.size(0);
  const std::int64_t columns = x.numel() / rows;
  const Tensor basis = randn({std::min(rows, columns), std::max(rows, columns)},
                             {.dtype = DType::float64, .device = x.device()});
  orthonormalize(basis);
  mul_(basis, gain);
  copy_(x, reshape(rows > columns ? transpose(basis, 0, 1) : basis, x.shape()));
  return x;
}

}  // namespace weft::nn

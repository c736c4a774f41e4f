// The optimizers' updates. Each is made on the host for one parameter's step, and applied to its elements
// with those of its three moments. It leaves alone a moment that it has no use for.
#pragma once

#include "ops/kernels/formulas/single.hpp"
#include "ops/kernels/optimizers.hpp"

#include <cfloat>

namespace weft::detail::formula {

// What weight decay adds to a gradient. An infinite weight, such as a CRF's forbidden transition, stays as it
// is.
template <class V, class T>
WEFT_FORMULA V decay_of(const V& parameter, T weight_decay) {
  return where(parameter * 0 == 0, parameter * weight_decay, 0);
}

template <class T>
struct SgdUpdate {
  SgdUpdate() = default;
  SgdUpdate(const SgdStep& options, std::int64_t step)
      : lr(static_cast<T>(options.lr)),
        momentum(static_cast<T>(options.momentum)),
        undamped(static_cast<T>(1 - options.dampening)),
        weight_decay(static_cast<T>(options.weight_decay)),
        nesterov(options.nesterov),
        first(step == 1) {}

  // `velocity` is ignored without momentum, and only written on the first step.
  template <class V>
  WEFT_FORMULA void operator()(V& parameter, V gradient, V& velocity, V& /*second*/, V& /*third*/) const {
    if (weight_decay != 0) gradient = gradient + decay_of(parameter, weight_decay);
    if (momentum != 0) {
      velocity = first ? gradient : velocity * momentum + gradient * undamped;
      gradient = nesterov ? gradient + velocity * momentum : velocity;
    }
    parameter = parameter - gradient * lr;
  }

  T lr, momentum, undamped, weight_decay;
  bool nesterov, first;
};

template <class T>
struct AdamUpdate {
  AdamUpdate() = default;
  AdamUpdate(const AdamStep& options, std::int64_t step)
      : coupled_decay(static_cast<T>(options.decoupled ? 0 : options.weight_decay)),
        shrink(static_cast<T>(options.decoupled ? 1 - options.lr * options.weight_decay : 1)),
        mean_rate(static_cast<T>(1 - options.beta1)),
        beta2(static_cast<T>(options.beta2)),
        square_rate(static_cast<T>(1 - options.beta2)),
        step_size(static_cast<T>(options.lr / (1 - std::pow(options.beta1, step)))),
        root_correction(static_cast<T>(1 / std::sqrt(1 - std::pow(options.beta2, step)))),
        eps(static_cast<T>(options.eps)) {}

  template <class V>
  WEFT_FORMULA void operator()(V& parameter, V gradient, V& mean, V& square, V& /*third*/) const {
    if (coupled_decay != 0) gradient = gradient + decay_of(parameter, coupled_decay);
    mean = mean + (gradient - mean) * mean_rate;
    square = square * beta2 + gradient * gradient * square_rate;
    parameter = parameter * shrink - mean * step_size / (sqrt(square) * root_correction + eps);
  }

  T coupled_decay, shrink, mean_rate, beta2, square_rate, step_size, root_correction, eps;
};

template <class T>
struct RmspropUpdate {
  RmspropUpdate() = default;
  RmspropUpdate(const RmspropStep& options, std::int64_t /*step*/)
      : lr(static_cast<T>(options.lr)),
        alpha(static_cast<T>(options.alpha)),
        rate(static_cast<T>(1 - options.alpha)),
        eps(static_cast<T>(options.eps)),
        weight_decay(static_cast<T>(options.weight_decay)),
        momentum(static_cast<T>(options.momentum)),
        centered(options.centered) {}

  template <class V>
  WEFT_FORMULA void operator()(V& parameter, V gradient, V& square, V& velocity, V& mean) const {
    if (weight_decay != 0) gradient = gradient + decay_of(parameter, weight_decay);
    square = square * alpha + gradient * gradient * rate;
    V variance = square;
    if (centered) {
      mean = mean + (gradient - mean) * rate;
      variance = square - mean * mean;
      variance = where(variance < 0, 0, variance);  // which only rounding can make it
    }
    V direction = gradient / (sqrt(variance) + eps);
    if (momentum != 0) {
      velocity = velocity * momentum + direction;
      direction = velocity;
    }
    parameter = parameter - direction * lr;
  }

  T lr, alpha, rate, eps, weight_decay, momentum;
  bool centered;
};

// How gradients are clipped, given the sum of their squares. Where that overflows, the sum is taken again of
// the gradients times `shrink`.
template <class T>
struct Clipping {
  static constexpr bool is_single = sizeof(T) == sizeof(float);
  static constexpr double shrink = is_single ? 0x1p-80 : 0x1p-600;

  WEFT_FORMULA Clipping(double squares, bool is_shrunk, double max_norm) {
    const double unit = is_shrunk ? shrink : 1;
    const double length = std::sqrt(squares);
    const double ratio = max_norm / (length + 1e-6 * unit);
    const double factor = ratio * unit;
    norm = static_cast<T>(length / unit);
    changes_nothing = factor >= 1;
    // A factor that is too small for T is applied as its root, twice.
    const bool is_tiny = factor < (is_single ? FLT_MIN : DBL_MIN);
    first = static_cast<T>(is_tiny ? std::sqrt(ratio) * std::sqrt(unit) : factor);
    second = is_tiny ? first : 1;
  }

  template <class V>
  WEFT_FORMULA V operator()(V gradient) const {
    return gradient * first * second;
  }

  T norm, first, second;
  bool changes_nothing;
};

}  // namespace weft::detail::formula

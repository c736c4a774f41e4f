// First values for weights. Each function of `nn::init` overwrites a floating tensor, unrecorded, and returns
// it.
#pragma once

#include <weft/tensor.hpp>

namespace weft::nn {

/// For a model that is about to be loaded. Until the end of the scope, the layers that this thread makes draw
/// no weights. A weight that is then neither loaded nor initialised is refused when it is used.
class SkipInit {
 public:
  [[nodiscard]] SkipInit();
  ~SkipInit();
  SkipInit(const SkipInit&) = delete;
  SkipInit& operator=(const SkipInit&) = delete;

  /// Whether this thread is in such a scope. A layer of your own then leaves its `zero_parameter` unfilled.
  static bool is_active();

 private:
  bool previous_;
};

/// A float32 weight of zeros that requires a gradient, for an initialiser to fill. Under `SkipInit` it has no
/// values, and costs no memory or time, until it is filled.
Tensor zero_parameter(const Shape& shape);

namespace init {

/// Random values, uniform between `low` and `high`.
Tensor uniform_(WriteTarget x, double low = 0, double high = 1);

/// Random values from a normal distribution.
Tensor normal_(WriteTarget x, double mean = 0, double std = 1);

/// One value everywhere.
Tensor constant_(WriteTarget x, double value);

/// Uniform within ±gain · sqrt(6 / (fan_in + fan_out)), for a weight [out, in, ...].
Tensor xavier_uniform_(WriteTarget x, double gain = 1);

/// For a weight [out, in, ...]: `in` or `out`, times the sizes after them.
enum class FanMode : std::uint8_t { fan_in, fan_out };

/// What follows the layer. The gains are 1, 1, 5 / 3, sqrt(2), sqrt(2 / (1 + a²)) and 3 / 4.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

struct KaimingOptions {
  double a = 0;                    ///< the negative slope of `leaky_relu`
  FanMode mode = FanMode::fan_in;  ///< `fan_in` keeps the variance going forward, `fan_out` going backward
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;  ///< sets the gain
};

/// Uniform or normal values with a standard deviation of gain / sqrt(fan), for a weight [out, in, ...]. The
/// default gain is sqrt(2).
Tensor kaiming_uniform_(WriteTarget x, const KaimingOptions& options = {});
Tensor kaiming_normal_(WriteTarget x, const KaimingOptions& options = {});

/// A random matrix with orthonormal rows or columns, whichever are fewer, times `gain`. The dims after the
/// first count as one.
Tensor orthogonal_(WriteTarget x, double gain = 1);

}  // namespace init
}  // namespace weft::nn

#include <weft/elementwise.hpp>

#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/formula_ops.hpp"

#include <cmath>
#include <limits>
#include <numbers>

namespace weft {

using namespace detail;

namespace {

template <class Formula>
Tensor binary(const Operand& a, const Operand& b) {
  return map<Formula>(dtype_for<Formula>({a, b}), a, b);
}

template <class Formula>
Tensor compare(const char* name, const Operand& a, const Operand& b) {
  const Op op(name);
  return map(formula::id<Formula>, promoted({a, b}), DType::boolean, std::array{a, b});
}

template <class Formula>
Tensor unary(const char* name, const Tensor& x, std::same_as<double> auto... options) {
  const Op op(name);
  return detail::unary<Formula>(x, options...);
}

// For ops whose result is flat wherever it has a slope at all.
void give_zero(Backward& back) {
  back.give(0, filled(back.grad().shape(), 0, back.grad().dtype(), back.grad().device()));
}

void check_boolean(const Tensor& x, const char* argument) {
  check(x.dtype() == DType::boolean, "expected {} to be boolean, but got {}", argument, x.dtype());
}

// By repeated squaring, unrecorded, for an exponent from 1.
Tensor whole_power(const Tensor& x, int exponent) {
  if (exponent == 1) return x;
  const Tensor root = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? map<formula::Square>(x.dtype(), root)
                           : map<formula::SquareTimes>(x.dtype(), root, x);
}

// Small whole exponents need no logarithm, and each multiplication costs little accuracy.
Tensor power_of(const Operand& base, const Operand& exponent) {
  constexpr double most_multiplied = 4;
  const double power = exponent.is_tensor() ? 0 : exponent.number().to<double>();
  const bool is_small = power != 0 && power == std::floor(power) && std::abs(power) <= most_multiplied;
  if (!is_small || !base.is_tensor() || base.tensor().dtype() != promoted({base, exponent})) {
    return binary<formula::Pow>(base, exponent);
  }
  const Tensor x = base.tensor().detach();
  if (power == 1) return unrecorded_copy(x, x.dtype());
  return whole_power(power > 0 ? x : map<formula::Div>(x.dtype(), 1, x), static_cast<int>(std::abs(power)));
}

Tensor as_boolean(const Operand& x, const Operand& other) {
  if (x.is_tensor()) return to(x.tensor(), DType::boolean);
  check(other.is_tensor(), "expected at least one tensor, but got only numbers");
  return filled({}, x.number(), DType::boolean, other.tensor().device());
}

template <class Formula>
Tensor logarithm(const char* name, const Tensor& x, double log_of_base) {
  const Op op(name);
  return record(map<Formula>(dtype_for<Formula>({x}), x), {x}, [x = Saved(x), log_of_base](Backward& back) {
    back.give(0, times_slope(back, 1 / (*x * log_of_base)));
  });
}

// Derivative number `order` of digamma, so -1 gives lgamma.
Tensor gamma_derivative(int order, const Tensor& x) {
  const DType dtype = at_least_float(x.dtype());
  Tensor result = order < 0 ? map<formula::LogGamma>(dtype, x) : map<formula::Polygamma>(dtype, order, x);
  return record(std::move(result), {x}, [x = Saved(x), order](Backward& back) {
    back.give(0, times_slope(back, gamma_derivative(order + 1, *x)));
  });
}

}  // namespace

Tensor add(Operand a, Operand b) {
  const Op op("add");
  return record(binary<formula::Add>(a, b), {a, b}, [](Backward& back) {
    back.give(0, back.grad());
    back.give(1, back.grad());
  });
}

Tensor sub(Operand a, Operand b) {
  const Op op("sub");
  check_not_boolean(a);
  check_not_boolean(b);
  return record(binary<formula::Sub>(a, b), {a, b}, [](Backward& back) {
    back.give(0, back.grad());
    if (!back.needs(1)) return;
    const bool is_broadcast = back.shape_of(1) != back.grad().shape();  // and so has less to negate
    back.give(1, -(is_broadcast ? summed_to(back.grad(), back.shape_of(1)) : back.grad()));
  });
}

Tensor mul(Operand a, Operand b) {
  const Op op("mul");
  return record(binary<formula::Mul>(a, b), {a, b},
                [a = SavedOperand(a), b = SavedOperand(b)](Backward& back) {
                  if (back.needs(0)) back.give(0, times_slope(back, *b));
                  if (back.needs(1)) back.give(1, times_slope(back, *a));
                });
}

Tensor div(Operand a, Operand b) {
  const Op op("div");
  return record(binary<formula::Div>(a, b), {a, b},
                [a = SavedOperand(a), b = SavedOperand(b)](Backward& back) {
                  if (zero_gradient_wins() && (*b).is_tensor()) {
                    const Tensor divisor = tensor_like(*b, back.grad());
                    if (back.needs(0)) back.give(0, times_slope(back, 1 / divisor));
                    if (back.needs(1)) back.give(1, times_slope(back, -(*a / divisor / divisor)));
                    return;
                  }
                  if (back.needs(0)) back.give(0, back.grad() / *b);
                  if (back.needs(1)) back.give(1, gradient_of<formula::Div>(back, *b, *a));
                });
}

Tensor pow(Operand base, Operand exponent) {
  const Op op("pow");
  const DType dtype = promoted({base, exponent});
  if (base.is_tensor() && !exponent.is_tensor()) {
    const auto power = exponent.number().to<double>();
    check(is_floating_point(dtype) || power >= 0,
          "expected a floating base for a negative exponent, but got {} to the {}", dtype, power);
    if (power == 2 && dtype == base.tensor().dtype()) return squared(base.tensor());
    if (power == 0.5) return sqrt(base.tensor());
    if (power == -0.5) return rsqrt(base.tensor());
  }
  auto derivative = [base = SavedOperand(base), exponent = SavedOperand(exponent)](Backward& back) {
    const Tensor x = tensor_like(*base, back.grad());
    if (!(*exponent).is_tensor()) {
      const auto power = (*exponent).number().to<double>();
      return power == 0 ? give_zero(back) : back.give(0, times_slope(back, pow(x, power - 1) * power));
    }
    const Tensor n = tensor_like(*exponent, back.grad());
    // At 0 to the 0 and beside it, the limits are 0 where the formulas would multiply 0 by infinity.
    if (back.needs(0))
      back.give(0, times_slope(back, n * pow(x, where(logical_and(n == 0, x == 0), 0, n - 1))));
    if (back.needs(1))
      back.give(1, times_slope(back, pow(x, n) * log(where(logical_and(x == 0, n >= 0), 1, x))));
  };
  return record(power_of(base, exponent), {base, exponent}, std::move(derivative));
}

Tensor minimum(Operand a, Operand b) {
  const Op op("minimum");
  return symmetric<formula::Minimum>(a, b);
}

Tensor maximum(Operand a, Operand b) {
  const Op op("maximum");
  return symmetric<formula::Maximum>(a, b);
}

Tensor logaddexp(Operand a, Operand b) {
  const Op op("logaddexp");
  return symmetric<formula::LogAddExp>(a, b);
}

Tensor atan2(Operand y, Operand x) {
  const Op op("atan2");
  auto derivative = [y = SavedOperand(y), x = SavedOperand(x)](Backward& back) {
    const Tensor up = tensor_like(*y, back.grad());
    const Tensor across = tensor_like(*x, back.grad());
    const Tensor squares = squared(up) + squared(across);
    const Tensor divisor = where(squares == 0, 1, squares);
    if (back.needs(0)) back.give(0, times_slope(back, across / divisor));
    if (back.needs(1)) back.give(1, times_slope(back, -up / divisor));
  };
  return record(binary<formula::Atan2>(y, x), {y, x}, std::move(derivative));
}

Tensor lerp(const Tensor& start, const Tensor& end, Operand weight) {
  const Op op("lerp");
  auto derivative = [start = Saved(start), end = Saved(end), weight = SavedOperand(weight)](Backward& back) {
    const Tensor share = tensor_like(*weight, back.grad());
    if (back.needs(0)) back.give(0, back.grad() * (1 - share));
    if (back.needs(1)) back.give(1, back.grad() * share);
    if (back.needs(2)) back.give(2, times_slope(back, *end - *start));
  };
  return record(map<formula::Lerp>(dtype_for<formula::Lerp>({start, end, weight}), start, end, weight),
                {start, end, weight}, std::move(derivative));
}

Tensor neg(const Tensor& x) {
  const Op op("neg");
  check_not_boolean(x);
  return record(map<formula::Neg>(x.dtype(), x), {x}, [](Backward& back) { back.give(0, -back.grad()); });
}

Tensor sign(const Tensor& x) {
  const Op op("sign");
  return record(map<formula::Sign>(x.dtype(), x), {x}, give_zero);
}

Tensor floor(const Tensor& x) {
  const Op op("floor");
  if (!is_floating_point(x.dtype())) return unrecorded_copy(x, x.dtype());
  return record(map<formula::Floor>(x.dtype(), x), {x}, give_zero);
}

Tensor ceil(const Tensor& x) {
  const Op op("ceil");
  return is_floating_point(x.dtype()) ? -floor(-x) : floor(x);
}

Tensor round(const Tensor& x, const RoundOptions& options) {
  const Op op("round");
  if (!is_floating_point(x.dtype()) && options.decimals >= 0) return unrecorded_copy(x, x.dtype());
  check_floating(x, "x");
  if (options.decimals == 0) return record(map<formula::Round>(x.dtype(), x), {x}, give_zero);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(options.decimals)));
  const Tensor values = x.detach();
  const Tensor rounded = options.decimals > 0 ? round(values * scale) / scale : round(values / scale) * scale;
  // Where the scaling overflows, there is nothing to round off, or else nothing is left.
  const Tensor unscaled = options.decimals > 0 ? values : where(isfinite(values), 0, values);
  return record(where(isfinite(rounded), rounded, unscaled), {x}, give_zero);
}

Tensor square(const Tensor& x) {
  const Op op("square");
  return squared(x.dtype() == DType::boolean ? to(x, DType::int64) : x);
}

Tensor tan(const Tensor& x) {
  const Op op("tan");
  return sin(x) / cos(x);
}

Tensor lgamma(const Tensor& x) {
  const Op op("lgamma");
  return gamma_derivative(-1, x);
}

Tensor digamma(const Tensor& x) {
  const Op op("digamma");
  return gamma_derivative(0, x);
}

Tensor log2(const Tensor& x) { return logarithm<formula::Log2>("log2", x, std::numbers::ln2); }
Tensor log10(const Tensor& x) { return logarithm<formula::Log10>("log10", x, std::numbers::ln10); }
Tensor abs(const Tensor& x) { return unary<formula::Abs>("abs", x); }
Tensor sqrt(const Tensor& x) { return unary<formula::Sqrt>("sqrt", x); }
Tensor rsqrt(const Tensor& x) { return unary<formula::Rsqrt>("rsqrt", x); }
Tensor exp(const Tensor& x) { return unary<formula::Exp>("exp", x); }
Tensor expm1(const Tensor& x) { return unary<formula::Expm1>("expm1", x); }
Tensor log(const Tensor& x) { return unary<formula::Log>("log", x); }
Tensor log1p(const Tensor& x) { return unary<formula::Log1p>("log1p", x); }
Tensor sin(const Tensor& x) { return unary<formula::Sin>("sin", x); }
Tensor cos(const Tensor& x) { return unary<formula::Cos>("cos", x); }
Tensor tanh(const Tensor& x) { return unary<formula::Tanh>("tanh", x); }
Tensor erf(const Tensor& x) { return unary<formula::Erf>("erf", x); }
Tensor sigmoid(const Tensor& x) { return unary<formula::Sigmoid>("sigmoid", x); }
Tensor relu(const Tensor& x) { return unary<formula::Relu>("relu", x); }
Tensor silu(const Tensor& x) { return unary<formula::Silu>("silu", x); }

Tensor leaky_relu(const Tensor& x, const LeakyReluOptions& options) {
  return unary<formula::LeakyRelu>("leaky_relu", x, options.negative_slope);
}

Tensor elu(const Tensor& x, const EluOptions& options) {
  return unary<formula::Elu>("elu", x, options.alpha);
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  const bool exact = options.approximate == GeluApproximation::none;
  return exact ? unary<formula::Gelu>("gelu", x) : unary<formula::GeluTanh>("gelu", x);
}

Tensor softplus(const Tensor& x, const SoftplusOptions& options) {
  return unary<formula::Softplus>("softplus", x, options.beta, options.threshold);
}

Tensor logsigmoid(const Tensor& x) {
  const Op op("logsigmoid");
  return -logaddexp(-x, 0);
}

Tensor glu(const Tensor& x, StrictInt dim) {
  const Op op("glu");
  check(x.dim() > 0 && x.size(dim) % 2 == 0, "expected an even size along dim {}, but got shape {}", dim,
        x.shape());
  const std::int64_t half = x.size(dim) / 2;
  return narrow(x, dim, 0, half) * sigmoid(narrow(x, dim, half, half));
}

Tensor clamp(const Tensor& x, std::optional<Operand> min, std::optional<Operand> max) {
  const Op op("clamp");
  check(min || max, "expected a min or a max, but got neither");
  const DType dtype = promoted({x, min.value_or(x), max.value_or(x)});
  Tensor result = min && max ? map<formula::Clamp>(dtype, x, *min, *max)
                  : min      ? map<formula::Maximum>(dtype, x, *min)
                             : map<formula::Minimum>(dtype, x, *max);

  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Operand low = min.value_or(-infinity);
  const Operand high = max.value_or(infinity);
  auto derivative = [x = Saved(x), low = SavedOperand(low), high = SavedOperand(high)](Backward& back) {
    const Tensor floor = tensor_like(*low, back.grad());
    auto where_true = [&](const Tensor& condition) { return where(condition, back.grad(), 0); };
    if (back.needs(0)) back.give(0, gradient_of<formula::Clamp>(back, *x, *low, *high));
    if (back.needs(1)) back.give(1, where_true(logical_and(*x < floor, floor <= *high)));
    if (back.needs(2)) back.give(2, where_true(logical_or(*x > *high, *high < floor)));
  };
  return record(std::move(result), {x, low, high}, std::move(derivative));
}

Tensor where(const Tensor& condition, Operand if_true, Operand if_false) {
  const Op op("where");
  check_boolean(condition, "the condition");
  Tensor result = map<formula::Where>(promoted({if_true, if_false}), condition, if_true, if_false);
  return record(std::move(result), {if_true, if_false}, [condition = Saved(condition)](Backward& back) {
    if (back.needs(0)) back.give(0, where(*condition, back.grad(), 0));
    if (back.needs(1)) back.give(1, where(*condition, 0, back.grad()));
  });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Operand value) {
  const Op op("masked_fill");
  check_boolean(mask, "the mask");
  if (value.is_tensor()) check_shape(value.tensor(), {}, "a value");
  return where(mask, tensor_like(value, x), x);
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  const Op op("nan_to_num");
  if (!is_floating_point(x.dtype())) return clone(x);
  const double largest = x.dtype() == DType::float32 ? FLT_MAX : DBL_MAX;
  const Tensor high = masked_fill(x, x == INFINITY, options.posinf.value_or(largest));
  const Tensor low = masked_fill(high, x == -INFINITY, options.neginf.value_or(-largest));
  return masked_fill(low, isnan(x), options.nan);
}

Tensor eq(Operand a, Operand b) { return compare<formula::Equal>("eq", a, b); }
Tensor ne(Operand a, Operand b) { return compare<formula::NotEqual>("ne", a, b); }
Tensor lt(Operand a, Operand b) { return compare<formula::Less>("lt", a, b); }
Tensor le(Operand a, Operand b) { return compare<formula::LessOrEqual>("le", a, b); }
Tensor gt(Operand a, Operand b) { return compare<formula::Less>("gt", b, a); }
Tensor ge(Operand a, Operand b) { return compare<formula::LessOrEqual>("ge", b, a); }
Tensor logical_not(const Tensor& x) { return compare<formula::Equal>("logical_not", x, false); }
Tensor isnan(const Tensor& x) { return compare<formula::NotEqual>("isnan", x, x); }

Tensor isinf(const Tensor& x) {
  const Op op("isinf");
  return eq(map<formula::Abs>(x.dtype(), x), std::numeric_limits<double>::infinity());
}

Tensor isfinite(const Tensor& x) {
  const Op op("isfinite");
  return lt(map<formula::Abs>(x.dtype(), x), std::numeric_limits<double>::infinity());
}

Tensor logical_and(Operand a, Operand b) {
  const Op op("logical_and");
  return as_boolean(a, b) * as_boolean(b, a);
}

Tensor logical_or(Operand a, Operand b) {
  const Op op("logical_or");
  return as_boolean(a, b) + as_boolean(b, a);
}

Tensor logical_xor(Operand a, Operand b) {
  const Op op("logical_xor");
  return as_boolean(a, b) != as_boolean(b, a);
}

Tensor to(const Tensor& x, DType dtype) {
  const Op op("to");
  return x.dtype() == dtype ? x : recorded_copy(x, dtype);
}

Tensor to(const Tensor& x, Device device) {
  const Op op("to");
  if (x.device() == device) return x;
  std::vector<std::byte> staging(x.numel() * element_size(x.dtype()));
  backend_of(x).download(staging.data(), data_of(compact(x)), staging.size());
  return record(uploaded(staging.data(), x.shape(), x.dtype(), device), {x},
                [origin = x.device()](Backward& back) { back.give(0, to(back.grad(), origin)); });
}

}  // namespace weft

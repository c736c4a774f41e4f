// The element-wise kernels of every backend, one struct each. `value` is the op. `gradient`, where there is
// one, takes the result's gradient, then x (or the result y), then the op's other operands; run on tensors,
// the same lines are the derivative that can be differentiated again.
#pragma once

#include "ops/kernels/formulas/gamma.hpp"
#include "ops/kernels/formulas/single.hpp"

// NOLINTBEGIN(performance-unnecessary-value-param): operands are mostly registers
namespace weft::detail::formula {

template <int Arity>
struct OnReals {
  static constexpr int arity = Arity;
  static constexpr bool takes_reals = true;
  static constexpr bool takes_integers = false;
  static constexpr bool gradient_from_result = false;
};

template <int Arity>
struct OnNumbers : OnReals<Arity> {
  static constexpr bool takes_integers = true;
};

template <int Arity>
struct OnIntegers : OnNumbers<Arity> {
  static constexpr bool takes_reals = false;
};

struct FromResult : OnReals<1> {
  static constexpr bool gradient_from_result = true;
};

struct Add : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return a + b; }
};

struct Sub : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return a - b; }
};

struct Mul : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return a * b; }
};

struct Div : OnReals<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return a / b; }
  // The divisor's. The dividend's is a plain division.
  static WEFT_FORMULA auto gradient(auto g, auto divisor, auto dividend) {
    return -g * (dividend / divisor / divisor);
  }
};

struct Pow : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return pow(a, b); }
};

struct Square : OnNumbers<1> {
  static WEFT_FORMULA auto value(auto x) { return x * x; }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return 2 * g * x; }
};

struct SquareTimes : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto x, auto factor) { return x * x * factor; }
};

struct Weighted : OnReals<2> {
  static WEFT_FORMULA auto value(auto weight, auto term) { return where(weight == 0, 0, weight * term); }
};

// The sum is reached only when one of the two is NaN. Ties split the gradient, and a NaN gives it to both.
struct Minimum : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return where(a <= b, a, where(b < a, b, a + b)); }
  static WEFT_FORMULA auto gradient(auto g, auto a, auto b) {
    return where(b < a, 0, where(a == b, 0.5 * g, g));
  }
};

struct Maximum : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return where(b <= a, a, where(a < b, b, a + b)); }
  static WEFT_FORMULA auto gradient(auto g, auto a, auto b) { return Minimum::gradient(g, b, a); }
};

struct Clamp : OnNumbers<3> {
  static WEFT_FORMULA auto value(auto x, auto low, auto high) {
    return Minimum::value(Maximum::value(x, low), high);
  }
  static WEFT_FORMULA auto gradient(auto g, auto x, auto low, auto high) {
    return where(low <= x, where(x <= high, g, 0), 0);
  }
};

// From the nearer end, so that weights of 0 and 1 give the ends exactly.
struct Lerp : OnReals<3> {
  static WEFT_FORMULA auto value(auto start, auto end, auto weight) {
    return where(abs(weight) < 0.5, start + weight * (end - start), end - (1 - weight) * (end - start));
  }
};

struct LogAddExp : OnReals<2> {
  static WEFT_FORMULA auto value(auto a, auto b) {
    const auto gap = where(a == b, 0, abs(a - b));  // equal infinities have no difference
    return Maximum::value(a, b) + log1p(exp(-gap));
  }
  // Two impossible events get no gradient, and two certain ones share it.
  static WEFT_FORMULA auto gradient(auto g, auto a, auto b) {
    const auto lead = a - b;
    const auto of_infinities = where(a == b, where(a < 0, a, 0), lead);
    return g * sigmoid(where(lead == lead, lead, of_infinities));  // NOLINT(misc-redundant-expression)
  }
};

struct Huber : OnReals<2> {
  static WEFT_FORMULA auto slope(auto error, auto delta) {
    return where(error > delta, delta, where(error < -delta, -delta, error));
  }
  static WEFT_FORMULA auto value(auto error, auto delta) {
    return slope(error, delta) * (error - 0.5 * slope(error, delta));
  }
  static WEFT_FORMULA auto gradient(auto g, auto error, auto delta) { return g * slope(error, delta); }
};

// pos_weight * target * softplus(-x) + (1 - target) * softplus(x)
struct BinaryCrossEntropy : OnReals<3> {
  static WEFT_FORMULA auto value(auto x, auto target, auto pos_weight) {
    const auto positive = target * pos_weight;
    const auto negative = 1 - target;
    return Weighted::value(where(x < 0, positive, negative), abs(x)) +
           (positive + negative) * log1p(exp(-abs(x)));
  }
  static WEFT_FORMULA auto gradient(auto g, auto x, auto target, auto pos_weight) {
    return g * ((1 - target) * sigmoid(x) - target * pos_weight * sigmoid(-x));
  }
};

struct Equal : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return where(a == b, 1, 0); }
};

struct NotEqual : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return where(a == b, 0, 1); }
};

struct Less : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return where(a < b, 1, 0); }
};

struct LessOrEqual : OnNumbers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return where(a <= b, 1, 0); }
};

struct Where : OnNumbers<3> {
  static WEFT_FORMULA auto value(auto condition, auto a, auto b) { return where(condition == 0, b, a); }
};

struct Dropout : OnReals<3> {
  static WEFT_FORMULA auto value(auto x, auto keep, auto scale) { return x * keep * scale; }
};

struct AddDropout : OnReals<4> {
  static WEFT_FORMULA auto value(auto x, auto keep, auto scale, auto residual) {
    return residual + Dropout::value(x, keep, scale);
  }
};

struct Neg : OnNumbers<1> {
  static WEFT_FORMULA auto value(auto x) { return -x; }
};

struct Sign : OnNumbers<1> {
  static WEFT_FORMULA auto value(auto x) { return where(x > 0, 1, where(x < 0, -1, 0)); }
};

struct Floor : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return floor(x); }
};

struct Round : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return round(x); }
};

struct Abs : OnNumbers<1> {
  static WEFT_FORMULA auto value(auto x) { return abs(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return g * Sign::value(x); }
};

// These three round the quotient down, as Python does, where `fmod` and C++ round it towards 0.
struct Remainder : OnNumbers<2> {
  static WEFT_FORMULA auto is_past_zero(auto rest, auto b) { return Sign::value(rest) * Sign::value(b) < 0; }
  static WEFT_FORMULA auto value(auto a, auto b) {
    const auto rest = fmod(a, b);
    return where(is_past_zero(rest, b), rest + b, rest);
  }
};

struct FloorDivide : OnReals<2> {
  static WEFT_FORMULA auto value(auto a, auto b) {
    const auto rest = fmod(a, b);
    const auto nearly_whole = (a - rest) / b - where(Remainder::is_past_zero(rest, b), 1, 0);
    const auto below = floor(nearly_whole);
    const auto whole = where(nearly_whole - below > 0.5, below + 1, below);
    return where(b == 0, a / b, where(whole == 0, 0 * (a / b), whole));  // a zero keeps its sign
  }
};

struct FloorDivideIntegers : OnIntegers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) {
    // The processor traps on a divisor of 0, and on the lowest integer over -1.
    const auto quotient = a / where(b == 0, 1, where(b == -1, 1, b));
    return where(b == -1, -a, quotient - where(Remainder::is_past_zero(fmod(a, b), b), 1, 0));
  }
};

struct BitwiseAnd : OnIntegers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return decltype(a)(a.value & b.value); }
};

struct BitwiseOr : OnIntegers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return decltype(a)(a.value | b.value); }
};

struct BitwiseXor : OnIntegers<2> {
  static WEFT_FORMULA auto value(auto a, auto b) { return decltype(a)(a.value ^ b.value); }
};

struct Sqrt : FromResult {
  static WEFT_FORMULA auto value(auto x) { return sqrt(x); }
  static WEFT_FORMULA auto gradient(auto g, auto y) { return g / (2 * y); }
};

struct Rsqrt : FromResult {
  static WEFT_FORMULA auto value(auto x) { return 1 / sqrt(x); }
  static WEFT_FORMULA auto gradient(auto g, auto y) { return -0.5 * g * (y * y * y); }
};

struct Exp : FromResult {
  static WEFT_FORMULA auto value(auto x) { return exp(x); }
  static WEFT_FORMULA auto gradient(auto g, auto y) { return g * y; }
};

struct Expm1 : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return expm1(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return g * exp(x); }  // the result + 1 would cancel
};

struct Log : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return log(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return g / x; }
};

struct Log1p : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return log1p(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return g / (x + 1); }
};

struct Log2 : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return log2(x); }
};

struct Log10 : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return log10(x); }
};

struct LogGamma : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return lgamma(x); }
};

struct Polygamma : OnReals<2> {
  static WEFT_FORMULA auto value(auto order, auto x) { return polygamma(order, x); }
};

struct Atan2 : OnReals<2> {
  static WEFT_FORMULA auto value(auto y, auto x) { return atan2(y, x); }
};

struct Sin : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return sin(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return g * cos(x); }
};

struct Cos : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return cos(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return -g * sin(x); }
};

struct Tanh : FromResult {
  static WEFT_FORMULA auto value(auto x) { return tanh(x); }
  static WEFT_FORMULA auto gradient(auto g, auto y) { return g * (1 - y * y); }
};

struct Erf : OnReals<1> {
  static constexpr double two_over_root_pi = 1.1283791670955126;

  static WEFT_FORMULA auto value(auto x) { return erf(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) { return g * two_over_root_pi * exp(-x * x); }
};

struct Sigmoid : FromResult {
  static WEFT_FORMULA auto value(auto x) { return sigmoid(x); }
  static WEFT_FORMULA auto gradient(auto g, auto y) { return g * y * (1 - y); }
};

struct Relu : FromResult {
  static constexpr bool takes_integers = true;

  static WEFT_FORMULA auto value(auto x) { return where(x < 0, 0, x); }
  static WEFT_FORMULA auto gradient(auto g, auto y) { return where(y <= 0, 0, g); }
};

struct ReluDropout : OnReals<3> {
  static WEFT_FORMULA auto value(auto x, auto keep, auto scale) { return Relu::value(x) * keep * scale; }
};

struct ScaledReluGradient : OnReals<3> {
  static WEFT_FORMULA auto value(auto g, auto y, auto scale) { return Relu::gradient(g * scale, y); }
};

struct LeakyRelu : OnReals<2> {
  static WEFT_FORMULA auto value(auto x, auto slope) { return where(x > 0, x, x * slope); }
  static WEFT_FORMULA auto gradient(auto g, auto x, auto slope) { return where(x > 0, g, g * slope); }
};

struct Elu : OnReals<2> {
  static WEFT_FORMULA auto value(auto x, auto alpha) { return where(x > 0, x, expm1(x) * alpha); }
  static WEFT_FORMULA auto gradient(auto g, auto x, auto alpha) {
    // The branch not taken must stay finite, or its second derivative would be NaN.
    return where(x > 0, g, g * alpha * exp(where(x > 0, 0, x)));
  }
};

struct Gelu : OnReals<1> {
  static constexpr double root_half = 0.7071067811865476;
  static constexpr double density_at_zero = 0.3989422804014327;

  static WEFT_FORMULA auto normal_cdf(auto x) { return 0.5 + 0.5 * erf(x * root_half); }
  static WEFT_FORMULA auto value(auto x) { return x * normal_cdf(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) {
    return g * (normal_cdf(x) + x * density_at_zero * exp(-0.5 * x * x));
  }
};

struct GeluTanh : OnReals<1> {
  static constexpr double root_two_over_pi = 0.7978845608028654;
  static constexpr double cubic = 0.044715;

  // (1 + tanh(u)) / 2 is sigmoid(2 u).
  static WEFT_FORMULA auto gate(auto x) { return sigmoid(2 * root_two_over_pi * x * (1 + cubic * x * x)); }
  static WEFT_FORMULA auto value(auto x) { return x * gate(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) {
    const auto s = gate(x);
    return g * (s + x * s * (1 - s) * (2 * root_two_over_pi) * (1 + 3 * cubic * x * x));
  }
};

struct Silu : OnReals<1> {
  static WEFT_FORMULA auto value(auto x) { return x * sigmoid(x); }
  static WEFT_FORMULA auto gradient(auto g, auto x) {
    const auto s = sigmoid(x);
    return g * s * (1 + x * (1 - s));
  }
};

struct Softplus : OnReals<3> {
  static WEFT_FORMULA auto value(auto x, auto beta, auto threshold) {
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
  }
  static WEFT_FORMULA auto gradient(auto g, auto x, auto beta, auto threshold) {
    return where(x * beta > threshold, g, g * sigmoid(x * beta));
  }
};

template <class Formula>
struct Gradient : OnReals<Formula::arity + 1> {
  static WEFT_FORMULA auto value(auto... operands) { return Formula::gradient(operands...); }
};

template <class... Formulas>
struct List {
  static constexpr int size = sizeof...(Formulas);

  template <class Wanted>
    requires(std::is_same_v<Wanted, Formulas> || ...)
  static constexpr int index_of() {
    int index = 0;
    (void)((std::is_same_v<Wanted, Formulas> || (++index, false)) || ...);
    return index;
  }

  template <class... More>
  using AndWithGradients = List<Formulas..., More..., Gradient<More>...>;
};

using All =
    List<Add, Sub, Mul, Pow, SquareTimes, Weighted, Equal, NotEqual, Less, LessOrEqual, Where, Dropout,
         AddDropout, ReluDropout, ScaledReluGradient, Neg, Sign, Floor, Round, Lerp, Log2, Log10, LogGamma,
         Polygamma, Atan2, Remainder, FloorDivide, FloorDivideIntegers, BitwiseAnd, BitwiseOr, BitwiseXor>::
        AndWithGradients<Div, Abs, Square, Minimum, Maximum, Clamp, LogAddExp, Huber, BinaryCrossEntropy,
                         Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Sigmoid, Relu, LeakyRelu,
                         Elu, Gelu, GeluTanh, Silu, Softplus>;

// The `FormulaId` that `Backend::map` takes.
template <class Formula>
inline constexpr int id = All::index_of<Formula>();

}  // namespace weft::detail::formula
// NOLINTEND(performance-unnecessary-value-param)

// Element-wise ops. Arguments broadcast and promote as in PyTorch; an `Operand` is a tensor or a number.
#pragma once

#include <weft/tensor.hpp>

#include <optional>

namespace weft {

/// The operators `+`, `-` and `*`, on tensors or numbers.
[[nodiscard]] Tensor add(Operand a, Operand b);
[[nodiscard]] Tensor sub(Operand a, Operand b);
[[nodiscard]] Tensor mul(Operand a, Operand b);
/// True division: integers give float32.
[[nodiscard]] Tensor div(Operand a, Operand b);
/// The quotient rounded down, and what is left, which has b's sign. Integers refuse a divisor of 0.
[[nodiscard]] Tensor floor_divide(Operand a, Operand b);
[[nodiscard]] Tensor remainder(Operand a, Operand b);
/// Each base to the power of its exponent.
[[nodiscard]] Tensor pow(Operand base, Operand exponent);
/// The smaller or the larger of each pair. NaN wins, and ties share the gradient.
[[nodiscard]] Tensor minimum(Operand a, Operand b);
[[nodiscard]] Tensor maximum(Operand a, Operand b);
/// `log(exp(a) + exp(b))`, without overflow.
[[nodiscard]] Tensor logaddexp(Operand a, Operand b);
/// The angle of the point (x, y), from -π to π. At the origin its gradient is 0.
[[nodiscard]] Tensor atan2(Operand y, Operand x);
/// `start + weight * (end - start)`
[[nodiscard]] Tensor lerp(const Tensor& start, const Tensor& end, Operand weight);

struct RoundOptions {
  std::int64_t decimals = 0;  ///< how many to keep; -2 rounds to hundreds
};

/// Minus x, its size, and its sign as -1, 0 or 1. Integers stay integers.
[[nodiscard]] Tensor neg(const Tensor& x);
[[nodiscard]] Tensor abs(const Tensor& x);
[[nodiscard]] Tensor sign(const Tensor& x);
/// The whole number at or below x, or at or above it. The gradient is 0.
[[nodiscard]] Tensor floor(const Tensor& x);
[[nodiscard]] Tensor ceil(const Tensor& x);
/// To the nearest whole number, and halves to the even one.
[[nodiscard]] Tensor round(const Tensor& x, const RoundOptions& options = {});

/// `x * x`
[[nodiscard]] Tensor square(const Tensor& x);
/// The square root, and 1 over it. Integers give float32.
[[nodiscard]] Tensor sqrt(const Tensor& x);
[[nodiscard]] Tensor rsqrt(const Tensor& x);
/// e to the power of x. `expm1` is that minus 1, and exact near 0.
[[nodiscard]] Tensor exp(const Tensor& x);
[[nodiscard]] Tensor expm1(const Tensor& x);
/// The natural logarithm. `log1p` is that of 1 + x, and exact near 0.
[[nodiscard]] Tensor log(const Tensor& x);
[[nodiscard]] Tensor log1p(const Tensor& x);
/// The logarithm to base 2 or 10, exact at the powers of its base.
[[nodiscard]] Tensor log2(const Tensor& x);
[[nodiscard]] Tensor log10(const Tensor& x);
/// Of an angle in radians.
[[nodiscard]] Tensor sin(const Tensor& x);
[[nodiscard]] Tensor cos(const Tensor& x);
[[nodiscard]] Tensor tan(const Tensor& x);
/// The hyperbolic tangent.
[[nodiscard]] Tensor tanh(const Tensor& x);
/// The error function.
[[nodiscard]] Tensor erf(const Tensor& x);
/// log |Γ(x)|, so `lgamma(n + 1)` is the logarithm of n!.
[[nodiscard]] Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`.
[[nodiscard]] Tensor digamma(const Tensor& x);

struct LeakyReluOptions {
  double negative_slope = 0.01;  ///< the slope below 0
};

struct EluOptions {
  double alpha = 1;  ///< the result tends to minus this
};

/// `tanh` is the formula that GPT-2 was trained with.
enum class GeluApproximation : std::uint8_t { none, tanh };

struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;  ///< none uses `erf`
};

struct SoftplusOptions {
  double beta = 1;        ///< how sharp the bend is
  double threshold = 20;  ///< where `beta * x` is above it, the result is x
};

/// `1 / (1 + exp(-x))`
[[nodiscard]] Tensor sigmoid(const Tensor& x);
/// `log(sigmoid(x))`, which stays finite for a very negative x.
[[nodiscard]] Tensor logsigmoid(const Tensor& x);
/// x above 0, and otherwise 0.
[[nodiscard]] Tensor relu(const Tensor& x);
/// x above 0, and otherwise `negative_slope * x`.
[[nodiscard]] Tensor leaky_relu(const Tensor& x, const LeakyReluOptions& options = {});
/// x above 0, and otherwise `alpha * expm1(x)`.
[[nodiscard]] Tensor elu(const Tensor& x, const EluOptions& options = {});
/// x times the standard normal distribution function at x.
[[nodiscard]] Tensor gelu(const Tensor& x, const GeluOptions& options = {});
/// `x * sigmoid(x)`, also known as swish.
[[nodiscard]] Tensor silu(const Tensor& x);
/// `log1p(exp(beta * x)) / beta`, which is always positive.
[[nodiscard]] Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});
/// `a * sigmoid(b)`, where a and b are the halves of x along a dim.
[[nodiscard]] Tensor glu(const Tensor& x, StrictInt dim = -1);

/// Keeps x within bounds: `clamp(x, 0, 1)`, `clamp(x, 0)`, `clamp(x, std::nullopt, 1)`.
[[nodiscard]] Tensor clamp(const Tensor& x, std::optional<Operand> min, std::optional<Operand> max = {});

/// Chooses each element by a boolean condition.
[[nodiscard]] Tensor where(const Tensor& condition, Operand if_true, Operand if_false);
/// A copy of x with a number, or a 0-d tensor, where a boolean mask is true.
[[nodiscard]] Tensor masked_fill(const Tensor& x, const Tensor& mask, Operand value);

struct NanToNumOptions {
  double nan = 0;                  ///< takes the place of NaN
  std::optional<double> posinf{};  ///< takes the place of infinity; by default the dtype's largest number
  std::optional<double> neginf{};  ///< takes the place of minus infinity; by default the lowest number
};

/// x with finite numbers in the place of NaN and the infinities, which get no gradient.
[[nodiscard]] Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

/// The comparisons `==`, `!=`, `<`, `<=`, `>` and `>=`, which give booleans.
[[nodiscard]] Tensor eq(Operand a, Operand b);
[[nodiscard]] Tensor ne(Operand a, Operand b);
[[nodiscard]] Tensor lt(Operand a, Operand b);
[[nodiscard]] Tensor le(Operand a, Operand b);
[[nodiscard]] Tensor gt(Operand a, Operand b);
[[nodiscard]] Tensor ge(Operand a, Operand b);
/// Booleans, for which any value but 0 counts as true.
[[nodiscard]] Tensor logical_and(Operand a, Operand b);
[[nodiscard]] Tensor logical_or(Operand a, Operand b);
[[nodiscard]] Tensor logical_xor(Operand a, Operand b);
[[nodiscard]] Tensor logical_not(const Tensor& x);
/// Booleans that tell which elements are NaN, infinite, or neither.
[[nodiscard]] Tensor isnan(const Tensor& x);
[[nodiscard]] Tensor isinf(const Tensor& x);
[[nodiscard]] Tensor isfinite(const Tensor& x);

/// For booleans and integers.
[[nodiscard]] Tensor bitwise_and(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_or(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_xor(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_not(const Tensor& x);

/// x in another dtype or on another device; x itself where it already is.
[[nodiscard]] Tensor to(const Tensor& x, DType dtype);
[[nodiscard]] Tensor to(const Tensor& x, Device device);

/// The operators are the ops above. `%` is `remainder`, and `&`, `|`, `^` and `~` are the bitwise ops.
[[nodiscard]] inline Tensor operator+(Operand a, Operand b) { return add(a, b); }
[[nodiscard]] inline Tensor operator-(Operand a, Operand b) { return sub(a, b); }
[[nodiscard]] inline Tensor operator*(Operand a, Operand b) { return mul(a, b); }
[[nodiscard]] inline Tensor operator/(Operand a, Operand b) { return div(a, b); }
[[nodiscard]] inline Tensor operator%(Operand a, Operand b) { return remainder(a, b); }
[[nodiscard]] inline Tensor operator&(Operand a, Operand b) { return bitwise_and(a, b); }
[[nodiscard]] inline Tensor operator|(Operand a, Operand b) { return bitwise_or(a, b); }
[[nodiscard]] inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(a, b); }
[[nodiscard]] inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }
[[nodiscard]] inline Tensor operator-(const Tensor& x) { return neg(x); }
[[nodiscard]] inline Tensor operator==(Operand a, Operand b) { return eq(a, b); }
[[nodiscard]] inline Tensor operator!=(Operand a, Operand b) { return ne(a, b); }
[[nodiscard]] inline Tensor operator<(Operand a, Operand b) { return lt(a, b); }
[[nodiscard]] inline Tensor operator<=(Operand a, Operand b) { return le(a, b); }
[[nodiscard]] inline Tensor operator>(Operand a, Operand b) { return gt(a, b); }
[[nodiscard]] inline Tensor operator>=(Operand a, Operand b) { return ge(a, b); }

}  // namespace weft

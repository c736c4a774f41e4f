// Element-wise ops. Arguments broadcast and promote as in PyTorch; an `Operand` is a tensor or a number.
#pragma once

#include <weft/tensor.hpp>

#include <optional>

namespace weft {

[[nodiscard]] Tensor add(Operand a, Operand b);
[[nodiscard]] Tensor sub(Operand a, Operand b);
[[nodiscard]] Tensor mul(Operand a, Operand b);
/// True division: integers give float32.
[[nodiscard]] Tensor div(Operand a, Operand b);
/// The quotient rounded down, and what is left, which has b's sign. Integers refuse a divisor of 0.
[[nodiscard]] Tensor floor_divide(Operand a, Operand b);
[[nodiscard]] Tensor remainder(Operand a, Operand b);
[[nodiscard]] Tensor pow(Operand base, Operand exponent);
[[nodiscard]] Tensor minimum(Operand a, Operand b);
[[nodiscard]] Tensor maximum(Operand a, Operand b);
[[nodiscard]] Tensor logaddexp(Operand a, Operand b);

[[nodiscard]] Tensor neg(const Tensor& x);
[[nodiscard]] Tensor abs(const Tensor& x);
[[nodiscard]] Tensor sign(const Tensor& x);
[[nodiscard]] Tensor floor(const Tensor& x);
[[nodiscard]] Tensor sqrt(const Tensor& x);
[[nodiscard]] Tensor rsqrt(const Tensor& x);
[[nodiscard]] Tensor exp(const Tensor& x);
[[nodiscard]] Tensor expm1(const Tensor& x);
[[nodiscard]] Tensor log(const Tensor& x);
[[nodiscard]] Tensor log1p(const Tensor& x);
[[nodiscard]] Tensor sin(const Tensor& x);
[[nodiscard]] Tensor cos(const Tensor& x);
[[nodiscard]] Tensor tanh(const Tensor& x);
[[nodiscard]] Tensor erf(const Tensor& x);

struct LeakyReluOptions {
  double negative_slope = 0.01;
};

struct EluOptions {
  double alpha = 1;
};

enum class GeluApproximation : std::uint8_t { none, tanh };

struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;
};

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};

[[nodiscard]] Tensor sigmoid(const Tensor& x);
[[nodiscard]] Tensor relu(const Tensor& x);
[[nodiscard]] Tensor leaky_relu(const Tensor& x, const LeakyReluOptions& options = {});
[[nodiscard]] Tensor elu(const Tensor& x, const EluOptions& options = {});
[[nodiscard]] Tensor gelu(const Tensor& x, const GeluOptions& options = {});
[[nodiscard]] Tensor silu(const Tensor& x);
[[nodiscard]] Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});

/// `clamp(x, 0, 1)`, `clamp(x, 0)`, `clamp(x, std::nullopt, 1)`.
[[nodiscard]] Tensor clamp(const Tensor& x, std::optional<Operand> min, std::optional<Operand> max = {});

/// `condition` and `mask` are boolean.
[[nodiscard]] Tensor where(const Tensor& condition, Operand if_true, Operand if_false);
[[nodiscard]] Tensor masked_fill(const Tensor& x, const Tensor& mask, Operand value);

/// These give booleans.
[[nodiscard]] Tensor eq(Operand a, Operand b);
[[nodiscard]] Tensor ne(Operand a, Operand b);
[[nodiscard]] Tensor lt(Operand a, Operand b);
[[nodiscard]] Tensor le(Operand a, Operand b);
[[nodiscard]] Tensor gt(Operand a, Operand b);
[[nodiscard]] Tensor ge(Operand a, Operand b);
[[nodiscard]] Tensor logical_and(Operand a, Operand b);
[[nodiscard]] Tensor logical_or(Operand a, Operand b);
[[nodiscard]] Tensor logical_xor(Operand a, Operand b);
[[nodiscard]] Tensor logical_not(const Tensor& x);
[[nodiscard]] Tensor isnan(const Tensor& x);
[[nodiscard]] Tensor isfinite(const Tensor& x);

/// For booleans and integers.
[[nodiscard]] Tensor bitwise_and(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_or(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_xor(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_not(const Tensor& x);

/// x in another dtype or on another device; x itself where it already is.
[[nodiscard]] Tensor to(const Tensor& x, DType dtype);
[[nodiscard]] Tensor to(const Tensor& x, Device device);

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

// Matrix products.
#pragma once

#include <weft/tensor.hpp>

#include <optional>

namespace weft {

/// [..., M, K] @ [..., K, N] gives [..., M, N]. Leading dims broadcast; a vector counts as one row on the
/// left and one column on the right.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b);

/// x [..., in] @ weightᵀ + bias, with weight [out, in] and an optional bias [out].
[[nodiscard]] Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// The functions that a fused layer can apply. `gelu_tanh` is `gelu` in its approximation by `tanh`.
enum class Activation : std::uint8_t { relu, gelu, gelu_tanh, silu };

struct FusedLinearOptions {
  std::optional<Activation> activation{};  ///< `relu`, `gelu`, `gelu_tanh` or `silu`; none by default
  double dropout_p = 0;                    ///< pass 0 when not training
  Tensor residual{};                       ///< is added last; in the result's shape
};

/// `residual + dropout(activation(linear(x, weight, bias)), dropout_p)`, in one pass over the result. It
/// draws the mask that `dropout` would.
[[nodiscard]] Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                  const FusedLinearOptions& options);

}  // namespace weft

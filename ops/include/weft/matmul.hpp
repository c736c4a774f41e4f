#pragma once

#include <weft/tensor.hpp>

#include <optional>

namespace weft {

/// [..., M, K] @ [..., K, N] gives [..., M, N]. Leading dims broadcast; a vector counts as one row on the
/// left and one column on the right.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b);

/// x [..., in] @ weightᵀ + bias, with weight [out, in] and an optional bias [out].
[[nodiscard]] Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

enum class Activation : std::uint8_t { relu, gelu, gelu_tanh, silu };

struct FusedLinearOptions {
  std::optional<Activation> activation{};
  double dropout_p = 0;
  Tensor residual{};  ///< in the result's shape
};

/// `residual + dropout(activation(linear(x, weight, bias)), dropout_p)`, in one pass over the result. It
/// draws the mask that `dropout` would.
[[nodiscard]] Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                  const FusedLinearOptions& options);

}  // namespace weft

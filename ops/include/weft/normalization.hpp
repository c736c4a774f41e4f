#pragma once

#include <weft/tensor.hpp>

#include <optional>

namespace weft {

[[nodiscard]] Tensor softmax(const Tensor& x, StrictInt dim);
[[nodiscard]] Tensor log_softmax(const Tensor& x, StrictInt dim);

struct LayerNormFuncOptions {
  Tensor weight{};  ///< of `normalized_shape`
  Tensor bias{};
  double eps = 1e-5;
};

/// Normalises over the trailing dims, whose sizes `normalized_shape` gives.
[[nodiscard]] Tensor layer_norm(const Tensor& x, const Dims& normalized_shape,
                                const LayerNormFuncOptions& options = {});

struct RMSNormFuncOptions {
  Tensor weight{};
  std::optional<double> eps{};  ///< defaults to the dtype's machine epsilon
};

[[nodiscard]] Tensor rms_norm(const Tensor& x, const Dims& normalized_shape,
                              const RMSNormFuncOptions& options = {});

}  // namespace weft

// Softmax, and the norms that need no running statistics.
#pragma once

#include <weft/packed_sequence.hpp>

#include <optional>

namespace weft {

/// Probabilities that add up to 1 along a dim, or their logarithms, in x's shape.
[[nodiscard]] Tensor softmax(const Tensor& x, StrictInt dim);
[[nodiscard]] Tensor log_softmax(const Tensor& x, StrictInt dim);

struct LayerNormFuncOptions {
  Tensor weight{};    ///< of `normalized_shape`
  Tensor bias{};      ///< of `normalized_shape`
  double eps = 1e-5;  ///< is added to the variance
};

/// Normalises over the trailing dims, whose sizes `normalized_shape` gives.
[[nodiscard]] Tensor layer_norm(const Tensor& x, const Dims& normalized_shape,
                                const LayerNormFuncOptions& options = {});

struct RMSNormFuncOptions {
  Tensor weight{};              ///< of `normalized_shape`
  std::optional<double> eps{};  ///< defaults to the dtype's machine epsilon
};

/// Divides by the root mean square over the trailing dims, whose sizes `normalized_shape` gives.
[[nodiscard]] Tensor rms_norm(const Tensor& x, const Dims& normalized_shape,
                              const RMSNormFuncOptions& options = {});

struct GroupNormFuncOptions {
  Tensor weight{};    ///< [channels]
  Tensor bias{};      ///< [channels]
  double eps = 1e-5;  ///< is added to the variance
};

/// Cuts the channels of x [N, channels, ...] into groups, and normalises each group of each sample.
[[nodiscard]] Tensor group_norm(const Tensor& x, StrictInt num_groups,
                                const GroupNormFuncOptions& options = {});
/// Tokens [channels]. Each sequence is a sample, so a group's statistics are taken over all its steps.
[[nodiscard]] PackedSequence group_norm(const PackedSequence& x, StrictInt num_groups,
                                        const GroupNormFuncOptions& options = {});

}  // namespace weft

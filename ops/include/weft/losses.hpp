// Losses other than cross-entropy. Each gives a 0-d tensor, or its terms under `Reduction::none`.
#pragma once

#include <weft/cross_entropy.hpp>
#include <weft/tensor.hpp>

namespace weft {

struct NllLossOptions {
  Tensor weight{};  ///< [C]
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// Log-probabilities are [C], [N, C] or [N, C, ...], and the target holds class numbers in that shape
/// without C. With every target ignored the mean is 0.
[[nodiscard]] Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                              const NllLossOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// The target broadcasts to the input's shape, here and in `huber_loss` and `kl_div`.
[[nodiscard]] Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
[[nodiscard]] Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

[[nodiscard]] Tensor huber_loss(const Tensor& input, const Tensor& target,
                                const HuberLossOptions& options = {});

struct BinaryCrossEntropyOptions {
  Tensor weight{};  ///< broadcasts to the logits, as does `pos_weight`
  Reduction reduction = Reduction::mean;
  Tensor pos_weight{};
};

/// The target holds probabilities, in the logits' shape.
[[nodiscard]] Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                      const BinaryCrossEntropyOptions& options = {});

/// `batchmean` divides the sum by the size of dim 0, which gives the divergence of a sample.
enum class KlDivReduction : std::uint8_t { none, mean, sum, batchmean };

struct KlDivOptions {
  KlDivReduction reduction = KlDivReduction::mean;
  bool log_target = false;
};

/// The input holds log-probabilities, and the target probabilities unless `log_target` is set.
[[nodiscard]] Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

}  // namespace weft

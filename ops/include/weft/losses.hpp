// Losses other than cross-entropy. Each gives a 0-d tensor, or its terms under `Reduction::none`.
#pragma once

#include <weft/cross_entropy.hpp>
#include <weft/tensor.hpp>

namespace weft {

struct NllLossOptions {
  Tensor weight{};                        ///< [C], of each class
  std::int64_t ignore_index = -100;       ///< a target that counts for nothing
  Reduction reduction = Reduction::mean;  ///< how the terms become one number
};

/// Log-probabilities are [C], [N, C] or [N, C, ...], and the target holds class numbers in that shape
/// without C. With every target ignored the mean is 0.
[[nodiscard]] Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                              const NllLossOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// The squared error, or the absolute one. The target broadcasts to the input's shape.
[[nodiscard]] Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
[[nodiscard]] Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;  ///< errors below it are squared
};

/// Half the squared error near 0, and linear beyond `delta`. The target broadcasts to the input's shape.
[[nodiscard]] Tensor huber_loss(const Tensor& input, const Tensor& target,
                                const HuberLossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;  ///< errors below it are squared; 0 gives `l1_loss`
};

/// `huber_loss` with `delta = beta`, divided by beta.
[[nodiscard]] Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                                    const SmoothL1LossOptions& options = {});

struct WeightedLossOptions {
  Tensor weight{};  ///< of each term; broadcasts to the input
  Reduction reduction = Reduction::mean;
};

/// Both arguments hold probabilities, in one shape. Logarithms are kept above -100. Where the probabilities
/// come from a sigmoid, `binary_cross_entropy_with_logits` is more exact.
[[nodiscard]] Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                                          const WeightedLossOptions& options = {});

struct BinaryCrossEntropyOptions {
  Tensor weight{};  ///< of each term; broadcasts to the logits
  Reduction reduction = Reduction::mean;
  Tensor pos_weight{};  ///< of the positive targets; broadcasts to the logits
};

/// `binary_cross_entropy` of `sigmoid(logits)`. The target holds probabilities, in the logits' shape.
[[nodiscard]] Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                      const BinaryCrossEntropyOptions& options = {});

/// `batchmean` divides the sum by the size of dim 0, which gives the divergence of a sample.
enum class KlDivReduction : std::uint8_t { none, mean, sum, batchmean };

struct KlDivOptions {
  KlDivReduction reduction = KlDivReduction::mean;  ///< `batchmean` gives the true divergence
  bool log_target = false;                          ///< the target holds log-probabilities too
};

/// The Kullback-Leibler divergence. The input holds log-probabilities, and the target, which broadcasts to
/// it, probabilities.
[[nodiscard]] Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

}  // namespace weft

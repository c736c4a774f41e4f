// The usual loss for choosing among C classes, for N samples.
#pragma once

#include <weft/tensor.hpp>

namespace weft {

/// What a loss does with its terms: gives them all, their mean or their sum.
enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  Tensor weight{};                        ///< [C]: a weight for each class
  std::int64_t ignore_index = -100;       ///< a class number whose terms are left out, as for padding
  Reduction reduction = Reduction::mean;  ///< `none`, `mean` or `sum`
  /// From 0 to 1: the share of the target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// Minus the log of the probability that `softmax` of the logits gives the target. Logits are [C], [N, C] or
/// [N, C, ...]. The target holds int64 class numbers, in that shape without C, or probabilities, in the
/// logits' shape. With every target ignored the mean is 0.
[[nodiscard]] Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                                   const CrossEntropyOptions& options = {});

}  // namespace weft

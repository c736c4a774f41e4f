#pragma once

#include <weft/tensor.hpp>

namespace weft {

/// What a loss does with its terms.
enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  Tensor weight{};  ///< [C]
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

/// Logits are [C], [N, C] or [N, C, ...]. The target holds class numbers, in that shape without C, or
/// probabilities, in the logits' shape. With every target ignored the mean is 0.
[[nodiscard]] Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                                   const CrossEntropyOptions& options = {});

}  // namespace weft

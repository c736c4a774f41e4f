// Connectionist temporal classification: a class for each frame spells a shorter sequence, once repeats are
// merged and blanks dropped. B sequences have N frames in all, and there are C classes. Log-probabilities are
// packed [N, C], as `log_softmax` gives them.
#pragma once

#include <weft/cross_entropy.hpp>
#include <weft/packed_sequence.hpp>

namespace weft {

struct CTCLossOptions {
  std::int64_t blank = 0;  ///< the class that spells nothing
  /// `mean` divides each loss by its target's length, or by 1, before it averages them. `none` gives [B].
  Reduction reduction = Reduction::mean;
  /// Gives 0 for a target that its frames cannot spell, and not infinity. Its gradient is 0 either way.
  bool zero_infinity = false;
};

/// Minus the log of the probability that each sequence spells its target: packed int64 classes, none the
/// blank.
[[nodiscard]] Tensor ctc_loss(const PackedSequence& log_probs, const PackedSequence& targets,
                              const CTCLossOptions& options = {});

struct CTCDecodeOptions {
  std::int64_t blank = 0;
  /// 1 takes each frame's likeliest class. More keeps so many prefixes, and sums the paths that spell each.
  std::int64_t beam_width = 1;
};

/// What each sequence spells, as packed int64 classes.
[[nodiscard]] PackedSequence ctc_decode(const PackedSequence& log_probs,
                                        const CTCDecodeOptions& options = {});

}  // namespace weft

// A linear-chain conditional random field over K tags, for B sequences with N tokens in all. A path gives
// each token a tag. Its score is the sum of those tags' emissions, which are packed [N, K], and of its
// transitions. A score of -inf forbids a choice.
#pragma once

#include <weft/packed_sequence.hpp>

namespace weft {

/// The scores of the transitions.
struct CRFWeights {
  Tensor start_transitions;  ///< [K], for a sequence's first tag
  Tensor end_transitions;    ///< [K], for its last
  Tensor transitions;        ///< [K, K], from one tag to the next
};

/// [B]: the log-probability of each sequence's path, which is packed int64. An empty sequence gives 0.
[[nodiscard]] Tensor crf_log_likelihood(const PackedSequence& emissions, const PackedSequence& tags,
                                        const CRFWeights& weights);

/// The best path of each sequence, by Viterbi's algorithm.
[[nodiscard]] PackedSequence crf_decode(const PackedSequence& emissions, const CRFWeights& weights);

/// [N, K]: the probability of each tag at each token. Much quicker where no gradient is recorded.
[[nodiscard]] PackedSequence crf_marginals(const PackedSequence& emissions, const CRFWeights& weights);

}  // namespace weft

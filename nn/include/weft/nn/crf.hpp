// A layer that chooses the tags of a sequence together.
#pragma once

#include <weft/nn/module.hpp>
#include <weft/packed_sequence.hpp>

namespace weft::nn {

/// A linear-chain CRF, with the parameters of the `pytorch-crf` package. The emissions are your model's score
/// for each tag at each token, packed [tokens, num_tags].
class CRF : public Module {
 public:
  explicit CRF(StrictInt num_tags);
  void members(Members& visit) override;

  /// The log-probability of each sequence's tags, which are packed int64. Train on minus its mean.
  Tensor log_likelihood(const PackedSequence& emissions, const PackedSequence& tags) const;
  /// The best tags of each sequence, as packed int64.
  PackedSequence decode(const PackedSequence& emissions) const;
  /// The probability of each tag at each token, packed [tokens, num_tags].
  PackedSequence marginals(const PackedSequence& emissions) const;

  Tensor start_transitions;  ///< [num_tags], the scores of a sequence's first tag
  Tensor end_transitions;    ///< [num_tags], of its last
  Tensor transitions;        ///< [from, to], of one tag after another
};

}  // namespace weft::nn

#pragma once

#include <weft/nn/module.hpp>
#include <weft/packed_sequence.hpp>

namespace weft::nn {

/// A linear-chain CRF, with the parameters of the `pytorch-crf` package. <weft/crf.hpp> describes the calls.
class CRF : public Module {
 public:
  explicit CRF(StrictInt num_tags);
  void members(Members& visit) override;

  Tensor log_likelihood(const PackedSequence& emissions, const PackedSequence& tags) const;
  PackedSequence decode(const PackedSequence& emissions) const;
  PackedSequence marginals(const PackedSequence& emissions) const;

  Tensor start_transitions;  ///< [num_tags]
  Tensor end_transitions;    ///< [num_tags]
  Tensor transitions;        ///< [from, to]
};

}  // namespace weft::nn

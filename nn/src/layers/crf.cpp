#include <weft/crf.hpp>
#include <weft/nn/crf.hpp>

#include "nn/src/layers/layer_support.hpp"

namespace weft::nn {

using namespace checks;
using namespace detail;

CRF::CRF(StrictInt num_tags) {
  const Op op("CRF");
  check(num_tags > 0, "expected at least one tag, but got {}", num_tags);
  auto small = [](const Shape& shape) { return uniform_parameter(shape, 100); };  // within ±0.1
  transitions = small({num_tags, num_tags});
  start_transitions = small({num_tags});
  end_transitions = small({num_tags});
  remember_shapes(*this);
}

void CRF::members(Members& visit) {
  visit("start_transitions", start_transitions);
  visit("end_transitions", end_transitions);
  visit("transitions", transitions);
}

Tensor CRF::log_likelihood(const PackedSequence& emissions, const PackedSequence& tags) const {
  const LayerOp op("CRF::log_likelihood", *this);
  return crf_log_likelihood(emissions, tags, {start_transitions, end_transitions, transitions});
}

PackedSequence CRF::decode(const PackedSequence& emissions) const {
  const LayerOp op("CRF::decode", *this);
  return crf_decode(emissions, {start_transitions, end_transitions, transitions});
}

PackedSequence CRF::marginals(const PackedSequence& emissions) const {
  const LayerOp op("CRF::marginals", *this);
  return crf_marginals(emissions, {start_transitions, end_transitions, transitions});
}

}  // namespace weft::nn

// The algebra of packed sequences, and their losses.
#include <weft/crf.hpp>
#include <weft/ctc.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// The numbers are the blank, the reduction, and the lengths of three inputs and of their targets.
Tensor ctc(const Call& c) {
  return ctc_loss({c[0], {c.integer(2), c.integer(3), c.integer(4)}}, {c[1], c.integers(5)},
                  {.blank = c.integer(0), .reduction = c.choice<Reduction>(1), .zero_infinity = true});
}

// The inputs are emissions, the three weights and tags.
CRFWeights weights(const Call& c) { return {c[1], c[2], c[3]}; }

}  // namespace

Rows packed_rows() {
  using enum Dtypes;
  const Input tokens = real({6, 2});
  const std::vector<Sample> filled{{{tokens}, {}, {2, 3, 1}}, {{real({4})}, {}, {4}}};
  const std::vector<Sample> batches{filled[0], filled[1], {{tokens}, {}, {0, 4, 2}}};
  const Input frames = real({7, 3});
  const Sample chain{{tokens, real({2}), real({2}), real({2, 2})}, {}, {1, 0, 3, 2}};
  Sample tagged = chain;
  tagged.inputs.push_back(indices({6}, 2));
  const std::vector<Refusal> bad_weights{
      {{{tokens, real({3}), real({2}), real({2, 2}), indices({6}, 2)}, {}, {6}}, "start_transitions"}};
  return {
      {"first_step",
       [](const Call& c) { return first_step(packed(c)); },
       filled,
       all,
       {{{{tokens}, {}, {6, 0}}, "sequence 1"}}},
      {"slice_steps", [](const Call& c) { return slice_steps(packed(c), 1, -1).data(); }, batches, all},
      {"cat_steps",
       [](const Call& c) { return cat_steps({packed(c, 0), packed(c, 1)}).data(); },
       {{{tokens, tokens}, {}, {0, 4, 2}}},
       all,
       {{{{tokens, real({6, 3})}, {}, {6}}, "[6, 3]"}}},
      {"select_sequences",
       [](const Call& c) { return select_sequences(packed(c), {-1, 1, 1}).data(); },
       {batches[0], batches[2]},
       all,
       {{filled[1], "out of range"}}},
      {"expand_steps",
       [](const Call& c) { return expand_steps(c[0], SequenceLayout(c.integers())).data(); },
       {{{real({3, 2})}, {}, {2, 0, 3}}, {{real({1})}, {}, {2}}},
       all,
       {{{{real({3, 2})}, {}, {1, 2}}, "[2, ...]"}}},
      {"softmax", [](const Call& c) { return softmax(packed(c)).data(); }, batches},
      {"ctc_loss",
       ctc,
       {{{frames, listed_indices({4}, {1, 1, 2, 1})}, {}, {0, 0, 4, 0, 3, 2, 0, 2}},
        {{frames, listed_indices({3}, {0, 0, 1})}, {}, {2, 1, 2, 3, 2, 2, 1, 0}}},
       floats,
       {{{{frames, listed_indices({1}, {0})}, {}, {0, 0, 4, 0, 3, 1, 0, 0}}, "blank"}}},
      {"ctc_decode", [](const Call& c) { return ctc_decode(packed(c)).data(); }, {batches[0], batches[2]}},
      {"ctc_decode",
       [](const Call& c) { return ctc_decode(packed(c), {.beam_width = 3}).data(); },
       {batches[2]}},
      {"crf_log_likelihood",
       [](const Call& c) { return crf_log_likelihood(packed(c), packed(c, 4), weights(c)); },
       {tagged},
       floats,
       bad_weights},
      {"crf_decode",
       [](const Call& c) { return crf_decode(packed(c), weights(c)).data(); },
       {chain},
       floats,
       bad_weights},
      {"crf_marginals",
       [](const Call& c) { return crf_marginals(packed(c), weights(c)).data(); },
       {chain},
       floats,
       bad_weights},
  };
}

}  // namespace weft::table

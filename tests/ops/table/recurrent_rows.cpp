#include <weft/recurrence.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// A sample's inputs are x, h, c and reset, then five for each set of weights. Its first number is the mode.
constexpr std::size_t first_weight = 4;
constexpr double rnn = 0;
constexpr double lstm = 2;
constexpr double gru = 3;

std::vector<RecurrentWeights> weights_of(const Call& c) {
  std::vector<RecurrentWeights> weights;
  for (std::size_t i = first_weight; i < c.tensors.size(); i += 5) {
    weights.push_back({c[i], c[i + 1], c[i + 2], c[i + 3], c[i + 4]});
  }
  return weights;
}

std::vector<Input> with_weights(std::vector<Input> inputs, std::int64_t rows, std::int64_t h_width,
                                int sets = 1, const Input& projection = none()) {
  for (int set = 0; set < sets; ++set) {
    inputs.insert(inputs.end(), {real({rows, 2}, -1, 1), real({rows, h_width}, -1, 1), real({rows}, -1, 1),
                                 set == 0 ? real({rows}, -1, 1) : none(), projection});
  }
  return inputs;
}

Tensor with_state(const Tensor& output, const RecurrentState& state) {
  return state.c.defined() ? joined({output, state.h, state.c}) : joined({output, state.h});
}

}  // namespace

Rows recurrent_rows() {
  const Input x = real({3, 2, 2});
  const std::vector<Input> bare{x, none(), none(), none()};
  return {
      {"recurrence",
       [](const Call& c) {
         const auto [output, state] =
             recurrence(c.choice<RecurrentMode>(0), c[0], weights_of(c), {c[1], c[2]},
                        {.bidirectional = c.flag(1), .batch_first = c.flag(2), .reset = c[3]});
         return with_state(output, state);
       },
       {{with_weights(bare, 2, 2, 2), {}, {rnn, 0, 0}},
        {with_weights({x, real({1, 3, 1}), none(), mask({3, 2})}, 3, 1), {}, {gru, 0, 1}},
        {with_weights({x, real({1, 2, 1}), real({1, 2, 2}), mask({3, 2})}, 8, 1, 1, real({1, 2})),
         {},
         {lstm, 0, 0}},
        {with_weights({real({2, 2}), real({2, 1}), none(), none()}, 4, 1, 2), {}, {lstm, 1, 0}}},
       Dtypes::floats,
       {{{with_weights(bare, 4, 1), {}, {gru, 0, 0}}, "3 * hidden"},
        {{with_weights(bare, 3, 1), {}, {gru, 1, 0}}, "for each layer"},
        {{with_weights(bare, 3, 1, 1, real({1, 1})), {}, {gru, 0, 0}}, "only an LSTM"},
        {{with_weights(bare, 3, 2), {}, {gru, 0, 0}}, "weight_hh"}}},
      {"recurrence",
       [](const Call& c) {
         const auto [output, state] =
             recurrence(c.choice<RecurrentMode>(0), PackedSequence(c[0], c.integers(1)), weights_of(c),
                        {c[1], c[2]}, {.bidirectional = true, .reset = c[3]});
         return with_state(output.data(), state);
       },
       {{with_weights({real({4, 2}), real({2, 3, 1}), none(), mask({4})}, 4, 1, 2), {}, {lstm, 1, 0, 3}}}},
      {"recurrence_step",
       [](const Call& c) {
         const RecurrentState next =
             recurrence_step(c.choice<RecurrentMode>(0), c[0], weights_of(c)[0], {c[1], c[2]});
         return with_state(next.h, next);
       },
       {{with_weights({real({2}), real({2}), none(), none()}, 6, 2), {}, {gru}},
        {with_weights({real({3, 2}), real({3, 1}), real({3, 1}), none()}, 4, 1), {}, {lstm}}}}};
}

}  // namespace weft::table

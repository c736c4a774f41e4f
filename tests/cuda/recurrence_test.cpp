// The time loops, at sizes that give persistent kernels in groups of one block or of several, and steps of a
// launch each.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/recurrence.hpp>
#include <weft/scan.hpp>

#include "tests/cuda/against_cpu.hpp"

#include <cmath>
#include <numeric>

using namespace weft;
using namespace weft::test;

namespace {

std::int64_t total(const std::vector<std::int64_t>& lengths) {
  return std::reduce(lengths.begin(), lengths.end());
}

std::vector<std::int64_t> lengths_below(std::int64_t bound, std::int64_t sequences) {
  std::vector<std::int64_t> lengths(sequences);
  for (std::int64_t i = 0; i < sequences; ++i) lengths[i] = (i * 3 + bound - 1) % bound;
  return lengths;
}

// One layer over a packed batch, with an initial state and resets.
void check_layer(RecurrentMode mode, std::int64_t hidden, std::int64_t directions,
                 const std::vector<std::int64_t>& lengths) {
  CAPTURE(mode, hidden, directions);
  check_against_cpu([&](const Site& site) {
    const std::int64_t gates = mode == RecurrentMode::lstm ? 4 : (mode == RecurrentMode::gru ? 3 : 1);
    const PackedSequence x(site.random({total(lengths), 3}), lengths);
    RecurrentState initial{site.random({directions, x.size(), hidden})};
    Tensors inputs{x.data(), initial.h};
    if (mode == RecurrentMode::lstm) inputs.push_back(initial.c = site.random(initial.h.shape()));

    std::vector<RecurrentWeights> weights(directions);
    for (RecurrentWeights& own : weights) {
      own.weight_ih = site.random({gates * hidden, 3});
      own.weight_hh = site.random({gates * hidden, hidden}) / std::sqrt(4.0 * static_cast<double>(hidden));
      inputs.push_back(own.bias_hh = site.random({gates * hidden}));
      own.bias_ih = own.bias_hh.detach();
    }
    const Tensor reset = site.integers(5, {total(lengths)}) == 0;
    const auto [output, state] =
        recurrence(mode, x, weights, initial, {.bidirectional = directions == 2, .reset = reset});
    Tensors outputs{output.data(), state.h};
    if (mode == RecurrentMode::lstm) outputs.push_back(state.c);
    return with_gradients(outputs, inputs);
  });
}

}  // namespace

TEST_CASE("persistent groups of one block, over more sequences than they take at once", "[short]") {
  for (const RecurrentMode mode :
       {RecurrentMode::rnn_tanh, RecurrentMode::rnn_relu, RecurrentMode::lstm, RecurrentMode::gru}) {
    check_layer(mode, 7, 2, lengths_below(5, 21));
  }
  check_layer(RecurrentMode::rnn_tanh, 67, 2, lengths_below(4, 37));
}

TEST_CASE("persistent groups with a barrier in each step", "[short][persistent]") {
  check_layer(RecurrentMode::lstm, 67, 1, lengths_below(5, 9));
  check_layer(RecurrentMode::gru, 75, 2, lengths_below(4, 6));
  check_layer(RecurrentMode::rnn_relu, 131, 2, {3, 0, 4});
}

TEST_CASE("layers too large for the emulator's persistent kernels", "[short]") {
  check_layer(RecurrentMode::lstm, 131, 2, {2, 0, 4});
  check_layer(RecurrentMode::gru, 149, 2, {3, 4});
  check_layer(RecurrentMode::rnn_tanh, 259, 2, {4, 1, 3});
}

TEST_CASE("persistent kernels that fill a real GPU, and layers too large for them", "[.large]") {
  for (const RecurrentMode mode : {RecurrentMode::rnn_tanh, RecurrentMode::lstm, RecurrentMode::gru}) {
    check_layer(mode, 131, 2, lengths_below(41, 70));
    check_layer(mode, 261, 1, lengths_below(29, 250));
    check_layer(mode, 515, 1, lengths_below(29, 30));
    check_layer(mode, 2100, 2, lengths_below(5, 7));
  }
}

TEST_CASE("linear_scan in both directions, packed and dense", "[short]") {
  const bool reverse = GENERATE(false, true);
  check_against_cpu([&](const Site& site) {
    const PackedSequence b(site.random({39, 261}), {19, 0, 8, 1, 11});
    const Tensor a = site.random({39, 261});
    const Tensor initial = site.random({5, 261});
    return with_gradients({linear_scan(sigmoid(a), b, initial, {.reverse = reverse}).data(),
                           linear_scan(sigmoid(a), b.data(), {}, {.reverse = reverse})},
                          {a, b.data(), initial});
  });
}

#include <weft/weft.hpp>

#include "ops/src/twin.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

enum class Kind : std::uint8_t { tanh, relu, lstm, gru };

Kind each_kind() { return GENERATE(Kind::tanh, Kind::relu, Kind::lstm, Kind::gru); }

nn::Recurrent make(Kind kind, std::int64_t input, std::int64_t hidden, const nn::RecurrentOptions& options) {
  if (kind == Kind::lstm) return nn::LSTM(input, hidden, options);
  if (kind == Kind::gru) return nn::GRU(input, hidden, options);
  return nn::RNN(input, hidden,
                 {.num_layers = options.num_layers,
                  .nonlinearity = kind == Kind::tanh ? nn::Nonlinearity::tanh : nn::Nonlinearity::relu,
                  .bias = options.bias,
                  .batch_first = options.batch_first,
                  .dropout = options.dropout,
                  .bidirectional = options.bidirectional});
}

nn::RecurrentState random_state(Kind kind, const Shape& shape, DType dtype = DType::float64) {
  const TensorOptions options{.dtype = dtype, .requires_grad = true};
  return {.h = randn(shape, options), .c = kind == Kind::lstm ? randn(shape, options) : Tensor()};
}

// Everything that a layer gives, as one vector.
Tensor everything(const RecurrentResult<PackedSequence>& result) {
  std::vector<Tensor> parts{flatten(result.output.data()), flatten(result.state.h)};
  if (result.state.c.defined()) parts.push_back(flatten(result.state.c));
  return cat(parts);
}

std::vector<Tensor> leaves(const nn::Recurrent& rnn, const PackedSequence& x,
                           const nn::RecurrentState& state) {
  std::vector<Tensor> all = rnn.parameters();
  for (const Tensor& input : {x.data(), state.h, state.c}) {
    if (input.defined()) all.push_back(input);
  }
  return all;
}

}  // namespace

TEST_CASE("each fused layer matches its twin in values and all gradients") {
  const Kind kind = each_kind();
  const DType dtype = GENERATE(DType::float32, DType::float64);
  manual_seed(1);
  for (int round = 0; round < 8; ++round) {
    set_num_threads(round / 2 + 1);
    const bool bidirectional = round % 2 == 0;
    const std::int64_t hidden = round < 6 ? 2 * between(0, 18) + 1 : 133;
    Lengths lengths = random_lengths(round < 6 ? between(1, 9) : 26, 0, 7);
    lengths.insert(lengths.begin() + 1, {0, 8});
    CAPTURE(kind, dtype, round, hidden, lengths);

    nn::Recurrent rnn =
        make(kind, 5, hidden,
             {.num_layers = 3, .bias = round != 3, .dropout = 0.2, .bidirectional = bidirectional});
    rnn.to(dtype);
    const SequenceLayout layout(lengths);
    const PackedSequence x(randn({layout.tokens(), 5}, {.dtype = dtype, .requires_grad = true}), layout);
    const nn::RecurrentState initial =
        round % 3 == 0 ? random_state(kind, {bidirectional ? 6 : 3, x.size(), hidden}, dtype)
                       : nn::RecurrentState();

    const RandomState state = get_rng_state();
    auto run = [&] {
      set_rng_state(state);
      const Tensor output = everything(rnn(x, initial));
      std::vector<Tensor> results =
          grad(output, leaves(rnn, x, initial), {.grad_outputs = {randn_like(output)}});
      results.push_back(output);
      return results;
    };
    const std::vector<Tensor> fused = run();
    const detail::PlainTwins plain;
    const std::vector<Tensor> twin = run();
    for (std::size_t i = 0; i < fused.size(); ++i) CHECK(distance(fused[i], twin[i]) < rounding(dtype));
  }
}

TEST_CASE("recurrent layers have first and second derivatives") {
  const Kind kind = each_kind();
  manual_seed(2);
  nn::Recurrent rnn = make(kind, 2, 3, {.num_layers = 3, .bidirectional = true});
  rnn.to(DType::float64);
  const PackedSequence x = random_batch({2, 0, 3}, {2}, true);
  const nn::RecurrentState initial = random_state(kind, {6, 3, 3});
  auto run = [&] { return everything(rnn(x, initial)); };
  CHECK(gradcheck(run, leaves(rnn, x, initial)).failure.empty());
  CHECK(gradgradcheck(run, {x.data(), rnn.weights[1].weight_hh}).failure.empty());
}

TEST_CASE("each sequence keeps its place, and gets the result that it has alone") {
  const Kind kind = each_kind();
  manual_seed(3);
  nn::Recurrent rnn = make(kind, 4, 5, {.num_layers = 2, .bidirectional = true});
  rnn.to(DType::float64);
  const PackedSequence x = random_batch({2, 0, 6, 1, 6}, {4});
  const nn::RecurrentState initial = random_state(kind, {4, 5, 5});
  const auto [output, state] = rnn(x, initial);

  for (std::int64_t i = 0; i < x.size(); ++i) {
    auto own = [&](const Tensor& states) { return states.defined() ? select(states, 1, i) : states; };
    const auto alone = rnn(unpack_sequence(x)[i], {.h = own(initial.h), .c = own(initial.c)});
    CHECK(distance(unpack_sequence(output)[i], alone.output) < 1e-12);
    CHECK(distance(own(state.h), alone.state.h) < 1e-12);
    if (kind == Kind::lstm) CHECK(distance(own(state.c), alone.state.c) < 1e-12);
  }
  CHECK(equal(select(state.h, 1, 1), select(initial.h, 1, 1)));
  CHECK(equal(state.top(), cat({select(state.h, 0, 2), select(state.h, 0, 3)}, 1)));
}

TEST_CASE("a lone sequence without gradients gets the result that it has with them") {
  const Kind kind = each_kind();
  const std::int64_t hidden = GENERATE(1, 16, 37, 75);
  manual_seed(3);
  const nn::Recurrent rnn = make(kind, 3, hidden, {.num_layers = 2, .bidirectional = true});
  const PackedSequence x(randn({40, 3}), GENERATE(Lengths{40}, Lengths{0, 40}));
  const nn::RecurrentState initial = random_state(kind, {4, x.size(), hidden}, DType::float32);
  const Tensor recorded = everything(rnn(x, initial));

  const NoGrad no_grad;
  CHECK(distance(everything(rnn(x, initial)), recorded) < 1e-5);
}

TEST_CASE("dense input is the equal-length case, in either order of dims") {
  const Kind kind = each_kind();
  const bool batch_first = GENERATE(false, true);
  manual_seed(4);
  set_num_threads(2);
  nn::Recurrent rnn = make(kind, 4, 33, {.batch_first = batch_first, .bidirectional = GENERATE(false, true)});
  rnn.to(DType::float64);
  const PackedSequence x = random_batch(Lengths(7, 20), {4});
  const auto packed = rnn(x);
  const auto dense = rnn(pad_packed_sequence(x, {.batch_first = batch_first}).padded);
  CHECK(distance(dense.output, pad_packed_sequence(packed.output, {.batch_first = batch_first}).padded) <
        1e-12);
  CHECK(distance(dense.state.h, packed.state.h) < 1e-12);
  const Tensor weight = rnn.weights[0].weight_hh;
  CHECK(distance(grad(sum(dense.output), {weight})[0], grad(sum(packed.output.data()), {weight})[0]) < 1e-10);
}

TEST_CASE("a loop over a cell is its layer") {
  manual_seed(5);
  const Tensor x = GENERATE(randn({6, 3, 4}), randn({6, 4}));
  auto layer_of = [&](Kind kind, const RecurrentWeights& cell) {
    nn::Recurrent rnn = make(kind, 4, 9, {});
    rnn.weights[0] = cell;
    return select(rnn(x).state.h, 0, 0);
  };
  const nn::RNNCell rnn(4, 9, {.nonlinearity = nn::Nonlinearity::relu});
  const nn::GRUCell gru(4, 9);
  const nn::LSTMCell lstm(4, 9, {.bias = false});
  Tensor rnn_state;
  Tensor gru_state;
  nn::LSTMCellState lstm_state;
  for (const Tensor& step : unbind(x, 0)) {
    rnn_state = rnn(step, rnn_state);
    gru_state = gru(step, gru_state);
    lstm_state = lstm(step, lstm_state);
  }
  CHECK(distance(rnn_state, layer_of(Kind::relu, rnn)) < 1e-5);
  CHECK(distance(gru_state, layer_of(Kind::gru, gru)) < 1e-5);
  CHECK(distance(lstm_state.h, layer_of(Kind::lstm, lstm)) < 1e-5);
  CHECK(distance(grad(sum(lstm_state.h), {lstm.weight_hh})[0],
                 grad(sum(layer_of(Kind::lstm, lstm)), {lstm.weight_hh})[0]) < 1e-5);
}

TEST_CASE("a cell's detached state keeps its values and leaves the graph") {
  const nn::LSTMCellState state = nn::LSTMCell(4, 9)(randn({3, 4}));
  const auto [h, c] = state.detach();
  CHECK((equal(h, state.h) && equal(c, state.c)));
  CHECK_FALSE((h.requires_grad() || c.requires_grad()));
  CHECK_FALSE(nn::LSTMCellState{}.detach().h.defined());
}

TEST_CASE("a retained recurrent graph gives the same gradients again") {
  const nn::Recurrent rnn = make(each_kind(), 3, 4, {});
  const Tensor loss = sum(rnn(randn({5, 2, 3})).output);
  const Tensor first = grad(loss, {rnn.weights[0].weight_hh}, {.retain_graph = true})[0];
  CHECK(equal(grad(loss, {rnn.weights[0].weight_hh})[0], first));
}

TEST_CASE("a wrong input or state is refused with both shapes") {
  const nn::LSTM lstm(4, 5);
  CHECK_THROWS_WITH(lstm(zeros({2, 3, 6})),
                    mentions("LSTM") && mentions("[..., 4]") && mentions("[2, 3, 6]"));
  CHECK_THROWS_WITH(lstm(zeros({2, 3, 4}), {.h = zeros({1, 2, 5})}),
                    mentions("[1, 3, 5]") && mentions("[1, 2, 5]"));
  CHECK_THROWS_WITH(lstm(zeros({4})), mentions("3 dimensions"));
  CHECK_THROWS_WITH(lstm(doubles({2, 3, 4})), mentions("float64") && mentions("float32"));
  CHECK_THROWS_WITH(nn::GRU(4, 5)(zeros({2, 4}), {.c = zeros({1, 5})}), mentions("only an LSTM"));
  CHECK_THROWS_WITH(nn::GRUCell(4, 5)(zeros({2, 4}), zeros({3, 5})),
                    mentions("[2, 5]") && mentions("[3, 5]"));
  CHECK_THROWS_WITH(nn::LSTM(4, 0), mentions("hidden_size"));
  CHECK_THROWS_WITH(nn::LSTM(4, 5, {.num_layers = 0}), mentions("num_layers"));
}

TEST_CASE("a reset makes separate sequences, in values and gradients and in both directions") {
  const Kind kind = each_kind();
  const bool fused = GENERATE(true, false);
  manual_seed(6);
  nn::Recurrent rnn =
      make(kind, 3, 5, {.num_layers = 2, .bidirectional = true, .proj_size = kind == Kind::lstm ? 2 : 0});
  rnn.to(DType::float64);
  const PackedSequence x = random_batch({4, 0, 5}, {3}, true);
  const Tensor reset = tensor({0, 0, 1, 1, 1, 0, 0, 1, 0}) == 1;
  const Tensor apart = rnn(PackedSequence(x.data(), Lengths{2, 1, 1, 3, 2})).output.data();

  std::optional<detail::PlainTwins> plain;
  if (!fused) plain.emplace();
  const Tensor together = rnn(x, {}, {.reset = reset}).output.data();
  CHECK(distance(together, apart) < 1e-12);
  const Tensor weights = randn_like(apart);
  const auto expected = grad(sum(apart * weights), leaves(rnn, x, {}));
  const auto actual = grad(sum(together * weights), leaves(rnn, x, {}));
  for (std::size_t i = 0; i < actual.size(); ++i) CHECK(distance(actual[i], expected[i]) < 1e-12);
}

TEST_CASE("nothing crosses a reset, not even NaN") {
  const Kind kind = each_kind();
  manual_seed(7);
  const nn::Recurrent rnn = make(kind, 3, 4, {.batch_first = true});
  const Tensor x = randn({2, 3, 3});
  const Tensor reset = tensor({{true, false, false}, {true, false, false}});
  const Tensor spoiled = full({1, 2, 4}, std::nan(""), {.requires_grad = true});
  const Tensor output =
      rnn(x, {.h = spoiled, .c = kind == Kind::lstm ? spoiled : Tensor()}, {.reset = reset}).output;
  CHECK(distance(output, rnn(x).output) < 1e-6);
  CHECK(equal(grad(sum(output), {spoiled})[0], zeros({1, 2, 4})));
  CHECK_THROWS_WITH(rnn(x, {}, {.reset = transpose(reset, 0, 1)}), mentions("[2, 3]") && mentions("[3, 2]"));
  CHECK_THROWS_WITH(rnn(x, {}, {.reset = zeros({2, 3})}), mentions("boolean"));
}

TEST_CASE("a projected LSTM matches its twin, at any number of sequences and threads") {
  manual_seed(8);
  set_num_threads(GENERATE(1, 3));
  const Lengths lengths = GENERATE(Lengths{1}, Lengths{6}, Lengths{3, 0, 7, 7, 1, 2, 5, 4});
  nn::LSTM lstm(5, 37, {.num_layers = 2, .bidirectional = true, .proj_size = 11});
  lstm.to(DType::float64);
  CHECK(lstm.state_dict().at("weight_hr_l1_reverse").shape() == Shape{11, 37});
  const PackedSequence x = random_batch(lengths, {5}, true);
  const nn::RecurrentState initial{.h = random_state(Kind::gru, {4, x.size(), 11}).h,
                                   .c = random_state(Kind::gru, {4, x.size(), 37}).h};
  auto run = [&] {
    const Tensor output = everything(lstm(x, initial));
    std::vector<Tensor> results = grad(sum(output * output), leaves(lstm, x, initial));
    results.push_back(output);
    const NoGrad no_grad;
    results.push_back(everything(lstm(x, initial)));
    return results;
  };
  const std::vector<Tensor> fused = run();
  const detail::PlainTwins plain;
  const std::vector<Tensor> twin = run();
  for (std::size_t i = 0; i < fused.size(); ++i) CHECK(distance(fused[i], twin[i]) < 1e-11);
}

TEST_CASE("impossible sizes are refused at once") {
  CHECK_THROWS_WITH(nn::LSTM(4, 5, {.num_layers = 1LL << 40}), mentions("num_layers") && mentions("65536"));
  CHECK_THROWS_WITH(nn::LSTM(4, 5, {.proj_size = 5}), mentions("proj_size"));
  CHECK_THROWS_WITH(nn::GRU(4, 5, {.proj_size = 2}), mentions("only an LSTM"));
}

TEST_CASE("a replaced weight of the wrong shape is named") {
  nn::GRU gru(4, 5, {.num_layers = 2});
  gru.weights[1].weight_hh = zeros({15, 4});
  CHECK_THROWS_WITH(gru(zeros({2, 4})),
                    mentions("weight_hh_l1") && mentions("[15, 5]") && mentions("[15, 4]"));
}

TEST_CASE("the top of a cell's state is its whole h") {
  const nn::GRUCell cell{3, 4};
  const RecurrentState state = recurrence_step(RecurrentMode::gru, randn({5, 3}), cell);
  CHECK(equal(state.top(), state.h));
  CHECK(equal(state.detach().top(), state.h));
}

TEST_CASE("a projection travels with its set of weights") {
  const nn::LSTM lstm(3, 6, {.num_layers = 2, .proj_size = 2});
  const Tensor x = randn({4, 2, 3});
  std::vector<RecurrentWeights> weights = lstm.weights;
  CHECK(equal(recurrence(RecurrentMode::lstm, x, weights).output, lstm(x).output));

  const RecurrentState step = recurrence_step(RecurrentMode::lstm, x[0], weights[0]);
  const auto first = recurrence(RecurrentMode::lstm, slice(x, 0, 0, 1), {weights[0]});
  CHECK(allclose(step.h, first.state.h[0]));
  CHECK(step.c.shape() == Shape{2, 6});

  weights[1].weight_hr = {};
  CHECK_THROWS_WITH(recurrence(RecurrentMode::lstm, x, weights), mentions("weight_hr in each set"));
}

TEST_CASE("a write to one result of a layer or a cell leaves the others' gradients alone") {
  const Tensor x = randn({2, 3}, {.requires_grad = true});
  const nn::LSTMCell cell(3, 4);
  const nn::LSTM layer(3, 4, {.proj_size = 2});
  auto results_of = [&](bool is_cell) -> std::vector<Tensor> {
    if (is_cell) {
      const auto [h, c] = cell(x);
      return {h, c};
    }
    const auto [output, state] = layer(x);
    return {output, state.h, state.c};
  };
  const bool is_cell = GENERATE(true, false);
  const bool create_graph = GENERATE(false, true);
  for (std::size_t kept = 0; kept < (is_cell ? 2U : 3U); ++kept) {
    Tensor expected;
    {
      const detail::PlainTwins twins;
      expected = grad(sum(pow(results_of(is_cell)[kept], 2)), {x})[0];
    }
    const std::vector<Tensor> results = results_of(is_cell);
    const Tensor loss = sum(results[kept] * results[kept]);
    for (std::size_t other = 0; other < results.size(); ++other) {
      const NoGrad no_grad;
      if (other != kept) zero_(results[other]);
    }
    CHECK(distance(grad(loss, {x}, {.create_graph = create_graph})[0], expected) < 1e-5);
  }
}

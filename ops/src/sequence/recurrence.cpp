// The public recurrences: they validate, and stack layers.
#include <weft/recurrence.hpp>

#include <weft/dropout.hpp>
#include <weft/joining.hpp>
#include <weft/views.hpp>

#include "ops/src/sequence/recurrent_layer.hpp"
#include "ops/src/tensor/concatenated.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft {

using namespace detail;

namespace {

Cell cell_of(RecurrentMode mode) {
  switch (mode) {
    case RecurrentMode::rnn_tanh: return Cell::tanh;
    case RecurrentMode::rnn_relu: return Cell::relu;
    case RecurrentMode::lstm: return Cell::lstm;
    case RecurrentMode::gru: return Cell::gru;
  }
  refuse("expected a RecurrentMode, but got {}", static_cast<int>(mode));
}

// Takes the sizes from the first set of weights, and holds all other arguments to them.
class ArgumentChecker {
 public:
  ArgumentChecker(Cell cell, const Tensor& x, const RecurrentWeights& first) : cell_(cell), x_(x) {
    check_floating(x, "the input");
    const Tensor& weight = first.weight_ih;
    check(weight.defined(), "expected weights, but weight_ih is undefined");
    check(weight.dim() == 2 && weight.numel() > 0 && weight.shape()[0] % gate_count(cell) == 0,
          "expected weight_ih of shape [{} * hidden, input], but got {}", gate_count(cell), weight.shape());
    check(x.shape().back() == weight.shape()[1], "expected an input of shape [..., {}], but got {}",
          weight.shape()[1], x.shape());
    hidden_ = h_width_ = weight.shape()[0] / gate_count(cell);
    const Tensor& projection = first.weight_hr;
    is_projected_ = projection.defined();
    if (!is_projected_) return;
    check(cell == Cell::lstm, "expected no weight_hr, which only an LSTM has");
    check(projection.dim() == 2 && projection.numel() > 0,
          "expected weight_hr of shape [proj_size, {}], but got {}", hidden_, projection.shape());
    h_width_ = projection.shape()[0];
  }

  void weights(const RecurrentWeights& weights, std::int64_t input_size) const {
    check(weights.weight_ih.defined() && weights.weight_hh.defined(),
          "expected weights, but they are undefined");
    const std::int64_t rows = gate_count(cell_) * hidden_;
    expect(weights.weight_ih, {rows, input_size}, "weight_ih");
    expect(weights.weight_hh, {rows, h_width_}, "weight_hh");
    expect(weights.bias_ih, {rows}, "bias_ih");
    expect(weights.bias_hh, {rows}, "bias_hh");
    check(weights.weight_hr.defined() == is_projected_,
          "expected a weight_hr in each set of weights, or in none");
    if (is_projected_) expect(weights.weight_hr, {h_width_, hidden_}, "weight_hr");
  }

  // `shape` is that of a state, whatever its width.
  void state(const RecurrentState& state, const Shape& shape) const {
    check(cell_ == Cell::lstm || !state.c.defined(), "expected a state without c, which only an LSTM has");
    expect(state.h, with_size(shape, -1, h_width_), "the state h");
    expect(state.c, with_size(shape, -1, hidden_), "the state c");
  }

 private:
  void expect(const Tensor& given, const Shape& shape, const char* argument) const {
    if (!given.defined()) return;
    check_like(given, x_, argument);
    check_shape(given, shape, argument);
  }

  Cell cell_;
  const Tensor& x_;
  std::int64_t hidden_;
  std::int64_t h_width_;
  bool is_projected_;
};

void check_reset(const Tensor& reset, const Tensor& x) {
  if (!reset.defined()) return;
  check(reset.dtype() == DType::boolean, "expected reset to be boolean, but got {}", reset.dtype());
  check_same_device(x, reset);
  check_shape(reset, without_dim(x.shape(), -1), "reset");
}

Tensor stacked(const pool::Vector<Tensor>& states) {
  const Tensor& last = states.back();
  return !last.defined() || states.size() == 1 ? last : concatenated(states, 0);
}

RecurrentResult<Tensor> run_layers(Cell cell, const Tensor& x, const TokenOrder& order, bool batched,
                                   std::span<const RecurrentWeights> weights, const RecurrentState& initial,
                                   const RecurrenceOptions& options) {
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const std::int64_t sets = std::ssize(weights);
  check(sets > 0 && sets % directions == 0, "expected {} set(s) of weights for each layer, but got {}",
        directions, sets);
  check_probability(options.dropout, "dropout");
  check_reset(options.reset, x);
  Shape state_shape{sets, 0};
  if (batched) state_shape.insert(1, order.batch().sequences);
  const ArgumentChecker checker(cell, x, weights[0]);
  checker.state(initial, state_shape);
  state_shape[0] = directions;

  pool::Vector<Tensor> hs;
  pool::Vector<Tensor> cs;
  Tensor tokens = x;
  for (std::int64_t first = 0; first < sets; first += directions) {
    for (std::int64_t d = 0; d < directions; ++d) checker.weights(weights[first + d], tokens.shape().back());
    if (first > 0) tokens = dropout(tokens, options.dropout);
    auto own = [&](const Tensor& state) {
      return state.defined() && sets > directions ? narrow(state, 0, first, directions) : state;
    };
    LayerResults layer = recurrent_layer({cell, order, state_shape, weights.subspan(first, directions),
                                          tokens, own(initial.h), own(initial.c), options.reset});
    tokens = std::move(layer.output);
    hs.push_back(std::move(layer.h));
    cs.push_back(std::move(layer.c));
  }
  return {std::move(tokens), {stacked(hs), stacked(cs), options.bidirectional}};
}

}  // namespace

Tensor RecurrentState::top() const {
  const Op op("top");
  if (is_cell) return h;
  return bidirectional ? cat({select(h, 0, -2), select(h, 0, -1)}, -1) : select(h, 0, -1);
}

RecurrentState RecurrentState::detach() const {
  return {.h = h.defined() ? h.detach() : h,
          .c = c.defined() ? c.detach() : c,
          .bidirectional = bidirectional,
          .is_cell = is_cell};
}

RecurrentResult<Tensor> recurrence(RecurrentMode mode, const Tensor& x,
                                   const std::vector<RecurrentWeights>& weights,
                                   const RecurrentState& initial, const RecurrenceOptions& options) {
  const Op op("recurrence");
  check(x.dim() == 2 || x.dim() == 3, "expected an input of 3 dimensions, or 2 when unbatched, but got {}",
        x.shape());
  const bool batched = x.dim() == 3;
  const std::int64_t time_dim = batched && options.batch_first ? 1 : 0;
  const TokenOrder order(batched ? x.size(1 - time_dim) : 1, x.size(time_dim), time_dim == 0);
  return run_layers(cell_of(mode), x, order, batched, weights, initial, options);
}

RecurrentResult<PackedSequence> recurrence(RecurrentMode mode, const PackedSequence& x,
                                           const std::vector<RecurrentWeights>& weights,
                                           const RecurrentState& initial, const RecurrenceOptions& options) {
  const Op op("recurrence");
  check(x.data().dim() == 2, "expected packed data [tokens, input], but got {}", x.data().shape());
  auto result = run_layers(cell_of(mode), x.data(), TokenOrder(x.layout()), true, weights, initial, options);
  return {x.with_data(std::move(result.output)), std::move(result.state)};
}

RecurrentState recurrence_step(RecurrentMode mode, const Tensor& x, const RecurrentWeights& weights,
                               const RecurrentState& state) {
  const Op op("recurrence_step");
  check(x.dim() == 1 || x.dim() == 2, "expected an input of 2 dimensions, or 1 when unbatched, but got {}",
        x.shape());
  const Cell cell = cell_of(mode);
  const ArgumentChecker checker(cell, x, weights);
  checker.weights(weights, x.shape().back());
  checker.state(state, x.shape());
  const TokenOrder order(x.dim() == 2 ? x.shape()[0] : 1, 1, true);
  LayerResults next = recurrent_layer({.cell = cell,
                                       .order = order,
                                       .state_shape = x.shape(),
                                       .directions = {&weights, 1},
                                       .x = x,
                                       .h = state.h,
                                       .c = state.c,
                                       .reset = {},
                                       .wants_output = false});
  return {.h = std::move(next.h), .c = std::move(next.c), .is_cell = true};
}

}  // namespace weft

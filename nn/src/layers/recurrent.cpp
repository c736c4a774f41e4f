#include <weft/nn/recurrent.hpp>

#include "nn/src/layers/layer_support.hpp"

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

constexpr std::int64_t max_layers = 65536;

struct ModeTraits {
  const char* layer_name;
  const char* cell_name;
  std::int64_t gates;
};

ModeTraits traits_of(RecurrentMode mode) {
  if (mode == RecurrentMode::lstm) return {"LSTM", "LSTMCell", 4};
  if (mode == RecurrentMode::gru) return {"GRU", "GRUCell", 3};
  return {"RNN", "RNNCell", 1};
}

RecurrentMode mode_for(Nonlinearity nonlinearity) {
  return nonlinearity == Nonlinearity::tanh ? RecurrentMode::rnn_tanh : RecurrentMode::rnn_relu;
}

RecurrentWeights random_weights(RecurrentMode mode, std::int64_t input_size, std::int64_t hidden_size,
                                bool bias, std::int64_t proj_size = 0) {
  check(input_size > 0 && hidden_size > 0 && hidden_size <= INT32_MAX,
        "expected a positive input_size, and a positive hidden_size below 2^31, but got {} and {}",
        input_size, hidden_size);
  check(proj_size >= 0 && proj_size < hidden_size, "expected a proj_size from 0 to {}, but got {}",
        hidden_size - 1, proj_size);
  auto parameter = [&](const Shape& shape) { return uniform_parameter(shape, hidden_size); };
  const std::int64_t rows = traits_of(mode).gates * hidden_size;
  return {.weight_ih = parameter({rows, input_size}),
          .weight_hh = parameter({rows, proj_size > 0 ? proj_size : hidden_size}),
          .bias_ih = bias ? parameter({rows}) : Tensor(),
          .bias_hh = bias ? parameter({rows}) : Tensor(),
          .weight_hr = proj_size > 0 ? parameter({proj_size, hidden_size}) : Tensor()};
}

void visit_weights(Members& visit, const RecurrentWeights& weights, const std::string& suffix) {
  visit("weight_ih" + suffix, weights.weight_ih);
  visit("weight_hh" + suffix, weights.weight_hh);
  visit("bias_ih" + suffix, weights.bias_ih);
  visit("bias_hh" + suffix, weights.bias_hh);
  visit("weight_hr" + suffix, weights.weight_hr);
}

// Only an RNN has a choice that its weights' shapes do not show.
void visit_nonlinearity(Members& visit, RecurrentMode mode) {
  if (mode == RecurrentMode::rnn_tanh) visit.setting("nonlinearity", "tanh");
  if (mode == RecurrentMode::rnn_relu) visit.setting("nonlinearity", "relu");
}

// The weights are public, so they may have been replaced by anything. The op takes its sizes from those that
// are checked here, and holds the others to them.
void check_weight(const Tensor& weight, const Shape& shape, const char* name) {
  check(weight.defined(), "expected weights, but {} is undefined", name);
  check_shape(weight, shape, name);
}

}  // namespace

Recurrent::Recurrent(RecurrentMode mode, std::int64_t input_size, std::int64_t hidden_size,
                     const RecurrentOptions& options)
    : mode_(mode), input_size_(input_size), hidden_size_(hidden_size), options_(options) {
  const Op op(traits_of(mode).layer_name);
  check(options.num_layers > 0 && options.num_layers <= max_layers,
        "expected a positive num_layers of at most {}, but got {}", max_layers, options.num_layers);
  check_probability(options.dropout, "dropout");
  check(mode == RecurrentMode::lstm || options.proj_size == 0,
        "expected no proj_size, which only an LSTM has, but got {}", options.proj_size);
  const std::int64_t h_width = options.proj_size > 0 ? options.proj_size : hidden_size;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    const std::int64_t width = layer == 0 ? input_size : directions() * h_width;
    for (std::int64_t d = 0; d < directions(); ++d) {
      weights.push_back(random_weights(mode, width, hidden_size, options.bias, options.proj_size));
    }
  }
  remember_shapes(*this);
}

void Recurrent::members(Members& visit) {
  visit_nonlinearity(visit, mode_);
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::string suffix =
        "_l" + std::to_string(i / directions()) + (i % directions() == 1 ? "_reverse" : "");
    visit_weights(visit, weights[i], suffix);
  }
}

RecurrentResult<Tensor> Recurrent::operator()(const Tensor& x, const RecurrentState& initial,
                                              const RecurrentCallOptions& options) const {
  const LayerOp op(traits_of(mode_).layer_name, *this);
  return recurrence(mode_, x, weights, initial, checked_options(options));
}

RecurrentResult<PackedSequence> Recurrent::operator()(const PackedSequence& x, const RecurrentState& initial,
                                                      const RecurrentCallOptions& options) const {
  const LayerOp op(traits_of(mode_).layer_name, *this);
  return recurrence(mode_, x, weights, initial, checked_options(options));
}

RecurrenceOptions Recurrent::checked_options(const RecurrentCallOptions& call) const {
  check(std::ssize(weights) == options_.num_layers * directions(), "expected {} sets of weights, but got {}",
        options_.num_layers * directions(), weights.size());
  check_weight(weights[0].weight_ih, {traits_of(mode_).gates * hidden_size_, input_size_}, "weight_ih_l0");
  if (options_.proj_size > 0) {
    check_weight(weights[0].weight_hr, {options_.proj_size, hidden_size_}, "weight_hr_l0");
  }
  return {.dropout = is_training().dropout_p(options_.num_layers > 1 ? options_.dropout : 0),
          .bidirectional = options_.bidirectional,
          .batch_first = options_.batch_first,
          .reset = call.reset};
}

RNN::RNN(StrictInt input_size, StrictInt hidden_size, const RNNOptions& options)
    : Recurrent(mode_for(options.nonlinearity), input_size, hidden_size,
                {.num_layers = options.num_layers,
                 .bias = options.bias,
                 .batch_first = options.batch_first,
                 .dropout = options.dropout,
                 .bidirectional = options.bidirectional}) {}

LSTM::LSTM(StrictInt input_size, StrictInt hidden_size, const RecurrentOptions& options)
    : Recurrent(RecurrentMode::lstm, input_size, hidden_size, options) {}

GRU::GRU(StrictInt input_size, StrictInt hidden_size, const RecurrentOptions& options)
    : Recurrent(RecurrentMode::gru, input_size, hidden_size, options) {}

RecurrentCell::RecurrentCell(RecurrentMode mode, std::int64_t input_size, std::int64_t hidden_size, bool bias)
    : mode_(mode), input_size_(input_size), hidden_size_(hidden_size) {
  const Op op(traits_of(mode).cell_name);
  static_cast<RecurrentWeights&>(*this) = random_weights(mode, input_size, hidden_size, bias);
  remember_shapes(*this);
}

void RecurrentCell::members(Members& visit) {
  visit_nonlinearity(visit, mode_);
  visit_weights(visit, *this, "");
}

LSTMCellState RecurrentCell::step(const Tensor& x, const Tensor& h, const Tensor& c) const {
  const LayerOp op(traits_of(mode_).cell_name, *this);
  check_weight(weight_ih, {traits_of(mode_).gates * hidden_size_, input_size_}, "weight_ih");
  RecurrentState next = recurrence_step(mode_, x, *this, {.h = h, .c = c});
  return {.h = std::move(next.h), .c = std::move(next.c)};
}

RNNCell::RNNCell(StrictInt input_size, StrictInt hidden_size, const RNNCellOptions& options)
    : RecurrentCell(mode_for(options.nonlinearity), input_size, hidden_size, options.bias) {}

LSTMCellState LSTMCellState::detach() const {
  const RecurrentState state = RecurrentState{.h = h, .c = c}.detach();
  return {state.h, state.c};
}

LSTMCell::LSTMCell(StrictInt input_size, StrictInt hidden_size, const CellOptions& options)
    : RecurrentCell(RecurrentMode::lstm, input_size, hidden_size, options.bias) {}

GRUCell::GRUCell(StrictInt input_size, StrictInt hidden_size, const CellOptions& options)
    : RecurrentCell(RecurrentMode::gru, input_size, hidden_size, options.bias) {}

}  // namespace weft::nn

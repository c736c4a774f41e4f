// Recurrent layers and their cells, for T steps of B sequences. There are L layers, D directions and H hidden
// units. `<weft/recurrence.hpp>` has the ops under them, and the shapes of the state.
#pragma once

#include <weft/nn/module.hpp>
#include <weft/recurrence.hpp>

#include <vector>

namespace weft::nn {

using weft::RecurrentState;

struct RecurrentOptions {
  std::int64_t num_layers = 1;  ///< L, at most 65,536; each layer reads the output of the one before
  bool bias = true;             ///< whether the layer has biases
  bool batch_first = false;     ///< dense input and output are [B, T, ...], not [T, B, ...]
  double dropout = 0;           ///< the probability of dropout between layers
  bool bidirectional = false;   ///< each layer also runs from the last token to the first, so D is 2
  /// For an LSTM alone: projects h to this width, below `hidden_size`; 0 for none.
  std::int64_t proj_size = 0;
};

struct RecurrentCallOptions {
  /// Booleans, one for each token: the state is cleared before those that are true. See `RecurrenceOptions`.
  Tensor reset{};
};

/// What `RNN`, `LSTM` and `GRU` are. It can hold any of them: `Recurrent rnn = LSTM(8, 16);`
class Recurrent : public Module {
 public:
  /// x is [T, B, input], [B, T, input] when `batch_first`, or unbatched [T, input]; packed data is
  /// [tokens, input]. Gives `{output, state}`: the last layer's h at each token, its directions side by side,
  /// and the state after each sequence's last token. `initial` defaults to zeros.
  RecurrentResult<Tensor> operator()(const Tensor& x, const RecurrentState& initial = {},
                                     const RecurrentCallOptions& options = {}) const;
  RecurrentResult<PackedSequence> operator()(const PackedSequence& x, const RecurrentState& initial = {},
                                             const RecurrentCallOptions& options = {}) const;

  void members(Members& visit) override;

  /// [L * D]: layer by layer, forward before reverse.
  std::vector<RecurrentWeights> weights;

 protected:
  Recurrent(RecurrentMode mode, std::int64_t input_size, std::int64_t hidden_size,
            const RecurrentOptions& options);

 private:
  std::int64_t directions() const { return options_.bidirectional ? 2 : 1; }
  RecurrenceOptions checked_options(const RecurrentCallOptions& call) const;

  RecurrentMode mode_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
  RecurrentOptions options_;
};

/// The activation of an `RNN` or an `RNNCell`.
enum class Nonlinearity : std::uint8_t { tanh, relu };

struct RNNOptions {
  std::int64_t num_layers = 1;
  Nonlinearity nonlinearity = Nonlinearity::tanh;  ///< `tanh` or `relu`
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

/// The plain recurrent layer: h = tanh(W x + U h + b). `Recurrent::operator()` runs it.
class RNN : public Recurrent {
 public:
  RNN(StrictInt input_size, StrictInt hidden_size, const RNNOptions& options = {});
};

/// Long short-term memory, whose state is h and c. `Recurrent::operator()` runs it.
class LSTM : public Recurrent {
 public:
  LSTM(StrictInt input_size, StrictInt hidden_size, const RecurrentOptions& options = {});
};

/// The gated recurrent unit, whose state is h. `Recurrent::operator()` runs it.
class GRU : public Recurrent {
 public:
  GRU(StrictInt input_size, StrictInt hidden_size, const RecurrentOptions& options = {});
};

struct CellOptions {
  bool bias = true;
};

struct RNNCellOptions {
  bool bias = true;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

/// The state of an `LSTMCell`. Undefined means zeros.
struct LSTMCellState {
  Tensor h{};  ///< the output: [B, H], or [H] for unbatched input
  Tensor c{};  ///< the memory, in the same shape

  /// The same values outside the graph.
  LSTMCellState detach() const;
};

/// What the three cells share. They take one step, on x [B, input] or [input].
class RecurrentCell : public Module, public RecurrentWeights {
 public:
  void members(Members& visit) override;

 protected:
  RecurrentCell(RecurrentMode mode, std::int64_t input_size, std::int64_t hidden_size, bool bias);
  LSTMCellState step(const Tensor& x, const Tensor& h, const Tensor& c) const;

 private:
  RecurrentMode mode_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
};

/// One step of an `RNN`: x [B, input] and h [B, H] give the next h. An undefined h means zeros.
class RNNCell : public RecurrentCell {
 public:
  RNNCell(StrictInt input_size, StrictInt hidden_size, const RNNCellOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, h, {}).h; }
};

/// One step of an `LSTM`: x [B, input] and a state give the next state.
class LSTMCell : public RecurrentCell {
 public:
  LSTMCell(StrictInt input_size, StrictInt hidden_size, const CellOptions& options = {});
  LSTMCellState operator()(const Tensor& x, const LSTMCellState& state = {}) const {
    return step(x, state.h, state.c);
  }
};

/// One step of a `GRU`: x [B, input] and h [B, H] give the next h. An undefined h means zeros.
class GRUCell : public RecurrentCell {
 public:
  GRUCell(StrictInt input_size, StrictInt hidden_size, const CellOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, h, {}).h; }
};

}  // namespace weft::nn

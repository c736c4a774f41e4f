// Recurrent layers and their cells. <weft/recurrence.hpp> has the ops under them, and explains the shapes.
#pragma once

#include <weft/nn/module.hpp>
#include <weft/recurrence.hpp>

#include <vector>

namespace weft::nn {

using weft::RecurrentState;

struct RecurrentOptions {
  std::int64_t num_layers = 1;  ///< at most 65,536
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< between layers
  bool bidirectional = false;
  std::int64_t proj_size = 0;  ///< for an LSTM alone: projects h to this width, below hidden_size
};

struct RecurrentCallOptions {
  /// Booleans, one for each token: the state is cleared before those that are true. See `RecurrenceOptions`.
  Tensor reset{};
};

/// What `RNN`, `LSTM` and `GRU` are. It can hold any of them: `Recurrent rnn = LSTM(8, 16);`
class Recurrent : public Module {
 public:
  /// x is [T, B, input], [B, T, input] when `batch_first`, or unbatched [T, input].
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

enum class Nonlinearity : std::uint8_t { tanh, relu };

struct RNNOptions {
  std::int64_t num_layers = 1;
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

class RNN : public Recurrent {
 public:
  RNN(StrictInt input_size, StrictInt hidden_size, const RNNOptions& options = {});
};

class LSTM : public Recurrent {
 public:
  LSTM(StrictInt input_size, StrictInt hidden_size, const RecurrentOptions& options = {});
};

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

/// Each is [B, H], or [H] for unbatched input. Undefined means zeros.
struct LSTMCellState {
  Tensor h{};
  Tensor c{};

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

class RNNCell : public RecurrentCell {
 public:
  RNNCell(StrictInt input_size, StrictInt hidden_size, const RNNCellOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, h, {}).h; }
};

class LSTMCell : public RecurrentCell {
 public:
  LSTMCell(StrictInt input_size, StrictInt hidden_size, const CellOptions& options = {});
  LSTMCellState operator()(const Tensor& x, const LSTMCellState& state = {}) const {
    return step(x, state.h, state.c);
  }
};

class GRUCell : public RecurrentCell {
 public:
  GRUCell(StrictInt input_size, StrictInt hidden_size, const CellOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, h, {}).h; }
};

}  // namespace weft::nn

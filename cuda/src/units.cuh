// What one thread does for one hidden unit of one sequence, whichever kernel runs the time loop.
#pragma once

#include "cuda/src/kernel.cuh"
#include "ops/kernels/formulas/cells.hpp"
#include "ops/kernels/recurrence.hpp"

namespace weft::detail::cuda {

inline constexpr int max_gates = 4;

// Cells with fewer gates leave the rest unused.
template <class T>
using PerGate = std::array<T, max_gates>;

// Backward, these are the gradients.
template <class T>
struct State {
  T h = 0;
  T c = 0;
};

// What a backward step reads from memory.
template <class T>
struct Activations {
  PerGate<T> gates{};
  T memory = 0;
  T previous = 0;
  T grad_output = 0;
};

// The tables of the layer's batch must be in device memory. Loads are apart from the steps, so that they can
// start early.
template <class T>
class Unit {
  using V = Single<T>;

 public:
  // A unit beyond the last sequence or column has no steps, and loads and stores nothing.
  __device__ Unit(const Recurrence& layer, int direction, std::int64_t slot, std::int64_t column)
      : layer_(layer),
        own_(layer.directions[direction]),
        direction_(direction),
        slot_(slot),
        column_(column) {
    const RecurrentBatch& batch = layer.batch;
    if (slot >= batch.sequences || column >= layer.hidden) return;
    in_states_ = (direction * batch.sequences + batch.sequence(slot)) * layer.hidden + column;
    length_ = batch.length(slot);
    first_row_ = batch.row(slot, 0, direction == 1);
    row_step_ = batch.row(slot, 1, direction == 1) - first_row_;
  }

  __device__ bool has(std::int64_t step) const { return step >= 0 && step < length_; }
  __device__ bool is_cleared(std::int64_t step) const {
    return has(step) && layer_.clears(slot_, step, direction_ == 1);
  }

  // Of arrays of [D, B, H], which may be null.
  __device__ State<T> load_state(const void* h, const void* c) const {
    if (in_states_ < 0) return {};
    return {element_or<T>(h, in_states_, 0), is(Cell::lstm) ? element_or<T>(c, in_states_, 0) : 0};
  }
  __device__ void store_state(void* h, void* c, State<T> state) const {
    if (in_states_ < 0) return;
    store_if_wanted(h, in_states_, state.h);
    if (is(Cell::lstm)) store_if_wanted(c, in_states_, state.c);
  }

  // Gives `value(gate)` for the gates that the cell has.
  template <class Value>
  __device__ PerGate<T> per_gate(Value value) const {
    PerGate<T> values{};
    for (int gate = 0; gate < max_gates; ++gate) {
      if (gate < gate_count(layer_.cell)) values[gate] = value(gate);
    }
    return values;
  }

  // Of a row of [G * H].
  __device__ PerGate<T> load_gates(const void* rows, std::int64_t row) const {
    if (in_states_ < 0) return {};
    return per_gate([&](int gate) { return element_or<T>(rows, in_gates(row, gate), 0); });
  }
  __device__ void store_gates(void* rows, std::int64_t row, const PerGate<T>& values) const {
    per_gate([&](int gate) { return static_cast<T*>(rows)[in_gates(row, gate)] = values[gate]; });
  }

  __device__ PerGate<T> load_bias() const { return load_gates(own_.bias_hh, 0); }
  __device__ PerGate<T> load_input(std::int64_t step) const {
    return has(step) ? load_gates(own_.gates, row(step)) : PerGate<T>{};
  }

  // Takes the projections of the input and of the hidden state, each with its bias.
  __device__ void forward(std::int64_t step, const PerGate<T>& input, const PerGate<T>& hidden,
                          State<T>& state, void* output) const {
    const auto sum = [&](int gate) -> V { return input[gate] + hidden[gate]; };
    store_if_wanted(own_.previous, in_activations(step), state.h);
    PerGate<T> gates{};
    if (is(Cell::lstm)) {
      const auto opened = formula::lstm_gates<V>({sum(0), sum(1), sum(2), sum(3)});
      store_if_wanted(own_.memory, in_activations(step), state.c);
      state.c = formula::lstm_cell_state<V>(opened, state.c).value;
      state.h = formula::lstm_hidden_state<V>(opened, state.c).value;
      gates = values_of(opened);
    } else if (is(Cell::gru)) {
      const auto opened = formula::gru_gates<V>(gru_gates(input), gru_gates(hidden));
      store_if_wanted(own_.memory, in_activations(step), hidden[2]);
      state.h = formula::gru_hidden_state<V>(opened, state.h).value;
      gates = values_of(opened);
    } else {
      gates[0] = state.h =
          (is(Cell::tanh) ? formula::Tanh::value(sum(0)) : formula::Relu::value(sum(0))).value;
    }
    if (own_.previous != nullptr) store_gates(own_.gates, row(step), gates);
    store_if_wanted(output, in_output(step), state.h);
  }

  __device__ Activations<T> load_activations(std::int64_t step, const RecurrenceGradients& gradients) const {
    if (!has(step)) return {};
    return {.gates = load_gates(own_.gates, row(step)),
            .memory = element_or<T>(own_.memory, in_activations(step), 0),
            .previous = is(Cell::gru) ? element_or<T>(own_.previous, in_activations(step), 0) : 0,
            .grad_output = element_or<T>(gradients.results.output, in_output(step), 0)};
  }

  // Gives the gradient of the hidden state's projection. Leaves in `grad` what reaches the step before
  // without passing the weights.
  __device__ PerGate<T> backward(std::int64_t step, const Activations<T>& kept, State<T>& grad,
                                 const RecurrenceGradients& gradients) const {
    const RecurrenceGradients::Direction& wanted = gradients.directions[direction_];
    const PerGate<T>& gates = kept.gates;
    V grad_h = grad.h + kept.grad_output;
    PerGate<T> grads{};
    if (is(Cell::lstm)) {
      V grad_c = grad.c;
      grads = values_of(
          formula::lstm_backward<V>({gates[0], gates[1], gates[2], gates[3]}, kept.memory, grad_h, grad_c));
      grad.c = grad_c.value;
    } else if (is(Cell::gru)) {
      grads = values_of(formula::gru_backward<V>(gru_gates(gates), kept.memory, kept.previous, grad_h));
    } else {
      const V h = gates[0];
      grads[0] =
          (is(Cell::tanh) ? formula::Tanh::gradient(grad_h, h) : formula::Relu::gradient(grad_h, h)).value;
    }
    store_gates(wanted.input_gates, row(step), grads);
    grad.h = is(Cell::gru) ? grad_h.value : 0;
    if (is(Cell::gru)) {
      grads[2] *= gates[0];  // the reset gate lies between the weights and the candidate
      store_gates(wanted.hidden_gates, row(step), grads);
    }
    return grads;
  }

 private:
  __device__ bool is(Cell cell) const { return layer_.cell == cell; }
  __device__ std::int64_t row(std::int64_t step) const { return first_row_ + step * row_step_; }
  __device__ std::int64_t in_activations(std::int64_t step) const {
    return row(step) * layer_.hidden + column_;
  }
  __device__ std::int64_t in_output(std::int64_t step) const {
    return (row(step) * layer_.direction_count + direction_) * layer_.hidden + column_;
  }
  __device__ std::int64_t in_gates(std::int64_t row, int gate) const {
    return (row * gate_count(layer_.cell) + gate) * layer_.hidden + column_;
  }

  __device__ static void store_if_wanted(void* data, std::int64_t at, T value) {
    if (data != nullptr) static_cast<T*>(data)[at] = value;
  }
  __device__ static formula::GruGates<V> gru_gates(const PerGate<T>& values) {
    return {values[0], values[1], values[2]};
  }
  __device__ static PerGate<T> values_of(const formula::GruGates<V>& gates) {
    return {gates.reset.value, gates.update.value, gates.candidate.value, 0};
  }
  __device__ static PerGate<T> values_of(const formula::LstmGates<V>& gates) {
    return {gates.input.value, gates.forget.value, gates.candidate.value, gates.output.value};
  }

  const Recurrence& layer_;
  const Recurrence::Direction& own_;
  int direction_;
  std::int64_t slot_;
  std::int64_t column_;
  std::int64_t in_states_ = -1;
  std::int64_t length_ = 0;
  std::int64_t first_row_ = 0;
  std::int64_t row_step_ = 0;
};

// persistent_rnn.cu: the whole time loop in one launch. False where a launch for each step is quicker, or the
// weights do not fit.
bool run_persistent(Stream& stream, const Recurrence& layer, const RecurrenceResults& results);
bool run_persistent(Stream& stream, const Recurrence& layer, const RecurrenceGradients& gradients);

}  // namespace weft::detail::cuda

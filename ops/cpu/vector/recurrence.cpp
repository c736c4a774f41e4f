// The time loop of a recurrent layer. Directions, and groups of sequences within them, are independent, so
// each thread runs a whole loop of its own, with no barrier between steps.
#include "ops/kernels/recurrence.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/formulas.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/step_weights.hpp"

#include <optional>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

using formula::GruGates;
using formula::LstmGates;
using formula::squash;

// Every `groups`-th slot of one direction, which gives all groups a like mix of lengths. Its members are
// numbered from 0, and their states are held in that order.
struct Group {
  const Recurrence& layer;
  std::int64_t direction;
  std::int64_t first;
  std::int64_t groups;

  std::int64_t among(std::int64_t slots) const {
    return groups == 1 ? slots : divide_up(slots - first, groups);
  }
  std::int64_t size() const { return among(layer.batch.sequences); }
  std::int64_t running(std::int64_t step) const { return among(layer.batch.running(step)); }
  std::int64_t steps() const { return layer.batch.length(first); }
  LoopSize loop() const { return {steps(), size()}; }

  std::int64_t token(std::int64_t member, std::int64_t step) const {
    return layer.batch.row(first + member * groups, step, direction == 1);
  }

  // The rows from a token to the one that follows it in this direction.
  std::int64_t onward() const { return token(0, 1) - token(0, 0); }
  bool clears(std::int64_t member, std::int64_t step) const {
    return layer.clears(first + member * groups, step, direction == 1);
  }

  // Rows: of a token's h in the output, and of a member among the initial and final states.
  std::int64_t output_row(std::int64_t token) const { return token * layer.direction_count + direction; }
  std::int64_t state_row(std::int64_t member) const {
    return direction * layer.batch.sequences + layer.batch.sequence(first + member * groups);
  }
};

// Null where the array is.
template <class T, class Void>
WEFT_INLINE T* row_of(Void* array, std::int64_t row, std::int64_t width) {
  return array != nullptr ? static_cast<T*>(array) + row * width : nullptr;
}

// A loop's own rows, one for each member. They are whole vectors long, as storing part of one is slow.
template <class T>
struct OwnRows {
  T* data;
  std::int64_t width;

  WEFT_INLINE std::int64_t stride() const { return in_whole_vectors<T>(width); }
  WEFT_INLINE T* operator[](std::int64_t member) const { return data + member * stride(); }
  WEFT_INLINE Strided<T> matrix() const { return {data, stride()}; }

  // A null source stands for zeros, and a null destination is not wanted.
  WEFT_INLINE void read(std::int64_t member, const void* source, std::int64_t row = 0) const {
    const T* from = row_of<const T>(source, row, width);
    T* to = (*this)[member];
    for (const Part<T> part : Parts<T>{width}) store(to + part.offset, from != nullptr ? part.load(from) : 0);
  }
  WEFT_INLINE void write(std::int64_t member, void* destination, std::int64_t row) const {
    if (destination == nullptr) return;
    const T* from = (*this)[member];
    T* to = row_of<T>(destination, row, width);
    for (const Part<T> part : Parts<T>{width}) part.store(to, load(from + part.offset));
  }
};

// Forward these hold the states and the gates' sums, and backward their gradients.
template <class T>
class LoopRows {
 public:
  LoopRows(const Recurrence& layer, std::int64_t members)
      : scratch_(members * (gate_count(layer.cell) + 2) * in_whole_vectors<T>(layer.hidden) +
                 members * in_whole_vectors<T>(layer.h_width())),
        h{scratch_.data(), layer.h_width()},
        c{h[members], layer.hidden},
        units{c[members], layer.hidden},
        gates{units[members], gate_count(layer.cell) * c.stride()} {}

 private:
  Scratch<T> scratch_;

 public:
  OwnRows<T> h;
  OwnRows<T> c;
  OwnRows<T> units;  // what a projection turns into h
  OwnRows<T> gates;
};

// The gates of one token, `stride` apart.
template <class T>
struct GateRow {
  T* data;
  std::int64_t stride;

  WEFT_INLINE LstmGates<Lanes<T>> load_four(Part<T> part) const {
    return {part.load(data), part.load(data + stride), part.load(data + 2 * stride),
            part.load(data + 3 * stride)};
  }
  WEFT_INLINE GruGates<Lanes<T>> load_three(Part<T> part) const {
    return {part.load(data), part.load(data + stride), part.load(data + 2 * stride)};
  }
  // Of the token that lies some rows further on.
  WEFT_INLINE void prefetch(Part<T> part, std::int64_t count, std::int64_t rows) const {
#pragma GCC unroll 4
    for (std::int64_t gate = 0; gate < count; ++gate) {
      __builtin_prefetch(data + part.offset + (rows * count + gate) * stride);
    }
  }
  WEFT_INLINE void store(Part<T> part, const LstmGates<Lanes<T>>& values) const {
    part.store(data, values.input);
    part.store(data + stride, values.forget);
    part.store(data + 2 * stride, values.candidate);
    part.store(data + 3 * stride, values.output);
  }
  WEFT_INLINE void store(Part<T> part, const GruGates<Lanes<T>>& values) const {
    part.store(data, values.reset);
    part.store(data + stride, values.update);
    part.store(data + 2 * stride, values.candidate);
  }
};

// One token's rows; see `Recurrence::Direction`.
template <class T>
struct Token {
  std::int64_t hidden;
  GateRow<T> gates;
  T* previous;
  T* memory;
  std::int64_t ahead;  // the rows to this sequence's token in the loop's next step

  WEFT_INLINE Token(const Recurrence& layer, const Recurrence::Direction& buffers, std::int64_t row,
                    std::int64_t rows_ahead)
      : hidden(layer.hidden),
        gates{static_cast<T*>(buffers.gates) + row * gate_count(layer.cell) * hidden, hidden},
        previous(row_of<T>(buffers.previous, row, layer.h_width())),
        memory(row_of<T>(buffers.memory, row, hidden)),
        ahead(rows_ahead) {}

  WEFT_INLINE bool is_training() const { return previous != nullptr; }

  // Each sequence reads its rows in order, but a processor foresees only a few such streams.
  WEFT_INLINE void prefetch_next(Part<T> part, std::int64_t count) const {
    gates.prefetch(part, count, ahead);
    __builtin_prefetch(previous + part.offset + ahead * hidden);
    __builtin_prefetch(memory + part.offset + ahead * hidden);
  }
};

// In both gated cells the last tanh has a pass of its own, so that the long chains of dependent steps
// overlap.
template <class T>
WEFT_INLINE void step_lstm(const Token<T> token, const GateRow<T> from_hidden, T* h, T* c) {
  for (const Part<T> part : Parts<T>{token.hidden}) {
    const auto a = token.gates.load_four(part);
    const auto b = from_hidden.load_four(part);
    const auto gates = formula::lstm_gates<Lanes<T>>(
        {a.input + b.input, a.forget + b.forget, a.candidate + b.candidate, a.output + b.output});
    const Lanes<T> previous_c = load(c + part.offset);
    store(c + part.offset, formula::lstm_cell_state(gates, previous_c));
    store(h + part.offset, gates.output);
    if (!token.is_training()) continue;
    token.gates.store(part, gates);
    part.store(token.memory, previous_c);
    token.prefetch_next(part, gate_count(Cell::lstm));
  }
  for (std::int64_t i = 0; i < token.hidden; i += lane_count<T>) {
    store(h + i, load(h + i) * squash(load(c + i)));
  }
}

// `update` and `candidate` are rows to work in.
template <class T>
WEFT_INLINE void step_gru(const Token<T> token, const GateRow<T> from_hidden, T* h, T* update, T* candidate) {
  for (const Part<T> part : Parts<T>{token.hidden}) {
    const auto hidden_sums = from_hidden.load_three(part);
    const auto gates = formula::gru_open_gates(token.gates.load_three(part), hidden_sums);
    store(update + part.offset, gates.update);
    store(candidate + part.offset, gates.candidate);
    if (!token.is_training()) continue;
    token.gates.store(part, gates);
    part.store(token.memory, hidden_sums.candidate);
    token.prefetch_next(part, gate_count(Cell::gru));
  }
  for (const Part<T> part : Parts<T>{token.hidden}) {
    const GruGates<Lanes<T>> gates{0, load(update + part.offset), squash(load(candidate + part.offset))};
    store(h + part.offset, formula::gru_hidden_state(gates, load(h + part.offset)));
    if (token.is_training()) part.store(token.gates.data + 2 * token.hidden, gates.candidate);
  }
}

template <class T>
WEFT_INLINE void step_rnn(Cell cell, const Token<T> token, const T* from_hidden, T* h) {
  for (const Part<T> part : Parts<T>{token.hidden}) {
    const Lanes<T> sum = part.load(token.gates.data) + part.load(from_hidden);
    const Lanes<T> next = cell == Cell::tanh ? squash(sum) : formula::Relu::value(sum);
    store(h + part.offset, next);
    if (token.is_training()) part.store(token.gates.data, next);
  }
}

template <class T>
struct TokenGradients {
  const T* output;  // null where it is in `grad_h` already
  GateRow<T> input_gates;
  GateRow<T> hidden_gates;
  GateRow<T> step_gates;  // `hidden_gates` again, among the rows of this step's product
};

// Takes the gradients of h and c back over one token, but for the part that passes through the weights.
template <class T>
WEFT_INLINE void step_backward(Cell cell, const Token<T> token, const TokenGradients<T> grads, T* grad_h,
                               T* grad_c) {
  for (const Part<T> part : Parts<T>{token.hidden}) {
    Lanes<T> dh = part.load(grad_h) + (grads.output != nullptr ? part.load(grads.output) : 0);
    if (cell == Cell::lstm) {
      token.prefetch_next(part, gate_count(Cell::lstm));
      Lanes<T> dc = load(grad_c + part.offset);
      const auto gates = formula::lstm_backward(token.gates.load_four(part), part.load(token.memory), dh, dc);
      store(grad_c + part.offset, dc);
      grads.input_gates.store(part, gates);
      grads.step_gates.store(part, gates);
    } else if (cell == Cell::gru) {
      token.prefetch_next(part, gate_count(Cell::gru));
      grads.hidden_gates.prefetch(part, gate_count(Cell::gru), token.ahead);
      const auto opened = token.gates.load_three(part);
      auto gates = formula::gru_backward(opened, part.load(token.memory), part.load(token.previous), dh);
      store(grad_h + part.offset, dh);
      grads.input_gates.store(part, gates);
      gates.candidate = gates.candidate * opened.reset;
      grads.hidden_gates.store(part, gates);
      grads.step_gates.store(part, gates);
    } else {
      const Lanes<T> h = part.load(token.gates.data);
      const Lanes<T> sum =
          cell == Cell::tanh ? formula::Tanh::gradient(dh, h) : formula::Relu::gradient(dh, h);
      part.store(grads.input_gates.data, sum);
      part.store(grads.step_gates.data, sum);
    }
  }
}

template <class T>
WEFT_INLINE void apply_resets(const Group& group, std::int64_t step, const LoopRows<T>& own) {
  if (group.layer.reset == nullptr) return;
  for (std::int64_t i = 0; i < group.running(step); ++i) {
    if (!group.clears(i, step)) continue;
    own.h.read(i, nullptr);
    own.c.read(i, nullptr);
  }
}

template <class T>
void run_forward(const Group& group, const RecurrenceResults& results) {
  const Recurrence& layer = group.layer;
  const Recurrence::Direction& buffers = layer.directions[group.direction];
  const std::int64_t steps = group.steps();
  const std::int64_t onward = group.onward();
  const bool has_c = layer.cell == Cell::lstm;

  const StepWeights<T> weights({static_cast<const T*>(buffers.weight_hh), 1, layer.h_width()},
                               static_cast<const T*>(buffers.bias_hh), layer.h_width(),
                               gate_count(layer.cell), layer.hidden, group.loop());
  std::optional<StepWeights<T>> projection;
  if (layer.proj_size > 0) {
    projection.emplace(Strided<T>{static_cast<const T*>(buffers.weight_hr), 1, layer.hidden}, nullptr,
                       layer.hidden, 1, layer.proj_size, group.loop());
  }
  const LoopRows<T> own(layer, group.size());

  for (std::int64_t i = 0; i < group.size(); ++i) {
    own.h.read(i, layer.initial_h, group.state_row(i));
    if (has_c) own.c.read(i, layer.initial_c, group.state_row(i));
  }
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t running = group.running(step);
    apply_resets(group, step, own);
    const bool from_zero = step == 0 && layer.initial_h == nullptr;
    weights.multiply(own.gates.data, own.gates.stride(), {from_zero ? nullptr : own.h.data, own.h.stride()},
                     running);
    for (std::int64_t i = 0; i < running; ++i) {
      const std::int64_t row = group.token(i, step);
      const Token<T> token(layer, buffers, row, onward);
      const GateRow<T> from_hidden{own.gates[i], weights.gate_stride()};
      own.h.write(i, buffers.previous, row);
      if (layer.cell == Cell::lstm) {
        step_lstm(token, from_hidden, projection ? own.units[i] : own.h[i], own.c[i]);
      } else if (layer.cell == Cell::gru) {
        step_gru(token, from_hidden, own.h[i], own.units[i], own.c[i]);
      } else {
        step_rnn(layer.cell, token, from_hidden.data, own.h[i]);
      }
      if (!projection) own.h.write(i, results.output, group.output_row(row));
    }
    if (!projection) continue;
    projection->multiply(own.h.data, own.h.stride(), own.units.matrix(), running);
    for (std::int64_t i = 0; i < running; ++i) {
      own.units.write(i, buffers.unprojected, group.token(i, step));
      own.h.write(i, results.output, group.output_row(group.token(i, step)));
    }
  }
  for (std::int64_t i = 0; i < group.size(); ++i) {
    own.h.write(i, results.final_h, group.state_row(i));
    if (has_c) own.c.write(i, results.final_c, group.state_row(i));
  }
}

// Adds the output's gradient to h's, and takes the sum back through the projection, into `own.units`.
template <class T>
void unproject(const Group& group, std::int64_t step, const StepWeights<T>& projection,
               const RecurrenceGradients& gradients, const LoopRows<T>& own) {
  for (std::int64_t i = 0; i < group.running(step); ++i) {
    const std::int64_t row = group.token(i, step);
    const T* output = row_of<const T>(gradients.results.output, group.output_row(row), own.h.width);
    for (const Part<T> part : Parts<T>{own.h.width}) {
      store(own.h[i] + part.offset, part.load(own.h[i]) + (output != nullptr ? part.load(output) : 0));
    }
    own.h.write(i, gradients.directions[group.direction].projected, row);
  }
  projection.multiply(own.units.data, own.units.stride(), own.h.matrix(), group.running(step));
}

template <class T>
void run_backward(const Group& group, const RecurrenceGradients& gradients) {
  const Recurrence& layer = group.layer;
  const Recurrence::Direction& buffers = layer.directions[group.direction];
  const RecurrenceGradients::Direction& grads = gradients.directions[group.direction];
  const std::int64_t hidden = layer.hidden;
  const std::int64_t width = gate_count(layer.cell) * hidden;
  const std::int64_t steps = group.steps();
  const std::int64_t onward = group.onward();
  const bool has_c = layer.cell == Cell::lstm;

  const StepWeights<T> weights({static_cast<const T*>(buffers.weight_hh), layer.h_width()}, nullptr, width, 1,
                               layer.h_width(), group.loop());
  std::optional<StepWeights<T>> projection;
  if (layer.proj_size > 0) {
    projection.emplace(Strided<T>{static_cast<const T*>(buffers.weight_hr), hidden}, nullptr, layer.proj_size,
                       1, hidden, group.loop());
  }
  const LoopRows<T> own(layer, group.size());

  for (std::int64_t i = 0; i < group.size(); ++i) {
    own.h.read(i, gradients.results.final_h, group.state_row(i));
    if (has_c) own.c.read(i, gradients.results.final_c, group.state_row(i));
  }
  for (std::int64_t step = steps - 1; step >= 0; --step) {
    const std::int64_t running = group.running(step);
    if (projection) unproject(group, step, *projection, gradients, own);
    for (std::int64_t i = 0; i < running; ++i) {
      const std::int64_t row = group.token(i, step);
      const TokenGradients<T> rows{
          .output = projection ? nullptr : row_of<T>(gradients.results.output, group.output_row(row), hidden),
          .input_gates = {static_cast<T*>(grads.input_gates) + row * width, hidden},
          .hidden_gates = {static_cast<T*>(grads.hidden_gates) + row * width, hidden},
          .step_gates = {own.gates[i], hidden}};
      step_backward(layer.cell, Token<T>(layer, buffers, row, -onward), rows,
                    projection ? own.units[i] : own.h[i], own.c[i]);
    }
    if (step > 0 || gradients.initial_h != nullptr) {
      weights.multiply(own.h.data, own.h.stride(), own.gates.matrix(), running, layer.cell == Cell::gru);
    }
    apply_resets(group, step, own);
  }
  for (std::int64_t i = 0; i < group.size(); ++i) {
    own.h.write(i, gradients.initial_h, group.state_row(i));
    own.c.write(i, gradients.initial_c, group.state_row(i));
  }
}

template <class Body>
void for_each_group(const Recurrence& layer, const Body& body) {
  const RecurrentBatch& batch = layer.batch;
  if (batch.sequences == 0) return;
  const std::int64_t weights = gate_count(layer.cell) * layer.hidden * layer.h_width();
  const std::int64_t threads =
      task_count(layer.direction_count * batch.tokens * (weights / 8 + 16 * layer.hidden));

  // Each group reads all the weights at every step, which large weights repay only over several sequences.
  constexpr std::int64_t cached_weights = 1 << 16;
  constexpr std::int64_t least_members = 8 / tile_vectors;  // whose sums keep the processor busy
  const std::int64_t for_large_weights =
      batch.sequences < 2 * tile_rows ? 1 : batch.sequences / least_members;
  const std::int64_t most_groups = weights > cached_weights ? for_large_weights : batch.sequences;
  const std::int64_t groups =
      std::max<std::int64_t>(std::min(threads / layer.direction_count, most_groups), 1);

  auto run = [&](std::int64_t task) {
    const FlushSubnormals flush;
    body(Group{layer, task % layer.direction_count, task / layer.direction_count, groups});
  };
  if (threads > 1) return run_tasks(layer.direction_count * groups, run);
  for (std::int64_t direction = 0; direction < layer.direction_count; ++direction) run(direction);
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::recurrence(const Recurrence& layer, const RecurrenceResults& results) {
  if (is_lone_sequence(layer)) {
    run_lone_sequence(layer, results);
    return true;
  }
  with_float_type(layer.dtype, [&]<class T>(T) {
    for_each_group(layer, [&](const Group& group) { run_forward<T>(group, results); });
  });
  return true;
}

void Kernels::recurrence_backward(const Recurrence& layer, const RecurrenceGradients& gradients) {
  with_float_type(layer.dtype, [&]<class T>(T) {
    for_each_group(layer, [&](const Group& group) { run_backward<T>(group, gradients); });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET

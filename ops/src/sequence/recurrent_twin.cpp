// A recurrent layer in ordinary ops.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/scan.hpp>
#include <weft/views.hpp>

#include "engine/src/memory/storage.hpp"
#include "ops/kernels/formulas/cells.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/sequence/recurrent_layer.hpp"

#include <numeric>

namespace weft::detail {
namespace {

using Tensors = std::vector<Tensor>;

// Each step gives the next state: h, and then an LSTM's c.
Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& previous_c) {
  const Tensors sums = chunk(from_input + from_hidden, 4, 1);
  const auto gates = formula::lstm_gates<Tensor>({sums[0], sums[1], sums[2], sums[3]});
  const Tensor c = formula::lstm_cell_state(gates, previous_c);
  return {formula::lstm_hidden_state(gates, c), c};
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& previous_h) {
  const Tensors a = chunk(from_input, 3, 1);
  const Tensors b = chunk(from_hidden, 3, 1);
  const auto gates = formula::gru_gates<Tensor>({a[0], a[1], a[2]}, {b[0], b[1], b[2]});
  return {formula::gru_hidden_state(gates, previous_h)};
}

Tensors next_state(Cell cell, const RecurrentWeights& weights, const Tensor& from_input,
                   const Tensors& state) {
  const Tensor from_hidden = linear(state[0], weights.weight_hh, weights.bias_hh);
  if (cell == Cell::gru) return gru_step(from_input, from_hidden, state[0]);
  if (cell == Cell::tanh) return {tanh(from_input + from_hidden)};
  if (cell == Cell::relu) return {relu(from_input + from_hidden)};
  return lstm_step(from_input, from_hidden, state[1]);
}

// The call's tokens as rows, sequence after sequence.
Tensor by_sequence(const Tensor& tokens, const RecurrentBatch& batch, std::int64_t width) {
  if (!batch.time_major) return reshape(tokens, {batch.tokens, width});
  const Tensor grid = reshape(tokens, {batch.steps, batch.sequences, width});
  return flatten(transpose(grid, 0, 1), 0, 1);
}

// [N, 1]: whether the state is cleared before each token. In reverse that is up to the token after it.
Tensor state_resets(const LayerCall& call, const SequenceLayout& layout, bool reverse) {
  Tensor reset = to(by_sequence(call.reset, call.order.batch(), 1), call.x.dtype());
  if (!reverse) return reset;
  std::vector<std::int64_t> next(layout.tokens());
  std::iota(next.begin(), next.end(), 1);
  for (const std::int64_t end : layout.offsets()) {
    if (end > 0) next[end - 1] = layout.tokens();
  }
  return rows_at(pad(reset, {0, 0, 0, 1}), next);
}

Tensor initial_state(const LayerCall& call, const Tensor& given, std::int64_t width, std::int64_t direction) {
  const Shape shape{std::ssize(call.directions), call.order.batch().sequences, width};
  const Tensor all =
      given.defined() ? reshape(given, shape) : filled(shape, 0, call.x.dtype(), call.x.device());
  return select(all, 0, direction);
}

ScanStep scanned(const ScanFunction& step, const PackedSequence& tokens, const Tensors& initial,
                 bool reverse) {
  auto [output, state] = scan(step, tokens, initial, {.reverse = reverse});
  return {output.data(), std::move(state)};
}

}  // namespace

LayerResults plain_recurrent_layer(const LayerCall& call) {
  const RecurrentBatch& batch = call.order.batch();
  const auto& packed = call.order.layout();
  const SequenceLayout layout = packed ? *packed : equal_lengths(batch.sequences, batch.steps);
  const Tensor x = by_sequence(call.x, batch, call.x.size(-1));
  const bool has_c = call.cell == Cell::lstm;
  const bool has_reset = call.reset.defined();

  Tensors outputs;
  Tensors hs;
  Tensors cs;
  for (std::int64_t d = 0; d < std::ssize(call.directions); ++d) {
    const RecurrentWeights& weights = call.directions[d];
    // A reset rides along as the last column of its token.
    Tensor tokens = linear(x, weights.weight_ih, weights.bias_ih);
    if (has_reset) tokens = cat({tokens, state_resets(call, layout, d == 1)}, 1);
    auto step = [&](const Tensor& token, Tensors state) {
      if (has_reset) {
        for (Tensor& part : state) part = where(slice(token, 1, -1) > 0, 0, part);
      }
      state = next_state(call.cell, weights, has_reset ? slice(token, 1, 0, -1) : token, state);
      if (call.is_projected()) state[0] = linear(state[0], weights.weight_hr);
      return ScanStep{.output = state[0], .state = state};
    };
    const Tensor h = initial_state(call, call.h, call.h_width(), d);
    const Tensors initial = has_c ? Tensors{h, initial_state(call, call.c, call.hidden(), d)} : Tensors{h};
    // A cell needs no loop. That lets a scan trace a step that calls one.
    const bool is_one_step = !packed && batch.steps == 1;
    const auto [output, state] =
        is_one_step ? step(tokens, initial) : scanned(step, {tokens, layout}, initial, d == 1);
    outputs.push_back(output);
    hs.push_back(state[0]);
    if (has_c) cs.push_back(state[1]);
  }

  Tensor output = cat(outputs, 1);
  if (batch.time_major) {
    output = contiguous(transpose(unflatten(output, 0, {batch.sequences, batch.steps}), 0, 1));
  }
  return {reshape(output, call.output_shape()), reshape(cat(hs), call.h_shape()),
          has_c ? reshape(cat(cs), call.c_shape()) : Tensor()};
}

}  // namespace weft::detail

// The fused recurrent layer. All that does not depend on the previous step is a large product, outside the
// backend's time loop: the input's projection before it, and the weights' and input's gradients after it.
#include "ops/src/sequence/recurrent_layer.hpp"

#include "engine/src/graph/multi_output.hpp"
#include "ops/src/tensor/product.hpp"
#include "ops/src/twin.hpp"

namespace weft::detail {
namespace {

// The op's inputs, as they are numbered in the graph: these four, then five for each direction.
enum Input : std::uint8_t { x_input, h_input, c_input, reset_input, first_weight };
enum Weight : std::uint8_t { weight_ih, weight_hh, bias_ih, bias_hh, weight_hr, weights_per_direction };
constexpr std::size_t input_count = std::size_t{first_weight} + std::size_t{2} * weights_per_direction;

constexpr std::size_t input_of(std::size_t direction, Weight weight) {
  return first_weight + direction * weights_per_direction + weight;
}

// In the graph the results are h, then any c, then the output if it is wanted.
std::vector<Tensor> listed(LayerResults results) {
  std::vector<Tensor> list;
  list.reserve(3);
  for (Tensor* result : {&results.h, &results.c, &results.output}) {
    if (result->defined()) list.push_back(std::move(*result));
  }
  return list;
}

LayerResults unlisted(std::vector<Tensor> list, Cell cell) {
  list.resize(3);
  if (cell != Cell::lstm) std::swap(list[1], list[2]);
  return {.output = std::move(list[2]), .h = std::move(list[0]), .c = std::move(list[1])};
}

// What forward leaves for backward; see `Recurrence::Direction`.
struct Activations {
  Tensor gates;
  Tensor previous;
  Tensor memory;
  Tensor unprojected;
};

class Derivative {
 public:
  Derivative(const Recurrence& layer, const LayerCall& call, Inputs inputs,
             std::array<Activations, 2> activations)
      : layer_(layer),
        order_(call.order),
        state_shape_(call.state_shape),
        activations_(std::move(activations)) {
    for (std::size_t i = 0; i < input_count; ++i) inputs_[i] = Saved(inputs[i].tensor());
  }

  void operator()(Backward& back, std::vector<Tensor> grads, MultiOutputNode& /*node*/) {
    if (back.is_recorded()) return through_twin(back, grads);
    for (Tensor& grad : grads) grad = compact(grad);
    const auto [of_output, of_h, of_c] = unlisted(std::move(grads), layer_.cell);
    const Tensor& grad = back.grad();
    const Tensor reset = compact(*inputs_[reset_input]);
    layer_.reset = static_cast<const bool*>(data_of(reset));
    RecurrenceGradients gradients{.results = {data_of(of_output), data_of(of_h), data_of(of_c)}};
    std::array<Buffers, 2> buffers;
    for (std::int64_t d = 0; d < layer_.direction_count; ++d) {
      const Buffers& own = buffers[d] = buffers_for(d, back.is_last_use());
      layer_.directions[d].weight_hh = data_of(own.weight_hh);
      layer_.directions[d].weight_hr = data_of(own.weight_hr);
      gradients.directions[d] = {data_of(own.input_gates), data_of(own.hidden_gates), data_of(own.projected)};
    }
    auto wanted = [&](Input input) {
      return back.needs(input) ? allocate_like(grad, back.shape_of(input)) : Tensor();
    };
    Tensor grad_h = wanted(h_input);
    Tensor grad_c = wanted(c_input);
    gradients.initial_h = data_of(grad_h);
    gradients.initial_c = data_of(grad_c);
    backend_of(grad).fused()->recurrence_backward(layer_, gradients);

    back.give(h_input, std::move(grad_h));
    back.give(c_input, std::move(grad_c));
    const Factor x(*inputs_[x_input]);
    for (std::int64_t d = 0; d < layer_.direction_count; ++d) give_products(back, d, buffers[d], x);
  }

 private:
  // What the backward kernel reads and writes for one direction; see `RecurrenceGradients::Direction`.
  struct Buffers {
    Tensor weight_hh;
    Tensor weight_hr;
    Tensor input_gates;
    Tensor hidden_gates;
    Tensor projected;
  };

  Buffers buffers_for(std::int64_t d, bool is_last_use) {
    Activations& kept = activations_[d];
    check(kept.gates.defined(), "the graph was used up by an earlier backward pass that failed");
    Buffers own;
    own.weight_hh = compact(*inputs_[input_of(d, weight_hh)]);
    own.weight_hr = compact(*inputs_[input_of(d, weight_hr)]);
    own.input_gates = is_last_use ? std::move(kept.gates) : allocate_like(kept.gates);
    own.hidden_gates = layer_.cell == Cell::gru ? allocate_like(own.input_gates) : own.input_gates;
    if (layer_.proj_size > 0) own.projected = allocate_like(kept.previous);
    return own;
  }

  void give_products(Backward& back, std::int64_t d, const Buffers& own, const Factor& x) const {
    const Factor from_input(own.input_gates);
    give_linear_parameters(back, input_of(d, weight_hh), input_of(d, bias_hh), Factor(own.hidden_gates),
                           Factor(activations_[d].previous));
    give_linear_parameters(back, input_of(d, weight_ih), input_of(d, bias_ih), from_input, x);
    if (back.needs(input_of(d, weight_hr))) {
      give_product(back, input_of(d, weight_hr), Factor(own.projected).transposed(),
                   Factor(activations_[d].unprojected).plain());
    }
    if (!back.needs(x_input)) return;
    give_product(back, x_input, from_input.plain(), Factor(*inputs_[input_of(d, weight_ih)]).plain());
  }

  void through_twin(Backward& back, const std::vector<Tensor>& grads) const {
    std::vector<Tensor> inputs;
    inputs.reserve(input_count);
    for (const Saved& input : inputs_) inputs.push_back(*input);
    differentiate_twin(back, std::move(inputs), grads, [this](const std::vector<Tensor>& in) {
      std::vector<RecurrentWeights> directions;
      directions.reserve(layer_.direction_count);
      for (std::int64_t d = 0; d < layer_.direction_count; ++d) {
        directions.push_back({in[input_of(d, weight_ih)], in[input_of(d, weight_hh)],
                              in[input_of(d, bias_ih)], in[input_of(d, bias_hh)],
                              in[input_of(d, weight_hr)]});
      }
      return listed(plain_recurrent_layer({layer_.cell, order_, state_shape_, directions, in[x_input],
                                           in[h_input], in[c_input], in[reset_input]}));
    });
  }

  Recurrence layer_;
  TokenOrder order_;
  Shape state_shape_;
  std::array<Activations, 2> activations_;
  std::array<Saved, input_count> inputs_;
};

std::array<Operand, input_count> inputs_of(const LayerCall& call, const RecurrentWeights& none) {
  const RecurrentWeights& a = call.directions[0];
  const RecurrentWeights& b = call.directions.size() > 1 ? call.directions[1] : none;
  return {call.x,      call.h,      call.c,    call.reset,  //
          a.weight_ih, a.weight_hh, a.bias_ih, a.bias_hh,  a.weight_hr,
          b.weight_ih, b.weight_hh, b.bias_ih, b.bias_hh,  b.weight_hr};
}

// Gives the data of tensors as a kernel reads it. It holds only the copies, as a handle to every tensor would
// measurably slow a cell's single step.
class CompactData {
 public:
  const void* operator()(const Tensor& x) {
    return data_of(!x.defined() || x.is_contiguous() ? x : copies_.emplace_back(compact(x)));
  }

 private:
  pool::Vector<Tensor> copies_;
};

// Projects the input, and makes room for what backward will need.
Activations start_activations(const LayerCall& call, const RecurrentWeights& weights, const Factor& x,
                              bool training) {
  const std::int64_t tokens = x.rows();
  CompactData data;
  Activations kept;
  kept.gates = allocate_like(call.x, {tokens, weights.weight_ih.shape()[0]});
  multiply(kept.gates, x.plain(), Factor(weights.weight_ih).transposed(), {.bias = data(weights.bias_ih)});
  if (!training) return kept;
  kept.previous = allocate_like(call.x, {tokens, call.h_width()});
  if (gate_count(call.cell) > 1) kept.memory = allocate_like(call.x, {tokens, call.hidden()});
  if (call.is_projected()) kept.unprojected = allocate_like(kept.memory);
  return kept;
}

}  // namespace

TokenOrder::TokenOrder(const SequenceLayout& layout)
    : layout_(layout),
      batch_{.sequences = layout.size(),
             .steps = layout.max_length(),
             .tokens = layout.tokens(),
             .offsets = layout.offsets().data(),
             .order = layout.sorted_indices().data(),
             .batch_sizes = layout.batch_sizes().data()} {}

LayerResults recurrent_layer(const LayerCall& call) {
  FusedKernels* kernels = fused_kernels(call.x);
  if (kernels == nullptr) return plain_recurrent_layer(call);

  const RecurrentWeights none{};
  const std::array<Operand, input_count> inputs = inputs_of(call, none);
  const bool training = is_tracked(inputs);
  CompactData data;
  Recurrence layer{.dtype = call.x.dtype(),
                   .cell = call.cell,
                   .batch = call.order.batch(),
                   .hidden = call.hidden(),
                   .proj_size = call.is_projected() ? call.h_width() : 0,
                   .direction_count = std::ssize(call.directions),
                   .initial_h = data(call.h),
                   .initial_c = data(call.c),
                   .reset = static_cast<const bool*>(data(call.reset))};

  const Factor x(call.x);
  std::array<Activations, 2> activations;
  for (std::size_t d = 0; d < call.directions.size(); ++d) {
    const RecurrentWeights& given = call.directions[d];
    const Activations& kept = activations[d] = start_activations(call, given, x, training);
    layer.directions[d] = {data(given.weight_hh),    data(given.bias_hh),    data(given.weight_hr),
                           data_of(kept.gates),      data_of(kept.previous), data_of(kept.memory),
                           data_of(kept.unprojected)};
  }

  LayerResults results{call.wants_output ? allocate_like(call.x, call.output_shape()) : Tensor(),
                       allocate_like(call.x, call.h_shape()),
                       call.cell == Cell::lstm ? allocate_like(call.x, call.c_shape()) : Tensor()};
  if (!kernels->recurrence(layer, {data_of(results.output), data_of(results.h), data_of(results.c)})) {
    return plain_recurrent_layer(call);
  }
  if (!training && !this_thread.detect_anomaly) return results;
  Derivative derivative(layer, call, inputs, std::move(activations));
  return unlisted(record_all(listed(std::move(results)), inputs, std::move(derivative)), call.cell);
}

}  // namespace weft::detail

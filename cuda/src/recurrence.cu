// Recurrent layers that are too large for persistent_rnn.cu. A time step is one batched product and one
// kernel, for both directions together. The state is kept by slot, where the running sequences come first, so
// the product reads it in place.
#include "cuda/src/units.cuh"

namespace weft::detail::cuda {
namespace {

// Forward these are the states, and backward their gradients.
template <class T>
struct Arrays {
  T* h;        // [D, B, H]
  T* c;        // [D, B, H]
  T* gates;    // [D, B, G * H], the hidden state's projection
  T* weights;  // [D, G * H, H], side by side as a batched product needs them

  __device__ State<T> load(std::int64_t at) const { return {h[at], c[at]}; }
  __device__ void store(std::int64_t at, State<T> state) const {
    h[at] = state.h;
    c[at] = state.c;
  }
};

constexpr std::int64_t unit_count(const Recurrence& layer, std::int64_t slots) {
  return layer.direction_count * slots * layer.hidden;
}

constexpr std::int64_t weight_count(const Recurrence& layer) {
  return gate_count(layer.cell) * layer.hidden * layer.hidden;
}

// Calls `function(unit, row, at)` for this thread's share of the first slots, with the unit's row and element
// in `Arrays::h`.
template <class T, class Function>
__device__ void for_units(const Recurrence& layer, std::int64_t slots, Function function) {
  for (const std::int64_t item : grid_share(unit_count(layer, slots))) {
    const auto [line, column] = divide(item, layer.hidden);
    const auto [direction, slot] = divide(line, slots);
    const std::int64_t row = direction * layer.batch.sequences + slot;
    function(Unit<T>(layer, static_cast<int>(direction), slot, column), row, row * layer.hidden + column);
  }
}

// A sequence that is cleared before `first_step` starts from zeros.
template <class T>
__global__ void begin_kernel(const __grid_constant__ Recurrence layer, Arrays<T> arrays, const void* h,
                             const void* c, std::int64_t first_step) {
  for (std::int64_t direction = 0; direction < layer.direction_count; ++direction) {
    const T* own = typed<T>(layer.directions[direction].weight_hh);
    T* gathered = arrays.weights + direction * weight_count(layer);
    for (const std::int64_t i : grid_share(weight_count(layer))) gathered[i] = own[i];
  }
  for_units<T>(layer, layer.batch.sequences, [&](const Unit<T>& unit, std::int64_t /*row*/, std::int64_t at) {
    arrays.store(at, unit.is_cleared(first_step) ? State<T>{} : unit.load_state(h, c));
  });
}

template <class T>
__global__ void step_kernel(const __grid_constant__ Recurrence layer, Arrays<T> arrays, std::int64_t step,
                            std::int64_t running, void* output) {
  for_units<T>(layer, running, [&](const Unit<T>& unit, std::int64_t row, std::int64_t at) {
    const PerGate<T> bias = unit.load_bias();
    const PerGate<T> sums = unit.load_gates(arrays.gates, row);
    const PerGate<T> hidden = unit.per_gate([&](int gate) { return sums[gate] + bias[gate]; });
    State<T> state = arrays.load(at);
    unit.forward(step, unit.load_input(step), hidden, state, output);
    arrays.store(at, unit.is_cleared(step + 1) ? State<T>{} : state);
  });
}

// The product that follows adds to `arrays.h` what passes the weights.
template <class T>
__global__ void step_backward_kernel(const __grid_constant__ Recurrence layer, Arrays<T> arrays,
                                     std::int64_t step, std::int64_t running,
                                     const __grid_constant__ RecurrenceGradients gradients) {
  for_units<T>(layer, running, [&](const Unit<T>& unit, std::int64_t row, std::int64_t at) {
    State<T> grad = arrays.load(at);
    const PerGate<T> grads = unit.backward(step, unit.load_activations(step, gradients), grad, gradients);
    const bool is_cleared = unit.is_cleared(step);
    arrays.store(at, is_cleared ? State<T>{} : grad);
    unit.store_gates(arrays.gates, row, is_cleared ? PerGate<T>{} : grads);
  });
}

template <class T>
__global__ void end_kernel(const __grid_constant__ Recurrence layer, Arrays<T> arrays, void* h, void* c) {
  for_units<T>(layer, layer.batch.sequences, [&](const Unit<T>& unit, std::int64_t /*row*/, std::int64_t at) {
    unit.store_state(h, c, arrays.load(at));
  });
}

// A layer whose batch has its tables in device memory, but for `batch_sizes`, which only the host reads.
struct Uploaded {
  Uploaded(Tables& tables, const Recurrence& on_host) : layer(on_host) {
    RecurrentBatch& batch = layer.batch;
    if (batch.offsets == nullptr) return;
    table = tables.get({std::as_bytes(std::span(batch.offsets, batch.sequences + 1)),
                        std::as_bytes(std::span(batch.order, batch.sequences))});
    batch.offsets = table.part<std::int64_t>(0);
    batch.order = table.part<std::int64_t>(1);
  }

  Recurrence layer;
  DeviceTable table;
};

// The device memory of one pass, forward or backward.
template <class T>
class StepMemory {
 public:
  StepMemory(Stream& stream, const Recurrence& layer)
      : layer_(layer),
        h_(stream, units()),
        c_(stream, units()),
        gates_(stream, units() * gate_count(layer.cell)),
        weights_(stream, layer.direction_count * weight_count(layer)) {}

  Arrays<T> arrays() const { return {h_.data(), c_.data(), gates_.data(), weights_.data()}; }
  std::int64_t units() const { return unit_count(layer_, layer_.batch.sequences); }
  Grid first_grid() const { return grid_over(std::max(units(), weight_count(layer_))); }

  // gates = h @ weights^T
  Product forward_product(std::int64_t running) const {
    return {.dtype = layer_.dtype,
            .batch = layer_.direction_count,
            .rows = running,
            .columns = gate_width(),
            .depth = layer_.hidden,
            .a = by_slot(h_, layer_.hidden),
            .b = {weights_.data(), 1, layer_.hidden, weight_count(layer_)},
            .out = by_slot(gates_, gate_width())};
  }

  // h += gates @ weights
  Product backward_product(std::int64_t running) const {
    return {.dtype = layer_.dtype,
            .batch = layer_.direction_count,
            .rows = running,
            .columns = layer_.hidden,
            .depth = gate_width(),
            .a = by_slot(gates_, gate_width()),
            .b = {weights_.data(), layer_.hidden, 1, weight_count(layer_)},
            .out = by_slot(h_, layer_.hidden),
            .accumulate = true};
  }

 private:
  std::int64_t gate_width() const { return gate_count(layer_.cell) * layer_.hidden; }
  Matrix by_slot(const Scratch<T>& rows, std::int64_t width) const {
    return {rows.data(), width, 1, layer_.batch.sequences * width};
  }

  const Recurrence& layer_;
  Scratch<T> h_;
  Scratch<T> c_;
  Scratch<T> gates_;
  Scratch<T> weights_;
};

}  // namespace

bool CudaBackend::recurrence(const Recurrence& on_host, const RecurrenceResults& results) {
  if (on_host.proj_size > 0) return false;
  const Uploaded uploaded(tables_, on_host);
  const Recurrence& layer = uploaded.layer;
  if (run_persistent(stream_, layer, results)) return true;

  with_float_type(layer.dtype, [&]<class T>(T) {
    const StepMemory<T> memory(stream_, layer);
    launch(stream_, memory.first_grid(), begin_kernel<T>, layer, memory.arrays(), layer.initial_h,
           layer.initial_c, 0);
    for (std::int64_t step = 0; step < layer.batch.steps; ++step) {
      const std::int64_t running = layer.batch.running(step);
      matmul(memory.forward_product(running));
      launch(stream_, grid_over(unit_count(layer, running)), step_kernel<T>, layer, memory.arrays(), step,
             running, results.output);
    }
    launch(stream_, grid_over(memory.units()), end_kernel<T>, layer, memory.arrays(), results.final_h,
           results.final_c);
  });
  return true;
}

void CudaBackend::recurrence_backward(const Recurrence& on_host, const RecurrenceGradients& gradients) {
  const Uploaded uploaded(tables_, on_host);
  const Recurrence& layer = uploaded.layer;
  if (run_persistent(stream_, layer, gradients)) return;

  with_float_type(layer.dtype, [&]<class T>(T) {
    constexpr std::int64_t no_step = -1;
    const StepMemory<T> memory(stream_, layer);
    launch(stream_, memory.first_grid(), begin_kernel<T>, layer, memory.arrays(), gradients.results.final_h,
           gradients.results.final_c, no_step);
    for (std::int64_t step = layer.batch.steps - 1; step >= 0; --step) {
      const std::int64_t running = layer.batch.running(step);
      launch(stream_, grid_over(unit_count(layer, running)), step_backward_kernel<T>, layer, memory.arrays(),
             step, running, gradients);
      if (step > 0 || gradients.initial_h != nullptr) matmul(memory.backward_product(running));
    }
    if (gradients.initial_h == nullptr && gradients.initial_c == nullptr) return;
    launch(stream_, grid_over(memory.units()), end_kernel<T>, layer, memory.arrays(), gradients.initial_h,
           gradients.initial_c);
  });
}

}  // namespace weft::detail::cuda

// A recurrent layer on one sequence, without gradients. Each step waits for the last, so its time is that of
// its longest chain of dependent instructions. Here a vector of units goes from its sums to its next state
// without leaving the registers, and while it waits for its gates the processor starts on the sums of the
// next vector.
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/formulas.hpp"
#include "ops/cpu/vector/gemm.hpp"
#include "ops/cpu/vector/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

using formula::squash;

// The hidden state's part of each gate, for one vector of units. For each element of h, `panels` has a vector
// of weights for each gate. The biases follow in the same way.
template <int Gates, class T>
WEFT_INLINE std::array<Lanes<T>, Gates> gate_sums(const T* panels, const T* h, std::int64_t hidden) {
  constexpr int chains = Gates == 3 ? tile_vectors : 2;  // as many as the registers hold
  auto term = [&](int gate, std::int64_t k)
                  WEFT_INLINE_LAMBDA { return load(panels + (k * Gates + gate) * lane_count<T>); };
  std::array<std::array<Lanes<T>, Gates>, chains> sums;
  auto for_gates = [](const auto& body) WEFT_INLINE_LAMBDA {
#pragma GCC unroll 4
    for (int gate = 0; gate < Gates; ++gate) body(gate);
  };
  auto add_term = [&](int chain, std::int64_t k) WEFT_INLINE_LAMBDA {
    const Lanes<T> factor = h[k];
    for_gates([&](int gate) WEFT_INLINE_LAMBDA {
      sums[chain][gate] = mul_add(factor, term(gate, k), sums[chain][gate]);
    });
  };

#pragma GCC unroll 4
  for (int chain = 0; chain < chains; ++chain) {
    for_gates([&](int gate) WEFT_INLINE_LAMBDA { sums[chain][gate] = chain == 0 ? term(gate, hidden) : 0; });
  }
  std::int64_t k = 0;
  for (; k + chains <= hidden; k += chains) {
#pragma GCC unroll 4
    for (int chain = 0; chain < chains; ++chain) add_term(chain, k + chain);
  }
  for (; k < hidden; ++k) add_term(0, k);

  for_gates([&](int gate) WEFT_INLINE_LAMBDA {
    sums[0][gate] = sums[0][gate] + sums[1][gate];
    if constexpr (chains == 4) sums[0][gate] = sums[0][gate] + (sums[2][gate] + sums[3][gate]);
  });
  return sums[0];
}

template <class T>
void prepack_by_units(T* panels, const Recurrence& layer, const Recurrence::Direction& weights) {
  const std::int64_t hidden = layer.hidden;
  const std::int64_t gates = gate_count(layer.cell);
  const std::int64_t stride = gates * lane_count<T>;
  const auto* const matrix = static_cast<const T*>(weights.weight_hh);
  const auto* const bias = static_cast<const T*>(weights.bias_hh);
  for (const Part<T> part : Parts<T>{hidden}) {
    if (!part.is_whole()) std::fill_n(panels, hidden * stride, 0);
    for (std::int64_t gate = 0; gate < gates; ++gate) {
      T* const column = panels + gate * lane_count<T>;
      const Patch rows = patch_at(matrix + (gate * hidden + part.offset) * hidden, 1, hidden);
      kernels().copy(patch_at(column, stride, 1), rows, {hidden, std::min(part.count, lane_count<T>)});
      store(column + hidden * stride, bias != nullptr ? part.load(bias + gate * hidden) : 0);
    }
    panels += (hidden + 1) * stride;
  }
}

template <Cell Kind, class T>
[[gnu::noinline]] void run_direction(const Recurrence& layer, std::int64_t direction,
                                     const RecurrenceResults& results) {
  constexpr int gates = Kind == Cell::lstm ? 4 : 3;
  const std::int64_t hidden = layer.hidden;
  const std::int64_t room = round_up(hidden, lane_count<T>);
  const Scratch<T> memory((3 + gates * (hidden + 1)) * room);
  T* h = memory.data();
  T* next_h = h + room;
  T* const c = next_h + room;
  T* const panels = c + room;
  prepack_by_units(panels, layer, layer.directions[direction]);

  auto initial = [&](const void* state, Part<T> part) WEFT_INLINE_LAMBDA {
    return state != nullptr ? part.load(static_cast<const T*>(state) + direction * hidden) : Lanes<T>(0);
  };
  for (const Part<T> part : Parts<T>{hidden}) {
    store(h + part.offset, initial(layer.initial_h, part));
    store(c + part.offset, initial(layer.initial_c, part));
  }

  const bool fits_cache = gates * hidden * room * sizeof(T) <= 24 << 10;
  const std::int64_t steps = layer.batch.steps;
  const auto* const inputs = static_cast<const T*>(layer.directions[direction].gates);
  T* const outputs = static_cast<T*>(results.output) + direction * hidden;
  const std::int64_t output_stride = layer.direction_count * hidden;
  for (std::int64_t step = 0; step < steps; ++step, std::swap(h, next_h)) {
    const std::int64_t row = direction == 0 ? step : steps - 1 - step;
    // The last tanh waits until the next vector's gates are under way, so that the two chains overlap.
    Lanes<T> last_gate = 0;
    Lanes<T> unsquashed = 0;
    auto finish = [&](std::int64_t offset) WEFT_INLINE_LAMBDA {
      const Lanes<T> squashed = squash(unsquashed);
      const Lanes<T> next = Kind == Cell::lstm ? last_gate * squashed
                                               : formula::gru_hidden_state<Lanes<T>>({0, last_gate, squashed},
                                                                                     load(h + offset));
      store(next_h + offset, next);
      Part<T>{offset, hidden - offset}.store(outputs + row * output_stride, next);
    };
    // Every other step goes through the units backwards, and so begins with the weights that are in cache.
    const std::int64_t advance = step % 2 == 0 || fits_cache ? lane_count<T> : -lane_count<T>;
    const std::int64_t first = advance > 0 ? 0 : room - lane_count<T>;
    const std::int64_t last = room - lane_count<T> - first;
    for (std::int64_t offset = first; offset != last + advance; offset += advance) {
      const Part<T> part{offset, hidden - offset};
      auto input = [&](int gate)
                       WEFT_INLINE_LAMBDA { return part.load(inputs + (row * gates + gate) * hidden); };
      const auto sums = gate_sums<gates>(panels + part.offset * gates * (hidden + 1), h, hidden);
      if (offset != first) finish(offset - advance);
      if constexpr (Kind == Cell::lstm) {
        const auto opened = formula::lstm_gates<Lanes<T>>(
            {input(0) + sums[0], input(1) + sums[1], input(2) + sums[2], input(3) + sums[3]});
        last_gate = opened.output;
        unsquashed = formula::lstm_cell_state(opened, load(c + part.offset));
        store(c + part.offset, unsquashed);
      } else {
        const auto opened =
            formula::gru_open_gates<Lanes<T>>({input(0), input(1), input(2)}, {sums[0], sums[1], sums[2]});
        last_gate = opened.update;
        unsquashed = opened.candidate;
      }
    }
    finish(last);
  }

  std::copy_n(h, hidden, static_cast<T*>(results.final_h) + direction * hidden);
  if (Kind == Cell::lstm) std::copy_n(c, hidden, static_cast<T*>(results.final_c) + direction * hidden);
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool is_lone_sequence(const Recurrence& layer) {
  const bool is_plain = gate_count(layer.cell) > 1 && layer.proj_size == 0 && layer.reset == nullptr;
  const bool is_training = layer.directions[0].previous != nullptr;
  // A single step would not repay packing the weights, and large ones are better shared among threads.
  const bool suits =
      layer.batch.steps > 1 && task_count(gate_count(layer.cell) * layer.hidden * layer.hidden / 3) == 1;
  return layer.batch.sequences == 1 && is_plain && !is_training && suits;
}

void run_lone_sequence(const Recurrence& layer, const RecurrenceResults& results) {
  const std::int64_t work = layer.batch.steps * layer.hidden * (layer.hidden / 2 + 16);
  parallel_for(layer.direction_count, work, [&](Range directions) {
    const FlushSubnormals flush;
    with_float_type(layer.dtype, [&]<class T>(T) {
      const auto run = layer.cell == Cell::lstm ? run_direction<Cell::lstm, T> : run_direction<Cell::gru, T>;
      for (std::int64_t direction = directions.begin; direction < directions.end; ++direction) {
        run(layer, direction, results);
      }
    });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET

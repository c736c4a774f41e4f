// A persistent RNN: a recurrent layer's whole time loop in one launch. A group of blocks takes a few
// sequences through all their steps. Each member owns some of the hidden units, and keeps their weights in
// its shared memory; each of its threads holds the state of one unit in one sequence. At a barrier in each
// step the members exchange what the weights are multiplied by: the hidden states forward, and the gates'
// gradients backward.
#include "cuda/src/barrier.cuh"
#include "cuda/src/units.cuh"

#include <optional>

namespace weft::detail::cuda {
namespace {

constexpr int most_threads = 512;

// A thread multiplies four sequences by four columns of the weights.
constexpr int quad = 4;

template <class T>
struct alignas(16) Quad {
  std::array<T, quad> at;
};

// How a layer is shared out. In each step, each block computes [slots, depth] @ [depth, 4 * quads].
struct Split {
  int groups;   // for each direction
  int members;  // of a group
  int units;    // of a member
  int slots;    // the sequences that a group runs at a time, a multiple of four
  int depth;
  int quads;
  int parts;  // of the depth, which different threads sum

  constexpr int tasks() const { return slots / quad * parts * quads; }
  constexpr int message_size() const { return depth * slots; }
  constexpr std::size_t shared_elements() const {
    return static_cast<std::size_t>(depth + slots * parts) * quads * quad + message_size();
  }
};

// A block's part in its group.
template <class T>
class Member {
 public:
  // `mailboxes` holds two messages for each group.
  __device__ Member(const Recurrence& layer, const Split& split, T* mailboxes, unsigned* counters)
      : layer_(layer),
        split_(split),
        group_(static_cast<int>(blockIdx.x) / split.members),
        rank_(static_cast<int>(blockIdx.x) % split.members),
        own_slot_(static_cast<int>(threadIdx.x) / split.units),
        own_unit_(static_cast<int>(threadIdx.x) % split.units),
        weights_(shared<Quad<T>>()),
        partials_(weights_ + split.depth * split.quads),
        message_(partials_ + split.slots * split.parts * split.quads),
        mailboxes_(mailboxes + std::int64_t{2} * group_ * split.message_size()),
        counter_(counters[group_]) {}

  // The first slot of each sub-batch that this group runs.
  __device__ Steps sub_batches() const {
    return {std::int64_t{group_ % split_.groups} * split_.slots, std::int64_t{split_.groups} * split_.slots,
            layer_.batch.sequences};
  }
  __device__ Unit<T> unit(std::int64_t first_slot) const {
    return {layer_, direction(), first_slot + own_slot_,
            has_unit() ? first_unit() + own_unit_ : layer_.hidden};
  }

  // Forward, the columns are the gates of this member's units; backward, they are its units.
  __device__ void load_weights(bool is_forward) const {
    const T* all = static_cast<const T*>(layer_.directions[direction()].weight_hh);
    const std::int64_t hidden = layer_.hidden;
    const int gates = is_forward ? static_cast<int>(gate_count(layer_.cell)) : 1;
    for (int i = static_cast<int>(threadIdx.x); i < split_.depth * split_.quads; i += blockDim.x) {
      // Neighbouring threads read neighbouring weights.
      const int k = is_forward ? i % split_.depth : i / split_.quads;
      const int q = is_forward ? i / split_.depth : i % split_.quads;
      Quad<T> four{};
      for (int j = 0; j < quad; ++j) {
        const int gate = (q * quad + j) / split_.units;
        const int unit = first_unit() + (q * quad + j) % split_.units;
        if (gate >= gates || unit >= hidden) continue;
        four.at[j] = all[is_forward ? (gate * hidden + unit) * hidden + k : k * hidden + unit];
      }
      weights_[k * split_.quads + q] = four;
    }
  }

  // Gives the group this thread's first `count` values, and multiplies those of all members by the weights.
  __device__ void multiply(const PerGate<T>& values, int count) {
    T* mailbox = mailboxes_ + turn_ * split_.message_size();
    T* outbox = split_.members > 1 ? mailbox : reinterpret_cast<T*>(message_);
    for (int i = 0; i < max_gates; ++i) {
      if (i >= count || !has_unit()) continue;
      outbox[(i * layer_.hidden + first_unit() + own_unit_) * split_.slots + own_slot_] = values[i];
    }
    if (split_.members > 1) {
      wait_for_all(counter_, rank_, split_.members);
      fetch(mailbox);
      // A quick member may write its next message while others still read this one, but not the one after.
      turn_ = 1 - turn_;
    }
    __syncthreads();
    if (static_cast<int>(threadIdx.x) < split_.tasks()) multiply_part();
    __syncthreads();
  }

  // Of the last product, for this thread's unit. Backward has only gate 0.
  __device__ T result(int gate) const {
    const int columns = split_.quads * quad;
    const T* first = reinterpret_cast<T*>(partials_) + own_slot_ * split_.parts * columns;
    T sum = 0;
    for (int part = 0; part < split_.parts; ++part) {
      sum += first[part * columns + gate * split_.units + own_unit_];
    }
    return sum;
  }

 private:
  __device__ int direction() const { return group_ / split_.groups; }
  __device__ int first_unit() const { return rank_ * split_.units; }
  __device__ bool has_unit() const {
    return own_slot_ < split_.slots && first_unit() + own_unit_ < layer_.hidden;
  }

  // In pieces of 16 bytes, several of which are in flight at a time.
  __device__ void fetch(const T* mailbox) const {
    constexpr int at_once = 4;
    const int count = split_.message_size() / static_cast<int>(sizeof(int4) / sizeof(T));
    const int threads = static_cast<int>(blockDim.x);
    for (int first = static_cast<int>(threadIdx.x); first < count; first += at_once * threads) {
      std::array<int4, at_once> pieces{};
      for (int i = 0, at = first; i < at_once; ++i, at += threads) {
        if (at < count) pieces[i] = __ldcg(reinterpret_cast<const int4*>(mailbox) + at);
      }
      for (int i = 0, at = first; i < at_once; ++i, at += threads) {
        if (at < count) reinterpret_cast<int4*>(message_)[at] = pieces[i];
      }
    }
  }

  __device__ void multiply_part() const {
    const int task = static_cast<int>(threadIdx.x);
    const int q = task % split_.quads;
    const int part = task / split_.quads % split_.parts;
    const int slot_quad = task / (split_.quads * split_.parts);
    std::array<Quad<T>, quad> sums{};
    // The compiler unrolls a counted loop, which keeps several loads in flight.
    const int terms = (split_.depth - part + split_.parts - 1) / split_.parts;
    for (int term = 0; term < terms; ++term) {
      const int k = part + term * split_.parts;
      const Quad<T> factors = message_[k * (split_.slots / quad) + slot_quad];
      const Quad<T> weights = weights_[k * split_.quads + q];
      for (int i = 0; i < quad; ++i) {
        for (int j = 0; j < quad; ++j) sums[i].at[j] += factors.at[i] * weights.at[j];
      }
    }
    for (int i = 0; i < quad; ++i) {
      partials_[((slot_quad * quad + i) * split_.parts + part) * split_.quads + q] = sums[i];
    }
  }

  const Recurrence& layer_;
  const Split& split_;
  int group_;
  int rank_;
  int own_slot_;
  int own_unit_;
  Quad<T>* weights_;   // [depth, quads]
  Quad<T>* partials_;  // [slots, parts, quads]
  Quad<T>* message_;   // [depth, slots / 4]
  T* mailboxes_;
  unsigned& counter_;
  int turn_ = 0;
};

template <class T>
__global__ void __launch_bounds__(most_threads, 1)
    persistent_kernel(const __grid_constant__ Recurrence layer, const __grid_constant__ Split split,
                      T* mailboxes, unsigned* counters, RecurrenceResults results) {
  Member<T> member(layer, split, mailboxes, counters);
  member.load_weights(true);
  for (const std::int64_t first_slot : member.sub_batches()) {
    const Unit<T> unit = member.unit(first_slot);
    const PerGate<T> bias = unit.load_bias();
    State<T> state = unit.load_state(layer.initial_h, layer.initial_c);
    for (const std::int64_t step : Steps{0, 1, layer.batch.length(first_slot)}) {
      if (unit.is_cleared(step)) state = {};
      const PerGate<T> input = unit.load_input(step);
      member.multiply({state.h}, 1);
      if (!unit.has(step)) continue;
      const PerGate<T> hidden = unit.per_gate([&](int gate) { return member.result(gate) + bias[gate]; });
      unit.forward(step, input, hidden, state, results.output);
    }
    unit.store_state(results.final_h, results.final_c, state);
  }
}

template <class T>
__global__ void __launch_bounds__(most_threads, 1)
    persistent_backward_kernel(const __grid_constant__ Recurrence layer, const __grid_constant__ Split split,
                               T* mailboxes, unsigned* counters,
                               const __grid_constant__ RecurrenceGradients gradients) {
  Member<T> member(layer, split, mailboxes, counters);
  member.load_weights(false);
  for (const std::int64_t first_slot : member.sub_batches()) {
    const Unit<T> unit = member.unit(first_slot);
    State<T> grad = unit.load_state(gradients.results.final_h, gradients.results.final_c);
    const std::int64_t last = layer.batch.length(first_slot) - 1;
    Activations<T> kept = unit.load_activations(last, gradients);
    for (std::int64_t step = last; step >= 0; --step) {
      const PerGate<T> grads = unit.has(step) ? unit.backward(step, kept, grad, gradients) : PerGate<T>{};
      kept = unit.load_activations(step - 1, gradients);
      if (step > 0 || gradients.initial_h != nullptr) {
        member.multiply(grads, static_cast<int>(gate_count(layer.cell)));
        if (unit.has(step)) grad.h += member.result(0);
      }
      if (unit.is_cleared(step)) grad = {};
    }
    unit.store_state(gradients.initial_h, gradients.initial_c, grad);
  }
}

// Microseconds for a time step, from a prototype of both designs on an H200.
double time_persistent(const Recurrence& layer, const Split& split) {
  const std::int64_t rounds = divide_up(layer.batch.sequences, std::int64_t{split.groups} * split.slots);
  const double barrier = split.members == 1 ? 0 : 1.1 + split.message_size() / 16e3;
  const double multiplying = split.message_size() * (split.quads * quad / 100e3);
  return static_cast<double>(rounds) * (0.7 + barrier + multiplying);
}

double time_by_steps(const Recurrence& layer, int multiprocessors) {
  const std::int64_t weights = layer.direction_count * gate_count(layer.cell) * layer.hidden * layer.hidden;
  return 12 + static_cast<double>(layer.batch.sequences) * static_cast<double>(weights) /
                  (multiprocessors * 160e3);
}

// The quickest split with at most one block on each multiprocessor, if one fits and beats the steps.
template <class T>
std::optional<Split> best_split(const Stream& stream, const Recurrence& layer, bool is_forward) {
  const int blocks = stream.multiprocessors() / static_cast<int>(layer.direction_count);
  if (layer.batch.sequences == 0 || layer.hidden == 0 || layer.hidden > stream.max_shared_bytes()) return {};
  const int hidden = static_cast<int>(layer.hidden);
  const int gates = static_cast<int>(gate_count(layer.cell));

  std::optional<Split> best;
  double best_time = time_by_steps(layer, stream.multiprocessors());
  for (int most_members = 1; most_members <= blocks; most_members *= 2) {
    Split split{};
    split.units = divide_up(hidden, most_members);
    split.members = divide_up(hidden, split.units);
    split.depth = is_forward ? hidden : gates * hidden;
    split.quads = divide_up(is_forward ? gates * split.units : split.units, quad);
    for (split.slots = quad; split.slots * split.units <= most_threads; split.slots *= 2) {
      const std::int64_t sub_batches = divide_up(layer.batch.sequences, split.slots);
      split.groups = static_cast<int>(std::min<std::int64_t>(sub_batches, blocks / split.members));
      split.parts =
          std::min<int>(block_threads / (split.slots / quad * split.quads), divide_up(split.depth, 8));
      if (split.shared_elements() > stream.max_shared_bytes() / sizeof(T)) break;
      if (const double time = time_persistent(layer, split); time < best_time) {
        best = split;
        best_time = time;
      }
    }
  }
  return best;
}

template <class T, class Arrays>
bool launch_persistent(Stream& stream, const Recurrence& layer, const Arrays& arrays,
                       void (*kernel)(Recurrence, Split, T*, unsigned*, Arrays)) {
  const std::optional<Split> split = best_split<T>(stream, layer, std::same_as<Arrays, RecurrenceResults>);
  if (!split) return false;
  const std::int64_t groups = layer.direction_count * split->groups;
  const int threads = std::max(split->tasks(), split->slots * split->units);
  const Grid grid{.blocks = groups * split->members,
                  .threads = static_cast<int>(divide_up(threads, warp_threads)) * warp_threads,
                  .shared_bytes = split->shared_elements() * sizeof(T)};
  const Scratch<T> mailboxes(stream, 2 * groups * split->message_size());
  return launch_cooperative(stream, grid, kernel, layer, *split, mailboxes.data(), stream.counters(), arrays);
}

}  // namespace

bool run_persistent(Stream& stream, const Recurrence& layer, const RecurrenceResults& results) {
  return with_float_type(layer.dtype, [&]<class T>(T) {
    return launch_persistent(stream, layer, results, persistent_kernel<T>);
  });
}

bool run_persistent(Stream& stream, const Recurrence& layer, const RecurrenceGradients& gradients) {
  return with_float_type(layer.dtype, [&]<class T>(T) {
    return launch_persistent(stream, layer, gradients, persistent_backward_kernel<T>);
  });
}

}  // namespace weft::detail::cuda

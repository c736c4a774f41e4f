#include "ops/src/scan/large_states.hpp"

#include <weft/cpu.hpp>

#include <bit>
#include <cstring>

namespace weft::detail::loops {
namespace {

// With less in a row, a kernel's fixed cost counts for more than the cache does.
constexpr std::int64_t least_large_row_bytes = 4 << 10;

// A step's large buffers may take this much. The backward pass needs a few times as much, and all of that
// should fit a core's second-level cache.
constexpr std::int64_t cache_bytes = 128 << 10;

// The bytes of the largest operand that all rows share.
std::int64_t weight_bytes_of(const KernelCall& call) {
  if (call.growing_axes == 0 || (call.name != "product" && call.name != "convolution")) return 0;
  std::int64_t largest = 0;
  for (const View& view : call.views) {
    if (view.data == nullptr || runs_along(view, std::countr_zero(call.growing_axes))) continue;
    largest = std::max(largest, bytes_of(view));
  }
  return largest;
}

// Which calls of a trace write each buffer, and whether running them again gives it back.
class Writers {
 public:
  explicit Writers(const Trace& trace) : trace_(trace), calls_(trace.buffers.size()) {
    for (std::size_t k = 0; k < trace.in_loop.size(); ++k) {
      for (const KernelCall::Binding& binding : trace.in_loop[k].bindings) {
        if (binding.view < trace.in_loop[k].outputs) calls_[binding.buffer].push_back(k);
      }
    }
  }

  const std::vector<std::size_t>& of(BufferId id) const { return calls_[id]; }

  bool can_recompute(BufferId id) const {
    return !of(id).empty() && std::ranges::all_of(of(id), [&](std::size_t k) { return can_repeat(k, id); });
  }

 private:
  bool can_repeat(std::size_t k, BufferId written) const {
    const KernelCall& call = trace_.in_loop[k];
    // A gather's view shows only its table's first slice, so `copy_captured` could not copy a captured table.
    if (call.name == "gather" && call.buffers[2] == no_buffer) return false;
    if (call.name == "convolution" || weight_bytes_of(call) > trace_.buffers[written].row_bytes) return false;
    return std::ranges::all_of(call.bindings, [&](const KernelCall::Binding& binding) {
      if (binding.buffer == no_buffer || binding.buffer == written || of(binding.buffer).empty()) return true;
      return binding.view < call.outputs ? of(binding.buffer).size() == 1 : of(binding.buffer).back() < k;
    });
  }

  const Trace& trace_;
  std::vector<std::vector<std::size_t>> calls_;
};

}  // namespace

// Where a weight is far larger than a row, reading it is what costs, and all rows should share each read.
StepSizes::StepSizes(const Recording& step) {
  for (const KernelCall& call : step.calls) weight_bytes = std::max(weight_bytes, weight_bytes_of(call));
  large_row_bytes = std::max(least_large_row_bytes, weight_bytes / Trace::rows_worth_a_weight);
}

std::int64_t rows_that_fit_cache(const Trace& trace, const StepSizes& sizes) {
  std::int64_t row_bytes = 0;
  for (const Buffer& buffer : trace.buffers) {
    if (buffer.kind == Buffer::Kind::per_row && buffer.row_bytes >= sizes.large_row_bytes) {
      row_bytes += buffer.row_bytes;
    }
  }
  if (row_bytes == 0) return INT64_MAX;
  return std::max<std::int64_t>(1, std::max(cache_bytes, 4 * sizes.weight_bytes) / row_bytes);
}

Recomputation::Recomputation(Trace& trace, const std::vector<Carry>& all_states, const Recording& derivative,
                             const StepSizes& sizes)
    : is_read_(trace.buffers.size()) {
  std::vector<BufferId> needed;
  for (const KernelCall& call : derivative.calls) {
    for (const BufferId id : call.buffers) {
      if (id >= derivative.inherited || is_read_[id]) continue;
      is_read_[id] = true;
      needed.push_back(id);
    }
  }

  const Writers writers(trace);
  std::vector<bool> is_repeated(trace.in_loop.size());
  while (!needed.empty()) {
    const BufferId id = needed.back();
    needed.pop_back();
    Buffer& buffer = trace.buffers[id];
    if (buffer.kind != Buffer::Kind::per_row || buffer.home != Home::step || buffer.is_recomputed) continue;

    const auto state = std::ranges::find(all_states, id, &Carry::in);
    const BufferId source = state != all_states.end() ? state->out : id;
    const bool is_carried_twice = source != id && std::ranges::count(all_states, source, &Carry::out) > 1;
    if (buffer.row_bytes < sizes.large_row_bytes || is_carried_twice || !writers.can_recompute(source)) {
      buffer.home = Home::token;
      continue;
    }
    buffer.is_recomputed = true;
    if (source != id) {
      states.push_back(*state);
      needed.push_back(source);
    }
    for (const std::size_t k : writers.of(id)) {
      is_repeated[k] = true;
      for (const KernelCall::Binding& binding : trace.in_loop[k].bindings) {
        if (binding.buffer != no_buffer && binding.view >= trace.in_loop[k].outputs) {
          needed.push_back(binding.buffer);
        }
      }
    }
  }

  for (BufferId id = 0; id < is_read_.size(); ++id) {
    const bool is_state =
        std::ranges::any_of(states, [&](Carry state) { return state.in == id || state.out == id; });
    if (is_read_[id] && trace.buffers[id].is_recomputed && !is_state) read.push_back(id);
  }
  for (std::size_t k = 0; k < is_repeated.size(); ++k) {
    if (is_repeated[k]) copy_captured(calls.emplace_back(trace.in_loop[k]));
  }
}

// By the backward pass, a captured tensor that no derivative saves may have changed, or be gone.
void Recomputation::copy_captured(KernelCall& call) {
  for (std::size_t i = 0; i < call.views.size(); ++i) {
    View& view = call.views[i];
    if (view.data == nullptr || view.immediate || call.buffers[i] != no_buffer) continue;
    std::int64_t lowest = 0;
    std::int64_t highest = 0;
    for (std::int64_t dim = 0; dim < view.shape.size(); ++dim) {
      lowest += (view.shape[dim] - 1) * std::min<std::int64_t>(view.strides[dim], 0);
      highest += (view.shape[dim] - 1) * std::max<std::int64_t>(view.strides[dim], 0);
    }
    const std::int64_t below = lowest * element_size(view.dtype);
    copies_.push_back(
        uploaded(view.as<std::byte>() + below, {highest - lowest + 1}, view.dtype, cpu_device()));
    view.data = view_of(copies_.back()).as<std::byte>() - below;
  }
}

}  // namespace weft::detail::loops

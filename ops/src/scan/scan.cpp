#include <weft/cpu.hpp>

#include "engine/src/tensor/op.hpp"
#include "ops/src/scan/plain_scans.hpp"
#include "ops/src/scan/scans.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft {

using namespace detail;

namespace {

// Making a trace takes about as long as two steps.
constexpr std::int64_t fewest_traced_steps = 3;

// The fixed cost of a step is that of this many elements of state.
constexpr std::int64_t elements_worth_a_step = 128;

constinit thread_local bool ignores_parallel = false;

}  // namespace

PlainScans::PlainScans() : previous_(std::exchange(ignores_parallel, true)) {}
PlainScans::~PlainScans() { ignores_parallel = previous_; }

ScanResult scan(const ScanFunction& step, const PackedSequence& input,
                const std::vector<Tensor>& initial_state, const ScanOptions& options) {
  const Op op("scan");
  check(static_cast<bool>(step), "expected a step, but got an empty function");
  const SequenceLayout& layout = input.layout();
  std::int64_t state_size = 1;
  for (std::size_t i = 0; i < initial_state.size(); ++i) {
    const Tensor& state = initial_state[i];
    check_same_device(input.data(), state);
    check(state.dim() > 0 && state.size(0) == layout.size(),
          "expected initial state {} of shape [{}, ...], with a row for each sequence, but got {}", i,
          layout.size(), state.shape());
    state_size += with_size(state.shape(), 0, 1).numel();
  }

  const Device device = input.data().device();
  const LayoutTable order = options.reverse ? LayoutTable::reverse_loop : LayoutTable::loop;
  loops::ScanInputs inputs{input, initial_state, table_on(device, layout, order)};
  const bool has_threads = options.parallel && !ignores_parallel && device == cpu_device();
  const loops::Runs runs =
      loops::runs_for(layout, has_threads ? num_threads() : 1, 1 + elements_worth_a_step / state_size);

  if (has_threads && layout.max_length() >= fewest_traced_steps) {
    inputs.seeds = next_random_stream();
    if (std::optional<ScanResult> result = loops::traced_scan(step, inputs, runs)) return std::move(*result);
  }
  return loops::eager_scan(step, inputs, loops::runs_for(layout, 1, 1));
}

}  // namespace weft

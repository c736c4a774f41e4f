// `scan` has two ways: the plain loop, which defines it, and the trace. Both begin with a real first step, so
// that most steps which cannot be traced are never called on anything else.
#include <weft/cpu.hpp>

#include "ops/src/scan/traced_step.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/tensor/loop_products.hpp"

namespace weft {

using namespace detail;

namespace {

// Making a trace takes about as long as this many steps.
constexpr std::int64_t fewest_traced_steps = 3;

loops::ScanInputs checked_inputs(const std::vector<PackedSequence>& inputs, const std::vector<Tensor>& state,
                                 bool reverse) {
  check(!inputs.empty(), "expected at least one packed input, but got none");
  const SequenceLayout& layout = inputs[0].layout();
  const Tensor& first = inputs[0].data();
  std::vector<Tensor> tokens;
  for (const PackedSequence& input : inputs) {
    check(input.layout() == layout, "expected input {} to have the lengths of input 0, but it has others",
          tokens.size());
    check_same_device(first, tokens.emplace_back(input.data()));
  }
  for (std::size_t i = 0; i < state.size(); ++i) {
    check_same_device(first, state[i]);
    check(state[i].dim() > 0 && state[i].size(0) == layout.size(),
          "expected initial state {} of shape [{}, ...], with a row for each sequence, but got {}", i,
          layout.size(), state[i].shape());
  }
  const LayoutTable order = reverse ? LayoutTable::reverse_loop : LayoutTable::loop;
  return {layout, std::move(tokens), state, table_on(first.device(), layout, order)};
}

// Null where a trace is worth trying.
const char* reason_not_to_trace(const loops::ScanInputs& inputs, const ScanOptions& options) {
  auto is_empty = [](const Tensor& x) { return x.numel() == 0; };
  if (!options.parallel || this_thread.plain_scans) return ".parallel is off";
  if (inputs.numbers.device() != cpu_device()) return "the input is not on the CPU";
  if (this_thread.detect_anomaly) return "DetectAnomaly is on";
  if (inputs.layout.max_length() < fewest_traced_steps) return "there are too few time steps";
  if (std::ranges::any_of(inputs.tokens, is_empty) || std::ranges::any_of(inputs.state, is_empty)) {
    return "an input has no elements";
  }
  return nullptr;
}

ScanResult untraced(loops::PlainLoop& loop, std::string_view reason) {
  if (this_thread.timings != nullptr) add_profiler_note(fmt::format("scan: not traced: {}", reason));
  return loop.finish();
}

}  // namespace

ScanResult detail::scan_several(const MultiScanFunction& step, const std::vector<PackedSequence>& packed,
                                const std::vector<Tensor>& initial_state, const ScanOptions& options) {
  const Op op("scan");
  end_any_trace("runs a time loop of its own");
  check(static_cast<bool>(step), "expected a step, but got an empty function");
  const loops::ScanInputs inputs = checked_inputs(packed, initial_state, options.reverse);
  const WeightCache::Scope weights;
  std::optional<loops::PlainLoop> loop(std::in_place, step, inputs);
  if (const char* reason = reason_not_to_trace(inputs, options)) return untraced(*loop, reason);

  loops::Recording first(loop->tokens()[0].size(0));
  record_first_step(*loop, first);
  if (!first.obstacle.empty()) return untraced(*loop, first.obstacle);
  std::shared_ptr<loops::TracedStep> traced;
  try {
    traced = std::make_shared<loops::TracedStep>(step, inputs, first);
  } catch (const loops::Untraceable& obstacle) {
    return untraced(*loop, obstacle.reason);
  }
  loop.reset();
  if (this_thread.timings != nullptr) add_profiler_note("scan: traced");
  return traced_scan(traced, inputs, first);
}

ScanResult scan(const ScanFunction& step, const PackedSequence& input,
                const std::vector<Tensor>& initial_state, const ScanOptions& options) {
  MultiScanFunction of_one;
  if (step) {
    of_one = [&](const loops::Tensors& tokens, const loops::Tensors& state) {
      return step(tokens[0], state);
    };
  }
  return scan_several(of_one, {input}, initial_state, options);
}

}  // namespace weft

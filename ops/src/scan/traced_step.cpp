#include "ops/src/scan/traced_step.hpp"

#include "ops/src/scan/merge_calls.hpp"

namespace weft::detail::loops {
namespace {

// Primes, as few other dims are multiples of them.
constexpr std::int64_t dummy_rows = 11;
constexpr std::int64_t other_dummy_rows = 13;

std::optional<Caller> first_difference(const RecordedStep& a, const RecordedStep& b) {
  const std::optional<Caller> difference = first_difference(a.recording, b.recording);
  if (difference || !a.derivative || !b.derivative) return difference;
  return first_difference(a.derivative->recording, b.derivative->recording);
}

// Calls the step again on dummy rows, to see whether `recorded` can stand for all of its calls.
class Examination {
 public:
  Examination(const MultiScanFunction& step, const ScanInputs& inputs, RecordedStep& recorded)
      : step_(step), inputs_(inputs), recorded_(recorded) {}

  // Why it cannot, or an empty string.
  std::string obstacle(const Recording& first) {
    const std::optional<Caller> difference = find_difference(first);
    if (difference) {
      check_repeats(recorded_);
      for (const RecordedStep& probe : probes_) check_repeats(probe);
    }
    if (keeps_tensors()) return "the step keeps a tensor";
    if (!recorded_.obstacle().empty()) return recorded_.obstacle();
    for (const RecordedStep& probe : probes_) {
      if (!probe.obstacle().empty()) return probe.obstacle();
    }
    return difference ? difference->that("depends on the number of rows, or differs at the first call") : "";
  }

 private:
  RecordedStep& probe(std::int64_t rows, StepNumber which = StepNumber::any) {
    return probes_.emplace_back(step_, inputs_, rows, which);
  }

  std::optional<Caller> find_difference(const Recording& first) {
    Recording& recording = recorded_.recording;
    const bool is_like_first = !first_difference(recording, first);
    if (is_like_first && first.rows != recording.rows && !recorded_.has_custom_derivative) {
      mark_growing_axes(recording, first);
    } else if (auto difference = compare_with_other_rows()) {
      return difference;
    }

    // Ops take shortcuts on a single row, or without gradients, which do not tell against the step.
    if (!is_like_first) {
      if (auto difference = first_other_op(recording, first)) return difference;
      if (auto difference = first_difference(first, probe(first.rows, StepNumber::first).recording)) {
        return difference;
      }
    }
    // The first step has the most rows and the last the fewest, so a branch on their number shows in one.
    return first_other_op(recording, probe(inputs_.layout.batch_sizes().back()).recording);
  }

  std::optional<Caller> compare_with_other_rows() {
    RecordedStep& other = probe(other_dummy_rows);
    if (other.has_custom_derivative) other.differentiate(inputs_.state);
    if (auto difference = first_difference(recorded_, other)) return difference;
    mark_growing_axes(recorded_.recording, other.recording);
    if (recorded_.derivative && other.derivative) {
      mark_growing_axes(recorded_.derivative->recording, other.derivative->recording);
    }
    return std::nullopt;
  }

  // The plain loop can go on only if the calls on dummy rows have left the step as they found it.
  void check_repeats(const RecordedStep& earlier) const {
    RecordedStep again(step_, inputs_, earlier.recording.rows, earlier.step_number);
    if (earlier.derivative) again.differentiate(inputs_.state);
    if (const std::optional<Caller> difference = first_difference(earlier, again)) {
      refuse(
          "expected a step that does the same at each call, but {}; leave .parallel off for a step that "
          "counts its calls or changes anything outside itself",
          difference->that("differs between two"));
    }
  }

  // Whether the step stores a tensor outside itself. If it assigns to a variable, the plain loop can go on,
  // and overwrites the dummy there. If it appends to a list, the dummies would stay, so that is refused.
  bool keeps_tensors() {
    const RecordedStep::Leftovers later = probes_.back().drop_graph();
    if (later.kept == 0) return false;
    const RecordedStep::Leftovers earlier = recorded_.drop_graph();
    check(later.kept <= later.replaced || earlier.kept <= earlier.replaced,
          "expected a step that keeps no tensors, but it collects them; leave .parallel off for such a step");
    return true;
  }

  const MultiScanFunction& step_;
  const ScanInputs& inputs_;
  RecordedStep& recorded_;
  std::list<RecordedStep> probes_;
};

// Throws `Untraceable`.
const Recording& examined(const MultiScanFunction& step, const ScanInputs& inputs, RecordedStep& recorded,
                          const Recording& first) {
  recorded.differentiate(inputs.state);
  std::string obstacle = Examination(step, inputs, recorded).obstacle(first);
  if (!obstacle.empty()) throw Untraceable{std::move(obstacle)};
  return recorded.recording;
}

Trace trace_of_step(RecordedStep& step, const StepSizes& sizes) {
  merge_products(step.recording, sizes.large_row_bytes,
                 step.derivative ? &step.derivative->recording : nullptr);
  return {step.recording, step.outputs.size(), sizes.large_row_bytes};
}

}  // namespace

TracedStep::TracedStep(const MultiScanFunction& step, const ScanInputs& inputs, const Recording& first)
    : recorded(step, inputs, dummy_rows, StepNumber::any),
      sizes(examined(step, inputs, recorded, first)),
      trace(trace_of_step(recorded, sizes)) {
  std::vector<Carry> states;
  for (std::size_t i = 1; i < trace.results.size(); ++i) {
    const Carry state = states.emplace_back(Carry{recorded.token_inputs + i - 1, trace.results[i]});
    if (state.in == state.out) trace.buffers[state.in].home = Home::sequence;
  }
  if (!recorded.derivative) return;
  recomputation = Recomputation(trace, states, recorded.derivative->recording, sizes);
  first_trace_.emplace(trace_of(*recorded.derivative));
}

// A custom backward function may read variables that have changed since the forward pass, so it is always
// recorded anew.
std::optional<Trace> TracedStep::take_derivative(const std::vector<bool>& has_gradient) {
  if (is_taken_.exchange(true)) return std::nullopt;
  const bool still_holds =
      !recorded.has_custom_derivative && recorded.derivative->has_gradient == has_gradient &&
      std::ranges::none_of(recorded.recording.saved_captures, &Recording::Capture::has_changed);
  return still_holds ? std::move(first_trace_) : std::nullopt;
}

Trace TracedStep::trace_of(RecordedDerivative& derivative) const {
  Recording& recording = derivative.recording;
  if (!recording.obstacle.empty()) throw Untraceable{recording.obstacle};
  if (recorded.has_custom_derivative) require_linear(recording);
  for (const KernelCall& call : recording.calls) {
    if (!std::ranges::all_of(call.buffers, [&](BufferId id) { return recomputation.provides(id); })) {
      call.refuse("reads a tensor that it did not read before");
    }
  }
  merge_products(recording, sizes.large_row_bytes);
  merge_parts(recording);
  return {recording, recorded.row_inputs(), sizes.large_row_bytes, &trace};
}

}  // namespace weft::detail::loops

// Finds out whether one recorded call of a step can stand for all.
#pragma once

#include "ops/src/scan/large_states.hpp"
#include "ops/src/scan/recorded_step.hpp"

#include <atomic>

namespace weft::detail::loops {

class TracedStep {
 public:
  // `first` is the recording of the step's first call, on real rows. The step is called again, on dummy rows.
  // Throws `Untraceable` where the plain loop can go on as if it had not been, and refuses where it cannot.
  TracedStep(const MultiScanFunction& step, const ScanInputs& inputs, const Recording& first);

  // Throws `Untraceable`.
  Trace trace_of(RecordedDerivative& derivative) const;

  // The trace of `recorded.derivative`, if that is right for this backward pass. It serves only one.
  std::optional<Trace> take_derivative(const std::vector<bool>& has_gradient);

  RecordedStep recorded;
  const StepSizes sizes;
  Trace trace;
  Recomputation recomputation;

 private:
  std::optional<Trace> first_trace_;
  std::atomic<bool> is_taken_ = false;
};

// Repeats the step's kernel calls for every time step, and makes one node of the whole loop. `first` is the
// recording of the step's first call.
ScanResult traced_scan(const std::shared_ptr<TracedStep>& step, const ScanInputs& inputs,
                       const Recording& first);

}  // namespace weft::detail::loops

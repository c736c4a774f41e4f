// Finds out whether one recorded call of a step can stand for all.
#pragma once

#include "ops/src/scan/recorded_step.hpp"
#include "ops/src/scan/trace.hpp"

namespace weft::detail::loops {

struct TracedStep {
  TracedStep(const MultiScanFunction& step, const ScanInputs& inputs);

  RecordedStep recorded;
  std::optional<Trace> trace;
};

// `first` is the recording of the step's first call, on real rows. The step is called again, on dummy rows.
// Throws `Untraceable` where the plain loop can go on as if it had not been, and refuses where it cannot.
std::unique_ptr<TracedStep> trace_step(const MultiScanFunction& step, const ScanInputs& inputs,
                                       const Recording& first);

// Throws `Untraceable`.
Trace trace_derivative(const TracedStep& step, RecordedDerivative& derivative);

}  // namespace weft::detail::loops

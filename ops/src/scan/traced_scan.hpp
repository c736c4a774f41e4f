#pragma once

#include "ops/src/scan/traced_step.hpp"

namespace weft::detail::loops {

// Repeats the step's kernel calls for every time step, and makes one node of the whole loop. `first` is the
// recording of the step's first call.
ScanResult traced_scan(const std::shared_ptr<TracedStep>& step, const ScanInputs& inputs,
                       const Recording& first);

}  // namespace weft::detail::loops

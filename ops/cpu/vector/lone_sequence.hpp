// The time loop of one sequence without gradients, as in a stream.
#pragma once

#include "ops/kernels/recurrence.hpp"

namespace weft::detail::cpu::WEFT_TARGET {

bool is_lone_sequence(const Recurrence& layer);
void run_lone_sequence(const Recurrence& layer, const RecurrenceResults& results);

}  // namespace weft::detail::cpu::WEFT_TARGET

#pragma once

#include "engine/src/graph/node.hpp"

namespace weft::detail {

// Refuses a write that x's memory cannot take: it is const, or some elements are one.
void check_can_hold_values(const Tensor& x);

// The same, and a write that would need recording.
void check_may_write(const Tensor& x, const Operand& source);

// What an assignment takes: as in PyTorch, leading dims of size 1 beyond the target's rank do not count.
Tensor without_extra_dims(Tensor source, std::int64_t rank);

}  // namespace weft::detail

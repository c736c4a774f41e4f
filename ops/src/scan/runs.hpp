// How the sequences of a batch are shared among time loops. A slot is a sequence's rank by falling length.
#pragma once

#include <weft/packed_sequence.hpp>

namespace weft::detail::loops {

// The time loop over some neighbouring slots.
struct Run {
  struct Step {
    std::int64_t rows;          // the first of the slots, which are still running
    std::int64_t first_number;  // where a `LayoutTable::loop` lists their tokens
    std::int64_t place;         // how many tokens all earlier runs and steps have
  };

  std::int64_t first_slot;
  std::int64_t slots;
  std::vector<Step> steps{};
};

using Runs = std::vector<Run>;

// At most one run for each thread, of about equal cost. A step costs as much as several tokens, so the
// longest sequences share one run, and no other has to take as many steps.
Runs runs_for(const SequenceLayout& layout, std::int64_t threads, std::int64_t tokens_worth_a_step);

}  // namespace weft::detail::loops

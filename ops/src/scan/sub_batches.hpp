// How the sequences of a batch are shared among time loops. A slot is a sequence's rank by falling length.
#pragma once

#include <weft/packed_sequence.hpp>

namespace weft::detail::loops {

// Some neighbouring slots, which go through one time loop together.
struct SubBatch {
  struct Step {
    std::int64_t rows;           // how many of its slots are still running
    std::int64_t first_number;   // where a `LayoutTable::loop` lists their tokens
    std::int64_t tokens_before;  // in all earlier sub-batches and steps
  };

  std::int64_t first_slot;
  std::int64_t slots;
  std::vector<Step> steps{};
};

// What one thread runs, one after another. None has more slots than the first.
using SubBatches = std::vector<SubBatch>;

// Sub-batches of at most `most_slots` for each thread that is worth using, at about equal cost. A step's
// fixed cost is that of `tokens_worth_a_step` tokens.
std::vector<SubBatches> split_batch(const SequenceLayout& layout, std::int64_t threads,
                                    std::int64_t tokens_worth_a_step, std::int64_t most_slots);

}  // namespace weft::detail::loops

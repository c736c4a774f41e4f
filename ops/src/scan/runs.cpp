#include "ops/src/scan/runs.hpp"

#include <numeric>

namespace weft::detail::loops {
namespace {

// The first slot of each run, if none may cost more than this.
std::vector<std::int64_t> first_slots(const SequenceLayout& layout, std::int64_t tokens_worth_a_step,
                                      std::int64_t most_cost) {
  std::vector<std::int64_t> firsts{0};
  std::int64_t cost = tokens_worth_a_step * layout.max_length();
  for (std::int64_t slot = 0; slot < layout.size(); ++slot) {
    const std::int64_t length = layout.lengths()[layout.sorted_indices()[slot]];
    if (slot > 0 && length > 0 && cost + length > most_cost) {
      firsts.push_back(slot);
      cost = tokens_worth_a_step * length;
    }
    cost += length;
  }
  return firsts;
}

}  // namespace

Runs runs_for(const SequenceLayout& layout, std::int64_t threads, std::int64_t tokens_worth_a_step) {
  // No run can be cheaper than the longest sequence alone.
  std::int64_t low = (tokens_worth_a_step + 1) * layout.max_length();
  std::int64_t high = low + layout.tokens();
  while (threads > 1 && low < high) {
    const std::int64_t middle = std::midpoint(low, high);
    std::ssize(first_slots(layout, tokens_worth_a_step, middle)) <= threads ? high = middle
                                                                            : low = middle + 1;
  }
  std::vector<std::int64_t> firsts = first_slots(layout, tokens_worth_a_step, high);
  firsts.push_back(layout.size());

  Runs runs;
  std::int64_t place = 0;
  for (std::size_t i = 0; i + 1 < firsts.size(); ++i) {
    Run& run = runs.emplace_back(Run{firsts[i], firsts[i + 1] - firsts[i]});
    std::int64_t first_number = layout.size() + run.first_slot;
    for (const std::int64_t running : layout.batch_sizes()) {
      if (running <= run.first_slot) break;
      run.steps.push_back({std::min(run.slots, running - run.first_slot), first_number, place});
      first_number += running;
      place += run.steps.back().rows;
    }
  }
  return runs;
}

}  // namespace weft::detail::loops

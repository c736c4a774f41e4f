#include "ops/src/scan/sub_batches.hpp"

#include <algorithm>
#include <numeric>

namespace weft::detail::loops {
namespace {

// The first slot of each sub-batch, if none may cost more than this.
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

// One sub-batch for each thread. A step costs as much as several tokens, so the longest sequences share one
// sub-batch, and no other has to take as many steps.
std::vector<std::int64_t> balanced_first_slots(const SequenceLayout& layout, std::int64_t threads,
                                               std::int64_t tokens_worth_a_step) {
  // No sub-batch can be cheaper than the longest sequence alone.
  std::int64_t low = (tokens_worth_a_step + 1) * layout.max_length();
  std::int64_t high = low + layout.tokens();
  while (threads > 1 && low < high) {
    const std::int64_t middle = std::midpoint(low, high);
    if (std::ssize(first_slots(layout, tokens_worth_a_step, middle)) <= threads) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return first_slots(layout, tokens_worth_a_step, high);
}

}  // namespace

std::vector<SubBatches> split_batch(const SequenceLayout& layout, std::int64_t threads,
                                    std::int64_t tokens_worth_a_step, std::int64_t most_slots) {
  std::vector<std::int64_t> firsts;
  if (most_slots >= layout.size() / threads + 1) {
    firsts = balanced_first_slots(layout, threads, tokens_worth_a_step);
  } else {
    for (std::int64_t slot = 0; slot < layout.size(); slot += most_slots) firsts.push_back(slot);
  }
  std::vector<SubBatches> by_thread(std::min<std::int64_t>(threads, std::ssize(firsts)));
  std::vector<std::int64_t> tokens(by_thread.size());
  firsts.push_back(layout.size());

  std::int64_t tokens_before = 0;
  for (std::size_t i = 0; i + 1 < firsts.size(); ++i) {
    const std::size_t idlest = i < by_thread.size() ? i : std::ranges::min_element(tokens) - tokens.begin();
    SubBatch& part = by_thread[idlest].emplace_back(SubBatch{firsts[i], firsts[i + 1] - firsts[i]});
    std::int64_t first_number = layout.size() + part.first_slot;
    for (const std::int64_t running : layout.batch_sizes()) {
      if (running <= part.first_slot) break;
      const std::int64_t rows = std::min(part.slots, running - part.first_slot);
      part.steps.push_back({rows, first_number, tokens_before});
      first_number += running;
      tokens_before += rows;
      tokens[idlest] += rows;
    }
  }
  return by_thread;
}

}  // namespace weft::detail::loops

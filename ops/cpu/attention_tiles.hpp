// How attention is cut into tiles of queries, and how threads share them.
#pragma once

#include "ops/cpu/parallel.hpp"
#include "ops/kernels/attention.hpp"

#include <vector>

namespace weft::detail::cpu {

inline std::int64_t query_count(const Attention& problem, std::int64_t sequence) {
  return problem.query_offsets[sequence + 1] - problem.query_offsets[sequence];
}

// What causality and the window leave of a sequence's keys, for one of its queries.
inline Range visible_keys(const Attention& problem, std::int64_t sequence, std::int64_t query) {
  const std::int64_t keys = problem.key_lengths[sequence];
  const std::int64_t own = query + keys - query_count(problem, sequence);
  Range range{0, keys};
  if (problem.window > 0) range = {own - problem.window + 1, own + problem.window};
  if (problem.causal) range.end = own + 1;
  return {std::clamp<std::int64_t>(range.begin, 0, keys), std::clamp<std::int64_t>(range.end, 0, keys)};
}

class AttentionTiles {
 public:
  static constexpr std::int64_t max_height = 96;

  // Some queries of one head, and the keys that any of them sees.
  struct Tile {
    std::int64_t head;
    Range queries;
    Range keys;
  };

  // Some of the tiles that read one key head of one sequence.
  struct WorkItem {
    std::int64_t sequence = 0;
    std::int64_t key_head = 0;
    Range tiles{};
  };

  explicit AttentionTiles(const Attention& problem)
      : problem_(problem), group_(problem.heads / std::max<std::int64_t>(problem.key_heads, 1)) {
    // Tiles along a diagonal are short, so that little of what they compute is out of sight.
    const std::int64_t reach =
        problem.window > 0 ? std::min(problem.window, problem.max_keys) : problem.max_keys;
    const bool has_diagonal = problem.causal || problem.window > 0;
    height_ = has_diagonal ? std::clamp<std::int64_t>(reach / 4, 36, max_height) : max_height;
    height_ = std::clamp<std::int64_t>(problem.max_queries, 1, height_);

    costs_.resize(problem.key_lengths.size());
    for (std::int64_t sequence = 0; sequence < std::ssize(costs_); ++sequence) {
      for (std::int64_t i = 0; i < tiles_in_a_head(sequence); ++i) {
        costs_[sequence] += group_ * cost(sequence, i);
      }
      total_ += problem.key_heads * costs_[sequence];
    }
    tasks_ = task_count(total_);
  }

  std::int64_t tasks() const { return tasks_; }
  std::int64_t height() const { return height_; }
  std::int64_t width() const {
    return problem_.window > 0 ? std::min(problem_.max_keys, 2 * problem_.window + height_)
                               : problem_.max_keys;
  }

  // Head after head, each from its last queries to its first.
  Tile tile(std::int64_t sequence, std::int64_t key_head, std::int64_t index) const {
    const std::int64_t count = tiles_in_a_head(sequence);
    const Range queries = share(query_count(problem_, sequence), count - 1 - index % count, count);
    Range keys{};
    if (queries.size() > 0) {
      keys = {visible_keys(problem_, sequence, queries.begin).begin,
              visible_keys(problem_, sequence, queries.end - 1).end};
    }
    return {key_head * group_ + index / count, queries, keys};
  }

  // A task's items cost about as much as another's. Only the first may start in the middle of a key head.
  template <class Body>
  void for_each_item(std::int64_t task, const Body& body) const {
    const Range own = share(total_, task, tasks_);
    std::int64_t spent = 0;
    for (std::int64_t sequence = 0; sequence < std::ssize(costs_); ++sequence) {
      for (std::int64_t head = 0; head < problem_.key_heads; ++head, spent += costs_[sequence]) {
        if (spent >= own.end || spent + costs_[sequence] <= own.begin) continue;
        const Range tiles{tiles_within(sequence, own.begin - spent), tiles_within(sequence, own.end - spent)};
        if (tiles.size() > 0) body(WorkItem{sequence, head, tiles});
      }
    }
  }

 private:
  // A sequence without queries has one empty tile, which clears its keys' gradients.
  std::int64_t tiles_in_a_head(std::int64_t sequence) const {
    return std::max<std::int64_t>(divide_up(query_count(problem_, sequence), height_), 1);
  }

  std::int64_t cost(std::int64_t sequence, std::int64_t index) const {
    const Tile one = tile(sequence, 0, index);
    return (one.queries.size() + 4) * (one.keys.size() + 16) * (problem_.key_width / 4 + 4);
  }

  // How many of a key head's tiles a budget pays for. A head that is small beside a task's share stays whole.
  std::int64_t tiles_within(std::int64_t sequence, std::int64_t budget) const {
    const std::int64_t all = group_ * tiles_in_a_head(sequence);
    const std::int64_t whole = costs_[sequence];
    if (budget <= 0 || budget >= whole || whole < total_ / tasks_ / 8) return 2 * budget > whole ? all : 0;
    std::int64_t paid = 0;
    while (paid < all && 2 * budget > cost(sequence, paid)) budget -= cost(sequence, paid++);
    return paid;
  }

  const Attention& problem_;
  std::int64_t group_;  // the query heads that share a key head
  std::int64_t height_;
  std::vector<std::int64_t> costs_;  // of one key head of each sequence
  std::int64_t total_ = 0;
  std::int64_t tasks_;
};

}  // namespace weft::detail::cpu

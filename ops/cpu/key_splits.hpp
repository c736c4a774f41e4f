// How flash decoding cuts its keys into splits. Sequences that start with the same rows of a cache, as
// the beams of a prompt do, read those rows together.
#pragma once

#include "engine/src/memory/pool.hpp"
#include "ops/cpu/attention_tiles.hpp"

#include <utility>

namespace weft::detail::cpu {

class KeySplits {
 public:
  static constexpr std::int64_t max_size = 128;

  // A sequence's one query, and the keys that it sees, numbered through the batch.
  struct Reader {
    std::int64_t query;
    Range keys;
    std::int64_t first_summary = -1;
  };

  // Some keys, and the readers that share them. Each reader gets a *summary* of the split, which is its
  // partial softmax. Those are numbered one after another.
  struct Split {
    Range readers;
    Range keys;  // counted from each reader's first
    std::int64_t first_summary;
  };

  // Splits are cut at multiples of `unit` keys.
  KeySplits(const Attention& problem, std::int64_t unit) : problem_(problem), unit_(unit) {
    readers_.reserve(problem.key_starts.size());
    splits_.reserve(problem.key_starts.size());
    for (std::int64_t sequence = 0; sequence < std::ssize(problem.key_starts); ++sequence) {
      if (query_count(problem, sequence) == 0) continue;
      const Range keys = visible_keys(problem, sequence, 0);
      const std::int64_t start = problem.key_starts[sequence];
      readers_.push_back({problem.query_offsets[sequence], {start + keys.begin, start + keys.end}});
    }
    if (problem.key_rows.empty() || readers_.size() < 2) {
      for (std::int64_t reader = 0; reader < std::ssize(readers_); ++reader) cut_rest(reader, 0);
    } else {
      cut_shared_rows();
    }
    link_summaries();
  }

  std::span<const Reader> readers() const { return readers_; }
  std::int64_t summary_count() const { return summary_count_; }

  // The same reader's next summary, or -1.
  std::int64_t next_summary(std::int64_t summary) const { return next_summaries_[summary]; }

  // The row of a reader's key, or -1 past its last.
  std::int64_t row_of(const Reader& reader, std::int64_t key) const {
    if (key >= reader.keys.size()) return -1;
    return problem_.key_rows.empty() ? reader.keys.begin + key : problem_.key_rows[reader.keys.begin + key];
  }

  // In units of one key for one reader.
  std::int64_t total_cost() const { return total_cost_; }

  // A task's splits cost about as much as another's.
  template <class Body>
  void for_each_split(std::int64_t task, std::int64_t tasks, const Body& body) const {
    const Range own = share(total_cost_, task, tasks);
    std::int64_t spent = 0;
    for (const Split& split : splits_) {
      const std::int64_t middle = spent + cost_of(split) / 2;
      if (middle >= own.begin && middle < own.end) body(split);
      spent += cost_of(split);
    }
  }

 private:
  static constexpr std::int64_t least_shared = 32;  // keys that repay a summary of their own

  // Readers whose first `agreed` rows are the same, of which `done` are in splits.
  struct Group {
    Range readers;
    std::int64_t done;
    std::int64_t agreed;
  };

  static std::int64_t cost_of(const Split& split) {
    return (split.keys.size() + 8) * (split.readers.size() + 3) / 4;
  }

  // Follows each group's rows until they differ, and there parts it into smaller groups.
  void cut_shared_rows() {
    pool::Vector<Group> groups{{{0, std::ssize(readers_)}, 0, 0}};
    while (!groups.empty()) {
      auto [readers, done, agreed] = groups.back();
      groups.pop_back();
      while (have_same_row(readers, agreed)) ++agreed;
      if (agreed - done >= least_shared) {
        cut(readers, {done, agreed});
        done = agreed;
      }

      const auto next_row = [this, key = agreed](const Reader& reader) { return row_of(reader, key); };
      std::ranges::sort(readers_.begin() + readers.begin, readers_.begin() + readers.end, {},
                        [&](const Reader& reader) { return std::pair(next_row(reader), reader.query); });
      for (Range part{readers.begin, readers.begin}; part.end < readers.end;) {
        part = {part.end, part.end + 1};
        while (part.end < readers.end && have_same_row({part.end - 1, part.end + 1}, agreed)) ++part.end;
        if (part.size() > 1) {
          groups.push_back({part, done, agreed});
        } else {
          cut_rest(part.begin, done);
        }
      }
    }
  }

  bool have_same_row(Range readers, std::int64_t key) const {
    const std::int64_t row = row_of(readers_[readers.begin], key);
    for (std::int64_t other = readers.begin + 1; other < readers.end; ++other) {
      if (row_of(readers_[other], key) != row) return false;
    }
    return row >= 0;
  }

  // A reader without keys gets an empty split, so that each has a summary.
  void cut_rest(std::int64_t reader, std::int64_t done) {
    const std::int64_t size = readers_[reader].keys.size();
    if (done < size || size == 0) cut({reader, reader + 1}, {done, size});
  }

  void cut(Range readers, Range keys) {
    const std::int64_t count = std::max<std::int64_t>(divide_up(keys.size(), max_size), 1);
    for (std::int64_t i = 0; i < count; ++i) {
      const Range part = share(keys.size(), i, count, unit_);
      splits_.push_back({readers, {keys.begin + part.begin, keys.begin + part.end}, summary_count_});
      summary_count_ += readers.size();
      total_cost_ += cost_of(splits_.back());
    }
  }

  void link_summaries() {
    next_summaries_.resize(summary_count_);
    for (auto split = splits_.rbegin(); split != splits_.rend(); ++split) {
      for (std::int64_t i = 0; i < split->readers.size(); ++i) {
        const std::int64_t summary = split->first_summary + i;
        next_summaries_[summary] = std::exchange(readers_[split->readers.begin + i].first_summary, summary);
      }
    }
  }

  const Attention& problem_;
  std::int64_t unit_;
  pool::Vector<Reader> readers_;
  pool::Vector<Split> splits_;
  pool::Vector<std::int64_t> next_summaries_;
  std::int64_t summary_count_ = 0;
  std::int64_t total_cost_ = 0;
};

}  // namespace weft::detail::cpu

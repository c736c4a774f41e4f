// Flash decoding: attention where no sequence has more than one query. Threads take splits of the keys, and
// their partial softmaxes are merged at the end. The time goes into reading keys and values, so it reads
// whole rows, for all heads at once.
#pragma once

#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/key_splits.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector/gemm.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/cpu/vector/square.hpp"

#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

template <class T>
class FlashDecoding {
  using V = Lanes<T>;
  using Reader = KeySplits::Reader;
  using Split = KeySplits::Split;

 public:
  static bool takes(const Attention& problem) {
    return problem.max_queries == 1 && problem.heads > 0 && problem.bias == nullptr &&
           problem.key_bias == nullptr && problem.dropout == 0 && static_cast<T>(problem.scale) > 0;
  }

  explicit FlashDecoding(const Attention& problem)
      : problem_(problem),
        group_(problem.heads / problem.key_heads),
        splits_(problem, lane_count<T>),
        summaries_(splits_.summary_count() * problem.heads * (2 + problem.value_width)) {}

  void run() const {
    const std::int64_t row_cost = problem_.heads * (problem_.key_width + problem_.value_width) / 4;
    const std::int64_t tasks = std::min(task_count(splits_.total_cost() * row_cost), splits_.summary_count());
    run_tasks(tasks, [&](std::int64_t task) {
      const FlushSubnormals flush;
      const Scratch<T> weights(problem_.heads * split_size);
      splits_.for_each_split(task, tasks, [&](const Split& split) {
        if (split.readers.size() > 1) return summarize_together(split);
        summarize(split, weights.data());
      });
    });
    const std::span<const Reader> readers = splits_.readers();
    parallel_for(std::ssize(readers), row_cost * splits_.summary_count() / std::ssize(readers),
                 [&](Range own) {
                   for (const Reader& reader : readers.subspan(own.begin, own.size())) merge(reader);
                 });
  }

 private:
  static constexpr std::int64_t split_size = KeySplits::max_size;

  // A split's largest score, its sum of exp(score - largest), and its values under those weights.
  T* summary(std::int64_t index, std::int64_t head) const {
    return &summaries_[(index * problem_.heads + head) * (2 + problem_.value_width)];
  }

  static const T* row_in(HeadRows table, std::int64_t row) {
    return static_cast<const T*>(table.data) + row * table.stride;
  }

  // Some rows of a table as a matrix. They are copied together unless they are neighbours.
  class Gathered {
   public:
    template <class RowOf>
    Gathered(HeadRows table, std::int64_t count, std::int64_t width, const RowOf& row_of)
        : copy_(are_neighbours(count, row_of) ? 0 : count * width),
          matrix_{row_in(table, row_of(0)), table.stride} {
      if (copy_.data() == nullptr) return;
      for (std::int64_t i = 0; i < count; ++i) {
        std::copy_n(row_in(table, row_of(i)), width, &copy_[i * width]);
      }
      matrix_ = {copy_.data(), width};
    }

    Strided<T> from_column(std::int64_t column) const { return matrix_.from(0, column); }

   private:
    template <class RowOf>
    static bool are_neighbours(std::int64_t count, const RowOf& row_of) {
      for (std::int64_t i = 1; i < count; ++i) {
        if (row_of(i) != row_of(0) + i) return false;
      }
      return true;
    }

    Scratch<T> copy_;
    Strided<T> matrix_;
  };

  // For several readers, a head's scores and its mix of the values are two matrix products.
  void summarize_together(const Split& split) const {
    const std::int64_t rows = split.readers.size();
    const std::int64_t count = split.keys.size();
    const Reader* readers = &splits_.readers()[split.readers.begin];
    const auto query_row = [&](std::int64_t i) { return readers[i].query; };
    const auto key_row = [&](std::int64_t i) { return splits_.row_of(*readers, split.keys.begin + i); };
    const Gathered queries(problem_.query, rows, problem_.heads * problem_.key_width, query_row);
    const Gathered keys(problem_.key, count, problem_.key_heads * problem_.key_width, key_row);
    const Gathered values(problem_.value, count, problem_.key_heads * problem_.value_width, key_row);
    const Scratch<T> weights(rows * split_size);
    for (std::int64_t head = 0; head < problem_.heads; ++head) {
      Panels<T>::multiply({.rows = rows,
                           .columns = count,
                           .depth = problem_.key_width,
                           .a = queries.from_column(head * problem_.key_width),
                           .b = keys.from_column(head / group_ * problem_.key_width).transposed(),
                           .out = weights.data(),
                           .out_stride = split_size});
      for (std::int64_t row = 0; row < rows; ++row) {
        T* scores = &weights[row * split_size];
        std::fill(scores + count, scores + round_up(count, lane_count<T>), -infinity<T>);
        exponentiate(summary(split.first_summary + row, head), scores, count);
      }
      Panels<T>::multiply({.rows = rows,
                           .columns = problem_.value_width,
                           .depth = count,
                           .a = {weights.data(), split_size},
                           .b = values.from_column(head / group_ * problem_.value_width),
                           .out = summary(split.first_summary, head) + 2,
                           .out_stride = problem_.heads * (2 + problem_.value_width)});
    }
  }

  void summarize(const Split& split, T* weights) const {
    const Reader& reader = splits_.readers()[split.readers.begin];
    const std::int64_t index = split.first_summary;
    const std::int64_t count = split.keys.size();
    std::array<const T*, split_size> keys;
    std::array<const T*, split_size> values;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t row = splits_.row_of(reader, split.keys.begin + i);
      keys[i] = row_in(problem_.key, row);
      values[i] = row_in(problem_.value, row);
    }
    for (std::int64_t i = count; i % lane_count<T> != 0; ++i) keys[i] = keys[0];

    const T* queries = row_in(problem_.query, reader.query);
    const std::int64_t width = problem_.key_width;
    for (const Part<T> part : Parts<T>{count}) {
      for (std::int64_t head = 0; head < problem_.heads; ++head) {
        const V scores = dots(queries + head * width, &keys[part.offset], head / group_ * width);
        store(weights + head * split_size + part.offset, part.padded(scores, -infinity<T>));
      }
    }
    for (std::int64_t head = 0; head < problem_.heads; ++head) {
      exponentiate(summary(index, head), weights + head * split_size, count);
    }
    constexpr std::int64_t block = 16;  // rows that stay in the first cache until all heads have read them
    for (std::int64_t first = 0; first < count; first += block) {
      for (std::int64_t head = 0; head < problem_.heads; ++head) {
        add_values(summary(index, head) + 2, weights + head * split_size + first,
                   {&values[first], &values[first] + std::min(block, count - first)},
                   head / group_ * problem_.value_width);
      }
    }
  }

  // With a vector's worth of keys. It adds in the order of a one-row product, as backward will.
  WEFT_INLINE V dots(const T* query, const T* const* keys, std::int64_t column) const {
    constexpr int together = std::min<int>(4, lane_count<T>);
    return merge_sums<T, lane_count<T>, together>([&](int first) WEFT_INLINE_LAMBDA {
      std::array<V, together> sums;
      sums.fill(0);
      for (const Part<T> part : Parts<T>{problem_.key_width}) {
        const V factor = part.load(query);
#pragma GCC unroll 4
        for (int i = 0; i < together; ++i) {
          sums[i] = mul_add(factor, part.load(keys[first + i] + column), sums[i]);
        }
      }
      return merge_sums<T, together>([&](int i) WEFT_INLINE_LAMBDA { return sums[i]; });
    });
  }

  void exponentiate(T* summary, T* scores, std::int64_t count) const {
    V most = std::numeric_limits<T>::lowest();
    for (const Part<T> part : Parts<T>{count}) most = larger(most, load(scores + part.offset));
    const T peak = largest_of(most);
    V sum = 0;
    for (const Part<T> part : Parts<T>{count}) {
      const V power = exp_of_negative((load(scores + part.offset) - peak) * problem_.scale);
      store(scores + part.offset, power);
      sum = sum + power;
    }
    summary[0] = peak;
    summary[1] = sum_of(sum);
    for (const Part<T> part : Parts<T>{problem_.value_width}) part.store(summary + 2, 0);
  }

  WEFT_INLINE void add_values(T* total, const T* weights, std::span<const T* const> rows,
                              std::int64_t column) const {
    constexpr std::int64_t lanes = lane_count<T>;
    std::int64_t done = 0;
    for (; done + 4 * lanes <= problem_.value_width; done += 4 * lanes) {
      std::array<V, 4> sums{0, 0, 0, 0};
      for (std::size_t row = 0; row < rows.size(); ++row) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          sums[i] = mul_add(load(rows[row] + column + done + i * lanes), weights[row], sums[i]);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) store(total + done + i * lanes, load(total + done + i * lanes) + sums[i]);
    }
    for (const Part<T> part : Parts<T>{problem_.value_width, done}) {
      V sum = part.load(total);
      for (std::size_t row = 0; row < rows.size(); ++row) {
        sum = mul_add(part.load(rows[row] + column), weights[row], sum);
      }
      part.store(total, sum);
    }
  }

  // Makes a query's context from all of its summaries.
  void merge(const Reader& reader) const {
    for (std::int64_t head = 0; head < problem_.heads; ++head) {
      T* total = summary(reader.first_summary, head);
      for (std::int64_t index = splits_.next_summary(reader.first_summary); index >= 0;
           index = splits_.next_summary(index)) {
        absorb(total, summary(index, head));
      }
      const std::int64_t place = reader.query * problem_.heads + head;
      T* statistics = static_cast<T*>(problem_.statistics) + 2 * place;
      statistics[0] = total[0];
      statistics[1] = total[1] == 0 ? 0 : 1 / total[1];
      T* context = static_cast<T*>(problem_.context) + place * problem_.value_width;
      for (const Part<T> part : Parts<T>{problem_.value_width}) {
        part.store(context, part.load(total + 2) * statistics[1]);
      }
    }
  }

  void absorb(T* total, const T* other) const {
    const T peak = std::max(total[0], other[0]);
    const V fade = std::exp((total[0] - peak) * problem_.scale);
    const V weight = std::exp((other[0] - peak) * problem_.scale);
    total[0] = peak;
    for (const Part<T> part : Parts<T>{1 + problem_.value_width}) {
      part.store(total + 1, mul_add(part.load(total + 1), fade, part.load(other + 1) * weight));
    }
  }

  const Attention& problem_;
  std::int64_t group_;
  KeySplits splits_;
  Scratch<T> summaries_;
};

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

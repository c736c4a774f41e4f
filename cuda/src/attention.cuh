// What the two kinds of attention kernel share: which keys a query sees, and the arithmetic of one pair.
#pragma once

#include "cuda/src/kernel.cuh"
#include "ops/kernels/attention.hpp"
#include "ops/kernels/formulas/philox.hpp"

namespace weft::detail::cuda {

// An `Attention` with nothing left in host memory.
template <class T>
struct Problem {
  std::int64_t heads, key_heads, key_width, value_width, max_queries, max_keys;
  HeadRows query, key, value, context;
  T* statistics;
  T scale;
  std::int64_t behind, ahead;  // how many keys a query sees on each side of its own place
  const T* bias = nullptr;
  std::array<std::int64_t, 4> bias_strides{};
  const T* key_bias;
  const std::int64_t *key_rows, *bias_rows, *bias_columns;  // each may be null
  RandomState stream;
  std::uint32_t keep_threshold;
  T keep_scale;

  // The query heads that share a head of keys.
  constexpr std::int64_t group() const { return heads / key_heads; }
};

template <class T>
struct Gradients {
  HeadRows context, query, key, value;
  T* bias;
};

struct Sequence {
  std::int64_t index;
  std::int64_t query_start;
  std::int64_t queries;
  std::int64_t key_start;
  std::int64_t keys;

  // The one that comes `count` after this, where all have its lengths.
  constexpr Sequence after(std::int64_t count) const {
    return {index + count, query_start + count * queries, queries, key_start + count * keys, keys};
  }
  bool operator==(const Sequence&) const = default;
};

struct Range {
  std::int64_t first;
  std::int64_t count;
};

// The part of [0, limit) that lies within `below` and `above` of a range.
constexpr Range around(Range range, std::int64_t below, std::int64_t above, std::int64_t limit) {
  const std::int64_t first = std::clamp<std::int64_t>(range.first - below, 0, limit);
  return {first, std::clamp(range.first + range.count + above, first, limit) - first};
}

template <class T>
constexpr Range keys_seen_by(Range queries, const Sequence& sequence, const Problem<T>& problem) {
  queries.first += sequence.keys - sequence.queries;
  return around(queries, problem.behind, problem.ahead, sequence.keys);
}

template <class T>
constexpr Range queries_that_see(Range keys, const Sequence& sequence, const Problem<T>& problem) {
  keys.first -= sequence.keys - sequence.queries;
  return around(keys, problem.ahead, problem.behind, sequence.queries);
}

template <class T>
struct PairGradient {
  T weight = 0;  // after dropout
  T score = 0;
};

// One query head of one sequence. Queries and keys are counted within the sequence.
template <class T>
struct Head {
  const Problem<T>& problem;
  Sequence sequence;
  std::int64_t head;

  // Offsets in [queries, heads] and in [B, heads, L, S].
  __device__ std::int64_t of_query(std::int64_t query) const {
    return (sequence.query_start + query) * problem.heads + head;
  }
  __device__ std::int64_t of_pair(std::int64_t query, std::int64_t key) const {
    return ((sequence.index * problem.heads + head) * problem.max_queries + query) * problem.max_keys + key;
  }

  // -inf where the key is hidden, or either is beyond the sequence.
  __device__ T score(std::int64_t query, std::int64_t key, T dot) const {
    const std::int64_t distance = key - (query + sequence.keys - sequence.queries);
    if (query >= sequence.queries || key >= sequence.keys || distance > problem.ahead ||
        -distance > problem.behind) {
      return -infinity<T>;
    }
    const T of_key = element_or<T>(problem.key_bias, sequence.key_start + key, 0);
    const T of_both = problem.bias != nullptr ? bias(query, key) : 0;
    const bool is_hidden = of_key == -infinity<T> || of_both == -infinity<T>;
    return is_hidden ? -infinity<T> : dot * problem.scale + of_both + of_key;
  }

  __device__ T bias(std::int64_t query, std::int64_t key) const {
    const auto& strides = problem.bias_strides;
    const std::int64_t row = element_or(problem.bias_rows, sequence.query_start + query, query);
    const std::int64_t column = element_or(problem.bias_columns, sequence.key_start + key, key);
    return problem
        .bias[sequence.index * strides[0] + head * strides[1] + row * strides[2] + column * strides[3]];
  }

  __device__ T dropout(std::int64_t query, std::int64_t key) const {
    const bool kept = problem.keep_threshold == 0 ||
                      philox::keep(problem.stream, of_pair(query, key), problem.keep_threshold);
    return kept ? problem.keep_scale : 0;
  }

  // Takes the sum of exp(score - peak), and gives what the weights are multiplied by.
  __device__ T save_statistics(std::int64_t query, T peak, T sum) const {
    const T share = sum == 0 ? 0 : 1 / sum;
    if (lane() == 0) {
      problem.statistics[2 * of_query(query)] = peak;
      problem.statistics[2 * of_query(query) + 1] = share;
    }
    return share;
  }

  // The dot product of a query's context with its gradient, for all threads of a warp.
  __device__ T alignment(std::int64_t query, HeadRows grad_context) const {
    const std::int64_t first = of_query(query) * problem.value_width;
    T sum = 0;
    for (const std::int64_t i : lane_share(problem.value_width)) {
      sum += typed<T>(problem.context.data)[first + i] * typed<T>(grad_context.data)[first + i];
    }
    return warp_reduce(sum, Sum{});
  }

  // `grad_weight` is the dot product of the context's gradient with the value.
  __device__ PairGradient<T> differentiate(std::int64_t query, std::int64_t key, T dot, T grad_weight,
                                           T alignment) const {
    const T own_score = score(query, key, dot);
    if (own_score == -infinity<T>) return {};
    const T* statistics = problem.statistics + 2 * of_query(query);
    const T weight = std::exp(own_score - statistics[0]) * statistics[1];
    const T kept = dropout(query, key);
    return {weight * kept, weight * (grad_weight * kept - alignment)};
  }
};

// Sequences of equal lengths that follow each other.
struct DenseBatch {
  Sequence first;
  std::int64_t count;
};

// chunked_attention.cu. These leave NaN where a hidden key or value is not finite, for the tiles to mend.
template <class T>
void attend_in_chunks(Backend& backend, Stream& stream, const Problem<T>& problem, const DenseBatch& batch);
template <class T>
void differentiate_in_chunks(Backend& backend, Stream& stream, const Problem<T>& problem,
                             const DenseBatch& batch, const Gradients<T>& gradients);

}  // namespace weft::detail::cuda

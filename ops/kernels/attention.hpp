// The contracts of fused attention and of rotary positions.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

// Rows of [heads, width], `stride` elements apart.
struct HeadRows {
  void* data = nullptr;
  std::int64_t stride = 0;
};

// Attention of B sequences of queries over B sequences of keys. Queries are numbered through the whole batch,
// and so are keys. L and S are the most queries and keys of a sequence. Spans are in host memory.
//
// A key that is hidden from a query, by any means, may hold anything, and so may its value: neither reaches
// that query's context or gradient. A query that sees no key gets a context of 0, and gives no gradient.
struct Attention {
  DType dtype;
  std::int64_t heads;
  std::int64_t key_heads;  // of keys and values; query head h reads head h / (heads / key_heads)
  std::int64_t key_width;
  std::int64_t value_width;
  std::span<const std::int64_t> query_offsets;  // [B + 1]
  std::span<const std::int64_t> key_starts;     // [B]
  std::span<const std::int64_t> key_lengths;    // [B]
  std::int64_t max_queries;                     // L
  std::int64_t max_keys;                        // S
  HeadRows query;
  HeadRows key;
  HeadRows value;
  // [keys]: the row of each key and its value, as in a cache, and then no backward follows. If it is empty,
  // key n is in row n.
  std::span<const std::int64_t> key_rows{};
  double scale;

  // Of l queries over s keys, query i stands at key i + s - l.
  bool causal;              // hides the keys after it
  std::int64_t window = 0;  // if positive, hides the keys this far from it or farther, on both sides

  // Both biases are added to the scores, and -inf in either hides.
  const View* bias = nullptr;  // [B, heads, rows, columns] with any strides
  // [queries] and [keys]: each token's row and column of `bias`. If one is empty, tokens count from 0 in each
  // sequence; both are empty where the bias needs a gradient.
  std::span<const std::int64_t> bias_rows{};
  std::span<const std::int64_t> bias_columns{};
  const void* key_bias = nullptr;  // [keys], on the device; it has no gradient

  double dropout = 0;  // its mask is the `keep` draw of shape [B, heads, L, S]
  RandomState stream{};
  void* context;  // [queries, heads, value_width], written by forward
  // [queries, heads, 2], left by forward for backward: the largest score, and the reciprocal of the sum of
  // exp(score - largest). Their logsumexp would lose the sum beside a large bias.
  void* statistics;
};

struct AttentionGradients {
  const void* context;
  HeadRows query;  // these three are never null
  HeadRows key;    // summed over the query heads that share it, as is the next
  HeadRows value;
  void* bias = nullptr;  // [B, heads, L, S], zero on entry
};

// Turns features i and i + width / 2 of each head, (a, b), into (a cos t - b sin t, b cos t + a sin t), where
// t = position * base^(-2 i / width) is worked out in float64. The opposite positions give the derivative.
struct Rotary {
  DType dtype;
  std::int64_t heads;
  std::int64_t width;  // even
  double base;
  std::span<const std::int64_t> positions;  // [tokens], in host memory; of either sign
  HeadRows input;
};

}  // namespace weft::detail

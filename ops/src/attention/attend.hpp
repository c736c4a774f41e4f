// Attention over packed rows: the one op under all of <weft/attention.hpp>. Queries are [queries, H * E],
// keys [keys, key heads * E] and values [keys, key heads * V]; the context is [queries, H * V]. These trust
// their arguments.
#pragma once

#include <weft/masks.hpp>
#include <weft/random.hpp>

#include <algorithm>
#include <cmath>

namespace weft::detail {

struct AttentionPlan {
  SequenceLayout queries;
  SequenceLayout keys;
  std::int64_t heads;
  std::int64_t key_heads = heads;
  bool is_causal = false;
  std::int64_t window = 0;  // 0 for none
  double dropout = 0;
  std::optional<double> scale{};
  // The masks that the tokens were packed by, if any. `bias` and the weights go by their padded positions.
  PaddingMask query_mask{};
  PaddingMask key_mask{};
  Tensor bias{};      // [B or 1, H or 1, query positions, key positions]
  Tensor key_bias{};  // [keys]
  // Where keys and values are tables, each key's row. Nothing may then need a gradient.
  const std::vector<std::int64_t>* key_rows = nullptr;

  Shape score_shape() const { return {queries.size(), heads, queries.max_length(), keys.max_length()}; }
  double scale_for(std::int64_t key_width) const {
    return scale.value_or(1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(key_width, 1))));
  }
  RandomState draw_stream() const { return dropout > 0 ? next_random_stream() : RandomState{}; }
};

// Without key and value, the first is the fused QKV projection [tokens, 3 * H * E].
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionPlan& plan);

// The plain twin. It can also give the weights.
Tensor attend_plainly(Tensor query, Tensor key, Tensor value, const AttentionPlan& plan, RandomState stream,
                      Tensor* weights = nullptr);

// The same plan with both biases in `bias`, which broadcasts to `score_shape()`.
AttentionPlan with_one_bias(AttentionPlan plan);

}  // namespace weft::detail

// Attention of L queries over S keys, in each of B sequences and H heads. A head's queries and keys are E
// wide, and its values V.
#pragma once

#include <weft/masks.hpp>

namespace weft {

struct AttentionOptions {
  AttentionMask attn_mask{};  ///< which keys each query sees
  double dropout_p = 0;       ///< dropout on the weights; pass 0 when not training
  /// Hides later keys, on top of any masks. Aligned at the end: the last query sees every key.
  bool is_causal = false;
  std::optional<double> scale{};   ///< multiplies the scores; defaults to 1 / √E
  PaddingMask key_padding_mask{};  ///< which keys are padding
  /// Key and value may have fewer heads, a divisor of H. Neighbouring query heads then share one.
  bool enable_gqa = false;
  /// Hides the keys this far from the query or farther: with `is_causal`, it sees the last `window` ones.
  std::optional<std::int64_t> window{};
  /// Which queries are padding. They get 0, and `is_causal` and `window` then count real tokens only.
  PaddingMask query_padding_mask{};
  /// Receives the weights after dropout, [B, H, L, S]. This costs their memory, and the fused kernel.
  Tensor* weights = nullptr;
};

/// softmax(query @ keyᵀ · scale + masks) @ value, in memory linear in the lengths. A query that sees no key
/// gets 0, and a hidden key or value may hold anything.
///
/// Query [B, H, L, E], key [B, H, S, E] and value [B, H, S, V] give [B, H, L, V]. H, or both B and H, may be
/// left out; where given, they broadcast.
[[nodiscard]] Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                                  const AttentionOptions& options = {});

/// Attention within each sequence of a packed batch. The data is [tokens, H, E], or [tokens, E] for one head.
/// Key and value have the same lengths, which may differ from the query's.
///
/// No padding mask is needed. If you pass those that the sequences were packed by, `attn_mask` and the
/// weights are indexed by the padded positions. The keys may also still hold their padding.
[[nodiscard]] PackedSequence scaled_dot_product_attention(const PackedSequence& query,
                                                          const PackedSequence& key,
                                                          const PackedSequence& value,
                                                          const AttentionOptions& options = {});

/// `scaled_dot_product_attention` on queries, keys and values in one tensor: [tokens, 3, H, E] gives
/// [tokens, H, E]. That is quicker than splitting it, as the gradient is written in one piece.
[[nodiscard]] PackedSequence self_attention(const PackedSequence& qkv, const AttentionOptions& options = {});

/// `scaled_dot_product_attention` over keys and values that lie anywhere in two tables, [rows, H, E] and
/// [rows, H, V], as they do in a cache. `key_rows` names their rows, sequence after sequence, and
/// `key_layout` gives the sequences' lengths.
[[nodiscard]] PackedSequence indexed_attention(const PackedSequence& query, const Tensor& key_table,
                                               const Tensor& value_table,
                                               const std::vector<std::int64_t>& key_rows,
                                               const SequenceLayout& key_layout,
                                               const AttentionOptions& options = {});

struct RotaryOptions {
  double base = 10000;                  ///< a larger one turns the features more slowly
  std::vector<std::int64_t> offsets{};  ///< each sequence's first position; 0 if empty
};

/// Turns features i and i + E / 2 of [tokens, ..., E] by the angle position / base^(2i / E).
[[nodiscard]] PackedSequence rotary_positions(const PackedSequence& x, const RotaryOptions& options = {});

}  // namespace weft

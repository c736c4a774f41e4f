// Attention with its projections, for B sequences of L queries and S keys. Tokens are E wide, and there are H
// heads.
#pragma once

#include <weft/masks.hpp>
#include <weft/nn/kv_cache.hpp>
#include <weft/nn/layers.hpp>

#include <optional>

namespace weft::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;                  ///< the probability of dropout on the attention weights
  bool bias = true;                    ///< whether the projections have biases
  std::optional<std::int64_t> kdim{};  ///< the keys' width; defaults to `embed_dim`
  std::optional<std::int64_t> vdim{};  ///< the values' width; defaults to `embed_dim`
  bool batch_first = false;            ///< dense input and output are [B, L, E], not [L, B, E]
  /// Turns queries and keys as `RotaryPositions` does.
  bool rotary = false;
  double rotary_base = 10000;  ///< the `base` of those angles
  /// The heads of keys and values, a divisor of `num_heads`. Defaults to `num_heads`.
  std::optional<std::int64_t> num_kv_heads{};
};

struct MultiheadAttentionCallOptions {
  PaddingMask key_padding_mask{};    ///< which of the dense keys are padding
  bool need_weights = false;         ///< also gives the attention weights, which takes time and memory
  AttentionMask attn_mask{};         ///< which keys each query sees
  bool average_attn_weights = true;  ///< averages those weights over the heads
  /// Hides later keys, on top of any masks. Aligned at the end: the last query sees every key.
  bool is_causal = false;
  /// Adds this call's keys and values to the cache, and attends over all that it holds.
  KVCache* cache = nullptr;
  /// Key and value are the same in each call, as an encoder's memory is, so the cache stores them once.
  bool static_kv = false;
  PaddingMask query_padding_mask{};  ///< which of the dense queries are padding; they are skipped and get 0
};

/// What `MultiheadAttention` gives. `Sequences` is `Tensor` or `PackedSequence`, like the query.
template <class Sequences>
struct AttentionResult {
  Sequences output;  ///< in the query's shape
  /// [B, L, S], or [B, H, L, S] when not averaged, and 0 past a sequence's end. Undefined unless asked for.
  Tensor weights;
};

/// Attention with H heads. Dense input is [L, B, E], or [B, L, E] when `batch_first`, or [L, E] for one
/// sequence. Packed data is [tokens, E].
class MultiheadAttention : public Module {
 public:
  /// `embed_dim` is E, a multiple of `num_heads`.
  MultiheadAttention(StrictInt embed_dim, StrictInt num_heads, const MultiheadAttentionOptions& options = {});

  /// Self-attention. Either padding mask serves for both the queries and the keys.
  AttentionResult<Tensor> operator()(const Tensor& x,
                                     const MultiheadAttentionCallOptions& options = {}) const;
  AttentionResult<PackedSequence> operator()(const PackedSequence& x,
                                             const MultiheadAttentionCallOptions& options = {}) const;

  /// Attention over other keys and values, which are both dense or both packed. The output is arranged like
  /// the query.
  AttentionResult<Tensor> operator()(const Tensor& query, SequenceOperand key, SequenceOperand value,
                                     const MultiheadAttentionCallOptions& options = {}) const;
  AttentionResult<PackedSequence> operator()(const PackedSequence& query, SequenceOperand key,
                                             SequenceOperand value,
                                             const MultiheadAttentionCallOptions& options = {}) const;

  /// The heads' results before `out_proj`, for a layer that fuses that with what follows. Packed input may
  /// come with the padding masks that it was packed by.
  AttentionResult<PackedSequence> context(const PackedSequence& query, SequenceOperand key,
                                          SequenceOperand value,
                                          const MultiheadAttentionCallOptions& options = {}) const;

  void members(Members& visit) override;

  /// [3E, E]. With another `kdim`, `vdim` or `num_kv_heads` it is undefined, and three weights stand in.
  Tensor in_proj_weight;
  Tensor q_proj_weight;  ///< [E, E]
  Tensor k_proj_weight;  ///< [K, kdim], where K is E · num_kv_heads / num_heads
  Tensor v_proj_weight;  ///< [K, vdim]
  Tensor in_proj_bias;   ///< [E + 2K]
  Linear out_proj;       ///< mixes the heads' results, from E to E

 private:
  enum class Part : std::uint8_t { query, key, value };

  AttentionResult<Tensor> run(SequenceOperand query, SequenceOperand key, SequenceOperand value,
                              const MultiheadAttentionCallOptions& options) const;
  void check_inputs(const Tensor& query, SequenceOperand key, SequenceOperand value) const;
  const Tensor& weight_of(Part part) const;
  PackedSequence project(const PackedSequence& x, Part part) const;
  PackedSequence attend(PackedSequence query, KeysAndValues own, KVCache* cache,
                        const AttentionOptions& how) const;

  std::int64_t num_heads_;
  std::int64_t head_dim_;
  MultiheadAttentionOptions options_;
  std::int64_t slot_;  // its own in any cache, wherever the module has moved
};

}  // namespace weft::nn

// Transformer layers and stacks. Dense input is [L, B, E], or [B, L, E] when `batch_first`, or [L, E] for one
// sequence; packed data is [tokens, E]. Padding is never computed on, and is 0 in the output.
#pragma once

#include <weft/matmul.hpp>
#include <weft/nn/attention.hpp>

#include <optional>
#include <vector>

namespace weft::nn {

using weft::Activation;

/// The most layers that a stack can have.
inline constexpr std::int64_t max_transformer_layers = 1 << 16;

struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  bool rotary = false;  ///< rotary positions in self-attention
  double rotary_base = 10000;
  std::optional<std::int64_t> num_kv_heads{};  ///< the heads of keys and values; defaults to `nhead`
};

struct TransformerStackOptions {
  std::int64_t num_layers = 6;
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  bool final_norm = false;
  bool rotary = false;
  double rotary_base = 10000;
  std::optional<std::int64_t> num_kv_heads{};
};

struct TransformerOptions {
  std::int64_t num_encoder_layers = 6;
  std::int64_t num_decoder_layers = 6;
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  bool rotary = false;
  double rotary_base = 10000;
  std::optional<std::int64_t> num_kv_heads{};
};

/// With a cache, the input and its padding mask cover only the new tokens.
struct EncoderCallOptions {
  AttentionMask attn_mask{};
  PaddingMask key_padding_mask{};
  bool is_causal = false;
  KVCache* cache = nullptr;
};

/// With a cache, the target and its padding mask cover only the new tokens, and the memory is the same in
/// each call.
struct DecoderCallOptions {
  AttentionMask tgt_mask{};
  AttentionMask memory_mask{};
  PaddingMask tgt_key_padding_mask{};
  PaddingMask memory_key_padding_mask{};
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
  KVCache* cache = nullptr;
};

struct TransformerCallOptions {
  AttentionMask src_mask{};
  AttentionMask tgt_mask{};
  AttentionMask memory_mask{};
  PaddingMask src_key_padding_mask{};
  PaddingMask tgt_key_padding_mask{};
  PaddingMask memory_key_padding_mask{};  ///< defaults to the source's
  bool src_is_causal = false;
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// Self-attention, then a feed-forward network.
class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(StrictInt d_model, StrictInt nhead, const TransformerLayerOptions& options = {});

  Tensor operator()(const Tensor& src, const EncoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& src, const EncoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  MultiheadAttention self_attn;
  Linear linear1;
  Linear linear2;
  LayerNorm norm1;
  LayerNorm norm2;

 private:
  TransformerLayerOptions options_;
};

/// Self-attention, attention over a memory, then a feed-forward network.
class TransformerDecoderLayer : public Module {
 public:
  TransformerDecoderLayer(StrictInt d_model, StrictInt nhead, const TransformerLayerOptions& options = {});

  /// The memory may be dense or packed, whichever the target is.
  Tensor operator()(const Tensor& tgt, SequenceOperand memory, const DecoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& tgt, SequenceOperand memory,
                            const DecoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  MultiheadAttention self_attn;
  MultiheadAttention multihead_attn;
  Linear linear1;
  Linear linear2;
  LayerNorm norm1;
  LayerNorm norm2;
  LayerNorm norm3;

 private:
  TransformerLayerOptions options_;
};

/// A stack of encoder layers, each initialised on its own. With `is_causal` it is a language model's body.
class TransformerEncoder : public Module {
 public:
  TransformerEncoder(StrictInt d_model, StrictInt nhead, const TransformerStackOptions& options = {});

  Tensor operator()(const Tensor& src, const EncoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& src, const EncoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  std::vector<TransformerEncoderLayer> layers;
  std::optional<LayerNorm> norm;

 private:
  bool batch_first_;
};

/// A stack of decoder layers, each initialised on its own.
class TransformerDecoder : public Module {
 public:
  TransformerDecoder(StrictInt d_model, StrictInt nhead, const TransformerStackOptions& options = {});

  Tensor operator()(const Tensor& tgt, SequenceOperand memory, const DecoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& tgt, SequenceOperand memory,
                            const DecoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  std::vector<TransformerDecoderLayer> layers;
  std::optional<LayerNorm> norm;

 private:
  bool batch_first_;
};

/// An encoder and a decoder, each with a final norm. To decode, call the two apart and give `decoder` a
/// cache.
class Transformer : public Module {
 public:
  Transformer(StrictInt d_model, StrictInt nhead, const TransformerOptions& options = {});

  Tensor operator()(const Tensor& src, const Tensor& tgt, const TransformerCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& src, const PackedSequence& tgt,
                            const TransformerCallOptions& options = {}) const;

  void members(Members& visit) override;

  TransformerEncoder encoder;
  TransformerDecoder decoder;
};

}  // namespace weft::nn

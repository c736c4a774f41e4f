// Transformer layers and stacks, for B sequences of L tokens. Tokens are E = `d_model` wide, and attention
// has `nhead` heads. Dense input is [L, B, E], or [B, L, E] when `batch_first`, or [L, E] for one sequence;
// packed data is [tokens, E]. The output has the shape of the input, or of the target where there are two.
// Padding is never computed on, and is 0 in the output.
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
  std::int64_t dim_feedforward = 2048;       ///< the width inside the feed-forward network
  double dropout = 0.1;                      ///< the probability of every dropout in the layer
  Activation activation = Activation::relu;  ///< `relu`, `gelu`, `gelu_tanh` or `silu`
  double layer_norm_eps = 1e-5;              ///< the `eps` of the norms
  bool batch_first = false;                  ///< dense input and output are [B, L, E], not [L, B, E]
  bool norm_first = false;                   ///< normalises each block's input, not its sum with the residual
  bool bias = true;                          ///< whether the linear layers and the norms have biases
  bool rotary = false;                       ///< rotary positions in self-attention
  double rotary_base = 10000;                ///< the `base` of their angles
  std::optional<std::int64_t> num_kv_heads{};  ///< the heads of keys and values; defaults to `nhead`
};

struct TransformerStackOptions {
  std::int64_t num_layers = 6;  ///< at most 65,536
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  bool final_norm = false;  ///< adds a `LayerNorm` after the last layer
  bool rotary = false;
  double rotary_base = 10000;
  std::optional<std::int64_t> num_kv_heads{};
};

struct TransformerOptions {
  std::int64_t num_encoder_layers = 6;  ///< at most 65,536
  std::int64_t num_decoder_layers = 6;  ///< at most 65,536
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
  AttentionMask attn_mask{};       ///< which tokens each token sees
  PaddingMask key_padding_mask{};  ///< which positions of dense input are padding
  bool is_causal = false;          ///< hides later tokens, on top of any masks
  KVCache* cache = nullptr;        ///< holds the tokens of earlier calls, for decoding
};

/// With a cache, the target and its padding mask cover only the new tokens, and the memory is the same in
/// each call.
struct DecoderCallOptions {
  AttentionMask tgt_mask{};               ///< which tokens of the target each of them sees
  AttentionMask memory_mask{};            ///< which tokens of the memory each of the target sees
  PaddingMask tgt_key_padding_mask{};     ///< which positions of a dense target are padding
  PaddingMask memory_key_padding_mask{};  ///< which positions of a dense memory are padding
  bool tgt_is_causal = false;             ///< hides later tokens of the target
  bool memory_is_causal = false;          ///< hides later tokens of the memory, aligned at the end
  KVCache* cache = nullptr;
};

struct TransformerCallOptions {
  AttentionMask src_mask{};  ///< which tokens of the source each of them sees
  AttentionMask tgt_mask{};
  AttentionMask memory_mask{};
  PaddingMask src_key_padding_mask{};  ///< which positions of a dense source are padding
  PaddingMask tgt_key_padding_mask{};
  /// Which positions of the encoder's output are padding; defaults to the source's.
  PaddingMask memory_key_padding_mask{};
  bool src_is_causal = false;  ///< hides later tokens of the source
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// Self-attention, then a feed-forward network.
class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(StrictInt d_model, StrictInt nhead, const TransformerLayerOptions& options = {});

  /// Gives a new vector for each token of `src`. Dense input is [L, B, E], [B, L, E] when `batch_first`, or
  /// [L, E]; packed data is [tokens, E].
  Tensor operator()(const Tensor& src, const EncoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& src, const EncoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  MultiheadAttention self_attn;
  Linear linear1;   ///< from E to `dim_feedforward`
  Linear linear2;   ///< and back to E
  LayerNorm norm1;  ///< for the attention
  LayerNorm norm2;  ///< for the feed-forward network

 private:
  TransformerLayerOptions options_;
};

/// Self-attention, attention over a memory such as an encoder's output, then a feed-forward network.
class TransformerDecoderLayer : public Module {
 public:
  TransformerDecoderLayer(StrictInt d_model, StrictInt nhead, const TransformerLayerOptions& options = {});

  /// Gives a new vector for each token of `tgt`. Dense input is [L, B, E], [B, L, E] when `batch_first`, or
  /// [L, E]; packed data is [tokens, E]. The memory may be dense or packed, whichever the target is.
  Tensor operator()(const Tensor& tgt, SequenceOperand memory, const DecoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& tgt, SequenceOperand memory,
                            const DecoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  MultiheadAttention self_attn;
  MultiheadAttention multihead_attn;  ///< over the memory
  Linear linear1;                     ///< from E to `dim_feedforward`
  Linear linear2;                     ///< and back to E
  LayerNorm norm1;                    ///< for the self-attention
  LayerNorm norm2;                    ///< for the attention over the memory
  LayerNorm norm3;                    ///< for the feed-forward network

 private:
  TransformerLayerOptions options_;
};

/// A stack of encoder layers, each initialised on its own. With `is_causal` it is a language model's body.
class TransformerEncoder : public Module {
 public:
  TransformerEncoder(StrictInt d_model, StrictInt nhead, const TransformerStackOptions& options = {});

  /// Gives a new vector for each token of `src`. Dense input is [L, B, E], [B, L, E] when `batch_first`, or
  /// [L, E]; packed data is [tokens, E].
  Tensor operator()(const Tensor& src, const EncoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& src, const EncoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  std::vector<TransformerEncoderLayer> layers;
  std::optional<LayerNorm> norm;  ///< with `final_norm`

 private:
  bool batch_first_;
};

/// A stack of decoder layers, each initialised on its own.
class TransformerDecoder : public Module {
 public:
  TransformerDecoder(StrictInt d_model, StrictInt nhead, const TransformerStackOptions& options = {});

  /// Gives a new vector for each token of `tgt`. Dense input is [L, B, E], [B, L, E] when `batch_first`, or
  /// [L, E]; packed data is [tokens, E]. The memory may be dense or packed, whichever the target is.
  Tensor operator()(const Tensor& tgt, SequenceOperand memory, const DecoderCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& tgt, SequenceOperand memory,
                            const DecoderCallOptions& options = {}) const;

  void members(Members& visit) override;

  std::vector<TransformerDecoderLayer> layers;
  std::optional<LayerNorm> norm;  ///< with `final_norm`

 private:
  bool batch_first_;
};

/// An encoder and a decoder, each with a final norm. To decode, call the two apart and give `decoder` a
/// cache.
class Transformer : public Module {
 public:
  Transformer(StrictInt d_model, StrictInt nhead, const TransformerOptions& options = {});

  /// Encodes `src`, and with that as the memory, gives a new vector for each token of `tgt`.
  Tensor operator()(const Tensor& src, const Tensor& tgt, const TransformerCallOptions& options = {}) const;
  PackedSequence operator()(const PackedSequence& src, const PackedSequence& tgt,
                            const TransformerCallOptions& options = {}) const;

  void members(Members& visit) override;

  TransformerEncoder encoder;
  TransformerDecoder decoder;
};

}  // namespace weft::nn

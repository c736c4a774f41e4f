#include <weft/matmul.hpp>
#include <weft/nn/init.hpp>
#include <weft/nn/transformer.hpp>

#include "nn/src/layers/arrangement.hpp"
#include "nn/src/layers/layer_support.hpp"

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

// Not through `parameters()`, which would tell optimizers that the program knows of these weights.
void redraw_matrices(const Module& module) {
  for (const Members::Entry& entry : Members::of(module)) {
    if (entry.child != nullptr) redraw_matrices(*entry.child);
    if (entry.child == nullptr && entry.tensor.dim() > 1) init::xavier_uniform_(entry.tensor);
  }
}

void visit_settings(Members& visit, const TransformerLayerOptions& options) {
  constexpr std::array activations{"relu", "gelu", "gelu_tanh", "silu"};
  visit.setting("activation", activations.at(static_cast<std::size_t>(options.activation)));
  visit.setting("norm_first", options.norm_first);
}

// A layer's residual connections, in one call.
class Residual {
 public:
  Residual(const TransformerLayerOptions& options, TrainingMode mode)
      : options_(options), dropout_(mode.dropout_p(options.dropout)) {}

  // x + dropout(last(branch(x))), with the norm before the branch or after the sum.
  template <class Branch>
  PackedSequence add_branch(const PackedSequence& x, const LayerNorm& norm, const Linear& last,
                            const Branch& branch) const {
    const Tensor inner = branch(options_.norm_first ? norm(x) : x);
    const Tensor sum =
        fused_linear(inner, last.weight, last.bias, {.dropout_p = dropout_, .residual = x.data()});
    return x.with_data(options_.norm_first ? sum : norm(sum));
  }

  PackedSequence self_attention(const PackedSequence& x, const LayerNorm& norm,
                                const MultiheadAttention& attention,
                                const MultiheadAttentionCallOptions& call) const {
    return add_branch(x, norm, attention.out_proj, [&](const PackedSequence& in) {
      return attention.context(in, in, in, call).output.data();
    });
  }

  PackedSequence feed_forward(const PackedSequence& x, const LayerNorm& norm, const Linear& first,
                              const Linear& last) const {
    return add_branch(x, norm, last, [&](const PackedSequence& in) {
      return fused_linear(in.data(), first.weight, first.bias,
                          {.activation = options_.activation, .dropout_p = dropout_});
    });
  }

 private:
  const TransformerLayerOptions& options_;
  double dropout_;
};

// Dense input is packed once, runs packed and is unpacked once.
template <class Run>
Tensor run_packed(const Tensor& x, const char* argument, bool batch_first, const PaddingMask& mask,
                  const Run& run) {
  const Arrangement tokens(x, argument, batch_first, mask);
  return tokens.unpack(run(tokens.pack(x)).data());
}

void check_packed(const PackedSequence& x, const Linear& first, const char* argument) {
  check_projectable(x.data(), first.weight, argument);
  check(x.data().dim() == 2, "expected packed {} of shape [tokens, E], but got {}", argument,
        x.data().shape());
}

MultiheadAttention attention_for(const char* name, std::int64_t d_model, std::int64_t nhead,
                                 const TransformerLayerOptions& options, bool rotary) {
  const Op op(name);
  check(options.dim_feedforward > 0, "expected a positive dim_feedforward, but got {}",
        options.dim_feedforward);
  return {d_model,
          nhead,
          {.dropout = options.dropout,
           .bias = options.bias,
           .batch_first = options.batch_first,
           .rotary = rotary,
           .rotary_base = options.rotary_base,
           .num_kv_heads = options.num_kv_heads}};
}

LayerNorm norm_for(std::int64_t d_model, const TransformerLayerOptions& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

// The options that a stack hands to its layers, and a transformer to its stacks.
template <class To, class From>
To shared_options(const From& options) {
  return {.dim_feedforward = options.dim_feedforward,
          .dropout = options.dropout,
          .activation = options.activation,
          .layer_norm_eps = options.layer_norm_eps,
          .batch_first = options.batch_first,
          .norm_first = options.norm_first,
          .bias = options.bias,
          .rotary = options.rotary,
          .rotary_base = options.rotary_base,
          .num_kv_heads = options.num_kv_heads};
}

template <class Stack>
void build(Stack& stack, std::int64_t d_model, std::int64_t nhead, const TransformerStackOptions& options) {
  check(options.num_layers > 0 && options.num_layers <= max_transformer_layers,
        "expected num_layers between 1 and {}, but got {}", max_transformer_layers, options.num_layers);
  const auto layer_options = shared_options<TransformerLayerOptions>(options);
  for (std::int64_t i = 0; i < options.num_layers; ++i) {
    stack.layers.emplace_back(d_model, nhead, layer_options);
  }
  if (options.final_norm) stack.norm = norm_for(d_model, layer_options);
}

template <class Stack>
Stack stack_for(std::int64_t d_model, std::int64_t nhead, std::int64_t num_layers,
                const TransformerOptions& options) {
  const Op op("Transformer");
  auto stack_options = shared_options<TransformerStackOptions>(options);
  stack_options.num_layers = num_layers;
  stack_options.final_norm = true;
  return {d_model, nhead, stack_options};
}

template <class Sequences>
Sequences transform(const Transformer& model, const Sequences& src, const Sequences& tgt,
                    const TransformerCallOptions& options) {
  const Op op("Transformer");
  const Sequences memory = model.encoder(src, {.attn_mask = options.src_mask,
                                               .key_padding_mask = options.src_key_padding_mask,
                                               .is_causal = options.src_is_causal});
  const bool has_own_mask = options.memory_key_padding_mask.defined();
  return model.decoder(tgt, memory,
                       {.tgt_mask = options.tgt_mask,
                        .memory_mask = options.memory_mask,
                        .tgt_key_padding_mask = options.tgt_key_padding_mask,
                        .memory_key_padding_mask =
                            has_own_mask ? options.memory_key_padding_mask : options.src_key_padding_mask,
                        .tgt_is_causal = options.tgt_is_causal,
                        .memory_is_causal = options.memory_is_causal});
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(StrictInt d_model, StrictInt nhead,
                                                 const TransformerLayerOptions& options)
    : self_attn(attention_for("TransformerEncoderLayer", d_model, nhead, options, options.rotary)),
      linear1(d_model, options.dim_feedforward, {.bias = options.bias}),
      linear2(options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(norm_for(d_model, options)),
      norm2(norm_for(d_model, options)),
      options_(options) {}

void TransformerEncoderLayer::members(Members& visit) {
  visit("self_attn", self_attn);
  visit("linear1", linear1);
  visit("linear2", linear2);
  visit("norm1", norm1);
  visit("norm2", norm2);
  visit_settings(visit, options_);
}

Tensor TransformerEncoderLayer::operator()(const Tensor& src, const EncoderCallOptions& options) const {
  const LayerOp op("TransformerEncoderLayer", *this);
  check_projectable(src, linear1.weight, "src");
  return run_packed(src, "src", options_.batch_first, options.key_padding_mask,
                    [&](const PackedSequence& x) { return (*this)(x, options); });
}

PackedSequence TransformerEncoderLayer::operator()(const PackedSequence& src,
                                                   const EncoderCallOptions& options) const {
  const LayerOp op("TransformerEncoderLayer", *this);
  check_packed(src, linear1, "src");
  const MultiheadAttentionCallOptions within{.key_padding_mask = options.key_padding_mask,
                                             .attn_mask = options.attn_mask,
                                             .is_causal = options.is_causal,
                                             .cache = options.cache,
                                             .query_padding_mask = options.key_padding_mask};
  const KVCache::Rollback rollback(options.cache);
  const Residual residual(options_, is_training());
  return residual.feed_forward(residual.self_attention(src, norm1, self_attn, within), norm2, linear1,
                               linear2);
}

TransformerDecoderLayer::TransformerDecoderLayer(StrictInt d_model, StrictInt nhead,
                                                 const TransformerLayerOptions& options)
    : self_attn(attention_for("TransformerDecoderLayer", d_model, nhead, options, options.rotary)),
      multihead_attn(attention_for("TransformerDecoderLayer", d_model, nhead, options, false)),
      linear1(d_model, options.dim_feedforward, {.bias = options.bias}),
      linear2(options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(norm_for(d_model, options)),
      norm2(norm_for(d_model, options)),
      norm3(norm_for(d_model, options)),
      options_(options) {}

void TransformerDecoderLayer::members(Members& visit) {
  visit("self_attn", self_attn);
  visit("multihead_attn", multihead_attn);
  visit("linear1", linear1);
  visit("linear2", linear2);
  visit("norm1", norm1);
  visit("norm2", norm2);
  visit("norm3", norm3);
  visit_settings(visit, options_);
}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, SequenceOperand memory,
                                           const DecoderCallOptions& options) const {
  const LayerOp op("TransformerDecoderLayer", *this);
  check_projectable(tgt, linear1.weight, "tgt");
  return run_packed(tgt, "tgt", options_.batch_first, options.tgt_key_padding_mask,
                    [&](const PackedSequence& x) { return (*this)(x, memory, options); });
}

PackedSequence TransformerDecoderLayer::operator()(const PackedSequence& tgt, SequenceOperand memory,
                                                   const DecoderCallOptions& options) const {
  const LayerOp op("TransformerDecoderLayer", *this);
  check_packed(tgt, linear1, "tgt");
  check_projectable(memory.data(), linear1.weight, "memory");
  const MultiheadAttentionCallOptions within{.key_padding_mask = options.tgt_key_padding_mask,
                                             .attn_mask = options.tgt_mask.named("tgt_mask"),
                                             .is_causal = options.tgt_is_causal,
                                             .cache = options.cache,
                                             .query_padding_mask = options.tgt_key_padding_mask};
  const MultiheadAttentionCallOptions across{.key_padding_mask = options.memory_key_padding_mask,
                                             .attn_mask = options.memory_mask.named("memory_mask"),
                                             .is_causal = options.memory_is_causal,
                                             .cache = options.cache,
                                             .static_kv = true,
                                             .query_padding_mask = options.tgt_key_padding_mask};
  const KVCache::Rollback rollback(options.cache);
  const Residual residual(options_, is_training());
  PackedSequence x = residual.self_attention(tgt, norm1, self_attn, within);
  x = residual.add_branch(x, norm2, multihead_attn.out_proj, [&](const PackedSequence& in) {
    return multihead_attn.context(in, memory, memory, across).output.data();
  });
  return residual.feed_forward(x, norm3, linear1, linear2);
}

TransformerEncoder::TransformerEncoder(StrictInt d_model, StrictInt nhead,
                                       const TransformerStackOptions& options)
    : batch_first_(options.batch_first) {
  const Op op("TransformerEncoder");
  build(*this, d_model, nhead, options);
}

void TransformerEncoder::members(Members& visit) {
  visit("layers", layers);
  visit("norm", norm);
}

Tensor TransformerEncoder::operator()(const Tensor& src, const EncoderCallOptions& options) const {
  const LayerOp op("TransformerEncoder", *this);
  if (!layers.empty()) check_projectable(src, layers.front().linear1.weight, "src");
  return run_packed(src, "src", batch_first_, options.key_padding_mask,
                    [&](const PackedSequence& x) { return (*this)(x, options); });
}

PackedSequence TransformerEncoder::operator()(const PackedSequence& src,
                                              const EncoderCallOptions& options) const {
  const LayerOp op("TransformerEncoder", *this);
  const KVCache::Rollback rollback(options.cache);
  PackedSequence x = src;
  for (const TransformerEncoderLayer& layer : layers) x = layer(x, options);
  return norm ? (*norm)(x) : x;
}

TransformerDecoder::TransformerDecoder(StrictInt d_model, StrictInt nhead,
                                       const TransformerStackOptions& options)
    : batch_first_(options.batch_first) {
  const Op op("TransformerDecoder");
  build(*this, d_model, nhead, options);
}

void TransformerDecoder::members(Members& visit) {
  visit("layers", layers);
  visit("norm", norm);
}

Tensor TransformerDecoder::operator()(const Tensor& tgt, SequenceOperand memory,
                                      const DecoderCallOptions& options) const {
  const LayerOp op("TransformerDecoder", *this);
  if (!layers.empty()) check_projectable(tgt, layers.front().linear1.weight, "tgt");
  return run_packed(tgt, "tgt", batch_first_, options.tgt_key_padding_mask,
                    [&](const PackedSequence& x) { return (*this)(x, memory, options); });
}

PackedSequence TransformerDecoder::operator()(const PackedSequence& tgt, SequenceOperand memory,
                                              const DecoderCallOptions& options) const {
  const LayerOp op("TransformerDecoder", *this);
  if (memory.layout() == nullptr) {
    if (!layers.empty()) check_projectable(memory.data(), layers.front().linear1.weight, "memory");
    const Arrangement source(memory, "memory", batch_first_, options.memory_key_padding_mask);
    // One packed copy serves all layers. With a cache, only the first call reads the memory at all.
    if (options.cache == nullptr) return (*this)(tgt, source.pack(memory.data()), options);
  }
  const KVCache::Rollback rollback(options.cache);
  PackedSequence x = tgt;
  for (const TransformerDecoderLayer& layer : layers) x = layer(x, memory, options);
  return norm ? (*norm)(x) : x;
}

Transformer::Transformer(StrictInt d_model, StrictInt nhead, const TransformerOptions& options)
    : encoder(stack_for<TransformerEncoder>(d_model, nhead, options.num_encoder_layers, options)),
      decoder(stack_for<TransformerDecoder>(d_model, nhead, options.num_decoder_layers, options)) {
  if (!SkipInit::is_active()) redraw_matrices(*this);
}

void Transformer::members(Members& visit) {
  visit("encoder", encoder);
  visit("decoder", decoder);
}

Tensor Transformer::operator()(const Tensor& src, const Tensor& tgt,
                               const TransformerCallOptions& options) const {
  return transform(*this, src, tgt, options);
}

PackedSequence Transformer::operator()(const PackedSequence& src, const PackedSequence& tgt,
                                       const TransformerCallOptions& options) const {
  return transform(*this, src, tgt, options);
}

}  // namespace weft::nn

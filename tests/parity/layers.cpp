// The basic layers and the ops on packed sequences, as layers.py builds and calls them.
#include "sample.hpp"

#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/nn/layers.hpp>

namespace weft::parity {
namespace {

template <class Layer>
Tensors run(Sample& s, Layer layer) {
  s.load(layer);
  if (!s.has("lengths")) return {layer(s.input())};
  return {layer(PackedSequence(s.input(), s.integers("lengths"))).data()};
}

Tensors replay_linear(Sample& s) {
  return run(s,
             nn::Linear(s.integer("in_features"), s.integer("out_features"), {.bias = s.flag("bias", true)}));
}

Tensors replay_embedding(Sample& s) {
  nn::EmbeddingOptions options;
  if (s.has("padding_idx")) options.padding_idx = s.integer("padding_idx");
  return run(s, nn::Embedding(s.integer("num_embeddings"), s.integer("embedding_dim"), options));
}

Tensors replay_layer_norm_module(Sample& s) {
  return run(s, nn::LayerNorm(s.integer("normalized_shape"),
                              {.eps = s.real("eps", 1e-5),
                               .elementwise_affine = s.flag("elementwise_affine", true),
                               .bias = s.flag("bias", true)}));
}

Tensors replay_rms_norm_module(Sample& s) {
  nn::RMSNormOptions options{.elementwise_affine = s.flag("elementwise_affine", true)};
  if (s.has("eps")) options.eps = s.real("eps");
  return run(s, nn::RMSNorm(s.integer("normalized_shape"), options));
}

Tensors replay_conv1d_module(Sample& s) {
  return run(s, nn::Conv1d(s.integer("in_channels"), s.integer("out_channels"), s.integer("kernel_size"),
                           {.stride = s.integer("stride", 1),
                            .padding = s.integer("padding", 0),
                            .dilation = s.integer("dilation", 1),
                            .groups = s.integer("groups", 1),
                            .bias = s.flag("bias", true),
                            .causal = s.flag("causal")}));
}

Tensors replay_sequential(Sample& s) {
  return run(s, nn::Sequential{nn::Linear(s.input().size(-1), 8), tanh, nn::LayerNorm(8), nn::Linear(8, 2)});
}

Tensors replay_pack_sequence(Sample& s) {
  const PackedSequence packed = pack_sequence(s.tensors("sequences"));
  return {packed.time_major(), from_vector(packed.batch_sizes()), from_vector(packed.sorted_indices())};
}

Tensors replay_pad_sequence(Sample& s) {
  const PaddingSide side = s.text("padding_side") == "left" ? PaddingSide::left : PaddingSide::right;
  return {pad_sequence(s.tensors("sequences"), {.batch_first = s.flag("batch_first"),
                                                .padding_value = s.number("padding_value"),
                                                .padding_side = side})};
}

Tensors replay_pad_packed_sequence(Sample& s) {
  PadPackedOptions options{.batch_first = s.flag("batch_first"), .padding_value = s.number("padding_value")};
  if (s.has("total_length")) options.total_length = s.integer("total_length");
  const auto [padded, lengths] = pad_packed_sequence(
      pack_padded_sequence(s.input(), s.integers("lengths"), {options.batch_first}), options);
  return {padded, from_vector(lengths)};
}

}  // namespace

Replays layer_replays() {
  return {
      {"Linear", replay_linear},
      {"Embedding", replay_embedding},
      {"LayerNorm", replay_layer_norm_module},
      {"RMSNorm", replay_rms_norm_module},
      {"Conv1d", replay_conv1d_module},
      {"Sequential", replay_sequential},
      {"pack_sequence", replay_pack_sequence},
      {"pad_sequence", replay_pad_sequence},
      {"pad_packed_sequence", replay_pad_packed_sequence},
  };
}

}  // namespace weft::parity

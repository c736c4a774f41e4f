#include <weft/creation.hpp>
#include <weft/dropout.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/matmul.hpp>
#include <weft/nn/layers.hpp>
#include <weft/normalization.hpp>
#include <weft/views.hpp>

#include "nn/src/layers/layer_support.hpp"

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

// A layer that took the dim that counts tokens for features would mix the sequences.
const Tensor& tokens_of(const PackedSequence& x, std::int64_t feature_dims) {
  check(x.data().dim() > feature_dims, "expected packed data of at least {} dims, but got shape {}",
        feature_dims + 1, x.data().shape());
  return x.data();
}

void check_norm(const Shape& normalized_shape, double eps) {
  check(!normalized_shape.empty(), "expected a normalized_shape with dims, but got none");
  check_non_negative(eps, "eps");
}

}  // namespace

Linear::Linear(StrictInt in_features, StrictInt out_features, const LinearOptions& options) {
  const Op op("Linear");
  weight = uniform_parameter({out_features, in_features}, in_features);
  if (options.bias) bias = uniform_parameter({out_features}, in_features);
  remember_shapes(*this);
}

void Linear::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
}

Tensor Linear::operator()(const Tensor& x) const {
  const LayerOp op("Linear", *this);
  return linear(x, weight, bias);
}

PackedSequence Linear::operator()(const PackedSequence& x) const {
  const LayerOp op("Linear", *this);
  return x.with_data(linear(tokens_of(x, 1), weight, bias));
}

Embedding::Embedding(StrictInt num_embeddings, StrictInt embedding_dim, const EmbeddingOptions& options)
    : options_(options) {
  const Op op("Embedding");
  const std::int64_t row = options.padding_idx.value_or(0);
  check(!options.padding_idx || (row < 0 ? -(row + 1) : row) < num_embeddings,
        "expected padding_idx within {} rows, but got {}", num_embeddings, row);
  const Shape shape{num_embeddings, embedding_dim};
  weight = SkipInit::is_active() ? zero_parameter(shape) : randn(shape, {.requires_grad = true});
  if (options.padding_idx && !SkipInit::is_active()) zero_(select(weight.detach(), 0, row));
  remember_shapes(*this);
}

void Embedding::members(Members& visit) { visit("weight", weight); }

Tensor Embedding::operator()(const Tensor& indices) const {
  const LayerOp op("Embedding", *this);
  return embedding(indices, weight, {.padding_idx = options_.padding_idx});
}

PackedSequence Embedding::operator()(const PackedSequence& indices) const {
  return indices.with_data((*this)(indices.data()));
}

Dropout::Dropout(double p) : p_(p) {
  const Op op("Dropout");
  check_probability(p, "p");
}

Tensor Dropout::operator()(const Tensor& x) const {
  const Op op("Dropout");
  return dropout(x, p_, {.training = is_training()});
}

PackedSequence Dropout::operator()(const PackedSequence& x) const { return x.with_data((*this)(x.data())); }

LayerNorm::LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  const Op op("LayerNorm");
  check_norm(normalized_shape_, eps_);
  if (options.elementwise_affine) weight = ones(normalized_shape_, {.requires_grad = true});
  if (options.elementwise_affine && options.bias) bias = zeros(normalized_shape_, {.requires_grad = true});
  remember_shapes(*this);
}

void LayerNorm::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit.setting("eps", eps_);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const LayerOp op("LayerNorm", *this);
  return layer_norm(x, normalized_shape_, {.weight = weight, .bias = bias, .eps = eps_});
}

PackedSequence LayerNorm::operator()(const PackedSequence& x) const {
  const LayerOp op("LayerNorm", *this);
  return x.with_data((*this)(tokens_of(x, normalized_shape_.size())));
}

RMSNorm::RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options)
    : normalized_shape_(normalized_shape), eps_(options.eps) {
  const Op op("RMSNorm");
  check_norm(normalized_shape_, eps_.value_or(0));
  if (options.elementwise_affine) weight = ones(normalized_shape_, {.requires_grad = true});
  remember_shapes(*this);
}

void RMSNorm::members(Members& visit) {
  visit("weight", weight);
  if (eps_) visit.setting("eps", *eps_);
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  const LayerOp op("RMSNorm", *this);
  return rms_norm(x, normalized_shape_, {.weight = weight, .eps = eps_});
}

PackedSequence RMSNorm::operator()(const PackedSequence& x) const {
  const LayerOp op("RMSNorm", *this);
  return x.with_data((*this)(tokens_of(x, normalized_shape_.size())));
}

}  // namespace weft::nn

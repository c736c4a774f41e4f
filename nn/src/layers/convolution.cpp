#include <weft/nn/convolution.hpp>

#include "nn/src/layers/layer_support.hpp"

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

// Far past any use, and low enough that no position in a convolution overflows.
void check_extent(std::int64_t value, std::int64_t least, const char* argument) {
  check(value >= least && value <= max_sequence_length, "expected {} from {} to {}, but got {}", argument,
        least, max_sequence_length, value);
}

}  // namespace

Conv1d::Conv1d(StrictInt in_channels, StrictInt out_channels, StrictInt kernel_size,
               const Conv1dOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups, options.causal} {
  const Op op("Conv1d");
  check_extent(in_channels, 1, "in_channels");
  check_extent(out_channels, 1, "out_channels");
  check_extent(kernel_size, 1, "kernel_size");
  check_extent(options.stride, 1, "stride");
  check_extent(options.padding, 0, "padding");
  check_extent(options.dilation, 1, "dilation");
  check(!options.causal || options.padding == 0, "expected no padding beside causal, which pads, but got {}",
        options.padding);
  check(options.groups > 0 && in_channels % options.groups == 0 && out_channels % options.groups == 0,
        "expected groups that divide {} and {} channels, but got {}", in_channels, out_channels,
        options.groups);
  const std::int64_t group_width = in_channels / options.groups;
  weight = uniform_parameter({out_channels, group_width, kernel_size}, group_width * kernel_size);
  if (options.bias) bias = uniform_parameter({out_channels}, group_width * kernel_size);
  remember_shapes(*this);
}

void Conv1d::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit.setting("stride", options_.stride);
  visit.setting("padding", options_.padding);
  visit.setting("dilation", options_.dilation);
  visit.setting("groups", options_.groups);
  visit.setting("causal", options_.causal);
}

Tensor Conv1d::operator()(const Tensor& x) const {
  const LayerOp op("Conv1d", *this);
  return conv1d(x, weight, bias, options_);
}

PackedSequence Conv1d::operator()(const PackedSequence& x) const {
  const LayerOp op("Conv1d", *this);
  check_tokens(x);
  return conv1d(x, weight, bias, options_);
}

Conv1dResult<Tensor> Conv1d::operator()(const Tensor& x, const Tensor& history) const {
  const LayerOp op("Conv1d", *this);
  return conv1d_block(x, history, weight, bias, options_);
}

Conv1dResult<PackedSequence> Conv1d::operator()(const PackedSequence& x, const Tensor& history) const {
  const LayerOp op("Conv1d", *this);
  check_tokens(x);
  return conv1d_block(x, history, weight, bias, options_);
}

void Conv1d::check_tokens(const PackedSequence& x) const {
  const Shape& shape = x.data().shape();
  check(shape.size() == 2 && shape[1] == weight.size(1) * options_.groups,
        "expected packed data [N, {}], but got {}", weight.size(1) * options_.groups, shape);
}

}  // namespace weft::nn

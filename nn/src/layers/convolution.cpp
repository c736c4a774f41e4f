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

Shape height_and_width(const Shape& sizes, std::int64_t least, const char* argument) {
  check(sizes.size() == 1 || sizes.size() == 2,
        "expected {} to be one number or {{height, width}}, but got {}", argument, sizes);
  for (const std::int64_t size : sizes) check_extent(size, least, argument);
  return {sizes[0], sizes[-1]};
}

void check_channels(std::int64_t in_channels, std::int64_t out_channels, std::int64_t groups) {
  check_extent(in_channels, 1, "in_channels");
  check_extent(out_channels, 1, "out_channels");
  check(groups > 0 && in_channels % groups == 0 && out_channels % groups == 0,
        "expected groups that divide {} and {} channels, but got {}", in_channels, out_channels, groups);
}

template <class Options>
void check_window(std::int64_t kernel_size, const Options& options) {
  check_extent(kernel_size, 1, "kernel_size");
  check_extent(options.stride, 1, "stride");
  check_extent(options.padding, 0, "padding");
  check_extent(options.dilation, 1, "dilation");
}

}  // namespace

Conv1d::Conv1d(StrictInt in_channels, StrictInt out_channels, StrictInt kernel_size,
               const Conv1dOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups, options.causal} {
  const Op op("Conv1d");
  check_channels(in_channels, out_channels, options.groups);
  check_window(kernel_size, options);
  check(!options.causal || options.padding == 0, "expected no padding beside causal, which pads, but got {}",
        options.padding);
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

ConvTranspose1d::ConvTranspose1d(StrictInt in_channels, StrictInt out_channels, StrictInt kernel_size,
                                 const ConvTranspose1dOptions& options)
    : options_{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {
  const Op op("ConvTranspose1d");
  check_channels(in_channels, out_channels, options.groups);
  check_window(kernel_size, options);
  check(options.output_padding >= 0 && options.output_padding < std::max(options.stride, options.dilation),
        "expected an output_padding from 0 to less than the stride {} or the dilation {}, but got {}",
        options.stride, options.dilation, options.output_padding);
  // PyTorch takes the weight's second dim for the inputs here too.
  const std::int64_t group_width = out_channels / options.groups;
  weight = uniform_parameter({in_channels, group_width, kernel_size}, group_width * kernel_size);
  if (options.bias) bias = uniform_parameter({out_channels}, group_width * kernel_size);
  remember_shapes(*this);
}

void ConvTranspose1d::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit.setting("stride", options_.stride);
  visit.setting("padding", options_.padding);
  visit.setting("output_padding", options_.output_padding);
  visit.setting("groups", options_.groups);
  visit.setting("dilation", options_.dilation);
}

Tensor ConvTranspose1d::operator()(const Tensor& x) const {
  const LayerOp op("ConvTranspose1d", *this);
  return conv_transpose1d(x, weight, bias, options_);
}

PackedSequence ConvTranspose1d::operator()(const PackedSequence& x) const {
  const LayerOp op("ConvTranspose1d", *this);
  return conv_transpose1d(x, weight, bias, options_);
}

Conv2d::Conv2d(StrictInt in_channels, StrictInt out_channels, const Dims& kernel_size,
               const Conv2dOptions& options) {
  const Op op("Conv2d");
  check_channels(in_channels, out_channels, options.groups);
  const Shape kernel = height_and_width(kernel_size, 1, "kernel_size");
  options_ = {height_and_width(options.stride, 1, "stride"), height_and_width(options.padding, 0, "padding"),
              height_and_width(options.dilation, 1, "dilation"), options.groups};
  const std::int64_t group_width = in_channels / options.groups;
  check_extent(kernel.numel(), 1, "a number of taps");
  weight = uniform_parameter({out_channels, group_width, kernel[0], kernel[1]}, group_width * kernel.numel());
  if (options.bias) bias = uniform_parameter({out_channels}, group_width * kernel.numel());
  remember_shapes(*this);
}

void Conv2d::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit.setting("stride", weft::to_string(options_.stride));
  visit.setting("padding", weft::to_string(options_.padding));
  visit.setting("dilation", weft::to_string(options_.dilation));
  visit.setting("groups", options_.groups);
}

Tensor Conv2d::operator()(const Tensor& x) const {
  const LayerOp op("Conv2d", *this);
  return conv2d(x, weight, bias, options_);
}

}  // namespace weft::nn

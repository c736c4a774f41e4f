// The ops and layers of signals and images, as signals.py and op_db call them.
#include "sample.hpp"

#include <weft/nn/batch_norm.hpp>
#include <weft/nn/convolution.hpp>
#include <weft/nn/group_norm.hpp>
#include <weft/normalization.hpp>
#include <weft/pooling.hpp>

namespace weft::parity {
namespace {

template <class Function>
Tensor dense_or_packed(Sample& s, const Function& function) {
  return s.has("lengths") ? function(PackedSequence(s.input(), s.integers("lengths"))).data()
                          : function(s.input());
}

template <class Options>
Options window(Sample& s, Options options) {
  if (s.has("stride")) options.stride = s.integer("stride");
  options.padding = s.integer("padding", 0);
  options.ceil_mode = s.flag("ceil_mode");
  return options;
}

Tensors replay_max_pool(Sample& s) {
  const auto options = window(s, MaxPool1dFuncOptions{.dilation = s.integer("dilation", 1)});
  return {
      dense_or_packed(s, [&](const auto& x) { return max_pool1d(x, s.integer("kernel_size"), options); })};
}

Tensors replay_avg_pool(Sample& s) {
  const auto options =
      window(s, AvgPool1dFuncOptions{.count_include_pad = s.flag("count_include_pad", true)});
  return {
      dense_or_packed(s, [&](const auto& x) { return avg_pool1d(x, s.integer("kernel_size"), options); })};
}

// One number or two.
Dims sizes(Sample& s, const std::string& name, const Dims& fallback = {}) {
  return s.has(name) ? Dims(s.integers(name)) : fallback;
}

Tensors replay_conv2d(Sample& s) {
  if (!s.text("padding").empty()) throw Skip("padding is a number, never a word");
  return {conv2d(
      s.input(), s.tensor("weight"), s.tensor("bias"),
      {sizes(s, "stride", 1), sizes(s, "padding", 0), sizes(s, "dilation", 1), s.integer("groups", 1)})};
}

Tensors replay_conv2d_module(Sample& s) {
  nn::Conv2d conv(s.integer("in_channels"), s.integer("out_channels"), sizes(s, "kernel_size"),
                  {sizes(s, "stride", 1), sizes(s, "padding", 0), sizes(s, "dilation", 1),
                   s.integer("groups", 1), s.flag("bias", true)});
  s.load(conv);
  return {conv(s.input())};
}

Tensors replay_conv_transpose(Sample& s) {
  return {conv_transpose1d(s.input(), s.tensor("weight"), s.tensor("bias"),
                           {s.integer("stride", 1), s.integer("padding", 0), s.integer("output_padding", 0),
                            s.integer("groups", 1), s.integer("dilation", 1)})};
}

Tensors replay_conv_transpose_module(Sample& s) {
  nn::ConvTranspose1d conv(s.integer("in_channels"), s.integer("out_channels"), s.integer("kernel_size"),
                           {s.integer("stride", 1), s.integer("padding", 0), s.integer("output_padding", 0),
                            s.integer("groups", 1), s.flag("bias", true), s.integer("dilation", 1)});
  s.load(conv);
  return {dense_or_packed(s, conv)};
}

Tensors replay_max_pool2d(Sample& s) {
  s.flag("return_indices");  // only the values were recorded
  return {
      max_pool2d(s.input(), sizes(s, "kernel_size"),
                 {sizes(s, "stride"), sizes(s, "padding", 0), sizes(s, "dilation", 1), s.flag("ceil_mode")})};
}

Tensors replay_avg_pool2d(Sample& s) {
  AvgPool2dFuncOptions options{sizes(s, "stride"), sizes(s, "padding", 0), s.flag("ceil_mode"),
                               s.flag("count_include_pad", true)};
  if (s.has("divisor_override")) options.divisor_override = s.integer("divisor_override");
  return {avg_pool2d(s.input(), sizes(s, "kernel_size"), options)};
}

Tensors replay_group_norm(Sample& s) {
  return {group_norm(s.input(), s.integer("num_groups"),
                     {s.tensor("weight"), s.tensor("bias"), s.real("eps", 1e-5)})};
}

Tensors replay_group_norm_module(Sample& s) {
  nn::GroupNorm norm(s.integer("num_groups"), s.input().size(1),
                     {s.real("eps", 1e-5), s.flag("affine", true), s.flag("bias", true)});
  s.load(norm);
  return {dense_or_packed(s, norm)};
}

template <class Layer>
Tensors replay_batch_norm(Sample& s) {
  Layer norm(s.input().size(1), {.eps = s.real("eps", 1e-5),
                                 .momentum = s.real("momentum", 0.1),
                                 .affine = s.flag("affine", true),
                                 .track_running_stats = s.flag("track_running_stats", true),
                                 .bias = s.flag("bias", true)});
  s.load(norm);
  norm.train(s.flag("training"));
  Tensor output;
  if constexpr (std::is_same_v<Layer, nn::BatchNorm1d>) {
    output = dense_or_packed(s, norm);
  } else {
    output = norm(s.input());
  }
  return {output, norm.running_mean, norm.running_var, norm.num_batches_tracked};
}

}  // namespace

Replays signal_replays() {
  return {
      {"max_pool1d", replay_max_pool},
      {"avg_pool1d", replay_avg_pool},
      {"max_pool2d", replay_max_pool2d},
      {"avg_pool2d", replay_avg_pool2d},
      {"conv2d", replay_conv2d},
      {"Conv2d", replay_conv2d_module},
      {"conv_transpose1d", replay_conv_transpose},
      {"ConvTranspose1d", replay_conv_transpose_module},
      {"group_norm", replay_group_norm},
      {"GroupNorm", replay_group_norm_module},
      {"BatchNorm1d", replay_batch_norm<nn::BatchNorm1d>},
      {"BatchNorm2d", replay_batch_norm<nn::BatchNorm2d>},
  };
}

}  // namespace weft::parity

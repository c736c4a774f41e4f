#include <weft/convolution.hpp>

#include <weft/indexing.hpp>
#include <weft/views.hpp>

#include "ops/src/nn/convolve.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/tensor/concatenated.hpp"

#include <numeric>

namespace weft {

using namespace detail;

namespace {

void check_weight(const Tensor& x, const Tensor& weight, std::int64_t groups) {
  check_floating(x, "x");
  check_like(weight, x, "the weight");
  check(groups > 0, "expected positive groups, but got {}", groups);
}

void check_bias(const Tensor& x, const Tensor& bias, std::int64_t channels) {
  if (!bias.defined()) return;
  check_like(bias, x, "the bias");
  check_shape(bias, {channels}, "a bias");
}

WindowOptions checked_windows(const Tensor& x, std::int64_t channels, const Tensor& weight,
                              const Tensor& bias, const Conv1dFuncOptions& options) {
  const std::int64_t groups = options.groups;
  check_weight(x, weight, groups);
  check(weight.dim() == 3 && weight.size(0) % groups == 0 && channels % groups == 0 &&
            weight.size(1) == channels / groups && weight.size(2) > 0,
        "expected a weight of shape [out, in / groups, K] for {} channels in {} groups, but got {}", channels,
        groups, weight.shape());
  check_bias(x, bias, weight.size(0));
  return {{weight.size(2), options.stride, options.dilation, options.padding}, options.causal};
}

Windows windows_of(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const Conv1dFuncOptions& options) {
  check(x.dim() == 2 || x.dim() == 3, "expected x of shape [N, in, L] or [in, L], but got {}", x.shape());
  if (weight.dim() == 3 && options.groups == 1) {
    check(x.size(-2) == weight.size(1) || x.size(-1) != weight.size(1),
          "expected the channels before the steps, as in [N, in, L], but got {}; transpose the last two dims",
          x.shape());
  }
  return {checked_windows(x, x.size(-2), weight, bias, options), x.dim() == 3 ? x.size(0) : 1, x.size(-1)};
}

Windows windows_of(const PackedSequence& x, const Tensor& weight, const Tensor& bias,
                   const Conv1dFuncOptions& options) {
  const Tensor& tokens = x.data();
  check(tokens.dim() == 2, "expected packed data [N, in], but got {}", tokens.shape());
  return {checked_windows(tokens, tokens.size(1), weight, bias, options), x.layout()};
}

// The history that a block starts from. `shape` is its shape, whatever the steps.
Tensor checked_history(const Tensor& history, const Tensor& x, Shape shape, const Windows& windows,
                       bool causal) {
  check(causal, "expected a causal convolution to carry a history, but this one is not");
  const Signal& input = windows.input();
  const std::int64_t stride = windows.sliding().stride;
  const std::int64_t lengths = windows.is_packed() ? input.sequences : 1;
  for (std::int64_t i = 0; i < lengths; ++i) {
    check(input.steps(i) % stride == 0,
          "expected a block whose length is a multiple of the stride {}, but got {}", stride, input.steps(i));
  }
  shape.back() = windows.sliding().padding;
  if (!history.defined()) return filled(shape, 0, x.dtype(), x.device());
  check_like(history, x, "the history");
  check_shape(history, shape, "a history");
  return history;
}

// A history takes the padding's place.
WindowOptions unpadded(const Windows& windows) {
  Sliding sliding = windows.sliding();
  sliding.padding = 0;
  return {sliding};
}

PackedSequence convolved_tokens(const Tensor& by_channel, const Tensor& weight, const Tensor& bias,
                                const Windows& windows, std::int64_t groups) {
  return {contiguous(transpose(convolved(by_channel, weight, bias, windows, groups), 0, 1)),
          windows.output_layout()};
}

WindowOptions transposed_windows(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                 const ConvTranspose1dFuncOptions& options) {
  check_weight(x, weight, options.groups);
  check(weight.dim() == 3 && weight.size(0) > 0 && weight.size(0) % options.groups == 0,
        "expected a weight of shape [in, out / groups, K] for {} groups, but got {}", options.groups,
        weight.shape());
  check_bias(x, bias, weight.size(1) * options.groups);
  return {.sliding = {weight.size(2), options.stride, options.dilation, options.padding},
          .output_padding = options.output_padding};
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv1dFuncOptions& options) {
  const Op op("conv1d");
  return convolved(x, weight, bias, windows_of(x, weight, bias, options), options.groups);
}

PackedSequence conv1d(const PackedSequence& x, const Tensor& weight, const Tensor& bias,
                      const Conv1dFuncOptions& options) {
  const Op op("conv1d");
  const Windows windows = windows_of(x, weight, bias, options);
  return convolved_tokens(transpose(x.data(), 0, 1), weight, bias, windows, options.groups);
}

Conv1dResult<Tensor> conv1d_block(const Tensor& x, const Tensor& history, const Tensor& weight,
                                  const Tensor& bias, const Conv1dFuncOptions& options) {
  const Op op("conv1d_block");
  const Windows alone = windows_of(x, weight, bias, options);
  const Tensor before = checked_history(history, x, x.shape(), alone, options.causal);
  if (x.size(-1) == 0) return {convolved(x, weight, bias, alone, options.groups), before};
  const Tensor all = concatenated(std::array{before, x}, x.dim() - 1);
  const Windows windows(unpadded(alone), alone.input().sequences, all.size(-1));
  const Tensor output = convolved(all, weight, bias, windows, options.groups);
  // A graph keeps `all`, which a write to the history is not to change.
  const Tensor next = slice(all, -1, x.size(-1));
  return {output, output.requires_grad() ? clone(next) : next};
}

Conv1dResult<PackedSequence> conv1d_block(const PackedSequence& x, const Tensor& history,
                                          const Tensor& weight, const Tensor& bias,
                                          const Conv1dFuncOptions& options) {
  const Op op("conv1d_block");
  const Windows alone = windows_of(x, weight, bias, options);
  const Tensor before =
      checked_history(history, x.data(), {x.size(), x.data().size(1), 0}, alone, options.causal);
  const std::int64_t kept = before.size(2);

  // Among the tokens and then the histories: the columns of each sequence after its history, and of its end.
  const Tensor all = cat({transpose(x.data(), 0, 1), flatten(transpose(before, 0, 1), 1)}, 1);
  std::vector<std::int64_t> columns;
  std::vector<std::int64_t> ends;
  std::vector<std::int64_t> lengths = x.lengths();
  for (std::int64_t i = 0; i < x.size(); ++i) {
    std::vector<std::int64_t> own(kept + lengths[i]);
    std::iota(own.begin(), own.begin() + kept, x.layout().tokens() + i * kept);
    std::iota(own.begin() + kept, own.end(), x.layout().offsets()[i]);
    ends.insert(ends.end(), own.end() - kept, own.end());
    if (lengths[i] == 0) continue;
    columns.insert(columns.end(), own.begin(), own.end());
    lengths[i] += kept;
  }
  auto take = [&](const std::vector<std::int64_t>& index) {
    return index_select(all, 1, index_on(all.device(), index));
  };
  const Windows windows(unpadded(alone), SequenceLayout(std::move(lengths)));
  return {convolved_tokens(take(columns), weight, bias, windows, options.groups),
          contiguous(transpose(unflatten(take(ends), 1, {x.size(), kept}), 0, 1))};
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dFuncOptions& options) {
  const Op op("conv_transpose1d");
  const WindowOptions along = transposed_windows(x, weight, bias, options);
  check((x.dim() == 2 || x.dim() == 3) && x.size(-2) == weight.size(0),
        "expected x of shape [N, {0}, L] or [{0}, L] for a weight [in, out / groups, K] of {1}, but got {2}",
        weight.size(0), weight.shape(), x.shape());
  const Windows windows(along, x.dim() == 3 ? x.size(0) : 1, x.size(-1));
  return convolved_transposed(x, weight, bias, windows, options.groups);
}

PackedSequence conv_transpose1d(const PackedSequence& x, const Tensor& weight, const Tensor& bias,
                                const ConvTranspose1dFuncOptions& options) {
  const Op op("conv_transpose1d");
  const Tensor& tokens = x.data();
  const WindowOptions along = transposed_windows(tokens, weight, bias, options);
  check(tokens.dim() == 2 && tokens.size(1) == weight.size(0), "expected packed data [N, {}], but got {}",
        weight.size(0), tokens.shape());
  const Windows windows(along, x.layout());
  const Tensor by_channel =
      convolved_transposed(transpose(tokens, 0, 1), weight, bias, windows, options.groups);
  return {contiguous(transpose(by_channel, 0, 1)), windows.input_layout()};
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dFuncOptions& options) {
  const Op op("conv2d");
  check_weight(x, weight, options.groups);
  check(weight.dim() == 4 && weight.size(0) > 0 && weight.size(0) % options.groups == 0,
        "expected a weight of shape [out, in / groups, kH, kW] for {} groups, but got {}", options.groups,
        weight.shape());
  const std::int64_t channels = weight.size(1) * options.groups;
  check((x.dim() == 3 || x.dim() == 4) && x.size(-3) == channels,
        "expected x of shape [N, {0}, H, W] or [{0}, H, W], but got {1}; unsqueeze adds a missing dim of "
        "channels, and permute moves a misplaced one",
        channels, x.shape());
  check_bias(x, bias, weight.size(0));
  const Windows windows(
      image_options({weight.size(2), weight.size(3)}, options.stride, options.dilation, options.padding),
      x.dim() == 4 ? x.size(0) : 1, x.size(-2), x.size(-1));
  return unflatten(convolved(flatten(x, -2), weight, bias, windows, options.groups), -1,
                   {windows.output().height, windows.output().width(0)});
}

}  // namespace weft

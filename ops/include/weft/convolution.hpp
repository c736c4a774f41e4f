// Convolution over time and over images. A dense signal is [N, channels, L] or [channels, L]; a packed one
// has tokens [channels], and each of its sequences is padded and convolved on its own. Images are
// [N, channels, H, W] or [channels, H, W].
#pragma once

#include <weft/packed_sequence.hpp>

namespace weft {

struct Conv1dFuncOptions {
  std::int64_t stride = 1;    ///< from one window to the next
  std::int64_t padding = 0;   ///< zeros at each end
  std::int64_t dilation = 1;  ///< from one of a window's taps to the next
  std::int64_t groups = 1;    ///< cuts the channels into this many parts, each convolved on its own
  /// In place of `padding`, puts (K - 1) * dilation zeros before the signal, so that no output sees ahead.
  bool causal = false;
};

/// The weight is [out, in / groups, K], and the optional bias [out]. An empty packed sequence stays empty.
[[nodiscard]] Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                            const Conv1dFuncOptions& options = {});
[[nodiscard]] PackedSequence conv1d(const PackedSequence& x, const Tensor& weight, const Tensor& bias = {},
                                    const Conv1dFuncOptions& options = {});

template <class Sequences>
struct Conv1dResult {
  Sequences output;  ///< the block's part of the whole signal's result
  Tensor history;    ///< the last (K - 1) * dilation steps of input so far, [N, in, steps] or [in, steps]
};

/// One block of a longer signal, for a `causal` convolution. `history` is what the block before it gave, or
/// undefined at the start. A block's length is a multiple of the stride.
Conv1dResult<Tensor> conv1d_block(const Tensor& x, const Tensor& history, const Tensor& weight,
                                  const Tensor& bias = {},
                                  const Conv1dFuncOptions& options = {.causal = true});
Conv1dResult<PackedSequence> conv1d_block(const PackedSequence& x, const Tensor& history,
                                          const Tensor& weight, const Tensor& bias = {},
                                          const Conv1dFuncOptions& options = {.causal = true});

struct ConvTranspose1dFuncOptions {
  std::int64_t stride = 1;          ///< how far apart the input's steps land in the result
  std::int64_t padding = 0;         ///< steps cut from each end of the result
  std::int64_t output_padding = 0;  ///< steps added at its end; less than the stride or the dilation
  std::int64_t groups = 1;          ///< cuts the channels into this many parts, each convolved on its own
  std::int64_t dilation = 1;        ///< from one tap to the next
};

/// Upsamples, as the gradient of `conv1d` does. The weight is [in, out / groups, K], and the optional bias
/// [out]. L steps give (L - 1) * stride - 2 * padding + (K - 1) * dilation + output_padding + 1. An empty
/// packed sequence stays empty.
[[nodiscard]] Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                      const ConvTranspose1dFuncOptions& options = {});
[[nodiscard]] PackedSequence conv_transpose1d(const PackedSequence& x, const Tensor& weight,
                                              const Tensor& bias = {},
                                              const ConvTranspose1dFuncOptions& options = {});

/// The first three are one number, or `{height, width}`.
struct Conv2dFuncOptions {
  Dims stride = 1;          ///< from one window to the next
  Dims padding = 0;         ///< zeros on each side
  Dims dilation = 1;        ///< from one of a window's taps to the next
  std::int64_t groups = 1;  ///< cuts the channels into this many parts, each convolved on its own
};

/// The weight is [out, in / groups, kH, kW], and the optional bias [out].
[[nodiscard]] Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                            const Conv2dFuncOptions& options = {});

}  // namespace weft

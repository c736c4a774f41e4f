#pragma once

#include <weft/convolution.hpp>
#include <weft/nn/module.hpp>

namespace weft::nn {

struct Conv1dOptions {
  std::int64_t stride = 1;    ///< from one window to the next
  std::int64_t padding = 0;   ///< zeros at each end
  std::int64_t dilation = 1;  ///< from one of a window's taps to the next
  std::int64_t groups = 1;    ///< cuts the channels into this many parts, each convolved on its own
  bool bias = true;           ///< whether the layer has one
  /// In place of `padding`, puts (kernel_size - 1) * dilation zeros before the signal: no output sees ahead.
  bool causal = false;
};

/// Convolves signals over time by `conv1d`.
class Conv1d : public Module {
 public:
  Conv1d(StrictInt in_channels, StrictInt out_channels, StrictInt kernel_size,
         const Conv1dOptions& options = {});
  void members(Members& visit) override;

  /// [N, in_channels, L] or [in_channels, L] gives [N, out_channels, L'] or [out_channels, L'].
  [[nodiscard]] Tensor operator()(const Tensor& x) const;

  /// Tokens [in_channels] give tokens [out_channels]. Each sequence is padded and convolved on its own, so
  /// its length changes as L does. An empty one stays empty.
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  /// One block of a longer signal, for a causal layer. `history` is what the block before it gave, or
  /// undefined at the start. A block's length is a multiple of the stride.
  Conv1dResult<Tensor> operator()(const Tensor& x, const Tensor& history) const;
  Conv1dResult<PackedSequence> operator()(const PackedSequence& x, const Tensor& history) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, kernel_size]
  Tensor bias;    ///< [out_channels], or undefined

 private:
  void check_tokens(const PackedSequence& x) const;

  Conv1dFuncOptions options_;
};

struct ConvTranspose1dOptions {
  std::int64_t stride = 1;          ///< how far apart the input's steps land in the result
  std::int64_t padding = 0;         ///< steps cut from each end of the result
  std::int64_t output_padding = 0;  ///< steps added at its end; less than the stride or the dilation
  std::int64_t groups = 1;          ///< cuts the channels into this many parts, each convolved on its own
  bool bias = true;                 ///< whether the layer has one
  std::int64_t dilation = 1;        ///< from one tap to the next
};

/// Upsamples a signal by `conv_transpose1d`.
class ConvTranspose1d : public Module {
 public:
  ConvTranspose1d(StrictInt in_channels, StrictInt out_channels, StrictInt kernel_size,
                  const ConvTranspose1dOptions& options = {});
  void members(Members& visit) override;

  /// [N, in_channels, L] or [in_channels, L] gives [N, out_channels, L'] or [out_channels, L'].
  [[nodiscard]] Tensor operator()(const Tensor& x) const;
  /// Tokens [in_channels] give tokens [out_channels]. Each sequence's length changes as L does, and an empty
  /// one stays empty.
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  Tensor weight;  ///< [in_channels, out_channels / groups, kernel_size]
  Tensor bias;    ///< [out_channels], or undefined

 private:
  ConvTranspose1dFuncOptions options_;
};

/// The first three are one number, or `{height, width}`.
struct Conv2dOptions {
  Dims stride = 1;          ///< from one window to the next
  Dims padding = 0;         ///< zeros on each side
  Dims dilation = 1;        ///< from one of a window's taps to the next
  std::int64_t groups = 1;  ///< cuts the channels into this many parts, each convolved on its own
  bool bias = true;         ///< whether the layer has one
};

/// Convolves images by `conv2d`. `kernel_size` is one number, or `{height, width}`.
class Conv2d : public Module {
 public:
  Conv2d(StrictInt in_channels, StrictInt out_channels, const Dims& kernel_size,
         const Conv2dOptions& options = {});
  void members(Members& visit) override;

  /// [N, in_channels, H, W] gives [N, out_channels, H', W'], and likewise without N.
  [[nodiscard]] Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, kernel height, kernel width]
  Tensor bias;    ///< [out_channels], or undefined

 private:
  Conv2dFuncOptions options_;
};

}  // namespace weft::nn

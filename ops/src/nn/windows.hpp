// Where the windows of a convolution or a pooling lie.
#pragma once

#include <weft/packed_sequence.hpp>

#include "ops/kernels/convolution.hpp"

#include <optional>

namespace weft::detail {

struct WindowOptions {
  Sliding sliding;
  bool causal = false;     // pads with span - 1 zeros before each sequence, and none after it
  bool ceil_mode = false;  // keeps a last window that is cut short
  // For a transposed convolution. The lengths that `Windows` is given are then its outputs', and each input
  // is this much longer than it has to be.
  std::optional<std::int64_t> output_padding{};
};

// Down an image, and along its rows.
using ImageWindowOptions = std::array<WindowOptions, 2>;

// Each of these is one number or two.
ImageWindowOptions image_options(const Dims& kernel_size, const Dims& stride, const Dims& dilation,
                                 const Dims& padding, bool ceil_mode = false);

// The constructors refuse options that make no sense, and sequences that are shorter than a window.
class Windows {
 public:
  Windows(const WindowOptions& options, std::int64_t sequences, std::int64_t length);
  Windows(const WindowOptions& options, const SequenceLayout& layout);
  Windows(const ImageWindowOptions& options, std::int64_t images, std::int64_t height, std::int64_t width);

  const Sliding& sliding() const { return sliding_; }
  const Sliding& vertical() const { return vertical_; }
  std::int64_t taps() const { return vertical_.taps * sliding_.taps; }
  bool has_rows() const { return input_.height > 1 || vertical_ != Sliding{}; }
  // Without data or channels.
  const Signal& input() const { return input_; }
  const Signal& output() const { return output_; }
  bool is_packed() const { return layouts_.has_value(); }
  SequenceLayout input_layout() const { return layouts_.value().first; }
  SequenceLayout output_layout() const { return layouts_.value().second; }

 private:
  Sliding sliding_;
  Sliding vertical_;
  Signal input_;
  Signal output_;
  std::optional<std::pair<SequenceLayout, SequenceLayout>> layouts_;  // which the signals point into
};

// The same as int64 tensors on a device, for ops that are made of ordinary ones.
struct WindowPositions {
  WindowPositions(Windows all_windows, Device device);

  // Calls `visit(start, positions)` for each few outputs, so that windows of this many rows never take much
  // memory. The positions are [taps, outputs]; a tap on padding has the position after the input's last.
  void for_each_chunk(std::int64_t rows, const std::function<void(std::int64_t, const Tensor&)>& visit) const;

  Windows windows;
  // [outputs]: the position of each window's first tap, and the limits of its sequence. In an image these are
  // as if the window lay on the first row, and `top` is the row where it does start.
  Tensor first;
  Tensor begin;
  Tensor end;
  Tensor top;
};

}  // namespace weft::detail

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
};

// The constructors refuse options that make no sense, and sequences that are shorter than a window.
class Windows {
 public:
  Windows(const WindowOptions& options, std::int64_t sequences, std::int64_t length);
  Windows(const WindowOptions& options, const SequenceLayout& layout);

  const Sliding& sliding() const { return sliding_; }
  // Without data or channels.
  const Signal& input() const { return input_; }
  const Signal& output() const { return output_; }
  bool is_packed() const { return layouts_.has_value(); }
  SequenceLayout output_layout() const { return layouts_.value().second; }

 private:
  Sliding sliding_;
  Signal input_;
  Signal output_;
  std::optional<std::pair<SequenceLayout, SequenceLayout>> layouts_;  // which the signals point into
};

// The same as int64 tensors on a device, for ops that are made of ordinary ones.
struct WindowPositions {
  WindowPositions(const Windows& windows, Device device);

  // Calls `visit(start, positions)` for each few outputs, so that windows of this many rows never take much
  // memory. The positions are [taps, outputs]; a tap on padding has the position after the input's last.
  void for_each_chunk(std::int64_t rows, const std::function<void(std::int64_t, const Tensor&)>& visit) const;

  Sliding sliding;
  std::int64_t inputs;
  // [outputs]: the position of each window's first tap, and the limits of its sequence.
  Tensor first;
  Tensor begin;
  Tensor end;
};

}  // namespace weft::detail

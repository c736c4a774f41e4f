// The contract of the convolution kernel.
#pragma once

#include "engine/src/tensor/backend.hpp"

#include <algorithm>

namespace weft::detail {

// Windows that slide along sequences: tap k of output t meets step t * stride + k * dilation - padding of its
// own sequence, or a zero where there is none.
struct Sliding {
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;

  constexpr std::int64_t span() const { return (taps - 1) * dilation + 1; }
  bool operator==(const Sliding&) const = default;
};

// Sequences of channels, in which steps are neighbours. A position numbers the steps of all sequences in
// turn. A dense signal is [sequences, channels, length], and a packed one [channels, positions]. An image is
// a dense sequence whose steps are its pixels, row after row.
struct Signal {
  void* data = nullptr;
  std::int64_t channels = 0;
  std::int64_t sequences;
  std::int64_t length = 0;                // of each dense sequence
  const std::int64_t* offsets = nullptr;  // [sequences + 1] on the host, each packed one's first position
  std::int64_t height = 1;                // the rows of each image

  std::int64_t start(std::int64_t sequence) const {
    return offsets != nullptr ? offsets[sequence] : sequence * length;
  }
  std::int64_t steps(std::int64_t sequence) const { return start(sequence + 1) - start(sequence); }
  std::int64_t width(std::int64_t sequence) const { return height > 1 ? length / height : steps(sequence); }
  std::int64_t positions() const { return start(sequences); }
  std::int64_t sequence_at(std::int64_t position) const {
    if (offsets == nullptr) return position / length;
    return std::upper_bound(offsets, offsets + sequences, position) - offsets - 1;
  }

  std::int64_t channel_stride() const { return offsets != nullptr ? positions() : length; }
  template <class T>
  T* line(std::int64_t sequence, std::int64_t channel) const {
    const std::int64_t first = offsets != nullptr ? offsets[sequence] : sequence * channels * length;
    return static_cast<T*>(data) + first + channel * channel_stride();
  }
};

// The sum of y * conv(x, weight) is linear in each of its three factors. Its derivative by y is the
// convolution, and by the other two the gradients, so each is computed from the other two.
enum class ConvolutionFactor : std::uint8_t { x, weight, y };

// No factor is empty.
struct Convolution {
  DType dtype;
  ConvolutionFactor wanted;  // is written, and the others are read
  Sliding sliding;           // along a row
  Sliding vertical;          // from row to row
  std::int64_t groups;
  Signal x;
  void* weight;  // [y.channels, x.channels / groups, vertical.taps, sliding.taps]
  Signal y;
  const void* bias = nullptr;  // [y.channels], added where y is wanted

  std::int64_t taps() const { return vertical.taps * sliding.taps; }
};

}  // namespace weft::detail

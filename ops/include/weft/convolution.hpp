// Convolution over time. A dense signal is [N, channels, L] or [channels, L]; a packed one has tokens
// [channels], and each of its sequences is padded and convolved on its own.
#pragma once

#include <weft/packed_sequence.hpp>

namespace weft {

struct Conv1dFuncOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;  ///< zeros at each end
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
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
  Sequences output;
  Tensor history;  ///< the last (K - 1) * dilation steps of input so far, [N, in, steps] or [in, steps]
};

/// One block of a longer signal, for a `causal` convolution. `history` is what the block before it gave, or
/// undefined at the start. A block's length is a multiple of the stride.
Conv1dResult<Tensor> conv1d_block(const Tensor& x, const Tensor& history, const Tensor& weight,
                                  const Tensor& bias = {},
                                  const Conv1dFuncOptions& options = {.causal = true});
Conv1dResult<PackedSequence> conv1d_block(const PackedSequence& x, const Tensor& history,
                                          const Tensor& weight, const Tensor& bias = {},
                                          const Conv1dFuncOptions& options = {.causal = true});

}  // namespace weft

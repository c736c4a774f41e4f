// Pooling over time. A dense signal is [N, channels, L] or [channels, L]; a packed one has tokens [channels],
// and each of its sequences is pooled on its own. An empty one stays empty.
#pragma once

#include <weft/packed_sequence.hpp>

#include <optional>

namespace weft {

struct MaxPool1dFuncOptions {
  std::optional<std::int64_t> stride{};  ///< defaults to the kernel size
  std::int64_t padding = 0;              ///< at each end, at most half the kernel size
  std::int64_t dilation = 1;
  bool ceil_mode = false;  ///< keeps a last window that is cut short
};

[[nodiscard]] Tensor max_pool1d(const Tensor& x, StrictInt kernel_size,
                                const MaxPool1dFuncOptions& options = {});
[[nodiscard]] PackedSequence max_pool1d(const PackedSequence& x, StrictInt kernel_size,
                                        const MaxPool1dFuncOptions& options = {});

struct AvgPool1dFuncOptions {
  std::optional<std::int64_t> stride{};
  std::int64_t padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

[[nodiscard]] Tensor avg_pool1d(const Tensor& x, StrictInt kernel_size,
                                const AvgPool1dFuncOptions& options = {});
[[nodiscard]] PackedSequence avg_pool1d(const PackedSequence& x, StrictInt kernel_size,
                                        const AvgPool1dFuncOptions& options = {});

}  // namespace weft

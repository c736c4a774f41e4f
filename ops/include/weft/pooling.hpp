// Pooling over time and over images. A dense signal is [N, channels, L] or [channels, L]; a packed one has
// tokens [channels], and each of its sequences is pooled on its own. An empty one stays empty. Images are
// [N, channels, H, W] or [channels, H, W].
#pragma once

#include <weft/packed_sequence.hpp>

#include <optional>

namespace weft {

struct MaxPool1dFuncOptions {
  std::optional<std::int64_t> stride{};  ///< defaults to the kernel size
  std::int64_t padding = 0;              ///< at each end, at most half the kernel size
  std::int64_t dilation = 1;             ///< from one of a window's taps to the next
  bool ceil_mode = false;                ///< keeps a last window that is cut short
};

/// The largest value in each window of `kernel_size` steps. NaN wins, and the first of any ties.
[[nodiscard]] Tensor max_pool1d(const Tensor& x, StrictInt kernel_size,
                                const MaxPool1dFuncOptions& options = {});
[[nodiscard]] PackedSequence max_pool1d(const PackedSequence& x, StrictInt kernel_size,
                                        const MaxPool1dFuncOptions& options = {});

struct AvgPool1dFuncOptions {
  std::optional<std::int64_t> stride{};  ///< defaults to the kernel size
  std::int64_t padding = 0;              ///< zeros at each end, at most half the kernel size
  bool ceil_mode = false;                ///< keeps a last window that is cut short
  bool count_include_pad = true;         ///< whether those zeros count in the mean
};

/// The mean of each window of `kernel_size` steps.
[[nodiscard]] Tensor avg_pool1d(const Tensor& x, StrictInt kernel_size,
                                const AvgPool1dFuncOptions& options = {});
[[nodiscard]] PackedSequence avg_pool1d(const PackedSequence& x, StrictInt kernel_size,
                                        const AvgPool1dFuncOptions& options = {});

/// The first three are one number, or `{height, width}`.
struct MaxPool2dFuncOptions {
  Dims stride{};           ///< defaults to the kernel size
  Dims padding = 0;        ///< on each side, at most half the kernel size
  Dims dilation = 1;       ///< from one of a window's taps to the next
  bool ceil_mode = false;  ///< keeps the last windows, which are cut short
};

/// `kernel_size` is one number, or `{height, width}`. NaN wins. Of equal values, the first in the order of
/// the rows gets the gradient.
[[nodiscard]] Tensor max_pool2d(const Tensor& x, const Dims& kernel_size,
                                const MaxPool2dFuncOptions& options = {});

/// The first two are one number, or `{height, width}`.
struct AvgPool2dFuncOptions {
  Dims stride{};                                   ///< defaults to the kernel size
  Dims padding = 0;                                ///< zeros on each side, at most half the kernel size
  bool ceil_mode = false;                          ///< keeps the last windows, which are cut short
  bool count_include_pad = true;                   ///< whether those zeros count in the mean
  std::optional<std::int64_t> divisor_override{};  ///< divides each window's sum, in place of its count
};

/// `kernel_size` is one number, or `{height, width}`.
[[nodiscard]] Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size,
                                const AvgPool2dFuncOptions& options = {});

}  // namespace weft

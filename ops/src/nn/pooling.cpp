// Both poolings work on rows [channels, positions], where the channels of a dense batch are all its lines.
#include <weft/pooling.hpp>

#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"
#include "ops/src/nn/convolve.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <limits>

namespace weft {

using namespace detail;

namespace {

void check_padding(std::int64_t padding, std::int64_t size) {
  check(size <= 0 || padding <= size / 2, "expected padding of at most half the kernel size {}, but got {}",
        size, padding);
}

template <class Options>
WindowOptions checked_windows(const Tensor& x, std::int64_t size, std::int64_t dilation,
                              const Options& options) {
  check_floating(x, "x");
  check_padding(options.padding, size);
  return {.sliding = {size, options.stride.value_or(size), dilation, options.padding},
          .ceil_mode = options.ceil_mode};
}

template <class Pool>
Tensor pooled(const Tensor& x, const WindowOptions& options, const Pool& pool) {
  check((x.dim() == 2 || x.dim() == 3) && x.size(-1) > 0,
        "expected x of shape [N, channels, L] or [channels, L] with steps, but got {}", x.shape());
  const Windows windows(options, 1, x.size(-1));
  const Shape shape = with_size(x.shape(), -1, windows.output().length);
  if (x.numel() == 0) return clone(reshape(x, shape));
  return reshape(pool(flatten(x, 0, -2), windows), shape);
}

template <class Pool>
PackedSequence pooled(const PackedSequence& x, const WindowOptions& options, const Pool& pool) {
  check(x.data().dim() == 2, "expected packed data [N, channels], but got {}", x.data().shape());
  const Windows windows(options, x.layout());
  return {contiguous(transpose(pool(transpose(x.data(), 0, 1), windows), 0, 1)), windows.output_layout()};
}

template <class Options>
ImageWindowOptions checked_image_windows(const Tensor& x, const Dims& size, const Dims& dilation,
                                         const Options& options) {
  check_floating(x, "x");
  check(x.dim() == 3 || x.dim() == 4,
        "expected x of shape [N, channels, H, W] or [channels, H, W], but got {}", x.shape());
  const ImageWindowOptions axes = image_options(size, options.stride.empty() ? size : options.stride,
                                                dilation, options.padding, options.ceil_mode);
  for (const WindowOptions& axis : axes) check_padding(axis.sliding.padding, axis.sliding.taps);
  return axes;
}

template <class Pool>
Tensor pooled(const Tensor& x, const ImageWindowOptions& options, const Pool& pool) {
  const Windows windows(options, 1, x.size(-2), x.size(-1));
  const Shape shape =
      with_size(with_size(x.shape(), -2, windows.output().height), -1, windows.output().width(0));
  if (x.numel() == 0) return clone(reshape(x, shape));
  return reshape(pool(reshape(x, {-1, windows.input().length}), windows), shape);
}

constexpr PadOptions with_losers{.value = -std::numeric_limits<double>::infinity()};

// The windows of dense rows are a view of them.
Tensor maxima_of_view(const Tensor& rows, const Windows& windows) {
  const Sliding& sliding = windows.sliding();
  const std::int64_t last = (windows.output().length - 1) * sliding.stride;
  const std::int64_t after = last + sliding.span() - sliding.padding - rows.size(1);
  const Tensor padded =
      sliding.padding > 0 || after > 0 ? pad(rows, {sliding.padding, after}, with_losers) : rows;
  const Tensor seen =
      slice(unfold(padded.detach(), 1, sliding.span(), sliding.stride), 2, 0, INT64_MAX, sliding.dilation);
  if (is_tracked({rows})) {
    const Tensor starts = arange(0, last + 1, sliding.stride, {.device = rows.device()});
    Tensor taps = argmax(seen, 2);
    // The padding must not win a tie with a real minus infinity.
    if (sliding.padding > 0) taps = maximum(taps, -floor_divide(starts - sliding.padding, sliding.dilation));
    return gather(padded, 1, taps * sliding.dilation + starts);
  }
  return amax(seen, 2);
}

// Each window's winner is found outside the graph, so that only the positions are kept for the gradient.
Tensor window_maxima(const Tensor& rows, const Windows& windows) {
  const bool is_plain = !windows.is_packed() && !windows.has_rows();
  if (is_plain && windows.sliding().span() <= rows.size(1)) return maxima_of_view(rows, windows);
  const bool tracked = is_tracked({rows});
  auto may_see_nothing = [](const Sliding& sliding) { return sliding.padding > 0 && sliding.dilation > 1; };
  const bool pads = may_see_nothing(windows.sliding()) || may_see_nothing(windows.vertical());
  const Tensor padded = pads ? pad(rows, {0, 1}, with_losers) : contiguous(rows);
  const std::int64_t count = rows.size(0);
  const Tensor found =
      allocate({count, windows.output().positions()}, tracked ? DType::int64 : rows.dtype(), rows.device());
  WindowPositions(windows, rows.device()).for_each_chunk(count, [&](std::int64_t start, const Tensor& taps) {
    const NoGrad unrecorded;
    // A tap on the padding reads its window's first real step again.
    const Tensor positions = where(taps == rows.size(1), amin(taps, 0), taps);
    const Tensor seen = unflatten(index_select(padded, 1, flatten(positions)), 1, positions.shape());
    copy_(narrow(found, 1, start, positions.size(1)),
          tracked ? gather(positions, 0, argmax(seen, 1)) : amax(seen, 1));
  });
  return tracked ? gather(padded, 1, found) : found;
}

Tensor window_sums(const Tensor& rows, const Windows& windows) {
  const Tensor weight = filled({rows.size(0), 1, windows.taps()}, 1, rows.dtype(), rows.device());
  return convolved(rows, weight, {}, windows, rows.size(0));
}

// Large windows that do not overlap are summed sooner than convolved.
Tensor image_sums(const Tensor& rows, const Windows& windows) {
  const Signal& input = windows.input();
  const Signal& output = windows.output();
  const Sliding& down = windows.vertical();
  const Sliding& along = windows.sliding();
  auto are_plain = [](const Sliding& sliding, std::int64_t inputs, std::int64_t outputs) {
    const bool are_whole = sliding.padding == 0 && (outputs - 1) * sliding.stride + sliding.taps <= inputs;
    return are_whole && (sliding.stride >= sliding.taps || outputs == 1);
  };
  if (are_plain(down, input.height, output.height) && are_plain(along, input.width(0), output.width(0))) {
    if (windows.taps() == input.length) return sum(rows, 1);
    if (windows.taps() >= 16) {
      const Tensor bands = sum(unfold(unflatten(rows, 1, {input.height, -1}), 1, down.taps, down.stride), 3);
      return sum(unfold(bands, 2, along.taps, along.stride), 3);
    }
  }
  return window_sums(rows, windows);
}

// The steps that count in each window along one axis.
Tensor window_counts(const Windows& windows, bool count_include_pad, Device device) {
  const std::int64_t counted = count_include_pad ? windows.sliding().padding : 0;
  const WindowPositions at(windows, device);
  return minimum(at.first + windows.sliding().taps, at.end + counted) - maximum(at.first, at.begin - counted);
}

Tensor window_means(const Tensor& rows, const Windows& windows, const AvgPool1dFuncOptions& options) {
  const std::int64_t size = windows.sliding().taps;
  const std::int64_t stride = windows.sliding().stride;
  const bool are_plain = !windows.is_packed() && options.padding == 0 && !options.ceil_mode;
  if (are_plain && stride >= size) return mean(unfold(rows, 1, size, stride), 2);

  const Tensor sums = window_sums(rows, windows);
  if (!options.ceil_mode && (options.count_include_pad || options.padding == 0)) return sums / size;
  return sums / window_counts(windows, options.count_include_pad, rows.device());
}

}  // namespace

Tensor max_pool1d(const Tensor& x, StrictInt kernel_size, const MaxPool1dFuncOptions& options) {
  const Op op("max_pool1d");
  return pooled(x, checked_windows(x, kernel_size, options.dilation, options), window_maxima);
}

PackedSequence max_pool1d(const PackedSequence& x, StrictInt kernel_size,
                          const MaxPool1dFuncOptions& options) {
  const Op op("max_pool1d");
  return pooled(x, checked_windows(x.data(), kernel_size, options.dilation, options), window_maxima);
}

Tensor avg_pool1d(const Tensor& x, StrictInt kernel_size, const AvgPool1dFuncOptions& options) {
  const Op op("avg_pool1d");
  return pooled(
      x, checked_windows(x, kernel_size, 1, options),
      [&](const Tensor& rows, const Windows& windows) { return window_means(rows, windows, options); });
}

PackedSequence avg_pool1d(const PackedSequence& x, StrictInt kernel_size,
                          const AvgPool1dFuncOptions& options) {
  const Op op("avg_pool1d");
  return pooled(
      x, checked_windows(x.data(), kernel_size, 1, options),
      [&](const Tensor& rows, const Windows& windows) { return window_means(rows, windows, options); });
}

Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPool2dFuncOptions& options) {
  const Op op("max_pool2d");
  return pooled(x, checked_image_windows(x, kernel_size, options.dilation, options), window_maxima);
}

Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPool2dFuncOptions& options) {
  const Op op("avg_pool2d");
  check(options.divisor_override != 0, "expected a divisor_override other than 0");
  const ImageWindowOptions axes = checked_image_windows(x, kernel_size, 1, options);
  const Tensor sums = pooled(x, axes, image_sums);
  if (options.divisor_override) return sums / *options.divisor_override;
  if (!options.ceil_mode && options.count_include_pad)
    return sums / (axes[0].sliding.taps * axes[1].sliding.taps);
  auto counts = [&](std::int64_t axis) {
    return window_counts(Windows(axes[axis], 1, x.size(axis - 2)), options.count_include_pad, x.device());
  };
  return sums / (unsqueeze(counts(0), 1) * counts(1));
}

}  // namespace weft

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

template <class Options>
WindowOptions checked_windows(const Tensor& x, std::int64_t size, std::int64_t dilation,
                              const Options& options) {
  check_floating(x, "x");
  check(size <= 0 || options.padding <= size / 2,
        "expected padding of at most half the kernel size {}, but got {}", size, options.padding);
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
    return gather(padded, 1, argmax(seen, 2) * sliding.dilation + starts);
  }
  return amax(seen, 2);
}

// Each window's winner is found outside the graph, so that only the positions are kept for the gradient.
Tensor window_maxima(const Tensor& rows, const Windows& windows) {
  if (!windows.is_packed() && windows.sliding().span() <= rows.size(1)) return maxima_of_view(rows, windows);
  const bool tracked = is_tracked({rows});
  const Tensor padded = pad(rows, {0, 1}, with_losers);
  const std::int64_t count = rows.size(0);
  const Tensor found =
      allocate({count, windows.output().positions()}, tracked ? DType::int64 : rows.dtype(), rows.device());
  WindowPositions(windows, rows.device())
      .for_each_chunk(count, [&](std::int64_t start, const Tensor& positions) {
        const NoGrad unrecorded;
        const Tensor seen = unflatten(index_select(padded, 1, flatten(positions)), 1, positions.shape());
        copy_(narrow(found, 1, start, positions.size(1)),
              tracked ? gather(positions, 0, argmax(seen, 1)) : amax(seen, 1));
      });
  return tracked ? gather(padded, 1, found) : found;
}

Tensor window_means(const Tensor& rows, const Windows& windows, const AvgPool1dFuncOptions& options) {
  const std::int64_t size = windows.sliding().taps;
  const std::int64_t stride = windows.sliding().stride;
  const bool are_plain = !windows.is_packed() && options.padding == 0 && !options.ceil_mode;
  if (are_plain && stride >= size) return mean(unfold(rows, 1, size, stride), 2);

  const Tensor weight = filled({rows.size(0), 1, size}, 1, rows.dtype(), rows.device());
  const Tensor sums = convolved(rows, weight, {}, windows, rows.size(0));
  const std::int64_t counted = options.count_include_pad ? options.padding : 0;
  if (!options.ceil_mode && counted == options.padding) return sums / size;
  const WindowPositions at(windows, rows.device());
  return sums / (minimum(at.first + size, at.end + counted) - maximum(at.first, at.begin - counted));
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

}  // namespace weft

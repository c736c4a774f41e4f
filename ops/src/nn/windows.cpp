#include "ops/src/nn/windows.hpp"

#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/views.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"
#include "ops/src/sequence/layout.hpp"

namespace weft::detail {
namespace {

// Past the length of any tensor, and low enough that no position overflows.
constexpr std::int64_t farthest = std::int64_t{1} << 57;

Sliding checked(const WindowOptions& options) {
  Sliding sliding = options.sliding;
  check(sliding.stride > 0 && sliding.dilation > 0 && sliding.taps > 0,
        "expected a positive stride, dilation and kernel size, but got {}, {} and {}", sliding.stride,
        sliding.dilation, sliding.taps);
  check(sliding.padding >= 0 && sliding.padding <= farthest,
        "expected padding that is not negative nor above 2^57, but got {}", sliding.padding);
  check(sliding.taps - 1 <= farthest / sliding.dilation,
        "expected a padded length that holds {} taps {} apart, but there is none", sliding.taps,
        sliding.dilation);
  check(!options.causal || sliding.padding == 0, "expected no padding beside causal, which pads, but got {}",
        sliding.padding);
  sliding.stride = std::min(sliding.stride, 4 * farthest);
  if (options.causal) sliding.padding = sliding.span() - 1;
  return sliding;
}

// None where no window fits.
std::int64_t outputs_of(const Sliding& sliding, const WindowOptions& options, std::int64_t length) {
  const std::int64_t padded = length + sliding.padding + options.sliding.padding;
  const std::int64_t room = padded - sliding.span() + (options.ceil_mode ? sliding.stride - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / sliding.stride;
  return options.ceil_mode && last * sliding.stride >= length + sliding.padding ? last : last + 1;
}

// Undoes `outputs_of`.
std::int64_t inputs_of(const Sliding& sliding, std::int64_t output_padding, std::int64_t length) {
  check(length > 0, "expected x with steps, but got none");
  check(output_padding >= 0 && output_padding < std::max(sliding.stride, sliding.dilation) &&
            output_padding <= farthest,
        "expected an output_padding from 0 to less than the stride {} or the dilation {}, but got {}",
        sliding.stride, sliding.dilation, output_padding);
  check(length - 1 <= farthest / sliding.stride,
        "expected a result of at most 2^57 steps, but got {} steps {} apart", length, sliding.stride);
  const std::int64_t uncut = (length - 1) * sliding.stride + sliding.span() + output_padding;
  check(uncut > 2 * sliding.padding,
        "expected padding that leaves some of the {} steps that {} give, but got {} at each end", uncut,
        length, sliding.padding);
  return uncut - 2 * sliding.padding;
}

std::int64_t other_length(const Sliding& sliding, const WindowOptions& options, std::int64_t length) {
  return options.output_padding ? inputs_of(sliding, *options.output_padding, length)
                                : outputs_of(sliding, options, length);
}

}  // namespace

ImageWindowOptions image_options(const Dims& kernel_size, const Dims& stride, const Dims& dilation,
                                 const Dims& padding, bool ceil_mode) {
  auto along = [&](std::int64_t axis) {
    auto own = [&](const Dims& sizes, const char* argument) {
      check(sizes.size() == 1 || sizes.size() == 2,
            "expected {} to be one number or {{height, width}}, but got {}", argument,
            static_cast<const Shape&>(sizes));
      return sizes[axis % sizes.size()];
    };
    return WindowOptions{.sliding = {own(kernel_size, "kernel_size"), own(stride, "stride"),
                                     own(dilation, "dilation"), own(padding, "padding")},
                         .ceil_mode = ceil_mode};
  };
  return {along(0), along(1)};
}

Windows::Windows(const WindowOptions& options, std::int64_t sequences, std::int64_t length)
    : sliding_(checked(options)),
      input_{.sequences = sequences, .length = length},
      output_{.sequences = sequences, .length = other_length(sliding_, options, length)} {
  check(output_.length > 0 || options.causal,
        "expected a padded length that holds {} taps {} apart, but got {}", sliding_.taps, sliding_.dilation,
        length + 2 * sliding_.padding);
  if (options.output_padding) std::swap(input_, output_);
}

Windows::Windows(const WindowOptions& options, const SequenceLayout& layout)
    : sliding_(checked(options)), input_{.sequences = layout.size()}, output_(input_) {
  std::vector<std::int64_t> lengths = layout.lengths();
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] == 0) continue;
    lengths[i] = other_length(sliding_, options, lengths[i]);
    check(lengths[i] > 0, "expected at least {} tokens with padding, but sequence {} has {}", sliding_.span(),
          i, layout.lengths()[i] + 2 * sliding_.padding);
  }
  const bool same = lengths == layout.lengths();
  auto& [in, out] = layouts_.emplace(layout, same ? layout : SequenceLayout(std::move(lengths)));
  if (options.output_padding) std::swap(in, out);
  input_.offsets = in.offsets().data();
  output_.offsets = out.offsets().data();
}

Windows::Windows(const ImageWindowOptions& options, std::int64_t images, std::int64_t height,
                 std::int64_t width)
    : sliding_(checked(options[1])), vertical_(checked(options[0])) {
  const Shape outputs{outputs_of(vertical_, options[0], height), outputs_of(sliding_, options[1], width)};
  check(height > 0 && width > 0, "expected images with pixels, but got {} by {}", height, width);
  check(outputs[0] > 0 && outputs[1] > 0,
        "expected images that hold a window of {} by {}, but got {} by {} with their padding",
        vertical_.span(), sliding_.span(), height + 2 * vertical_.padding, width + 2 * sliding_.padding);
  checked_numel({vertical_.taps, sliding_.taps});
  input_ = {.sequences = images, .length = height * width, .height = height};
  output_ = {.sequences = images, .length = checked_numel(outputs), .height = outputs[0]};
}

WindowPositions::WindowPositions(Windows all_windows, Device device) : windows(std::move(all_windows)) {
  const Signal& input = windows.input();
  const Signal& output = windows.output();
  const std::int64_t count = output.positions();
  std::vector<std::int64_t> table((windows.has_rows() ? 4 : 3) * count);
  for (std::int64_t sequence = 0, at = 0; at < count; ++sequence) {
    const std::int64_t start = input.start(sequence);
    const std::int64_t inputs = input.width(sequence);
    const std::int64_t outputs = output.width(sequence);
    for (std::int64_t row = 0; row < output.height; ++row) {
      for (std::int64_t step = 0; step < outputs; ++step, ++at) {
        table[at] = start + step * windows.sliding().stride - windows.sliding().padding;
        table[count + at] = start;
        table[2 * count + at] = start + inputs;
        if (windows.has_rows())
          table[3 * count + at] = row * windows.vertical().stride - windows.vertical().padding;
      }
    }
  }
  const Tensor all = index_on(device, table);
  first = narrow(all, 0, 0, count);
  begin = narrow(all, 0, count, count);
  end = narrow(all, 0, 2 * count, count);
  top = slice(all, 0, 3 * count);
}

void WindowPositions::for_each_chunk(std::int64_t rows,
                                     const std::function<void(std::int64_t, const Tensor&)>& visit) const {
  constexpr std::int64_t chunk_elements = 1 << 22;
  const Signal& input = windows.input();
  const std::int64_t size = std::max<std::int64_t>(chunk_elements / (rows + 4) / windows.taps(), 1);
  auto taps = [&](const Sliding& sliding) {
    return unsqueeze(arange(sliding.taps, {.device = first.device()}) * sliding.dilation, 1);
  };
  const Tensor across = taps(windows.sliding());
  for (std::int64_t start = 0; start < first.numel(); start += size) {
    auto own = [&](const Tensor& all) { return slice(all, 0, start, start + size); };
    Tensor positions = own(first) + across;
    Tensor is_real = logical_and(positions >= own(begin), positions < own(end));
    if (windows.has_rows()) {
      const Tensor row = unsqueeze(own(top) + taps(windows.vertical()), 1);
      positions = flatten(positions + row * input.width(0), 0, 1);
      is_real = flatten(logical_and(is_real, logical_and(row >= 0, row < input.height)), 0, 1);
    }
    visit(start, where(is_real, positions, input.positions()));
  }
}

}  // namespace weft::detail

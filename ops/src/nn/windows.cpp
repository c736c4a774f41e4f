#include "ops/src/nn/windows.hpp"

#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/views.hpp>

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

}  // namespace

Windows::Windows(const WindowOptions& options, std::int64_t sequences, std::int64_t length)
    : sliding_(checked(options)),
      input_{.sequences = sequences, .length = length},
      output_{.sequences = sequences, .length = outputs_of(sliding_, options, length)} {
  check(output_.length > 0 || options.causal,
        "expected a padded length that holds {} taps {} apart, but got {}", sliding_.taps, sliding_.dilation,
        length + 2 * sliding_.padding);
}

Windows::Windows(const WindowOptions& options, const SequenceLayout& layout)
    : sliding_(checked(options)), input_{.sequences = layout.size()}, output_(input_) {
  std::vector<std::int64_t> lengths = layout.lengths();
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] == 0) continue;
    lengths[i] = outputs_of(sliding_, options, lengths[i]);
    check(lengths[i] > 0, "expected at least {} tokens with padding, but sequence {} has {}", sliding_.span(),
          i, layout.lengths()[i] + 2 * sliding_.padding);
  }
  const bool same = lengths == layout.lengths();
  const auto& [in, out] = layouts_.emplace(layout, same ? layout : SequenceLayout(std::move(lengths)));
  input_.offsets = in.offsets().data();
  output_.offsets = out.offsets().data();
}

WindowPositions::WindowPositions(const Windows& windows, Device device)
    : sliding(windows.sliding()), inputs(windows.input().positions()) {
  const Signal& input = windows.input();
  const Signal& output = windows.output();
  const std::int64_t count = output.positions();
  std::vector<std::int64_t> table(3 * count);
  for (std::int64_t sequence = 0, at = 0; at < count; ++sequence) {
    for (std::int64_t step = 0; step < output.steps(sequence); ++step, ++at) {
      table[at] = input.start(sequence) + step * sliding.stride - sliding.padding;
      table[count + at] = input.start(sequence);
      table[2 * count + at] = input.start(sequence + 1);
    }
  }
  const Tensor all = index_on(device, table);
  first = narrow(all, 0, 0, count);
  begin = narrow(all, 0, count, count);
  end = narrow(all, 0, 2 * count, count);
}

void WindowPositions::for_each_chunk(std::int64_t rows,
                                     const std::function<void(std::int64_t, const Tensor&)>& visit) const {
  constexpr std::int64_t chunk_elements = 1 << 22;
  const std::int64_t size = std::max<std::int64_t>(chunk_elements / (rows + 4) / sliding.taps, 1);
  const Tensor taps = unsqueeze(arange(sliding.taps, {.device = first.device()}) * sliding.dilation, 1);
  for (std::int64_t start = 0; start < first.numel(); start += size) {
    auto own = [&](const Tensor& all) { return slice(all, 0, start, start + size); };
    const Tensor positions = own(first) + taps;
    visit(start, where(logical_and(positions >= own(begin), positions < own(end)), positions, inputs));
  }
}

}  // namespace weft::detail

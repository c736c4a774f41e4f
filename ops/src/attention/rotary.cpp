#include <weft/attention.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/joining.hpp>
#include <weft/views.hpp>

#include "ops/kernels/attention.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/twin.hpp"

#include <cmath>

namespace weft {

using namespace detail;

namespace {

// Both take [tokens, heads, width].
Tensor twin(const Tensor& x, const std::vector<std::int64_t>& positions, double base) {
  const std::int64_t pairs = x.size(2) / 2;
  const Tensor frequencies =
      pow(base, -arange(pairs, {.dtype = DType::float64, .device = x.device()}) / pairs);
  const Tensor angles = reshape(index_on(x.device(), positions), {x.size(0), 1, 1}) * frequencies;
  const Tensor cosines = to(cos(angles), x.dtype());
  const Tensor sines = to(sin(angles), x.dtype());
  const Tensor a = narrow(x, 2, 0, pairs);
  const Tensor b = narrow(x, 2, pairs, pairs);
  return cat({a * cosines - b * sines, b * cosines + a * sines}, 2);
}

Tensor rotated(const Tensor& x, std::vector<std::int64_t> positions, double base) {
  FusedKernels* kernels = fused_kernels(x);
  if (kernels == nullptr) return twin(x, positions, base);
  const Tensor input = x.stride(2) == 1 && x.stride(1) == x.size(2) ? x : compact(x);
  Tensor result = allocate_like(x);
  const Rotary problem{.dtype = x.dtype(),
                       .heads = x.size(1),
                       .width = x.size(2),
                       .base = base,
                       .positions = positions,
                       .input = {data_of(input), input.stride(0)}};
  if (!kernels->rotary(problem, data_of(result))) return twin(x, positions, base);
  return record(std::move(result), {x}, [positions = std::move(positions), base](Backward& back) {
    std::vector<std::int64_t> opposite = positions;
    for (std::int64_t& position : opposite) position = -position;
    back.give(0, rotated(back.grad(), std::move(opposite), base));
  });
}

}  // namespace

PackedSequence rotary_positions(const PackedSequence& x, const RotaryOptions& options) {
  const Op op("rotary_positions");
  const Tensor& data = x.data();
  check_floating(data, "the input");
  check(data.dim() >= 2 && data.size(-1) % 2 == 0,
        "expected packed data [tokens, ..., E] with an even E, but got {}", data.shape());
  check(options.base > 0 && std::isfinite(options.base), "expected a positive, finite base, but got {}",
        options.base);
  check(options.offsets.empty() || std::ssize(options.offsets) == x.size(),
        "expected {} offsets, one for each sequence, but got {}", x.size(), options.offsets.size());
  constexpr std::int64_t exact = std::int64_t{1} << 52;
  for (const std::int64_t offset : options.offsets) {
    check(offset >= -exact && offset <= exact, "expected offsets within 2^52 of 0, but got {}", offset);
  }
  if (data.numel() == 0) return x;
  const Tensor heads = reshape(data, {data.size(0), -1, data.size(-1)});
  return x.with_data(
      reshape(rotated(heads, token_numbers(x.layout(), options.offsets), options.base), data.shape()));
}

}  // namespace weft

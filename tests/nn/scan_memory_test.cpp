#include "tests/nn/scan_ways.hpp"
#include "tests/support/memory.hpp"

using namespace weft;
using namespace weft::test;

TEST_CASE("neither a large state nor the terms of a weight's gradient are kept for every token") {
  skip_without_pool();
  const PackedSequence x(randn({4 * 400, 128}, {.requires_grad = true}), Lengths(4, 400));
  const Tensor weight = rand({128, 128}, {.requires_grad = true});
  auto peak_of = [&](const ScanFunction& step, const Shape& state) {
    const PeakGrowth peak;
    sum(scan(step, x, {zeros(state)}, {.parallel = true}).output.data()).backward();
    return peak.megabytes();
  };
  auto best_path = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor h = tokens + max(unsqueeze(state[0], 2) + weight, 1).values;
    return ScanStep{h, {h}};
  };
  auto decaying = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor memory = weight * state[0] + unsqueeze(tokens, 1) * unsqueeze(tokens, 2);
    return ScanStep{sum(memory, 1), {memory}};
  };
  // One matrix for each token would take 105 MB.
  CHECK(peak_of(best_path, {4, 128}) < 40);
  CHECK(peak_of(decaying, {4, 128, 128}) < 40);
}

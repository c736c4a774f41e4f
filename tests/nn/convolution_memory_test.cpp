#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/nn/convolution.hpp>
#include <weft/nn/group_norm.hpp>
#include <weft/reductions.hpp>

#include "ops/src/twin.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/memory.hpp"

using namespace weft;
using namespace weft::test;

TEST_CASE("a convolution's memory grows with neither its samples' weights nor its taps") {
  skip_without_pool();
  auto peak_after = [](const nn::Conv1d& conv, const Shape& shape) {
    const PeakGrowth peak;
    const Tensor x = ones(shape, {.requires_grad = true});
    const Tensor y = conv(x);
    y.backward(ones(y.shape()));
    return peak.megabytes();
  };
  const nn::Conv1d wide{256, 256, 5, {.padding = 2}};
  const nn::Conv1d deep{16, 16, 129, {.groups = 16}};
  CHECK(peak_after(wide, {2000, 256, 8}) < 110);  // each of four signals is 16 MB
  {
    // What a device without the kernel runs. A gradient for each sample would be 262 MB, and the input for
    // each tap 165 MB.
    const detail::PlainTwins plain;
    CHECK(peak_after(wide, {200, 256, 8}) < 130);
    CHECK(peak_after(deep, {1, 16, 20'000}) < 130);
  }
  CHECK(peak_after(deep, {1, 16, 1'000'000}) < 400);  // each is 64 MB
}

TEST_CASE("Conv2d and GroupNorm each keep only their input for the gradient") {
  skip_without_pool();
  const nn::Conv2d conv{4, 4, 3, {.padding = 1}};
  const nn::GroupNorm norm{2, 4};
  const PeakGrowth peak;
  Tensor x = ones({16, 4, 128, 128});
  for (int layer = 0; layer < 10; ++layer) x = norm(conv(x));
  x.backward(ones(x.shape()));
  CHECK(peak.megabytes() < 28 * 4.2);  // 21 batches of 4.2 MB, and a few gradients
}

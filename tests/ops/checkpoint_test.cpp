// The second run of a checkpoint is the first one over again, or is refused.
#include <weft/weft.hpp>

#include "tests/support/close.hpp"

#include <thread>

using namespace weft;
using namespace weft::test;
using Tensors = std::vector<Tensor>;

TEST_CASE("a checkpoint refuses a captured mask or number that has changed") {
  const Tensor x = randn({1000}, {.requires_grad = true});
  Tensor mask = ones({1000});
  double scale = 2;
  const Tensor y = checkpoint([&](const Tensors& in) { return in[0] * mask * scale; }, {x});
  SECTION("in place") { mask[7] = 0; }
  SECTION("by assignment") { mask = zeros({1000}); }
  SECTION("a number") { scale = 2.01; }
  CHECK_THROWS_WITH(sum(y).backward(), mentions("result of its first run") && mentions("capture a copy"));
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a checkpoint allows other rounding, NaN, and a result that was overwritten") {
  const nn::Sequential block{nn::Linear{300, 300}, nn::LayerNorm{300}, nn::Dropout{0.5}};
  const Tensor x = randn({200, 300}, {.requires_grad = true});
  Tensors results;
  {
    const ThreadLimit alone(1);
    results = checkpoint(
        [&](const Tensors& in) { return Tensors{sum(block(in[0]), 0), log(in[0]), in[0] * 2}; }, {x});
  }
  zero_(results[2].detach());
  results[0] += 1;
  sum(results[0]).backward();
  CHECK(all(isfinite(x.grad())).item<bool>());
}

TEST_CASE("a BatchNorm1d inside checkpoints moves its statistics once") {
  nn::BatchNorm1d plain{3}, inside{3};
  const Tensor x = randn({5, 3}, {.requires_grad = true});
  auto inner = [&](const Tensors& in) { return inside(in[0]); };
  sum(tanh(plain(x))).backward();
  sum(checkpoint([&](const Tensors& in) { return tanh(checkpoint(inner, in)); }, {x})).backward();
  CHECK(inside.num_batches_tracked.item<int>() == 1);
  CHECK(equal(inside.running_mean, plain.running_mean));
  CHECK(equal(inside.running_var, plain.running_var));
  CHECK(distance(inside.weight.grad(), plain.weight.grad()) < 1e-6);
  CHECK_FALSE(is_recomputing());
}

TEST_CASE("a checkpoint may capture a result that another thread computed") {
  const Tensor weight = tensor(2.0, {.requires_grad = true});
  Tensor context;
  std::thread([&] {
    context = weight * weight;
    for (int link = 0; link < 1000; ++link) context = context + 0;
  }).join();
  std::thread([&] {
    const Tensor x = tensor(3.0);
    checkpoint([&](const Tensors& in) { return in[0] * context; }, {x}).backward();
  }).join();
  CHECK(weight.grad().item<float>() == 12);
}

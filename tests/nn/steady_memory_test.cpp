#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/nn/serialization.hpp>
#include <weft/views.hpp>

#include "tests/nn/files.hpp"
#include "tests/nn/layered_model.hpp"
#include "tests/nn/watched_heap.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/memory.hpp"

using namespace weft;
using namespace weft::test;

TEST_CASE("a streaming cell makes no heap allocation after its first step") {
  skip_without_pool();
  const std::int64_t hidden = GENERATE(64, 256);
  cpu_device().empty_cache();
  const nn::LSTMCell cell{hidden / 4, hidden};
  const Tensor input = randn({1, hidden / 4});
  const NoGrad no_grad;
  auto state = cell(input);

  const std::int64_t before = heap::allocations;
  for (int step = 0; step < 1000; ++step) state = cell(input, state);
  const std::int64_t made = heap::allocations - before;
  CHECK(before > 0);
  CHECK(made == 0);
}

TEST_CASE("memory is flat over 10,000 training steps of changing lengths") {
  skip_without_pool();
  set_num_threads(1);
  const LayeredModel model(8, 0.1);
  optim::AdamW optimizer(model.parameters());

  struct Bytes {
    std::int64_t with_cache;
    std::int64_t without_cache;
  };
  int step = 0;
  const auto train_until = [&](int end) {
    for (; step < end; ++step) train_step(model, optimizer, random_batch(step, 1 + step % 4, 24));
    const std::int64_t with_cache = heap::live_bytes;
    cpu_device().empty_cache();
    return Bytes{with_cache, heap::live_bytes};
  };

  const Bytes early = train_until(2'000);
  const Bytes late = train_until(10'000);
  CHECK(late.with_cache < early.with_cache * 5 / 4);
  CHECK(late.without_cache < early.without_cache + 8'000);  // less than a byte a step
}

TEST_CASE("large blocks of ever-changing sizes are reused") {
  skip_without_pool();
  const PeakGrowth peak;
  for (std::int64_t step = 0; step < 10'000; ++step) (void)relu(ones({20'000 + step * 7919 % 200'000}));
  CHECK(peak.megabytes() < 16);
}

TEST_CASE("blocks that a thread has outgrown go back to the system") {
  skip_without_pool();
  const GradMode mode(GENERATE(true, false));
  const Tensor weight = ones({1}, {.requires_grad = true});
  const PeakGrowth peak;
  // The last result takes 40 MB, and all of them together 240.
  for (std::int64_t size = 10'000'000 / 64; size <= 10'000'000; size += size / 5) {
    CHECK((expand(weight, {size}) + 1).numel() == size);
  }
  CHECK(peak.megabytes() < 2 * 40 + 24);
}

TEST_CASE("saving and loading hold at most one more copy of the weights") {
  skip_without_pool();
  const Folder folder;
  nn::Linear model(1, 1);
  model.weight = ones({4096, 4096}, {.requires_grad = true});  // 67 MB
  const PeakGrowth peak;
  nn::save(folder / "weights", model);
  nn::load(folder / "weights", model);
  CHECK(peak.megabytes() < 67 + 8);
}

TEST_CASE("adding a parameter group does not cost more as there are more of them") {
  optim::SGD optimizer({ones({1})});
  const auto allocations_for = [&](int groups) {
    const std::int64_t before = heap::allocations;
    for (int group = 0; group < groups; ++group) optimizer.add_param_group({ones({1})}, {});
    return heap::allocations - before;
  };
  const std::int64_t first = allocations_for(1000);
  allocations_for(8000);
  CHECK(allocations_for(1000) < 2 * first);
}

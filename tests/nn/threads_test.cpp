// Also run under ThreadSanitizer. Catch2's assertions are not thread-safe, so threads only return values.
#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/nn/batch_norm.hpp>
#include <weft/random.hpp>
#include <weft/reductions.hpp>
#include <weft/spectra.hpp>

#include "tests/nn/layered_model.hpp"
#include "tests/support/close.hpp"

#include <future>
#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

constexpr int user_threads = 3;
constexpr std::int64_t width = 64;  // with these batches, enough for the kernels to share out their work

PackedSequence batch(std::uint32_t seed) { return random_batch(seed, 16, 16); }

LayeredModel seeded_model(std::uint64_t seed, double dropout = 0) {
  manual_seed(seed);
  return LayeredModel(width, dropout);
}

// The weights after a few steps.
std::vector<float> trained(const LayeredModel& model) {
  optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
  for (int step = 0; step < 2; ++step) train_step(model, optimizer, batch(step));

  std::vector<float> weights;
  for (const Tensor& parameter : model.parameters()) {
    for (const float weight : parameter.to_vector<float>()) weights.push_back(weight);
  }
  return weights;
}

}  // namespace

TEST_CASE("when several threads call backward on one weight, every gradient arrives") {
  constexpr int passes = 3000;
  const Tensor weight = zeros({256}, {.requires_grad = true});
  std::vector<std::future<void>> threads;
  threads.reserve(user_threads);
  for (int thread = 0; thread < user_threads; ++thread) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (int pass = 0; pass < passes; ++pass) sum(weight).backward();
    }));
  }
  for (auto& thread : threads) thread.get();
  CHECK(equal(weight.grad(), full({256}, user_threads * passes)));
}

TEST_CASE("threads that call backward on one model add up the gradients that each would get alone") {
  set_num_threads(GENERATE(1, 2));
  const auto backward_on_own_batches = [](const LayeredModel& model, int thread) {
    for (int pass = 0; pass < 4; ++pass) model.loss(random_batch(4 * thread + pass, 4, 8)).backward();
  };
  const LayeredModel shared = seeded_model(0);
  std::vector<std::future<void>> threads(user_threads);
  for (int i = 0; i < user_threads; ++i) {
    threads[i] = std::async(std::launch::async, backward_on_own_batches, std::cref(shared), i);
  }
  for (auto& thread : threads) thread.get();

  const LayeredModel alone = seeded_model(0);
  for (int i = 0; i < user_threads; ++i) backward_on_own_batches(alone, i);
  const std::vector<Tensor> actual = shared.parameters();
  const std::vector<Tensor> expected = alone.parameters();
  for (std::size_t i = 0; i < actual.size(); ++i)
    CHECK(distance(actual[i].grad(), expected[i].grad()) < 1e-5);
}

TEST_CASE("several threads run one model without gradients") {
  set_num_threads(GENERATE(1, 2));
  const PackedSequence shared_batch = batch(0);
  const auto losses = [&](const LayeredModel& model, int thread) {
    const NoGrad no_grad;
    return std::vector{model.loss(shared_batch).item<float>(), model.loss(batch(thread + 1)).item<float>()};
  };

  // The model has never run, so the threads race for whatever its first call prepares.
  const LayeredModel model = seeded_model(0);
  std::vector<std::future<std::vector<float>>> results(user_threads);
  for (int i = 0; i < user_threads; ++i)
    results[i] = std::async(std::launch::async, losses, std::cref(model), i);
  for (int i = 0; i < user_threads; ++i) CHECK(results[i].get() == losses(seeded_model(0), i));
}

TEST_CASE("several threads train separate models") {
  set_num_threads(GENERATE(1, 2));
  std::vector<std::future<std::vector<float>>> results(user_threads);
  for (int i = 0; i < user_threads; ++i)
    results[i] = std::async(std::launch::async, trained, seeded_model(i));
  for (int i = 0; i < user_threads; ++i) CHECK((results[i].get() == trained(seeded_model(i))));
}

TEST_CASE("threads with generators of their own train with dropout as each would alone") {
  const auto train = [](std::uint64_t seed) {
    const RandomScope own(seed);
    return trained(LayeredModel(width / 4, 0.2));
  };
  std::vector<std::future<std::vector<float>>> results(user_threads);
  for (int i = 0; i < user_threads; ++i) results[i] = std::async(std::launch::async, train, i);
  for (int i = 0; i < user_threads; ++i) CHECK((results[i].get() == train(i)));
}

TEST_CASE("a graph made on one thread is differentiated and freed on another") {
  const LayeredModel model = seeded_model(0);
  const LayeredModel twin = seeded_model(0);
  std::async(std::launch::async, [&] { return model.loss(batch(0)); }).get().backward();
  twin.loss(batch(0)).backward();
  CHECK((model.embed.weight.grad().to_vector<float>() == twin.embed.weight.grad().to_vector<float>()));
}

TEST_CASE("gradients are off only on the thread that turned them off") {
  const LayeredModel model = seeded_model(0);
  const auto is_recorded = [&] { return model.loss(random_batch(0, 2, 3)).requires_grad(); };
  const NoGrad no_grad;
  CHECK(std::async(std::launch::async, is_recorded).get());
  CHECK_FALSE(is_recorded());
}

TEST_CASE("threads that draw at once get different random numbers") {
  const auto draw = [] { return rand({8}).to_vector<float>(); };
  auto other = std::async(std::launch::async, draw);
  const std::vector<float> own = draw();
  CHECK(own != other.get());
}

TEST_CASE("threads share the matrices of Fourier transforms, also while they make them") {
  const auto worst_round_trip = [] {
    double worst = 0;
    for (std::int64_t length = 40; length < 80; ++length) {
      const Tensor x = lgamma(1 + rand({length}));
      worst = std::max(worst, distance(irfft(rfft(x), {.n = length}), x));
    }
    return worst;
  };
  auto other = std::async(std::launch::async, worst_round_trip);
  CHECK(worst_round_trip() < 1e-5);
  CHECK(other.get() < 1e-5);
}

TEST_CASE("the same seed and thread count give the same bits") {
  set_num_threads(GENERATE(1, 2, 3));
  const std::vector<float> first = trained(seeded_model(7, 0.2));
  CHECK((first == trained(seeded_model(7, 0.2))));
  CHECK((first != trained(seeded_model(8, 0.2))));
}

TEST_CASE("threads that train one BatchNorm1d all move its statistics") {
  const nn::BatchNorm1d norm{3, {.momentum = std::nullopt}};
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int batch = 0; batch < 200; ++batch) norm(tensor({{0.0, 0.0, 0.0}, {2.0, 4.0, 6.0}}));
      });
    }
  }
  CHECK(norm.num_batches_tracked.item<int>() == 600);
  CHECK(allclose(norm.running_mean, tensor({1.0, 2.0, 3.0}), {.rtol = 1e-3}));
}

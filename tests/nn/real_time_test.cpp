// Counts one thread's allocations, locks and mappings, by standing in for the functions that make them.
#include <weft/weft.hpp>

#include "tests/nn/watched_heap.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/memory.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

thread_local std::int64_t locks = 0;

// A causal convolution, two recurrent layers, element-wise ops and a linear layer.
class Effect {
 public:
  Effect() { lstm_.train(); }  // so that its dropout is tested too

  Tensor operator()(const Tensor& block) {
    auto [heard, history] = conv_(block, history_);
    history_ = history;
    auto [first, lstm_state] = lstm_(transpose(tanh(smooth_(heard)), 0, 1), lstm_state_);
    lstm_state_ = lstm_state;
    auto [second, gru_state] = gru_(first, gru_state_);
    gru_state_ = gru_state;
    return out_(second * sigmoid(second) + 1);
  }

 private:
  nn::Conv1d conv_{1, 8, 3, {.dilation = 100, .causal = true}};
  nn::Conv1d smooth_{8, 8, 1, {.groups = 8}};
  nn::LSTM lstm_{8, 20, {.num_layers = 2, .dropout = 0.1, .proj_size = 7}};
  nn::GRU gru_{7, 5};
  nn::Linear out_{5, 1};
  Tensor history_;
  nn::RecurrentState lstm_state_;
  nn::RecurrentState gru_state_;
};

void train_until(const std::stop_token& stop, std::atomic<int>& steps) {
  const ThreadLimit one(1);
  const nn::LSTM model{8, 32};
  optim::AdamW optimizer(model.parameters());
  while (!stop.stop_requested()) {
    optimizer.zero_grad();
    sum(model(ones({10 + steps % 200, 8, 8})).output).backward();
    optimizer.step();
    if (++steps % 16 == 0) cpu_device().empty_cache();
  }
}

}  // namespace

// Every mapping of Weft's is made under a lock, so this sees those too.
extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) {
  using Lock = int (*)(pthread_mutex_t*);
  static std::atomic<Lock> real = nullptr;  // a guard for its initialisation might lock
  if (real == nullptr) real = reinterpret_cast<Lock>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++locks;
  return real.load()(mutex);
}

TEST_CASE("blocks of sizes that it has seen make a thread neither allocate nor lock, while another trains") {
  skip_without_pool();
  Effect effect;
  const NoGrad no_grad;
  const ThreadLimit one(1);
  std::atomic<int> steps = 0;
  const std::jthread trainer([&](const std::stop_token& stop) { train_until(stop, steps); });
  while (steps == 0) std::this_thread::yield();

  std::vector<float> samples(30'000, 0.5F);
  auto process = [&](std::int64_t size) { effect(borrow(samples.data(), {1, size})); };
  const std::array<std::int64_t, 6> sizes{30'000, 1, 4096, 16, 333, 64};
  const std::int64_t locks_at_first = locks;
  for (int round = 0; round < 2; ++round) {
    for (const std::int64_t size : sizes) process(size);
  }
  const std::int64_t locks_before = locks;
  const std::int64_t allocations_before = heap::allocations_here;
  const int steps_before = steps;
  for (int block = 0; block < 10'000; ++block)
    process(block % 5000 < 6 ? sizes[block % 5000] : sizes[1 + block % 2 * 2]);
  const std::int64_t locked = locks - locks_before;
  const std::int64_t allocated = heap::allocations_here - allocations_before;

  CHECK(locked == 0);
  CHECK(allocated == 0);
  CHECK(locks_before > locks_at_first);
  CHECK(allocations_before > 0);
  CHECK(steps > steps_before);
}

TEST_CASE("a thread does not hoard the blocks that another one made") {
  skip_without_pool();
  const PeakGrowth peak;
  for (int round = 0; round < 100; ++round) {
    Tensor made;
    std::thread([&] { made = ones({1'000'000}); }).join();
  }
  CHECK(peak.megabytes() < 40);
}

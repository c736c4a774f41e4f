// The emulator must refuse what a GPU refuses, or the tests that run on it prove little.
#include "cuda/src/barrier.cuh"
#include "tests/support/catch.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

using namespace weft::detail::cuda;

namespace {

Stream& stream() {
  static auto& stream = *new Stream(0);
  return stream;
}

// The signal that ends a child process which does some work with three numbers on the device; or 0.
int signal_from(const std::function<void(float*)>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core_file{};
    setrlimit(RLIMIT_CORE, &no_core_file);
    std::signal(SIGSEGV, SIG_DFL);
    std::signal(SIGABRT, SIG_DFL);
    void* data = nullptr;
    cudaMallocAsync(&data, 3 * sizeof(float), stream().enter());
    work(static_cast<float*>(data));
    cudaFreeAsync(data, stream().enter());
    stream().synchronize();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
}

int signal_from(Grid grid, void (*kernel)(float*), void (*afterwards)(float*) = [](float* /*data*/) {}) {
  return signal_from([&](float* data) {
    launch(stream(), grid, kernel, data);
    stream().synchronize();
    afterwards(data);
  });
}

void write_own(float* data) { data[threadIdx.x] = 1; }

// Three blocks pass their numbers round, through their shared memory and then through `data`.
void pass_round(float* data, unsigned* counter, unsigned members) {
  *shared<float>() = static_cast<float>(blockIdx.x);
  for (int round = 0; round < 2; ++round) {
    wait_for_all(*counter, blockIdx.x, members);
    data[blockIdx.x] = *shared<float>();
    wait_for_all(*counter, blockIdx.x, members);
    *shared<float>() = data[(blockIdx.x + 1) % 3];
  }
  if (*shared<float>() != static_cast<float>((blockIdx.x + 2) % 3)) _exit(1);
}

}  // namespace

TEST_CASE("device memory ends where it was asked to, and the host cannot touch it") {
  CHECK(signal_from({1, 3}, write_own) == 0);
  CHECK(signal_from({1, 4}, write_own) == SIGSEGV);
  CHECK(signal_from({1, 1}, [](float* data) { data[0] = data[3]; }) == SIGSEGV);
  CHECK(signal_from({1, 1}, [](float* data) { data[-1] = 1; }) == SIGABRT);
  CHECK(signal_from({1, 3}, write_own, write_own) == SIGSEGV);
}

TEST_CASE("shared memory ends where it was asked to") {
  const auto kernel = [](float* /*data*/) { write_own(shared<float>()); };
  CHECK(signal_from({1, 8, 8 * sizeof(float)}, kernel) == 0);
  CHECK(signal_from({1, 9, 8 * sizeof(float)}, kernel) == SIGABRT);
}

TEST_CASE("all threads must reach a barrier or a shuffle") {
  const auto barrier = [](float* /*data*/) {
    if (threadIdx.x < 32) __syncthreads();
  };
  const auto shuffle = [](float* /*data*/) { warp_reduce(1, Sum{}); };
  CHECK(signal_from({1, 32}, barrier) == 0);
  CHECK(signal_from({1, 64}, barrier) == SIGABRT);
  CHECK(signal_from({1, 32}, shuffle) == 0);
  CHECK(signal_from({1, 40}, shuffle) == SIGABRT);
}

TEST_CASE("a launch beyond the limits is an error") {
  CHECK_THROWS_WITH(launch(stream(), {1, 1025}, write_own, nullptr), mentions("invalid configuration"));
  CHECK_THROWS_WITH(launch(stream(), {1, 1, 49 << 10}, write_own, nullptr), mentions("invalid argument"));
}

TEST_CASE("only the blocks of a cooperative launch can wait for each other") {
  const Grid grid{3, 40, sizeof(float)};
  const auto together = [&](unsigned members) {
    return signal_from([&](float* data) {
      if (!launch_cooperative(stream(), grid, pass_round, data, stream().counters(), members)) _exit(2);
    });
  };
  CHECK(together(3) == 0);
  CHECK(together(4) == SIGABRT);
  CHECK(signal_from([&](float* data) { launch(stream(), grid, pass_round, data, stream().counters(), 3); }) ==
        SIGABRT);
}

TEST_CASE("a cooperative grid that cannot be resident is refused") {
  void (*const nothing)() = [] {};
  const int room = stream().multiprocessors();
  const auto all_shared = static_cast<std::size_t>(stream().max_shared_bytes());
  CHECK(launch_cooperative(stream(), {room, 32, all_shared}, nothing));
  CHECK(!launch_cooperative(stream(), {room + 1, 32, all_shared}, nothing));
  CHECK(launch_cooperative(stream(), {room + 1, 32}, nothing));
  CHECK(!launch_cooperative(stream(), {room + 1, 512}, nothing));
  CHECK_THROWS_WITH(launch_cooperative(stream(), {1, 32, all_shared + 1}, nothing),
                    mentions("invalid argument"));
  stream().synchronize();
}

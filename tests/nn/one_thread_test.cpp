// A program of its own, as it needs a process in which OpenMP has not yet started its workers.
#include <weft/cpu.hpp>
#include <weft/matmul.hpp>

#include "tests/nn/layered_model.hpp"
#include "tests/support/catch.hpp"

#include <filesystem>
#include <future>

using namespace weft;
using namespace weft::test;

namespace {

std::ptrdiff_t process_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// Over Weft's kernels and OpenBLAS's, at sizes that both would share out.
std::ptrdiff_t threads_started_by_training() {
  const std::ptrdiff_t before = process_threads();
  const LayeredModel model(64, 0.1);
  optim::AdamW optimizer(model.parameters());
  train_step(model, optimizer, random_batch(0, 32, 32));
  const Tensor square = ones({1024, 1024}, {.dtype = DType::float64});  // the least that goes to OpenBLAS
  (void)matmul(square, square);
  return process_threads() - before;
}

}  // namespace

TEST_CASE("with one thread asked for, no other is started") {
  set_num_threads(1);
  CHECK(threads_started_by_training() == 0);
  CHECK(std::async(std::launch::async, threads_started_by_training).get() == 0);

  set_num_threads(4);
  {
    const ThreadLimit limit(1);
    CHECK(threads_started_by_training() == 0);
  }
  CHECK(threads_started_by_training() > 0);
}

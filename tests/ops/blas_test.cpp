// This program's own `cblas_dgemm` and `openblas_get_parallel` stand between Weft and OpenBLAS, to see the
// calls and to play each of its builds.
#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/matmul.hpp>
#include <weft/reductions.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/threads.hpp"

#include <dlfcn.h>

#include <future>
#include <mutex>
#include <optional>
#include <thread>

using namespace weft;

namespace {

enum class Build : std::uint8_t { serial, pthread, openmp };  // as OpenBLAS numbers them

struct Calls {
  int total = 0;
  int running = 0;
  int most_at_once = 0;
};

std::mutex calls_mutex;
Calls calls;
std::optional<Build> played_build;

template <class Function>
Function* from_openblas(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

Build real_build() { return static_cast<Build>(from_openblas<int()>("openblas_get_parallel")()); }

bool large_product_is_right() {
  const Tensor square = ones({1024, 1024}, {.dtype = DType::float64});
  return mean(matmul(square, square)).item<double>() == 1024;
}

}  // namespace

extern "C" int openblas_get_parallel() { return static_cast<int>(played_build.value_or(real_build())); }

// The types that Weft calls it with.
enum CBLAS_ORDER : int;
enum CBLAS_TRANSPOSE : int;

extern "C" void cblas_dgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE a_turn, CBLAS_TRANSPOSE b_turn, int m, int n,
                            int k, double alpha, const double* a, int lda, const double* b, int ldb,
                            double beta, double* c, int ldc) {
  std::unique_lock lock(calls_mutex);
  ++calls.total;
  calls.most_at_once = std::max(calls.most_at_once, ++calls.running);
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));  // so that calls overlap even on one core
  lock.lock();
  from_openblas<decltype(cblas_dgemm)>("cblas_dgemm")(order, a_turn, b_turn, m, n, k, alpha, a, lda, b, ldb,
                                                      beta, c, ldc);
  --calls.running;
}

TEST_CASE("only the OpenMP build of OpenBLAS is called") {
  played_build = GENERATE(Build::serial, Build::pthread, Build::openmp);
  calls = {};
  const test::Threads threads(2);
  CHECK(large_product_is_right());
  CHECK((calls.total > 0) == (played_build == Build::openmp));
}

TEST_CASE("more threads than OpenBLAS has buffers take turns at it") {
  played_build = Build::openmp;
  calls = {};
  const test::Threads threads(16);
  std::vector<std::future<bool>> products(3);
  for (auto& product : products) product = std::async(std::launch::async, large_product_is_right);
  for (auto& product : products) CHECK(product.get());
  CHECK(calls.total == 48);
  CHECK(calls.most_at_once <= 24);
}

TEST_CASE("a product on more threads than OpenBLAS has buffers stays with Weft's own kernel") {
  played_build = Build::openmp;
  calls = {};
  const test::Threads threads(256);
  CHECK(large_product_is_right());
  CHECK(calls.total == 0);
}

// Only the pthread build, which `./run portability conda` uses, has a setting for the whole process.
TEST_CASE("a large product leaves OpenBLAS's thread count as it was") {
  played_build.reset();
  const auto blas_threads = from_openblas<int()>("openblas_get_num_threads");
  const int before = blas_threads();
  CHECK(large_product_is_right());
  CHECK(blas_threads() == before);
}

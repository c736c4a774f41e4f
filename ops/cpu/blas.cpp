// The products that go to OpenBLAS.
#include <weft/cpu.hpp>

#include "ops/cpu/backend.hpp"
#include "ops/cpu/bfloat16.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/parallel.hpp"

#ifndef WEFT_WITHOUT_OPENBLAS
#include <cblas.h>
#include <omp.h>
#endif

#include <atomic>
#include <chrono>
#include <limits>
#include <thread>

namespace weft {

#ifdef WEFT_WITHOUT_OPENBLAS

std::string blas_kernel() { return "none"; }

void detail::cpu::CpuBackend::matmul(const Product& product) { vector_.matmul(product); }

#else

std::string blas_kernel() { return openblas_get_corename(); }

namespace detail::cpu {
namespace {

// Each running call holds one of OpenBLAS's buffers, and it crashes when they run out. No build has fewer to
// spare than this.
constexpr int most_calls_at_once = 24;

// OpenBLAS repacks both operands on every call, which only long sides repay. `./run bench crossover`
// measures where.
bool suits_blas(const Product& product) {
  const std::int64_t crossover = product.dtype == DType::float32 ? 2048 : 1024;
  if (std::min({product.rows, product.columns, product.depth}) < crossover) return false;
  if (rounds_operands(product.dtype)) return false;
  // The pthread build can be kept from starting threads only for the whole process, which is not ours to do.
  // The serial build may have no locks, and then gives wrong products when two threads call it at once.
  if (openblas_get_parallel() != OPENBLAS_OPENMP || available_threads() > most_calls_at_once) return false;
  const std::int64_t largest =
      std::max({product.rows, product.columns, product.depth, product.a.row_stride, product.a.column_stride,
                product.b.row_stride, product.b.column_stride, product.out.row_stride});
  return largest <= std::numeric_limits<blasint>::max();
}

// One thread's turn at OpenBLAS. Weft's tasks are the only parallelism, so the call stays on that thread.
class SerialBlas {
 public:
  SerialBlas() {
    while (++calls > most_calls_at_once) {
      --calls;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    omp_set_num_threads(1);
  }
  ~SerialBlas() {
    omp_set_num_threads(previous_);
    --calls;
  }
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  static inline std::atomic<int> calls = 0;
  int previous_ = omp_get_max_threads();
};

template <class T>
T* row_of(const Matrix& matrix, std::int64_t batch, std::int64_t row) {
  return static_cast<T*>(matrix.data) + batch * matrix.batch_stride + row * matrix.row_stride;
}

CBLAS_TRANSPOSE orientation(const Matrix& matrix) {
  return matrix.column_stride == 1 ? CblasNoTrans : CblasTrans;
}

blasint leading(const Matrix& matrix) {
  return static_cast<blasint>(std::max(matrix.row_stride, matrix.column_stride));
}

template <class T>
void multiply_rows(const Product& product, std::int64_t batch, Range rows) {
  const T* bias = static_cast<const T*>(product.bias);
  for (std::int64_t row = rows.begin; bias != nullptr && row < rows.end; ++row) {
    std::copy_n(bias, product.columns, row_of<T>(product.out, batch, row));
  }
  const auto gemm = std::get<std::is_same_v<T, float> ? 0 : 1>(std::pair{&cblas_sgemm, &cblas_dgemm});
  gemm(CblasRowMajor, orientation(product.a), orientation(product.b), static_cast<blasint>(rows.size()),
       static_cast<blasint>(product.columns), static_cast<blasint>(product.depth), 1,
       row_of<T>(product.a, batch, rows.begin), leading(product.a), row_of<T>(product.b, batch, 0),
       leading(product.b), product.accumulate || bias != nullptr ? 1 : 0,
       row_of<T>(product.out, batch, rows.begin), leading(product.out));
}

}  // namespace

void CpuBackend::matmul(const Product& product) {
  if (!suits_blas(product)) return vector_.matmul(product);
  with_float_type(product.dtype, [&]<class T>(T) {
    parallel_for(product.rows, product.columns * product.depth, [&](Range rows) {
      const SerialBlas serial;
      const FlushSubnormals flush;
      for (std::int64_t batch = 0; batch < product.batch; ++batch) multiply_rows<T>(product, batch, rows);
    });
  });
  if (product.row_sums == nullptr) return;
  Product sums_alone = product;
  sums_alone.columns = 0;
  vector_.matmul(sums_alone);
}

}  // namespace detail::cpu

#endif

}  // namespace weft

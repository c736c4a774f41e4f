// What goes to OpenBLAS: the largest products, and the factorizations of `linalg`.
#include <weft/cpu.hpp>

#include "ops/cpu/backend.hpp"
#include "ops/cpu/bfloat16.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/kernels/factors.hpp"

#ifndef WEFT_WITHOUT_OPENBLAS
#include <cblas.h>
#include <omp.h>
#endif

#include <atomic>
#include <chrono>
#include <limits>
#include <numeric>
#include <thread>

namespace weft {

#ifdef WEFT_WITHOUT_OPENBLAS

std::string blas_kernel() { return "none"; }

void detail::cpu::CpuBackend::matmul(const Product& product) { vector_.matmul(product); }

bool detail::cpu::VectorKernels::cholesky(const Squares&) { return false; }
bool detail::cpu::VectorKernels::lu(const Squares&, std::int64_t*, std::int64_t*) { return false; }
bool detail::cpu::VectorKernels::substitute(const Squares&, const Triangle&, void*, std::int64_t) {
  return false;
}

#else

// OpenBLAS holds LAPACK, but has no header for it. Fortran takes the length of a text as a last argument.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void spotrf_(const char* triangle, const blasint* size, float* a, const blasint* stride, blasint* failure,
             std::size_t);
void dpotrf_(const char* triangle, const blasint* size, double* a, const blasint* stride, blasint* failure,
             std::size_t);
void sgetrf_(const blasint* rows, const blasint* columns, float* a, const blasint* stride, blasint* swaps,
             blasint* failure);
void dgetrf_(const blasint* rows, const blasint* columns, double* a, const blasint* stride, blasint* swaps,
             blasint* failure);
}
// NOLINTEND(readability-identifier-naming)

std::string blas_kernel() { return openblas_get_corename(); }

namespace detail::cpu {
namespace {

// Each running call holds one of OpenBLAS's buffers, and it crashes when they run out. No build has fewer to
// spare than this.
constexpr int most_calls_at_once = 24;

// The pthread build can be kept from starting threads only for the whole process, which is not ours to do.
// The serial build may have no locks, and then gives wrong results when two threads call it at once.
bool is_blas_safe() { return openblas_get_parallel() == OPENBLAS_OPENMP; }

// OpenBLAS repacks both operands on every call, which only long sides repay. `./run bench crossover`
// measures where.
bool suits_blas(const Product& product) {
  const std::int64_t crossover = product.dtype == DType::float32 ? 2048 : 1024;
  if (std::min({product.rows, product.columns, product.depth}) < crossover) return false;
  if (rounds_operands(product.dtype)) return false;
  if (!is_blas_safe() || available_threads() > most_calls_at_once) return false;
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
auto for_type(auto for_float, auto for_double) {
  return std::get<std::is_same_v<T, float> ? 0 : 1>(std::pair{for_float, for_double});
}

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
  const auto gemm = for_type<T>(cblas_sgemm, cblas_dgemm);
  gemm(CblasRowMajor, orientation(product.a), orientation(product.b), static_cast<blasint>(rows.size()),
       static_cast<blasint>(product.columns), static_cast<blasint>(product.depth), 1,
       row_of<T>(product.a, batch, rows.begin), leading(product.a), row_of<T>(product.b, batch, 0),
       leading(product.b), product.accumulate || bias != nullptr ? 1 : 0,
       row_of<T>(product.out, batch, rows.begin), leading(product.out));
}

// Calls `factor(matrix, index)` on each of a's matrices.
bool factor_each(const Squares& a, const auto& factor) {
  if (!is_blas_safe()) return false;
  with_float_type(a.dtype, [&]<class T>(T) {
    parallel_for(a.count, a.size * a.size * a.size, [&](Range matrices) {
      const SerialBlas serial;
      const FlushSubnormals flush;
      for (std::int64_t i = matrices.begin; i < matrices.end; ++i) {
        factor(static_cast<T*>(a.data) + i * a.size * a.size, i);
      }
    });
  });
  return true;
}

}  // namespace

// LAPACK reads by columns, so its upper triangle is our lower one.
bool VectorKernels::cholesky(const Squares& a) {
  const auto size = static_cast<blasint>(a.size);
  return factor_each(a, [&]<class T>(T* matrix, std::int64_t /*index*/) {
    blasint failure = 0;
    for_type<T>(spotrf_, dpotrf_)("U", &size, matrix, &size, &failure, 1);
    if (failure != 0) matrix[0] = std::numeric_limits<T>::quiet_NaN();
  });
}

bool VectorKernels::lu(const Squares& a, std::int64_t* rows, std::int64_t* signs) {
  const auto size = static_cast<blasint>(a.size);
  return factor_each(a, [&]<class T>(T* matrix, std::int64_t index) {
    std::vector<blasint> swaps(size);
    blasint zero_pivot = 0;  // also shows on the diagonal
    for_type<T>(sgetrf_, dgetrf_)(&size, &size, matrix, &size, swaps.data(), &zero_pivot);
    std::int64_t* const origins = rows + index * size;
    std::iota(origins, origins + size, 0);
    signs[index] = 1;
    for (blasint row = 0; row < size; ++row) {
      const blasint other = std::min(swaps[row], size) - 1;  // counted from 1; NaN can send it past the end
      if (other == row) continue;
      std::swap(origins[row], origins[other]);
      signs[index] = -signs[index];
    }
  });
}

// Threads share out the columns of all the right-hand sides, so one matrix keeps them all busy too.
bool VectorKernels::substitute(const Squares& a, const Triangle& triangle, void* b, std::int64_t columns) {
  if (!is_blas_safe() || columns > std::numeric_limits<blasint>::max()) return false;
  const auto size = static_cast<blasint>(a.size);
  with_float_type(a.dtype, [&]<class T>(T) {
    parallel_for(a.count * columns, a.size * a.size, [&](Range mine) {
      const SerialBlas serial;
      const FlushSubnormals flush;
      while (mine.size() > 0) {
        const std::int64_t index = mine.begin / columns;
        const std::int64_t first = mine.begin % columns;
        const std::int64_t width = std::min(columns - first, mine.size());
        const auto trsm = for_type<T>(cblas_strsm, cblas_dtrsm);
        trsm(CblasRowMajor, CblasLeft, triangle.upper ? CblasUpper : CblasLower, CblasNoTrans,
             triangle.unit ? CblasUnit : CblasNonUnit, size, static_cast<blasint>(width), 1,
             static_cast<T*>(a.data) + index * size * size, size,
             static_cast<T*>(b) + index * size * columns + first, static_cast<blasint>(columns));
        mine.begin += width;
      }
    });
  });
  return true;
}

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

#include <weft/precision.hpp>

#include "cuda/src/backend.hpp"
#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <bit>

namespace weft::detail::cuda {
namespace {

void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  check(status != CUBLAS_STATUS_ALLOC_FAILED, "out of memory in {}", call);
  refuse("cuBLAS failed in {}: {}", call, cublasGetStatusString(status));
}

// cuBLAS reads by columns, so it sees a matrix that is stored by rows as its transpose.
struct Transpose {
  cublasOperation_t operation;
  std::int64_t leading;
};

// The stride of a dimension of size 1 means nothing, but cuBLAS checks it all the same.
Transpose transpose_of(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  const bool by_rows =
      (matrix.column_stride == 1 || columns == 1) && (rows == 1 || matrix.row_stride >= columns);
  if (by_rows) return {.operation = CUBLAS_OP_N, .leading = std::max(matrix.row_stride, columns)};
  return {.operation = CUBLAS_OP_T, .leading = std::max(matrix.column_stride, rows)};
}

template <class T>
constexpr cudaDataType type_of = std::same_as<T, float> ? CUDA_R_32F : CUDA_R_64F;

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  const bool is_exact = get_float32_matmul_precision() == Precision::highest;
  return is_exact ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32;
}

// Computes out^T = b^T a^T.
template <class T>
void multiply(cublasHandle_t blas, const Product& product, bool add) {
  const Transpose a = transpose_of(product.a, product.rows, product.depth);
  const Transpose b = transpose_of(product.b, product.depth, product.columns);
  const std::int64_t out_leading = std::max(product.out.row_stride, product.columns);
  const T alpha = 1;
  const T beta = add ? 1 : 0;
  const cudaDataType type = type_of<T>;
  // cuBLAS asks for strides that are not 0, even in a batch of one.
  const auto stride = [&](const Matrix& matrix) { return product.batch == 1 ? 1 : matrix.batch_stride; };
  check_blas(cublasGemmStridedBatchedEx_64(
                 blas, b.operation, a.operation, product.columns, product.rows, product.depth,  //
                 &alpha, product.b.data, type, b.leading, stride(product.b),                    //
                 product.a.data, type, a.leading, stride(product.a),                            //
                 &beta, product.out.data, type, out_leading, stride(product.out),               //
                 product.batch, compute_type(product.dtype), CUBLAS_GEMM_DEFAULT),
             "cublasGemmStridedBatchedEx");
}

// Of the transpose of a [rows, columns] matrix, as it is stored.
cublasLtMatrixLayoutOpaque_t layout_of(cudaDataType type, Transpose matrix, std::int64_t rows,
                                       std::int64_t columns) {
  if (matrix.operation == CUBLAS_OP_N) std::swap(rows, columns);
  cublasLtMatrixLayoutOpaque_t layout;
  check_blas(cublasLtMatrixLayoutInit(&layout, type, rows, columns, matrix.leading),
             "cublasLtMatrixLayoutInit");
  return layout;
}

// An algorithm may assume no more alignment than all these arrays have.
cublasLtMatmulPreferenceOpaque_t preference_for(std::uint64_t workspace_bytes,
                                                std::initializer_list<const void*> arrays) {
  std::uintptr_t addresses = 256;
  for (const void* array : arrays) addresses |= reinterpret_cast<std::uintptr_t>(array);
  const std::uint32_t alignment = 1U << std::countr_zero(addresses);

  cublasLtMatmulPreferenceOpaque_t preference;
  check_blas(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
               "cublasLtMatmulPreferenceSetAttribute");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
  return preference;
}

// out = a @ b + bias + addend in one call of cuBLASLt, or false where it has no algorithm for that.
template <class T>
bool multiply_and_add(cublasLtHandle_t blas, cudaStream_t stream, std::span<std::byte> workspace,
                      const Product& product, const void* addend) {
  const Transpose a = transpose_of(product.a, product.rows, product.depth);
  const Transpose b = transpose_of(product.b, product.depth, product.columns);
  auto a_layout = layout_of(type_of<T>, a, product.rows, product.depth);
  auto b_layout = layout_of(type_of<T>, b, product.depth, product.columns);
  auto out_layout = layout_of(type_of<T>, {CUBLAS_OP_N, std::max(product.out.row_stride, product.columns)},
                              product.rows, product.columns);

  cublasLtMatmulDescOpaque_t work;
  check_blas(cublasLtMatmulDescInit(&work, compute_type(product.dtype), type_of<T>),
             "cublasLtMatmulDescInit");
  const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check_blas(
        cublasLtMatmulDescSetAttribute(&work, attribute, static_cast<const void*>(&value), sizeof value),
        "cublasLtMatmulDescSetAttribute");
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, b.operation);
  describe(CUBLASLT_MATMUL_DESC_TRANSB, a.operation);
  if (product.bias != nullptr) {
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  }

  // cuBLASLt keeps its choices in a cache of its own.
  auto preference = preference_for(workspace.size(),
                                   {product.a.data, product.b.data, product.out.data, product.bias, addend});
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(blas, &work, &b_layout, &a_layout, &out_layout,
                                                               &out_layout, &preference, 1, &choice, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;

  const T alpha = 1;
  const T beta = addend != nullptr ? 1 : 0;
  const cublasStatus_t outcome =
      cublasLtMatmul(blas, &work, &alpha, product.b.data, &b_layout, product.a.data, &a_layout,  //
                     &beta, addend != nullptr ? addend : product.out.data, &out_layout,          //
                     product.out.data, &out_layout, &choice.algo, workspace.data(), workspace.size(), stream);
  if (outcome == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check_blas(outcome, "cublasLtMatmul");
  return true;
}

}  // namespace

cublasContext* CudaBackend::open_blas(const Stream& stream) {
  cudaStream_t queue = stream.enter();
  cublasHandle_t blas = nullptr;
  check_blas(cublasCreate(&blas), "cublasCreate");
  check_blas(cublasSetStream(blas, queue), "cublasSetStream");
  return blas;
}

bool CudaBackend::matmul_and_add(const Product& product, const void* addend) {
  constexpr std::int64_t largest_size = 65535 * 32 - 1;  // before CUDA 12.1, cuBLASLt is unreliable beyond
  const auto [least, most] = std::minmax({product.rows, product.columns, product.depth});
  if (product.batch != 1 || least == 0 || most > largest_size) return false;
  // A preference can state the alignment of each matrix, but not that of the bias.
  if (reinterpret_cast<std::uintptr_t>(product.bias) % 16 != 0) return false;
  const std::lock_guard lock(blas_mutex_);
  // cuBLAS's manual allows this cast.
  auto* light = reinterpret_cast<cublasLtHandle_t>(blas_);
  return with_float_type(product.dtype, [&]<class T>(T) {
    return multiply_and_add<T>(light, stream_.enter(), std::span(workspace_.data(), workspace_bytes_),
                               product, addend);
  });
}

void CudaBackend::matmul(const Product& product) {
  const DType dtype = product.dtype;
  if (product.row_sums != nullptr) {
    const Matrix& a = product.a;
    reduce(Fold::sum, strided(product.row_sums, dtype, {product.rows, 1}, {1, 1}),
           strided(a.data, dtype, {product.rows, product.depth}, {a.row_stride, a.column_stride}), 1);
  }
  if (product.batch == 0 || product.rows == 0 || product.columns == 0) return;

  const View out = strided(product.out.data, dtype, {product.batch, product.rows, product.columns},
                           {product.out.batch_stride, product.out.row_stride, 1});
  if (product.bias != nullptr) {
    if (matmul_and_add(product, nullptr)) return;
    copy(out, strided(product.bias, dtype, {product.columns}, {1}));
  } else if (product.depth == 0 && !product.accumulate) {
    copy(out, Immediate(0, dtype).view());
  }
  if (product.depth == 0) return;

  const std::lock_guard lock(blas_mutex_);
  stream_.enter();
  const bool add = product.accumulate || product.bias != nullptr;
  with_float_type(dtype, [&]<class T>(T) { multiply<T>(blas_, product, add); });
}

}  // namespace weft::detail::cuda

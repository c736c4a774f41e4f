// cuBLAS and cuBLASLt over column-major OpenBLAS, refusing the arguments that they document as invalid.
#include "tests/cuda/emulator/machine.hpp"

#include <cblas.h>
#include <cublasLt.h>

#include <algorithm>
#include <cstring>

using namespace weft::emulator;

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace {

// A batch of matrices that are `rows` by `columns` once `operation` is applied.
struct Stored {
  const void* data;
  cublasOperation_t operation;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t stride;

  bool is_transposed() const { return operation == CUBLAS_OP_T; }
  std::int64_t height() const { return is_transposed() ? columns : rows; }
  std::int64_t width() const { return is_transposed() ? rows : columns; }
  bool is_valid() const {
    return rows >= 0 && columns >= 0 && leading >= std::max<std::int64_t>(1, height());
  }
  std::int64_t span(std::int64_t batch) const {
    return (batch - 1) * stride + (width() - 1) * leading + height();
  }
};

template <class T, class Gemm>
void multiply(Gemm gemm, const void* alpha, Stored a, Stored b, const void* beta, Stored c,
              std::int64_t batch) {
  for (const Stored& matrix : {a, b, c}) {
    if (!is_device_range(matrix.data, matrix.span(batch) * sizeof(T))) fail("a matrix leaves its allocation");
  }
  if (!computes()) return;
  enqueue([=, alpha = *static_cast<const T*>(alpha), beta = *static_cast<const T*>(beta)] {
    const auto operation = [](const Stored& matrix) {
      return matrix.is_transposed() ? CblasTrans : CblasNoTrans;
    };
    for (std::int64_t i = 0; i < batch; ++i) {
      const auto data = [i](const Stored& matrix) {
        return static_cast<T*>(const_cast<void*>(matrix.data)) + i * matrix.stride;
      };
      gemm(CblasColMajor, operation(a), operation(b), c.rows, c.columns, a.columns, alpha, data(a), a.leading,
           data(b), b.leading, beta, data(c), c.leading);
    }
  });
}

// d = beta * c + bias, for the product to be added to.
template <class T>
void prepare(Stored d, const void* beta, Stored c, const void* bias) {
  if (!computes()) return;
  enqueue([=, beta = *static_cast<const T*>(beta)] {
    const auto at = [](const Stored& matrix, std::int64_t row, std::int64_t column) -> T& {
      return static_cast<T*>(const_cast<void*>(matrix.data))[column * matrix.leading + row];
    };
    for (std::int64_t column = 0; column < d.columns; ++column) {
      for (std::int64_t row = 0; row < d.rows; ++row) {
        at(d, row, column) = (beta != 0 ? beta * at(c, row, column) : 0) +
                             (bias != nullptr ? static_cast<const T*>(bias)[row] : 0);
      }
    }
  });
}

// A layout describes the matrix as it is stored.
Stored stored(const void* data, cublasLtMatrixLayout_t layout, cublasOperation_t operation = CUBLAS_OP_N) {
  Stored matrix{data, operation, layout->rows, layout->columns, layout->leading, 0};
  if (matrix.is_transposed()) std::swap(matrix.rows, matrix.columns);
  return matrix;
}

template <class T>
cublasStatus_t assign(T& attribute, const void* value, std::size_t bytes) {
  if (bytes != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "an unsupported call";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, std::int64_t m,
    std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType a_type, std::int64_t lda,
    long long a_stride, const void* b, cudaDataType b_type, std::int64_t ldb, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, std::int64_t ldc, long long c_stride, std::int64_t batch,
    cublasComputeType_t compute_type, cublasGemmAlgo_t /*algorithm*/) {
  const auto lock = lock_machine();
  if (!is_current(handle->stream)) fail("a cuBLAS handle was used while another device was current");
  const Stored left{a, a_operation, m, k, lda, a_stride};
  const Stored right{b, b_operation, k, n, ldb, b_stride};
  const Stored out{c, CUBLAS_OP_N, m, n, ldc, c_stride};
  if (!left.is_valid() || !right.is_valid() || !out.is_valid() || batch < 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  const cudaDataType type = compute_type == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
  if (a_type != type || b_type != type || c_type != type) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (batch > 1 && c_stride < m) fail("the results of a batched product overlap");

  ++tally().products;
  if (compute_type == CUBLAS_COMPUTE_32F_FAST_TF32) ++tally().tf32_products;
  if (type == CUDA_R_32F) {
    multiply<float>(cblas_sgemm, alpha, left, right, beta, out, batch);
  } else {
    multiply<double>(cblas_dgemm, alpha, left, right, beta, out, batch);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t description, cublasComputeType_t compute_type,
                                      cudaDataType scale_type) {
  *description = {compute_type, CUBLAS_OP_N, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT, nullptr};
  const bool agree = (compute_type == CUBLAS_COMPUTE_64F) == (scale_type == CUDA_R_64F);
  return agree ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              std::size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(description->a_operation, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(description->b_operation, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(description->epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(description->bias, value, bytes);
  }
  return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutInit(cublasLtMatrixLayout_t layout, cudaDataType type, std::uint64_t rows,
                                        std::uint64_t columns, std::int64_t leading) {
  *layout = {type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading};
  return stored(nullptr, layout).is_valid() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceInit(cublasLtMatmulPreference_t preference) {
  *preference = {.workspace_bytes = 0, .alignments = {256, 256, 256, 256}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference->workspace_bytes, value, bytes);
  return assign(preference->alignments.at(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value,
                bytes);
}

// cuBLASLt promises no algorithm for any one problem. Here there is none for a depth of 7.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  *found = stored(nullptr, a, description->a_operation).columns == 7 ? 0 : 1;
  results->algo = *preference;
  return *found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  const auto lock = lock_machine();
  if (!is_current(stream)) fail("cuBLASLt was given the stream of a device that is not current");
  const Stored left = stored(a, a_layout, description->a_operation);
  const Stored right = stored(b, b_layout, description->b_operation);
  const Stored out = stored(d, d_layout);
  if (left.rows != out.rows || left.columns != right.rows || right.columns != out.columns) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const std::array<const void*, 4> matrices{a, b, c, d};
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (reinterpret_cast<std::uintptr_t>(matrices[i]) % algorithm->alignments[i] != 0) {
      fail("a matrix is less aligned than its algorithm was promised");
    }
  }
  if (reinterpret_cast<std::uintptr_t>(description->bias) % 16 != 0)
    fail("a bias is not aligned to 16 bytes");
  if (workspace_bytes < algorithm->workspace_bytes || !is_device_range(workspace, workspace_bytes) ||
      reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }

  ++tally().products;
  if (description->compute_type == CUBLAS_COMPUTE_32F_FAST_TF32) ++tally().tf32_products;
  const auto run = [&]<class T>(T one, auto gemm) {
    const bool has_bias = description->epilogue == CUBLASLT_EPILOGUE_BIAS;
    prepare<T>(out, beta, stored(c, c_layout), has_bias ? description->bias : nullptr);
    multiply<T>(gemm, alpha, left, right, &one, out, 1);
  };
  d_layout->type == CUDA_R_32F ? run(1.0F, cblas_sgemm) : run(1.0, cblas_dgemm);
  return CUBLAS_STATUS_SUCCESS;
}

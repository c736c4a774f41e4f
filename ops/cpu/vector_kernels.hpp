// What the CPU backend needs from code that is compiled once for each instruction set (see vector/).
#pragma once

#include "engine/src/tensor/backend.hpp"
#include "ops/cpu/patch.hpp"
#include "ops/kernels/fused_kernels.hpp"

#include <cstdint>
#include <limits>

namespace weft::detail::cpu {

// Operands of one type that are made of contiguous lines. The first is the output.
struct Lines {
  PatchSize size;
  std::array<void*, max_operands + 1> data{};
  std::array<std::int64_t, max_operands + 1> row_strides{};
  std::array<bool, max_operands + 1> repeats{};  // one number stands for each line; only for floating inputs

  template <class T>
  T* line(std::size_t operand, std::int64_t row) const {
    return static_cast<T*>(data[operand]) + row * row_strides[operand];
  }
};

// One formula over them.
using LineKernel = void (*)(const Lines& lines);

// Calls `function<fold>()`.
template <class Function>
void with_fold(Fold fold, const Function& function) {
  switch (fold) {
    case Fold::sum: return function.template operator()<Fold::sum>();
    case Fold::max: return function.template operator()<Fold::max>();
    case Fold::min: return function.template operator()<Fold::min>();
    case Fold::prod: return function.template operator()<Fold::prod>();
  }
}

// The value that changes no fold.
template <class T>
constexpr T identity_of(Fold fold) {
  using Limits = std::numeric_limits<T>;
  if (fold == Fold::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (fold == Fold::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return fold == Fold::prod ? 1 : 0;
}

// Work that follows a matrix product, done on each block of it while that block is still in cache.
class Epilogue {
 public:
  // Gets each element of the product once. Blocks come in any order, perhaps on several threads at a time.
  virtual void finish(const void* corner, std::int64_t rows, std::int64_t columns) const = 0;

 protected:
  ~Epilogue() = default;
};

// Dtypes are floating, but for those of `line_kernel` and `copy`. All but the products and the fused kernels
// run on the calling thread alone.
class VectorKernels : public FusedKernels {
 public:
  virtual LineKernel line_kernel(FormulaId formula, DType dtype) = 0;
  virtual void copy(const Patch& out, const Patch& in, PatchSize size) = 0;

  // Of in[i * stride + j], over j for each row i, and over i for each column j.
  virtual void fold_rows(Fold fold, Rows rows, std::int64_t stride, void* out, const void* in) = 0;
  virtual void fold_columns(Fold fold, Rows rows, std::int64_t stride, void* out, const void* in) = 0;

  // Elements `first` to `first + count` of a draw, in any dtype that it gives.
  virtual void draw(const Draw& draw, DType dtype, std::int64_t first, std::int64_t count, void* out) = 0;

  virtual void matmul(const Product& product) = 0;
  virtual void product_with(const Product& product, const Epilogue& epilogue) = 0;  // needs a batch of 1

  // The same code for every instruction set.
  bool product_with_tail(const Product& product, const LinearTail& tail) final;
  void tail_backward(const LinearTail& tail, const LinearTailGradients& gradients) final;
  bool cholesky(const Squares& a) final;
  bool lu(const Squares& a, std::int64_t* rows, std::int64_t* signs) final;
  bool substitute(const Squares& a, const Triangle& triangle, void* b, std::int64_t columns) final;
};

// Each may be called only on a processor that has its instructions.
namespace baseline {
VectorKernels& kernels();
}
namespace avx2 {
VectorKernels& kernels();
}
namespace avx512 {
VectorKernels& kernels();
}

}  // namespace weft::detail::cpu

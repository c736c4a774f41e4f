// A linear layer's activation, dropout and residual, as the epilogue of its GEMM.
#include "ops/kernels/linear_tail.hpp"

#include <weft/cpu.hpp>

#include "engine/src/memory/storage.hpp"
#include "ops/cpu/vector_kernels.hpp"
#include "ops/kernels/formulas/elementwise.hpp"

namespace weft::detail::cpu {
namespace {

// The same block of each of a tail's arrays.
struct TailBlock {
  const LinearTail& tail;
  std::int64_t first = 0;  // element
  std::int64_t rows = tail.rows.count;
  std::int64_t columns = tail.rows.width;

  View of(const void* array, DType dtype) const {
    const std::byte* corner = static_cast<const std::byte*>(array) + first * element_size(dtype);
    View view = strided(corner, dtype, {rows, columns}, {tail.rows.width, 1});
    view.contiguous = columns == tail.rows.width;
    return view;
  }
  View of(const void* array) const { return of(array, tail.rows.dtype); }
  View keep() const { return of(tail.keep, DType::boolean); }
};

// Applies formulas one after another. The first reads `from`, and each writes to `to`.
class FormulaChain {
 public:
  FormulaChain(const View& from, const View& to) : latest_(&from), to_(to) {}

  template <class... Views>
  void apply(FormulaId formula, const Views&... others) {
    cpu_device().backend().map(formula, to_.dtype, to_, std::array{latest_, &others...});
    latest_ = &to_;
  }

 private:
  const View* latest_;
  const View& to_;
};

class TailEpilogue final : public Epilogue {
 public:
  explicit TailEpilogue(const LinearTail& tail) : tail_(tail), scale_(tail.scale, tail.rows.dtype) {}

  void finish(const void* corner, std::int64_t rows, std::int64_t columns) const override {
    const std::int64_t bytes =
        static_cast<const std::byte*>(corner) - static_cast<const std::byte*>(tail_.sums);
    const TailBlock block{tail_, bytes / element_size(tail_.rows.dtype), rows, columns};
    const View sums = block.of(tail_.sums);
    const View result = block.of(tail_.result);
    FormulaChain chain(sums, result);
    const bool drops = tail_.keep != nullptr;
    const bool adds = tail_.residual != nullptr;
    if (drops && !adds && tail_.activation == formula::id<formula::Relu>) {
      return chain.apply(formula::id<formula::ReluDropout>, block.keep(), scale_.view());
    }
    if (tail_.activation != LinearTail::no_activation) chain.apply(tail_.activation);
    if (drops && adds) {
      chain.apply(formula::id<formula::AddDropout>, block.keep(), scale_.view(), block.of(tail_.residual));
    } else if (drops) {
      chain.apply(formula::id<formula::Dropout>, block.keep(), scale_.view());
    } else if (adds) {
      chain.apply(formula::id<formula::Add>, block.of(tail_.residual));
    }
  }

 private:
  const LinearTail& tail_;
  Immediate scale_;
};

}  // namespace

bool VectorKernels::product_with_tail(const Product& product, const LinearTail& tail) {
  if (tail.keep != nullptr) cpu_device().backend().random(tail.draw, TailBlock{tail}.keep());
  product_with(product, TailEpilogue(tail));
  return true;
}

void VectorKernels::tail_backward(const LinearTail& tail, const LinearTailGradients& gradients) {
  const TailBlock all{tail};
  const View of_result = all.of(gradients.result);
  const View of_sums = all.of(gradients.sums);
  const Immediate scale(tail.scale, tail.rows.dtype);
  FormulaChain chain(of_result, of_sums);
  if (tail.result != nullptr) {
    // A ReLU's result is 0 exactly where it or dropout stopped the gradient, so it serves as both masks.
    chain.apply(formula::id<formula::ScaledReluGradient>, all.of(tail.result), scale.view());
  } else {
    if (tail.keep != nullptr) chain.apply(formula::id<formula::Dropout>, all.keep(), scale.view());
    if (tail.activation != LinearTail::no_activation) {
      chain.apply(tail.activation_gradient, all.of(tail.sums));
    }
  }
  if (gradients.bias == nullptr) return;
  const TailBlock one_row{.tail = tail, .rows = 1};
  cpu_device().backend().reduce(Fold::sum, one_row.of(gradients.bias), of_sums, 0);
}

}  // namespace weft::detail::cpu

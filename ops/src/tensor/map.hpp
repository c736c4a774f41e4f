// Runs a formula over tensors and numbers, with PyTorch's broadcasting and promotion. Nothing here records.
#pragma once

#include "engine/src/graph/node.hpp"
#include "ops/kernels/formulas/elementwise.hpp"

namespace weft::detail {

// The dtype that operands promote to. Tensors with dimensions decide; 0-d tensors, and after them numbers,
// matter only where they are of a higher kind (boolean, integer, floating).
DType promoted(Inputs operands);
inline DType promoted(std::initializer_list<Operand> operands) { return promoted(Inputs(operands)); }

inline DType at_least_float(DType dtype) { return promote(dtype, DType::float32); }

// Computes in `dtype`, into `out`, whose shape the operands broadcast to.
void map_into(const Tensor& out, FormulaId formula, DType dtype, Inputs operands);

// The same into a new tensor.
Tensor map(FormulaId formula, DType dtype, DType result, Inputs operands);

template <class Formula, class... Operands>
Tensor map(DType dtype, const Operands&... operands) {
  static_assert(sizeof...(operands) == Formula::arity);
  return map(formula::id<Formula>, dtype, dtype, std::array{Operand(operands)...});
}

// A gradient kernel, whose first operand is the result's gradient. It takes that gradient's place where
// nothing else will read it.
template <class Formula, class... Operands>
Tensor map_gradient(const Backward& back, const Operands&... operands) {
  const Tensor& grad = back.grad();
  if (!is_exclusive(grad)) return map<Formula>(grad.dtype(), grad, operands...);
  map_into(grad, formula::id<Formula>, grad.dtype(), std::array{Operand(grad), Operand(operands)...});
  return grad;
}

inline void check_not_boolean(const Operand& x) {
  check(promoted({x}) != DType::boolean, "expected numbers, but got booleans; use the logical ops on those");
}

// `Saved` for an argument that may be a number.
class SavedOperand {
 public:
  explicit SavedOperand(const Operand& operand) : is_tensor_(operand.is_tensor()), number_(operand.number()) {
    if (is_tensor_) tensor_ = Saved(operand.tensor());
  }
  Operand operator*() const { return is_tensor_ ? Operand(*tensor_) : Operand(number_); }

 private:
  bool is_tensor_;
  Scalar number_;
  Saved tensor_;
};

}  // namespace weft::detail

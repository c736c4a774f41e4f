#include "ops/src/tensor/map.hpp"

#include <algorithm>

namespace weft::detail {
namespace {

// A lower rank of operand raises the kind of the result, but never its precision.
DType outranked(DType higher, DType lower) {
  return is_floating_point(higher) ? higher : promote(higher, lower);
}

}  // namespace

DType promoted(Inputs operands) {
  DType arrays = DType::boolean;
  DType zero_dim = DType::boolean;
  DType numbers = DType::boolean;
  for (const Operand& operand : operands) {
    if (operand.is_tensor()) {
      DType& rank = operand.tensor().dim() > 0 ? arrays : zero_dim;
      rank = promote(rank, operand.tensor().dtype());
    } else {
      numbers = promote(numbers, operand.number().dtype());
    }
  }
  // A gradient check has widened its 0-d variables too, which a captured float32 array must not round again.
  if (zero_dim == DType::float64 && this_thread.default_real_dtype == DType::float64) return zero_dim;
  return outranked(arrays, outranked(zero_dim, numbers));
}

void map_into(const Tensor& out, FormulaId formula, DType dtype, Inputs operands) {
  std::array<const View*, max_operands> views{};
  pool::Vector<std::optional<Immediate>> numbers(
      std::ranges::all_of(operands, &Operand::is_tensor) ? 0 : operands.size());
  for (std::size_t k = 0; k < operands.size(); ++k) {
    if (operands[k].is_tensor()) {
      check_same_device(out, operands[k].tensor());
      views[k] = &view_of(operands[k].tensor());
    } else {
      views[k] = &numbers[k].emplace(operands[k].number(), dtype).view();
    }
  }
  backend_of(out).map(formula, promote(dtype, DType::int64), view_of(out),
                      std::span(views).first(operands.size()));
}

Tensor map(FormulaId formula, DType dtype, DType result, Inputs operands) {
  const auto first = std::ranges::find_if(operands, &Operand::is_tensor);
  check(first != operands.end(), "expected at least one tensor, but got only numbers");
  Shape shape = first->tensor().shape();
  for (const Operand& operand : std::span(first + 1, operands.end())) {
    if (!operand.is_tensor()) continue;
    check_same_device(first->tensor(), operand.tensor());
    if (operand.tensor().shape() != shape) shape = broadcast_shapes(shape, operand.tensor().shape());
  }
  Tensor out = allocate(shape, result, first->tensor().device());
  map_into(out, formula, dtype, operands);
  return out;
}

}  // namespace weft::detail

// Division with a remainder, and the ops on bits.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/map.hpp"

namespace weft {

using namespace detail;

namespace {

DType dtype_of_division(const Operand& a, const Operand& b) {
  const DType dtype = promoted({a, b});
  check(dtype != DType::boolean, "expected numbers, but got booleans");
  if (is_floating_point(dtype)) return dtype;
  const char* message = "expected integer divisors other than 0, but got 0";
  if (b.is_tensor()) {
    check_all(b.tensor() != 0, message);
  } else {
    check(b.number().to<bool>(), message);
  }
  return dtype;
}

void check_has_bits(DType dtype) {
  check(!is_floating_point(dtype), "expected booleans or integers, but got {}", dtype);
}

template <class Formula>
Tensor bitwise(const char* name, const Operand& a, const Operand& b, Tensor (*logical)(Operand, Operand)) {
  const Op op(name);
  const DType dtype = promoted({a, b});
  check_has_bits(dtype);
  return dtype == DType::boolean ? logical(a, b) : map<Formula>(dtype, a, b);
}

}  // namespace

Tensor floor_divide(Operand a, Operand b) {
  const Op op("floor_divide");
  const DType dtype = dtype_of_division(a, b);
  if (!is_floating_point(dtype)) return map<formula::FloorDivideIntegers>(dtype, a, b);
  return record(map<formula::FloorDivide>(dtype, a, b), {a, b}, [](Backward& back) {
    const Tensor flat = zeros_like(back.grad());
    back.give(0, flat);
    back.give(1, flat);
  });
}

Tensor remainder(Operand a, Operand b) {
  const Op op("remainder");
  return record(map<formula::Remainder>(dtype_of_division(a, b), a, b), {a, b},
                [a = SavedOperand(a), b = SavedOperand(b)](Backward& back) {
                  back.give(0, back.grad());
                  if (back.needs(1)) back.give(1, -back.grad() * floor_divide(*a, *b));
                });
}

Tensor bitwise_and(Operand a, Operand b) {
  return bitwise<formula::BitwiseAnd>("bitwise_and", a, b, logical_and);
}
Tensor bitwise_or(Operand a, Operand b) {
  return bitwise<formula::BitwiseOr>("bitwise_or", a, b, logical_or);
}
Tensor bitwise_xor(Operand a, Operand b) {
  return bitwise<formula::BitwiseXor>("bitwise_xor", a, b, logical_xor);
}

Tensor bitwise_not(const Tensor& x) {
  const Op op("bitwise_not");
  check_has_bits(x.dtype());
  return x.dtype() == DType::boolean ? logical_not(x) : -1 - x;
}

}  // namespace weft

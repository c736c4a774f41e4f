// Differentiable ops made from the formulas that have their own gradient.
#pragma once

#include <weft/elementwise.hpp>

#include "ops/src/tensor/map.hpp"

namespace weft::detail {

template <class Formula>
DType dtype_for(std::initializer_list<Operand> operands) {
  return Formula::takes_integers ? promoted(operands) : at_least_float(promoted(operands));
}

// An operand as a tensor in the dtype of `like`.
inline Tensor tensor_like(const Operand& x, const Tensor& like) {
  return x.is_tensor() ? to(x.tensor(), like.dtype()) : filled({}, x.number(), like.dtype(), like.device());
}

// The formula's gradient, in one kernel unless it is to be differentiated again.
template <class Formula>
Tensor gradient_of(const Backward& back, const auto&... operands) {
  const Tensor& grad = back.grad();
  if (back.is_recorded()) return Formula::gradient(grad, tensor_like(operands, grad)...);
  return map<formula::Gradient<Formula>>(grad.dtype(), grad, operands...);
}

// A product in which a weight of 0 wins over an infinite term.
inline Tensor weighted(const Tensor& weight, const Tensor& term) {
  return record(map<formula::Weighted>(promoted({weight, term}), weight, term), {weight, term},
                [weight = Saved(weight), term = Saved(term)](Backward& back) {
                  if (back.needs(0)) back.give(0, back.grad() * *term);
                  if (back.needs(1)) back.give(1, back.grad() * *weight);
                });
}

// In a step of `scan`, a sequence that has ended has a gradient of 0 where a loop over it alone would have
// none. So there a 0 passes an infinite slope as 0, and not as NaN.
inline bool zero_gradient_wins() { return current_step != 0; }

inline Tensor times_slope(const Backward& back, const Operand& slope) {
  return zero_gradient_wins() && slope.is_tensor() ? weighted(back.grad(), slope.tensor())
                                                   : back.grad() * slope;
}

template <class Formula>
inline constexpr bool has_infinite_slope =
    std::same_as<Formula, formula::Sqrt> || std::same_as<Formula, formula::Rsqrt> ||
    std::same_as<Formula, formula::Log> || std::same_as<Formula, formula::Log1p>;

// `gradient_of` for an op's only input. `at` is that input or the op's result, as the formula asks.
template <class Formula>
void give_gradient(Backward& back, const Tensor& at, auto... options) {
  if constexpr (has_infinite_slope<Formula>) {
    if (zero_gradient_wins()) return back.give(0, times_slope(back, Formula::gradient(1.0, at)));
  }
  back.give(0, back.is_recorded() ? Formula::gradient(back.grad(), at, options...)
                                  : map_gradient<formula::Gradient<Formula>>(back, at, options...));
}

// An op of one tensor, and perhaps some numbers.
template <class Formula>
Tensor unary(const Tensor& x, std::same_as<double> auto... options) {
  Tensor result = map<Formula>(dtype_for<Formula>({x}), x, options...);
  if constexpr (Formula::gradient_from_result) {
    return record(std::move(result), {x},
                  [](Backward& back, const Tensor& y) { give_gradient<Formula>(back, y); });
  } else {
    return record(std::move(result), {x}, [x = Saved(x), options...](Backward& back) {
      give_gradient<Formula>(back, *x, options...);
    });
  }
}

// An op of two operands that could change places.
template <class Formula>
Tensor symmetric(const Operand& a, const Operand& b) {
  return record(map<Formula>(dtype_for<Formula>({a, b}), a, b), {a, b},
                [a = SavedOperand(a), b = SavedOperand(b)](Backward& back) {
                  if (back.needs(0)) back.give(0, gradient_of<Formula>(back, *a, *b));
                  if (back.needs(1)) back.give(1, gradient_of<Formula>(back, *b, *a));
                });
}

inline Tensor squared(const Tensor& x) { return unary<formula::Square>(x); }

}  // namespace weft::detail

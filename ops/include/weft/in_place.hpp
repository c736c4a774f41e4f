// Ops that write into their first argument, and so into every view of it. They are never recorded: where
// either argument requires a gradient they throw, unless gradients are off.
#pragma once

#include <weft/tensor.hpp>

namespace weft {

/// Overwrites x with `source`, which broadcasts and converts to x, and may be on another device.
void copy_(WriteTarget x, const Tensor& source);
/// Sets every element of x.
void fill_(WriteTarget x, Scalar value);
void zero_(WriteTarget x);

/// Arithmetic in place. `other` is a number, or a tensor that broadcasts to x.
void add_(WriteTarget x, Operand other);
void sub_(WriteTarget x, Operand other);
void mul_(WriteTarget x, Operand other);
void div_(WriteTarget x, Operand other);

/// Moves x towards `end` by the share `weight` of the way, as a moving average does.
void lerp_(WriteTarget x, const Tensor& end, Operand weight);

namespace detail {

enum class Update : std::uint8_t { add, sub, mul, div, remainder, bitwise_and, bitwise_or, bitwise_xor };

Tensor& update(Tensor& variable, Update how, const Operand& other);
const Tensor& update(const Tensor& x, Update how, const Operand& other);
void update(Tensor&& temporary, Update how, const Operand& other);
void update(Selection&& selection, Update how, const Operand& other);

template <class T>
concept AnyTensor = std::derived_from<std::remove_cvref_t<T>, Tensor>;

}  // namespace detail

/// `x += y` and its kin keep x's shape and dtype. Where nothing would be recorded they work in place, as
/// `add_` does. Otherwise they are `x = x + y`, and are refused where that would mean something else: if
/// another handle or view shares x's elements, or x is a leaf that requires a gradient.
template <detail::AnyTensor X>
auto operator+=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::add, other);
}
template <detail::AnyTensor X>
auto operator-=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::sub, other);
}
template <detail::AnyTensor X>
auto operator*=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::mul, other);
}
template <detail::AnyTensor X>
auto operator/=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::div, other);
}
template <detail::AnyTensor X>
auto operator%=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::remainder, other);
}
template <detail::AnyTensor X>
auto operator&=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::bitwise_and, other);
}
template <detail::AnyTensor X>
auto operator|=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::bitwise_or, other);
}
template <detail::AnyTensor X>
auto operator^=(X&& x, Operand other) -> decltype(auto) {
  return detail::update(std::forward<X>(x), detail::Update::bitwise_xor, other);
}

}  // namespace weft

#pragma once

#include "engine/src/tensor/backend.hpp"

#include <limits>

namespace weft::detail::cpu {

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

}  // namespace weft::detail::cpu

// A formula is written once, for any number type with arithmetic, comparisons, `where` and the functions
// below. There are three: `Single` here, for CUDA threads and integers; the CPU's `Lanes`; and `Tensor`.
// The wrapper is what lets a formula say `0.5 * x` without turning a float into a double.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define WEFT_HOST_DEVICE __host__ __device__
#else
#define WEFT_HOST_DEVICE
#endif

#define WEFT_FORMULA WEFT_HOST_DEVICE __attribute__((always_inline)) inline

namespace weft::detail::single {

template <class T>
struct Condition {
  bool holds;
};

// Integers wrap around, as they do in PyTorch, which C++ allows only to unsigned ones.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T>
struct Single {
  T value;

  Single() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  WEFT_FORMULA Single(Number number) : value(static_cast<T>(number)) {}

  WEFT_FORMULA Single operator+(Single other) const { return Wrapping<T>(value) + Wrapping<T>(other.value); }
  WEFT_FORMULA Single operator-(Single other) const { return Wrapping<T>(value) - Wrapping<T>(other.value); }
  WEFT_FORMULA Single operator*(Single other) const { return Wrapping<T>(value) * Wrapping<T>(other.value); }
  WEFT_FORMULA Single operator/(Single other) const { return value / other.value; }
  WEFT_FORMULA Single operator-() const { return -Wrapping<T>(value); }

  WEFT_FORMULA Condition<T> operator<(Single other) const { return {value < other.value}; }
  WEFT_FORMULA Condition<T> operator<=(Single other) const { return {value <= other.value}; }
  WEFT_FORMULA Condition<T> operator>(Single other) const { return {value > other.value}; }
  WEFT_FORMULA Condition<T> operator==(Single other) const { return {value == other.value}; }
};

template <class T>
WEFT_FORMULA Single<T> where(Condition<T> condition, std::type_identity_t<Single<T>> if_true,
                             std::type_identity_t<Single<T>> if_false) {
  if constexpr (std::is_same_v<T, std::int64_t>) {  // where compilers would branch, and mispredict
    return if_false.value ^ ((if_true.value ^ if_false.value) & -T{condition.holds});
  } else {
    return condition.holds ? if_true : if_false;
  }
}

// clang-format off
template <class T> WEFT_FORMULA Single<T> operator+(double a, Single<T> b) { return Single<T>(a) + b; }
template <class T> WEFT_FORMULA Single<T> operator-(double a, Single<T> b) { return Single<T>(a) - b; }
template <class T> WEFT_FORMULA Single<T> operator*(double a, Single<T> b) { return Single<T>(a) * b; }
template <class T> WEFT_FORMULA Single<T> operator/(double a, Single<T> b) { return Single<T>(a) / b; }

template <class T> WEFT_FORMULA Single<T> floor(Single<T> x) { return std::floor(x.value); }
template <class T> WEFT_FORMULA Single<T> round(Single<T> x) { return std::rint(x.value); }
template <class T> WEFT_FORMULA Single<T> sqrt(Single<T> x) { return std::sqrt(x.value); }
template <class T> WEFT_FORMULA Single<T> exp(Single<T> x) { return std::exp(x.value); }
template <class T> WEFT_FORMULA Single<T> expm1(Single<T> x) { return std::expm1(x.value); }
template <class T> WEFT_FORMULA Single<T> log(Single<T> x) { return std::log(x.value); }
template <class T> WEFT_FORMULA Single<T> log1p(Single<T> x) { return std::log1p(x.value); }
template <class T> WEFT_FORMULA Single<T> log2(Single<T> x) { return std::log2(x.value); }
template <class T> WEFT_FORMULA Single<T> log10(Single<T> x) { return std::log10(x.value); }
template <class T> WEFT_FORMULA Single<T> sin(Single<T> x) { return std::sin(x.value); }
template <class T> WEFT_FORMULA Single<T> cos(Single<T> x) { return std::cos(x.value); }
template <class T> WEFT_FORMULA Single<T> atan2(Single<T> y, Single<T> x) { return std::atan2(y.value, x.value); }
template <class T> WEFT_FORMULA Single<T> tanh(Single<T> x) { return std::tanh(x.value); }
template <class T> WEFT_FORMULA Single<T> erf(Single<T> x) { return std::erf(x.value); }
template <class T> WEFT_FORMULA Single<T> sigmoid(Single<T> x) { return 1 / (1 + exp(-x)); }
// clang-format on

template <class T>
WEFT_FORMULA Single<T> abs(Single<T> x) {
  if constexpr (std::is_integral_v<T>) {
    return where(x < 0, -x, x);
  } else {
    return std::fabs(x.value);
  }
}

template <class T>
WEFT_FORMULA Single<T> fmod(Single<T> a, Single<T> b) {
  if constexpr (std::is_integral_v<T>) {
    return b.value == 0 || b.value == -1 ? 0 : a.value % b.value;
  } else {
    return std::fmod(a.value, b.value);
  }
}

template <class T>
WEFT_FORMULA Single<T> pow(Single<T> base, Single<T> exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent.value < 0 && base.value != 1 && base.value != -1) return 0;
    Single<T> power = 1;
    for (auto bits = static_cast<std::uint64_t>(abs(exponent).value); bits != 0; bits /= 2) {
      if (bits % 2 == 1) power = power * base;
      base = base * base;
    }
    return power;
  } else {
    return std::pow(base.value, exponent.value);
  }
}

}  // namespace weft::detail::single

namespace weft::detail {
using single::Single;
}

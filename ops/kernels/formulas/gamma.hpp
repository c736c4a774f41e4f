// The logarithm of the gamma function and its derivatives, one number at a time.
#pragma once

#include "ops/kernels/formulas/single.hpp"

#include <cmath>

namespace weft::detail {

WEFT_HOST_DEVICE inline double log_gamma(double x) {
#if defined(__GLIBC__) && !defined(__CUDA_ARCH__)
  int sign = 0;
  return lgamma_r(x, &sign);  // the standard function writes a global, which threads would race for
#else
  return std::lgamma(x);
#endif
}

// A recurrence takes x up to where the asymptotic series is exact.
WEFT_HOST_DEVICE inline double polygamma_of_positive(int order, double x) {
  constexpr double bernoulli[] = {// NOLINT(modernize-avoid-c-arrays): a GPU cannot index a std::array
                                  1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
  double factorial = 1;
  for (int i = 2; i <= order; ++i) factorial *= i;
  auto term_at = [&](double point) {  // order! / point^(order + 1)
    double power = point;
    for (int i = 0; i < order; ++i) power *= point;
    return factorial / power;
  };

  double sum = 0;
  while (x < 10 + 2 * order) sum += term_at(x++);
  double term = term_at(x);
  sum += term / 2;
  sum += order == 0 ? -std::log(x) : factorial / order * std::pow(x, -order);
  term *= (order + 1) / (2 * x);
  int k = 2;
  for (const double coefficient : bernoulli) {
    sum += coefficient * term;
    term *= (k + order) * (k + order + 1) / ((k + 1) * (k + 2) * x * x);
    k += 2;
  }
  return order % 2 == 0 ? -sum : sum;
}

// Derivative number `order` of the digamma function.
WEFT_HOST_DEVICE inline double polygamma_at(int order, double x) {
  if (!(x < 0)) return polygamma_of_positive(order, x);
  // The reflection formula's cotangent has period 1, so it can be read off between 0 and 1.
  const double mirrored =
      polygamma_of_positive(order, 1 - x) - polygamma_of_positive(order, std::ceil(x) - x);
  return polygamma_of_positive(order, x - std::floor(x)) + (order % 2 == 0 ? mirrored : -mirrored);
}

namespace single {

template <class T>
WEFT_FORMULA Single<T> lgamma(Single<T> x) {
  return log_gamma(x.value);
}

template <class T>
WEFT_FORMULA Single<T> polygamma(Single<T> order, Single<T> x) {
  return polygamma_at(static_cast<int>(order.value), x.value);
}

}  // namespace single
}  // namespace weft::detail

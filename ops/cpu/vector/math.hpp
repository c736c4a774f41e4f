// Vector math, within 6 ULP of the true value on every input, and with libm's infinities, NaN and signed
// zeros. Each function reduces its argument to a short range, where a few terms of a series are enough.
#pragma once

#include "ops/cpu/vector/lanes.hpp"
#include "ops/kernels/formulas/gamma.hpp"

#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

template <class T>
Lanes<T> each_lane(T (*function)(T), Lanes<T> x) {
  std::array<T, lane_count<T>> values;
  store(values.data(), x);
  for (T& value : values) value = function(value);
  return load(values.data());
}

template <class T>
Lanes<T> each_lane(T (*function)(T, T), Lanes<T> a, Lanes<T> b) {
  std::array<T, lane_count<T>> firsts;
  std::array<T, lane_count<T>> seconds;
  store(firsts.data(), a);
  store(seconds.data(), b);
  for (std::size_t i = 0; i < firsts.size(); ++i) firsts[i] = function(firsts[i], seconds[i]);
  return load(firsts.data());
}

template <class T>
WEFT_INLINE Lanes<T> sqrt(Lanes<T> x) {
#if HWY_TARGET == HWY_SCALAR
  return each_lane<T>(std::sqrt, x);
#else
  return hn::Sqrt(x.raw);
#endif
}

using Floats = Lanes<float>;

template <class T>
inline constexpr bool is_single = std::is_same_v<T, float>;

// A number's bits, as integers of its width.
template <class T>
using Bits = hn::Vec<Tag<hwy::MakeSigned<T>>>;

template <class T>
struct Format {
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr double rounder = is_single<T> ? 0x1.8p23 : 0x1.8p52;  // leaves an integer in the low bits
  // ln 2 in two parts, the first so short that its multiples are exact.
  static constexpr double ln2_high = is_single<T> ? 0.693359375 : 0x1.62e42feep-1;
  static constexpr double ln2_low = is_single<T> ? std::numbers::ln2 - ln2_high : 1.90821492927058770002e-10;
  // Past these, e^x is infinite, 0, and too small to show beside 1.
  static constexpr double overflow = is_single<T> ? 89 : 710;
  static constexpr double underflow = is_single<T> ? -104 : -746;
  static constexpr double negligible = is_single<T> ? -20 : -40;
};

// clang-format off
template <class T> WEFT_INLINE Bits<T> integers(int value) { return hn::Set(Tag<hwy::MakeSigned<T>>(), value); }
template <class T> WEFT_INLINE Bits<T> bits_of(Lanes<T> x) { return hn::BitCast(Tag<hwy::MakeSigned<T>>(), x.raw); }
template <class T> WEFT_INLINE Lanes<T> from_bits(Bits<T> bits) { return hn::BitCast(Tag<T>(), bits); }
template <class T> WEFT_INLINE Lanes<T> with_sign_of(Lanes<T> sign, Lanes<T> x) { return hn::CopySign(x.raw, sign.raw); }
// clang-format on

// Halves go to the even number. From `whole` on a number has no fraction, so adding it rounds one off.
template <class T>
WEFT_INLINE Lanes<T> round(Lanes<T> x) {
  const Lanes<T> whole = 1 / std::numeric_limits<T>::epsilon();
  return where(abs(x) < whole, with_sign_of(x, (abs(x) + whole) - whole), x);
}

// 2^(n + more)
template <class T>
WEFT_INLINE Lanes<T> power_of_two(Bits<T> n, int more = 0) {
  return from_bits<T>(
      hn::ShiftLeft<Format<T>::fraction_bits>(hn::Add(n, integers<T>(Format<T>::bias + more))));
}

// These two keep a NaN in x, as x86's own instructions do with their second operand.
template <class T>
WEFT_INLINE Lanes<T> at_most(Lanes<T> x, LanesOrNumber<T> limit) {
  if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return hn::Min(limit.raw, x.raw);
  return where(x > limit, limit, x);
}

template <class T>
WEFT_INLINE Lanes<T> at_least(Lanes<T> x, LanesOrNumber<T> limit) {
  if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return hn::Max(limit.raw, x.raw);
  return where(x < limit, limit, x);
}

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

// The polynomial whose coefficient i is `Coefficient(i)`. Terms go in pairs, which halves the chain of
// dependent steps.
template <int Terms, double (*Coefficient)(int), int First = 0, class T>
WEFT_INLINE Lanes<T> series(Lanes<T> x) {
  constexpr double first = Coefficient(First);
  constexpr double second = Coefficient(std::min(First + 1, Terms - 1));
  if constexpr (First + 1 == Terms) {
    return first;
  } else if constexpr (First + 2 == Terms) {
    return mul_add(x, second, first);
  } else {
    return mul_add(series<Terms, Coefficient, First + 2>(x), x * x, mul_add(x, second, first));
  }
}

// e^x = 2^exponent * (1 + excess)
template <class T>
struct Exponential {
  Bits<T> exponent;
  Lanes<T> excess;
};

constexpr double exp_term(int i) { return inverse_factorial(i + 2); }

template <class T>
WEFT_INLINE Exponential<T> split_exp(Lanes<T> x) {
  const Lanes<T> rounder = Format<T>::rounder;
  const Lanes<T> shifted = mul_add(x, std::numbers::log2e, rounder);
  const Lanes<T> n = shifted - rounder;
  const Lanes<T> r = mul_add(n, -Format<T>::ln2_low, mul_add(n, -Format<T>::ln2_high, x));
  return {hn::Sub(bits_of(shifted), bits_of(rounder)),
          mul_add(series<is_single<T> ? 6 : 12, exp_term>(r), r * r, r)};
}

template <class T>
WEFT_INLINE Lanes<T> exp(Lanes<T> x) {
  const Exponential<T> e = split_exp(at_least(at_most(x, Format<T>::overflow), Format<T>::underflow));
  // Two factors, since 2^exponent alone may be out of range.
  const Bits<T> half = hn::ShiftRight<1>(e.exponent);
  return (e.excess + 1) * power_of_two<T>(half) * power_of_two<T>(hn::Sub(e.exponent, half));
}

// Quicker, for an x that is at most about 0.
template <class T>
WEFT_INLINE Lanes<T> exp_of_negative(Lanes<T> x) {
  const Exponential<T> e = split_exp(at_least(x, Format<T>::underflow));
  const Lanes<T> scale = power_of_two<T>(e.exponent, 64);
  return mul_add(scale, e.excess, scale) * 0x1p-64;
}

template <class T>
WEFT_INLINE Lanes<T> expm1(Lanes<T> x) {
  const Exponential<T> e = split_exp(at_least(at_most(x, Format<T>::overflow), Format<T>::negligible));
  const Lanes<T> half_scale = power_of_two<T>(e.exponent, -1);
  return where(abs(x) < 1e-20, x, 2 * mul_add(half_scale, e.excess, half_scale - 0.5));
}

template <class T>
WEFT_INLINE Lanes<T> tanh(Lanes<T> x) {
  const Exponential<T> e = split_exp(at_most(2 * abs(x), -Format<T>::negligible));
  const Lanes<T> scale = power_of_two<T>(e.exponent);
  const Lanes<T> grown = mul_add(scale, e.excess, scale - 1);
  return with_sign_of(x, grown / (grown + 2));
}

template <class T>
WEFT_INLINE Lanes<T> sigmoid(Lanes<T> x) {
  const Lanes<T> small = exp_of_negative(-abs(x));
  return where(x < 0, small, 1) / (1 + small);
}

// A minimax fit of tanh(x) / x in x², to 7e-9, up to 8. A little further on it passes 1.
constexpr double tanh_above(int i) {
  return std::array{1.0, 0.134467945, 0.00357431266, 2.19391113e-5, 1.52924429e-8}[i];
}
constexpr double tanh_below(int i) {
  return std::array{1.0, 0.467801243, 0.0261748005, 0.000341571751, 8.54768757e-7}[i];
}

// The same fit of tanh(x / 2) / 2.
constexpr double gate_above(int i) { return tanh_above(i) / (4 << 2 * i); }
constexpr double gate_below(int i) { return tanh_below(i) / (1 << 2 * i); }

// For recurrent cells, whose every step waits for these two. They take about half the time of tanh and
// sigmoid, and are within 4e-7 of them.
// Beyond `saturated` they are set to their limits, before rounding could take them past those.
inline constexpr double saturated = 7.75;

WEFT_INLINE Floats squash(Floats x) {
  const Floats fit = x * series<5, tanh_above>(x * x) / series<5, tanh_below>(x * x);
  return where(abs(x) > saturated, with_sign_of<float>(x, 1), fit);
}
WEFT_INLINE Floats gate(Floats x) {
  const Floats fit = x * series<5, gate_above>(x * x) / series<5, gate_below>(x * x);
  return where(abs(x) > 2 * saturated, with_sign_of<float>(x, 0.5), fit) + 0.5;
}

constexpr double atanh_term(int i) { return 2.0 / (2 * i + 3); }

// Of a positive, finite and normal x times 2^-shift. `Terms` sets the precision.
template <int Terms, class T>
WEFT_INLINE Lanes<T> log_of_normal(Lanes<T> x, LanesOrNumber<T> shift = 0) {
  constexpr int fraction_bits = Format<T>::fraction_bits;
  // x = 2^n * (1 + f), with 1 + f between the roots of 1/2 and 2.
  const Bits<T> exponent = hn::ShiftRight<fraction_bits>(hn::Sub(bits_of(x), bits_of<T>(0.70710678)));
  const Lanes<T> f = from_bits<T>(hn::Sub(bits_of(x), hn::ShiftLeft<fraction_bits>(exponent))) - 1;
  const Lanes<T> rounder = Format<T>::rounder;
  const Lanes<T> n = from_bits<T>(hn::Add(bits_of(rounder), exponent)) - (rounder + shift);

  // log(1 + f) = 2 atanh(s)
  const Lanes<T> s = f / (f + 2);
  const Lanes<T> rest = s * s * series<Terms, atanh_term>(s * s);
  return mul_add(n, Format<T>::ln2_high, mul_add(n, Format<T>::ln2_low, f - s * (f - rest)));
}

template <class T>
WEFT_INLINE Lanes<T> log(Lanes<T> x) {
  constexpr int terms = is_single<T> ? 4 : 10;
  const Condition<T> subnormal = x < std::numeric_limits<T>::min();
  if (everywhere(where(subnormal, infinity<T>, x) < infinity<T>)) [[likely]] {
    return log_of_normal<terms>(x);
  }
  const Lanes<T> result = log_of_normal<terms>(where(subnormal, x * 0x1p60, x), where(subnormal, 60, 0));
  const Lanes<T> outside = where(x == 0, -infinity<T>, std::numeric_limits<T>::quiet_NaN());
  return where(x > 0, where(x == infinity<T>, x, result), outside);
}

template <class T>
WEFT_INLINE Lanes<T> log1p(Lanes<T> x) {
  const Lanes<T> sum = x + 1;
  const Lanes<T> lost = (x - (sum - 1)) / sum;  // to rounding in the sum; NaN at both ends of the domain
  return where(sum == 1, x, log(sum) + where(lost == lost, lost, 0));  // NOLINT(misc-redundant-expression)
}

constexpr double sine_term(int i) { return (i % 2 == 0 ? -1 : 1) * inverse_factorial(2 * i + 3); }
constexpr double cosine_term(int i) { return (i % 2 == 0 ? 1 : -1) * inverse_factorial(2 * i); }

// The sine of x plus some quarter turns. Taking whole quarter turns off x is exact enough only with a fused
// multiply-add and up to a limit; `libm` gives the rest.
template <class T>
WEFT_INLINE Lanes<T> shifted_sine(Lanes<T> x, int quarters, T (*libm)(T)) {
  if constexpr (HWY_NATIVE_FMA == 0) return each_lane(libm, x);
  constexpr std::array quarter_turn =
      is_single<T> ? std::array{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}
                   : std::array{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  const Lanes<T> shifted = mul_add(x, 2 * std::numbers::inv_pi, Format<T>::rounder);
  const Lanes<T> n = shifted - Format<T>::rounder;
  const Lanes<T> r =
      mul_add(n, -quarter_turn[2], mul_add(n, -quarter_turn[1], mul_add(n, -quarter_turn[0], x)));
  const Lanes<T> sine = mul_add(series<is_single<T> ? 4 : 8, sine_term>(r * r) * (r * r), r, r);
  const Lanes<T> cosine = series<is_single<T> ? 6 : 9, cosine_term>(r * r);

  // The lowest bit of the quarter's number chooses between the two, and the next one gives the sign.
  const Bits<T> quarter = hn::Add(bits_of(shifted), integers<T>(quarters));
  const Condition<T> is_odd{hn::RebindMask(Tag<T>(), hn::TestBit(quarter, integers<T>(1)))};
  const Bits<T> sign = hn::ShiftLeft<8 * sizeof(T) - 2>(hn::And(quarter, integers<T>(2)));
  const Lanes<T> result = from_bits<T>(hn::Xor(bits_of(where(is_odd, cosine, sine)), sign));
  const Condition<T> is_near = abs(x) < (is_single<T> ? 0x1p20 : 0x1p40);
  return everywhere(is_near) ? result : where(is_near, result, each_lane(libm, x));
}

// clang-format off
template <class T> WEFT_INLINE Lanes<T> sin(Lanes<T> x) { return where(x == 0, x, shifted_sine<T>(x, 0, std::sin)); }
template <class T> WEFT_INLINE Lanes<T> cos(Lanes<T> x) { return shifted_sine<T>(x, 1, std::cos); }
// clang-format on

// While the quotient is small, rounding leaves it at most 1 too large, and a fused multiply-add is exact.
template <class T>
WEFT_INLINE Lanes<T> fmod(Lanes<T> a, Lanes<T> b) {
  const Lanes<T> quotient = floor(abs(a) / abs(b));
  const Lanes<T> rest = mul_add(-quotient, abs(b), abs(a));
  const bool is_exact = HWY_NATIVE_FMA && everywhere(quotient < 0x1p22) && everywhere(rest < abs(b));
  if (!is_exact) return each_lane<T>(std::fmod, a, b);
  return hn::CopySign(where(rest < 0, rest + abs(b), rest).raw, a.raw);
}

WEFT_INLINE Lanes<double> pow(Lanes<double> a, Lanes<double> b) { return each_lane<double>(std::pow, a, b); }

// The logarithm's error grows with the exponent, so it is taken in double.
WEFT_INLINE Floats pow(Floats base, Floats exponent) {
  const hn::Rebind<float, Tag<double>> half;
  std::array<float, lane_count<float>> sizes;
  std::array<float, lane_count<float>> exponents;
  store(sizes.data(), abs(base));
  store(exponents.data(), exponent);
#pragma GCC unroll 2
  for (std::int64_t i = 0; i < lane_count<float>; i += lane_count<double>) {
    const Lanes<double> x = hn::PromoteTo(Tag<double>(), hn::LoadU(half, &sizes[i]));
    const Lanes<double> y = hn::PromoteTo(Tag<double>(), hn::LoadU(half, &exponents[i]));
    const Exponential<double> e = split_exp(at_least(at_most(y * log_of_normal<5>(x), 100), -120));
    hn::StoreU(hn::DemoteTo(half, ((e.excess + 1) * power_of_two<double>(e.exponent)).raw), half, &sizes[i]);
  }
  const Floats size = load(sizes.data());
  const Floats of_negative =
      where(floor(exponent * 0.5) * 2 == exponent, size,
            where(floor(exponent) == exponent, -size, std::numeric_limits<float>::quiet_NaN()));
  const Floats result = where(base < 0, of_negative, size);
  const Condition<float> is_regular =
      where(base == 0, infinity<float>, abs(base) + abs(exponent) + size) < 1e38;
  if (everywhere(is_regular)) return result;
  const auto by_libm = [](float a, float b) { return static_cast<float>(std::pow(double{a}, double{b})); };
  return where(is_regular, result, each_lane<float>(by_libm, base, exponent));
}

WEFT_INLINE Lanes<double> erf(Lanes<double> x) { return each_lane<double>(std::erf, x); }

// A minimax fit of erf(x) / x in x², to 2e-8, up to where erf rounds to 1.
constexpr double erf_above(int i) {
  return std::array{1.12837911, 0.190594614, 0.0527694188, 0.00377258845, 0.000284844631, 2.04602429e-6}[i];
}
constexpr double erf_below(int i) {
  return std::array{1.0, 0.502242804, 0.114183083, 0.014983274, 0.00116386754, 3.80478014e-5}[i];
}

WEFT_INLINE Floats erf(Floats x) {
  constexpr double saturation = 3.92;
  const Floats above = series<6, erf_above>(x * x);
  const Floats below = series<6, erf_below>(x * x);
  const Floats magnitude = abs(x);
  return with_sign_of(x, where(magnitude > saturation, 1, at_most(magnitude * above / below, 1)));
}

// The C library's logarithms are exact at the powers of their base, which a multiple of `log` is not.
// clang-format off
template <class T> WEFT_INLINE Lanes<T> log2(Lanes<T> x) { return each_lane<T>(std::log2, x); }
template <class T> WEFT_INLINE Lanes<T> log10(Lanes<T> x) { return each_lane<T>(std::log10, x); }
template <class T> WEFT_INLINE Lanes<T> atan2(Lanes<T> y, Lanes<T> x) { return each_lane<T>(std::atan2, y, x); }
// clang-format on

template <class T>
WEFT_INLINE Lanes<T> lgamma(Lanes<T> x) {
  return each_lane<T>([](T value) { return static_cast<T>(log_gamma(value)); }, x);
}

template <class T>
WEFT_INLINE Lanes<T> polygamma(Lanes<T> order, Lanes<T> x) {
  const auto of_one = [](T n, T value) { return static_cast<T>(polygamma_at(static_cast<int>(n), value)); };
  return each_lane<T>(of_one, order, x);
}

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

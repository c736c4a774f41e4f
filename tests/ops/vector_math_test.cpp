// Runs once for each vector target.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/recurrence.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/cpu_target.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

using namespace weft;

namespace {

// The reference is computed in a wider type.
struct Function {
  const char* name;
  Tensor (*ours)(const Tensor&);
  double (*libm)(double);
  long double (*wide_libm)(long double);
};

template <class T>
T logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

const std::vector<Function> functions{
    {"exp", weft::exp, std::exp, std::exp},     {"expm1", weft::expm1, std::expm1, std::expm1},
    {"log", weft::log, std::log, std::log},     {"log1p", weft::log1p, std::log1p, std::log1p},
    {"tanh", weft::tanh, std::tanh, std::tanh}, {"erf", weft::erf, std::erf, std::erf},
    {"sin", weft::sin, std::sin, std::sin},     {"cos", weft::cos, std::cos, std::cos},
    {"sqrt", weft::sqrt, std::sqrt, std::sqrt}, {"sigmoid", weft::sigmoid, logistic, logistic},
};

// The edges of the format and of each function's range, the neighbours of the sine's zeros and peaks, and
// even samples of the everyday range and of all bit patterns.
template <class T, class Bits>
std::vector<T> inputs(Bits patterns) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> edges{
      0, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  for (const double edge : {1e-20, 1e-10, 1., 3.92, 10., 20., 40., 87.33654, 88.72284, 103.97208, 200.,
                            708.3964185322641, 709.782712893384, 745.1332191019411, 0x1p20, 0x1p40}) {
    edges.push_back(static_cast<T>(edge));
  }
  for (std::int64_t turns = 1; turns < 1LL << 42; turns += 1 + turns / 50) {
    edges.push_back(static_cast<T>(std::numbers::pi_v<long double> / 2 * turns));
  }
  std::vector<T> values;
  for (const T edge : edges) {
    for (const T value : {std::nextafter(edge, T{0}), edge, std::nextafter(edge, Limits::infinity())}) {
      values.insert(values.end(), {value, -value});
    }
  }
  for (int i = -5000; i < 5000; ++i) values.push_back(static_cast<T>(i * std::abs(i) * 3.1e-5));
  const Bits step = (std::numeric_limits<Bits>::max() / patterns) | 1;
  for (Bits i = 0; i < patterns; ++i) values.push_back(std::bit_cast<T>(i * step));
  return values;
}

// In units in the last place. A wrong NaN, infinity or sign is infinitely far.
template <class T, class Wide>
double error(T result, Wide exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(exact) || std::isnan(result)) return std::isnan(exact) == std::isnan(result) ? 0 : INFINITY;
  if (std::signbit(result) != std::signbit(exact)) return INFINITY;
  if (std::isinf(rounded) || exact == 0) return result == rounded ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::abs(result - exact) / std::ldexp(Wide{1}, exponent + 1 - Limits::digits));
}

template <class T, class Exact>
void check_within_bound(const char* name, const std::vector<T>& values, const Tensor& ours,
                        const Exact& exact) {
  const std::vector<T> results = ours.to_vector<T>();
  double worst = 0;
  std::size_t at = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double ulps = error(results[i], exact(values[i]));
    if (ulps > worst) std::tie(worst, at) = std::pair(ulps, i);
  }
  CAPTURE(name, values[at], results[at]);
  CHECK(worst <= 6);
}

}  // namespace

TEST_CASE("float32 functions are within 6 ULP everywhere, with libm's special values") {
  test::require_cpu_target();
  const std::vector<float> values = inputs<float, std::uint32_t>(524'353);
  for (const Function& f : functions) check_within_bound(f.name, values, f.ours(from_vector(values)), f.libm);
}

TEST_CASE("float64 functions are within 6 ULP everywhere, with libm's special values") {
  test::require_cpu_target();
  const std::vector<double> values = inputs<double, std::uint64_t>(20'011);
  for (const Function& f : functions)
    check_within_bound(f.name, values, f.ours(from_vector(values)), f.wide_libm);
}

TEST_CASE("the gates of a float32 cell are within 5e-7, open and shut fully, and pass NaN on") {
  test::require_cpu_target();
  const std::vector<float> values = inputs<float, std::uint32_t>(5003);
  const auto count = static_cast<std::int64_t>(values.size());
  const Tensor x = from_vector(values, {count, 1});
  auto check_gate = [&](const Tensor& gate, double (*exact)(double)) {
    const std::vector<float> results = gate.to_vector<float>();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double allowed = std::abs(values[i]) > 100 ? 1e-40 : 5e-7;
      if (std::isnan(values[i]) ? std::isnan(results[i]) : std::abs(results[i] - exact(values[i])) <= allowed)
        continue;
      FAIL(values[i] << " gives " << results[i]);
    }
  };
  const RecurrentWeights rnn{.weight_ih = ones({1, 1}), .weight_hh = zeros({1, 1})};
  check_gate(recurrence_step(RecurrentMode::rnn_tanh, x, rnn).h, std::tanh);

  // The candidate is 0 and the cell state 1, so the next cell state is the forget gate.
  const RecurrentWeights lstm{.weight_ih = zeros({4, 1}),
                              .weight_hh = from_vector(std::vector{0.F, 1.F, 0.F, 0.F}, {4, 1})};
  const RecurrentState state{.h = clamp(x, -1e30, 1e30), .c = ones({count, 1})};
  check_gate(recurrence_step(RecurrentMode::lstm, zeros({count, 1}), lstm, state).c, logistic);
}

TEST_CASE("rounding never takes a float32 cell's gate past its limit") {
  test::require_cpu_target();
  std::vector<float> values{7};
  while (values.back() < 8) values.push_back(std::nextafter(values.back(), 8.F));
  const RecurrentWeights rnn{.weight_ih = ones({1, 1}), .weight_hh = zeros({1, 1})};
  const Tensor x = unsqueeze(from_vector(values), 1);
  CHECK(max(recurrence_step(RecurrentMode::rnn_tanh, x, rnn).h).item<float>() == 1);
}

TEST_CASE("float32 powers are within 6 ULP everywhere, with libm's special values") {
  test::require_cpu_target();
  const std::vector<float> values = inputs<float, std::uint32_t>(5003);
  const Tensor x = from_vector(values);
  for (const float other :
       {-7.F, -4.F, -3.F, -2.F, -1.F, 0.F, 0.3F, 1.F, 3.F, 4.F, 10.F, 77.7F, INFINITY, NAN}) {
    CAPTURE(other);
    check_within_bound("base", values, pow(x, other),
                       [=](double base) { return std::pow(base, double{other}); });
    check_within_bound("exponent", values, pow(other, x),
                       [=](double power) { return std::pow(double{other}, power); });
  }
}

TEMPLATE_TEST_CASE("remainders are exact, also beside a whole quotient", "", float, double) {
  const TensorOptions options{.dtype = sizeof(TestType) == 4 ? DType::float32 : DType::float64};
  const std::int64_t largest_quotient = GENERATE(10, 1 << 21, 1 << 26);
  const Tensor b = rand({2000}, options) + 0.01;
  const Tensor a = randint(largest_quotient, {2000}) * b;  // rounded, so just above or below a multiple
  const std::vector<TestType> dividends = a.to_vector<TestType>();
  std::vector<TestType> expected = b.to_vector<TestType>();
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = std::fmod(dividends[i], expected[i]);
  CHECK((a % b).to_vector<TestType>() == expected);
  CHECK((-(-a % -b)).to_vector<TestType>() == expected);
}

// Values that are known exactly. The op table has the derivatives, and parity has PyTorch's values.
#include <weft/weft.hpp>

#include "tests/support/close.hpp"

#include <numbers>

using namespace weft;
using namespace weft::test;

TEST_CASE("logarithms are exact at the powers of their base") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor exponents = arange(11, {.dtype = dtype});
    CHECK(equal(log2(to(pow(2, arange(11)), dtype)), exponents));
    CHECK(equal(log10(to(pow(10, arange(11)), dtype)), exponents));
  }
}

TEST_CASE("round takes halves to the even number, and keeps what has no fraction") {
  CHECK(equal(round(tensor({0.5, 1.5, 2.5, -1.5, 0.49999997, 8388609.0})),
              tensor({0.0, 2.0, 2.0, -2.0, 0.0, 8388609.0})));
  CHECK(std::signbit(round(tensor(-0.2)).item<float>()));
  CHECK(equal(round(tensor({3e38, 1.5}), {.decimals = 3}), tensor({3e38, 1.5})));
  CHECK(equal(round(tensor({1.5}), {.decimals = 400}), tensor({1.5})));
  CHECK(equal(round(tensor({1.5}), {.decimals = -400}), tensor({0.0})));
}

TEST_CASE("lgamma's derivatives are right to any order") {
  constexpr double pi = std::numbers::pi;
  const Tensor x = tensor({1.0, 0.5, -0.5}, {.dtype = DType::float64, .requires_grad = true});
  constexpr double at_half = -std::numbers::egamma - 2 * std::numbers::ln2;
  constexpr double zeta_3 = 1.2020569031595942;
  const std::vector<std::vector<double>> expected{{-std::numbers::egamma, at_half, at_half + 2},
                                                  {pi * pi / 6, pi * pi / 2, pi * pi / 2 + 4},
                                                  {-2 * zeta_3, -14 * zeta_3, 16 - 14 * zeta_3}};
  Tensor derivative = lgamma(x);
  for (const std::vector<double>& values : expected) {
    derivative = grad(sum(derivative), {x}, {.create_graph = true})[0];
    CHECK(distance(derivative, from_vector(values)) < 1e-14);
  }
}

TEST_CASE("lerp gives its ends exactly") {
  const Tensor start = randn({50});
  const Tensor end = 1e6 * randn({50});
  CHECK(equal(lerp(start, end, 0), start));
  CHECK(equal(lerp(end, start, 1), start));
}

TEST_CASE("counts that could not be held are refused before any memory is filled") {
  CHECK_THROWS_AS(repeat_interleave(ones({2}), tensor({INT64_MAX, INT64_MAX})), Error);
  CHECK_THROWS_AS(repeat_interleave(ones({2}), INT64_MAX), Error);
  CHECK_THROWS_WITH(repeat_interleave(ones({2}), 1.5), mentions("integers"));
}

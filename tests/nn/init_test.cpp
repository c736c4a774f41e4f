#include <weft/weft.hpp>

#include "tests/support/close.hpp"

#include <cfloat>
#include <future>

using namespace weft;
using namespace weft::test;
namespace init = nn::init;

namespace {

double largest(const Tensor& x) { return max(abs(x)).item<double>(); }
double deviation(const Tensor& x) { return weft::std(x).item<double>(); }

}  // namespace

TEST_CASE("orthogonal_ gives orthonormal rows or columns") {
  manual_seed(0);
  const Shape shape =
      GENERATE(Shape{1, 1}, Shape{7, 7}, Shape{3, 20}, Shape{20, 3}, Shape{5, 2, 4}, Shape{70, 70});
  const DType dtype = GENERATE(DType::float32, DType::float64);
  Tensor matrix =
      reshape(init::orthogonal_(zeros(shape, {.dtype = dtype, .requires_grad = true}), 2), {shape[0], -1});
  if (matrix.size(0) > matrix.size(1)) matrix = transpose(matrix, 0, 1);
  CHECK(distance(linear(matrix, matrix), 4 * eye(matrix.size(0))) < rounding(dtype) / 10);
}

TEST_CASE("orthogonal_ writes through a view, and favours no sign") {
  manual_seed(0);
  const Tensor corners = zeros({200, 2, 2});
  for (const Tensor& matrix : unbind(corners, 0)) init::orthogonal_(transpose(matrix, 0, 1));
  CHECK(largest(mean(corners, 0)) < 0.2);
  CHECK(distance(mean(corners * corners), tensor(0.5)) < 1e-5);
  CHECK(init::orthogonal_(zeros({0, 3})).shape() == Shape{0, 3});
}

TEST_CASE("the kaiming initialisers have PyTorch's spread") {
  manual_seed(0);
  const Tensor x = zeros({200, 10, 5});
  auto is_near = [](double actual, double expected) { return std::abs(actual / expected - 1) < 0.03; };
  CHECK(is_near(largest(init::kaiming_uniform_(x)), std::sqrt(6.0 / 50)));
  CHECK(is_near(largest(init::kaiming_uniform_(x, {.a = std::sqrt(5.0)})), std::sqrt(1.0 / 50)));
  CHECK(is_near(deviation(init::kaiming_normal_(x)), std::sqrt(2.0 / 50)));
  CHECK(
      is_near(deviation(init::kaiming_normal_(x, {.mode = init::FanMode::fan_out})), std::sqrt(2.0 / 1000)));
  CHECK(is_near(deviation(init::kaiming_normal_(x, {.nonlinearity = init::Nonlinearity::tanh})),
                5.0 / 3 / std::sqrt(50.0)));
  CHECK(init::kaiming_normal_(zeros({3, 0})).numel() == 0);
}

TEST_CASE("initialisers give finite values or refuse") {
  for (const auto& [dtype, bound] :
       {std::pair{DType::float32, 3e38}, {DType::float32, FLT_MAX}, {DType::float64, DBL_MAX}}) {
    const Tensor x = init::uniform_(zeros({1000}, {.dtype = dtype}), -bound, bound) / bound;
    CHECK(largest(x) < 1.0001);
    CHECK(std::abs(deviation(x) - std::sqrt(1.0 / 3)) < 0.05);
  }
  const Tensor x = ones({2, 2});
  CHECK_THROWS_WITH(init::uniform_(x, 0, 1e39), mentions("finite bounds"));
  CHECK_THROWS_WITH(init::uniform_(x, NAN, 1), mentions("finite bounds"));
  CHECK_THROWS_WITH(init::normal_(x, NAN), mentions("mean"));
  CHECK_THROWS_WITH(init::normal_(x, 0, INFINITY), mentions("std"));
  CHECK_THROWS_WITH(init::normal_(x, 0, 3e38), mentions("std"));
  CHECK_THROWS_WITH(init::xavier_uniform_(x, NAN), mentions("gain"));
  CHECK_THROWS_WITH(init::orthogonal_(x, INFINITY), mentions("gain"));
  CHECK_THROWS_WITH(init::kaiming_normal_(x, {.a = NAN}), mentions("finite a"));
  CHECK_THROWS_WITH(init::orthogonal_(ones({3})), mentions("[out, in, ...]"));
  CHECK_THROWS_WITH(init::kaiming_uniform_(tensor({{1}})), mentions("float32"));
  CHECK(equal(x, ones({2, 2})));
}

TEST_CASE("SkipInit draws nothing, on its own thread and until its end") {
  const RandomState before = get_rng_state();
  {
    const nn::SkipInit skip;
    {
      const nn::SkipInit nested;
    }
    const nn::Sequential model{nn::Embedding{3, 4}, nn::Linear{4, 4}, nn::Conv1d{2, 2, 2}};
    for (const Tensor& parameter : model.parameters()) {
      CHECK(parameter.requires_grad());
      CHECK_THROWS_WITH(largest(parameter), mentions("never filled"));
    }
    const nn::LSTM lstm{2, 2};
    const nn::TransformerEncoder encoder{4, 2, {.num_layers = 1, .dim_feedforward = 4}};
    CHECK(equal(nn::LayerNorm{2}.weight, ones({2})));
    const nn::Transformer transformer{4, 2, {.num_encoder_layers = 1, .num_decoder_layers = 1}};
    const nn::LearnedPositions positions{3, 4};
    const nn::CRF crf{3};
    CHECK(get_rng_state() == before);
    CHECK(std::async(std::launch::async, [] { return largest(nn::Linear{4, 4}.weight); }).get() > 0);
  }
  CHECK(largest(nn::Linear{4, 4}.weight) > 0);
}

TEST_CASE("a skipped weight shows no old memory where overlapping writes missed it") {
  const nn::SkipInit skip;
  for (const std::int64_t size : {0, 6, 1024, 100'004}) {
    (void)ones({size});
    const Tensor weight = nn::zero_parameter({size}).detach();
    for (int round = 0; round < 2; ++round) zero_(slice(weight, 0, 0, size / 2));
    CHECK(equal(weight, zeros({size})));
  }
}

TEST_CASE("every layer with an eps refuses a negative, infinite or NaN one") {
  const double eps = GENERATE(-1.0, HUGE_VAL, std::nan(""));
  CHECK_THROWS_WITH(nn::LayerNorm(4, {.eps = eps}), mentions("eps"));
  CHECK_THROWS_WITH(nn::RMSNorm(4, {.eps = eps}), mentions("eps"));
  CHECK_THROWS_WITH(nn::BatchNorm1d(4, {.eps = eps}), mentions("eps"));
  CHECK_THROWS_WITH(nn::TransformerEncoderLayer(4, 2, {.layer_norm_eps = eps}), mentions("eps"));
}

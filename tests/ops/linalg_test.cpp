#include "ops/src/twin.hpp"
#include "tests/nn/scan_ways.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/threads.hpp"

using namespace weft;
using namespace weft::test;

namespace {

Tensor flipped(const Tensor& a) { return transpose(a, -2, -1); }

Tensor covariances(std::int64_t count, std::int64_t size) {
  const Tensor roots = doubles({count, size, size});
  return matmul(roots, flipped(roots)) / size + eye(size);
}

// A step of the filter, with 3 states of which 2 are seen.
struct KalmanStep {
  Tensor motion = (0.5 * doubles({3, 3})).requires_grad_();
  Tensor sensor = doubles({2, 3}, true);
  Tensor motion_noise = covariances(1, 3)[0];
  Tensor sensor_noise = covariances(1, 2)[0];

  ScanStep operator()(const Tensor& seen, const Tensors& state) const {
    const Tensor mean = matmul(motion, state[0]);
    const Tensor covariance = linear(matmul(motion, state[1]), motion) + motion_noise;
    const Tensor cross = matmul(sensor, covariance);
    const Tensor spread = linear(cross, sensor) + sensor_noise;
    const Tensor error = seen - matmul(sensor, mean);
    const Tensor gain = flipped(linalg::solve(spread, cross));
    const Tensor whitened = linalg::solve_triangular(linalg::cholesky(spread), error, {.upper = false});
    const Tensor inverse = linalg::inv(spread);
    return {
        .output = sum(square(whitened), {1, 2}) + linalg::slogdet(spread).logabsdet + sum(inverse, {1, 2}),
        .state = {mean + matmul(gain, error), covariance - matmul(gain, cross)}};
  }
};

}  // namespace

TEST_CASE("large matrices are solved by LAPACK and by the twins, on several threads") {
  manual_seed(0);
  const Threads threads(3);
  const Tensor a = doubles({2, 75, 75});
  const Tensor positive = covariances(2, 75);
  const Tensor b = doubles({3, 1, 75, 20});
  auto log_determinants = [&] {
    CHECK(distance(matmul(a, linalg::solve(a, b)), expand(b, {3, 2, 75, 20})) < 1e-9);
    CHECK(distance(matmul(a, linalg::inv(a))[1], eye(75)) < 1e-9);
    const Tensor lower = linalg::cholesky(positive);
    CHECK(equal(lower, tril(lower)));
    CHECK(distance(matmul(lower, flipped(lower)), positive) < 1e-13);
    const auto [sign, logabsdet] = linalg::slogdet(a);
    return sign * logabsdet;
  };
  const Tensor by_lapack = log_determinants();
  const detail::PlainTwins twins;
  CHECK(distance(log_determinants(), by_lapack) < 1e-12);
}

TEST_CASE("a bad matrix is refused by its place in the batch") {
  for (const std::int64_t size : {3, 20}) {
    const Tensor a = reshape(covariances(6, size), {2, 3, size, size});
    a[1][2] = 1;
    CHECK_THROWS_WITH(linalg::cholesky(a), mentions("positive definite") && mentions("at [1, 2]"));
    CHECK_THROWS_WITH(linalg::inv(a), mentions("nonsingular") && mentions("at [1, 2]"));
    CHECK(linalg::slogdet(a).sign[1][2].item<double>() == 0);
    CHECK(linalg::slogdet(a).logabsdet[1][2].item<double>() == -INFINITY);
    a[1][2] = NAN;
    CHECK_THROWS_WITH(linalg::cholesky(a), mentions("at [1, 2]"));
    CHECK(equal(any(isnan(linalg::inv(a)), {2, 3}), tensor({{false, false, false}, {false, false, true}})));
  }
}

TEST_CASE("a matrix that only rounding keeps from being singular is refused") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor a = reshape(arange(1, 10, {.dtype = dtype}), {3, 3});
    CHECK_THROWS_WITH(linalg::inv(a), mentions("nonsingular"));
    CHECK_THROWS_WITH(linalg::inv(a / 10), mentions("nonsingular"));
  }
}

TEST_CASE("bad scales and poor conditioning are not taken for singularity") {
  const Tensor scales = tensor({1e-15, 1.0, 1e15});
  const Tensor a = tensor({{2.0, 1.0, 0.5}, {1.0, 3.0, 1.0}, {0.5, 1.0, 4.0}});
  CHECK(distance(linalg::inv(a * scales) * unsqueeze(scales, 1), linalg::inv(a)) < 1e-5);
  CHECK(distance(linalg::inv(unsqueeze(scales, 1) * a) * scales, linalg::inv(a)) < 1e-5);
  const Tensor places = linspace(0, 1, 200);
  const Tensor kernel = exp(-square(places - unsqueeze(places, 1))) + 1e-4 * eye(200);
  CHECK(distance(matmul(kernel, linalg::solve(kernel, places)), places) < 1e-3);
  CHECK_NOTHROW(linalg::cholesky(kernel));
}

TEST_CASE("solve_triangular must be told which triangle to read") {
  CHECK_THROWS_WITH(linalg::solve_triangular(eye(2), eye(2), {}), mentions(".upper"));
  const Tensor full = tensor({{2.0, 1.0}, {1.0, 2.0}});
  CHECK_THROWS_WITH(linalg::solve_triangular(tril(full), eye(2), {.upper = true}), mentions("change .upper"));
  CHECK_THROWS_WITH(linalg::solve_triangular(triu(full), eye(2), {.upper = false}),
                    mentions("change .upper"));
  for (const Tensor& a : {full, triu(full), eye(2), stack({tril(full), full})}) {
    CHECK(distance(matmul(triu(a), linalg::solve_triangular(a, a, {.upper = true})), a) < 1e-6);
  }
}

TEST_CASE("a matrix that many right-hand sides share is not repeated, nor is its gradient") {
  const Tensor lower = linalg::cholesky(covariances(1, 200)[0]).requires_grad_();
  const Tensor points = doubles({1000, 200, 1});
  const PeakGrowth growth;
  sum(square(linalg::solve_triangular(lower, points, {.upper = false}))).backward();
  if (detail::pool::caching) CHECK(growth.megabytes() < 100);  // a copy for each would take 320
  CHECK(lower.grad().shape() == lower.shape());
}

TEST_CASE("a Kalman filter is traced, and has the right gradients") {
  manual_seed(1);
  const KalmanStep step;
  const Lengths lengths{4, 0, 9, 3, 5, 5, 1, 7, 2, 8, 1, 3};
  const PackedSequence readings(doubles({48, 2, 1}, true), lengths);
  const Tensors start{doubles({12, 3, 1}, true), covariances(12, 3)};
  CHECK(compare_ways({step, readings, start, {step.motion, step.sensor}}) == traced);
  auto loss = [&] { return sum(scan(step, readings, start, {.parallel = true}).output.data()); };
  CHECK(gradcheck(loss, {step.motion, step.sensor}));
}

TEST_CASE("a traced step refuses a matrix that turns singular later") {
  const PackedSequence scales(cat({ones({29, 1, 1}), zeros({1, 1, 1})}), {15, 15});
  auto step = [](const Tensor& scale, const Tensors& state) {
    return ScanStep{.output = linalg::inv(scale * state[0]), .state = state};
  };
  CHECK_THROWS_WITH(scan(step, scales, {repeat(eye(2), {2, 1, 1})}, {.parallel = true}),
                    mentions("nonsingular"));
}

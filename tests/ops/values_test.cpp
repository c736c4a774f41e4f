// What creation, reductions, convolution and losses give, at the edges too.
#include <weft/autograd.hpp>
#include <weft/convolution.hpp>
#include <weft/creation.hpp>
#include <weft/cross_entropy.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/losses.hpp>
#include <weft/normalization.hpp>
#include <weft/random.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/close.hpp"

using namespace weft;

namespace {

bool near(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6) {
  return test::distance(actual, expected) <= tolerance;
}

Tensor shares(const Tensor& draws, std::int64_t classes) {
  return mean(to(one_hot(flatten(draws), classes), DType::float32), 0);
}

}  // namespace

TEST_CASE("tensors from numbers") {
  CHECK(tensor({{1}, {2}}).shape() == Shape{2, 1});
  CHECK(tensor({1}).shape() == Shape{1});
  CHECK(tensor({}).shape() == Shape{0});
  CHECK(tensor({true, 2}).dtype() == DType::int64);
  CHECK(tensor({1, 2.5}).dtype() == DType::float32);
  CHECK(full({1}, true).dtype() == DType::boolean);
  CHECK(from_vector(std::vector{1.0}).dtype() == DType::float64);
  CHECK(from_vector(std::vector{true}).dtype() == DType::boolean);
  CHECK(equal(from_vector(std::vector{1, 2}, {2, 1}), tensor({{1}, {2}})));
  CHECK_THROWS_WITH(tensor({{1, 2}, {3}}), mentions("ragged"));
  CHECK_THROWS_WITH(tensor({1, {2}}), mentions("ragged"));
  CHECK_THROWS_WITH(tensor({1}, {.requires_grad = true}), mentions("tensor: expected float32"));
}

TEST_CASE("borrow shares the caller's buffer") {
  std::vector<float> buffer{1, 2};
  const Tensor x = borrow(buffer.data(), {2});
  buffer[0] = 5;
  add_(x, 1);
  CHECK(buffer == std::vector<float>{6, 3});
  CHECK_THROWS_WITH(borrow<float>(nullptr, {2}), mentions("null"));
}

TEST_CASE("ranges and patterns") {
  CHECK(equal(arange(5, 0, -2), tensor({5, 3, 1})));
  CHECK(equal(arange(0, 1, 0.25), tensor({0.0, 0.25, 0.5, 0.75})));
  CHECK(equal(arange(INT64_MAX - 2, INT64_MAX), tensor({INT64_MAX - 2, INT64_MAX - 1})));
  CHECK(equal(arange(1, 70'001, {.dtype = DType::float32}), cumsum(ones({70'000}), 0)));
  CHECK(equal(arange(-1, 1, 0.5, {.dtype = DType::int64}), tensor({-1, 0, 0, 0})));
  CHECK(all(1 / full({1000}, -0.0) < 0).item<bool>());
  CHECK_THROWS_AS(arange(INT64_MAX, INT64_MAX - 2), Error);
  CHECK_THROWS_AS(arange(INFINITY), Error);
  CHECK(equal(linspace(1, 2, 3), tensor({1.0, 1.5, 2.0})));
  CHECK(linspace(-1e308, 1e308, 3, {.dtype = DType::float64}).to_vector<double>() ==
        std::vector{-1e308, 0.0, 1e308});
  CHECK(linspace(-1e308, 1e308, 2, {.dtype = DType::float64}).to_vector<double>() ==
        std::vector{-1e308, 1e308});
  CHECK(linspace(0.1, 0.7, 50, {.dtype = DType::float64}).to_vector<double>().back() == 0.7);
  CHECK(equal(eye(2, 3), tensor({{1, 0, 0}, {0, 1, 0}})));
  CHECK(equal(one_hot(tensor({2, 0})), tensor({{0, 0, 1}, {1, 0, 0}})));
}

TEST_CASE("random ops follow their distributions") {
  manual_seed(0);
  constexpr std::int64_t count = 20'000;
  const Tensor uniform = rand({count});
  CHECK(all(logical_and(uniform >= 0, uniform < 1)).item<bool>());
  CHECK(near(mean(uniform), tensor(0.5), 0.01));
  CHECK(near(var(randn({count})), tensor(1), 0.02));
  CHECK(near(shares(randint(-1, 3, {count}) + 1, 4), full({4}, 0.25), 0.01));
  CHECK(near(mean(bernoulli(expand(tensor({0.0, 0.3, 1.0}), {count, 3})), 0), tensor({0.0, 0.3, 1.0}), 0.01));

  const Tensor shuffled = randperm(50);
  CHECK_FALSE(equal(shuffled, arange(50)));
  CHECK(equal(sort(shuffled).values, arange(50)));
}

TEST_CASE("multinomial draws in proportion, and never a weight of 0") {
  manual_seed(0);
  const Tensor weights = tensor({0.0, 2.0, 0.0, 1.0, 5.0, 0.0});
  const Tensor many = expand(weights, {20'000, 6});
  const Tensor without_replacement = multinomial(many, 3);
  for (const Tensor& draws : {multinomial(weights, 20'000, {.replacement = true}), multinomial(many, 1),
                              select(without_replacement, 1, 0)}) {
    CHECK(near(shares(draws, 6), weights / 8, 0.01));
    CHECK(equal(shares(draws, 6) == 0, weights == 0));
  }
  CHECK(equal(sort(without_replacement).values, expand(tensor({1, 3, 4}), {20'000, 3})));
}

TEST_CASE("reductions") {
  const Tensor x = tensor({{1.0, 5.0, 3.0}, {4.0, -2.0, 4.0}});
  CHECK(equal(sum(x, 0, {.keepdim = true}), tensor({{5, 3, 7}})));
  CHECK(equal(prod(x, 1), tensor({15, -32})));
  CHECK(equal(cumsum(x, 1), tensor({{1, 6, 9}, {4, 2, 6}})));
  CHECK(equal(mean(x), tensor(2.5)));
  CHECK(equal(var(x, 1), tensor({4, 12})));
  CHECK(equal(weft::std(x, 0, {.correction = 0}), tensor({1.5, 3.5, 0.5})));
  CHECK(near(norm(tensor({3.0, -4.0})), tensor(5)));
  CHECK(equal(norm(x, INFINITY, 1), tensor({5, 4})));
  CHECK(equal(norm(tensor({0.0, -3.0}), 0), tensor(1)));
  CHECK(near(logsumexp(tensor({1000.0, 1000.0})), tensor(1000 + std::log(2))));
  CHECK(equal(max(x, 1).indices, tensor({1, 0})));
  CHECK(equal(argmin(x), tensor(4)));
  CHECK(equal(sort(x, {.descending = true}).indices, tensor({{1, 2, 0}, {0, 2, 1}})));
  CHECK(equal(topk(x, 2, {.largest = false}).values, tensor({{1, 3}, {-2, 4}})));
}

TEST_CASE("NaN wins in max and min, and sorts last") {
  const Tensor x = tensor({1.0, NAN, 3.0});
  CHECK(std::isnan(max(x).item<float>()));
  CHECK(argmin(x).item<int>() == 1);
  CHECK(equal(sort(x).indices, tensor({0, 2, 1})));
  CHECK_FALSE(equal(x, x));
  CHECK_FALSE(allclose(x, x));
  CHECK(allclose(x, x, {.equal_nan = true}));
  CHECK(allclose(tensor(INFINITY), tensor(INFINITY)));
  CHECK_FALSE(allclose(tensor(1.0), tensor(INFINITY)));
  CHECK_FALSE(equal(ones({1}), ones({})));
}

TEST_CASE("float32 reductions stay accurate on long inputs") {
  constexpr std::int64_t count = 2'000'000;
  const Tensor tenths = full({count, 2}, 0.1);
  CHECK(near(mean(tenths) * 10, tensor(1)));
  CHECK(near(sum(tenths, 0), full({2}, count / 10)));
  CHECK(near(select(cumsum(tenths, 0), 0, -1), full({2}, count / 10)));
  CHECK(near(var(tensor({10'001.0, 10'002.0, 10'003.0})), tensor(1)));
}

TEST_CASE("gradients where the function has no slope") {
  auto gradient = [](const Tensor& x, auto function) {
    x.requires_grad_();
    return grad(function(x), {x})[0];
  };
  const Tensor hidden = full({2}, -INFINITY);
  CHECK(equal(logsumexp(hidden), tensor(-INFINITY)));
  CHECK(equal(gradient(hidden, [](const Tensor& x) { return logsumexp(x); }), zeros({2})));
  for (const double p : {0.5, 1.0, 2.0, 3.0, static_cast<double>(INFINITY)}) {
    CHECK(equal(gradient(zeros({2}), [p](const Tensor& x) { return norm(x, p); }), zeros({2})));
  }
  for (const std::int64_t count : {3, 7, 1000}) {
    CHECK(equal(weft::std(full({count}, 0.1)), tensor(0)));
    CHECK(equal(gradient(full({count}, 0.1), [](const Tensor& x) { return weft::std(x); }), zeros({count})));
  }
  const Tensor tied = tensor({2.0, 1.0, 2.0});
  CHECK(equal(gradient(tied, [](const Tensor& x) { return amax(x, 0); }), tensor({0.5, 0.0, 0.5})));
  CHECK(equal(gradient(tied, [](const Tensor& x) { return max(x, 0).values; }), tensor({1, 0, 0})));
}

TEST_CASE("conv1d") {
  const Tensor x = tensor({{1.0, 2.0, 3.0, 4.0}, {10.0, 20.0, 30.0, 40.0}});
  CHECK(equal(conv1d(x, tensor({{{1.0, 2.0}, {0.0, 1.0}}}), tensor({0.5})), tensor({{25.5, 38.5, 51.5}})));
  CHECK(equal(conv1d(x, tensor({{{1.0, 2.0}}, {{1.0, -1.0}}}), {},
                     {.stride = 2, .padding = 1, .dilation = 2, .groups = 2}),
              tensor({{4, 10}, {-20, -20}})));
}

TEST_CASE("losses") {
  const Tensor input = tensor({0.5, -3.0});
  const Tensor zero = zeros({2});
  CHECK(near(mse_loss(input, zero), tensor(4.625)));
  CHECK(near(l1_loss(input, zero, {.reduction = Reduction::sum}), tensor(3.5)));
  CHECK(near(huber_loss(input, zero, {.reduction = Reduction::none, .delta = 2}), tensor({0.125, 4.0})));
  CHECK(near(binary_cross_entropy_with_logits(tensor({0.0, 200.0, -200.0}), tensor({1.0, 0.0, 0.0}),
                                              {.reduction = Reduction::none, .pos_weight = tensor(2.0)}),
             tensor({2 * std::log(2), 200.0, 0.0})));
  CHECK(near(kl_div(log(full({2, 2}, 0.5)), eye(2), {.reduction = KlDivReduction::batchmean}),
             tensor(std::log(2))));
}

TEST_CASE("nll_loss of log_softmax is cross-entropy, and 0 with every target ignored") {
  const Tensor logits = randn({4, 3}, {.requires_grad = true});
  const Tensor target = tensor({2, -100, 0, 2});
  const Tensor weight = tensor({1.0, 2.0, 3.0});
  CHECK(near(nll_loss(log_softmax(logits, 1), target, {.weight = weight}),
             cross_entropy(logits, target, {.weight = weight})));
  const Tensor nothing = nll_loss(logits, full({4}, -100), {.weight = weight});
  CHECK(equal(nothing, tensor(0)));
  CHECK(equal(grad(nothing, {logits})[0], zeros({4, 3})));
}

TEST_CASE("softmax and cross-entropy down columns are those along rows") {
  manual_seed(3);
  const std::int64_t classes = GENERATE(1, 3, 40);
  const Tensor logits = randn({4, classes, 9}, {.dtype = DType::float64, .requires_grad = true});
  const Tensor rows = flatten(transpose(logits, 1, 2), 0, 1);
  const Tensor target = randint(-1, classes, {4, 9});
  const CrossEntropyOptions options{.weight = rand({classes}, {.dtype = DType::float64}), .ignore_index = -1};
  const Tensor by_columns = cross_entropy(logits, target, options);
  const Tensor by_rows = cross_entropy(rows, flatten(target), options);
  CHECK(allclose(by_columns, by_rows));
  CHECK(allclose(grad(by_columns, {logits})[0], grad(by_rows, {logits})[0]));

  const Tensor shares = softmax(logits, 1);
  CHECK(allclose(flatten(transpose(shares, 1, 2), 0, 1), softmax(rows, 1)));
  CHECK(allclose(grad(sum(shares), {logits}, {.retain_graph = true})[0], zeros_like(logits)));
  zero_(shares.detach());
  CHECK_THROWS_WITH(grad(sum(shares), {logits}), mentions("changed in place"));
}

TEST_CASE("both class losses are 0 where the targets' weights are") {
  const Tensor logits = tensor({{1.0, 2.0}});
  const Tensor weight = tensor({0.0, 1.0});
  CHECK(cross_entropy(logits, tensor({0}), {.weight = weight}).item<double>() == 0);
  CHECK(nll_loss(logits, tensor({0}), {.weight = weight}).item<double>() == 0);
}

TEST_CASE("gradients at ties and at the limits of rounding") {
  const Tensor bound = tensor(1.0, {.requires_grad = true});
  CHECK(grad(sum(clamp(tensor({0.0, 2.0}), bound, bound)), {bound})[0].item<double>() == 2);

  const Tensor huge = full({1, 4}, 1e9, {.requires_grad = true});
  CHECK(near(grad(cross_entropy(huge, tensor({0})), {huge})[0], tensor({{-0.75, 0.25, 0.25, 0.25}})));
}

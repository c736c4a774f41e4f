// Natural slips with tensors are right or refused, and the sound programs that resemble them run.
#include <weft/weft.hpp>

#include "tests/support/close.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;

Tensor variable(const Shape& shape) { return randn(shape, {.requires_grad = true}); }

// One for each kind of integer argument.
template <class Number>
constexpr std::array compiles_with{
    requires(Tensor x, Number n) { softmax(x, n); },
    requires(Tensor x, Number n) { var(x, n); },
    requires(Tensor x, Number n) { max(x, n); },
    requires(Tensor x, Number n) { sum(x, {0, n}); },
    requires(Tensor x, Number n) { slice(x, 0, n); },
    requires(Tensor x, Number n) { topk(x, n); },
    requires(Tensor x, Number n) { x[n]; },
    requires(Tensor x, Number n) { x.size(n); },
    requires(Tensor x, Number n) { x.shape()[n]; },
    requires(Number n) { zeros({n, 2}); },
    requires(Number n) { linspace(0, 1, n); },
    requires(Number n) { nn::Linear(n, 2); },
    requires(Number n) { optim::warmup_schedule(n); },
    requires(optim::SGD optimizer, Number n) { optimizer.set_lr(1, n); },
};

template <class T>
constexpr bool takes_empty_end = requires(T x) { slice(x, 0, 1, {}); };

enum Sizes { three = 3 };

}  // namespace

TEST_CASE("a dim, a position or a count is any integer, and nothing else") {
  CHECK(std::ranges::all_of(compiles_with<int>, std::identity()));
  CHECK(std::ranges::all_of(compiles_with<std::size_t>, std::identity()));
  CHECK(std::ranges::all_of(compiles_with<Sizes>, std::identity()));
  CHECK(std::ranges::none_of(compiles_with<double>, std::identity()));
  CHECK(std::ranges::none_of(compiles_with<float>, std::identity()));
  CHECK(std::ranges::none_of(compiles_with<bool>, std::identity()));
  CHECK_FALSE(takes_empty_end<Tensor>);
  CHECK(split(arange(3), {three}).size() == 1);
}

TEST_CASE("a shape counts a negative index from the end, and refuses one out of range") {
  const Tensor x = zeros({2, 3, 5});
  CHECK(x.shape()[-1] == 5);
  CHECK(x.shape()[-3] == 2);
  CHECK(x.strides()[-2] == 5);
  CHECK_THROWS_WITH(x.shape()[3], mentions("3 dims of shape [2, 3, 5], but got 3"));
  CHECK_THROWS_WITH(x.shape()[-4], mentions("but got -4"));
  CHECK_THROWS_AS(Shape().back(), Error);
  Shape shape = x.shape();
  shape.erase(-1);
  shape.insert(-1, 7);
  CHECK(shape == Shape{2, 3, 7});
  CHECK_THROWS_AS(shape.erase(3), Error);
  CHECK_THROWS_AS(shape.insert(4, 1), Error);
}

TEST_CASE("data() is for contiguous tensors, and strided_data() for any") {
  const Tensor x = reshape(arange(6.0), {2, 3});
  const Tensor column = select(x, 1, 1);
  CHECK_THROWS_WITH(column.data<float>(), mentions("contiguous") && mentions("strided_data"));
  CHECK_THROWS_WITH(column.mutable_data<float>(), mentions("mutable_strided_data"));
  CHECK_THROWS_AS(expand(ones({1}), {1000}).data<float>(), Error);
  CHECK(x[1].data<float>()[2] == 5);
  CHECK(column.strided_data<float>()[column.strides()[0]] == 4);
  column.mutable_strided_data<float>()[column.strides()[0]] = -1;
  CHECK(x[1][1].item<float>() == -1);
}

TEST_CASE("a recorded += is refused where another handle or view shares the elements") {
  const Tensor words = variable({2, 4});
  for (const Tensor& positions : {variable({5, 4}), randn({5, 4}), reshape(randn({20}), {5, 4})}) {
    Tensor h = slice(positions, 0, 0, 2);
    CHECK_THROWS_WITH(h += words * 2, mentions("shares") && mentions("x = x + y"));
    CHECK_THROWS_AS(h *= words, Error);
  }
  Tensor h = tanh(words);
  const Tensor residual = h;
  CHECK_THROWS_WITH(h += 1, mentions("shares"));
  CHECK(h.is_same(residual));

  std::array<float, 4> buffer{};
  Tensor borrowed = borrow(buffer.data(), {4});
  CHECK_THROWS_WITH(borrowed += words[0], mentions("shares"));
}

TEST_CASE("a += whose term comes from a shared tensor is refused when its result is used") {
  Tensor h = tanh(variable({3}));
  const Tensor residual = h;
  h += sigmoid(h);
  CHECK_THROWS_WITH(h + residual, mentions("shares"));

  Tensor loss = sum(residual);
  const Tensor first = loss;
  loss += loss * 2;
  CHECK_THROWS_WITH(loss.backward(), mentions("shares"));
}

TEST_CASE("a += on a tensor of its own has one meaning, with gradients and without") {
  const nn::Linear block{4, 4};
  const Tensor x = randn({3, 4});
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the copy is what is tested
  auto by_value = [&](Tensor in) { return block(in); };
  auto model = [&] {
    Tensor h = clone(x);
    h += by_value(h);
    h += block(h);
    h = tanh(h);
    h += by_value(h);
    h += mean(stack({h, h * h}), 0);
    h *= transpose(transpose(h, 0, 1), 0, 1);
    h += dropout(h, 0);
    h -= h / 2;
    Tensor loss = zeros({});
    for (int row = 0; row < 3; ++row) loss += sum(h[row]);
    return loss;
  };
  const Tensor recorded = model();
  recorded.backward();
  CHECK(block.weight.grad().defined());
  const NoGrad no_grad;
  CHECK(distance(model(), recorded) < 1e-5);
}

TEST_CASE("a derivative keeps a copy of a borrowed input") {
  const Tensor weight = ones({1}, {.requires_grad = true});
  std::vector<float> buffer(1);
  Tensor loss = zeros({});
  for (const float value : {1.0F, 2.0F, 9.0F}) {
    buffer[0] = value;
    loss += sum(weight * borrow(buffer.data(), {1}));
  }
  buffer = std::vector<float>();
  loss.backward();
  CHECK(weight.grad().item<float>() == 12);
}

TEST_CASE("a write into a temporary copy is refused, through any view of it") {
  const Tensor x = ones({3, 2});
  const Tensor mask = tensor({true, false, true});
  const auto lost = mentions("would be lost");
  CHECK_THROWS_WITH(zero_(x[mask]), lost);
  CHECK_THROWS_WITH(add_(x[tensor({0})], 1), lost);
  CHECK_THROWS_WITH(copy_(relu(x), x), lost);
  CHECK_THROWS_WITH(fill_(slice(x[mask], 1, 1), 2), lost);
  CHECK_THROWS_WITH(zero_(x[mask].detach()), lost);
  CHECK_THROWS_WITH(nn::init::constant_(x[mask], 0), lost);
  CHECK_THROWS_WITH(select(x[mask], 1, 0) = 0, lost);
  CHECK_THROWS_WITH(narrow(transpose(x[mask], 0, 1), 0, 0, 1) += 1, lost);
  CHECK_THROWS_WITH(diagonal(x * 2) = 0, lost);
  CHECK_THROWS_WITH(slice(flatten(transpose(x, 0, 1)), 0, 1) = 0, lost);
  CHECK(equal(x, ones({3, 2})));

  const auto rows = x[mask];
  select(rows, 1, 0) = 0;
  mul_(rows, 2);
  CHECK(equal(rows, tensor({{0.0, 2.0}, {0.0, 2.0}})));
  zero_(select(transpose(x, 0, 1), 0, 1));
  nn::init::constant_(slice(x, 0, 2), 5);
  CHECK(equal(x, tensor({{1.0, 0.0}, {1.0, 0.0}, {5.0, 5.0}})));
}

TEST_CASE("booleans are not subtracted in place either") {
  Tensor flags = tensor({true, false});
  CHECK_THROWS_WITH(sub_(flags, flags), mentions("booleans"));
  CHECK_THROWS_WITH(flags -= tensor({true, true}), mentions("booleans"));
  CHECK_THROWS_WITH(sub_(ones({2}), flags), mentions("lost"));
  Tensor numbers = ones({2});
  CHECK_THROWS_WITH(numbers -= flags, mentions("booleans"));
}

TEST_CASE("a loss takes only a target that broadcasts to its input") {
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> losses{
      [](const Tensor& a, const Tensor& b) { return mse_loss(a, b); },
      [](const Tensor& a, const Tensor& b) { return l1_loss(a, b); },
      [](const Tensor& a, const Tensor& b) { return huber_loss(a, b); },
      [](const Tensor& a, const Tensor& b) { return kl_div(a, b); }};
  for (const auto& loss : losses) {
    CHECK_THROWS_WITH(loss(rand({4, 1}), rand({4})),
                      mentions("shape [4, 1], but got [4]") && mentions("squeeze"));
    CHECK_THROWS_AS(loss(rand({4}), rand({4, 1})), Error);
    const Tensor input = rand({4, 3});
    for (const Tensor& target : {rand({}), rand({3}), rand({4, 1})}) {
      CHECK(distance(loss(input, target), loss(input, expand(target, {4, 3}))) < 1e-6);
    }
  }
}

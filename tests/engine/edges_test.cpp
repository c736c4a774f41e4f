// The edges of tensors and graphs that real programs met.
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/joining.hpp>
#include <weft/random.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"
#include "tests/support/catch.hpp"

#include <cmath>
#include <thread>

using namespace weft;

TEST_CASE("an integer that does not fit is refused, on the way out and in") {
  const Tensor large = tensor(1LL << 40);
  CHECK_THROWS_WITH(large.item<int>(), mentions("item") && mentions("1099511627776"));
  CHECK_THROWS_WITH(large.to_vector<int>(), mentions("to_vector") && mentions("2147483647"));
  CHECK_THROWS_AS(tensor(-1).item<std::size_t>(), Error);
  CHECK_THROWS_AS(tensor({0, 256}).to_vector<std::uint8_t>(), Error);
  CHECK_THROWS_AS(tensor(NAN).item<int>(), Error);
  CHECK_THROWS_AS(tensor({1e30}).to_vector<std::int64_t>(), Error);
  CHECK(tensor({255.9, -0.5}).to_vector<std::uint8_t>() == std::vector<std::uint8_t>{255, 0});
  CHECK(tensor(INT64_MIN).item<long long>() == INT64_MIN);
  CHECK(tensor(std::uint64_t{INT64_MAX}).item<std::uint64_t>() == INT64_MAX);

  CHECK_THROWS_WITH(tensor({UINT64_MAX}), mentions("18446744073709551615"));
  CHECK_THROWS_AS(from_vector(std::vector{UINT64_MAX}), Error);
  CHECK_THROWS_AS(large + UINT64_MAX, Error);
  CHECK_THROWS_WITH(tensor({1e30}, {.dtype = DType::int64}), mentions("tensor: "));
  CHECK_THROWS_WITH(from_vector(std::vector{NAN}, {1}, {.dtype = DType::int64}), mentions("from_vector: "));
}

TEST_CASE("dtypes promote by kind and then by width") {
  using enum DType;
  const std::array rising{boolean, int64, float32, float64};
  for (std::size_t i = 0; i < rising.size(); ++i) {
    for (std::size_t j = 0; j < rising.size(); ++j) {
      CHECK(detail::promote(rising[i], rising[j]) == rising[std::max(i, j)]);
    }
  }
  CHECK_THROWS_WITH(detail::with_float_type(int64, [](auto) {}), mentions("got int64"));
}

TEST_CASE("the shape and strides of a temporary outlive it") {
  STATIC_REQUIRE(std::same_as<decltype(Tensor().shape()), Shape>);
  STATIC_REQUIRE(std::same_as<decltype(Tensor().strides()), Shape>);
  std::vector<std::int64_t> sizes;
  for (const std::int64_t size : zeros({2, 3}).shape()) sizes.push_back(size * ones({7, 7}).size(0));
  CHECK(sizes == std::vector<std::int64_t>{14, 21});
}

TEST_CASE("an undefined tensor is refused in the name of the function that got it") {
  const Tensor w = ones({2}, {.requires_grad = true});
  CHECK_THROWS_WITH(w.grad().shape(), mentions("shape: ") && mentions("undefined"));
  CHECK_THROWS_WITH(w.grad().size(0), mentions("size: "));
  CHECK_THROWS_WITH(w.grad().dtype(), mentions("dtype: "));
  CHECK_THROWS_WITH(w.grad().to_vector<float>(), mentions("to_vector: "));
  CHECK_THROWS_WITH(w.grad().detach(), mentions("detach: "));
  CHECK_THROWS_WITH(exp(w.grad()), mentions("exp: "));
}

TEST_CASE("a tensor that takes no memory is not cut into more pieces than memory holds") {
  const Tensor empty = zeros({1LL << 40, 0});
  CHECK_THROWS_WITH(unbind(empty), mentions("unbind") && mentions("pieces"));
  CHECK_THROWS_WITH(split(empty, 1), mentions("pieces"));
  CHECK_THROWS_WITH(chunk(empty, 1LL << 40, 1), mentions("pieces"));
  CHECK_THROWS_WITH(unbind(expand(ones({1}), {1LL << 40})), mentions("pieces"));
  CHECK(chunk(empty, 4).size() == 4);
}

TEST_CASE("a removed hook leaves nothing behind") {
  const Tensor x = ones({}, {.requires_grad = true});
  HookHandle first = x.register_hook([](const Tensor& gradient) { return gradient * 5; });
  HookHandle copy = first;
  first.remove();
  for (int round = 0; round < 100; ++round) x.register_hook([](const Tensor&) { return Tensor(); }).remove();
  x.register_hook([](const Tensor& gradient) { return gradient * 2; });
  copy.remove();
  CHECK(x.impl().node->hooks->by_number.size() == 1);
  CHECK(grad(x + 1, {x})[0].item<int>() == 2);
}

TEST_CASE("a second pass through a carried state says to detach it") {
  const Tensor w = ones({}, {.requires_grad = true});
  const Tensor state = tanh(w);
  state.backward();
  CHECK_THROWS_WITH(tanh(state * w).backward(), mentions("detach it. To differentiate one graph twice"));
}

TEST_CASE("ops that save no tensor allow a second pass") {
  const Tensor x = ones({2}, {.requires_grad = true});
  const Tensor loss = mean(cat({x, x + 1})) + sum(mean(stack({x, roll(x, 1)}), 0));
  loss.backward();
  loss.backward();
  CHECK(equal(x.grad(), tensor({3, 3})));
}

TEST_CASE("a RandomScope is this thread's generator while it lasts") {
  manual_seed(7);
  const Tensor first = rand({3});
  const Tensor second = rand({3});
  const RandomState shared = get_rng_state();
  {
    const RandomScope own(7);
    CHECK(equal(rand({3}), first));
    {
      const RandomScope inner(7);
      manual_seed(9);
      CHECK(get_rng_state() == RandomState{.seed = 9});
    }
    RandomState elsewhere;
    std::thread([&] { elsewhere = get_rng_state(); }).join();
    CHECK(elsewhere == shared);
    CHECK(equal(rand({3}), second));
  }
  CHECK(get_rng_state() == shared);
}

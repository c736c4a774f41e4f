// Subscripts, assignment, `+=` and its kin, and borrowed buffers.
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/counting_backend.hpp"

#include <algorithm>
#include <array>
#include <map>

using namespace weft;

namespace {

using Tensors = std::vector<Tensor>;

Tensor grid() { return reshape(arange(6.0), {3, 2}); }
Tensor variable() { return ones({2}, {.requires_grad = true}); }

}  // namespace

TEST_CASE("a subscript takes a number, indices or a mask") {
  const Tensor x = grid();
  CHECK(equal(x[-1], tensor({4, 5})));
  CHECK(x[1][0].item<int>() == 2);
  CHECK(equal(x[tensor({-1, 0})], tensor({{4, 5}, {0, 1}})));
  CHECK(x[tensor({{0, 1, 2}})].shape() == Shape{1, 3, 2});
  CHECK(equal(x[tensor(1)], x[1]));
  CHECK(equal(x[tensor({true, false, true})], tensor({{0, 1}, {4, 5}})));
  CHECK(equal(transpose(x, 0, 1)[transpose(x > 2, 0, 1)], tensor({4, 3, 5})));
  CHECK(x[x > 9].shape() == Shape{0});
  CHECK(x[tensor(true)].shape() == Shape{1, 3, 2});
  CHECK(x[tensor(false)].shape() == Shape{0, 3, 2});

  CHECK_THROWS_WITH(x[3], mentions("operator[]") && mentions("[-3, 2]"));
  CHECK_THROWS_WITH(x[tensor({-4})], mentions("[-3, 2]") && mentions("got -4"));
  CHECK_THROWS_WITH(x[tensor({true, false})], mentions("[3, 2]") && mentions("[2]"));
  CHECK_THROWS_WITH(x[tensor({1.0})], mentions("float32"));
  CHECK_THROWS_WITH(x[0][0][0], mentions("0-d"));
}

TEST_CASE("subscripts have derivatives") {
  const Tensor x = to(grid(), DType::float64).requires_grad_();
  const auto parts = [](const Tensors& in) -> Tensor {
    return in[0][tensor({-1, 2})] * in[0][tensor({true, false, true})] * in[0][1];
  };
  CHECK(gradcheck(parts, {x}).failure == "");
  CHECK(gradgradcheck(parts, {x}).failure == "");
}

TEST_CASE("assigning to a view writes through it") {
  const Tensor x = grid();
  x[0] = x[2];
  x[1][1] = 7;
  select(x, 1, 0) = tensor({{-1, -2, -3}});
  CHECK(equal(x, tensor({{-1, 5}, {-2, 7}, {-3, 5}})));
  slice(x, 0, 1) = slice(x, 0, 0, 2);
  CHECK(equal(x, tensor({{-1, 5}, {-1, 5}, {-2, 7}})));
  CHECK_THROWS_WITH(x[0] = ones({3}), mentions("operator=") && mentions("[3]"));
  CHECK_THROWS_WITH(x[0] = variable(), mentions("never recorded"));
  CHECK_THROWS_WITH(variable()[0] = 1, mentions("operator="));
}

TEST_CASE("assigning to indices or a mask writes to their tensor") {
  test::CountingBackend backend;
  const Device device = GENERATE(false, true) ? Device(backend) : cpu_device();
  const Tensor x = to(grid(), device);
  const auto holds = [&](const Tensor& expected) { return equal(to(x, cpu_device()), expected); };
  x[x > 3] = 0;
  CHECK(holds(tensor({{0, 1}, {2, 3}, {0, 0}})));
  x[tensor({-1, 0})] = x[tensor({0, 1})];
  CHECK(holds(tensor({{2, 3}, {2, 3}, {0, 1}})));
  x[tensor({1, 1})] += 1;  // once, as in PyTorch
  CHECK(holds(tensor({{2, 3}, {3, 4}, {0, 1}})));
  transpose(x, 0, 1)[tensor({false, true})] = tensor({7, 8, 9});
  x[0][x[0] == 2] *= 3;
  x[x > 99] = 1;
  CHECK(holds(tensor({{6, 7}, {3, 8}, {0, 9}})));

  CHECK_THROWS_WITH(x[tensor({0, 3})] = 1, mentions("got 3"));
  CHECK_THROWS_WITH(x[tensor({0, 1})] = ones({3, 2}), mentions("[2, 2]"));
  CHECK_THROWS_WITH(x[tensor({0})] = variable(), mentions("never recorded"));
  CHECK_THROWS_WITH(x[tensor({0})] += to(variable(), device), mentions("never recorded"));
  CHECK(holds(tensor({{6, 7}, {3, 8}, {0, 9}})));
}

TEST_CASE("a write that nothing would see is refused") {
  const Tensor x = grid();
  const Tensor rows = tensor({0, 1});
  CHECK_THROWS_WITH((x + 1) = x, mentions("lost"));
  CHECK_THROWS_WITH(index_select(x, 0, rows) = 0, mentions("lost"));
  CHECK_THROWS_WITH(flatten(transpose(x, 0, 1))[0] = 0, mentions("lost"));
  CHECK_THROWS_WITH(x[rows][0] = 0, mentions("lost"));
  CHECK_THROWS_WITH(x[rows][rows] = 0, mentions("lost"));
  CHECK_THROWS_WITH(x[rows][0] += 1, mentions("lost"));
  CHECK_THROWS_WITH(variable().grad() = ones({2}), mentions("set_grad"));
}

TEST_CASE("variables, containers and algorithms assign handles and write nothing") {
  const Tensor x = grid();
  Tensor row = x[0];
  row = x[1];
  auto chosen = x[x > 3];
  chosen += 1;
  chosen = x[x > 1];
  chosen = row;
  CHECK(chosen.is_same(row));

  Tensors rows = unbind(x);
  std::ranges::sort(rows, std::greater{}, [](const Tensor& item) { return item[0].item<int>(); });
  rows.erase(rows.begin());
  rows.insert(rows.begin(), x[0]);
  std::swap(rows[0], rows[1]);
  std::ranges::fill(rows, x[2]);
  std::map<int, Tensor> named{{0, x[0]}};
  named[0] = x[1];
  std::optional<Tensor> maybe = x[0];
  maybe = x[1];
  std::tie(row, rows[0]) = std::pair(x[2], x[0]);
  row = {};
  CHECK(equal(x, grid()));
  STATIC_REQUIRE(std::copyable<Tensor> && std::is_nothrow_move_assignable_v<Tensor>);
}

TEST_CASE("compound assignment works in place where nothing is recorded") {
  const Tensor x = tensor({12, -7});
  Tensor alias = x;
  ((alias += 2) *= 3) -= tensor({1, 0});
  CHECK(equal(x, tensor({41, -15})));
  x %= 8;
  x[0] |= 6;
  x[1] ^= 3;
  x &= 6;
  CHECK(equal(x, tensor({6, 2})));
  CHECK_THROWS_WITH(alias /= 2, mentions("operator/=") && mentions("int64"));
  CHECK_THROWS_WITH(alias %= 0.5, mentions("operator%=") && mentions("int64"));
  CHECK_THROWS_WITH(alias += ones({2, 2}), mentions("[2, 2]"));
}

TEST_CASE("compound assignment that is recorded changes one variable") {
  Tensor w = variable();
  const Tensor start = zeros({2});
  Tensor total = clone(start);
  total += to(w, DType::float64) * 3;
  total *= w;
  CHECK(total.dtype() == DType::float32);
  sum(total).backward();
  CHECK(equal(w.grad(), tensor({6, 6})));

  CHECK_THROWS_WITH(total += ones({3, 2}), mentions("[3, 2]"));
  CHECK_THROWS_WITH(start += w, mentions("never recorded"));
  CHECK_THROWS_WITH(total[0] += 1, mentions("never recorded"));
  CHECK_THROWS_WITH(w -= w.grad(), mentions("NoGrad"));
  const NoGrad no_grad;
  w -= w.grad();
  CHECK((w.is_leaf() && w.requires_grad() && equal(w, tensor({-5, -5}))));
}

TEST_CASE("a strided buffer is viewed in place") {
  std::array<float, 6> buffer{1, 2, 3, 4, 5, 6};
  const Tensor x = borrow_strided(buffer.data(), {2, 2}, {1, 3});
  CHECK(equal(x, tensor({{1, 4}, {2, 5}})));
  x[1] = 0;
  borrow(buffer.data(), {1}) = 9;
  CHECK(buffer == std::array<float, 6>{9, 0, 3, 4, 0, 6});
  CHECK_THROWS_WITH(borrow_strided(buffer.data(), {2}, {-1}), mentions("negative"));
  CHECK_THROWS_WITH(borrow_strided(buffer.data(), {2}, {1, 1}), mentions("a stride for each"));
  CHECK_THROWS_WITH(borrow_strided(buffer.data(), {3}, {INT64_MAX}), mentions("within memory"));
}

TEST_CASE("no write reaches a const buffer") {
  static constexpr std::array<double, 2> buffer{1, 2};  // in memory that a write would fault on
  Tensor x = borrow(buffer.data(), {2});
  const auto is_const = mentions("const buffer");
  CHECK_THROWS_WITH(copy_(x, ones({2})), is_const);
  CHECK_THROWS_WITH(zero_(x.detach()), is_const);
  CHECK_THROWS_WITH(x += 1, is_const);
  CHECK_THROWS_WITH(x %= 1, is_const);
  CHECK_THROWS_WITH(x[0] = 1, is_const);
  CHECK_THROWS_WITH(x[x > 0] = 1, is_const);
  CHECK_THROWS_WITH(x.mutable_data<double>(), is_const);

  const Tensor w = ones_like(x, {.requires_grad = true});
  w.set_grad(x);
  relu(w).backward(x);
  CHECK(equal(w.grad(), tensor({2, 4})));
  x.requires_grad_();
  CHECK(gradcheck([&] { return x * x; }, {x}));  // which moves a copy
}

TEST_CASE("mutable_data counts as a change in place") {
  const Tensor x = grid();
  const Tensor loss = sum(x * variable());
  x[1].mutable_data<float>()[1] = 9;
  CHECK(x[1][1].item<int>() == 9);
  CHECK_THROWS_WITH(loss.backward(), mentions("changed in place"));
  CHECK_THROWS_WITH(x.mutable_data<double>(), mentions("mutable_data") && mentions("float32"));
}

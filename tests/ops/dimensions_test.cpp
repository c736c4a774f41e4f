// What the shape, indexing and diagonal ops give. The op table checks their derivatives and their dims.
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matrices.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/counting_backend.hpp"

#include <algorithm>
#include <cmath>
#include <random>

using namespace weft;

namespace {

Tensor numbered(const Shape& shape) { return reshape(arange(shape.numel()), shape); }

// How far from the first element each lies, in row-major order.
std::vector<std::int64_t> offsets_of(const Tensor& part_of_numbered) {
  return part_of_numbered.to_vector<std::int64_t>();
}

// Whether some strides give these offsets in this shape. One step along each dim shows the only candidates.
bool has_strides(const std::vector<std::int64_t>& offsets, const Shape& shape) {
  for (std::int64_t position = 0; position < std::ssize(offsets); ++position) {
    std::int64_t expected = offsets[0];
    std::int64_t step = 1;
    for (std::int64_t dim = shape.size() - 1; dim >= 0; step *= shape[dim--]) {
      if (shape[dim] > 1) expected += position / step % shape[dim] * (offsets[step] - offsets[0]);
    }
    if (offsets[position] != expected) return false;
  }
  return true;
}

}  // namespace

TEST_CASE("a dim out of range is refused with the range") {
  CHECK_THROWS_WITH(sum(zeros({1, 1, 1, 1}), -5),
                    "sum: dimension out of range (expected to be in range of [-4, 3], but got -5)");
}

TEST_CASE("ops that add a dim wrap against the result's rank") {
  const Tensor x = zeros({2, 3});
  CHECK(unsqueeze(x, -1).shape() == Shape{2, 3, 1});
  CHECK(stack({x, x, x, x}, -3).shape() == Shape{4, 2, 3});
  CHECK(diag_embed(x, {.dim1 = -3, .dim2 = -1}).shape() == Shape{3, 2, 3});
}

TEST_CASE("a 0-d tensor takes dims 0 and -1 where PyTorch does") {
  const Tensor x = tensor(2.0);
  const std::int64_t dim = GENERATE(0, -1);
  for (const Tensor& result :
       {sum(x, dim), cumsum(x, dim), squeeze(x, dim), transpose(x, dim, 0), flip(x, dim), max(x, dim).values,
        sort(x, {.dim = dim}).values, gather(x, dim, tensor(0))}) {
    CHECK(equal(result, x));
  }
  CHECK_THROWS_WITH(select(x, dim, 0), mentions("0-d"));
  CHECK_THROWS_WITH(x.size(dim), mentions("0-d"));
}

TEST_CASE("dims that are one after wrapping are refused, and no dims reduce nothing") {
  const Tensor x = numbered({2, 3});
  CHECK_THROWS_WITH(sum(x, {0, -2}), mentions("repeated"));
  CHECK_THROWS_WITH(diagonal(x, {.dim1 = 1, .dim2 = -1}), mentions("repeated"));
  CHECK(equal(sum(x, {}), x));
  CHECK(equal(amax(x, {}), x));
  CHECK(equal(prod(x, {}), x));
}

TEST_CASE("diagonals") {
  const Tensor x = numbered({3, 5});
  CHECK(equal(diag_embed(tensor({1, 2}), {.offset = 1, .dim1 = 0, .dim2 = -1}),
              tensor({{0, 1, 0}, {0, 0, 2}, {0, 0, 0}})));
  CHECK(equal(diag_embed(tensor({1}), {.offset = 1, .dim1 = 1, .dim2 = 0}), tensor({{0, 0}, {1, 0}})));
  CHECK(equal(diagonal(x, {.offset = 3}), tensor({3, 9})));
  CHECK(equal(diagonal(x, {.offset = -1}), tensor({5, 11})));
  CHECK(equal(diagonal(numbered({2, 2, 2}), {.dim1 = 0, .dim2 = 2}), tensor({{0, 5}, {2, 7}})));
  for (const std::int64_t offset : {INT64_MIN, std::int64_t{-3}, std::int64_t{5}, INT64_MAX}) {
    CHECK(diagonal(x, {.offset = offset}).shape() == Shape{0});
  }
  CHECK(equal(diag(tensor({1, 2})), tensor({{1, 0}, {0, 2}})));
  CHECK(trace(x).item<int>() == 18);
  CHECK(equal(tril(numbered({2, 3}) + 1), tensor({{1, 0, 0}, {4, 5, 0}})));
  CHECK(equal(triu(numbered({2, 3}) + 1, 1), tensor({{0, 2, 3}, {0, 0, 6}})));
  CHECK(equal(outer(tensor({1, 2}), tensor({3, 4})), tensor({{3, 4}, {6, 8}})));
  CHECK_THROWS_WITH(diagonal(arange(3)), mentions("at least 2 dimensions"));
  CHECK_THROWS_WITH(diag(zeros({2, 2, 2})), mentions("a vector or a matrix"));

  fill_(diagonal(x), -1);
  CHECK_THROWS_WITH(zero_(diag(x)), mentions("copy"));
  CHECK(trace(x).item<int>() == -3);
}

TEST_CASE("an empty dim gives each op's identity, and max has none") {
  const Tensor x = zeros({2, 0});
  CHECK(equal(sum(x, 1), zeros({2})));
  CHECK(equal(prod(x, 1), ones({2})));
  CHECK(equal(norm(x, 2, 1), zeros({2})));
  CHECK(equal(logsumexp(x, 1), full({2}, -INFINITY)));
  CHECK(equal(all(x, 1), tensor({true, true})));
  CHECK(equal(any(x, 1), tensor({false, false})));
  CHECK(std::isnan(mean(x).item<float>()));
  CHECK(max(x, 0).values.shape() == Shape{0});
  CHECK_THROWS_WITH(max(x, 1), mentions("max: expected at least one element"));
}

TEST_CASE("bad shapes, mixed devices and undefined tensors are refused before any work") {
  test::CountingBackend backend;
  const TensorOptions there{.device = Device(backend)};
  const Tensor x = ones({2, 2}, there);
  backend.written = 0;
  CHECK_THROWS_WITH(zeros({2, -1}, there), mentions("negative"));
  CHECK_THROWS_WITH(zeros({INT64_MAX, 2}, there), mentions("overflows"));
  CHECK_THROWS_WITH(zeros({0, INT64_MAX, 2}, there), mentions("overflows"));
  CHECK_THROWS_WITH(reshape(x, {4, INT64_MAX, INT64_MAX}), mentions("overflows"));
  CHECK_THROWS_WITH(repeat(x, {INT32_MAX, INT32_MAX}), mentions("overflows"));
  CHECK_THROWS_WITH(select(x, 0, 2), mentions("[-2, 1]"));
  CHECK_THROWS_WITH(x + ones({2}), mentions("counting") && mentions("cpu"));
  CHECK_THROWS_WITH(cat({x, Tensor()}), mentions("cat") && mentions("undefined"));
  CHECK(backend.written == 0);
  CHECK_THROWS_WITH(pad(x, {1, INT64_MAX}), mentions("overflows"));
}

TEST_CASE("reshape is a view exactly where some strides allow one") {
  std::mt19937 generator(0);
  int views = 0;
  constexpr int trials = 500;
  for (int trial = 0; trial < trials; ++trial) {
    const Tensor base = numbered({4, 1, 6, 2});
    Tensor x = slice(base, generator() % 4, 0, 6, 1 + generator() % 2);
    if (generator() % 3 == 0) x = expand(x, {-1, 3, -1, -1});
    const std::int64_t dim = generator() % 4;
    x = transpose(x, dim, generator() % 4);

    Shape shape;
    std::int64_t rest = x.numel();
    while (shape.size() < 4) {
      const std::int64_t size = 1 + generator() % 6;
      if (rest % size != 0) continue;
      shape.push_back(size);
      rest /= size;
    }
    shape.push_back(rest);

    const Tensor result = reshape(x, shape);
    const bool is_view = result.strided_data<std::int64_t>() == x.strided_data<std::int64_t>();
    CAPTURE(x.shape(), x.strides(), shape);
    REQUIRE(offsets_of(result) == offsets_of(x));
    REQUIRE(is_view == has_strides(offsets_of(x), shape));
    views += is_view ? 1 : 0;
  }
  CHECK(views > trials / 10);
  CHECK(views < trials - trials / 10);
  CHECK_THROWS_WITH(view(transpose(numbered({2, 3}), 0, 1), {6}), mentions("use reshape"));
}

TEST_CASE("slices and pieces") {
  const Tensor x = arange(7);
  CHECK(equal(slice(x, 0, 1, -1, 2), tensor({1, 3, 5})));
  CHECK(equal(slice(x, 0, -2), tensor({5, 6})));
  CHECK(equal(slice(x, 0, INT64_MIN, INT64_MAX, INT64_MAX), tensor({0})));
  CHECK(equal(narrow(x, 0, -3, 2), tensor({4, 5})));
  CHECK(equal(split(x, 3).at(2), tensor({6})));
  CHECK(equal(split(x, {2, 5}).at(0), tensor({0, 1})));
  CHECK(chunk(arange(6), 4).size() == 3);
  CHECK(equal(unbind(numbered({2, 3}), 1).at(2), tensor({2, 5})));
  CHECK(equal(unfold(x, 0, 3, 2), tensor({{0, 1, 2}, {2, 3, 4}, {4, 5, 6}})));
  CHECK(permute(zeros({2, 3, 4}), {2, 0, 1}).shape() == Shape{4, 2, 3});
  CHECK(unflatten(zeros({2, 6}), 1, {-1, 2}).shape() == Shape{2, 3, 2});
}

TEST_CASE("joining and rearranging") {
  const Tensor x = numbered({2, 2});
  CHECK(equal(cat({x, tensor({{7}, {8}})}, 1), tensor({{0, 1, 7}, {2, 3, 8}})));
  CHECK(equal(stack({arange(2), arange(2, 4)}, 1), tensor({{0, 2}, {1, 3}})));
  CHECK(equal(repeat(arange(2), {2, 2}), tensor({{0, 1, 0, 1}, {0, 1, 0, 1}})));
  CHECK(equal(flip(x, 1), tensor({{1, 0}, {3, 2}})));
  CHECK(equal(roll(x, 1), tensor({{3, 0}, {1, 2}})));
  CHECK(equal(roll(arange(3), -4, 0), tensor({1, 2, 0})));
  CHECK(equal(pad(arange(3), {2, -1}, {.value = 9}), tensor({9, 9, 0, 1})));
  CHECK(equal(pad(arange(3), {2, 1}, {.mode = PadMode::reflect}), tensor({2, 1, 0, 1, 2, 1})));
  CHECK(equal(pad(arange(3), {2, 1}, {.mode = PadMode::replicate}), tensor({0, 0, 0, 1, 2, 2})));
  CHECK(equal(pad(arange(3), {2, 1}, {.mode = PadMode::circular}), tensor({1, 2, 0, 1, 2, 0})));

  for (const Tensor& copy : {cat({x}), repeat(x, {1, 1}), flip(x, {}), roll(x, 0), pad(x, {0, 0}), sum(x, {}),
                             prod(x, {}), amax(x, {})}) {
    zero_(copy);
  }
  CHECK(equal(x, numbered({2, 2})));
}

TEST_CASE("indexing") {
  const Tensor x = numbered({2, 3});
  CHECK(equal(gather(x, 1, tensor({{2, 2}, {0, 1}})), tensor({{2, 2}, {3, 4}})));
  CHECK(equal(scatter(x, 0, tensor({{1, 0}}), 9), tensor({{0, 9, 2}, {9, 4, 5}})));
  CHECK(equal(scatter_add(x, 1, tensor({{0, 0}}), tensor({{10, 20, 40}})), tensor({{30, 1, 2}, {3, 4, 5}})));
  CHECK(equal(index_select(x, 1, tensor({2, 0})), tensor({{2, 0}, {5, 3}})));
  CHECK(equal(index_add(x, 0, tensor({1, 1}), x, {.alpha = 2}), tensor({{0, 1, 2}, {9, 14, 19}})));
  CHECK(equal(masked_select(x, tensor({true, false, true})), tensor({0, 2, 3, 5})));
  CHECK(equal(embedding(tensor({{1}}), x), tensor({{{3, 4, 5}}})));
}

TEST_CASE("an embedding's padding row gets no gradient from it") {
  const bool create_graph = GENERATE(false, true);
  const Tensor weight = ones({3, 1}, {.requires_grad = true});
  const Tensor rows = embedding(tensor({0, 2, 0}), weight, {.padding_idx = -1});
  const Tensor loss = sum(rows * tensor({{1.0}, {NAN}, {2.0}})) + sum(weight);
  CHECK(equal(grad(loss, {weight}, {.create_graph = create_graph})[0], tensor({{4}, {1}, {1}})));
}

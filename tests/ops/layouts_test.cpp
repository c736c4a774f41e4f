// The strided iteration, reductions, sorting and indexing, against plain loops, in every layout.
#include <weft/weft.hpp>

#include "ops/kernels/formulas/philox.hpp"
#include "tests/support/counting_backend.hpp"
#include "tests/support/cpu_target.hpp"
#include "tests/support/sequences.hpp"

#include <numeric>

using namespace weft;
using namespace weft::test;

namespace {

constexpr std::array dtypes{DType::float32, DType::float64, DType::int64, DType::boolean};

// Around the sizes of vectors, patches and strips, and enough for several threads.
Shape awkward_shape(int round) {
  static const std::vector<Shape> shapes{{3, 5},      {70, 131},   {4099, 2},   {2, 4099},     {1100, 33},
                                         {9, 40, 11}, {300, 2, 3}, {2, 3, 300}, {4, 3, 17, 9}, {140'001}};
  return shapes[round % shapes.size()];
}

// Small whole numbers, with the dims in any order in memory, and some of them spaced out or broadcast.
Tensor in_any_layout(const Shape& shape, DType dtype) {
  const bool is_plain = between(0, 2) == 0;
  std::vector<std::int64_t> order = randperm(shape.size()).to_vector<std::int64_t>();
  if (is_plain) std::ranges::sort(order);
  Shape stored;
  Dims back(shape);
  for (const std::int64_t dim : order) {
    back[dim] = stored.size();
    const std::int64_t choice = is_plain ? 2 : between(0, 5);
    stored.push_back(choice == 0 ? 1 : shape[dim] * (choice == 1 ? 2 : 1));
  }
  Tensor x = permute(to(randint(-2, 3, stored), dtype), back);
  for (std::int64_t dim = 0; dim < shape.size(); ++dim) {
    if (x.size(dim) > shape[dim])
      x = between(0, 1) == 0 ? narrow(x, dim, 1, shape[dim]) : slice(x, dim, 0, x.size(dim), 2);
  }
  return expand(x, shape);
}

// Reads by the strides, so that no kernel is involved.
std::vector<double> values_of(const Tensor& x) {
  const detail::View& view = x.impl().view;
  std::vector<double> values(x.numel());
  const std::vector<std::int64_t> sizes(view.shape.begin(), view.shape.end());
  const std::int64_t* size = sizes.data();
  const std::int64_t* stride = view.strides.begin();
  detail::with_type(view.dtype, [&]<class T>(T) {
    for (std::int64_t i = 0, rank = x.dim(); double& value : values) {
      std::int64_t offset = 0;
      for (std::int64_t dim = rank - 1, rest = i++; dim >= 0; rest /= size[dim--])
        offset += rest % size[dim] * stride[dim];
      value = static_cast<double>(static_cast<const T*>(view.data)[offset]);
    }
  });
  return values;
}

// A function of each line along a dim, with that dim moved last.
template <class Function>
std::vector<double> of_each_line(const Tensor& x, std::int64_t dim, const Function& function) {
  const std::vector<double> values = values_of(transpose(x, dim, -1));
  std::vector<double> results;
  for (auto line = values.begin(); line != values.end(); line += x.size(dim)) {
    function(std::span(line, x.size(dim)), results);
  }
  return results;
}

bool matches(const Tensor& result, std::int64_t dim, const std::vector<double>& expected) {
  return values_of(transpose(result, dim, -1)) == expected;
}

using Line = std::span<const double>;
using Results = std::vector<double>;

}  // namespace

TEST_CASE("element-wise ops and copies are right in any layout") {
  require_cpu_target();
  manual_seed(1);
  for (int round = 0; round < 40; ++round) {
    set_num_threads(round % 3 + 1);
    const Shape shape = awkward_shape(round);
    const Tensor a = in_any_layout(shape, dtypes[round / 10]);
    const Tensor b = in_any_layout(shape, dtypes[between(0, 1) * between(round / 10, 3)]);
    CAPTURE(round, shape, a.strides(), b.strides());
    const std::vector<double> left = values_of(a);
    const std::vector<double> right = values_of(b);
    std::vector<double> products(left.size());
    std::vector<double> less(left.size());
    std::ranges::transform(left, right, products.begin(), std::multiplies());
    std::ranges::transform(left, right, less.begin(), std::less());
    CHECK((values_of(a * b) == products));
    CHECK((values_of(a < b) == less));

    const Tensor target = transpose(clone(transpose(zeros_like(a), 0, -1)), 0, -1);
    copy_(target, a);
    CHECK((values_of(target) == left));
    Dims every_dim;
    while (every_dim.size() < a.dim()) every_dim.push_back(every_dim.size());
    CHECK(std::ranges::equal(values_of(flip(a, every_dim)), std::vector(left.rbegin(), left.rend())));
  }
}

TEST_CASE("a number for each row, or one for all, meets rows of any width") {
  require_cpu_target();
  manual_seed(2);
  const DType dtype = GENERATE(DType::float32, DType::float64, DType::int64);
  const Shape shape = GENERATE(Shape{1, 19}, Shape{7, 16}, Shape{7, 37}, Shape{3, 5, 21}, Shape{9, 4099});
  CAPTURE(dtype, shape);
  Shape column = shape;
  column.back() = 1;
  const Tensor x = to(randint(-9, 9, shape), dtype);
  const Tensor low = to(randint(-9, 0, column), dtype);

  std::vector<double> expected = values_of(x);
  const std::vector<double> lows = values_of(expand(low, shape));
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = std::clamp(expected[i], lows[i], 4.0);
  CHECK((values_of(clamp(x, low, 4)) == expected));
  CHECK((values_of(minimum(4, maximum(low, x))) == expected));
}

TEST_CASE("reductions are right along any dim of any layout") {
  require_cpu_target();
  manual_seed(2);
  for (int round = 0; round < 60; ++round) {
    set_num_threads(round % 3 + 1);
    const Tensor x = in_any_layout(awkward_shape(round), dtypes[round / 10 % 4]);
    const std::int64_t dim = between(0, x.dim() - 1);
    CAPTURE(round, x.shape(), x.strides(), dim);
    constexpr ReduceOptions keep{.keepdim = true};
    const Results sums = of_each_line(x, dim, [](Line line, Results& out) {
      out.push_back(std::accumulate(line.begin(), line.end(), 0.0));
    });
    CHECK(matches(sum(x, dim, keep), dim, sums));
    CHECK(sum(x).item<double>() == std::accumulate(sums.begin(), sums.end(), 0.0));
    CHECK(matches(amin(x, dim, keep), dim, of_each_line(x, dim, [](Line line, Results& out) {
                    out.push_back(std::ranges::min(line));
                  })));
    CHECK(matches(argmax(x, dim, keep), dim, of_each_line(x, dim, [](Line line, Results& out) {
                    out.push_back(static_cast<double>(std::ranges::max_element(line) - line.begin()));
                  })));
    CHECK(equal(narrow(cumsum(x, dim), dim, -1, 1), sum(x, dim, keep)));
    const Tensor negatives = to(sum(x < 0, dim), DType::float64);
    CHECK(equal(prod(where(x < 0, -1.0, 1.0), dim), where(floor(negatives / 2) * 2 == negatives, 1.0, -1.0)));
  }
}

TEST_CASE("a NaN wins an extreme wherever it stands") {
  require_cpu_target();
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const std::int64_t side : {3, 9, 75}) {
      const Tensor x = masked_fill(randn({side, side}, {.dtype = dtype}), eye(side) == 1, NAN);
      for (const std::int64_t dim : {0, 1}) {
        CHECK(all(logical_and(isnan(amax(x, dim)), isnan(amin(x, dim)))).item<bool>());
        CHECK(equal(argmax(x, dim), arange(side)));
        CHECK(equal(argmin(x, dim), arange(side)));
      }
    }
  }
}

TEST_CASE("sort and topk give a stable sort's order") {
  manual_seed(3);
  for (int round = 0; round < 24; ++round) {
    const std::int64_t size = std::array{7, 40, 3000}[round % 3];
    const bool descending = between(0, 1) == 1;
    Tensor x =
        round % 2 == 0 ? randn({size, 2}) * exp(10 * randn({size, 2})) : randint(-9, 9, {size, 2}) * 0.5;
    x = masked_fill(masked_fill(x, rand({size, 2}) < 0.05, NAN), rand({size, 2}) < 0.05, -0.0);
    if (round % 4 == 3) x = randint(-(1LL << 52), 1LL << 52, {size, 2});
    const Results order = of_each_line(x, 0, [&](Line line, Results& out) {
      std::vector<int> positions(line.size());
      std::iota(positions.begin(), positions.end(), 0);
      std::ranges::stable_sort(positions, [&](int i, int j) {
        if (descending) std::swap(i, j);
        return line[i] < line[j] || (std::isnan(line[j]) && !std::isnan(line[i]));
      });
      out.insert(out.end(), positions.begin(), positions.end());
    });
    CAPTURE(round);
    const Tensor sorted = sort(x, {.dim = 0, .descending = descending}).indices;
    CHECK(matches(sorted, 0, order));
    for (const std::int64_t k : {std::int64_t{1}, std::int64_t{5}, size / 5, size - 1}) {
      CHECK(equal(topk(x, k, {.dim = 0, .largest = descending}).indices, narrow(sorted, 0, 0, k)));
    }
  }
}

TEST_CASE("topk is the start of the sorted order, for every k") {
  manual_seed(5);
  for (const std::int64_t size : {40, 100, 1000}) {
    const Tensor x = randn({20, size});
    const Tensor sorted = sort(x, {.descending = true}).indices;
    for (std::int64_t k = 1; k <= size; k += 1 + k / 8) {
      CAPTURE(size, k);
      CHECK(equal(topk(x, k).indices, narrow(sorted, 1, 0, k)));
    }
  }
}

TEST_CASE("indexing is right in any layout") {
  manual_seed(4);
  for (int round = 0; round < 20; ++round) {
    set_num_threads(round % 3 + 1);
    const Tensor x = in_any_layout(awkward_shape(round), dtypes[round % 3]);
    const std::int64_t dim = between(0, x.dim() - 1);
    CAPTURE(round, x.shape(), x.strides(), dim);
    const Tensor backwards = arange(x.size(dim) - 1, -1, -1);
    Tensor index = backwards;
    while (index.dim() < x.dim() - dim) index = unsqueeze(index, -1);
    index = expand(index, x.shape());
    if (round % 2 == 0) index = contiguous(index);
    const Tensor flipped = flip(x, dim);
    CHECK(equal(index_select(x, dim, backwards), flipped));
    CHECK(equal(gather(x, dim, index), flipped));
    CHECK(equal(scatter(x, dim, index, x), flipped));
    CHECK(equal(index_add(x, dim, backwards, x), x + flipped));
    CHECK(equal(narrow(scatter_add(zeros_like(x), dim, index * 0, x), dim, 0, 1),
                sum(x, dim, {.keepdim = true})));
  }
}

TEST_CASE("indexing a view costs as much as the result") {
  static CountingBackend backend;
  const TensorOptions options{.device = Device(backend)};
  const Tensor windows = unfold(arange(100'000, options), 0, 96, 1);
  const Tensor turned = permute(reshape(arange(120'000, options), {20, 30, 40, 5}), {2, 0, 3, 1});
  const Tensor rows = arange(0, 6400, 100, options);
  const Tensor corner = ones({2, 1, 2, 1}, {.dtype = DType::int64, .device = options.device});
  backend.written = 0;
  const Tensor chosen = index_select(windows, 0, rows);
  const Tensor looked_up = embedding(rows, to(windows, windows.dtype()));
  const Tensor few = gather(turned, 1, corner);
  CHECK(backend.written == 2 * 64 * 96 + 4);
  CHECK(equal(chosen, unsqueeze(rows, 1) + arange(96, options)));
  CHECK(equal(looked_up, chosen));
  CHECK(few.to_vector<int>() == std::vector{6000, 6001, 6005, 6006});
}

TEST_CASE("reductions copy neither booleans nor views, and fold what is broadcast once") {
  static CountingBackend backend;
  const TensorOptions options{.device = Device(backend)};
  const Tensor flags = ones({300, 200}, {.dtype = DType::boolean, .device = options.device});
  const Tensor turned = transpose(ones({30, 40, 50}, options), 0, 1);
  const Tensor huge = expand(reshape(arange(6.0, options), {2, 1, 3, 1}), {2, 1 << 20, 3, 1 << 20});
  const Tensor many_flags = expand(narrow(flatten(flags), 0, 0, 1), {1LL << 31});
  backend.written = 0;
  CHECK(sum(flags).item<int>() == 60'000);
  CHECK(sum(many_flags).item<std::int64_t>() == 1LL << 31);
  CHECK(sum(turned).item<int>() == 60'000);
  CHECK(sum(huge).item<double>() == 15 * 0x1p40);
  CHECK(mean(huge).item<double>() == 2.5);
  CHECK(amax(huge, {0, 1, 3}).to_vector<int>() == std::vector{3, 4, 5});
  CHECK(backend.written < 100);
}

TEST_CASE("random numbers are the scalar formulas', whatever the thread count") {
  require_cpu_target();
  set_num_threads(GENERATE(1, 3));
  constexpr std::int64_t count = 4001;
  const RandomState state{.seed = 0x1234'5678'9abc, .stream = 7};
  auto drawn = [&](Tensor (*draw)(const Shape&, const TensorOptions&), DType dtype) {
    set_rng_state(state);
    return draw({count}, {.dtype = dtype}).to_vector<double>();
  };
  const Results singles = drawn(rand, DType::float32);
  const Results doubles = drawn(rand, DType::float64);
  const Results normals = drawn(randn, DType::float64);
  const Results rounded = drawn(randn, DType::float32);
  set_rng_state(state);
  const auto integers = randint(1000, {count}).to_vector<std::int64_t>();
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    namespace philox = detail::philox;
    const bool is_right = singles[i] == philox::uniform<float>(state, i) &&
                          doubles[i] == philox::uniform<double>(state, i) &&
                          integers[i] == philox::integer(state, i, 1000) &&
                          std::abs(normals[i] - philox::normal(state, i)) < 1e-14 &&
                          rounded[i] == static_cast<float>(normals[i]);
    wrong += is_right ? 0 : 1;
  }
  CHECK(wrong == 0);
}

// The op table has small tensors. These sizes cross warps, blocks, tiles and the emulator's largest grid.
#include <weft/attention.hpp>
#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/cross_entropy.hpp>
#include <weft/dropout.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/matmul.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/cuda/against_cpu.hpp"

#include <cmath>

using namespace weft;
using namespace weft::test;

TEST_CASE("element-wise kernels follow any strides and dtypes", "[short]") {
  check_against_cpu([](const Site& site) -> Tensors {
    const Tensor a = site.random({7, 33, 41});
    const Tensor b = site.random({41, 1, 7});
    const Tensor numbers = site.integers(9, {33, 1});
    const Tensor mixed = permute(b, {2, 1, 0}) * a + numbers;
    return {mixed,
            gelu(slice(a, 2, 1, 40, 3)),
            where(numbers > 4, numbers, -numbers),
            to(a * 3, DType::int64),
            to(numbers, DType::boolean),
            to(a > 0, site.dtype),
            arange(9000, {.device = site.device})};
  });
}

TEST_CASE("random numbers are the CPU's", "[short]") {
  check_against_cpu([](const Site& site) -> Tensors {
    const TensorOptions options{.dtype = site.dtype, .device = site.device};
    return {rand({9001}, options), randn({9001}, options), site.integers(1000, {9001}),
            dropout(ones({9001}, options), 0.3), randperm(700, {.device = site.device})};
  });
}

TEST_CASE("reductions and scans along lines of every kind", "[short][reductions]") {
  const Shape shape = GENERATE(Shape{1, 40000, 1}, Shape{70, 130, 1}, Shape{1, 1100, 37}, Shape{900, 3, 11});
  CAPTURE(shape);
  check_against_cpu([&](const Site& site) -> Tensors {
    const Tensor x = rand(shape, {.dtype = site.dtype, .device = site.device});
    const Tensor ties = site.integers(50, shape);
    return {sum(x, 1),         cumsum(x, 1),
            amin(x, 1),        argmax(x, 1),
            sum(ties, 1),      cumsum(ties, 1),
            argmax(ties, 1),   argmin(ties, 1),
            any(ties == 0, 1), prod(where(ties == 0, -1, 1), 1)};
  });
}

TEST_CASE("column sums, in one piece and in several", "[short][columns]") {
  const Shape shape = GENERATE(Shape{0, 9}, Shape{37, 1100}, Shape{333, 45}, Shape{2500, 9});
  CAPTURE(shape);
  check_against_cpu([&](const Site& site) -> Tensors {
    const Tensor x = rand(shape, {.dtype = site.dtype, .device = site.device});
    return {sum(x, 0), sum(x * x, 0)};
  });
}

TEST_CASE("sorting is stable, and NaN is the largest", "[short]") {
  const Shape shape = GENERATE(Shape{2, 8, 3}, Shape{3, 64, 1}, Shape{1, 65, 2}, Shape{1, 700, 1});
  const bool descending = GENERATE(false, true);
  CAPTURE(shape, descending);
  check_against_cpu([&](const Site& site) -> Tensors {
    const Tensor ties = site.integers(20, shape);
    const Tensor x = masked_fill(to(ties, site.dtype), ties == 7, NAN);
    const SortOptions options{.dim = 1, .descending = descending};
    return {sort(x, options).indices,
            sort(ties, options).values,
            sort(ties > 9, options).values,
            topk(x, 5, {.dim = 1, .largest = descending}).indices,
            argmax(x, 1),
            argmin(x, 1),
            amin(x, 1)};
  });
}

TEST_CASE("indexing, with many additions to one place", "[short]") {
  check_against_cpu([](const Site& site) {
    const Tensor table = site.random({11, 37});
    Tensors results = with_gradients({embedding(site.integers(11, {300}), table)}, {table});
    const Tensor index = site.integers(5, {40, 9});
    results.push_back(scatter_add(site.integers(9, {5, 9}), 0, index, site.integers(9, {40, 9})));
    results.push_back(scatter(site.integers(9, {50, 9}) > 6, 0, index, true));
    return results;
  });
}

TEST_CASE("products of transposed, strided, broadcast and empty matrices", "[short][products]") {
  const std::int64_t rows = GENERATE(1, 5);
  const std::int64_t depth = GENERATE(0, 1, 6, 7);  // the emulated cuBLASLt declines 7
  const std::int64_t columns = GENERATE(1, 3);
  CAPTURE(rows, depth, columns);
  check_against_cpu([&](const Site& site) {
    const Tensor a = site.random({2, rows, depth + 2});
    const Tensor b = site.random({2, columns, depth});
    const Tensor bias = site.random({columns});
    const Tensor left = narrow(a, 2, 1, depth);
    return with_gradients({matmul(left, transpose(b, 1, 2)), linear(left, select(b, 0, 1), bias),
                           matmul(b, transpose(select(left, 0, 0), 0, 1))},
                          {a, b, bias});
  });
}

TEST_CASE("a linear layer whose bias starts anywhere in a longer vector", "[short][products]") {
  const std::int64_t start = GENERATE(0, 1, 2, 3, 4);
  check_against_cpu([&](const Site& site) {
    const Tensor x = site.random({4, 8});
    const Tensor weight = site.random({8, 8});
    const Tensor biases = site.random({12});
    const Tensor bias = narrow(biases, 0, start, 8);
    return with_gradients({linear(x, weight, bias), fused_linear(x, weight, bias, {.residual = x})},
                          {x, weight, biases});
  });
}

TEST_CASE("a linear layer with each activation, dropout and a residual", "[short][columns]") {
  const std::int64_t depth = GENERATE(5, 7);
  check_against_cpu([&](const Site& site) {
    const Tensor x = site.random({3, 45, depth});
    const Tensor weight = site.random({37, depth});
    const Tensor bias = site.random({37});
    const Tensor residual = site.random({3, 45, 37});
    return with_gradients({fused_linear(x, weight, bias, {.residual = residual}),
                           fused_linear(x, weight, {}, {.dropout_p = 0.3, .residual = residual}),
                           fused_linear(x, weight, bias, {.activation = Activation::relu, .dropout_p = 0.3}),
                           fused_linear(x, weight, bias, {.activation = Activation::gelu}),
                           fused_linear(x, weight, bias, {Activation::gelu_tanh, 0.3, residual}),
                           fused_linear(x, weight, {}, {.activation = Activation::silu})},
                          {x, weight, bias, residual});
  });
}

TEST_CASE("softmax, norms and cross-entropy", "[short][rows]") {
  const Shape shape = GENERATE(Shape{70, 17}, Shape{3, 300}, Shape{2, 1500}, Shape{600, 3});
  CAPTURE(shape);
  check_against_cpu([&](const Site& site) {
    const std::int64_t width = shape[1];
    const Tensor x = site.random(shape);
    const Tensor weight = site.random({width});
    const Tensor bias = site.random({width});
    const Tensor targets = site.integers(width, {shape[0]});
    const Tensor class_weights = abs(weight.detach());
    return with_gradients(
        {softmax(x, 1), log_softmax(x, 1), layer_norm(x, {width}, {.weight = weight, .bias = bias}),
         layer_norm(x, {width}, {.bias = bias}), rms_norm(x, {width}, {.weight = weight}),
         rms_norm(x, {width}), cross_entropy(x, targets, {.ignore_index = 1}),
         cross_entropy(x, targets, {.weight = class_weights, .reduction = Reduction::none}),
         cross_entropy(x, targets,
                       {.weight = class_weights, .reduction = Reduction::sum, .label_smoothing = 0.1})},
        {x, weight, bias});
  });
}

TEST_CASE("cross-entropy with every target ignored", "[short]") {
  check_against_cpu([](const Site& site) {
    const Tensor x = site.random({4, 3});
    return with_gradients({cross_entropy(x, site.integers(1, {4}), {.ignore_index = 0})}, {x});
  });
}

TEST_CASE("attention over unequal and empty sequences", "[short][attention]") {
  const bool causal = GENERATE(false, true);
  const double dropout = GENERATE(0.0, 0.25);
  CAPTURE(causal, dropout);
  check_against_cpu([&](const Site& site) {
    const PackedSequence query(site.random({111, 2, 35}), {70, 0, 3, 33, 5});
    const PackedSequence key(site.random({113, 2, 35}), {40, 4, 68, 1, 0});
    const PackedSequence value = key.with_data(site.random({113, 2, 41}));
    const AttentionOptions options{.dropout_p = dropout, .is_causal = causal};
    return with_gradients({scaled_dot_product_attention(query, key, value, options).data()},
                          {query.data(), key.data(), value.data()});
  });
}

TEST_CASE("attention with a learned bias that hides whole rows and tiles", "[short][attention]") {
  check_against_cpu([](const Site& site) {
    const Tensor query = site.random({6, 3, 34, 4});
    const Tensor key = site.random({6, 3, 37, 4});
    const Tensor bias = site.random({34, 37});
    const Tensor rows = unsqueeze(arange(34, {.device = site.device}), 1);
    const Tensor hidden = arange(37, {.device = site.device}) < 2 * rows;
    const AttentionMask mask = AttentionMask::from_bias(masked_fill(bias, hidden, -INFINITY));
    return with_gradients({scaled_dot_product_attention(query, key, key, {.attn_mask = mask})},
                          {query, key, bias});
  });
}

TEST_CASE("an index out of range touches nothing, and is reported once at the next wait", "[short]") {
  const Device gpu = cuda_device();
  const std::int64_t bad = GENERATE(as<std::int64_t>{}, -1, 3, std::int64_t{1} << 40);
  const Tensor index = from_vector(std::vector<std::int64_t>{0, bad}, {2}, {.device = gpu});
  const Tensor table = ones({3, 3}, {.device = gpu, .requires_grad = true});
  const std::string expected = "in [0, 3), but got " + std::to_string(bad);

  const Tensor rows = index_select(table, 0, index);
  CHECK_THROWS_WITH(rows.to_vector<float>(), mentions("index out of range") && mentions(expected));
  CHECK(sum(rows).item<float>() == 3);

  const Tensor added = index_add(table, 0, index, ones({2, 3}, {.device = gpu}));
  CHECK_THROWS_WITH(gpu.synchronize(), mentions(expected));
  CHECK(sum(added).item<float>() == 12);

  cross_entropy(rows.detach().requires_grad_(), index).backward();
  CHECK_THROWS_WITH(gpu.synchronize(), mentions("target out of range") && mentions(expected));
  CHECK_NOTHROW(gpu.synchronize());
}

TEST_CASE("running out of memory is refused, and the device works on") {
  const Device gpu = cuda_device();
  CHECK_THROWS_WITH(zeros({std::int64_t{1} << 42}, {.device = gpu}), mentions("out of memory"));
  CHECK(sum(ones({5}, {.device = gpu})).item<float>() == 5);
}

TEST_CASE("devices are named, and do not mix") {
  const Device gpu = cuda_device();
  CHECK(to_string(gpu) == "cuda:0");
  CHECK(cuda_device(0) == gpu);
  CHECK_THROWS_WITH(cuda_device(-1), mentions("device index"));
  CHECK_THROWS_WITH(cuda_device(cuda_device_count()), mentions("device index"));
  CHECK_THROWS_WITH(ones({2}) + ones({2}, {.device = gpu}), mentions("cpu") && mentions("cuda:0"));
}

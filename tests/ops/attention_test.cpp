#include <weft/attention.hpp>
#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/gradcheck.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;

// The result, then the gradients of a fixed weighting of it.
Tensors with_gradients(const Tensor& result, const Tensors& inputs) {
  const Tensor weighting = sin(reshape(arange(result.numel(), {.dtype = result.dtype()}), result.shape()));
  Tensors all = grad(result, inputs, {.grad_outputs = {weighting}});
  all.insert(all.begin(), result);
  return all;
}

void check_all_close(const Tensors& a, const Tensors& b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    CAPTURE(i);
    CHECK(all(isfinite(a[i])).item<bool>());
    CHECK(distance(a[i], b[i]) < rounding(a[i].dtype()));
  }
}

void check_against_twin(const std::function<Tensor()>& function, const Tensors& inputs) {
  const RandomState start = get_rng_state();
  const Tensors fused = with_gradients(function(), inputs);
  set_rng_state(start);
  const detail::PlainTwins plain;
  check_all_close(fused, with_gradients(function(), inputs));
}

}  // namespace

static_assert(!std::is_convertible_v<Tensor, PaddingMask>);
static_assert(!std::is_constructible_v<AttentionMask, Tensor>);

TEST_CASE("a padding mask is boolean or additive") {
  CHECK(PaddingMask(tensor({{false, true}, {false, false}})).lengths() == Lengths{1, 2});
  CHECK(PaddingMask(tensor({{0.0, -INFINITY}, {-2.0, 1.0}})).lengths() == Lengths{1, 2});
  CHECK(PaddingMask(zeros({2, 3})).lengths() == Lengths{3, 3});
  CHECK(PaddingMask::from_visible(tensor({{1.0, 0.0}, {1.0, 1.0}})).lengths() == Lengths{1, 2});
  CHECK(PaddingMask::from_visible(tensor({true, false, true})).lengths() == Lengths{2});

  CHECK_THROWS_WITH(
      PaddingMask(tensor({{0, 1}})),
      mentions("only bool and floating types of key_padding_mask are supported") && mentions("from_visible"));
  CHECK_THROWS_WITH(PaddingMask(tensor({{0.0, 1.0}})), mentions("only 0s and 1s"));
  CHECK_THROWS_WITH(PaddingMask(ones({1, 2})), mentions("only 0s and 1s"));
  CHECK_THROWS_WITH(PaddingMask(tensor({{0.0, NAN}})), mentions("NaN or +inf"));
  CHECK_THROWS_WITH(PaddingMask(tensor({{0.0, INFINITY}})), mentions("NaN or +inf"));
  CHECK_THROWS_WITH(PaddingMask(zeros({1, 2, 3})), mentions("[1, 2, 3]"));
  CHECK_THROWS_WITH(PaddingMask::from_visible(tensor({{1, 2}})), mentions("0s and 1s"));
  CHECK_THROWS_WITH(PaddingMask::from_lengths({1, 4}, 3), mentions("got 4 for sequence 1"));
}

TEST_CASE("an attention mask says what its values mean") {
  const Tensor bias = tensor({{0.0, -INFINITY}});
  CHECK(equal(AttentionMask::from_hidden(tensor({{false, true}})).bias(), bias));
  CHECK(equal(AttentionMask::from_visible(tensor({{1, 0}})).bias(), bias));
  CHECK_THROWS_WITH(AttentionMask::from_hidden(tensor({{0, 1}})),
                    mentions("types of attn_mask are supported"));
  CHECK_THROWS_WITH(AttentionMask::from_hidden(bias), mentions("from_bias"));
  CHECK_THROWS_WITH(AttentionMask::from_bias(tensor({{true}})), mentions("from_hidden"));
  CHECK(AttentionMask::from_bias(tensor({{0.0, 1.0}, {1.0, 0.0}})).defined());  // the distance |i - j|
  CHECK_THROWS_WITH(AttentionMask::from_bias(tensor({{NAN}})), mentions("NaN"));
  CHECK_THROWS_WITH(AttentionMask::from_bias(zeros({3})), mentions("[3]"));
}

TEST_CASE("attention is the softmax of scaled scores, with leading dims that broadcast") {
  manual_seed(1);
  const auto [queries, keys] = GENERATE(table<Shape, Shape>({{{3, 4}, {5, 4}},
                                                             {{2, 3, 4}, {2, 5, 4}},
                                                             {{2, 3, 3, 4}, {2, 3, 5, 4}},
                                                             {{2, 3, 3, 4}, {2, 1, 5, 4}},
                                                             {{2, 2, 3, 3, 4}, {5, 4}}}));
  Shape values = keys;
  values.back() = 6;
  const Tensors in{doubles(queries, true), doubles(keys, true), doubles(values, true), doubles({3, 5}, true)};
  const auto formula = [&](double scale) {
    return matmul(softmax(matmul(in[0], transpose(in[1], -1, -2)) * scale + in[3], -1), in[2]);
  };
  const AttentionMask mask = AttentionMask::from_bias(in[3]);
  check_all_close(with_gradients(scaled_dot_product_attention(in[0], in[1], in[2], {.attn_mask = mask}), in),
                  with_gradients(formula(0.5), in));
  CHECK(distance(scaled_dot_product_attention(in[0], in[1], in[2], {.attn_mask = mask, .scale = -0.3}),
                 formula(-0.3)) < 1e-10);
}

TEST_CASE("causality is aligned at the end, and combines with masks") {
  // Equal scores and one-hot values make the context the weights.
  const auto weights = [](std::int64_t queries, std::int64_t keys, const AttentionOptions& options) {
    return scaled_dot_product_attention(zeros({queries, 2}), zeros({keys, 2}), eye(keys), options);
  };
  CHECK(distance(weights(2, 5, {.is_causal = true}),
                 tensor({{0.25, 0.25, 0.25, 0.25, 0.0}, {0.2, 0.2, 0.2, 0.2, 0.2}})) < 1e-6);
  CHECK(distance(weights(3, 2, {.is_causal = true}), tensor({{0.0, 0.0}, {1.0, 0.0}, {0.5, 0.5}})) < 1e-6);
  const AttentionOptions all_three{.attn_mask = AttentionMask::from_visible(1 - eye(3)),
                                   .is_causal = true,
                                   .key_padding_mask = PaddingMask(tensor({false, true, false}))};
  CHECK(distance(weights(3, 3, all_three), tensor({{0, 0, 0}, {1, 0, 0}, {1, 0, 0}})) < 1e-6);
}

TEST_CASE("a mask of three dims goes by sequence, not by head") {
  const Tensor x = zeros({2, 2, 2, 2});
  const AttentionMask mask = AttentionMask::from_visible(tensor({{{1, 0}, {1, 0}}, {{0, 1}, {0, 1}}}));
  CHECK(equal(scaled_dot_product_attention(x, x, eye(2), {.attn_mask = mask}),
              expand(reshape(eye(2), {2, 1, 1, 2}), x.shape())));
}

TEST_CASE("inputs and masks of the wrong shape are refused") {
  const Tensor q = ones({2, 3, 4, 8});
  const Tensor k = ones({2, 3, 5, 8});
  for (const bool is_causal : {false, true}) {
    for (const Shape& shape : {Shape{5, 4}, Shape{1, 5}, Shape{6, 4, 5}, Shape{3, 4, 5}, Shape{2, 2, 4, 5}}) {
      const AttentionMask mask = AttentionMask::from_bias(zeros(shape));
      CHECK_THROWS_WITH(scaled_dot_product_attention(q, k, k, {.attn_mask = mask, .is_causal = is_causal}),
                        mentions("[2, 3, 4, 5]") && mentions("got " + to_string(shape)));
    }
  }
  CHECK_THROWS_WITH(scaled_dot_product_attention(q, k, k, {.key_padding_mask = PaddingMask(zeros({2, 4}))}),
                    mentions("[2, 5]") && mentions("[2, 4]"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(q, k, q), mentions("[2, 3, 5, 8]"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(q, to(k, DType::float64), k), mentions("float64"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(q, k, k, {.dropout_p = 2}), mentions("dropout_p"));

  const PackedSequence packed(ones({3, 2}), {1, 2});
  CHECK_THROWS_WITH(scaled_dot_product_attention(packed, packed, {packed.data(), {2, 1}}),
                    mentions("lengths"));
  CHECK_THROWS_WITH(scaled_dot_product_attention({packed.data(), {3}}, packed, packed),
                    mentions("sequences"));
  CHECK_THROWS_WITH(
      scaled_dot_product_attention(packed, packed, packed, {.key_padding_mask = PaddingMask(zeros({2, 2}))}),
      mentions("no padding"));
}

TEST_CASE("sizes of 0 give empty or zero results and gradients") {
  const auto [queries, keys] = GENERATE(table<Shape, Shape>({{{0, 2, 3, 4}, {0, 2, 5, 4}},
                                                             {{2, 0, 3, 4}, {2, 0, 5, 4}},
                                                             {{2, 2, 0, 4}, {2, 2, 5, 4}},
                                                             {{2, 2, 3, 4}, {2, 2, 0, 4}},
                                                             {{2, 2, 3, 0}, {2, 2, 5, 0}}}));
  CAPTURE(queries, keys);
  const Tensors in{doubles(queries, true), doubles(keys, true)};
  const auto attention = [&] { return scaled_dot_product_attention(in[0], in[1], in[1]); };
  check_all_close(with_gradients(attention(), in), {zeros(queries), zeros(queries), zeros(keys)});
  check_against_twin(attention, in);
}

TEST_CASE("garbage at padded positions reaches no real output and no gradient") {
  manual_seed(2);
  const double garbage = GENERATE(NAN, INFINITY, 1e30);
  const Tensor padding = tensor({{false, true, false, true}, {true, true, true, true}});
  const Tensor places = reshape(padding, {2, 1, 4, 1});
  const Tensor clean = randn({2, 2, 4, 3});
  const auto run = [&](double fill) {
    const Tensor x = masked_fill(clean, places, fill).requires_grad_();
    const Tensor y = scaled_dot_product_attention(x, x, x, {.key_padding_mask = PaddingMask(padding)});
    CHECK(equal(select(y, 0, 1), zeros({2, 4, 3})));
    return with_gradients(masked_fill(y, places, 0), {x});
  };
  check_all_close(run(garbage), run(0.5));
}

TEST_CASE("a NaN stays within its own sequence") {
  manual_seed(7);
  const PackedSequence clean = random_batch({3, 2, 5}, {2, 3});
  const Tensor places = reshape(logical_and(arange(10) >= 3, arange(10) < 5), {10, 1, 1});
  const auto run = [&](double fill) {
    const PackedSequence x = clean.with_data(masked_fill(clean.data(), places, fill).requires_grad_());
    Tensors results = with_gradients(scaled_dot_product_attention(x, x, x).data(), {x.data()});
    for (Tensor& result : results) result = masked_fill(result, places, 0);
    return results;
  };
  check_all_close(run(NAN), run(0.5));
}

TEST_CASE("a very low finite bias hides keys as -inf does, but leaves a row of only such keys uniform") {
  manual_seed(8);
  const double low = GENERATE(-1e9, std::numeric_limits<float>::lowest());
  const Tensor x = randn({4, 3}, {.requires_grad = true});
  const Tensor later = arange(4) >= unsqueeze(arange(4), 1);
  const auto attention = [&](double fill) {
    return scaled_dot_product_attention(x, x, x,
                                        {.attn_mask = AttentionMask::from_bias(where(later, fill, 0.0))});
  };
  check_all_close(with_gradients(slice(attention(low), 0, 1), {x}),
                  with_gradients(slice(attention(-INFINITY), 0, 1), {x}));
  CHECK(distance(select(attention(low), 0, 0), mean(x, 0)) < 1e-5);
  check_against_twin([&] { return attention(low); }, {x});
}

TEST_CASE("the fused kernel matches its twin on random batches") {
  manual_seed(3);
  for (int round = 0; round < 48; ++round) {
    const DType dtype = round % 2 == 0 ? DType::float32 : DType::float64;
    const std::int64_t count = between(1, 4);
    const std::int64_t longest = round < 40 ? 20 : 150;
    const std::int64_t key_heads = between(1, 2);
    const std::int64_t heads = key_heads * between(1, 2);
    const std::int64_t width = between(1, 37);
    const SequenceLayout queries(random_lengths(count, 0, round % 5 == 0 ? 1 : longest));
    const SequenceLayout keys =
        between(0, 1) == 0 ? queries : SequenceLayout(random_lengths(count, 0, longest));
    const auto leaf = [&](const Shape& shape) {
      return randn(shape, {.dtype = dtype, .requires_grad = true});
    };
    Tensors in{leaf({queries.tokens(), heads, width}), leaf({keys.tokens(), key_heads, width}),
               leaf({keys.tokens(), key_heads, between(1, 37)})};

    AttentionOptions options{
        .dropout_p = between(0, 1) * 0.3, .is_causal = between(0, 1) == 1, .enable_gqa = true};
    if (between(0, 2) == 0) options.window = between(1, longest / 2);
    if (between(0, 1) == 1) {
      const Shape shape{between(0, 1) == 0 ? 1 : count, between(0, 1) == 0 ? 1 : heads, queries.max_length(),
                        keys.max_length()};
      in.push_back(
          masked_fill(randn(shape, {.dtype = dtype}), rand(shape) < 0.5, -INFINITY).requires_grad_());
      options.attn_mask = AttentionMask::from_bias(in[3]);
    }
    CAPTURE(round, queries.lengths(), keys.lengths(), heads, width, options.dropout_p, options.is_causal);
    check_against_twin(
        [&] {
          return scaled_dot_product_attention({in[0], queries}, {in[1], keys}, {in[2], keys}, options).data();
        },
        in);
  }
}

TEST_CASE("a joint projection gives what its three parts give") {
  manual_seed(4);
  const PackedSequence joint = random_batch({3, 0, 5}, {3, 2, 3}, true);
  const auto part = [&](std::int64_t index) { return joint.with_data(select(joint.data(), 1, index)); };
  const auto attention = [&] { return self_attention(joint, {.is_causal = true}).data(); };
  check_all_close(
      with_gradients(attention(), {joint.data()}),
      with_gradients(scaled_dot_product_attention(part(0), part(1), part(2), {.is_causal = true}).data(),
                     {joint.data()}));
  check_against_twin(attention, {joint.data()});
  CHECK(gradgradcheck(attention, {joint.data()}).failure.empty());
}

TEST_CASE("dropout keeps the mean, and at 1 leaves nothing") {
  manual_seed(5);
  const Tensor x = zeros({200, 2});
  const Tensor weights = scaled_dot_product_attention(x, x, eye(200), {.dropout_p = 0.25});
  CHECK(std::abs(mean(to(weights == 0, DType::float64)).item<double>() - 0.25) < 0.01);
  CHECK(std::abs(max(weights).item<double>() - 1 / 150.0) < 1e-6);
  CHECK(equal(scaled_dot_product_attention(x, x, x + 1, {.dropout_p = 1}), x));
}

TEST_CASE("fused attention has first and second derivatives") {
  manual_seed(6);
  const double dropout = GENERATE(0.0, 0.3);
  const bool is_causal = GENERATE(false, true);
  const PackedSequence query = random_batch({3, 1, 2}, {2, 2}, true);
  const PackedSequence key = random_batch({2, 0, 3}, {2, 2}, true);
  const Tensor hidden = tensor({{false, true, false}, {true, true, true}, {false, false, false}});

  const auto across = [&](const Tensors& in) {
    const AttentionMask mask = AttentionMask::from_bias(masked_fill(in[3], hidden, -INFINITY));
    return scaled_dot_product_attention(query.with_data(in[0]), key.with_data(in[1]), key.with_data(in[2]),
                                        {.attn_mask = mask, .dropout_p = dropout, .is_causal = is_causal})
        .data();
  };
  const Tensors inputs{query.data(), key.data(), doubles({5, 2, 3}, true), doubles({3, 3}, true)};
  CHECK(gradcheck(across, inputs).failure.empty());
  CHECK(gradgradcheck(across, inputs).failure.empty());

  // One tensor three times, and a padding mask that is trained.
  const auto within = [&](const Tensors& in) {
    return scaled_dot_product_attention(
        in[0], in[0], in[0],
        {.dropout_p = dropout, .is_causal = is_causal, .key_padding_mask = PaddingMask(in[1])});
  };
  const Tensors shared{doubles({3, 2}, true), doubles({3}, true)};
  CHECK(gradcheck(within, shared).failure.empty());
  CHECK(gradgradcheck(within, shared).failure.empty());
}

TEST_CASE("grouped heads equal repeated ones") {
  manual_seed(9);
  const bool is_batched = GENERATE(false, true);
  Tensors in{doubles({2, 6, 3, 4}), doubles({2, 2, 5, 4}), doubles({2, 2, 5, 3})};
  for (Tensor& x : in) x = clone(is_batched ? x : select(x, 0, 0)).requires_grad_();
  const auto repeated = [](const Tensor& x) { return index_select(x, -3, tensor({0, 0, 0, 1, 1, 1})); };
  check_all_close(with_gradients(scaled_dot_product_attention(in[0], in[1], in[2], {.enable_gqa = true}), in),
                  with_gradients(scaled_dot_product_attention(in[0], repeated(in[1]), repeated(in[2])), in));
  const Tensor four = ones({2, 4, 5, 4}, {.dtype = DType::float64});
  CHECK_THROWS_WITH(scaled_dot_product_attention(in[0], four, four, {.enable_gqa = true}),
                    mentions("divisor"));
  const PackedSequence key(ones({3, 2, 4}), {3});
  CHECK_THROWS_WITH(scaled_dot_product_attention({ones({3, 4, 4}), {3}}, key, key), mentions("enable_gqa"));
}

TEST_CASE("keys that lie head after head give what keys in token order give") {
  const std::int64_t key_heads = GENERATE(2, 6);
  const std::int64_t queries = GENERATE(0, 1, 3, 9);
  const bool has_bias = GENERATE(false, true);
  CAPTURE(key_heads, queries, has_bias);
  const Tensor query = doubles({2, 6, queries, 4});
  const Tensor keys = doubles({2, key_heads, 7, 4});
  const Tensor values = doubles({2, key_heads, 7, 5});
  const AttentionOptions options{
      .attn_mask = has_bias ? AttentionMask::from_bias(doubles({queries, 7})) : AttentionMask(),
      .dropout_p = has_bias ? 0.3 : 0,
      .is_causal = true,
      .enable_gqa = true};
  auto attend_over = [&](const Tensor& key) {
    manual_seed(1);
    return scaled_dot_product_attention(query, key, values, options);
  };
  const Tensor by_head = attend_over(keys);
  check_all_close({by_head}, {attend_over(transpose(contiguous(transpose(keys, 1, 2)), 1, 2))});
}

TEST_CASE("the result is contiguous, however the inputs lie") {
  const Tensor by_head = doubles({2, 4, 3, 5});
  const Tensor by_token = transpose(doubles({2, 3, 4, 5}), 1, 2);
  const PaddingMask mask = GENERATE(PaddingMask(), PaddingMask::from_lengths({3, 1}, 3));
  const AttentionOptions options{.key_padding_mask = mask, .enable_gqa = true, .query_padding_mask = mask};
  for (const Tensor& query : {by_head, by_token}) {
    for (const Tensor& key : {by_head, by_token, doubles({2, 2, 3, 5})}) {
      CHECK(scaled_dot_product_attention(query, key, key, options).is_contiguous());
    }
  }
}

TEST_CASE("keys that are written before backward are noticed") {
  const Tensor keys = doubles({1, 2, 5, 4});
  const Tensor loss = sum(scaled_dot_product_attention(doubles({1, 2, 1, 4}, true), keys, keys));
  zero_(keys);
  CHECK_THROWS_WITH(loss.backward(), mentions("attention"));
}

TEST_CASE("a window equals its mask") {
  manual_seed(10);
  const bool is_causal = GENERATE(false, true);
  const auto [queries, keys, window] = GENERATE(table<std::int64_t, std::int64_t, std::int64_t>(
      {{5, 5, 1}, {3, 7, 2}, {7, 3, 2}, {1, 300, 200}, {130, 140, 9}, {4, 4, INT64_MAX}}));
  const Tensors in{doubles({queries, 3}, true), doubles({keys, 3}, true), doubles({keys, 2}, true)};
  const Tensor distances = abs(unsqueeze(arange(queries) + (keys - queries), 1) - arange(keys));
  const AttentionOptions masked{.attn_mask = AttentionMask::from_hidden(distances >= window),
                                .is_causal = is_causal};
  check_all_close(
      with_gradients(
          scaled_dot_product_attention(in[0], in[1], in[2], {.is_causal = is_causal, .window = window}), in),
      with_gradients(scaled_dot_product_attention(in[0], in[1], in[2], masked), in));
  CHECK_THROWS_WITH(scaled_dot_product_attention(in[0], in[1], in[2], {.window = 0}), mentions("window"));
}

TEST_CASE("a hidden key or value may hold anything, however it is hidden") {
  manual_seed(11);
  const double garbage = GENERATE(NAN, INFINITY, 3e38);
  const bool is_twin = GENERATE(false, true);
  const Tensor query = randn({4, 3}, {.requires_grad = true});
  const Tensor clean = randn({6, 3});
  const auto check_unmoved = [&](std::int64_t key, std::int64_t first_query,
                                 const AttentionOptions& options) {
    std::optional<detail::PlainTwins> plain;
    if (is_twin) plain.emplace();
    const auto run = [&](double fill) {
      const Tensor keys = masked_fill(clean, unsqueeze(arange(6) == key, 1), fill);
      Tensors results = with_gradients(scaled_dot_product_attention(query, keys, keys, options), {query});
      for (Tensor& result : results) result = narrow(result, 0, first_query, 3);
      return results;
    };
    check_all_close(run(garbage), run(0.5));
  };
  check_unmoved(2, 0, {.attn_mask = AttentionMask::from_hidden(expand(arange(6) == 2, {4, 6}))});
  check_unmoved(2, 0, {.key_padding_mask = PaddingMask(arange(6) == 2)});
  check_unmoved(5, 0, {.is_causal = true});
  check_unmoved(1, 1, {.window = 2});
}

TEST_CASE("a real query is left as it is beside a padded key, whatever its size") {
  manual_seed(12);
  const Tensor query = randn({3, 4}) * GENERATE(2e6, 1e30);
  const Tensor real = randn({2, 4});
  const Tensor key = cat({real, full({1, 4}, GENERATE(0.5, NAN))});
  const AttentionOptions options{.key_padding_mask = PaddingMask::from_lengths({2}, 3)};
  CHECK(distance(scaled_dot_product_attention(query, key, key, options),
                 scaled_dot_product_attention(query, real, real)) < 1e-5);
}

TEST_CASE("padding masks on both sides read one attention mask at the padded positions") {
  manual_seed(13);
  for (int round = 0; round < 6; ++round) {
    const Tensor query_padding = random_padding(3, 5);
    const Tensor key_padding = round % 2 == 0 ? random_padding(3, 20) : arange(20) < randint(20, {3, 1});
    const Tensors in{doubles({3, 2, 5, 4}, true), doubles({3, 2, 20, 4}, true)};
    const Tensor bias = doubles({5, 20});
    const Tensor shifts = masked_fill(doubles({3, 20}), key_padding, -INFINITY);
    Tensor weights;
    AttentionOptions options{.attn_mask = AttentionMask::from_bias(bias),
                             .key_padding_mask = PaddingMask(shifts),
                             .query_padding_mask = PaddingMask(query_padding)};
    const auto attention = [&] { return scaled_dot_product_attention(in[0], in[1], in[1], options); };
    const AttentionMask all_in_one = AttentionMask::from_bias(
        masked_fill(bias + unsqueeze(shifts, 1), unsqueeze(query_padding, 2), -INFINITY));
    const Tensors expected =
        with_gradients(scaled_dot_product_attention(in[0], in[1], in[1], {.attn_mask = all_in_one}), in);
    check_all_close(with_gradients(attention(), in), expected);
    options.weights = &weights;
    check_all_close(with_gradients(attention(), in), expected);
    CHECK(distance(matmul(weights, in[1]), expected[0]) < 1e-10);
  }
}

TEST_CASE("threads that share one head give what one thread gives") {
  manual_seed(14);
  const std::int64_t queries = GENERATE(1, 400);
  const AttentionOptions options{.is_causal = true, .enable_gqa = true, .window = GENERATE(50, 5000)};
  const Tensors in{doubles({2, queries, 40}, true), doubles({1, queries == 1 ? 2000 : 410, 40}, true)};
  const int before = num_threads();
  const auto on_threads = [&](int count) {
    set_num_threads(count);
    return with_gradients(scaled_dot_product_attention(unsqueeze(in[0], 0), in[1], in[1], options), in);
  };
  check_all_close(on_threads(5), on_threads(1));
  set_num_threads(before);
}

TEST_CASE("indexed keys equal gathered ones") {
  manual_seed(15);
  const NoGrad no_grad;
  const PackedSequence query = random_batch(GENERATE(Lengths{1, 0, 1, 1}, Lengths{3, 1, 0, 2}), {4, 5});
  const Tensor keys = doubles({50, 2, 5});
  const Tensor values = doubles({50, 2, 35});
  const SequenceLayout layout({300, 2, 9, 0});
  const Tensor rows = randint(50, {layout.tokens()});
  const AttentionOptions options{.is_causal = true, .enable_gqa = true};
  const Tensor indexed =
      indexed_attention(query, keys, values, rows.to_vector<std::int64_t>(), layout, options).data();
  const detail::PlainTwins plain;
  CHECK(distance(indexed, scaled_dot_product_attention(query, {index_select(keys, 0, rows), layout},
                                                       {index_select(values, 0, rows), layout}, options)
                              .data()) < 1e-10);
}

TEST_CASE("sequences that start with the same rows get what each gets alone") {
  manual_seed(16);
  const NoGrad no_grad;
  for (int round = 0; round < 24; ++round) {
    const TensorOptions dtype{.dtype = round % 2 == 0 ? DType::float32 : DType::float64};
    const std::int64_t width = between(1, 40);
    const Tensor keys = randn({400, 2, width}, dtype);
    const Tensor values = randn({400, 2, between(1, 40)}, dtype);
    // Each sequence takes some or all of an earlier one's rows, and may go on with its own.
    std::vector<Tensor> rows{round % 3 == 0 ? randint(400, {150}) : arange(between(0, 300))};
    for (std::int64_t more = between(1, 8); more > 0; --more) {
      const Tensor shared = slice(rows[between(0, std::ssize(rows) - 1)], 0, 0, between(0, 400));
      rows.push_back(cat({shared, randint(400, {between(0, 1) * between(1, 50)})}));
    }
    const PackedSequence listed = pack_sequence(rows);
    const SequenceLayout queries(random_lengths(listed.size(), round % 4 == 0 ? 0 : 1, 1));
    const PackedSequence query(randn({queries.tokens(), 2 * between(1, 2), width}, dtype), queries);
    const AttentionOptions options{.enable_gqa = true, .window = round % 5 == 0 ? 60 : 1000};
    CAPTURE(round, listed.lengths());
    const Tensor together = indexed_attention(query, keys, values, listed.data().to_vector<std::int64_t>(),
                                              listed.layout(), options)
                                .data();
    check_all_close({together},
                    {scaled_dot_product_attention(query, listed.with_data(keys[listed.data()]),
                                                  listed.with_data(values[listed.data()]), options)
                         .data()});
  }
}

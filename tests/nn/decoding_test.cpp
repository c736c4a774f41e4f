#include <weft/autograd.hpp>
#include <weft/gradcheck.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/nn/positions.hpp>
#include <weft/nn/sampling.hpp>
#include <weft/nn/transformer.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

Tensor shares_of(const Tensor& tokens, std::int64_t count) {
  return mean(to(one_hot(tokens, count), DType::float32), 0);
}

}  // namespace

TEST_CASE("cached decoding equals the full run, however the tokens arrive") {
  manual_seed(1);
  const NoGrad no_grad;
  for (int round = 0; round < 24; ++round) {
    nn::TransformerDecoder decoder(8, 2,
                                   {.num_layers = 2,
                                    .dim_feedforward = 12,
                                    .dropout = 0,
                                    .batch_first = true,
                                    .norm_first = between(0, 1) == 1,
                                    .rotary = between(0, 1) == 1});
    decoder.to(DType::float64);
    const nn::SinusoidalPositions positions(8, {.batch_first = true});
    const std::int64_t count = between(1, 4);
    const std::int64_t length = between(1, 20);
    const Tensor memory = doubles({count, 5, 8});
    const PaddingMask memory_mask(random_padding(count, 5));
    const Tensor tgt = doubles({count, length, 8});
    const Tensor padding = random_padding(count, length);
    CAPTURE(round, padding);

    const auto run = [&](std::int64_t start, std::int64_t end, nn::KVCache* cache) {
      const PaddingMask mask(slice(padding, 1, start, end));
      return decoder(positions(slice(tgt, 1, start, end), {.key_padding_mask = mask, .cache = cache}), memory,
                     {.tgt_key_padding_mask = mask,
                      .memory_key_padding_mask = memory_mask,
                      .tgt_is_causal = true,
                      .cache = cache});
    };
    nn::KVCache cache;
    std::vector<Tensor> pieces;
    for (std::int64_t start = 0; start < length; start += pieces.back().size(1)) {
      pieces.push_back(run(start, start + between(1, 4), &cache));
    }
    CHECK(distance(cat(pieces, 1), run(0, length, nullptr)) < 1e-10);
    CHECK(cache.lengths() == PaddingMask(padding).lengths());
  }
}

TEST_CASE("packed prompts of unequal length continue a token at a time") {
  manual_seed(2);
  const NoGrad no_grad;
  nn::TransformerEncoder model(8, 2, {.num_layers = 2, .dim_feedforward = 8, .dropout = 0, .rotary = true});
  const nn::LearnedPositions positions(16, 8);
  std::vector<Tensor> texts{randn({3, 8}), randn({0, 8}), randn({6, 8})};

  nn::KVCache cache;
  model(positions(pack_sequence(texts), {.cache = &cache}), {.is_causal = true, .cache = &cache});
  const nn::TransformerEncoder moved = std::move(model);
  for (int step = 0; step < 8; ++step) {
    const Tensor next = randn({1, 3, 8});
    for (std::int64_t b = 0; b < 3; ++b) texts[b] = cat({texts[b], select(next, 1, b)});
    const Tensor cached = moved(positions(next, {.cache = &cache}), {.is_causal = true, .cache = &cache});
    const PackedSequence full = moved(positions(pack_sequence(texts)), {.is_causal = true});
    CHECK(distance(select(cached, 0, 0), last_step(full)) < 1e-4);
  }
  CHECK(cache.lengths() == Lengths{11, 8, 14});
  cache.clear();
  CHECK(cache.lengths().empty());
}

TEST_CASE("attention on its own caches growing and static keys, with masks and weights") {
  manual_seed(3);
  const NoGrad no_grad;
  const nn::MultiheadAttention attend(4, 2, {.batch_first = true});
  const Tensor x = randn({2, 5, 4});
  const Tensor bias = randn({5, 5});
  const Tensor memory = randn({2, 3, 4});
  const PaddingMask mask(tensor({{true, false, false}, {false, false, false}}));
  const auto within =
      attend(x, x, x, {.need_weights = true, .attn_mask = AttentionMask::from_bias(bias), .is_causal = true});
  const auto across = attend(x, memory, memory, {.key_padding_mask = mask, .need_weights = true});

  nn::KVCache growing;
  nn::KVCache fixed;
  for (std::int64_t t = 0; t < 5; ++t) {
    const auto now = [t](const Tensor& whole) { return narrow(whole, -2, t, 1); };
    const AttentionMask row = AttentionMask::from_bias(slice(now(bias), 1, 0, t + 1));
    const auto self =
        attend(now(x), now(x), now(x), {.need_weights = true, .attn_mask = row, .cache = &growing});
    CHECK(distance(self.output, now(within.output)) < 1e-5);
    CHECK(distance(self.weights, slice(now(within.weights), 2, 0, t + 1)) < 1e-5);
    const auto cross =
        attend(now(x), memory, memory,
               {.key_padding_mask = mask, .need_weights = true, .cache = &fixed, .static_kv = true});
    CHECK(distance(cross.output, now(across.output)) < 1e-5);
    CHECK(distance(cross.weights, now(across.weights)) < 1e-5);
  }
}

TEST_CASE("a cache refuses to cut a graph, and a refusal leaves it as it was") {
  manual_seed(4);
  const nn::TransformerDecoder decoder(4, 2, {.num_layers = 2, .dim_feedforward = 4, .dropout = 0});
  const Tensor x = randn({3, 2, 4});
  const Tensor memory = randn({4, 2, 4});
  const Tensor last = slice(x, 0, 2);
  nn::KVCache cache;
  const nn::DecoderCallOptions options{.tgt_is_causal = true, .cache = &cache};
  CHECK_THROWS_WITH(decoder(x, memory, options), mentions("NoGrad"));
  CHECK(cache.lengths().empty());

  const NoGrad no_grad;
  decoder(slice(x, 0, 0, 2), memory, options);
  CHECK_THROWS_WITH(decoder(last, slice(memory, 0, 1), options), mentions("other lengths"));
  CHECK_THROWS_WITH(decoder(slice(last, 1, 1), slice(memory, 1, 1), options),
                    mentions("the cache's 2 sequences"));
  CHECK_THROWS_WITH(decoder(last, memory, {.memory_is_causal = true, .cache = &cache}),
                    mentions("causality"));
  CHECK_THROWS_WITH(
      decoder(last, memory, {.tgt_key_padding_mask = PaddingMask(-ones({2, 1})), .cache = &cache}),
      mentions("only 0 and -inf"));
  CHECK_THROWS_WITH(
      decoder(last, memory, {.tgt_mask = AttentionMask::from_bias(zeros({1, 1})), .cache = &cache}),
      mentions("[1, 3]"));
  CHECK(cache.lengths() == Lengths{2, 2});
  CHECK(distance(decoder(last, memory, options), slice(decoder(x, memory, {.tgt_is_causal = true}), 0, 2)) <
        1e-5);
}

TEST_CASE("sinusoidal positions interleave sines and cosines, and restart in each sequence") {
  const auto row = [](double p) {
    return tensor({std::sin(p), std::cos(p), std::sin(p / 100), std::cos(p / 100)});
  };
  const nn::SinusoidalPositions positions(4);
  CHECK(distance(positions(PackedSequence(zeros({5, 4}), {2, 0, 3})).data(),
                 stack({row(0), row(1), row(0), row(1), row(2)})) < 1e-6);
  CHECK(distance(select(positions(zeros({3, 2, 4})), 1, 1), stack({row(0), row(1), row(2)})) < 1e-6);
  CHECK(distance(positions(zeros({3, 4}), {.key_padding_mask = PaddingMask(tensor({false, true, false}))}),
                 stack({row(0), zeros({4}), row(1)})) < 1e-6);
  CHECK(distance(select(positions(zeros({20001, 4})), 0, -1), row(20000)) < 1e-6);
  CHECK(equal(nn::SinusoidalPositions(3)(zeros({1, 3})), tensor({{0.0, 1.0, 0.0}})));
  CHECK_THROWS_WITH(positions(zeros({3, 5})), mentions("width 4") && mentions("[3, 5]"));
}

TEST_CASE("learned positions are trained, and end at their limit") {
  const nn::LearnedPositions positions(3, 1);
  const Tensor output = positions(PackedSequence(zeros({4, 1}), {1, 3})).data();
  CHECK(equal(output, cat({slice(positions.weight, 0, 0, 1), positions.weight})));
  CHECK(equal(grad(sum(output), {positions.weight})[0], tensor({{2.0}, {1.0}, {1.0}})));
  CHECK_THROWS_WITH(positions(zeros({4, 1})), mentions("max_length 3") && mentions("one of 4"));
}

TEST_CASE("rotary positions turn pairs, so that scores depend on distance alone") {
  manual_seed(5);
  const nn::RotaryPositions rotate(4);
  const Tensor turned = rotate(expand(tensor({1.0, 0.0, 0.0, 1.0}), {2, 4}));
  CHECK(distance(select(turned, 0, 1),
                 tensor({std::cos(1.0), -std::sin(0.01), std::sin(1.0), std::cos(0.01)})) < 1e-6);

  const Tensor queries = rotate(expand(doubles({8}), {6, 8}));
  const Tensor scores = matmul(queries, transpose(rotate(expand(doubles({8}), {6, 8})), 0, 1));
  CHECK(distance(slice(slice(scores, 0, 1), 1, 1), slice(slice(scores, 0, 0, 5), 1, 0, 5)) < 1e-10);
  const PackedSequence packed = random_batch({2, 1}, {4}, true);
  CHECK(gradcheck([&] { return rotate(packed).data(); }, {packed.data()}).failure.empty());
  CHECK_THROWS_WITH(rotate(ones({2, 6})), mentions("multiple of 4"));
}

TEST_CASE("the rotary option turns the projected queries and keys") {
  manual_seed(6);
  const nn::MultiheadAttention attend(4, 1, {.rotary = true, .rotary_base = 50});
  const nn::RotaryPositions rotate(4, {.base = 50});
  const Tensor x = randn({5, 4});
  const std::vector<Tensor> parts = chunk(linear(x, attend.in_proj_weight), 3, 1);
  const Tensor odds = exp(matmul(rotate(parts[0]), transpose(rotate(parts[1]), 0, 1)) / 2);
  CHECK(distance(attend(x, x, x, {.need_weights = true}).weights, odds / sum(odds, 1, {.keepdim = true})) <
        1e-5);
}

TEST_CASE("samples follow the softmax at their temperature, within the top k") {
  manual_seed(7);
  const Tensor logits = expand(log(tensor({0.1, 0.6, 0.0, 0.3})), {20000, 4});
  CHECK(distance(shares_of(nn::sample(logits), 4), tensor({0.1, 0.6, 0.0, 0.3})) < 0.01);
  CHECK(distance(shares_of(nn::sample(logits, {.temperature = 0.5}), 4), tensor({1.0, 36.0, 0.0, 9.0}) / 46) <
        0.01);
  CHECK(distance(shares_of(nn::sample(logits, {.top_k = 2}), 4), tensor({0.0, 2.0, 0.0, 1.0}) / 3) < 0.01);
  CHECK_FALSE(any(nn::sample(logits, {.temperature = 100, .top_k = 9}) == 2).item<bool>());
  for (const nn::SampleOptions& certain :
       {nn::SampleOptions{.temperature = 0}, {.temperature = 1e-300}, {.top_k = 1}}) {
    CHECK(all(nn::sample(logits, certain) == 1).item<bool>());
  }
  CHECK(equal(nn::greedy(tensor({{1.0, 3.0, 3.0}, {2.0, 0.0, 1.0}})), tensor({1, 0})));
  CHECK(nn::sample(zeros({5})).dim() == 0);
}

TEST_CASE("top_p keeps the fewest likeliest tokens that add up to it, after top_k and the temperature") {
  manual_seed(8);
  const Tensor logits = expand(log(tensor({0.1, 0.6, 0.0, 0.3})), {8000, 4});
  const auto shares = [&](const nn::SampleOptions& options) {
    return shares_of(nn::sample(logits, options), 4);
  };
  CHECK(distance(shares({.top_p = 0.7}), tensor({0.0, 2.0, 0.0, 1.0}) / 3) < 0.02);
  CHECK(distance(shares({.top_p = 0.95}), tensor({0.1, 0.6, 0.0, 0.3})) < 0.02);
  for (const nn::SampleOptions& certain : {nn::SampleOptions{.top_p = 0},
                                           {.top_p = 0.55},
                                           {.top_k = 2, .top_p = 0.65},
                                           {.temperature = 0.5, .top_p = 0.7}}) {
    CHECK(shares(certain).to_vector<float>()[1] == 1);
  }
  // Just over half of 300 nearly equal tokens.
  const Tensor wide = expand(arange(300) * -1e-6, {400, 300});
  const auto last = max(nn::sample(wide, {.top_p = 0.501})).item<int>();
  CHECK((last > 140 && last <= 150));
  CHECK_THROWS_WITH(nn::sample(logits, {.top_p = 1.5}), mentions("top_p"));
  CHECK_THROWS_WITH(nn::sample(logits, {.top_p = NAN}), mentions("top_p"));
}

TEST_CASE("top_p keeps no further token where it is reached exactly") {
  manual_seed(10);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const auto last_drawn = [&](const Tensor& logits, double top_p) {
    return max(nn::sample(expand(logits, {300, -1}), {.top_p = top_p})).item<int>();
  };
  for (const int count : {10, 12, 20}) {
    for (int kept = 1; kept < count; ++kept) {
      CHECK(last_drawn(full({count}, 0.3, {.dtype = dtype}), static_cast<double>(kept) / count) == kept - 1);
    }
  }
  const Tensor logits = log(tensor({0.4, 0.3, 0.2, 0.1}, {.dtype = dtype}));
  CHECK(last_drawn(logits, 0.4) == 0);
  CHECK(last_drawn(logits, 0.7) == 1);
  CHECK(last_drawn(logits, 0.9) == 2);
  CHECK(last_drawn(logits, 0.7001) == 2);
}

TEST_CASE("among many tokens, samples follow the softmax and avoid those of probability 0") {
  manual_seed(11);
  const Tensor possible = tensor({0, 255, 256, 700, 1099});
  const Tensor shares = tensor({0.1, 0.2, 0.3, 0.15, 0.25});
  const Tensor logits = full({1100}, -INFINITY);
  logits[possible] = log(shares);
  const Tensor drawn = unsqueeze(nn::sample(expand(logits, {2000, -1})), 1) == possible;
  CHECK(sum(drawn).item<int>() == 2000);
  CHECK(distance(sum(drawn, 0) / 2000, shares) < 0.03);
  CHECK(any(nn::sample(logits, {.temperature = 1e300}) == possible).item<bool>());
}

TEST_CASE("offsets move each sequence's positions") {
  manual_seed(9);
  const Tensor x = doubles({700, 2, 4});
  const nn::RotaryPositions rotate(4);
  const Tensor whole = rotate(PackedSequence(x, {700})).data();
  const PackedSequence ends(cat({slice(x, 0, 698), slice(x, 0, 3, 4)}), {2, 1});
  CHECK(distance(rotate(ends, {.offsets = {698, 3}}).data(),
                 cat({slice(whole, 0, 698), slice(whole, 0, 3, 4)})) < 1e-12);
  const nn::SinusoidalPositions waves(4);
  CHECK(equal(waves(zeros({2, 4}), {.offsets = {3}}), slice(waves(zeros({5, 4})), 0, 3)));
  CHECK_THROWS_WITH(rotate(ends, {.offsets = {1}}), mentions("1 sequences, but got 2"));
  CHECK_THROWS_WITH(waves(zeros({2, 4}), {.offsets = {-1}}), mentions("offsets"));
}

TEST_CASE("sampling refuses what has no distribution") {
  CHECK_THROWS_WITH(nn::sample(zeros({3}), {.temperature = -1}), mentions("temperature"));
  CHECK_THROWS_WITH(nn::sample(zeros({3}), {.top_k = 0}), mentions("top_k"));
  CHECK_THROWS_WITH(nn::sample(tensor({0.0, NAN})), mentions("NaN"));
  CHECK_THROWS_WITH(nn::greedy(tensor({-INFINITY, -INFINITY})), mentions("only -inf"));
  CHECK_THROWS_WITH(nn::greedy(zeros({2, 0})), mentions("[2, 0]"));
}

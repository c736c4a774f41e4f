#include <weft/autograd.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/nn/positions.hpp>
#include <weft/nn/transformer.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/counting_backend.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

TEST_CASE("a cache's memory follows the real tokens, also when sequences are repeated") {
  const NoGrad no_grad;
  Lengths lengths(256, 8);
  lengths[0] = 4096;
  const PackedSequence keys(zeros({4096 + 255 * 8, 2, 32}), lengths);
  const PackedSequence step(zeros({256, 2, 32}), Lengths(256, 1));
  const PeakGrowth peak;
  nn::KVCache cache;
  cache.attend(0, step, keys, keys, {.window = 1});
  cache.attend(0, step, step, step, {.window = 1});
  cache.reorder(zeros({256}, {.dtype = DType::int64}));
  cache.attend(0, step, step, step, {.window = 1});
  CHECK(cache.lengths() == Lengths(256, 4098));
  CHECK(peak.megabytes() < 100);  // a place for every sequence at every step would be 537 MB
}

TEST_CASE("padded sequences share one attention mask") {
  const nn::TransformerEncoderLayer layer(2, 1, {.dim_feedforward = 2, .dropout = 0, .batch_first = true});
  const Tensor x = zeros({64, 1024, 2});
  const Tensor padding = arange(1024) < unsqueeze(arange(64) * 16, 1);
  const AttentionMask mask = AttentionMask::from_bias(zeros({1024, 1024}));
  const PeakGrowth peak;
  layer(x, {.attn_mask = mask, .key_padding_mask = PaddingMask(padding)});
  layer.self_attn(x, x, x,
                  {.key_padding_mask = PaddingMask(where(padding, -INFINITY, 0.5)), .attn_mask = mask});
  CHECK(peak.megabytes() < 100);  // one for each sequence would be 268 MB
}

TEST_CASE("a cache follows its sequences through any appending, reordering, truncating and cloning") {
  manual_seed(1);
  const NoGrad no_grad;
  const AttentionOptions options{.is_causal = true, .enable_gqa = true, .window = 6};
  nn::KVCache cache;
  nn::KVCache abandoned;
  const bool frees_keys = GENERATE(false, true);
  std::vector<Tensor> pasts(3, doubles({0, 1, 4}));
  for (int round = 0; round < 60; ++round) {
    const Lengths added = random_lengths(std::ssize(pasts), 0, between(1, 3));
    const PackedSequence query = random_batch(added, {2, 4});
    const PackedSequence fresh = random_batch(added, {1, 4});
    const Tensor cached = cache.attend(7, query, fresh, fresh.with_data(-fresh.data()), options).data();
    for (std::size_t b = 0; b < pasts.size(); ++b) pasts[b] = cat({pasts[b], unpack_sequence(fresh)[b]});
    const PackedSequence all = pack_sequence(pasts);
    REQUIRE(cache.lengths() == all.lengths());
    REQUIRE(distance(cached,
                     scaled_dot_product_attention(query, all, all.with_data(-all.data()), options).data()) <
            1e-10);

    if (frees_keys) cache.keep_last(between(8, 12));
    if (round % 3 == 0) {
      const Lengths parents = random_lengths(between(1, 5), 0, all.size() - 1);
      cache.reorder(from_vector(parents));
      pasts.clear();
      for (const std::int64_t parent : parents) pasts.push_back(unpack_sequence(all)[parent]);
    } else if (round % 7 == 0) {
      Lengths kept;
      for (Tensor& past : pasts) {
        const std::int64_t least = frees_keys ? std::max<std::int64_t>(past.size(0) - 3, 0) : 0;
        past = narrow(past, 0, 0, kept.emplace_back(between(least, past.size(0))));
      }
      cache.truncate(kept);
    } else if (round % 5 == 0) {
      abandoned = std::exchange(cache, cache.clone());
      abandoned.attend(7, query, fresh, fresh, options);
    }
  }
}

TEST_CASE("a cache copies a constant number of rows for each token, and none to reorder") {
  const NoGrad no_grad;
  static CountingBackend backend;
  const TensorOptions there{.device = Device(backend)};
  // Without queries, and so without weights, only the cache and a padded copy of the keys write anything.
  const PackedSequence none(zeros({0, 1, 64}, there), {0});
  const PackedSequence token(zeros({1, 1, 64}, there), {1});
  const auto written_by = [&](const std::function<void()>& work) {
    const std::int64_t before = backend.written;
    work();
    return backend.written - before;
  };
  nn::KVCache cache;
  std::int64_t by_cache = 0;
  for (int t = 0; t < 100; ++t) {
    by_cache += written_by([&] { cache.attend(0, none, token, token); });
    by_cache -= written_by([&] { cache.attend(0, none, none, none); });
  }
  CHECK(by_cache < 100 * 2 * 64 * 8);
  const Tensor parents = tensor({0, 0, 0});
  CHECK(written_by([&] { cache.reorder(parents); }) == 0);
}

TEST_CASE("a decoder's memory follows a reordering, given as it first came or reordered") {
  manual_seed(2);
  const NoGrad no_grad;
  const nn::TransformerDecoder decoder(
      4, 2, {.num_layers = 2, .dim_feedforward = 4, .dropout = 0, .batch_first = true});
  const Tensor memory = randn({2, 3, 4});
  const Tensor padding = tensor({{true, false, false}, {false, false, false}});
  const Tensor first = randn({2, 1, 4});
  const Tensor second = randn({3, 1, 4});
  const auto reordered = [](const Tensor& x) {
    return cat({slice(x, 0, 1), slice(x, 0, 1), slice(x, 0, 0, 1)});
  };
  const auto run = [&](const Tensor& tgt, const Tensor& source, const Tensor& mask, nn::KVCache* cache) {
    return decoder(tgt, source,
                   {.memory_key_padding_mask = PaddingMask(mask), .tgt_is_causal = true, .cache = cache});
  };
  nn::KVCache cache;
  run(first, memory, padding, &cache);
  cache.reorder(tensor({1, 1, 0}));
  nn::KVCache fork = cache.clone();
  const Tensor expected =
      slice(run(cat({reordered(first), second}, 1), reordered(memory), reordered(padding), nullptr), 1, 1);
  CHECK(distance(run(second, memory, padding, &cache), expected) < 1e-5);
  CHECK(distance(run(second, reordered(memory), reordered(padding), &fork), expected) < 1e-5);
}

TEST_CASE("a cache refuses what does not continue it, and stays as it was") {
  const PackedSequence x(ones({3, 2, 4}), {1, 2});
  nn::KVCache cache;
  CHECK_THROWS_WITH(cache.attend(0, x, x, x, {.window = 0}), mentions("window"));
  CHECK(cache.lengths().empty());
  cache.attend(0, x, x, x);
  CHECK_THROWS_WITH(cache.attend(0, x, x.with_data(ones({3, 1, 4})), x), mentions("key of shape [3, 2, 4]"));
  CHECK_THROWS_WITH(cache.attend(0, x, x, {x.data(), {2, 1}}), mentions("lengths"));
  CHECK_THROWS_WITH(cache.attend(0, {x.data(), {3}}, x, x), mentions("the cache's 2 sequences"));
  CHECK_THROWS_WITH(cache.attend(0, x, x, x.with_data(ones({3, 2, 4}, {.requires_grad = true}))),
                    mentions("NoGrad"));
  CHECK_THROWS_WITH(cache.reorder(tensor({0, 2})), mentions("but got 2"));
  CHECK_THROWS_WITH(cache.reorder(tensor({-1})), mentions("but got -1"));
  CHECK_THROWS_WITH(cache.reorder(tensor({0.0})), mentions("int64"));
  CHECK_THROWS_WITH(cache.truncate({1, 3}), mentions("between 0 and 2 for sequence 1"));
  CHECK_THROWS_WITH(cache.truncate({1}), mentions("the cache's 2 sequences"));
  CHECK(cache.lengths() == Lengths{1, 2});
}

TEST_CASE("a cache refuses an empty function for a memory") {
  const PackedSequence query = pack_sequence({ones({1, 1, 2})});
  CHECK_THROWS_WITH(nn::KVCache().attend_memory(0, query, query.layout(), {}), mentions("an empty one"));
}

TEST_CASE("sequences share a mask only where their queries stand at the same keys") {
  manual_seed(3);
  const PackedSequence prompts = random_batch({5, 2}, {2, 4});
  const PackedSequence step = random_batch({1, 1}, {2, 4});
  const auto alibi = [](std::int64_t keys) {
    return reshape(tensor({0.5, 0.25}), {1, 2, 1, 1}) * (arange(keys) - (keys - 1));
  };
  const auto biased = [](const Tensor& bias) { return AttentionOptions{AttentionMask::from_bias(bias)}; };
  nn::KVCache cache;
  cache.attend(0, prompts, prompts, prompts, biased(zeros({5, 5})));
  for (const Tensor& shared : {alibi(6), zeros({1, 6}), zeros({1, 1, 6})}) {
    CHECK_THROWS_WITH(cache.attend(0, step, step, step, biased(shared)), mentions("a row for each sequence"));
  }
  const Tensor both = cache.attend(0, step, step, step, biased(cat({alibi(6), pad(alibi(3), {0, 3})})))[1];
  const PackedSequence keys = select_sequences(cat_steps({prompts, step}), {1});
  CHECK(distance(both, scaled_dot_product_attention(select_sequences(step, {1}), keys, keys,
                                                    biased(alibi(3)))[0]) < 1e-10);
  cache.truncate({3, 3});
  CHECK_NOTHROW(cache.attend(0, step, step, step, biased(alibi(4))));

  const NoGrad no_grad;
  const nn::MultiheadAttention attend(4, 2, {.batch_first = true});
  const auto padded_by = [&](const Tensor& padding) {
    nn::KVCache fresh;
    return attend(ones({2, 2, 4}), {.key_padding_mask = PaddingMask(padding),
                                    .attn_mask = AttentionMask::from_bias(eye(2)),
                                    .cache = &fresh});
  };
  CHECK_NOTHROW(padded_by(tensor({{false, false}, {false, true}})));
  CHECK_THROWS_WITH(padded_by(tensor({{false, false}, {true, false}})), mentions("a row for each sequence"));
}

TEST_CASE("a cache knows its memory by the values of its real tokens") {
  manual_seed(4);
  const NoGrad no_grad;
  const nn::MultiheadAttention attend(4, 2, {.batch_first = true});
  const Tensor query = randn({2, 1, 4});
  const Tensor padding = tensor({{false, false, true}, {false, false, true}});
  std::vector<float> buffer = randn({24}).to_vector<float>();
  const Tensor borrowed = borrow(buffer.data(), {2, 3, 4});
  const Tensor memory = GENERATE(false, true) ? borrowed : clone(borrowed);
  nn::KVCache cache;
  const auto run = [&](const Tensor& key, const Tensor& value, const AttentionMask& mask = {}) {
    return attend(query, key, value,
                  {.key_padding_mask = PaddingMask(padding),
                   .attn_mask = mask,
                   .cache = &cache,
                   .static_kv = true})
        .output;
  };
  const Tensor first = run(memory, memory);
  CHECK(equal(run(clone(memory), memory * (1 + 1e-6)), first));
  CHECK(equal(run(masked_fill(memory, unsqueeze(padding, 2), NAN), memory), first));
  for (const Tensor& other : {randn_like(memory), flip(memory, 0), flip(memory, 2), memory * 1.01}) {
    CHECK_THROWS_WITH(run(other, other), mentions("other values") && mentions("clear"));
    CHECK_THROWS_WITH(run(memory, other), mentions("other values"));
  }

  cache.reorder(tensor({1, 0}));
  const Tensor swapped = flip(memory, 0);
  const AttentionMask by_sequence = AttentionMask::from_bias(randn({2, 1, 3}));
  CHECK(equal(run(memory, memory), run(swapped, swapped)));
  CHECK_NOTHROW(run(swapped, swapped, by_sequence));
  CHECK_THROWS_WITH(run(memory, memory, by_sequence), mentions("reorder"));

  buffer[5] += 1;
  if (!memory.is_same(borrowed)) copy_(memory, borrowed);
  CHECK_THROWS_WITH(run(memory, memory), mentions("other values"));
}

TEST_CASE("the weights over a reordered memory need its padding's new places") {
  const NoGrad no_grad;
  const nn::MultiheadAttention attend(2, 1, {.batch_first = true});
  const Tensor memory = randn({2, 2, 2});
  const Tensor padding = tensor({{true, false}, {false, true}});
  nn::KVCache cache;
  const auto weights = [&](const Tensor& source, const Tensor& mask) {
    return attend(ones({2, 1, 2}), source, source,
                  {.key_padding_mask = PaddingMask(mask),
                   .need_weights = true,
                   .cache = &cache,
                   .static_kv = true})
        .weights;
  };
  const Tensor first = weights(memory, padding);
  cache.reorder(tensor({1, 0}));
  CHECK_THROWS_WITH(weights(memory, padding), mentions("reorder"));
  CHECK(equal(weights(flip(memory, 0), flip(padding, 0)), flip(first, 0)));
}

TEST_CASE("a slot that is used twice in a step is refused") {
  const PackedSequence token(ones({1, 1, 2}), {1});
  const PackedSequence none(ones({0, 1, 2}), {0});
  nn::KVCache cache;
  const auto run = [&](const Lengths& slots) {
    for (const std::int64_t slot : slots) cache.attend(slot, token, token, token);
  };
  for (const Lengths& step : {Lengths{0, 0, 1}, Lengths{0, 1, 1}, Lengths{0, 1, 0, 2}, Lengths{0, 1, 0, 0}}) {
    cache.clear();
    CHECK_THROWS_WITH(run(step), mentions("twice"));
  }

  // A layer may read another's slot, and may have no new tokens.
  cache.clear();
  run({0, 1, 2, 0, 1, 2});
  for (int step = 0; step < 3; ++step) {
    run({0});
    cache.attend(0, token, none, none);
    CHECK_THROWS_WITH(nn::RotaryPositions(2)(token, {.cache = &cache}), mentions("before the first layer"));
    run({1, 2});
  }
  CHECK(cache.lengths() == Lengths{5});
  cache.clear();
  for (int step = 0; step < 3; ++step) {
    run({0, 1});
    cache.attend(2, none, none, none);
  }
  CHECK(cache.lengths() == Lengths{3});
}

TEST_CASE("20,000 tokens go through a window in flat memory, and match recomputation") {
  manual_seed(5);
  constexpr std::int64_t window = 5;
  constexpr std::int64_t beams = 4;
  const AttentionOptions options{.is_causal = true, .window = window};
  const Tensor tokens = randn({101, beams, 1, 128});
  const Tensor parents = randint(beams, {20000, beams});
  const SequenceLayout one_each(Lengths(beams, 1));
  const SequenceLayout windows(Lengths(beams, window));

  const PeakGrowth peak;
  nn::KVCache cache;
  Tensor recent = zeros({beams, window, 1, 128});
  for (std::int64_t t = 0; t < parents.size(0); ++t) {
    const PackedSequence now(tokens[t % tokens.size(0)], one_each);
    const Tensor cached = cache.attend(0, now, now, now, options).data();
    recent = cat({slice(recent, 1, 1), unsqueeze(now.data(), 1)}, 1);
    if (t >= window && t % 37 == 0) {
      const PackedSequence keys(flatten(recent, 0, 1), windows);
      REQUIRE(distance(cached, scaled_dot_product_attention(now, keys, keys).data()) < 1e-5);
    }
    cache.keep_last(window - 1);
    cache.reorder(parents[t]);
    recent = index_select(recent, 0, parents[t]);
  }
  CHECK(cache.lengths() == Lengths(beams, 20000));
  if (!detail::pool::caching) {
    WARN("skipped the measure of memory, as AddressSanitizer holds freed blocks back");
    return;
  }
  CHECK(peak.megabytes() < 10);  // the keys and values of one sequence would be 20 MB
}

TEST_CASE("a call that needs a freed key is refused") {
  manual_seed(6);
  const PackedSequence all = random_batch({8, 4}, {1, 2});
  const PackedSequence prompts = slice_steps(all, 0, -2);
  const PackedSequence last = slice_steps(all, -2);
  nn::KVCache cache;
  cache.attend(0, prompts, prompts, prompts);
  CHECK_THROWS_WITH(cache.keep_last(-1), mentions("at least 0"));
  cache.keep_last(3);
  CHECK_THROWS_WITH(cache.attend(0, last, last, last), mentions("keep_last"));
  CHECK_THROWS_WITH(cache.attend(0, last, last, last, {.window = 5}), mentions("keep_last"));
  CHECK(cache.lengths() == Lengths{6, 2});

  Tensor weights;
  const Tensor expected = scaled_dot_product_attention(last, all, all, {.window = 4}).data();
  CHECK(distance(cache.clone().attend(0, last, last, last, {.window = 4, .weights = &weights}).data(),
                 expected) < 1e-10);
  CHECK(weights.shape() == Shape{2, 1, 2, 5});
  CHECK(distance(cache.attend(0, last, last, last, {.window = 4}).data(), expected) < 1e-10);

  cache.truncate({4, 2});
  CHECK_THROWS_WITH(cache.attend(0, last, last, last, {.window = 4}), mentions("keep_last"));
  cache.truncate({0, 0});
  CHECK(distance(cache.attend(0, last, last, last).data(),
                 scaled_dot_product_attention(last, last, last).data()) < 1e-10);
}

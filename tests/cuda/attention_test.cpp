// Attention in tiles and in chunks.
#include <weft/attention.hpp>
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/cuda/against_cpu.hpp"

#include <cmath>

using namespace weft;
using namespace weft::test;

namespace {

using Lengths = std::vector<std::int64_t>;

struct Sizes {
  Lengths queries;
  Lengths keys;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t width;
};

// In the second, the emulator runs the two long sequences in chunks, and the short one in tiles.
const Sizes sentences{{45, 0, 3, 7}, {37, 4, 70, 0}, 6, 2, 5};
const Sizes long_ones{{3, 141, 141}, {5, 133, 133}, 2, 1, 47};

PackedSequence random_sequences(const Site& site, const Lengths& lengths, std::int64_t heads,
                                std::int64_t width) {
  const SequenceLayout layout(lengths);
  return {site.random({layout.tokens(), heads, width}), layout};
}

void check_attention(const Sizes& sizes, AttentionOptions options) {
  options.enable_gqa = true;
  check_against_cpu([&](const Site& site) {
    const PackedSequence query = random_sequences(site, sizes.queries, sizes.heads, sizes.width);
    const PackedSequence key = random_sequences(site, sizes.keys, sizes.key_heads, sizes.width);
    const PackedSequence value = random_sequences(site, sizes.keys, sizes.key_heads, 3);
    return with_gradients({scaled_dot_product_attention(query, key, value, options).data()},
                          {query.data(), key.data(), value.data()});
  });
}

// Some keys and values are NaN or infinite, and a learned bias hides them.
void check_hidden_keys(const Sizes& sizes) {
  check_against_cpu([&](const Site& site) {
    const PackedSequence query = random_sequences(site, sizes.queries, sizes.heads, sizes.width);
    const PackedSequence key = random_sequences(site, sizes.keys, sizes.key_heads, sizes.width);
    const Tensor bias = site.random({query.layout().max_length(), key.layout().max_length()});
    const Tensor hidden = arange(bias.size(1), {.device = site.device}) == 2;
    std::vector<std::int64_t> steps;
    for (const std::int64_t length : sizes.keys) {
      for (std::int64_t step = 0; step < length; ++step) steps.push_back(step);
    }
    const Tensor spoiled = from_vector(steps, {std::ssize(steps), 1, 1}, {.device = site.device}) == 2;

    const AttentionOptions options{
        .attn_mask = AttentionMask::from_bias(masked_fill(bias, hidden, -INFINITY)), .enable_gqa = true};
    const PackedSequence context = scaled_dot_product_attention(
        query, key.with_data(masked_fill(key.data(), spoiled, NAN)),
        key.with_data(masked_fill(narrow(key.data(), 2, 0, 3), spoiled, INFINITY)), options);
    const Tensors results = with_gradients({context.data()}, {query.data(), key.data(), bias});
    for (const Tensor& result : results) CHECK(std::isfinite(sum(result).item<double>()));
    return results;
  });
}

void check_indexed(const Sizes& sizes) {
  check_against_cpu([&](const Site& site) -> Tensors {
    const NoGrad no_grad;
    const PackedSequence query = random_sequences(site, sizes.queries, sizes.heads, sizes.width);
    const Tensor table = site.random({50, sizes.key_heads, sizes.width});
    const SequenceLayout keys(sizes.keys);
    const std::vector<std::int64_t> rows = randint(50, {keys.tokens()}).to_vector<std::int64_t>();
    return {
        indexed_attention(query, table, table, rows, keys, {.is_causal = true, .enable_gqa = true}).data()};
  });
}

}  // namespace

TEST_CASE("grouped heads and windows, in tiles", "[short][attention]") {
  check_attention(sentences, {.window = 9});
  check_attention(sentences, {.dropout_p = 0.25, .is_causal = true, .window = 33});
  check_attention(sentences, {.window = INT64_MAX});
}

TEST_CASE("grouped heads and windows, in chunks", "[attention][chunks]") {
  check_attention(long_ones, {.dropout_p = 0.25, .is_causal = true});
  check_attention({{139}, {301}, 4, 2, 47}, {.window = 129});
  // The first band sees no key at all.
  check_attention({{261}, {131}, 8, 2, 13}, {.is_causal = true});
}

TEST_CASE("a hidden key or value may hold anything", "[attention]") {
  check_hidden_keys(sentences);
  check_hidden_keys(long_ones);
}

TEST_CASE("keys that lie anywhere in a table", "[attention]") {
  check_indexed(sentences);
  check_indexed(long_ones);
}

TEST_CASE("chunks on a real GPU", "[.large]") {
  const Sizes sizes{{701, 701, 9, 1100}, {650, 650, 40, 1301}, 8, 2, 35};
  check_attention(sizes, {.dropout_p = 0.25, .is_causal = true});
  check_attention(sizes, {.window = 333});
  check_hidden_keys(sizes);
  check_indexed(sizes);
}

TEST_CASE("rotary positions, far into a sequence", "[short][attention]") {
  check_against_cpu([](const Site& site) {
    const PackedSequence x = random_sequences(site, {37, 0, 5}, 3, 14);
    return with_gradients({rotary_positions(x, {.offsets = {0, 3, 1'000'000}}).data()}, {x.data()});
  });
}

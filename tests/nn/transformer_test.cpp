#include <weft/autograd.hpp>
#include <weft/gradcheck.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/nn/transformer.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// In float64, and with no bias left at 0.
template <class Model>
Model prepared(Model model) {
  model.to(DType::float64);
  for (const Tensor& parameter : model.parameters()) nn::init::normal_(parameter, 0, 0.5);
  return model;
}

// The positions of one sequence that are no padding.
Tensor real_columns(const Tensor& padding, std::int64_t b) {
  return masked_select(arange(padding.size(1)), logical_not(select(padding, 0, b)));
}

Tensor real_tokens(const Tensor& batch, const Tensor& padding, std::int64_t b) {
  return index_select(select(batch, 0, b), 0, real_columns(padding, b));
}

AttentionMask part_of(const Tensor& bias, const Tensor& rows, const Tensor& columns) {
  return AttentionMask::from_bias(index_select(index_select(bias, 0, rows), 1, columns));
}

Tensor flat_gradients(const Tensor& output, std::vector<Tensor> inputs) {
  inputs = grad(sum(sin(output)), inputs);
  for (Tensor& gradient : inputs) gradient = flatten(gradient);
  return cat(inputs);
}

std::vector<std::string> names_of(const nn::Module& module) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : module.named_parameters()) names.push_back(name);
  return names;
}

}  // namespace

TEST_CASE("multi-head attention follows its formula, also at padded queries") {
  manual_seed(1);
  const auto attend = prepared(nn::MultiheadAttention(6, 2, {.batch_first = true}));
  const Tensor x = doubles({2, 3, 6});
  const Tensor padding = tensor({{0.0, -1.0, 0.0}, {-INFINITY, 0.0, 0.0}});
  const std::vector<Tensor> parts = chunk(
      transpose(reshape(linear(x, attend.in_proj_weight, attend.in_proj_bias), {2, 3, 6, 3}), 1, 2), 3, 1);
  const Tensor weights = softmax(
      matmul(parts[0], transpose(parts[1], 2, 3)) / std::sqrt(3.0) + reshape(padding, {2, 1, 1, 3}), 3);
  const Tensor output = attend.out_proj(flatten(transpose(matmul(weights, parts[2]), 1, 2), 2));

  nn::MultiheadAttentionCallOptions options{.key_padding_mask = PaddingMask(padding)};
  CHECK(distance(attend(x, x, x, options).output, output) < 1e-10);
  CHECK(distance(attend(x, clone(x), clone(x), options).output, output) < 1e-10);
  CHECK_FALSE(attend(x, x, x, options).weights.defined());
  options.need_weights = true;
  CHECK(distance(attend(x, x, x, options).output, output) < 1e-10);
  CHECK(distance(attend(x, x, x, options).weights, mean(weights, 1)) < 1e-10);
  options.average_attn_weights = false;
  CHECK(distance(attend(x, x, x, options).weights, weights) < 1e-10);
}

TEST_CASE("cross-attention gives the same numbers for packed, padded and single sequences") {
  manual_seed(2);
  const auto attend = prepared(nn::MultiheadAttention(6, 3, {.kdim = 4, .vdim = 5}));
  const PackedSequence query = random_batch({2, 4, 1}, {6});
  const PackedSequence key = random_batch({3, 2, 5}, {4});
  const PackedSequence value = random_batch({3, 2, 5}, {5});
  const auto packed = attend(query, key, value, {.need_weights = true});
  REQUIRE(packed.weights.shape() == Shape{3, 4, 5});

  const Tensor dense = attend(pad_packed_sequence(query).padded, pad_packed_sequence(key).padded,
                              pad_packed_sequence(value).padded,
                              {.key_padding_mask = PaddingMask::from_lengths(key.lengths(), 5)})
                           .output;
  CHECK(distance(pack_padded_sequence(dense, query.lengths()).data(), packed.output.data()) < 1e-10);
  for (std::int64_t b = 0; b < 3; ++b) {
    const auto alone = attend(unpack_sequence(query)[b], unpack_sequence(key)[b], unpack_sequence(value)[b],
                              {.need_weights = true});
    CHECK(distance(unpack_sequence(packed.output)[b], alone.output) < 1e-10);
    CHECK(distance(select(packed.weights, 0, b),
                   pad(alone.weights, {0, 5 - key.lengths()[b], 0, 4 - query.lengths()[b]})) < 1e-10);
  }
}

TEST_CASE("rotary attention puts its weights back at the caller's positions") {
  manual_seed(3);
  const auto attend = prepared(nn::MultiheadAttention(4, 2, {.batch_first = true, .rotary = true}));
  const Tensor x = doubles({2, 4, 4});
  const Tensor padding = tensor({{true, false, true, false}, {false, false, true, false}});
  const auto batch = attend(x, {.key_padding_mask = PaddingMask(padding), .need_weights = true});
  CHECK(distance(sum(batch.weights, 2), logical_not(padding)) < 1e-10);
  for (std::int64_t b = 0; b < 2; ++b) {
    const Tensor tokens = real_tokens(x, padding, b);
    const auto alone = attend(tokens, tokens, tokens, {.need_weights = true});
    CHECK(distance(real_tokens(batch.output, padding, b), alone.output) < 1e-10);
    CHECK(distance(index_select(real_tokens(batch.weights, padding, b), 1, real_columns(padding, b)),
                   alone.weights) < 1e-10);
  }
}

TEST_CASE("a query that sees no key gets weights and a context of exactly 0") {
  manual_seed(4);
  const bool need_weights = GENERATE(false, true);
  const nn::MultiheadAttention attend(4, 2, {.batch_first = true});
  const Tensor x = randn({2, 3, 4});
  const auto [output, weights] = attend(
      x, x, x, {.key_padding_mask = PaddingMask::from_lengths({0, 2}, 3), .need_weights = need_weights});
  CHECK(equal(select(output, 0, 0), zeros({3, 4})));
  if (need_weights) CHECK(equal(select(weights, 0, 0), zeros({3, 3})));
  CHECK(all(isfinite(flat_gradients(output, attend.parameters()))).item<bool>());
}

TEST_CASE("garbage at padded positions changes no real output and no gradient") {
  manual_seed(5);
  const double garbage = GENERATE(NAN, 1e30);
  const Tensor padding = tensor({{false, true, false}, {true, false, false}});
  const Tensor places = unsqueeze(padding, 2);
  const PaddingMask mask(padding);
  const Tensor clean = randn({2, 3, 4});
  const auto check_unmoved = [&](const nn::Module& model, const std::function<Tensor(const Tensor&)>& call) {
    const auto run = [&](double fill) {
      std::vector<Tensor> inputs = model.parameters();
      inputs.push_back(masked_fill(clean, places, fill).requires_grad_());
      const Tensor output = masked_fill(call(inputs.back()), places, 0);
      return cat({flatten(output), flat_gradients(output, inputs)});
    };
    CHECK(distance(run(garbage), run(0.5)) < 1e-5);
  };

  const nn::MultiheadAttention attend(4, 2, {.batch_first = true});
  for (const bool need_weights : {false, true}) {
    const nn::MultiheadAttentionCallOptions options{.key_padding_mask = mask, .need_weights = need_weights};
    check_unmoved(attend, [&](const Tensor& x) { return attend(x, x, x, options).output; });
    check_unmoved(attend, [&](const Tensor& x) { return attend(x + 1, x + 2, x, options).output; });
  }
  const nn::Transformer model(4, 2,
                              {.num_encoder_layers = 1,
                               .num_decoder_layers = 1,
                               .dim_feedforward = 8,
                               .dropout = 0,
                               .batch_first = true});
  check_unmoved(model, [&](const Tensor& x) {
    return model(x, x, {.src_key_padding_mask = mask, .tgt_key_padding_mask = mask});
  });
}

TEST_CASE("each sequence of a random batch gets the result that it has alone") {
  manual_seed(6);
  for (int round = 0; round < 32; ++round) {
    const bool batch_first = between(0, 1) == 1;
    const auto model = prepared(nn::Transformer(8, 2,
                                                {.num_encoder_layers = 2,
                                                 .num_decoder_layers = 2,
                                                 .dim_feedforward = 12,
                                                 .dropout = 0,
                                                 .activation = static_cast<nn::Activation>(between(0, 1)),
                                                 .batch_first = batch_first,
                                                 .norm_first = between(0, 1) == 1,
                                                 .bias = between(0, 1) == 1,
                                                 .rotary = between(0, 1) == 1}));
    const std::int64_t count = between(1, 4);
    const Tensor src = doubles({count, between(1, 7), 8});
    const Tensor tgt = doubles({count, between(1, 7), 8});
    const auto padding_for = [&](const Tensor& x) {
      if (round % 2 == 0) return random_padding(count, x.size(1));
      return arange(x.size(1)) >= randint(x.size(1) + 1, {count, 1});
    };
    const Tensor src_padding = padding_for(src);
    const Tensor tgt_padding = padding_for(tgt);
    CAPTURE(round, src_padding, tgt_padding);

    const nn::TransformerCallOptions causality{.src_is_causal = between(0, 1) == 1,
                                               .tgt_is_causal = between(0, 1) == 1,
                                               .memory_is_causal = between(0, 1) == 1};
    nn::TransformerCallOptions options = causality;
    options.src_key_padding_mask = PaddingMask(src_padding);
    options.tgt_key_padding_mask = PaddingMask(tgt_padding);
    const auto arranged = [&](const Tensor& x) { return batch_first ? x : transpose(x, 0, 1); };
    const auto packed = [](const Tensor& x, const Tensor& padding) {
      return pack_padded_sequence(x, PaddingMask(padding), {.batch_first = true});
    };
    CHECK(distance(packed(arranged(model(arranged(src), arranged(tgt), options)), tgt_padding).data(),
                   model(packed(src, src_padding), packed(tgt, tgt_padding), causality).data()) < 1e-9);

    const Tensor tgt_bias = doubles({tgt.size(1), tgt.size(1)});
    const Tensor memory_bias = doubles({count, tgt.size(1), src.size(1)});
    options.tgt_mask = AttentionMask::from_bias(tgt_bias);
    options.memory_mask = AttentionMask::from_bias(memory_bias);
    const Tensor batch = arranged(model(arranged(src), arranged(tgt), options));
    CHECK(equal(masked_fill(batch, unsqueeze(tgt_padding, 2), 0), batch));
    for (std::int64_t b = 0; b < count; ++b) {
      const Tensor rows = real_columns(tgt_padding, b);
      nn::TransformerCallOptions own = causality;
      own.tgt_mask = part_of(tgt_bias, rows, rows);
      own.memory_mask = part_of(select(memory_bias, 0, b), rows, real_columns(src_padding, b));
      CHECK(distance(real_tokens(batch, tgt_padding, b),
                     model(real_tokens(src, src_padding, b), real_tokens(tgt, tgt_padding, b), own)) < 1e-9);
    }
  }
}

TEST_CASE("a floating padding mask shifts the scores in a stack too") {
  manual_seed(7);
  const auto layer = prepared(nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 6, .dropout = 0}));
  const Tensor x = doubles({3, 4});
  const Tensor masked = layer(x, {.key_padding_mask = PaddingMask(tensor({-1.0, -INFINITY, 2.0}))});
  const AttentionMask bias = AttentionMask::from_bias(tensor({{-1.0, 2.0}, {-1.0, 2.0}}));
  CHECK(distance(slice(masked, 0, 0, 3, 2), layer(slice(x, 0, 0, 3, 2), {.attn_mask = bias})) < 1e-10);
}

TEST_CASE("every mode gives the same numbers, but for dropout") {
  manual_seed(8);
  const Tensor x = randn({4, 2, 8});
  const nn::EncoderCallOptions options{.key_padding_mask = PaddingMask::from_lengths({3, 1}, 4)};
  nn::TransformerEncoder encoder(8, 2,
                                 {.num_layers = 2, .dim_feedforward = 8, .dropout = 0, .final_norm = true});
  const Tensor trained = encoder(x, options);
  CHECK(trained.shape() == x.shape());
  CHECK(equal(select(trained, 0, 3), zeros({2, 8})));
  encoder.eval();
  CHECK(equal(encoder(x, options), trained));

  nn::TransformerEncoder dropping(
      8, 2, {.num_layers = 2, .dim_feedforward = 8, .dropout = 0.5, .final_norm = true});
  dropping.load_state_dict(encoder.state_dict());
  dropping.train();
  const NoGrad no_grad;
  CHECK(distance(dropping(x, options), trained) > 0.01);
  dropping.eval();
  CHECK(equal(dropping(x, options), trained));
}

TEST_CASE("parameters have PyTorch's names, and layers start out different") {
  using Names = std::vector<std::string>;
  CHECK(names_of(nn::MultiheadAttention(4, 2)) ==
        Names{"in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"});
  CHECK(names_of(nn::MultiheadAttention(4, 2, {.bias = false, .kdim = 3})) ==
        Names{"q_proj_weight", "k_proj_weight", "v_proj_weight", "out_proj.weight"});
  const nn::TransformerDecoder decoder(4, 2, {.num_layers = 2, .dim_feedforward = 4, .final_norm = true});
  CHECK(decoder.state_dict().contains("layers.1.multihead_attn.out_proj.bias"));
  CHECK(decoder.state_dict().contains("norm.weight"));
  CHECK_FALSE(equal(decoder.layers[0].linear1.weight, decoder.layers[1].linear1.weight));
}

TEST_CASE("wrong sizes and masks are refused in the called module's name") {
  CHECK_THROWS_WITH(nn::MultiheadAttention(6, 4), mentions("6 and 4"));
  CHECK_THROWS_WITH(nn::MultiheadAttention(6, 2, {.rotary = true}), mentions("even head_dim"));
  CHECK_THROWS_WITH(nn::TransformerEncoder(4, 2, {.num_layers = 0}), mentions("num_layers"));
  CHECK_THROWS_WITH(nn::TransformerEncoderLayer(4, 2, {.dropout = -1}), mentions("dropout"));

  nn::TransformerDecoderLayer layer(4, 2, {.dim_feedforward = 4});
  layer.train(GENERATE(false, true));
  const Tensor x = ones({3, 2, 4});
  CHECK_THROWS_WITH(layer(ones({3, 2, 5}), x),
                    mentions("TransformerDecoderLayer: expected tgt of shape [..., 4], but got [3, 2, 5]"));
  CHECK_THROWS_WITH(layer(x, ones({3, 1, 4})), mentions("2 sequences"));
  CHECK_THROWS_WITH(layer(ones({4}), x), mentions("[L, B, E]"));
  CHECK_THROWS_WITH(layer(x, to(x, DType::float64)), mentions("memory to be float32"));
  CHECK_THROWS_WITH(layer(x, x, {.tgt_key_padding_mask = PaddingMask(zeros({3, 2}))}),
                    mentions("of tgt to have shape [2, 3]"));
  CHECK_THROWS_WITH(layer(x, x, {.tgt_key_padding_mask = PaddingMask(tensor({{0, 0, 1}, {0, 1, 1}}))}),
                    mentions("only bool and floating types of key_padding_mask are supported"));
  CHECK_THROWS_WITH(
      layer(x, x, {.tgt_mask = AttentionMask::from_bias(zeros({4, 3, 3})), .tgt_is_causal = true}),
      mentions("expected tgt_mask") && mentions("got [4, 3, 3]"));
  CHECK_THROWS_WITH(layer.self_attn(x, x, ones({2, 2, 4})), mentions("key and value"));
}

TEST_CASE("a decoder layer has first and second derivatives") {
  manual_seed(9);
  const bool rotary = GENERATE(false, true);
  const auto layer = prepared(nn::TransformerDecoderLayer(
      4, 2,
      {.dim_feedforward = 3, .activation = nn::Activation::gelu, .norm_first = rotary, .rotary = rotary}));
  const PaddingMask mask(tensor({{true, false, false}, {false, true, false}}));
  const std::vector<Tensor> in{doubles({3, 2, 4}, true), doubles({2, 2, 4}, true), doubles({3, 3}, true),
                               layer.self_attn.in_proj_weight, layer.multihead_attn.in_proj_bias};
  const auto f = [&] {
    return layer(
        in[0], in[1],
        {.tgt_mask = AttentionMask::from_bias(in[2]), .tgt_key_padding_mask = mask, .tgt_is_causal = true});
  };
  CHECK(gradcheck(f, in).failure.empty());
  CHECK(gradgradcheck(f, in).failure.empty());
}

TEST_CASE("in cross-attention a real query gets the result that it has alone, whatever its size") {
  manual_seed(10);
  const bool rotary = GENERATE(false, true);
  const double size = GENERATE(1.0, 2e6, 1e30);
  const double garbage = GENERATE(0.5, NAN);
  const nn::MultiheadAttention attend(4, 2, {.batch_first = true, .rotary = rotary});
  const Tensor query = randn({1, 3, 4}) * size;
  const Tensor real = randn({1, 2, 4});
  const Tensor key = cat({real, full({1, 1, 4}, garbage)}, 1);
  const nn::MultiheadAttentionCallOptions options{
      .key_padding_mask = PaddingMask::from_lengths({2}, 3),
      .query_padding_mask = rotary ? PaddingMask::from_lengths({3}, 3) : PaddingMask()};
  CHECK(distance(attend(query, key, key, options).output, attend(query, real, real).output) < 1e-5);
}

TEST_CASE("a call with one input is self-attention, whose mask pads the queries too") {
  manual_seed(14);
  const bool rotary = GENERATE(false, true);
  const auto attend = prepared(nn::MultiheadAttention(4, 2, {.batch_first = true, .rotary = rotary}));
  const Tensor padding = tensor({{true, false, true, false}, {false, false, false, true}});
  const PaddingMask mask(padding);
  const Tensor x = masked_fill(doubles({2, 4, 4}), unsqueeze(padding, 2), NAN);
  const Tensor output = attend(x, {.key_padding_mask = mask, .is_causal = true}).output;
  CHECK(equal(masked_fill(output, unsqueeze(padding, 2), 0), output));
  CHECK(equal(attend(x, {.is_causal = true, .query_padding_mask = mask}).output, output));
  const PackedSequence packed = pack_padded_sequence(x, mask, {.batch_first = true});
  for (std::int64_t b = 0; b < 2; ++b) {
    const Tensor alone = attend(packed[b], packed[b], packed[b], {.is_causal = true}).output;
    CHECK(distance(real_tokens(output, padding, b), alone) < 1e-10);
    CHECK(distance(attend(packed, {.is_causal = true}).output[b], alone) < 1e-10);
  }
}

TEST_CASE("where the queries' padding matters, it is asked for and never guessed") {
  manual_seed(15);
  const NoGrad no_grad;
  const bool rotary = GENERATE(false, true);
  const nn::MultiheadAttention attend(4, 2, {.batch_first = true, .rotary = rotary});
  const Tensor x = randn({1, 3, 4});
  const Tensor real = slice(x, 1, 0, 2);
  const auto run = [&](const Tensor& query, const Tensor& key, const PaddingMask& of_keys,
                       const PaddingMask& of_queries = {}) {
    nn::KVCache cache;
    return attend(query, key, key,
                  {.key_padding_mask = of_keys,
                   .is_causal = true,
                   .cache = rotary ? nullptr : &cache,
                   .query_padding_mask = of_queries})
        .output;
  };
  const PaddingMask two = PaddingMask::from_lengths({2}, 3);
  const PaddingMask three = PaddingMask::from_lengths({3}, 3);
  for (const Tensor& query : {x, clone(x), real}) {
    CHECK_THROWS_WITH(run(query, x, two), mentions("query_padding_mask"));
  }
  CHECK(distance(run(x, x, two, three), run(x, real, {})) < 1e-5);
  CHECK(distance(run(clone(x), x, two, two), run(x, x, two, two)) < 1e-5);
  CHECK(distance(run(x, x, three), run(x, x, {})) < 1e-5);
  CHECK(distance(run(slice(x, 1, 2), x, two), run(slice(x, 1, 2), real, {})) < 1e-5);
}

TEST_CASE("a query_padding_mask skips the padded queries") {
  manual_seed(11);
  const bool rotary = GENERATE(false, true);
  const auto attend = prepared(nn::MultiheadAttention(4, 2, {.batch_first = true, .rotary = rotary}));
  const Tensor query_padding = tensor({{true, false, false, false}, {false, false, true, true}});
  const Tensor key_padding = tensor({{false, false, false, false}, {false, true, false, false}});
  const Tensor query = masked_fill(doubles({2, 4, 4}), unsqueeze(query_padding, 2), NAN);
  const Tensor key = masked_fill(doubles({2, 4, 4}), unsqueeze(key_padding, 2), NAN);
  const Tensor output = attend(query, key, key,
                               {.key_padding_mask = PaddingMask(key_padding),
                                .is_causal = true,
                                .query_padding_mask = PaddingMask(query_padding)})
                            .output;
  CHECK(equal(masked_fill(output, unsqueeze(query_padding, 2), 0), output));
  CHECK(all(isfinite(flat_gradients(output, attend.parameters()))).item<bool>());
  for (std::int64_t b = 0; b < 2; ++b) {
    const Tensor keys = real_tokens(key, key_padding, b);
    CHECK(distance(real_tokens(output, query_padding, b),
                   attend(real_tokens(query, query_padding, b), keys, keys, {.is_causal = true}).output) <
          1e-10);
  }
}

TEST_CASE("fewer key heads equal full heads that repeat their weights") {
  manual_seed(12);
  const auto grouped = prepared(nn::MultiheadAttention(8, 4, {.rotary = true, .num_kv_heads = 2}));
  REQUIRE(grouped.k_proj_weight.shape() == Shape{4, 8});
  const auto repeated = [](const Tensor& rows) {
    return index_select(rows, 0, tensor({0, 1, 0, 1, 2, 3, 2, 3}));
  };
  const std::vector<Tensor> biases = split(grouped.in_proj_bias, {8, 4, 4});
  auto full = prepared(nn::MultiheadAttention(8, 4, {.rotary = true}));
  full.in_proj_weight =
      cat({grouped.q_proj_weight, repeated(grouped.k_proj_weight), repeated(grouped.v_proj_weight)});
  full.in_proj_bias = cat({biases[0], repeated(biases[1]), repeated(biases[2])});
  full.out_proj.weight = grouped.out_proj.weight;
  full.out_proj.bias = grouped.out_proj.bias;
  const Tensor x = doubles({5, 2, 8});
  const Tensor output = grouped(x, x, x).output;
  const Tensor expected = full(x, x, x).output;
  CHECK(distance(output, expected) < 1e-10);
  CHECK(distance(flat_gradients(output, grouped.parameters()),
                 flat_gradients(expected, grouped.parameters())) < 1e-9);
  CHECK(nn::TransformerEncoder(8, 4, {.num_layers = 1, .dim_feedforward = 2, .num_kv_heads = 1})
            .layers[0]
            .self_attn.v_proj_weight.size(0) == 2);
  CHECK_THROWS_WITH(nn::MultiheadAttention(8, 4, {.num_kv_heads = 3}), mentions("num_kv_heads"));
}

TEST_CASE("a layer applies the activation that it is given") {
  manual_seed(13);
  const bool is_silu = GENERATE(false, true);
  const auto layer = prepared(nn::TransformerEncoderLayer(
      4, 2,
      {.dim_feedforward = 6,
       .dropout = 0,
       .activation = is_silu ? nn::Activation::silu : nn::Activation::gelu_tanh}));
  const Tensor x = doubles({3, 4});
  const Tensor y = layer.norm1(x + layer.self_attn(x, x, x).output);
  const Tensor units = is_silu ? silu(layer.linear1(y)) : gelu(layer.linear1(y), {GeluApproximation::tanh});
  CHECK(distance(layer(x), layer.norm2(y + layer.linear2(units))) < 1e-10);
}

TEST_CASE("too many layers are refused at once") {
  CHECK_THROWS_WITH(nn::TransformerEncoder(4, 2, {.num_layers = 1LL << 40}), mentions("num_layers"));
  CHECK_THROWS_WITH(nn::TransformerDecoder(4, 2, {.num_layers = 1LL << 30}), mentions("num_layers"));
  CHECK_THROWS_WITH(nn::Transformer(4, 2, {.num_encoder_layers = 1, .num_decoder_layers = 1LL << 40}),
                    mentions("num_layers"));
}

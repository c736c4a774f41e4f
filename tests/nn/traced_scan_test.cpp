// A parallel scan traces its step. Each step here is held to the same scan without `parallel`, which does
// not.
#include "tests/nn/scan_ways.hpp"
#include "tests/support/threads.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// More sequences than a trace has dummy rows.
const Lengths lengths{4, 0, 9, 3, 5, 5, 1, 7, 0, 2, 8, 1, 3, 2, 6, 1};
const std::int64_t sequences = std::ssize(lengths);

// A custom op in a step has the whole derivative checked for linearity, which all built-in ops must pass.
std::string compare(const ScanFunction& step, const PackedSequence& x, const Tensors& state,
                    const Tensors& captured) {
  auto with_custom_op = [&](const Tensor& tokens, const Tensors& old) {
    ScanStep result = step(tokens, old);
    result.output = with_backward(result.output, [](const Tensor& grad, const Tensor&) { return grad; });
    return result;
  };
  return compare_ways({with_custom_op, x, state, captured});
}

struct Pieces {
  explicit Pieces(std::int64_t size) : width(size) {}

  std::int64_t width;
  Tensor weight = (doubles({width, width}) / width).requires_grad_();
  Tensor wide = (doubles({width, 2 * width}) / width).requires_grad_();
  Tensor vector = doubles({width}, true);
  Tensor number = doubles({}, true);

  Tensor by_head() const { return reshape(wide, {2, width, width}); }
  Tensors variables() const { return {weight, wide, vector, number}; }
};

using Mix = Tensor (*)(const Pieces& p, const Tensor& a, const Tensor& b);

// Each makes one [rows, width] of two, row by row.
// clang-format off
const std::vector<std::pair<const char*, Mix>> mixes{
    {"numbers", [](auto&, auto& a, auto& b) { return (1 - a) * 0.5 + pow(b, 3) / 7; }},
    {"captured", [](auto& p, auto& a, auto& b) { return a * p.vector + b * p.number; }},
    {"computed from captured", [](auto& p, auto& a, auto& b) { return a * exp(-p.vector) + matmul(b, transpose(p.weight * p.number, 0, 1)); }},
    {"one weight twice", [](auto& p, auto& a, auto& b) { return linear(a, p.weight, p.vector) * linear(b, p.weight, p.vector); }},
    {"frozen weight", [](auto& p, auto& a, auto& b) { return linear(a + b, p.weight.detach(), p.vector); }},
    {"fused linear", [](auto& p, auto& a, auto& b) { return fused_linear(a, p.weight, p.vector, {.activation = Activation::gelu, .residual = b}); }},
    {"product with a vector", [](auto& p, auto& a, auto& b) { return unsqueeze(matmul(a, p.vector), 1) * b; }},
    {"weight on the left", [](auto& p, auto& a, auto& b) { return einsum("ij,bj->bi", {p.weight, a}) * squeeze(matmul(p.weight, unsqueeze(b, 2)), 2); }},
    {"vector on the left", [](auto& p, auto& a, auto& b) { return unsqueeze(einsum("k,bk->b", {p.vector, a}), 1) * b; }},
    {"captured, with no slope", [](auto& p, auto& a, auto& b) { return a * sign(p.vector) + b; }},
    {"cat", [](auto& p, auto& a, auto& b) { return linear(cat({a, b}, 1), p.wide); }},
    {"cat with a captured row", [](auto& p, auto& a, auto& b) { return linear(cat({expand(p.vector, a.shape()), a * b}, 1), p.wide); }},
    {"made in the step", [](auto& p, auto& a, auto& b) { return linear(cos(zeros_like(a) + p.vector), p.weight) * a + ones_like(b) * b; }},
    {"gates", [](auto& p, auto& a, auto& b) { const Tensors halves = chunk(matmul(a, p.wide), 2, 1); return sigmoid(halves[0]) * halves[1] + b; }},
    {"stack", [](auto& p, auto& a, auto& b) { return sum(linear(stack({a, b}, 1), p.weight, p.vector) * p.number, 1); }},
    {"layer_norm", [](auto& p, auto& a, auto& b) { return a + layer_norm(a, {p.width}, {.weight = p.vector, .bias = p.vector}) * b; }},
    {"rms_norm", [](auto& p, auto& a, auto& b) { return rms_norm(a + b, {p.width}); }},
    {"softmax", [](auto&, auto& a, auto& b) { return softmax(a, 1) * log_softmax(b, -1); }},
    {"reductions", [](auto&, auto& a, auto& b) { return a * mean(b, 1, {.keepdim = true}) + amax(a, 1, {.keepdim = true}) + logsumexp(b, 1, {.keepdim = true}); }},
    {"norm", [](auto&, auto& a, auto& b) { return b / (1 + norm(a, 2, 1, {.keepdim = true})); }},
    {"a matrix for each row", [](auto&, auto& a, auto& b) { return squeeze(matmul(tanh(unsqueeze(a, 2) * unsqueeze(b, 1)), unsqueeze(a, 2)), 2) / 4; }},
    {"where", [](auto&, auto& a, auto& b) { return where(a > b, a * 2, clamp(b, -0.5, 0.5)); }},
    {"detach", [](auto&, auto& a, auto& b) { return a + (sign(a) - a).detach() * b; }},
    {"cumsum, flip and roll", [](auto&, auto& a, auto& b) { return cumsum(a, 1) / 4 + flip(b, 1) * roll(a, 1, 1); }},
    {"pad", [](auto&, auto& a, auto& b) { return pad(slice(a, 1, 1), {1, 0}, {.value = 2}) * b; }},
    {"lookup", [](auto& p, auto& a, auto& b) { return embedding(argmax(a, 1), p.weight) * b + a; }},
    {"cross_entropy", [](auto&, auto& a, auto& b) { return a + b * unsqueeze(cross_entropy(b, argmax(a, 1), {.reduction = Reduction::none}), 1); }},
    {"softmax down columns", [](auto&, auto& a, auto& b) { return select(softmax(stack({a, b}, 1), 1), 1, 0); }},
    {"sort and gather", [](auto&, auto& a, auto& b) { return gather(a, 1, sort(a).indices) * b; }},
    {"a matrix on the left of matrices", [](auto& p, auto& a, auto& b) { return mean(matmul(p.weight, stack({a, b}, 2)), 2); }},
    {"a weight for each head", [](auto& p, auto& a, auto& b) { return sum(matmul(unsqueeze(stack({a, b}, 1), 2), p.by_head()), {1, 2}); }},
    {"the same on the left", [](auto& p, auto& a, auto& b) { return sum(matmul(p.by_head(), unsqueeze(stack({a, b}, 1), 3)), {1, 3}); }},
    {"the same by einsum", [](auto& p, auto& a, auto& b) { return sum(einsum("bhi,hij->bhj", {stack({a, b}, 1), p.by_head()}), 1); }},
    {"a product that is summed", [](auto& p, auto& a, auto& b) { return b * unsqueeze(sum(einsum("be,je->bj", {a, p.weight}), 1), 1); }},
    {"heads that are summed", [](auto& p, auto& a, auto& b) { return b * prod(sum(einsum("bhi,hij->bhj", {stack({a, b}, 1), p.by_head()}), 2), 1, {.keepdim = true}); }},
    {"a matrix on the left of wide ones", [](auto& p, auto& a, auto& b) { return sum(matmul(narrow(p.wide, 1, 0, 2), stack({a, b}, 1)), 1); }},
    {"conv1d", [](auto& p, auto& a, auto& b) { return mean(conv1d(stack({a, b}, 1), narrow(transpose(p.by_head(), 0, 1), 2, 0, 3), p.vector, {.padding = 1}), 1); }},
    {"conv2d down and across", [](auto& p, auto& a, auto& b) { const Tensor x = unsqueeze(stack({a, b}, 1), 1); const Tensor taps = narrow(flatten(p.by_head()), 0, 0, 2); return mean(conv2d(x, reshape(taps, {1, 1, 2, 1}), {}, {.padding = {1, 0}}), {1, 2}) * mean(narrow(conv2d(x, reshape(taps, {1, 1, 1, 2}), {}, {.padding = {0, 1}}), 3, 0, p.width), {1, 2}); }},
    {"conv_transpose1d and pooling", [](auto& p, auto& a, auto& b) { const Tensor x = conv_transpose1d(stack({a, b}, 1), narrow(p.by_head(), 2, 0, 2), p.vector, {.stride = 2}); return mean(max_pool2d(unsqueeze(x, 1), {1, 2}) + avg_pool2d(unsqueeze(x, 1), {1, 2}), {1, 2}); }},
    {"group_norm", [](auto& p, auto& a, auto& b) { return prod(group_norm(stack({a, b}, 2), 1, {.weight = p.vector, .bias = p.vector}), 2) + mean(group_norm(stack({a, b}, 1), 2, {.weight = narrow(p.vector, 0, 0, 2)}), 1); }},
    {"depthwise conv1d", [](auto& p, auto& a, auto& b) { return mean(conv1d(stack({a, b}, 1), narrow(p.by_head(), 1, 0, 1), {}, {.groups = 2, .causal = true}), 1); }},
    {"cumprod", [](auto&, auto& a, auto& b) { return cumprod(sigmoid(a), 1) * b; }},
    {"linear_scan", [](auto& p, auto& a, auto& b) { return linear_scan(sigmoid(p.vector), a, sum(b, 1), {.reverse = true, .dim = 1}); }},
    {"attention", [](auto& p, auto& a, auto& b) { return squeeze(scaled_dot_product_attention(unsqueeze(a, 1), stack({a, b}, 1), linear(stack({b, a}, 1), p.weight)), 1); }},
    {"causal attention", [](auto&, auto& a, auto& b) { const Tensor x = stack({a, b, a * b}, 1); return sum(scaled_dot_product_attention(x, x, x, {.is_causal = true}), 1); }},
    {"attention with a bias", [](auto&, auto& a, auto& b) { const Tensor x = unsqueeze(a, 2); return squeeze(scaled_dot_product_attention(x, x, x, {AttentionMask::from_bias(x * unsqueeze(b, 1))}), 2); }},
    {"attention with a shared bias", [](auto& p, auto& a, auto& b) { const Tensor x = unsqueeze(a, 2); return squeeze(scaled_dot_product_attention(x, x, unsqueeze(b, 2), {AttentionMask::from_bias(p.weight)}), 2); }},
    {"checked values", [](auto& p, auto& a, auto& b) { return embedding(nn::greedy(a) % (argmax(b, 1) + 1), p.weight) * b + a; }},
};
// clang-format on

ScanStep mixed(Mix mix, const Pieces& pieces, const Tensor& tokens, const Tensors& state) {
  const Tensor h = tanh(mix(pieces, tokens, state[0]));
  return {h, {h}};
}

}  // namespace

TEST_CASE("steps of all kinds of ops are traced, forward and backward") {
  const Threads threads(GENERATE(1, 3));
  const Pieces pieces(GENERATE(3, 22));  // one is a multiple of the number of dummy rows
  for (const auto& [name, mix] : mixes) {
    INFO(name << ", width " << pieces.width);
    auto step = [&, mix = mix](const Tensor& tokens, const Tensors& state) {
      return mixed(mix, pieces, tokens, state);
    };
    CHECK(compare(step, random_batch(lengths, {pieces.width}, true),
                  {doubles({sequences, pieces.width}, true)}, pieces.variables()) == traced);
  }
}

TEST_CASE("steps of all kinds of ops are traced for a single sequence") {
  const Pieces pieces(3);
  for (const auto& [name, mix] : mixes) {
    INFO(name);
    auto step = [&, mix = mix](const Tensor& tokens, const Tensors& state) {
      return mixed(mix, pieces, tokens, state);
    };
    CHECK(compare_ways({step, random_batch({5}, {3}, true), {doubles({1, 3})}, pieces.variables()}) ==
          traced);
  }
}

TEST_CASE("random steps are traced, however their results are wired to the states") {
  const Threads threads(2);
  const Pieces pieces(4);
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed " << seed);
    manual_seed(seed);
    const Lengths choices = random_lengths(20, 0, 1000);
    auto step = [&](const Tensor& tokens, const Tensors& state) {
      auto choice = choices.begin();
      auto pick = [&](const auto& list) { return list[*choice++ % list.size()]; };
      Tensors values = state;
      values.push_back(tokens);
      for (int i = 0; i < 4; ++i) {
        const Mix mix = pick(mixes).second;
        const Tensor a = pick(values);
        values.push_back(tanh(mix(pieces, a, pick(values))));
      }
      return ScanStep{values.back() + tokens, {pick(values), pick(values), pick(values)}};
    };
    const Tensors state{doubles({sequences, 4}, true), doubles({sequences, 4}, true),
                        doubles({sequences, 4})};
    CHECK(compare(step, random_batch(lengths, {4}, true), state, pieces.variables()) == traced);
  }
}

TEST_CASE("a decoder with a built-in cell, integer tokens and attention over a memory is traced") {
  const Threads threads(3);
  nn::Embedding embed{5, 4};
  nn::LSTMCell cell{8, 4};
  embed.to(DType::float64);
  cell.to(DType::float64);
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor& memory = state[2];
    const Tensor weights = softmax(squeeze(matmul(memory, unsqueeze(state[0], 2)), 2), 1);
    const Tensor context = sum(unsqueeze(weights, 2) * memory, 1);
    const auto [h, c] = cell(cat({embed(tokens), context}, 1), {state[0], state[1]});
    return ScanStep{h, {h, c, memory, state[3] + tokens}};
  };
  const SequenceLayout layout(lengths);
  Tensors variables = cell.parameters();
  variables.push_back(embed.weight);
  const Tensor zero = zeros({sequences, 4}, {.dtype = DType::float64});
  const Tensors state{zero, zero, doubles({sequences, 6, 4}, true), arange(sequences)};
  CHECK(compare(step, {randint(0, 5, {layout.tokens()}), layout}, state, variables) == traced);
}

TEST_CASE("attention with heads over a padded memory is traced, however the memory lies") {
  const Threads threads(3);
  const bool by_token = GENERATE(false, true);
  const bool has_mask = GENERATE(false, true);
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor memory = by_token ? transpose(state[1], 1, 2) : state[1];
    AttentionOptions options{.enable_gqa = true};
    if (has_mask) options.attn_mask = AttentionMask::from_hidden(unsqueeze(state[2], 1));
    const Tensor h = scaled_dot_product_attention(tokens + state[0], memory, memory, options);
    return ScanStep{h, {h, state[1], state[2]}};
  };
  const Tensors state{doubles({sequences, 4, 1, 3}, true),
                      doubles(by_token ? Shape{sequences, 5, 2, 3} : Shape{sequences, 2, 5, 3}, true),
                      arange(5) >= randint(6, {sequences, 1})};
  CHECK(compare(step, random_batch(lengths, {4, 1, 3}, true), state, {}) == traced);
}

TEST_CASE("a transformer layer over the slots of a state is traced") {
  const Threads threads(3);
  nn::TransformerEncoderLayer layer{4, 2, {.dim_feedforward = 6, .dropout = 0, .batch_first = true}};
  layer.to(DType::float64);
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor slots = layer(state[0] + tokens);
    return ScanStep{slots, {slots}};
  };
  CHECK(compare(step, random_batch(lengths, {3, 4}, true), {doubles({sequences, 3, 4}, true)},
                layer.parameters()) == traced);
}

TEST_CASE("a traced step draws what an untraced one does, and refuses the same values") {
  const Threads threads(2);
  using Draw = Tensor (*)(const Tensor& weights);
  const auto [draw, complaint] = GENERATE(table<Draw, std::string>({
      {[](const Tensor& weights) { return bernoulli(weights); }, "bernoulli: expected probabilities"},
      {[](const Tensor& weights) { return multinomial(weights, 2); }, "not negative"},
      {[](const Tensor& weights) { return nn::sample(log(weights), {.top_k = 3}); }, "finite largest logit"},
  }));
  const PackedSequence weights = random_batch(lengths, {5});
  copy_(weights.data(), sigmoid(weights.data()));
  const ScanCase given{[draw = draw](const Tensor& tokens, const Tensors&) { return ScanStep{draw(tokens)}; },
                       weights};
  CHECK(compare_ways(given) == traced);

  fill_(weights[2][7], -1);
  CHECK_THROWS_WITH(outcome_of(given, true), mentions(complaint));
}

TEST_CASE("a step that a trace could not repeat is called at every step") {
  const Threads threads(3);
  const Pieces pieces(3);
  // clang-format off
  const Mix mix = GENERATE(
      as<Mix>{},
      [](auto&, auto& a, auto& b) { return any(a > 1).template item<bool>() ? where(a > 1, 1, a) + b : a + b; },
      [](auto&, auto& a, auto& b) { return a.template data<double>() != nullptr ? a * b : a; },
      [](auto&, auto& a, auto& b) { return transpose(contiguous(transpose(a, 0, 1)), 0, 1) * b; },
      [](auto&, auto& a, auto& b) { return index_select(a, 0, arange(a.size(0))) * b; },
      [](auto&, auto& a, auto& b) { return checkpoint([](const Tensors& in) { return in[0] * in[1]; }, {a, b}); },
      [](auto&, auto& a, auto& b) { Tensor y = a * b; y.register_hook([](const Tensor& g) { return g / 2; }); return y; },
      [](auto&, auto& a, auto& b) { std::vector local{1.0, 2.0, 3.0}; return (a + borrow(local.data(), {3})) * b; },
      [](auto&, auto& a, auto& b) { try { return a.template to_vector<double>().empty() ? a : a * b; } catch (...) { return a; } });
  // clang-format on
  auto step = [&](const Tensor& tokens, const Tensors& state) { return mixed(mix, pieces, tokens, state); };
  CHECK_THAT(compare(step, random_batch(lengths, {3}, true), {doubles({sequences, 3}, true)}, {}),
             mentions("not traced"));
}

TEST_CASE("a derivative that cannot be traced is still right, after the step's variables are gone") {
  const PackedSequence x = random_batch(lengths, {3}, true);
  const Tensor leaf = doubles({3}, true);
  auto gradients = [&](bool parallel) {
    Tensor output;
    {
      const Tensor scale = exp(leaf);
      auto step = [&](const Tensor& tokens, const Tensors& state) {
        const Tensor h = custom_op(
            "square", {sin(tokens * scale + state[0])}, [](const Tensors& in) { return in[0] * in[0]; },
            [](const Tensor& grad, const Tensors& in, const Tensor&) {
              return Tensors{2 * grad * borrow(in[0].data<double>(), grad.shape())};
            });
        return ScanStep{h, {h}};
      };
      output = scan(step, x, {zeros({sequences, 3}, {.dtype = DType::float64})}, {.parallel = parallel})
                   .output.data();
    }
    return grad(sum(output), {x.data(), leaf});
  };
  const Tensors expected = gradients(false);
  const Tensors actual = gradients(true);
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(distance(actual[i], expected[i]) < 1e-9);
}

TEST_CASE("gradients of both orders are checked on a parallel scan with dropout") {
  auto loss = [](const Tensors& in) {
    const RandomScope same_masks(7);
    auto step = [&](const Tensor& tokens, const Tensors& state) {
      const Tensor h = dropout(tanh(tokens + linear(state[0], in[1])), 0.3);
      return ScanStep{h, {h}};
    };
    const Tensor zero = zeros({2, 2}, {.dtype = DType::float64});
    return sum(sin(scan(step, {in[0], {3, 2}}, {zero}, {.parallel = true}).output.data()));
  };
  const Tensors inputs{doubles({5, 2}, true), doubles({2, 2}, true)};
  CHECK(gradcheck(loss, inputs));
  CHECK(gradgradcheck(loss, inputs));
}

TEST_CASE("a step of thousands of ops is traced") {
  auto step = [](const Tensor& tokens, const Tensors& state) {
    Tensor h = state[0];
    for (int i = 0; i < 8000; ++i) h = h * 0.5 + tokens;
    return ScanStep{h, {h}};
  };
  CHECK(compare_ways({step, random_batch({3, 2}, {2}, true), {doubles({2, 2})}}) == traced);
}

TEST_CASE("a state that no gradient reaches stays out of a traced backward pass") {
  const Tensor used = ones({1}, {.requires_grad = true});
  const Tensor unused = ones({1}, {.requires_grad = true});
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    return ScanStep{tokens * used, {sqrt(state[0] * used * unused)}};  // whose slope at 0 is infinite
  };
  sum(scan(step, {ones({4, 1}), {4}}, {zeros({1, 1})}, {.parallel = true}).output.data()).backward();
  CHECK(used.grad().item<float>() == 4);
  CHECK_FALSE(unused.grad().defined());
}

TEST_CASE("a state needs a gradient only if one can come through it") {
  const Tensor weight = ones({1}, {.requires_grad = true});
  const Tensor buffer = ones({1});
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor h = state[0] + tokens * weight + state[2] * buffer;
    return ScanStep{h, {h, state[0], state[2], state[3] + 1, h.detach()}};
  };
  const ScanResult result =
      scan(step, {ones({4, 1}), {4}}, Tensors(5, ones({1, 1})), {.parallel = GENERATE(false, true)});
  for (std::size_t i = 0; i < result.state.size(); ++i) CHECK(result.state[i].requires_grad() == (i < 2));

  mul_(buffer, 2);  // which no derivative needs
  sum(result.state[1]).backward();
  CHECK(weight.grad().item<float>() == 3);
}

TEST_CASE("a traced scan sees each change to a weight") {
  const Tensor weight = ones({2, 2}, {.requires_grad = true});
  auto total = [&] {
    auto step = [&](const Tensor& tokens, const Tensors&) { return ScanStep{linear(tokens, weight)}; };
    return sum(
        scan(step, {ones({4, 2}, {.requires_grad = true}), {4}}, {}, {.parallel = true}).output.data());
  };
  const Tensor before = total();
  mul_(weight.detach(), 3);
  CHECK(before.item<float>() == 16);
  CHECK(total().item<float>() == 48);
  CHECK_THROWS_WITH(before.backward(), mentions("changed in place"));
}

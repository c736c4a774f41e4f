// Attention beyond the usual workloads. Prints the milliseconds of each case, the least of several turns.
#include <weft/weft.hpp>

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <fstream>

using namespace weft;

namespace {

using Case = std::pair<const char*, std::function<void()>>;

// The cases take turns, so that a busy machine slows all alike. Each is also given as a multiple of the
// first.
void compare(int rounds, const std::vector<Case>& cases) {
  std::vector<double> least(cases.size(), INFINITY);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      cases[i].second();
      const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
      least[i] = std::min(least[i], time.count());
    }
  }
  for (std::size_t i = 0; i < cases.size(); ++i) {
    fmt::print("{:<52}{:9.3f} ms {:6.2f}x\n", cases[i].first, least[i], least[i] / least[0]);
  }
}

// The sizes of the workload `encoder`.
constexpr std::int64_t words = 5000;
constexpr std::int64_t tags = 17;
constexpr std::int64_t width = 128;
constexpr std::int64_t heads = 4;
constexpr double p = 0.1;

// A layer as a user writes it, from the plainest ops. It borrows a built-in layer's weights.
PackedSequence plain_layer(const nn::TransformerEncoderLayer& layer, const PackedSequence& x) {
  const nn::MultiheadAttention& attention = layer.self_attn;
  const Tensor joint = linear(x.data(), attention.in_proj_weight, attention.in_proj_bias);
  const std::vector<Tensor> qkv = unbind(unflatten(joint, 1, {3, heads, -1}), 1);
  const PackedSequence context = scaled_dot_product_attention(x.with_data(qkv[0]), x.with_data(qkv[1]),
                                                              x.with_data(qkv[2]), {.dropout_p = p});
  const Tensor y = layer.norm1(x.data() + dropout(attention.out_proj(flatten(context.data(), 1)), p));
  return x.with_data(layer.norm2(y + dropout(layer.linear2(dropout(relu(layer.linear1(y)), p)), p)));
}

// The same from the fused ones.
PackedSequence fused_layer(const nn::TransformerEncoderLayer& layer, const PackedSequence& x) {
  const nn::MultiheadAttention& attention = layer.self_attn;
  const auto apply = [](const nn::Linear& part, const Tensor& in, const FusedLinearOptions& options) {
    return fused_linear(in, part.weight, part.bias, options);
  };
  const Tensor joint = linear(x.data(), attention.in_proj_weight, attention.in_proj_bias);
  const Tensor context =
      self_attention(x.with_data(unflatten(joint, 1, {3, heads, -1})), {.dropout_p = p}).data();
  const Tensor y =
      layer.norm1(apply(attention.out_proj, flatten(context, 1), {.dropout_p = p, .residual = x.data()}));
  const Tensor units = apply(layer.linear1, y, {.activation = Activation::relu, .dropout_p = p});
  return x.with_data(layer.norm2(apply(layer.linear2, units, {.dropout_p = p, .residual = y})));
}

void encoders(const char* lengths_file) {
  std::vector<std::int64_t> lengths(32);
  std::ifstream file(lengths_file);
  for (std::int64_t& length : lengths) file >> length;
  const SequenceLayout layout(lengths);
  const PackedSequence text(randint(words, {layout.tokens()}), layout);
  const Tensor target = randint(tags, {layout.tokens()});

  const nn::Embedding embed{words, width};
  const nn::TransformerEncoder stack{
      width, heads, {.num_layers = 4, .dim_feedforward = 4 * width, .dropout = p}};
  const nn::Linear head{width, tags};
  std::vector<Tensor> parameters = stack.parameters();
  parameters.insert(parameters.end(), {embed.weight, head.weight, head.bias});
  optim::AdamW optimizer(parameters);
  const auto step_with = [&](auto run_layer) {
    return [&, run_layer] {
      optimizer.zero_grad();
      PackedSequence x = embed(text);
      for (const nn::TransformerEncoderLayer& layer : stack.layers) x = run_layer(layer, x);
      cross_entropy(head(x).data(), target).backward();
      optimizer.step();
    };
  };
  compare(30, {{"encoder, built in",
                step_with([](const auto& layer, const PackedSequence& x) { return layer(x); })},
               {"encoder, a user's from fused ops", step_with(fused_layer)},
               {"encoder, a user's from plain ops", step_with(plain_layer)}});
}

void one_long_head() {
  const Tensor x = randn({4096, 64}, {.requires_grad = true});
  const auto step = [&](const AttentionOptions& options) {
    return [&x, options] { sum(scaled_dot_product_attention(x, x, x, options)).backward(); };
  };
  compare(3, {{"one causal head of 4,096 tokens, with backward", step({.is_causal = true})},
              {"the same with a window of 128", step({.is_causal = true, .window = 128})}});
}

void long_cache() {
  const NoGrad no_grad;
  const nn::MultiheadAttention attention{256, 4};
  const Tensor prompt = randn({4096, 256});
  const Tensor token = randn({1, 256});
  nn::KVCache cache;
  attention(token, prompt, prompt, {.cache = &cache});
  compare(200,
          {{"one token over a cache of 4,096", [&] { attention(token, token, token, {.cache = &cache}); }}});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  set_num_threads(std::stoi(argv[1]));
  encoders(argv[2]);
  one_long_head();
  long_cache();
}

#include <weft/autograd.hpp>
#include <weft/convolution.hpp>
#include <weft/cpu.hpp>
#include <weft/matmul.hpp>
#include <weft/nn/layers.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Names = std::vector<std::string>;

struct Tree : nn::Module {
  nn::Embedding embed{500, 2};
  std::vector<nn::Linear> blocks;
  std::optional<nn::LayerNorm> absent;
  nn::Linear head{2, 500, {.bias = false}};
  Tensor gain = ones({}, {.requires_grad = true});
  Tensor count = tensor(3);
  Tensor table = ones({4});

  Tree() {
    blocks.emplace_back(2, 2);
    head.weight = embed.weight;
  }

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("blocks", blocks);
    visit("absent", absent);
    visit("head", head);
    visit("gain", gain);
    visit.buffer("count", count);
    visit.buffer("table", table, {.persistent = false});
  }

  Tensor loss() const { return sum(head(blocks[0](embed(tensor({1, 2})))) * gain); }
};

struct DenseOnly : nn::Module {
  Tensor operator()(const Tensor& x) const { return x; }
};

template <class Pairs>
Names names_of(const Pairs& pairs) {
  Names names;
  for (const auto& [name, x] : pairs) names.push_back(name);
  return names;
}

double largest(const Tensor& x) { return max(abs(x)).item<double>(); }

}  // namespace

TEST_CASE("members gives names, order and ties as PyTorch does") {
  Tree tree;
  CHECK(names_of(tree.named_parameters()) ==
        Names{"gain", "embed.weight", "blocks.0.weight", "blocks.0.bias"});
  CHECK(names_of(tree.named_buffers()) == Names{"count", "table"});
  CHECK(names_of(tree.state_dict()) ==
        Names{"blocks.0.bias", "blocks.0.weight", "count", "embed.weight", "gain", "head.weight"});
  CHECK_FALSE(tree.state_dict().at("gain").requires_grad());

  tree.eval();
  const Tree moved = std::move(tree);
  CHECK(moved.parameter_count() == 1007);
  CHECK_FALSE(moved.blocks[0].is_training());
  static_assert(!std::is_copy_constructible_v<nn::Linear>);
}

TEST_CASE("printing shows the tree") {
  Tree tree;
  tree.blocks[0].bias.requires_grad_(false);
  CHECK(to_string(tree) == R"(Tree (1,007 parameters)
  embed: Embedding (1,000 parameters)
    weight: [500, 2]
  blocks.0: Linear (6 parameters)
    weight: [2, 2]
    bias: [2] frozen
  head: Linear (1,000 parameters)
    weight: [500, 2] tied
  gain: []
  count: [] buffer
  table: [4] buffer)");
}

TEST_CASE("to converts floating tensors and gradients behind every handle") {
  Tree tree;
  const Tensor handle = tree.embed.weight;
  tree.loss().backward();
  const Tensor gradient = handle.grad();
  tree.to(DType::float64);
  tree.to(cpu_device());
  CHECK(handle.dtype() == DType::float64);
  CHECK(handle.is_same(tree.head.weight));
  CHECK(handle.grad().dtype() == DType::float64);
  CHECK(distance(handle.grad(), gradient) == 0);
  CHECK(tree.table.dtype() == DType::float64);
  CHECK(tree.count.dtype() == DType::int64);
  tree.loss().backward();
  CHECK(distance(handle.grad(), 2 * gradient) < 1e-3);
  CHECK_THROWS_WITH(tree.to(DType::int64), mentions("Module::to"));
}

TEST_CASE("frozen parameters get no gradient") {
  Tree tree;
  tree.loss().backward();
  tree.blocks[0].requires_grad_(false);
  tree.loss().backward();
  CHECK_FALSE(tree.blocks[0].weight.grad().defined());
  CHECK(tree.gain.grad().defined());
  tree.zero_grad();
  CHECK_FALSE(tree.gain.grad().defined());
  tree.requires_grad_();
  tree.loss().backward();
  CHECK(tree.blocks[0].weight.grad().defined());
}

TEST_CASE("layers start from PyTorch's distributions") {
  manual_seed(0);
  auto reaches = [](const Tensor& x, double bound) {
    return largest(x) <= bound && largest(x) > 0.95 * bound;
  };
  const nn::Linear linear{16, 400};
  CHECK(reaches(linear.weight, 0.25));
  CHECK(reaches(linear.bias, 0.25));
  CHECK(reaches(nn::Conv1d(8, 400, 4, {.groups = 2}).weight, 0.25));
  CHECK(reaches(nn::init::xavier_uniform_(zeros({20, 12, 3}), 2), 0.5));
  CHECK(std::abs(var(nn::Embedding(100, 100).weight).item<double>() - 1) < 0.06);
  const Tensor normal = nn::init::normal_(zeros({10000}, {.requires_grad = true}), 3, 0.5);
  CHECK(std::abs(mean(normal).item<double>() - 3) < 0.02);
  CHECK(std::abs(var(normal).item<double>() - 0.25) < 0.02);
  CHECK(nn::init::constant_(zeros({}), 2).item<double>() == 2);
}

TEST_CASE("the padding row starts at zero and gets no gradient") {
  const nn::Embedding embed{3, 2, {.padding_idx = GENERATE(2, -1)}};
  CHECK(largest(select(embed.weight, 0, 2)) == 0);
  sum(embed(PackedSequence(tensor({0, 2, 0}), Lengths{1, 2})).data()).backward();
  CHECK(distance(embed.weight.grad(), tensor({{2, 2}, {0, 0}, {0, 0}})) == 0);
}

TEST_CASE("Sequential runs its layers in order, on dense and packed input") {
  nn::Sequential model{nn::Linear{4, 6}, relu, nn::LayerNorm{6, {.eps = 0.1, .bias = false}}, nn::Dropout{},
                       nn::RMSNorm{6, {.eps = 0.5}}};
  model.to(DType::float64);
  CHECK(names_of(model.named_parameters()) == Names{"0.weight", "0.bias", "2.weight", "4.weight"});
  for (const Tensor& parameter : model.parameters()) nn::init::normal_(parameter);

  const PackedSequence x = random_batch({2, 0, 5}, {4});
  const auto& first = model.at<nn::Linear>(0);
  Tensor expected = relu(linear(x.data(), first.weight, first.bias));
  expected = layer_norm(expected, {6}, {.weight = model.at<nn::LayerNorm>(2).weight, .eps = 0.1});
  expected = rms_norm(expected, {6}, {.weight = model.at<nn::RMSNorm>(-1).weight, .eps = 0.5});
  CHECK(distance(model(x).data(), expected) > 0.1);
  model.eval();
  CHECK(distance(model(x.data()), expected) < 1e-12);
  CHECK(distance(model(x).data(), expected) < 1e-12);
  CHECK(model(x).lengths() == x.lengths());

  CHECK_THROWS_WITH(model.at<nn::Linear>(1), mentions("position 1"));
  CHECK_THROWS_WITH(model.at<nn::Linear>(5), mentions("among 5"));
  CHECK_THROWS_WITH(model(doubles({2, 3})), mentions("Linear: "));
  model.append(DenseOnly());
  CHECK_THROWS_WITH(model(x), mentions("module 5"));
}

TEST_CASE("a packed convolution gives each sequence the result and gradients that it has alone") {
  manual_seed(GENERATE(range(0, 24)));
  const std::int64_t kernel = between(1, 4);
  const nn::Conv1dOptions options{between(1, 3), between(0, 3), between(1, 2), between(1, 2),
                                  between(0, 1) == 1};
  nn::Conv1d conv{4, 6, kernel, options};
  conv.to(DType::float64);
  const std::int64_t shortest =
      std::max<std::int64_t>((kernel - 1) * options.dilation + 1 - 2 * options.padding, 1);
  const PackedSequence x = random_batch({shortest + between(0, 5), 0, shortest, shortest + 7}, {4}, true);

  const PackedSequence y = conv(x);
  REQUIRE(y.lengths()[1] == 0);
  Tensor alone = zeros({});
  for (const std::size_t i : {0, 2, 3}) {
    const Tensor expected = transpose(conv(transpose(unpack_sequence(x)[i], 0, 1)), 0, 1);
    CHECK(distance(unpack_sequence(y)[i], expected) < 1e-12);
    alone = alone + sum(sin(expected));
  }
  std::vector<Tensor> inputs = conv.parameters();
  inputs.push_back(x.data());
  const std::vector<Tensor> expected = grad(alone, inputs);
  const std::vector<Tensor> actual = grad(sum(sin(y.data())), inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) CHECK(distance(actual[i], expected[i]) < 1e-12);
  CHECK(conv(random_batch({0, 0}, {4})).data().shape() == Shape{0, 6});
}

TEST_CASE("layers refuse bad sizes and input") {
  CHECK_THROWS_WITH(nn::Linear(-1, 2), mentions("Linear: "));
  CHECK_THROWS_WITH(nn::Embedding(3, 2, {.padding_idx = 3}), mentions("padding_idx"));
  CHECK_THROWS_WITH(nn::Embedding(3, 2, {.padding_idx = -4}), mentions("padding_idx"));
  CHECK_THROWS_WITH(nn::Dropout(1.5), mentions("between 0 and 1"));
  CHECK_THROWS_WITH(nn::LayerNorm(4, {.eps = -1}), mentions("eps"));
  CHECK_THROWS_WITH(nn::Conv1d(4, 6, 3, {.groups = 4}), mentions("groups"));
  CHECK_THROWS_WITH(nn::Conv1d(4, 6, 3, {.stride = 0}), mentions("stride"));
  CHECK_THROWS_WITH(nn::Conv1d(1, 1, 3)(PackedSequence(ones({5, 1}), Lengths{3, 2})), mentions("sequence 1"));
  CHECK_THROWS_WITH(nn::Conv1d(2, 1, 1)(PackedSequence(ones({5, 1}), Lengths{3, 2})), mentions("[N, 2]"));

  // Three tokens are not three features.
  const PackedSequence scalars(ones({3}), Lengths{1, 2});
  CHECK_THROWS_WITH(nn::Linear(3, 3)(scalars), mentions("at least 2 dims"));
  CHECK_THROWS_WITH(nn::LayerNorm(3)(scalars), mentions("at least 2 dims"));
  CHECK_THROWS_WITH(nn::RMSNorm(3)(scalars), mentions("at least 2 dims"));
}

TEST_CASE("graphs outlast freezing and thawing, and hooks also a change of dtype") {
  nn::Linear layer(2, 1);
  int calls = 0;
  layer.bias.register_hook([&](const Tensor& gradient) {
    ++calls;
    return gradient;
  });
  const Tensor loss = sum(layer(ones({3, 2})));
  layer.requires_grad_(false);
  layer.requires_grad_(true);
  loss.backward();
  CHECK(equal(layer.bias.grad(), tensor({3.0})));

  layer.to(DType::float64);
  sum(layer(doubles({3, 2}))).backward();
  CHECK(calls == 2);
  CHECK(layer.bias.grad().dtype() == DType::float64);
}

TEST_CASE("a broadcast parameter loads") {
  nn::Linear layer(2, 2);
  layer.weight = expand(zeros({2}), {2, 2}).requires_grad_();
  layer.load_state_dict({{"weight", eye(2)}, {"bias", ones({2})}});
  CHECK(equal(layer.weight, eye(2)));
  CHECK(layer.weight.requires_grad());
}

TEST_CASE("Sequential takes functions by name, with options or overloads") {
  const Tensor x = randn({3});
  nn::Sequential model{gelu, tanh, nn::Sequential{softplus, exp}, [](const Tensor& y) { return y / 4; }};
  model.append(tanh);
  model.append(leaky_relu);
  model.append([](const Tensor& y) { return y + 1; });
  const Tensor expected = leaky_relu(tanh(exp(softplus(tanh(gelu(x)))) / 4)) + 1;
  CHECK(equal(model(x), expected));
  CHECK(equal(nn::Sequential{relu, gelu}(x), gelu(relu(x))));
  const nn::Sequential moved{std::move(model)};
  CHECK(moved.size() == 7);
  CHECK_THROWS_WITH(nn::Sequential{std::function<Tensor(const Tensor&)>()}, mentions("empty"));
}

TEST_CASE("the free function `to` can be called inside a module") {
  struct Converting : nn::Module {
    Tensor operator()(const Tensor& x) const { return to(to(x, DType::float64), cpu_device()); }
  };
  CHECK(Converting()(ones({1})).dtype() == DType::float64);
}

TEST_CASE("a refusal names a weight that was assigned the wrong shape") {
  auto names = [](const std::string& weight, const std::string& made, const std::string& assigned) {
    return mentions("'" + weight + "' was made with shape " + made + ", but was assigned a tensor of shape " +
                    assigned);
  };
  nn::Linear linear{8, 4};
  CHECK_THROWS_WITH(linear(ones({3})), !mentions("assigned"));
  linear.weight = ones({8, 4});
  CHECK_THROWS_WITH(linear(ones({8})), names("weight", "[4, 8]", "[8, 4]"));
  linear.bias = ones({8});
  CHECK(linear(ones({4})).shape() == Shape{8});  // a layer that is resized as a whole works

  nn::LayerNorm norm{4};
  norm.bias = ones({5});
  CHECK_THROWS_WITH(norm(ones({4})), names("bias", "[4]", "[5]"));
  nn::Embedding embed{3, 2};
  embed.weight = ones({6});
  CHECK_THROWS_WITH(embed(tensor({0})), names("weight", "[3, 2]", "[6]"));
}

// Natural slips in training are right or refused, and the sound programs that resemble them run.
#include <weft/weft.hpp>

#include "tests/support/close.hpp"

#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;

struct Net : nn::Module {
  nn::Linear body{3, 3};
  nn::Linear head{3, 1};

  void members(nn::Members& visit) override {
    visit("body", body);
    visit("head", head);
  }
  Tensor operator()(const Tensor& x) const { return head(tanh(body(x))); }
  Tensor loss() const { return mean(pow((*this)(randn({4, 3})), 2)); }
};

void train(optim::Optimizer& optimizer, const std::function<Tensor()>& loss, int steps = 4) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    loss().backward();
    optimizer.step();
  }
}

// The refusal comes by the second step, which changes nothing.
std::string second_step_refusal(optim::Optimizer& optimizer, const std::function<Tensor()>& loss) {
  train(optimizer, loss, 1);
  const std::int64_t steps = optimizer.steps();
  try {
    train(optimizer, loss, 1);
  } catch (const Error& error) {
    CHECK(optimizer.steps() == steps);
    return error.what();
  }
  return "no refusal";
}

}  // namespace

TEST_CASE("a weight that members leaves out is refused") {
  Net net;
  nn::Linear layer{3, 3};
  std::vector<nn::LSTMCell> cells;
  cells.emplace_back(3, 3);
  const Tensor raw = randn({3}, {.requires_grad = true});
  const nn::Sequential referring{std::ref(layer)};
  const nn::Transformer transformer{
      3, 1, {.num_encoder_layers = 1, .num_decoder_layers = 1, .dim_feedforward = 2}};
  const Tensor x = randn({4, 3});
  optim::Adam optimizer(net.parameters());
  auto refusal = [&](auto first) {
    return second_step_refusal(optimizer, [&] { return sum(net(first())); });
  };

  SECTION("a layer") {
    CHECK_THAT(refusal([&] { return layer(x); }), mentions("in a layer Linear") && mentions("members()"));
  }
  SECTION("a vector") {
    CHECK_THAT(refusal([&] { return cells[0](x).h; }), mentions("LSTMCell"));
  }
  SECTION("a tensor") {
    CHECK_THAT(refusal([&] { return x * raw; }), mentions("a tensor of shape [3]"));
  }
  SECTION("a reference") {
    CHECK_THAT(refusal([&] { return referring(x); }), mentions("members()"));
  }
  SECTION("a tree") {
    CHECK_THAT(refusal([&] { return transformer(x, x); }), mentions("members()"));
  }
  SECTION("with the backward pass on another thread") {
    auto step = [&] {
      net.zero_grad();
      std::thread([&] { sum(net(layer(x))).backward(); }).join();
      optimizer.step();
    };
    step();
    CHECK_THROWS_WITH(step(), mentions("members()"));
  }
}

TEST_CASE("a layer that is replaced after its optimizer was made is refused") {
  Net net;
  optim::SGD optimizer(net.parameters());
  auto loss = [&] {
    net.zero_grad();
    return net.loss();
  };
  Tensors kept;
  train(optimizer, loss, GENERATE(0, 3));
  SECTION("a layer") { net.head = nn::Linear{3, 1}; }
  SECTION("a weight, by plain values") { net.head.weight = ones({1, 3}); }
  SECTION("the model") { net = Net(); }
  SECTION("a layer whose old weights are still around") {
    kept = net.parameters();
    net.head = nn::Linear{3, 1};
  }
  CHECK_THAT(second_step_refusal(optimizer, loss), mentions("make the optimizer after"));
}

TEST_CASE("a layer that is added after its optimizer was made is refused, until that holds it") {
  nn::Sequential model{nn::Linear{3, 3}};
  optim::SGD optimizer(model.parameters());
  model.append(nn::Linear{3, 1});
  model.train();
  auto loss = [&] { return sum(model(ones({3}))); };
  CHECK_THAT(second_step_refusal(optimizer, loss), mentions("add_param_group"));
  optimizer.add_param_group(model.at<nn::Linear>(1).parameters());
  train(optimizer, loss);

  nn::Linear later_teacher{3, 1};
  later_teacher.eval();
  train(optimizer, [&] { return loss() * sum(later_teacher(ones({3}))); });
}

TEST_CASE("an optimizer that can train nothing is refused") {
  const Net net, other;
  optim::SGD of_another(other.parameters());
  CHECK_THAT(second_step_refusal(of_another, [&] { return net.loss(); }), mentions("computes the loss"));

  const Tensor plain = ones({1});
  optim::SGD of_plain({plain, net.head.weight});
  CHECK_THAT(second_step_refusal(of_plain, [&] { return sum(net.loss() * plain); }),
             mentions("requires_grad_()"));
}

TEST_CASE("an optimizer of frozen weights is refused, unless another one does the training") {
  nn::Linear body{2, 2};
  body.requires_grad_(false);
  const Tensor adapter = zeros({2}, {.requires_grad = true});
  auto loss = [&] { return sum(body(ones({2})) + adapter); };
  optim::SGD of_body(body.parameters());
  CHECK_THAT(second_step_refusal(of_body, loss), mentions("are frozen"));

  optim::SGD for_later(body.parameters());
  optim::SGD of_adapter({adapter});
  for (int step = 0; step < 3; ++step) {
    of_adapter.zero_grad();
    loss().backward();
    CHECK_NOTHROW(for_later.step());
    of_adapter.step();
  }
}

TEST_CASE("a weight that is assigned plain values trains, unless it was frozen by a call") {
  Net net;
  net.head.weight = ones({1, 3});
  net.head.bias = ones({1}).requires_grad_(false);
  net.body.requires_grad_(false);
  net.body.weight = ones({3, 3});
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  train(optimizer, [&] { return net.loss(); });
  CHECK_FALSE(equal(net.head.weight, ones({1, 3})));
  CHECK(equal(net.head.bias, ones({1})));
  CHECK(equal(net.body.weight, ones({3, 3})));
}

TEST_CASE("a step refuses gradients that pile up from one step to the next") {
  Net net;
  optim::SGD optimizer(net.parameters());
  auto step = [&] {
    net.loss().backward();
    optim::clip_grad_norm_(net.parameters(), 1e-3);
    optimizer.step();
  };
  step();
  const Tensor before = clone(net.head.weight);
  CHECK_THROWS_WITH(step(), mentions("zero_grad()"));
  CHECK(equal(net.head.weight, before));

  optimizer.zero_grad();
  step();
  for (const Tensor& parameter : net.parameters()) zero_(parameter.grad());
  step();
  optimizer.step();
  CHECK(optimizer.steps() == 4);
}

TEST_CASE("sound programs with weights that an optimizer does not hold keep running") {
  Net net, other;
  const Tensor x = randn({4, 3});
  const Tensor before = clone(net.head.weight);

  SECTION("a GAN") {
    optim::Adam generating(net.parameters()), judging(other.parameters());
    const bool zeroes_in_place = GENERATE(false, true);
    for (int step = 0; step < 4; ++step) {
      if (!zeroes_in_place || step == 0) judging.zero_grad();
      for (const Tensor& parameter : other.parameters()) {
        if (parameter.grad().defined()) zero_(parameter.grad());
      }
      sum(other(x)).backward();
      (-sum(other(x * net(x).detach()))).backward();
      judging.step();
      train(generating, [&] { return sum(other(x * net(x))); }, 1);
    }
  }
  SECTION("a teacher, frozen or only in evaluation") {
    if (GENERATE(false, true)) other.requires_grad_(false);
    other.eval();
    optim::SGD optimizer(net.parameters());
    train(optimizer, [&] { return mse_loss(net(x), other(x)); });
  }
  SECTION("only the head of a loaded model, beside a head that is not in use") {
    net.load_state_dict(other.state_dict());
    optim::SGD optimizer(net.head.parameters());
    optimizer.add_param_group(other.head.parameters());
    train(optimizer, [&] { return net.loss(); });
  }
  SECTION("gradients by an input") {
    const Tensor points = randn({4, 3}, {.requires_grad = true});
    optim::SGD optimizer(net.parameters());
    train(optimizer, [&] { return sum(net(randn({4, 3}, {.requires_grad = true}))); });
    train(optimizer,
          [&] { return sum(pow(grad(sum(net(points)), {points}, {.create_graph = true})[0], 2)); });
  }
  SECTION("a leaf that is updated by hand, with several batches a step") {
    Tensor scale = ones({}, {.requires_grad = true});
    optim::SGD optimizer(net.parameters());
    for (int step = 0; step < 4; ++step) {
      for (int batch = 0; batch < 3; ++batch) (net.loss() * scale).backward();
      optimizer.step();
      optimizer.zero_grad();
      const NoGrad no_grad;
      scale -= 0.01 * scale.grad();
      scale.set_grad({});
    }
  }
  SECTION("a layer that is frozen and then dropped, and steps without a backward pass") {
    optim::SGD optimizer(net.parameters());
    optimizer.add_param_group(other.parameters());
    for (int step = 0; step < 3; ++step) optimizer.step();
    other.requires_grad_(false);
    other = Net();
    train(optimizer, [&] { return net.loss(); });
  }
  CHECK_FALSE(equal(net.head.weight, before));
}

TEST_CASE("dropout and batch statistics that nobody asked for are refused while gradients are off") {
  struct Own : nn::Module {
    Tensor operator()(const Tensor& x) const { return dropout(x, 0.5, {.training = is_training()}); }
  };
  const Tensor x = randn({6, 4});
  auto check_modes = [&](auto layer, const auto& run) {
    CHECK(run(layer).defined());
    const NoGrad no_grad;
    layer.train(layer.is_training());
    CHECK_THROWS_WITH(run(layer), mentions("eval()") && mentions("members()"));
    layer.eval();
    const Tensor evaluated = run(layer);
    layer.train();
    CHECK_FALSE(equal(run(layer), evaluated));
  };
  auto call = [&](const auto& layer) { return layer(x); };
  check_modes(nn::Dropout{0.5}, call);
  check_modes(Own(), call);
  check_modes(nn::BatchNorm1d{4}, call);
  check_modes(nn::TransformerEncoderLayer{4, 2, {.dim_feedforward = 8, .dropout = 0.5}}, call);
  check_modes(nn::GRU{4, 4, {.num_layers = 2, .dropout = 0.5}},
              [&](const auto& rnn) { return rnn(x).output; });
  check_modes(nn::MultiheadAttention{4, 2, {.dropout = 0.5}},
              [&](const auto& a) { return a(x, x, x).output; });

  const NoGrad no_grad;
  CHECK(equal(nn::Dropout{0}(x), x));
  CHECK(nn::GRU(4, 4, {.dropout = 0.5})(x).output.defined());
  CHECK(nn::BatchNorm1d(4, {.track_running_stats = false})(x).defined());
  CHECK_FALSE(equal(dropout(x, 0.5), x));
}

TEST_CASE("a state_dict is a read-only snapshot") {
  Net net;
  net.head.bias = net.body.bias;
  const TensorMap best = net.state_dict();
  const Tensor before = clone(net.head.weight);
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  mul_(net.head.weight.detach(), 2);
  CHECK_THROWS_WITH(zero_(best.at("head.weight")), mentions("snapshot"));
  CHECK(best.at("head.bias").is_same(best.at("body.bias")));
  net.load_state_dict(best);
  CHECK(equal(net.head.weight, before));
}

TEST_CASE("a group inherits the options that it leaves out") {
  auto trained = [](const auto& make, const auto& group) {
    const Tensor first = ones({2}), second = ones({2});
    auto optimizer = make(Tensors{first});
    optimizer.add_param_group({second}, group);
    for (const double gradient : {1.0, -3.0, 2.0}) {
      for (const Tensor& x : {first, second}) x.set_grad(full({2}, gradient));
      optimizer.step();
    }
    return equal(first, second);
  };
  auto sgd = [](const Tensors& p) { return optim::SGD(p, {.lr = 0.1, .momentum = 0.9, .nesterov = true}); };
  auto adamw = [](const Tensors& p) {
    return optim::AdamW(p, {.lr = 0.1, .betas = {0.5, 0.6}, .weight_decay = 0.2});
  };
  auto rmsprop = [](const Tensors& p) {
    return optim::RMSprop(p, {.lr = 0.1, .alpha = 0.5, .centered = true});
  };
  CHECK(trained(sgd, optim::SGDGroupOptions{.weight_decay = 0}));
  CHECK(trained(adamw, optim::AdamGroupOptions{.eps = 1e-8}));
  CHECK(trained(rmsprop, optim::RMSpropGroupOptions{}));
  CHECK_FALSE(trained(adamw, optim::AdamGroupOptions{.weight_decay = 0}));
  CHECK_FALSE(trained(adamw, optim::AdamGroupOptions{.betas = {0.9, 0.99}}));
  CHECK_FALSE(trained(sgd, optim::SGDOptions{.lr = 0.1}));

  optim::CustomOptimizer own("own", {ones({1})}, [](const Tensor&, TensorMap&, double) {}, {.lr = 0.5});
  own.add_param_group({ones({1})}, {});
  CHECK(own.lr(1) == 0.5);
}

TEST_CASE("one rate does not replace rates that differ") {
  optim::SGD optimizer({ones({1})}, {.lr = 1e-3});
  optimizer.add_param_group({ones({1})});
  optimizer.set_lr(4e-3);
  CHECK(optimizer.lr(1) == 4e-3);
  optimizer.set_lr(1e-5, 1);
  CHECK_THROWS_WITH(optimizer.set_lr(optimizer.base_lr() / 2), mentions("scale_lr"));
  optimizer.scale_lr(0.5);
  CHECK(optimizer.lr(0) == 2e-3);
  CHECK(optimizer.lr(1) == 5e-6);
}

TEST_CASE("an infinite weight stays so under weight decay") {
  const bool is_strided = GENERATE(false, true);
  auto stays = [&](const auto& make) {
    const Tensor table = tensor({{-INFINITY, 1.0F}, {1.0F, 1.0F}});
    const Tensor weight = is_strided ? transpose(table, 0, 1) : table;
    auto optimizer = make(Tensors{weight});
    for (int step = 0; step < 3; ++step) {
      weight.set_grad(zeros({2, 2}));
      optimizer.step();
    }
    return table[0][0].item<float>() == -INFINITY && table[1][1].item<float>() < 1;
  };
  CHECK(stays([](const Tensors& p) { return optim::SGD(p, {.momentum = 0.9, .weight_decay = 0.1}); }));
  CHECK(stays([](const Tensors& p) { return optim::Adam(p, {.weight_decay = 0.1}); }));
  CHECK(stays([](const Tensors& p) { return optim::AdamW(p, {.weight_decay = 0.1}); }));
  CHECK(stays([](const Tensors& p) { return optim::RMSprop(p, {.weight_decay = 0.1}); }));
}

TEST_CASE("a running statistic forgets a large batch as its momentum says") {
  const nn::BatchNorm1d norm{1, {.momentum = 1}};
  for (const double size : {1e4, 1.0}) CHECK(norm(tensor({{size}, {-size}})).defined());
  CHECK(norm.running_var.item<float>() == 2);
}

TEST_CASE("an update refuses to write the same elements twice") {
  const Tensor weight = ones({4});
  const Tensor state = zeros({4});
  CHECK_THROWS_WITH(optim::adam_update_({{weight, ones({4}), state, state}}), mentions("share"));
  CHECK_THROWS_WITH(optim::sgd_update_({{weight, ones({4})}, {slice(weight, 0, 3), ones({1})}}),
                    mentions("share"));
  CHECK_THROWS_WITH(optim::clip_norm_({weight, weight}, 1), mentions("share"));
  CHECK(equal(weight, ones({4})));

  optim::sgd_update_({{slice(weight, 0, 0, 4, 2), ones({2})}, {slice(weight, 0, 1, 4, 2), ones({2})}});
  CHECK(all(weight < 1).item<bool>());
}

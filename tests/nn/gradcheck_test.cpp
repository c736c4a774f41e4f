#include <weft/weft.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/planted.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;

struct Tagger : nn::Module {
  nn::Embedding embed{50, 12};
  nn::GRU rnn{12, 8, {.bidirectional = true}};
  nn::BatchNorm1d norm{16};
  nn::Dropout drop{0.2};
  nn::Linear head{16, 3};
  nn::Linear spare{2, 2};

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("norm", norm);
    visit("drop", drop);
    visit("head", head);
    visit("spare", spare);
  }
  PackedSequence features(const PackedSequence& words) const { return drop(norm(rnn(embed(words)).output)); }
  PackedSequence operator()(const PackedSequence& words) const { return head(features(words)); }
};

// Assigns its buffer, and does not write into it.
struct Centred : nn::Module {
  nn::Linear layer{3, 3};
  Tensor average = full({3}, 0.25);

  void members(nn::Members& visit) override {
    visit("layer", layer);
    visit.buffer("average", average);
  }
  Tensor operator()(const Tensor& x) {
    average = 0.9 * average + 0.1 * mean(x.detach(), 0);
    return layer(x) * average;
  }
};

PackedSequence some_words() { return {randint(50, {7}), {3, 4}}; }

CheckOfOrder each_order() {
  manual_seed(1);
  return {GENERATE(1, 2)};
}

std::string verdict(const GradcheckReport& report, const std::string& name) {
  const auto line = std::ranges::find(report.lines, name, &GradcheckReport::Line::name);
  return line == report.lines.end() ? "no line" : line->verdict;
}

}  // namespace

TEST_CASE("a float32 model passes with dropout and batch statistics, and is left as it was") {
  const CheckOfOrder check = each_order();
  const int failing_call = GENERATE(0, 1, 12, 40);
  CAPTURE(check.order, failing_call);
  Tagger model;
  const PackedSequence words = some_words();
  sum(model(words).data()).backward();
  model.head.zero_grad();
  const Tensor gradient = model.embed.weight.grad();
  const Tensor pending = sum(sin(model(words).data()));
  TensorMap before;
  for (const auto& [name, x] : model.state_dict()) before[name] = clone(x);
  const RandomState generator = get_rng_state();

  int calls = 0;
  auto function = [&](const Tensors&) {
    model.spare.eval();
    if (++calls == failing_call) throw Error("interrupted");
    return model(words);
  };
  if (failing_call == 0) {
    const GradcheckReport report = check(model, function);
    CHECK(report);
    CHECK(verdict(report, "spare.weight") == "unused");
  } else {
    CHECK_THROWS_WITH(check(model, function), "interrupted");
  }

  for (const auto& [name, x] : model.state_dict()) {
    CAPTURE(name);
    CHECK((x.dtype() == before.at(name).dtype() && equal(x, before.at(name))));
  }
  CHECK(model.embed.weight.grad().is_same(gradient));
  CHECK_FALSE(model.head.weight.grad().defined());
  CHECK(model.spare.is_training());
  CHECK(get_rng_state() == generator);
  pending.backward();
  CHECK(model.head.weight.grad().dtype() == DType::float32);
}

TEST_CASE("a buffer that the model reassigns is set back too") {
  Centred model;
  CHECK(each_order()(model, [&](const Tensors& in) { return model(in[0]); }, {randn({4, 3})}));
  CHECK((model.average.dtype() == DType::float32 && equal(model.average, full({3}, 0.25))));
}

TEST_CASE("a weight that the function assigns is set back too") {
  nn::Linear model{2, 2};
  model.requires_grad_(false);
  const Tensor pretrained = model.weight;
  auto adapted = [&](const Tensors& in) {
    model.weight = pretrained + in[0];
    return model(ones({2}));
  };
  CHECK(each_order()(model, adapted, {zeros({2, 2}, {.requires_grad = true})}));
  CHECK((model.weight.dtype() == DType::float32 && equal(model.weight, pretrained)));
  CHECK_FALSE(model(ones({2})).requires_grad());
}

TEST_CASE("a derivative that is 1 % off inside a model is traced to its op and to the layers before it") {
  const CheckOfOrder check = each_order();
  Tagger model;
  model.embed.requires_grad_(false);
  const PackedSequence words = some_words();
  const FaultySine sine(Fault::one_percent);
  const GradcheckReport report =
      check(model, [&](const Tensors&) { return model.head(sine(model.features(words).data())); });
  CHECK(report.op == "planted");
  CHECK_THAT(report.failure,
             mentions("rnn.weight_ih_l0, element") && mentions("norm.bias") && !mentions("head"));
  CHECK_THAT(verdict(report, "head.weight"), mentions("agrees"));
  CHECK_THAT(verdict(report, "embed.weight"), mentions("frozen"));
}

TEST_CASE("a hook that spoils one element of a weight is found by the weight's name") {
  const CheckOfOrder check = each_order();
  Tagger model;
  const PackedSequence words = some_words();
  model.rnn.weights[1].weight_ih.register_hook([](const Tensor& gradient) {
    const Tensor factors = ones_like(gradient);
    factors[20][5] = 1.01;
    return gradient * factors;
  });
  const GradcheckReport report = check(model, [&](const Tensors&) { return model(words); });
  CHECK_THAT(report.failure,
             mentions("rnn.weight_ih_l0_reverse, element [20, 5]") && !mentions("also wrong"));
  CHECK(report.op.empty());
}

TEST_CASE("a wrong gradient at the initial state of a long LSTM is found") {
  const CheckOfOrder check = each_order();
  nn::LSTM rnn{3, 8};
  rnn.requires_grad_(false);
  const double factor = GENERATE(1.0, 0.0, -1.0, 1.1);
  auto last_output = [&](const Tensors& in) {
    return rnn(in[0], {with_wrong_element(in[1], 3, factor), in[2]}).output[-1];
  };
  const Tensor state = randn({1, 1, 8}, {.requires_grad = true});
  const GradcheckReport report = check(rnn, last_output, {randn({30, 1, 3}), state, state});
  CAPTURE(report);
  CHECK(report.failure.starts_with("input 1, element [0, 0, 3]") == (factor != 1));
  CHECK(static_cast<bool>(report) == (factor == 1));
}

TEST_CASE("ReLU networks with zero biases pass") {
  const CheckOfOrder check = each_order();
  for (int seed = 0; seed < 30; ++seed) {
    manual_seed(seed);
    const std::int64_t width = seed % 3 == 0 ? 24 : 3;
    nn::Sequential net{nn::Linear{2, width}, relu, nn::Linear{width, width}, relu, nn::Linear{width, 2}};
    for (const auto& [name, parameter] : net.named_parameters()) {
      if (name.ends_with("bias")) zero_(parameter.detach());
    }
    CAPTURE(seed);
    CHECK(check(net, [&](const Tensors& in) { return net(in[0]); }, {cat({randn({3, 2}), zeros({1, 2})})}));
  }
}

TEST_CASE("a bias that batch normalization cancels has a gradient of zero") {
  nn::Sequential net{nn::Linear{2, 3}, nn::BatchNorm1d{3}};
  const GradcheckReport report =
      each_order()(net, [&](const Tensors& in) { return net(in[0]); }, {randn({5, 2})});
  CHECK(report);
  CHECK_THAT(verdict(report, "0.bias"), mentions("zero"));
}

TEST_CASE("a float32 cell that starts from zeros is checked through a parallel scan") {
  const CheckOfOrder check = each_order();
  const Fault fault = GENERATE(Fault::none, Fault::one_percent);
  nn::Linear hidden{3, 3};
  const FaultySine sine(fault);
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor h = sine(tokens + hidden(state[0]));
    return ScanStep{h, {h}};
  };
  auto function = [&](const Tensors& in) {
    return scan(step, {in[0], {5, 2}}, {zeros({2, 3})}, {.parallel = true}).output;
  };
  const GradcheckReport report = check(hidden, function, {randn({7, 3})});
  CHECK(static_cast<bool>(report) == (fault == Fault::none));
  CHECK(report.op == (report ? "" : "planted"));
}

TEST_CASE("a function that uses nothing of the model is refused") {
  const nn::Linear model{2, 2};
  const nn::Linear other{2, 2};
  CHECK_THROWS_WITH(gradcheck(model, [&] { return sin(other.weight); }), mentions("depends on none"));
  CHECK_THROWS_WITH(gradgradcheck(model, [&] { return sin(other.weight); }), mentions("depends on none"));
}

// The gradient check on random small models: no alarm for right ones, and no miss of a planted fault.
#include <weft/weft.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/planted.hpp"

#include <cmath>
#include <random>

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensor(const Tensor&)>;

// A few random layers on tokens [4, width], with a place for a planted op after one of them.
class RandomModel : public nn::Module {
 public:
  explicit RandomModel(std::uint32_t seed) : generator_(seed) {
    manual_seed(seed);
    // The wide ones have too many parameters to be checked element by element.
    width_ = pick(6) == 0 ? 24 : 2 + pick(2);
    add<nn::Linear>(width_, width_);
    for (std::int64_t count = 1 + pick(3); count > 0; --count) add_layer();
    place_ = pick(std::ssize(layers_));
    ending_ = pick(4);
    if (pick(2) == 0) zero_biases();
    input = randn({4, width_}) * std::pow(10.0, -pick(3));
    if (pick(3) == 0) input[0] = 0;
    input.requires_grad_(pick(2) == 0);
  }

  void members(nn::Members& visit) override {
    for (std::size_t i = 0; i < modules_.size(); ++i) visit(std::to_string(i), *modules_[i]);
  }

  // Every layer has a skip connection, so that a gradient always reaches the planted op.
  Tensors operator()(Tensor x, const Layer& planted_op) const {
    for (std::int64_t i = 0; i < std::ssize(layers_); ++i) {
      x = layers_[i](x) + 0.5 * x;
      if (i == place_) x = planted_op(x + 1) - std::sin(1.0);  // where the sine curves
    }
    if (ending_ == 0) return {x};
    if (ending_ == 1) return {cross_entropy(x, tensor({0, 1, 1, 0}))};
    if (ending_ == 2) return {1e-6 * x, 1e3 + sum(x * x)};
    return {1e-7 * sum(sin(x))};
  }

  std::int64_t pick(std::int64_t count) { return static_cast<std::int64_t>(generator_() % count); }

  Tensor input;

 private:
  template <class M, class... Arguments>
  void add(Arguments... arguments) {
    const auto module = std::make_shared<M>(arguments...);
    modules_.push_back(module);
    if constexpr (std::derived_from<M, nn::Recurrent>) {
      layers_.emplace_back(
          [=](const Tensor& x) { return (*module)(PackedSequence(x, {3, 1})).output.data(); });
    } else {
      layers_.emplace_back([=](const Tensor& x) { return (*module)(x); });
    }
  }

  void add_layer() {
    switch (pick(12)) {
      case 0: return add<nn::Linear>(width_, width_);
      case 1: return add<nn::LayerNorm>(width_);
      case 2: return add<nn::BatchNorm1d>(width_);
      case 3: return add<nn::Dropout>(0.3);
      case 4: return add<nn::GRU>(width_, width_);
      case 5: return add<nn::LSTM>(width_, width_);
      case 6:
        return add<nn::TransformerEncoderLayer>(width_, 1, nn::TransformerLayerOptions{.dim_feedforward = 3});
      case 7: return layers_.push_back([](const Tensor& x) { return gelu(x); });
      case 8: return layers_.push_back([](const Tensor& x) { return sort(relu(x)).values; });
      case 9:
        return layers_.push_back(
            [](const Tensor& x) { return max_pool1d(x, 3, {.stride = 1, .padding = 1}); });
      case 10: return layers_.push_back([](const Tensor& x) { return softmax(10 * x, 1); });
      default: return layers_.push_back([](const Tensor& x) { return relu(x); });
    }
  }

  void zero_biases() const {
    for (const auto& [name, parameter] : named_parameters()) {
      if (name.find("bias") != std::string::npos) zero_(parameter.detach());
    }
  }

  std::mt19937 generator_;
  std::int64_t width_ = 0;
  std::int64_t place_ = 0;
  std::int64_t ending_ = 0;
  std::vector<std::shared_ptr<nn::Module>> modules_;
  std::vector<Layer> layers_;
};

// Second derivatives take longer, so only some models get them.
GradcheckReport check_with(const RandomModel& model, std::uint32_t seed, const Layer& planted_op) {
  const CheckOfOrder check{seed % 11 == 0 ? 2 : 1};
  return check(model, [&](const Tensors& in) { return model(in[0], planted_op); }, {model.input});
}

}  // namespace

TEST_CASE("a thousand right models raise no alarm") {
  int noisy = 0;
  for (std::uint32_t seed = 0; seed < 1000; ++seed) {
    const GradcheckReport report = check_with(RandomModel(seed), seed, FaultySine(Fault::none));
    CAPTURE(seed);
    CHECK(report);
    noisy += std::ranges::any_of(report.lines,
                                 [](const auto& line) { return !line.verdict.starts_with("agrees"); });
  }
  CHECK(noisy < 100);  // a check that judged nothing would raise no alarm either
}

TEST_CASE("every planted fault is found, and traced to its op") {
  for (std::uint32_t seed = 0; seed < 99; ++seed) {
    const auto fault = static_cast<Fault>(1 + seed % (fault_count - 1));
    const GradcheckReport report = check_with(RandomModel(seed), seed, FaultySine(fault));
    CAPTURE(seed, fault, report);
    CHECK((!report && report.op == "planted"));
  }
}

TEST_CASE("one element of a weight that is 1 % off is located") {
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    RandomModel model(seed);
    const Tensor weight = model.parameters().front();
    const std::int64_t row = model.pick(weight.size(0));
    const std::int64_t column = model.pick(weight.size(1));
    weight.register_hook([=](const Tensor& gradient) {
      const Tensor factors = ones_like(gradient);
      factors[row][column] = 1.01;
      return gradient * factors;
    });
    CAPTURE(seed);
    CHECK_THAT(check_with(model, seed, FaultySine(Fault::none)).failure,
               mentions("0.weight, element " + to_string(Shape{row, column})));
  }
}

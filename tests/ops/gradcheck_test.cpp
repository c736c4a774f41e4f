#include <weft/cross_entropy.hpp>
#include <weft/dropout.hpp>
#include <weft/losses.hpp>
#include <weft/matmul.hpp>
#include <weft/normalization.hpp>
#include <weft/pooling.hpp>
#include <weft/random.hpp>
#include <weft/reductions.hpp>
#include <weft/spectra.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/planted.hpp"

#include <sstream>

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;
using Unary = std::function<Tensor(const Tensor&)>;

Tensor variable(const Shape& shape) { return randn(shape, {.dtype = DType::float64, .requires_grad = true}); }
Tensor at(const std::vector<double>& values) { return from_vector(values).requires_grad_(); }

GradcheckFunction of_first(const Unary& function) {
  return [=](const Tensors& in) { return function(in[0]); };
}

Tensor product(const Tensors& in) { return tanh(in[0] * in[1]); }
Tensor rectified(const Tensor& x) { return relu(x); }

std::string printed(const GradcheckReport& report) { return (std::ostringstream() << report).str(); }

CheckOfOrder each_order() {
  manual_seed(1);
  return {GENERATE(1, 2)};
}

}  // namespace

TEST_CASE("each kind of faulty backward is found, and its op is named") {
  const CheckOfOrder check = each_order();
  const auto fault = static_cast<Fault>(GENERATE(range(0, fault_count)));
  const Shape shape = GENERATE(Shape{}, Shape{2, 3}, Shape{30, 20});
  const bool is_summed = GENERATE(false, true);
  CAPTURE(check.order, fault, shape, is_summed);
  const FaultySine sine(fault);
  const GradcheckReport report =
      check([&](const Tensors& in) { return is_summed ? sum(sine(in[0])) : sine(in[0]); }, {variable(shape)});
  CAPTURE(report);
  CHECK(static_cast<bool>(report) == (fault == Fault::none));
  CHECK(report.op == (fault == Fault::none ? "" : "planted"));
}

TEST_CASE("a failure says what kind of fault it is") {
  auto failure = [](Fault fault) { return gradcheck(of_first(FaultySine(fault)), {variable({3})}).failure; };
  CHECK_THAT(failure(Fault::absolute_grad), mentions("not linear in the incoming gradient"));
  CHECK_THAT(failure(Fault::first_call_only), mentions("from one call to the next"));
  CHECK_THAT(failure(Fault::not_finite), mentions("not finite"));
  CHECK_THAT(gradcheck([](const Tensors& in) { return in[0].detach(); }, {at({0})}).failure,
             mentions("no gradient reaches it"));
  CHECK_THAT(gradcheck([](const Tensors& in) { return log(in[0]); }, {at({1, -1})}).failure, mentions("NaN"));
}

TEST_CASE("a report names the input, the element and both values, and has a line for each tensor") {
  auto wrong = [](const Tensors& in) { return in[0] + 2 * with_wrong_element(in[1], 2, 1.5); };
  CHECK(printed(gradcheck(wrong, {variable({2, 2}), variable({2, 2}), variable({40})})) ==
        "input 1, element [1, 0]: backward gives 3 but finite differences give 2, for output element [1, 0]\n"
        "the derivative of the custom op 'planted' is wrong\n"
        "  input 0  [2, 2]  agrees, element by element\n"
        "  input 1  [2, 2]  WRONG element [1, 0]\n"
        "  input 2  [40]    unused");
  CHECK(printed(gradcheck(product, {variable({600}), variable({})})) ==
        "the gradients agree\n"
        "  input 0  [600]  agrees, along random directions\n"
        "  input 1  []     agrees, element by element");
}

TEST_CASE("a faint slope with the wrong sign is found, also beside strong ones") {
  const CheckOfOrder check = each_order();
  auto faint = [](const Tensor& x) {
    return planted(
        x, [](const Tensor& value) { return 1e-7 * value; },
        [](const Tensor& grad, const Tensor&) { return -1e-7 * grad; });
  };
  CHECK_THAT(check(of_first(faint), {variable({3})}).failure,
             mentions("gives -1e-07 but finite differences give 1e-07"));
  CHECK_FALSE(check([&](const Tensors& in) { return sum(faint(in[0])) + 5; }, {variable({3})}));
  CHECK_THAT(
      check([&](const Tensors& in) { return Tensors{sin(in[0]), faint(in[0])}; }, {variable({3})}).failure,
      mentions("of output 1"));

  CHECK_FALSE(check([&](const Tensors& in) { return 1e-30 * faint(in[0]); }, {variable({3})}));

  const Tensor slopes = ones({5000}, {.dtype = DType::float64});
  slopes[1234] = 1e-7;
  auto among_many = [&](const Tensors& in) { return sum(with_wrong_element(in[0], 1234, -1) * slopes); };
  CHECK_THAT(check(among_many, {variable({5000})}).failure, mentions("element [1234]"));
}

TEST_CASE("a huge result hides no fault in a small one") {
  auto function = [](const Tensors& in) { return exp(with_wrong_element(in[0], 1, 1.01)); };
  CHECK_THAT(each_order()(function, {at({60, 1})}).failure, mentions("element [1]"));
}

TEST_CASE("one wrong element in thousands is located") {
  const CheckOfOrder check = each_order();
  const double factor = GENERATE(0.0, 1.01, -1.0);
  const Tensor x = variable({3, 50}).detach();
  auto layer = [&](const Tensors& in) {
    return tanh(linear(x, with_wrong_element(in[0], 1717, factor) / 7));
  };
  CHECK_THAT(check(layer, {variable({80, 50})}).failure, mentions("input 0, element [34, 17]"));
}

TEST_CASE("a derivative may be off by rtol, which hides no element that is off by more") {
  auto rough = [](const Tensor& x) {
    return planted(
        x, [](const Tensor& value) { return sin(value); },
        [](const Tensor& grad, const Tensor& value) { return 1.0001 * grad * cos(value); });
  };
  const Tensor x = variable({GENERATE(5, 2000)});
  CHECK(gradcheck(of_first(rough), {x}));
  CHECK_FALSE(gradcheck(of_first(rough), {x}, {.rtol = 1e-5}));
  CHECK(gradcheck(of_first(rough), {x}, {.atol = 1e-3, .rtol = 0}));
  CHECK_THAT(
      gradcheck([&](const Tensors& in) { return rough(with_wrong_element(in[0], 3, 2)); }, {x}).failure,
      mentions("element [3]"));
}

TEST_CASE("a backward that is right only for contiguous input fails on another layout") {
  const CheckOfOrder check = each_order();
  auto assumes_rows = [](const Tensor& x) {
    return planted(
        x, [](const Tensor& value) { return sin(value); },
        [](const Tensor& grad, const Tensor& value) {
          return grad * cos(value.is_contiguous() ? value : transpose(value, 0, 1));
        });
  };
  CHECK(check(of_first(assumes_rows), {variable({3, 3})}));
  const Tensor single = randn({3, 3}, {.requires_grad = true});
  for (const Tensor& x :
       {transpose(single, 0, 1), slice(variable({3, 5}), 1, 1, 4), expand(variable({3}), {3, 3})}) {
    CHECK(check(of_first(assumes_rows), {x}).op == "planted");
  }
}

TEST_CASE("a kink excuses no fault") {
  const CheckOfOrder check = each_order();
  const double left = GENERATE(0.0, 0.1);
  const double right = GENERATE(1.0, 1.1);
  auto function = [&](const Tensors& in) {
    return planted(in[0], rectified, [=](const Tensor& grad, const Tensor& x) {
      return where(x > 0, right * grad, left * grad);
    });
  };
  CHECK(static_cast<bool>(check(function, {at({0, 0})})) == (left == 0 && right == 1));
}

TEST_CASE("a fault at a single smooth point is no kink, and a gradient of zero hides no wrong factor") {
  const CheckOfOrder check = each_order();
  auto skips_zero = [](const Tensors& in) { return where(in[0] == 0, 0, sin(in[0])); };
  CHECK_THAT(check(skips_zero, {at({1, 0})}).failure, mentions("element [1]"));
  auto square = [](const Tensors& in) { return pow(with_wrong_element(in[0], 0, 2), 2); };
  CHECK_FALSE(check(square, {at({0, 0})}));
  CHECK_FALSE(check([](const Tensors& in) { return sqrt(abs(in[0])); }, {at({0})}));
}

TEST_CASE("faults of the second derivative alone are found, and their op is named") {
  const Unary sine = [](const Tensor& x) { return sin(x); };
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> derivatives{
      [](const Tensor& grad, const Tensor& x) { return grad * cos(x.detach()); },
      [](const Tensor& grad, const Tensor& x) { return grad.detach() * cos(x); },
      [](const Tensor& grad, const Tensor& x) { return grad * cos(with_wrong_element(x, 2, 1.01)); },
      [](const Tensor& grad, const Tensor& x) { return grad * cos(x) * (is_grad_enabled() ? 2 : 1); }};
  const Tensor x = variable({GENERATE(4, 1000)});
  for (const auto& derivative : derivatives) {
    auto function = [&](const Tensors& in) { return planted(in[0], sine, derivative); };
    CHECK(gradcheck(function, {x}));
    CHECK(gradgradcheck(function, {x}).op == "planted");
  }
}

TEST_CASE("only the wrong one of several custom ops is blamed") {
  auto cube = [](const Tensor& x) {
    auto forward = [](AutogradContext& context, const Tensors& in) {
      context.save_for_backward(in);
      return Tensors{pow(in[0], 3)};
    };
    auto backward = [](AutogradContext& context, const Tensors& grads) {
      return Tensors{grads[0] * pow(context.saved_tensors()[0], 2)};
    };
    return custom_op("cube", {x}, forward, backward)[0];
  };
  const CheckOfOrder check = each_order();
  const FaultySine sine(Fault::none);
  CHECK(check([&](const Tensors& in) { return sine(cube(sine(in[0]))); }, {variable({3})}).op == "cube");
  const GradcheckReport cut =
      check([&](const Tensors& in) { return sine(in[0]) * in[0].detach(); }, {variable({3})});
  CHECK((!cut && cut.op.empty()));
}

TEST_CASE("kinks and ties pass, and the report says so") {
  const CheckOfOrder check = each_order();
  const Tensor x = zeros({1, GENERATE(4, 600)}, {.requires_grad = true});
  for (const Unary& function : std::vector<Unary>{
           rectified, [](const Tensor& y) { return abs(y); },
           [](const Tensor& y) { return max_pool1d(y, 2); }, [](const Tensor& y) { return sort(y).values; },
           [](const Tensor& y) { return sum(exp(y) + 1e-3 * relu(y)); },
           [](const Tensor& y) { return floor(y) + y; }}) {
    const GradcheckReport report = check(of_first(function), {x});
    CHECK(report);
    CHECK_THAT(printed(report), mentions("kink"));
  }
  CHECK(check(of_first(rectified), {at({1e-3, -1e-5, 1e-7, -1e-9, 1e-11, 1e-13, 1e-17})}));
}

TEST_CASE("a tie in the middle of an order is a kink, which excuses no fault") {
  const CheckOfOrder check = each_order();
  const Tensor x = ones({GENERATE(3, 4, 600)}, {.requires_grad = true});
  for (const Unary& function : std::vector<Unary>{[](const Tensor& y) { return median(y); },
                                                  [](const Tensor& y) { return quantile(y, 0.4); },
                                                  [](const Tensor& y) { return sort(y).values[1]; }}) {
    const GradcheckReport report = check(of_first(function), {x});
    CHECK(report);
    CHECK_THAT(printed(report), mentions("kink"));
    CHECK_FALSE(
        check([&](const Tensors& in) { return function(FaultySine(Fault::one_percent)(in[0])); }, {x}));
  }
}

TEST_CASE("results that jump about hide no fault in the others") {
  // Reflection makes the first frame's spectrum real, so rounding decides between phases of π and -π.
  auto phases = [](const Tensor& x) {
    const std::vector<Tensor> parts = unbind(stft(x, 32), -1);
    return atan2(parts[1], parts[0]);
  };
  manual_seed(GENERATE(1, 2, 3));
  const Tensor x = variable({100});
  CHECK(gradcheck(of_first(phases), {x}));
  CHECK_FALSE(gradcheck([&](const Tensors& in) { return phases(2 * in[0].detach() - in[0]); }, {x}));
  auto all_jumping = [](const Tensors& in) { return sum(in[0] + floor(1e13 * in[0]) % 7); };
  CHECK_THROWS_WITH(gradcheck(all_jumping, {x}), mentions("jumps about"));
}

TEST_CASE("a 0-d variable may meet a captured float32 array") {
  const CheckOfOrder check = each_order();
  const Tensor data = rand({GENERATE(50, 5000)});
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor scale = zeros({}, {.dtype = dtype, .requires_grad = true});
    CHECK(check([&](const Tensors& in) { return sum(data * exp(in[0])); }, {scale}));
  }
  const Tensor scale = zeros({}, {.requires_grad = true});
  CHECK_FALSE(
      check([&](const Tensors& in) { return sum(data * FaultySine(Fault::one_percent)(in[0])); }, {scale}));
}

TEST_CASE("a refusal that the check's own steps cause says so") {
  auto loss = [](const Tensors& in) { return binary_cross_entropy(in[0], ones_like(in[0])); };
  CHECK_THROWS_WITH(gradcheck(loss, {at({0, 1, 0.5})}), mentions("from 0 to 1") && mentions("own steps"));
}

TEST_CASE("right derivatives pass at any scale") {
  const CheckOfOrder check = each_order();
  const std::vector<std::pair<Unary, std::vector<double>>> cases{
      {[](const Tensor& x) { return sum(x * x); }, {2e4, 1}},
      {[](const Tensor& x) { return sum(sin(x)) + 1e8; }, {0.3, 1, 2}},
      {[](const Tensor& x) { return (sin(x) + 1e8) - 1e8; }, {0.3, 1, 2}},
      {[](const Tensor& x) { return sin(x); }, {1e6, 1e-6}},
      {[](const Tensor& x) { return sin(1e5 * x); }, {0.3, 1}},
      {[](const Tensor& x) { return log(x); }, {1e-8, 1, 1e30}},
      {[](const Tensor& x) { return exp(x); }, {-500, 0, 500}},
      {[](const Tensor& x) { return exp(-1e8 * x * x); }, {1e-4}},
      {[](const Tensor& x) { return sigmoid(x) - 1; }, {20, 25, 30, 40}},
      {[](const Tensor& x) { return log_softmax(x, 0)[0]; }, {28, 1, 2}},
      {[](const Tensor& x) { return x / x - 1; }, {0.3, 7}},
      {[](const Tensor& x) { return sum(softmax(x, 0)); }, {0.3, 1, 2}},
      {[](const Tensor& x) { return x + to(sin(to(x, DType::float32)), DType::float64); }, {0.3, 1.57, 2}},
      {[](const Tensor& x) { return to(to(1 + 0.01 * x, DType::float32), DType::float64); }, {0.003, 0.02}},
      {[](const Tensor& x) { return where(x > 0, x, -INFINITY); }, {-1, 1}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(check.order, i);
    CHECK(check(of_first(cases[i].first), {at(cases[i].second)}));
  }
}

TEST_CASE("the loss of a confident classifier passes, whose probabilities round to 0 and 1") {
  const CheckOfOrder check = each_order();
  for (int scale = 10; scale < 200; scale += 4) {
    const Tensor x = scale * randn({2, 3}, {.dtype = DType::float64});
    const Tensor weight = variable({4, 3});
    const Tensor classes = argmax(linear(x, weight), 1);
    CAPTURE(check.order, scale);
    CHECK(check([&](const Tensors& in) { return cross_entropy(linear(x, in[0]), classes); }, {weight}));
  }
}

TEST_CASE("a large loss hides no fault, unless the report says that the noise was too large") {
  auto with_offset = [](double offset) {
    return gradcheck([=](const Tensors& in) { return sum(FaultySine(Fault::one_percent)(in[0])) + offset; },
                     {at({0.3, 1})});
  };
  CHECK_FALSE(with_offset(1e8));
  CHECK(with_offset(1e16));
  CHECK_THAT(printed(with_offset(1e16)), mentions("the noise was too large"));
}

TEST_CASE("steps stay inside the domain of a function that refuses to leave it") {
  auto guarded = [](const Tensors& in) {
    if (any(in[0] < 0).item<bool>()) throw std::domain_error("negative");
    return sin(in[0]);
  };
  CHECK(each_order()(guarded, {at({0, 1e-7, 1})}));
}

TEST_CASE("expanded, overlapping, repeated, empty and unused inputs pass") {
  const CheckOfOrder check = each_order();
  const Tensor x = variable({4});
  for (const Tensors& inputs :
       {Tensors{expand(variable({1}), {2, 3}), unfold(x, 0, 3, 1)}, Tensors{x, x},
        Tensors{variable({0}), variable({1})}, Tensors{x, x, variable({2}), Tensor()}}) {
    CHECK(check(product, inputs));
  }
  CHECK(check([](const Tensors& in) { return 0 * in[0]; }, {x}));
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a function may be float32, and give a packed batch or several tensors") {
  const CheckOfOrder check = each_order();
  const Tensor x = randn({5, 2}, {.requires_grad = true});
  CHECK(check([](const Tensors& in) { return PackedSequence(sin(in[0]), {2, 3}); }, {x}));
  CHECK(check([](const Tensors& in) { return Tensors{sin(in[0]), argmax(in[0], 0), {}, sum(in[0])}; }, {x}));
  CHECK(
      check([](const Tensors& in) { return tanh(linear(in[0], in[1] + ones({3, 2}))); }, {x, randn({3, 2})}));
  CHECK(check([](const Tensors& in) { return linear(ones({3, 2}), in[0]); }, {x}));
  CHECK(zeros({}).dtype() == DType::float32);
}

TEST_CASE("what cannot be checked is refused") {
  const CheckOfOrder check = each_order();
  const Tensor x = variable({2});
  const Tensor y = variable({2});
  CHECK_THROWS_WITH(check(product, {ones({2}), ones({2})}), mentions("requires a gradient"));
  CHECK_THROWS_WITH(check([](const Tensors& in) { return in[0] > 0; }, {x}), mentions("float64 result"));
  CHECK_THROWS_WITH(check(product, {x, y}, {.eps = 0}), mentions("eps"));
  CHECK_THROWS_WITH(check(product, {x, y}, {.rtol = -1}), mentions("rtol"));
  CHECK_THROWS_WITH(check({}, {x}), mentions("empty"));

  CHECK_THROWS_WITH(check([&](const Tensors&) { return sin(x); }, {x}), mentions("captured tensor"));
  CHECK_THROWS_WITH(check([&](const Tensors& in) { return in[0] * y; }, {x, y}), mentions("input 1"));
  CHECK_THROWS_WITH(check([&](const Tensors&) { return sin(y); }, {x}), mentions("depends on none"));
  const Tensor earlier = sin(x);
  CHECK_THROWS_WITH(gradcheck([&] { return earlier * x; }, {x}), mentions("made before the call"));
  CHECK(gradcheck([&] { return earlier * y; }, {y}));
  CHECK(gradcheck([&] { return earlier * y; }, {earlier, y}));

  const Tensor single = ones({2, 2});
  CHECK_THROWS_WITH(check([&](const Tensors& in) { return linear(single, in[0]); },
                          {ones({2, 2}, {.requires_grad = true})}),
                    mentions("list of inputs"));
}

TEST_CASE("a function that does not repeat itself is refused") {
  const CheckOfOrder check = each_order();
  const int steady_calls = GENERATE(0, 8);
  int calls = 0;
  auto drifting = [&](const Tensors& in) { return sin(in[0]) + 1e-9 * std::max(++calls, steady_calls); };
  CHECK_THROWS_WITH(check(drifting, {variable({3})}), mentions("repeats itself"));
}

TEST_CASE("random numbers are held still, and the check records under NoGrad") {
  const CheckOfOrder check = each_order();
  const Tensor x = variable({9});
  const RandomState before = get_rng_state();
  const NoGrad no_grad;
  CHECK(check([](const Tensors& in) { return dropout(in[0] * in[0]); }, {x}));
  CHECK(get_rng_state() == before);
  CHECK_FALSE(is_grad_enabled());
}

TEST_CASE("captured parameters are as they were, also after an error") {
  const Tensor weight = variable({2, 3});
  const Tensor before = clone(weight);
  const Tensor x = variable({4, 3}).detach();
  auto model = [&] { return tanh(linear(x, weight)); };
  CHECK(gradcheck(model, {weight, variable({1}), weight}));
  CHECK(gradgradcheck(model, {weight}));

  auto failing = [&] { return equal(weight, before) ? model() : throw Error("moved"); };
  CHECK_THROWS_WITH(gradcheck(failing, {weight}), mentions("moved\nThe gradient check's own steps"));
  CHECK(equal(weight, before));
  CHECK_FALSE(weight.grad().defined());
}

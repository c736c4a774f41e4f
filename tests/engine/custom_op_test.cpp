// Custom ops with a context, and activation checkpoints.
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/dropout.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/in_place.hpp>
#include <weft/joining.hpp>
#include <weft/random.hpp>
#include <weft/reductions.hpp>
#include <weft/scan.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/counting_backend.hpp"

#include <thread>

using namespace weft;

namespace {

using Tensors = std::vector<Tensor>;

Tensor variable() { return tensor({0.5, -1.5, 1.0}, {.dtype = DType::float64, .requires_grad = true}); }

// Gives exp(a), the sum of a * b, and the position of a's largest element.
Tensors three_results(const Tensors& inputs) {
  const auto forward = [](AutogradContext& context, const Tensors& in) {
    const Tensor grown = exp(in[0]);
    context.save_for_backward({in[0], in[1], grown});
    return Tensors{grown, sum(in[0] * in[1]), argmax(in[0])};
  };
  const auto backward = [](const AutogradContext& context, const Tensors& grads) {
    const Tensors& saved = context.saved_tensors();
    return Tensors{grads[0] * saved[2] + grads[1] * saved[1],
                   context.needs_input_grad(1) ? grads[1] * saved[0] : Tensor()};
  };
  return custom_op("three_results", inputs, forward, backward);
}

Tensor sine(const Tensor& x) {
  const auto forward = [](AutogradContext& context, const Tensors& in) {
    context.save_for_backward({cos(in[0])});
    return Tensors{sin(in[0])};
  };
  const auto backward = [](AutogradContext& context, const Tensors& grads) {
    return Tensors{grads[0] * context.saved_tensors()[0]};
  };
  return custom_op("sine", {x}, forward, backward)[0];
}

}  // namespace

TEST_CASE("a custom op may have several outputs, of any shapes and dtypes") {
  const Tensors inputs{variable(), variable()};
  const auto both = [](const Tensors& in) {
    const Tensors out = three_results(in);
    return out[0] * out[1];
  };
  CHECK(gradcheck(both, inputs).failure == "");
  CHECK(gradgradcheck(both, inputs).failure == "");
  CHECK(gradcheck([](const Tensors& in) { return three_results(in)[1]; }, inputs).failure == "");

  const Tensors outputs = three_results({inputs[0], inputs[1].detach()});
  CHECK_FALSE(outputs[2].requires_grad());
  outputs[1].backward();
  CHECK(equal(inputs[0].grad(), inputs[1]));
  CHECK_THROWS_WITH(sum(outputs[0]).backward(), mentions("three_results") && mentions("retain_graph"));
}

TEST_CASE("a saved intermediate serves the first derivative, and refuses the second") {
  const Tensor x = variable();
  const Tensor slope = grad(sum(sine(x)), {x}, {.create_graph = true})[0];
  CHECK(equal(slope, cos(x)));
  CHECK_THROWS_WITH(sum(slope).backward(), mentions("sine") && mentions("saved intermediate"));
}

TEST_CASE("a context keeps only what is saved, notices a change, and leaks nothing") {
  test::CountingBackend backend;
  {
    const Tensor x = ones({3}, {.device = Device(backend), .requires_grad = true});
    const Tensor y = sine(x + 1);
    CHECK(backend.live_blocks == 3);  // x, y and the cosine
    const Tensors outputs = three_results({x, x});
    sum(outputs[0]).backward({.create_graph = true});
    zero_(outputs[0].detach());
    CHECK_THROWS_WITH(outputs[1].backward(), mentions("changed in place"));
  }
  CHECK(backend.live_blocks == 0);
}

TEST_CASE("a checkpoint gives the values, gradients and random numbers of its function") {
  const Tensor x = ones({64}, {.requires_grad = true});
  const Tensor w = full({64}, 0.5, {.requires_grad = true});
  const auto inner = [&](const Tensors& in) { return tanh(dropout(in[0] * w, 0.5)); };
  const auto outcome = [&](bool checkpointed) {
    manual_seed(3);
    const auto outer = [&](const Tensors& in) {
      const Tensor thinned = dropout(in[0], 0.3);
      return dropout(checkpointed ? checkpoint(inner, {thinned}, {w}) : inner({thinned}), 0.2);
    };
    const Tensor y = checkpointed ? checkpoint(outer, {x}, {w}) : outer({x});
    const Tensor between = rand({64});
    const Tensors gradients = grad(sum(y), {x, w});
    return cat({y, between, gradients[0], gradients[1], rand({2})});
  };
  CHECK(equal(outcome(true), outcome(false)));
}

TEST_CASE("a checkpoint repeats its masks although another thread draws among them") {
  const Tensor x = ones({64}, {.requires_grad = true});
  int runs = 0;
  const auto thinned = [&](const Tensors& in) {
    const Tensor once = dropout(in[0], 0.5);
    if (runs++ == 0) std::thread([] { static_cast<void>(rand({1})); }).join();
    return dropout(once, 0.5);
  };
  const Tensor y = checkpoint(thinned, {x});
  CHECK(equal(grad(sum(y), {x})[0], y));
  CHECK(runs == 2);
}

TEST_CASE("a checkpoint reaches every tensor that its function uses, once") {
  const Tensor x = variable();
  const Tensor w = variable();
  const auto model = [&] {
    const Tensor memory = tanh(w * x);
    const auto block = [=](const Tensors& in) {
      return Tensors{sin(in[0] * w) * memory, in[1], argmax(in[0])};
    };
    const Tensors out = checkpoint(block, {x, x});
    return out[0] * out[1] + memory;
  };
  CHECK(gradcheck(model, {x, w}).failure == "");
  CHECK(gradgradcheck(model, {x, w}).failure == "");

  int calls = 0;
  w.register_hook([&](const Tensor& gradient) {
    ++calls;
    return gradient;
  });
  sum(model()).backward();
  CHECK(calls == 1);
}

TEST_CASE("a checkpoint may hold a scan that runs on several threads") {
  const Tensor x = randn({64 * 4, 8}, {.dtype = DType::float64, .requires_grad = true});
  const Tensor w = randn({8}, {.dtype = DType::float64, .requires_grad = true});
  const auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor h = tanh(tokens + state[0] * w);
    return ScanStep{.output = h, .state = {h}};
  };
  const auto run = [&](const Tensors& in) {
    const PackedSequence batch(in[0], std::vector<std::int64_t>(64, 4));
    return sum(scan(step, batch, {zeros({64, 8}, {.dtype = DType::float64})}, {.parallel = true}).state[0]);
  };
  const Tensors expected = grad(run({x}), {x, w});
  const Tensors actual = grad(checkpoint(run, {x}), {x, w});
  CHECK((allclose(actual[0], expected[0]) && allclose(actual[1], expected[1])));
}

TEST_CASE("a checkpoint keeps only its inputs") {
  test::CountingBackend backend;
  const Tensor x = ones({3}, {.device = Device(backend), .requires_grad = true});
  const Tensor y = checkpoint([](const Tensors& in) { return sin(exp(tanh(sin(in[0])))); }, {x});
  CHECK(backend.live_blocks == 2);
}

TEST_CASE("a checkpoint refuses to rerun on other values") {
  const Tensor x = variable();
  Tensor w = variable();
  const Tensor frozen = ones({3});
  const auto loss = [&] {
    return checkpoint([&](const Tensors& in) { return sum(in[0] * w * frozen); }, {x}, {frozen});
  };
  for (const Tensor& changed : {x, w, frozen}) {
    const Tensor before = loss();
    add_(changed.detach(), 1);
    CHECK_THROWS_WITH(before.backward(), mentions("checkpoint") && mentions("changed in place"));
  }
  const Tensor before = loss();
  w = variable();
  CHECK_THROWS_WITH(before.backward(), mentions("first run"));
}

TEST_CASE("a checkpoint refuses a second run that draws otherwise than the first") {
  bool is_training = GENERATE(false, true);
  auto function = [&](const std::vector<Tensor>& in) { return is_training ? dropout(in[0]) : in[0] * 1; };
  const Tensor y = checkpoint(function, {ones({8}, {.requires_grad = true})});
  is_training = !is_training;
  CHECK_THROWS_WITH(sum(y).backward(), mentions("eval()"));
}

#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matrices.hpp>
#include <weft/profiler.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/counting_backend.hpp"

#include <pthread.h>

#include <map>
#include <sstream>

using namespace weft;

namespace {

using Tensors = std::vector<Tensor>;

Tensor variable() { return tensor({1.0, 2.0}, {.dtype = DType::float64, .requires_grad = true}); }

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, std::size_t{512} * 1024) == 0);
  auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace

TEST_CASE("backward accumulates into leaves, and grad leaves them alone") {
  const Tensor x = variable();
  CHECK(equal(grad(sum(x * x), {x})[0], tensor({2, 4})));
  CHECK_FALSE(x.grad().defined());
  sum(x * x).backward();
  (x * 1).backward(tensor({10.0, 20.0}));
  CHECK(equal(x.grad(), tensor({12, 24})));
  x.set_grad({});
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("leaves never share a gradient's memory") {
  const Tensor a = variable();
  const Tensor b = variable();
  const Tensor start = ones_like(a);
  (a + b).backward(start);
  zero_(a.grad());
  CHECK(equal(b.grad(), ones({2})));
  CHECK(equal(start, ones({2})));
}

TEST_CASE("a pass that cannot start is refused") {
  const Tensor x = variable();
  const Tensor unused = variable();
  CHECK_THROWS_WITH((x * 2).backward(), mentions("one element"));
  CHECK_THROWS_WITH((x * 2).backward(ones({3})), mentions("[3]"));
  CHECK_THROWS_WITH(ones({}).backward(), mentions("requires a gradient"));
  CHECK_THROWS_WITH(grad(sum(x), {unused}), mentions("allow_unused"));
  CHECK_FALSE(grad(sum(x), {x, unused}, {.allow_unused = true})[1].defined());
  CHECK_THROWS_WITH(tensor({1}).requires_grad_(), mentions("int64"));
}

TEST_CASE("NoGrad and detach keep work out of the graph") {
  const Tensor x = variable();
  {
    const NoGrad no_grad;
    CHECK_FALSE((x * 2).requires_grad());
    const GradMode again(true);
    CHECK((x * 2).requires_grad());
  }
  CHECK(is_grad_enabled());
  CHECK(equal(grad(sum(x * x.detach()), {x})[0], x));
}

TEST_CASE("a saved tensor that changed is refused, naming the op") {
  const Tensor x = variable();
  const Tensor scale = ones({2, 2}, {.dtype = DType::float64});
  const Tensor loss = sum(x * select(scale, 0, 0)) + sum(x);
  fill_(scale, 3);
  CHECK_THROWS_WITH(loss.backward(), mentions("mul") && mentions("changed in place"));
  CHECK_FALSE(x.grad().defined());

  const Tensor result = exp(x);
  zero_(result.detach());
  CHECK_THROWS_WITH(sum(result).backward(), mentions("exp") && mentions("changed in place"));
}

TEST_CASE("a second pass needs retain_graph") {
  const Tensor x = variable();
  const Tensor loss = sum(tanh(x));
  loss.backward({.retain_graph = true});
  const Tensor once = clone(x.grad());
  loss.backward();
  CHECK_THROWS_WITH(loss.backward(), mentions("tanh") && mentions("retain_graph"));
  CHECK(equal(x.grad(), 2 * once));
}

TEST_CASE("a chain of a million nodes needs no deep stack") {
  const bool differentiate = GENERATE(true, false);
  const Tensor x = ones({}, {.requires_grad = true});
  on_small_stack([&] {
    Tensor y = x;
    // Each node saves the one before it, too.
    for (int i = 0; i < 1'000'000; ++i) y = abs(y);
    if (differentiate) y.backward();
  });
  CHECK(x.grad().defined() == differentiate);
  if (differentiate) CHECK(x.grad().item<float>() == 1);
}

TEST_CASE("create_graph in a loop leaves nothing behind") {
  test::CountingBackend backend;
  for (int step = 0; step < 3; ++step) {
    {
      const Tensor x = ones({3}, {.device = Device(backend), .requires_grad = true});
      const Tensor hidden = tanh(x * x);
      const Tensor loss = sum(tanh(hidden * hidden));
      hidden.retain_grad();
      loss.backward({.create_graph = true});
      REQUIRE(x.grad().requires_grad());
      sum(grad(sum(exp(x)), {x}, {.create_graph = true})[0]).backward();
    }
    CHECK(backend.live_blocks == 0);
  }
}

TEST_CASE("backward frees saved tensors while the loss lives") {
  test::CountingBackend backend;
  const Tensor x = ones({3}, {.device = Device(backend), .requires_grad = true});
  const Tensor loss = sum(sin(exp(tanh(x))));
  loss.backward();
  CHECK(backend.live_blocks == 3);  // x, its gradient and the loss
}

TEST_CASE("the backward pass of a loop over steps is linear in them") {
  using Step = Tensor (*)(const Tensor&, std::int64_t);
  const std::map<std::string, Step> steps{
      {"select", [](const Tensor& x, std::int64_t t) { return select(x, 0, t); }},
      {"slice", [](const Tensor& x, std::int64_t t) { return slice(x, 0, t, t + 1); }},
      {"narrow", [](const Tensor& x, std::int64_t t) { return narrow(x, 0, t, 1); }},
      {"diagonal", [](const Tensor& x, std::int64_t t) { return diagonal(x, {.offset = -t}); }},
      {"index_select",
       [](const Tensor& x, std::int64_t t) {
         return index_select(x, 0, tensor({t}, {.device = x.device()}));
       }},
      {"embedding",
       [](const Tensor& x, std::int64_t t) {
         return embedding(tensor(t, {.device = x.device()}), x, {.padding_idx = 0});
       }},
  };
  const bool create_graph = GENERATE(false, true);
  for (const auto& entry : steps) {
    auto written = [&](std::int64_t length) {
      test::CountingBackend backend;
      const Tensor x = ones({length, 4}, {.device = Device(backend), .requires_grad = true});
      const Tensor hidden = x * 2;
      Tensors outputs;
      for (std::int64_t t = 0; t < length; ++t) outputs.push_back(sum(entry.second(hidden, t)));
      const Tensor loss = sum(stack(outputs));
      backend.written = 0;
      loss.backward({.create_graph = create_graph});
      return backend.written;
    };
    INFO(entry.first);
    CHECK(written(500) <= 11 * written(50));
  }
}

TEST_CASE("hooks see and replace a gradient, in order, until removed") {
  const Tensor x = variable();
  const Tensor hidden = x * 3;
  Tensor seen;
  HookHandle doubling = hidden.register_hook([](const Tensor& gradient) { return gradient * 2; });
  hidden.register_hook([&](const Tensor& gradient) {
    seen = gradient;
    return Tensor();
  });
  const Tensor loss = sum(hidden) + sum(hidden);
  loss.backward({.retain_graph = true});
  CHECK(equal(seen, tensor({4, 4})));
  CHECK(equal(x.grad(), tensor({12, 12})));
  doubling.remove();
  CHECK(equal(grad(loss, {x})[0], tensor({6, 6})));

  x.register_hook([](const Tensor&) { return ones({5}); });
  CHECK_THROWS_WITH(sum(x).backward(), mentions("register_hook") && mentions("[5]"));
  CHECK_THROWS_AS(ones({1}).register_hook({}), Error);
}

TEST_CASE("retain_grad keeps an inner gradient") {
  const Tensor x = variable();
  const Tensor kept = x * 2;
  const Tensor dropped = kept + 1;
  kept.retain_grad();
  sum(dropped * dropped).backward();
  CHECK(equal(kept.grad(), tensor({6, 10})));
  CHECK_FALSE(dropped.grad().defined());
  CHECK(equal(x.grad(), tensor({12, 20})));
}

TEST_CASE("anomaly mode names the op behind the first NaN") {
  const Tensor x = tensor({0.0, -1.0}, {.requires_grad = true});
  {
    const DetectAnomaly detect;
    CHECK_THROWS_WITH(exp(log(x)), mentions("log") && mentions("NaN"));
    const Tensor loss = sum(sqrt(abs(x)) * 0);
    CHECK_THROWS_WITH(loss.backward(), mentions("backward of sqrt") && mentions("NaN"));
  }
  CHECK(any(isnan(log(x))).item<bool>());
}

TEST_CASE("to_dot draws each node once, and each use") {
  const Tensor hidden = tanh(variable());
  CHECK(to_dot(hidden * hidden) ==
        "digraph weft {\n"
        "  n0 [label=\"mul\\n[2]\", shape=box];\n"
        "  n1 -> n0;\n"
        "  n1 -> n0;\n"
        "  n1 [label=\"tanh\\n[2]\", shape=box];\n"
        "  n2 -> n1;\n"
        "  n2 [label=\"leaf\\n[2]\", shape=ellipse];\n"
        "}\n");
}

TEST_CASE("a custom op is one node, with derivatives of every order") {
  auto scaled_exp = [](const Tensors& inputs) {
    return custom_op(
        "scaled_exp", inputs, [](const Tensors& in) { return exp(in[0]) * in[1]; },
        [](const Tensor& gradient, const Tensors& in, const Tensor& output) {
          return Tensors{gradient * output, gradient * exp(in[0])};
        });
  };
  const Tensors inputs{variable(), tensor(0.5, {.dtype = DType::float64, .requires_grad = true})};
  CHECK(gradcheck(scaled_exp, inputs).failure == "");
  CHECK(gradgradcheck(scaled_exp, inputs).failure == "");
  CHECK_THAT(to_dot(scaled_exp(inputs)), mentions("scaled_exp") && !mentions("mul"));
}

TEST_CASE("a custom derivative of the wrong count or shape is refused") {
  auto run = [](const Tensors& gradients) {
    const auto first = [](const Tensors& in) { return in[0]; };
    sum(custom_op("mine", {variable()}, first, [&](auto&&...) { return gradients; })).backward();
  };
  CHECK_THROWS_WITH(run({}), mentions("backward of mine") && mentions("1 inputs"));
  CHECK_THROWS_WITH(run({ones({3})}), mentions("backward of mine") && mentions("[3]"));
}

TEST_CASE("the profiler counts calls by op, and prints when it ends") {
  const Tensor x = variable();
  std::ostringstream out;
  std::map<std::string, std::int64_t> calls;
  {
    const Profiler profiler(out);
    sum(tanh(tanh(x))).backward();
    for (const Profiler::Row& row : profiler.rows()) calls[row.name] = row.calls;
    CHECK(out.str().empty());
  }
  CHECK(calls["tanh"] == 2);
  CHECK(calls["tanh backward"] == 2);
  CHECK(calls["sum"] == 1);
  CHECK_THAT(out.str(), mentions("calls") && mentions("tanh backward"));
}

TEST_CASE("a starting gradient may be a grad() that the pass adds to") {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}}, {.requires_grad = true});
  x.set_grad(clone(x.detach()));
  transpose(x, 0, 1).backward(x.grad());
  CHECK(equal(x.grad(), tensor({{2.0, 5.0}, {5.0, 8.0}})));
}

TEST_CASE("hooks, custom ops and grad are given no transposed gradient") {
  const Tensor x = randn({2, 3}, {.requires_grad = true});
  const Tensor weights = randn({3, 2});
  std::vector<Tensor> seen;
  Tensor hooked = clone(x);
  hooked.register_hook([&](const Tensor& gradient) { return seen.emplace_back(gradient); });
  const Tensor custom = custom_op(
      "copy", {x}, [](const std::vector<Tensor>& in) { return clone(in[0]); },
      [&](const Tensor& gradient, const std::vector<Tensor>&, const Tensor&) {
        return std::vector{seen.emplace_back(gradient)};
      });
  for (const Tensor& y : {x, hooked, custom}) {
    const Tensor gradient = grad(sum(transpose(y, 0, 1) * weights), {x})[0];
    seen.push_back(gradient);
  }
  CHECK(seen.size() == 5);
  for (const Tensor& gradient : seen) {
    CHECK(gradient.is_contiguous());
    CHECK(equal(gradient, transpose(weights, 0, 1)));
  }
}

// `.parallel` changes no result, whatever the step does.
#include "tests/nn/scan_ways.hpp"
#include "tests/support/threads.hpp"

using namespace weft;
using namespace weft::test;

namespace {

const Lengths lengths{4, 0, 9, 3, 5, 5, 1, 7, 2, 8};
constexpr std::int64_t width = 3;

// Each makes one [rows, width] of two, and of a captured [width].
using Piece = Tensor (*)(const Tensor& a, const Tensor& b, const Tensor& w);

// clang-format off
const std::vector<Piece> sound_pieces{
    [](auto& a, auto& b, auto& w) { return a * w + b; },
    [](auto& a, auto& b, auto& w) { return matmul(a, outer(w, exp(-w))) - b; },
    [](auto& a, auto& b, auto&) { return dropout(a, 0.3) + b; },
    [](auto& a, auto& b, auto&) { return a + b * randn_like(b); },
    [](auto& a, auto& b, auto&) { return softmax(a, 1) * cumsum(b, 1); },
    [](auto& a, auto& b, auto&) { return sqrt(relu(a)) + b.detach(); },
    [](auto& a, auto& b, auto& w) { return a * with_backward(w, [](auto& g, auto&) { return -2 * g; }) + b; },
    [](auto& a, auto& b, auto&) { return with_backward(a, [](auto& g, auto& x) { return g * cos(x); }) + b; },
};

// With what the profiler says of each.
const std::vector<std::pair<const char*, Piece>> unsound_pieces{
    {"mean", [](auto& a, auto& b, auto&) { return a - mean(a, 0) + b; }},
    {"amax", [](auto& a, auto& b, auto&) { return a + amax(b, 0); }},
    {"cumsum mixes rows", [](auto& a, auto& b, auto&) { return cumsum(a, 0) + b; }},
    {"softmax mixes rows", [](auto& a, auto& b, auto&) { return unsqueeze(softmax(sum(a, 1), 0), 1) * b; }},
    {"sort", [](auto& a, auto& b, auto&) { return a + b * sort(a, {.dim = 0}).indices; }},
    {"flip", [](auto& a, auto& b, auto&) { return flip(a, 0) + b; }},
    {"add indexes the rows", [](auto& a, auto& b, auto&) { return a + select(b, 0, 0); }},
    {"matmul", [](auto& a, auto& b, auto&) { return matmul(matmul(a, transpose(b, 0, 1)), a); }},
    {"div depends on the number of rows", [](auto& a, auto& b, auto&) { return a / a.size(0) + b; }},
    {"sum depends on the number of rows", [](auto& a, auto& b, auto&) { return a / sum(ones_like(a), 0) + b; }},
    {"softmax depends on the number of rows", [](auto& a, auto& b, auto&) { return a * unsqueeze(softmax(zeros({a.size(0)}), 0), 1) + b; }},
    {"arange depends on the number of rows", [](auto& a, auto& b, auto&) { return a + b * unsqueeze(arange(a.size(0)), 1); }},
    {"depends on the number of rows", [](auto& a, auto& b, auto&) { return a.size(0) < 10 ? a + b : a * b; }},
    {"depends on the number of rows", [](auto& a, auto& b, auto&) { return a.size(0) == 1 ? a * 2 + b : a * 3 + b; }},
    {"item looks at a tensor's values", [](auto& a, auto& b, auto&) { return a * sum(b).template item<double>(); }},
    {"dropout draws numbers that do not belong to a row", [](auto& a, auto& b, auto& w) { return a * dropout(w) + b; }},
    {"generator", [](auto& a, auto& b, auto&) { const RandomScope own(1); return dropout(a) + b; }},
    {"the backward of mine is not linear", [](auto& a, auto& b, auto&) { return with_backward(a, [](auto& g, auto& x) { return g + 0.5 * x; }) + b; }},
    {"the backward of mine is not linear", [](auto& a, auto& b, auto& w) { return a * with_backward(w, [](auto& g, auto&) { return clamp(g, -0.5, 0.5); }) + b; }},
    {"is not linear", [](auto& a, auto& b, auto& w) { return a * with_backward(w, [](auto&, auto& x) { return x; }) + b; }},
    {"the backward of mine depends on the number of rows", [](auto& a, auto& b, auto&) { return with_backward(a, [](auto& g, auto&) { return g / g.size(0); }) + b; }},
    {"the backward of mine mixes rows", [](auto& a, auto& b, auto&) { return with_backward(a, [](auto& g, auto&) { return g - sum(g, 0); }) + b; }},
    {"the backward of mine looks at", [](auto& a, auto& b, auto&) { return with_backward(a, [](auto& g, auto& x) { return g * sum(x).template item<double>(); }) + b; }},
    {"the backward of matmul", [](auto& a, auto& b, auto& w) { return unsqueeze(matmul(w, transpose(a, 0, 1)), 1) * b; }},
};
// clang-format on

ScanCase case_of(ScanFunction step, const Tensors& captured = {}) {
  return {std::move(step),
          random_batch(lengths, {width}, true),
          {doubles({std::ssize(lengths), width}, true)},
          captured};
}

ScanStep giving(const Tensor& h) { return {h, {h}}; }

}  // namespace

TEST_CASE("a step that one trace cannot stand for runs as without parallel, and the profiler says why") {
  const Threads threads(GENERATE(1, 3));
  const Tensor w = doubles({width}, true);
  for (const auto& [reason, piece] : unsound_pieces) {
    INFO(reason);
    auto step = [&, piece = piece](const Tensor& tokens, const Tensors& state) {
      return giving(tanh(piece(tokens, state[0], w)));
    };
    CHECK_THAT(compare_ways(case_of(step, {w})), mentions("scan: not traced: ") && mentions(reason));
  }
}

TEST_CASE("random steps, sound or not, give the same both ways on any number of threads") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    manual_seed(seed);
    const Lengths choices = random_lengths(20, 0, 1000);
    const std::int64_t unsound_place = between(0, 5);
    const Tensor w = doubles({width}, true);
    auto step = [&](const Tensor& tokens, const Tensors& state) {
      auto choice = choices.begin();
      auto pick = [&](const auto& list) { return list[*choice++ % list.size()]; };
      Tensors values{tokens, state[0], state[1]};
      for (int place = 0; place < 3; ++place) {
        const Piece piece = place == unsound_place ? pick(unsound_pieces).second : pick(sound_pieces);
        const Tensor a = pick(values);
        values.push_back(tanh(piece(a, pick(values), w)));
      }
      return ScanStep{pick(values), {pick(values), values.back()}};
    };
    Lengths own_lengths = random_lengths(between(0, 13), 0, 7);
    own_lengths.push_back(between(3, 7));
    const Shape states{std::ssize(own_lengths), width};
    const ScanCase given{.step = step,
                         .x = random_batch(own_lengths, {width}, between(0, 1) == 1),
                         .state = {doubles(states, true), doubles(states)},
                         .captured = {w},
                         .reverse = between(0, 1) == 1,
                         .uses_final_state = between(0, 1) == 1};
    const Tensors expected = outcome_of(given, false);
    for (const int count : {1, 3}) {
      const Threads threads(count);
      check_same_outcome(outcome_of(given, false), expected);
      const std::string verdict = verdicts_on([&] { check_same_outcome(outcome_of(given, true), expected); });
      if (unsound_place >= 3) CHECK(verdict == traced);
    }
  }
}

TEST_CASE("a step that counts its calls is refused, unless the plain loop can still give its result") {
  const Tensor table = doubles({20, width});
  int calls = 0;
  auto outcome = [&](const ScanCase& given, bool parallel) {
    calls = 0;
    return outcome_of(given, parallel);
  };
  using Use = std::function<Tensor(const Tensor& h)>;
  auto counting = [&](const Use& use) {
    return case_of([&calls, use](const Tensor& tokens, const Tensors& state) {
      const Tensor h = use(tokens + state[0]);
      ++calls;
      return giving(h);
    });
  };

  for (const Use& use : std::vector<Use>{
           [&](auto& h) { return h * calls; }, [&](auto& h) { return h + table[calls]; },
           [&](auto& h) { return roll(h, calls, 1); }, [&](auto& h) { return calls == 1 ? -h : h; },
           [&](auto& h) { return calls == 2 ? -h : h; }, [&](auto& h) { return h * calls - mean(h, 0); }}) {
    CHECK_THROWS_WITH(outcome(counting(use), true),
                      mentions("differs between two") && mentions("leave .parallel off"));
  }
  for (const Use& use :
       std::vector<Use>{[&](auto& h) { return calls == 0 ? -h : h; },
                        [&](auto& h) { return h.template to_vector<double>().empty() ? h : h * calls; }}) {
    const ScanCase given = counting(use);
    check_same_outcome(outcome(given, true), outcome(given, false));
  }
}

TEST_CASE("a step that changes tensors outside itself does so as without parallel, or is refused") {
  const bool has_gradients = GENERATE(false, true);
  Tensor outside;
  using Effect = void (*)(Tensor& outside, const Tensor& h);
  const Effect effect = GENERATE(
      as<Effect>{}, [](Tensor& x, const Tensor& h) { x = h; },
      [](Tensor& x, const Tensor& h) { x = x + sum(h); }, [](Tensor& x, const Tensor&) { add_(x, 1); });
  const ScanCase given = case_of([&](const Tensor& tokens, const Tensors& state) {
    const Tensor h = tanh(tokens + state[0]);
    effect(outside, h);
    return giving(h);
  });
  const GradMode mode(has_gradients);
  auto outcome = [&](bool parallel) {
    outside = zeros({});
    const Tensor shared = outside;  // so that nothing is freed in the first call
    Tensors all = outcome_of(given, parallel);
    all.push_back(outside);
    return all;
  };
  try {
    check_same_outcome(outcome(true), outcome(false));
  } catch (const Error& error) {
    CHECK_THAT(error.what(), mentions("leave .parallel off"));
  }
}

TEST_CASE("a step that collects its states is refused") {
  Tensors seen;
  const ScanCase given = case_of([&](const Tensor& tokens, const Tensors& state) {
    return giving(seen.emplace_back(tanh(tokens + state[0])));
  });
  CHECK_THROWS_WITH(outcome_of(given, true), mentions("collects") && mentions("leave .parallel off"));
}

TEST_CASE("batch statistics in a step move once for each time step") {
  auto running_mean = [x = PackedSequence(randn({12, width}), {4, 4, 4})](bool parallel) {
    nn::BatchNorm1d norm{width};
    scan([&](const Tensor& tokens, const Tensors&) { return ScanStep{norm(tokens)}; }, x, {},
         {.parallel = parallel});
    return norm.running_mean;
  };
  CHECK(equal(running_mean(true), running_mean(false)));
}

TEST_CASE("a step may call grad, through its own ops or an earlier LSTM") {
  const Threads threads(2);
  nn::LSTM lstm{width, width};
  lstm.to(DType::float64);
  const Tensor source = doubles({4, 1, width}, true);
  const Tensor summary = sum(lstm(source).output);
  auto through_lstm = [&](const Tensor& tokens, const Tensors& state) {
    return giving(tanh(tokens + state[0] + sum(grad(summary, {source}, {.retain_graph = true})[0], 0)));
  };
  CHECK_THAT(compare_ways(case_of(through_lstm)), mentions("differentiates ops from outside the step"));

  auto descending = [](const Tensor& tokens, const Tensors& state) {
    const Tensor errors = pow(sin(state[0]) - tokens, 2);
    return giving(state[0] - 0.1 * grad(errors, {state[0]},
                                        {.grad_outputs = {ones_like(errors)}, .create_graph = true})[0]);
  };
  CHECK(compare_ways(case_of(descending)) == traced);
}

TEST_CASE("an untraced step has second derivatives, the same each time, and a traced one refuses them") {
  const Threads threads(2);
  const Tensor x = ones({320, 1}, {.dtype = DType::float64, .requires_grad = true});
  auto curvature = [&](bool looks) {
    auto step = [&](const Tensor& tokens, const Tensors&) {
      if (looks) CHECK(tokens.to_vector<double>()[0] == 1);
      auto forward = [](AutogradContext& context, const Tensors& in) {
        context.save_for_backward(in);
        return Tensors{sin(in[0])};
      };
      auto backward = [](AutogradContext& context, const Tensors& grads) {
        return Tensors{grads[0] * cos(context.saved_tensors()[0])};
      };
      return ScanStep{pow(custom_op("sine", {tokens}, forward, backward)[0], 2)};
    };
    const Tensor y = scan(step, {x, Lengths(64, 5)}, {}, {.parallel = true}).output.data();
    return grad(sum(grad(sum(y), {x}, {.create_graph = true})[0]), {x})[0];
  };
  const Tensor first = curvature(true);
  CHECK(distance(first, full_like(x, 2 * std::cos(2.0))) < 1e-12);
  for (int i = 0; i < 40; ++i) CHECK(equal(curvature(true), first));
  CHECK_THROWS_WITH(curvature(false), mentions("leave .parallel off for second derivatives"));
}

TEST_CASE("a checkpoint sees the same dropout in a step, whatever the threads of its second run") {
  const Threads threads(3);
  const Tensor x = ones({320, 64}, {.requires_grad = true});
  auto dropped = [](const Tensors& in) {
    auto step = [](const Tensor& tokens, const Tensors&) { return ScanStep{dropout(tokens)}; };
    return scan(step, {in[0], Lengths(64, 5)}, {}, {.parallel = true}).output.data();
  };
  Tensor y;
  {
    const ThreadLimit alone(1);
    y = checkpoint(dropped, {x});
  }
  CHECK(equal(grad(sum(y), {x})[0], y));
}

TEST_CASE("an infinite slope in a final state that the loss does not use leaves the gradients finite") {
  const ScanOptions options{.parallel = GENERATE(false, true)};
  const Tensor w = ones({1}, {.requires_grad = true});
  using Steep = Tensor (*)(const Tensor& x, const Tensor& w);
  const Steep steep = GENERATE(
      as<Steep>{}, [](auto& x, auto&) { return sqrt(x); }, [](auto& x, auto&) { return rsqrt(x); },
      [](auto& x, auto& w) { return w * log(x); }, [](auto& x, auto& w) { return w / x; },
      [](auto& x, auto&) { return pow(x, 0.3); }, [](auto& x, auto&) { return log1p(x - 1); });
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    return ScanStep{tokens + state[0], {steep(tokens, w)}};
  };
  const Tensor x = tensor({{1.0}, {4.0}, {0.0}, {9.0}, {0.0}}).requires_grad_();
  const Tensor y = scan(step, {x, {3, 2}}, {zeros({2, 1})}, options).output.data();
  const Tensor by_hand = sum(x * w.detach()) + sum(steep(x[tensor({0, 1, 3})], w)) + 0 * sum(w);
  check_same_outcome(grad(sum(y) + 0 * sum(w), {x, w}), grad(by_hand, {x, w}));
}

TEST_CASE("a captured tensor with a row for each sequence is refused with the cure") {
  const ScanOptions options{.parallel = GENERATE(false, true)};
  const Tensor mask = ones({3, width});
  auto step = [&](const Tensor& tokens, const Tensors&) { return ScanStep{tokens * mask}; };
  for (const Lengths& unequal : {Lengths{4, 4, 2}, Lengths{4, 2, 2}}) {
    CHECK_THROWS_WITH(scan(step, {ones({unequal[1] + 6, width}), unequal}, {}, options),
                      mentions("pass that as a state"));
  }
  CHECK(equal(scan(step, {ones({12, width}), {4, 4, 4}}, {}, options).output.data(), ones({12, width})));
}

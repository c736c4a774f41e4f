#include <weft/weft.hpp>

#include "tests/support/platform.hpp"
#include "tests/support/sequences.hpp"
#include "tests/support/threads.hpp"

#include <filesystem>
#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

using Tensors = std::vector<Tensor>;

// Long enough for three loops, and for a weight's gradient to be added up in several batches.
const Lengths lengths{9, 0, 40, 3, 17, 17, 1, 25, 0, 31, 8};

ScanResult own_lstm(const Tensors& weights, const PackedSequence& x, const Tensors& state,
                    ScanOptions options) {
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensors gates = chunk(tokens + linear(state[0], weights[1], weights[3]), 4, -1);
    const Tensor c = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
    const Tensor h = sigmoid(gates[3]) * tanh(c);
    return ScanStep{h, {h, c}};
  };
  return scan(step, x.with_data(linear(x.data(), weights[0], weights[2])), state, options);
}

ScanResult own_gru(const Tensors& weights, const PackedSequence& x, const Tensors& state,
                   ScanOptions options) {
  const Tensor turned = transpose(weights[1], 0, 1);
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensors a = chunk(tokens, 3, -1);
    const Tensors b = chunk(matmul(state[0], turned) + weights[3], 3, -1);
    const Tensor update = sigmoid(a[1] + b[1]);
    const Tensor h = (1 - update) * tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + update * state[0];
    return ScanStep{h, {h}};
  };
  return scan(step, x.with_data(linear(x.data(), weights[0], weights[2])), state, options);
}

void check_same_with_gradients(const Tensors& actual, const Tensors& expected, const Tensors& variables) {
  GradOptions options;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CHECK(distance(actual[i], expected[i]) < 1e-10);
    options.grad_outputs.push_back(randn_like(expected[i]));
  }
  const Tensors got = grad(actual, variables, options);
  const Tensors wanted = grad(expected, variables, options);
  for (std::size_t i = 0; i < variables.size(); ++i) CHECK(distance(got[i], wanted[i]) < 1e-9);
}

ScanStep add_up(const Tensor& tokens, const Tensors& state) {
  const Tensor total = state[0] + tokens;
  return {total, {total}};
}

}  // namespace

TEST_CASE("an LSTM and a GRU through scan match the fused ones, in values and all gradients") {
  const Threads threads(3);
  const ScanOptions options{.reverse = GENERATE(false, true), .parallel = GENERATE(false, true)};
  const std::int64_t width = 39;
  const PackedSequence x = random_batch(lengths, {5}, true);
  const Tensor h = doubles({x.size(), width}, true);
  const Tensor c = doubles({x.size(), width}, true);
  auto turned = [&](const PackedSequence& batch) { return options.reverse ? reverse(batch) : batch; };

  nn::LSTM lstm{5, width};
  lstm.to(DType::float64);
  Tensors variables = lstm.parameters();
  const ScanResult own = own_lstm(variables, x, {h, c}, options);
  const auto fused = lstm(turned(x), {unsqueeze(h, 0), unsqueeze(c, 0)});
  variables.insert(variables.end(), {x.data(), h, c});
  check_same_with_gradients(
      {own.output.data(), own.state[0], own.state[1]},
      {turned(fused.output).data(), squeeze(fused.state.h, 0), squeeze(fused.state.c, 0)}, variables);

  nn::GRU gru{5, width};
  gru.to(DType::float64);
  variables = gru.parameters();
  const ScanResult own_too = own_gru(variables, x, {h}, options);
  const auto fused_too = gru(turned(x), {unsqueeze(h, 0)});
  variables.insert(variables.end(), {x.data(), h});
  check_same_with_gradients({own_too.output.data(), own_too.state[0]},
                            {turned(fused_too.output).data(), squeeze(fused_too.state.h, 0)}, variables);
}

TEST_CASE("a traced scan starts threads for a step whose ops are too small to") {
  if (skips_without(ability::counting_workers)) return;
  const Threads threads(3);
  const PackedSequence x = random_batch(Lengths(64, 5), {8});
  const Tensor state = doubles({64, 8});
  auto threads_after = [&](bool parallel) {
    scan(add_up, x, {state}, {.parallel = parallel});
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  std::ptrdiff_t started = 0;
  // Each thread has workers of its own, so a new one has none yet.
  std::thread([&] {
    const std::ptrdiff_t before = threads_after(false);
    started = threads_after(true) - before;
  }).join();
  CHECK(started == 2);
}

TEST_CASE("a scan takes several inputs of any shapes and dtypes, but of the same lengths") {
  const ScanOptions options{.reverse = GENERATE(false, true), .parallel = GENERATE(false, true)};
  const PackedSequence a = random_batch(lengths, {2, 1}, true);
  const PackedSequence b = random_batch(lengths, {1, 3}, true);
  const PackedSequence counts = a.with_data(randint(0, 4, {a.layout().tokens(), 1, 1}));
  const Tensors state{doubles({a.size(), 2, 3})};
  auto step = [](const Tensors& tokens, const Tensors& old) {
    return add_up(tokens[0] * tokens[1] * tokens[2] + tokens[3], old);
  };
  const PackedSequence terms = a.with_data(a.data() * b.data() * counts.data() + a.data());
  check_same_with_gradients({scan(step, {a, b, counts, a}, state, options).output.data()},
                            {scan(add_up, terms, state, options).output.data()}, {a.data(), b.data()});

  CHECK_THROWS_WITH(scan(step, {a, random_batch({1, 2}, {1})}, state),
                    mentions("input 1 to have the lengths"));
  CHECK_THROWS_WITH(scan(step, std::vector<PackedSequence>(), state), mentions("at least one packed input"));
  auto generic = [](const auto& tokens, const auto&) { return ScanStep{tokens + 1}; };
  CHECK(equal(scan(generic, a, {}).output.data(), a.data() + 1));
}

TEST_CASE("a step may capture the results of ops, another scan's among them, and those of another thread") {
  if (skips_without(ability::threads)) return;
  const Threads threads(3);
  const PackedSequence x = random_batch(lengths, {2}, true);
  const Tensor leaf = doubles({2}, true);
  auto run = [&](bool parallel) {
    Tensor scale = leaf;
    std::thread([&] {
      for (int i = 0; i < 5000; ++i)
        scale = scale * 1;  // later, by that thread's clock, than the loops' nodes
    }).join();
    const Tensor zero = zeros({x.size(), 2}, {.dtype = DType::float64});
    const ScanResult first = scan(add_up, x, {zero}, {.parallel = parallel});
    const Tensor summary = mean(first.state[0], 0);
    auto step = [&](const Tensor& tokens, const Tensors& state) {
      return add_up(sin(tokens * scale + summary), state);
    };
    return scan(step, first.output, first.state, {.reverse = true, .parallel = parallel}).output.data();
  };
  check_same_with_gradients({run(true)}, {run(false)}, {x.data(), leaf});
}

TEST_CASE(
    "without parallel, the step is called once for each step, in order, with the longest sequence first") {
  std::vector<std::vector<int>> seen;
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    seen.push_back(tokens.to_vector<int>());
    return ScanStep{tokens > 2, {state[0] + tokens}};
  };
  const auto [output, state] = scan(step, {tensor({1, 2, 3, 4}), {1, 0, 3}}, {tensor({10, 20, 30})});
  CHECK(seen == std::vector<std::vector<int>>{{2, 1}, {3}, {4}});
  CHECK(equal(output.data(), tensor({false, false, true, true})));
  CHECK(equal(state[0], tensor({11, 20, 39})));
}

TEST_CASE("a weight that changes between steps, or between calls, is never stale") {
  const NoGrad no_grad;
  std::vector<float> buffer(std::size_t{64} * 64);
  const bool is_borrowed = GENERATE(false, true);
  const Tensor weight = is_borrowed ? borrow(buffer.data(), {64, 64}) : zeros({64, 64});
  float calls = 0;
  auto step = [&](const Tensor& tokens, const Tensors& /*state*/) {
    const float level = std::floor(++calls / 4);
    if (is_borrowed) std::ranges::fill(buffer, level);
    if (!is_borrowed && static_cast<int>(calls) % 4 == 0) fill_(weight, level);
    return ScanStep{.output = select(linear(tokens, weight), 1, 0) / 64};
  };
  const PackedSequence x(ones({6, 64}), {6});
  CHECK(scan(step, x, {}).output.data().to_vector<int>() == std::vector{0, 0, 0, 1, 1, 1});
  CHECK(scan(step, x, {}).output.data().to_vector<int>() == std::vector{1, 2, 2, 2, 2, 3});
}

TEST_CASE("a step that throws, or gives the wrong rows, leaves a clear error and nothing broken") {
  const Threads threads(3);
  const ScanOptions options{.parallel = GENERATE(false, true)};
  const PackedSequence x = random_batch(lengths, {2}, true);
  const Tensor zero = zeros({x.size(), 2}, {.dtype = DType::float64});
  auto run = [&](const ScanFunction& step) { return scan(step, x, {zero}, options); };

  int calls = 0;
  CHECK_THROWS_AS(run([&](const Tensor& tokens, const Tensors& state) {
                    tokens.data<double>();  // so that it is not traced, and fails in the middle of a loop
                    if (++calls == 20) throw std::logic_error("mine");
                    return add_up(tokens, state);
                  }),
                  std::logic_error);
  CHECK_THROWS_AS(run([](const Tensor&, const Tensors&) -> ScanStep { throw std::logic_error("mine"); }),
                  std::logic_error);
  CHECK_THROWS_WITH(run([](const Tensor& t, const Tensors& s) { return ScanStep{matmul(t, ones({3})), s}; }),
                    mentions("matmul: expected"));
  CHECK_THROWS_WITH(run([](const Tensor& t, const Tensors& s) { return ScanStep{cat({t, t}), s}; }),
                    mentions("scan: expected the step to give an output with"));
  CHECK_THROWS_WITH(
      run([](const Tensor& t, const Tensors& s) { return ScanStep{zeros({t.size(0), t.size(0)}), s}; }),
      mentions("every output of shape"));
  CHECK_THROWS_WITH(run([](const Tensor& t, const Tensors& s) { return ScanStep{t, {sum(s[0], 1)}}; }),
                    mentions("a state of shape"));
  CHECK_THROWS_WITH(run([](const Tensor& t, const Tensors&) { return ScanStep{t}; }),
                    mentions("1 states, but got 0"));

  const Tensor total = sum(run(add_up).state[0]);
  total.backward();
  CHECK(equal(x.data().grad(), ones_like(x.data())));
  CHECK_THROWS_WITH(total.backward(), mentions("retain_graph"));
}

TEST_CASE("dropout inside a step is fixed by the seed alone") {
  const Threads threads(3);
  ScanOptions options{.parallel = GENERATE(false, true)};
  const PackedSequence x(ones({120, 64}), {40, 40, 40});
  auto masks = [&] {
    return scan([](const Tensor& t, const Tensors&) { return ScanStep{dropout(t)}; }, x, {}, options)
        .output.data();
  };
  manual_seed(3);
  const Tensor first = masks();
  CHECK_FALSE(equal(first, masks()));
  CHECK_FALSE(equal(slice(first, 0, 0, 40), slice(first, 0, 40, 80)));
  manual_seed(3);
  CHECK(equal(first, masks()));

  const RandomState after = get_rng_state();
  const Threads alone(1);
  options.parallel = !options.parallel;
  manual_seed(3);
  CHECK(equal(first, masks()));
  CHECK(get_rng_state() == after);
}

TEST_CASE("a parallel scan goes with checkpoints inside it and around it") {
  const Threads threads(3);
  const PackedSequence x = random_batch(lengths, {4}, true);
  const Tensor weight = doubles({4, 4}, true);
  auto cell = [&](const Tensors& in) { return dropout(tanh(in[0] + linear(in[1], weight)), 0.2); };
  auto run = [&](const Tensor& tokens, bool inside) {
    auto step = [&](const Tensor& rows, const Tensors& state) {
      const Tensor h = inside ? checkpoint(cell, {rows, state[0]}, {weight}) : cell({rows, state[0]});
      return ScanStep{h, {h}};
    };
    const Tensor zero = zeros({x.size(), 4}, {.dtype = DType::float64});
    return scan(step, x.with_data(tokens), {zero}, {.parallel = true}).output.data();
  };
  manual_seed(5);
  const Tensor plain = run(x.data(), false);
  manual_seed(5);
  const Tensor kept = checkpoint([&](const Tensors& in) { return run(in[0], true); }, {x.data()}, {weight});
  check_same_with_gradients({kept}, {plain}, {x.data(), weight});
  auto seeded = [&](bool inside) {
    manual_seed(5);
    return run(x.data(), inside);
  };
  check_same_with_gradients({seeded(true)}, {seeded(false)}, {x.data(), weight});
}

TEST_CASE("linear_scan matches a loop, however threads share it out") {
  const Threads threads(3);
  const bool reverse = GENERATE(false, true);
  const PackedSequence b = random_batch(GENERATE(Lengths{150}, lengths), {333}, true);
  const PackedSequence a = b.with_data(rand_like(b.data()).requires_grad_());
  const Tensor initial = doubles({b.size(), 333}, true);
  auto step = [](const Tensor& pair, const Tensors& state) {
    const Tensor h = select(pair, 1, 0) * state[0] + select(pair, 1, 1);
    return ScanStep{h, {h}};
  };
  const ScanResult loop =
      scan(step, b.with_data(stack({a.data(), b.data()}, 1)), {initial}, {.reverse = reverse});
  check_same_with_gradients({linear_scan(a, b, initial, {.reverse = reverse}).data()}, {loop.output.data()},
                            {a.data(), b.data(), initial});
}

TEST_CASE("linear_scan gives discounted returns") {
  const Tensor rewards = tensor({{1.0, 0.0, 4.0}, {0.0, 2.0, 0.0}});
  CHECK(equal(linear_scan(tensor(0.5), rewards, {}, {.reverse = true, .dim = -1}),
              tensor({{2.0, 2.0, 4.0}, {1.0, 2.0, 0.0}})));
}

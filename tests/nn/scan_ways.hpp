// Holds a scan with `.parallel` to the same scan without.
#pragma once

#include <weft/weft.hpp>

#include "tests/support/sequences.hpp"

#include <span>
#include <sstream>

namespace weft::test {

using Tensors = std::vector<Tensor>;

struct ScanCase {
  ScanFunction step;
  PackedSequence x;
  Tensors state{};
  Tensors captured{};
  bool reverse = false;
  bool uses_final_state = true;  // in the loss
};

// The results, a draw that follows them, and all gradients, from a fixed seed.
inline Tensors outcome_of(const ScanCase& given, bool parallel) {
  const RandomScope same_draws(7);
  const ScanResult result =
      scan(given.step, given.x, given.state, {.reverse = given.reverse, .parallel = parallel});
  Tensors all{result.output.data()};
  all.insert(all.end(), result.state.begin(), result.state.end());
  Tensor loss = tensor(0.0);
  for (const Tensor& each : std::span(all).first(given.uses_final_state ? all.size() : 1)) {
    loss = loss + sum(sin(to(each, DType::float64)));
  }
  all.push_back(rand({}));
  if (!loss.requires_grad()) return all;

  Tensors variables = given.captured;
  variables.push_back(given.x.data());
  variables.insert(variables.end(), given.state.begin(), given.state.end());
  std::erase_if(variables, [](const Tensor& variable) { return !variable.requires_grad(); });
  const Tensors slopes = grad(loss, variables, {.retain_graph = true, .allow_unused = true});
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    all.push_back(slopes[i].defined() ? slopes[i] : zeros_like(variables[i]));
  }
  return all;
}

inline void check_same_outcome(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result " << i);
    CHECK(distance(actual[i], expected[i]) < (expected[i].dtype() == DType::float32 ? 1e-3 : 1e-7));
  }
}

// What the profiler says of the scans in `work`.
template <class Work>
std::string verdicts_on(const Work& work) {
  std::ostringstream printed;
  {
    const Profiler profiler(printed);
    work();
  }
  return printed.str().substr(printed.str().find("scan: "));
}

// Checks that both ways agree, and gives the profiler's word on the parallel one.
inline std::string compare_ways(const ScanCase& given) {
  Tensors actual;
  std::string verdict = verdicts_on([&] { actual = outcome_of(given, true); });
  check_same_outcome(actual, outcome_of(given, false));
  return verdict;
}

inline constexpr const char* traced = "scan: traced (1 call)\n";

// The identity, with this backward function of the gradient and the input.
template <class Backward>
Tensor with_backward(const Tensor& x, Backward backward) {
  return custom_op(
      "mine", {x}, [](const Tensors& in) { return in[0]; },
      [=](const Tensor& grad, const Tensors& in, const Tensor&) { return Tensors{backward(grad, in[0])}; });
}

}  // namespace weft::test

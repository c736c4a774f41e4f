// One call of a step on dummy rows: its kernel calls, its graph, and the kernel calls of its derivative.
#pragma once

#include "engine/src/graph/node.hpp"
#include "ops/src/scan/plain_loop.hpp"
#include "ops/src/scan/recording.hpp"

namespace weft::detail::loops {

class RecordedStep;

// Its results are the gradients of the step's inputs.
class RecordedDerivative {
 public:
  RecordedDerivative(const RecordedStep& step, std::vector<bool> results_with_gradients);

  Recording recording;
  std::vector<bool> has_gradient;  // for each result of the step: whether one comes to it at some time step
  std::vector<BufferId> starts;    // the buffer that holds each such gradient
  Tensors captured;                // these gradients get their values after the loop
};

// Which time step a call on dummy rows imitates. At the first, a state requires a gradient only if its
// initial value does. At any other, every floating state may.
enum class StepNumber : bool { any, first };

// It keeps the call's graph, as the backward pass cannot call the step: variables that it refers to may be
// gone by then. Nothing that goes wrong here is thrown: the plain loop will report it, in terms of the real
// rows.
class RecordedStep {
 public:
  RecordedStep(const MultiScanFunction& step, const ScanInputs& given, std::int64_t rows, StepNumber which);

  // Completes `inputs`, and records the derivative for a loss that uses all results, if any needs one.
  void differentiate(const Tensors& initial_state);

  // `is_used` says which results the loss depends on after the loop.
  std::vector<bool> results_with_gradients(std::vector<bool> is_used) const;

  // An empty sequence's state passes through, so a final state may have a gradient that the step's has not.
  bool needs_gradient(std::size_t result) const {
    return outputs[result] || (result > 0 && inputs[token_inputs + result - 1]);
  }

  // Drops the graph, to see whether anything else holds a tensor that the call made.
  struct Leftovers {
    std::int64_t kept;
    std::int64_t replaced;  // tensors from before the call that it freed
  };
  Leftovers drop_graph();

  const std::string& obstacle() const;
  std::size_t row_inputs() const { return token_inputs + outputs.size() - 1; }

  const std::uint64_t number = new_step_number();
  const StepNumber step_number;
  const std::size_t token_inputs;
  Recording recording;  // its first buffers are the tokens and the states, and its results are `outputs`
  std::optional<RecordedDerivative> derivative;
  bool has_custom_derivative = false;
  Nodes inputs;   // the tokens, the states, and what the step captured
  Nodes outputs;  // the output and the states; in both lists null where there is no gradient
  std::vector<View> result_views;

 private:
  void drop_constant_states(const Tensors& initial);

  Nodes dropped_;  // their memory may hold constants of the trace
};

// Makes the loop's first call of the step, and records it.
void record_first_step(PlainLoop& loop, Recording& recording);

}  // namespace weft::detail::loops

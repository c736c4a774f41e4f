#pragma once

#include "engine/src/graph/joint.hpp"
#include "ops/src/scan/replay.hpp"
#include "ops/src/scan/scans.hpp"

#include <mutex>

namespace weft::detail::loops {

// All that a traced scan leaves for its derivative. The step itself may refer to variables that are gone by
// then, so it is never called again: its graph on the dummy rows stands for it.
struct TracedStep {
  std::uint64_t number = InStep::new_number();
  Trace trace;
  std::optional<Frame> frame;  // holds, for every token, what that graph saved
  Nodes inputs;                // the dummy tokens, the dummy states, and what the step captured
  Nodes outputs;               // the output and the states; in both lists null where there is no gradient
  Tensors blanks;              // zeros in the shapes of the dummy tokens and states, and then of the output
  std::optional<SequenceLayout> layout;
  Tensor numbers;
  Runs runs;
  std::mutex dummy_rows_mutex;

  std::size_t states() const { return outputs.size() - 1; }
  const Tensor& blank_output(std::size_t i) const { return i == 0 ? blanks.back() : blanks[i]; }
};

// Zeros that take no memory.
inline Tensor blank(const Shape& shape, DType dtype, Device device) {
  Shape strides = shape;
  std::ranges::fill(strides, 0);
  return alias(filled({}, 0, dtype, device), shape, strides);
}

// A derivative of any order, by the step's own graph. It is slow, but needs no second trace.
Tensors revisit_steps(const std::shared_ptr<TracedStep>& step, const Node& scan, const Tensors& grads,
                      bool create_graph);

}  // namespace weft::detail::loops

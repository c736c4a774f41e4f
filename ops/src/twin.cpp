#include "ops/src/twin.hpp"

#include <weft/autograd.hpp>

#include "engine/src/graph/primitives.hpp"

namespace weft::detail {

void FusedKernels::refuse_missing(const char* kernel) {
  refuse("the backend has no kernel {}", kernel);
}

void differentiate_twin(Backward& back, std::vector<Tensor> inputs, const Twin& twin) {
  // Each input gets a node of its own, so that a tensor passed twice is not counted twice.
  std::vector<Tensor> wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!back.needs(i)) continue;
    inputs[i] = record(inputs[i].detach(), {inputs[i]}, pass_through);
    wanted.push_back(inputs[i]);
  }

  const Tensor result = twin(inputs);
  if (!result.requires_grad()) return;
  const std::vector<Tensor> gradients =
      grad(result, wanted, {.grad_outputs = {back.grad()}, .create_graph = true, .allow_unused = true});
  auto gradient = gradients.begin();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (back.needs(i)) back.give(i, *gradient++);
  }
}

}  // namespace weft::detail

#include "ops/src/twin.hpp"

#include <weft/autograd.hpp>

#include "engine/src/graph/primitives.hpp"

namespace weft::detail {

void FusedKernels::refuse_missing(const char* kernel) { refuse("the backend has no kernel {}", kernel); }

void differentiate_twin(Backward& back, std::vector<Tensor> inputs, const std::vector<Tensor>& grads,
                        const Twin& twin) {
  // Each input gets a node of its own, so that a tensor passed twice is not counted twice.
  std::vector<Tensor> wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!back.needs(i)) continue;
    inputs[i] = record(inputs[i].detach(), {inputs[i]}, pass_through);
    wanted.push_back(inputs[i]);
  }

  const std::vector<Tensor> results = twin(inputs);
  std::vector<Tensor> outputs;
  GradOptions options{.create_graph = true, .allow_unused = true};
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined() || !results[i].requires_grad()) continue;
    outputs.push_back(results[i]);
    options.grad_outputs.push_back(grads[i]);
  }
  const std::vector<Tensor> gradients = grad(outputs, wanted, options);
  auto gradient = gradients.begin();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (back.needs(i)) back.give(i, *gradient++);
  }
}

}  // namespace weft::detail

#include <weft/autograd.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/optim/clip.hpp>
#include <weft/updates.hpp>

#include "engine/src/graph/leaf.hpp"

#include <unordered_set>

namespace weft::optim {

using namespace detail;

namespace {

// Each parameter's gradient once. One that is strided, or that two parameters share, is replaced by a copy,
// so that no element is scaled twice.
std::vector<Tensor> writable_gradients(const std::vector<Tensor>& parameters) {
  std::vector<Tensor> gradients;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (!gradient.defined() || !seen.insert(&parameter.impl()).second) continue;
    if (!gradient.is_contiguous() || !seen.insert(data_of(gradient)).second) {
      substitute_gradient(parameter, unrecorded_copy(gradient, gradient.dtype()));
    }
    check_writable(parameter.grad());
    gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm) {
  const Op op("clip_grad_norm_");
  return clip_norm_(writable_gradients(parameters), max_norm);
}

void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value) {
  const Op op("clip_grad_value_");
  check(clip_value >= 0, "expected clip_value of at least 0, but got {}", clip_value);
  const NoGrad no_grad;
  for (const Tensor& gradient : writable_gradients(parameters)) {
    copy_(gradient, clamp(gradient, -clip_value, clip_value));
  }
}

}  // namespace weft::optim

// Ops whose derivative the user gives.
#include "engine/src/graph/custom_op.hpp"

#include <weft/autograd.hpp>

#include "engine/src/graph/multi_output.hpp"
#include "engine/src/graph/primitives.hpp"
#include "engine/src/system/fork.hpp"

#include <algorithm>
#include <mutex>
#include <set>

namespace weft {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

std::mutex& names_mutex() {
  static std::mutex mutex;
  return mutex;
}
const bool names_survive_fork = hold_across_fork<names_mutex>();

// Nodes keep their names as bare pointers, so a custom op's name is stored for good.
const char* interned(const std::string& name) {
  static auto* const names = new std::set<std::string>;
  const std::lock_guard lock(names_mutex());
  return names->insert(name).first->c_str();
}

constinit thread_local const CustomOpWatch::Visitor* custom_op_visitor = nullptr;

// What both kinds of custom op do before they run. It must come before, as a visitor's calls may overwrite
// what the op's two functions share.
template <class Forward, class Derivative>
void announce(const std::string& name, const Tensors& inputs, const Forward& forward,
              const Derivative& backward) {
  check(forward && backward, "expected a forward and a backward function, but one is empty");
  note_custom_derivative();

  const CustomOpWatch::Visitor* visitor = custom_op_visitor;
  if (visitor == nullptr || !is_tracked(std::vector<Operand>(inputs.begin(), inputs.end()))) return;
  const CustomOpWatch unwatched({});
  (*visitor)(
      name, [&](const Tensors& others) { return Tensors{custom_op(name, others, forward, backward)}; },
      inputs);
}

void give_each(Backward& back, Tensors gradients, std::size_t inputs) {
  check(gradients.size() == inputs, "expected a gradient for each of {} inputs, but got {}", inputs,
        gradients.size());
  for (std::size_t i = 0; i < inputs; ++i) back.give(i, std::move(gradients[i]));
}

// The size of the list where x is not in it.
std::size_t position_of(const Tensor& x, const Tensors& list) {
  return std::ranges::find_if(list, [&](const Tensor& other) { return other.is_same(x); }) - list.begin();
}

// The derivative of an op with a context. The op's results are its outputs and then its saved intermediates,
// so that a second derivative which reaches one of those is noticed.
class ContextDerivative {
 public:
  ContextDerivative(ContextFunction backward, std::size_t inputs, const Tensors& outputs)
      : backward_(std::move(backward)), inputs_(inputs) {
    for (const Tensor& output : outputs) {
      outputs_.push_back({output.shape(), output.dtype(), output.device()});
    }
  }

  void save_input(const Tensor& x) { saved_.push_back({Saved(x), std::nullopt}); }
  void save_result(const Tensor& x, std::size_t position) { saved_.push_back({Saved(x.detach()), position}); }

  void operator()(Backward& back, Tensors grads, MultiOutputNode& node) const {
    check(std::none_of(grads.begin() + std::ssize(outputs_), grads.end(), std::mem_fn(&Tensor::defined)),
          "expected no second derivative through a saved intermediate; return it as an output too, or "
          "detach it if it is a constant");
    grads.resize(outputs_.size());
    for (std::size_t i = 0; i < grads.size(); ++i) {
      const auto& [shape, dtype, device] = outputs_[i];
      grads[i] = grads[i].defined() ? unpermuted(grads[i]) : filled(shape, 0, dtype, device);
    }

    std::vector<bool> needs(inputs_);
    for (std::size_t i = 0; i < inputs_; ++i) needs[i] = back.needs(i);
    Tensors saved;
    for (const auto& [x, result] : saved_) {
      saved.push_back(result && back.is_recorded() ? node.result(*result, *x) : *x);
    }
    AutogradContext context(std::move(needs));
    context.save_for_backward(std::move(saved));
    give_each(back, backward_(context, grads), inputs_);
  }

 private:
  struct Output {
    Shape shape;
    DType dtype;
    Device device;
  };
  struct Kept {
    Saved tensor;
    std::optional<std::size_t> result;  // its position, unless it is an input
  };

  ContextFunction backward_;
  std::size_t inputs_;
  std::vector<Output> outputs_;
  std::vector<Kept> saved_;
};

}  // namespace

CustomOpWatch::CustomOpWatch(Visitor visitor)
    : visitor_(std::move(visitor)), installed_(custom_op_visitor, visitor_ ? &visitor_ : nullptr) {}

Tensor custom_op(const std::string& name, const Tensors& inputs, const CustomForward& forward,
                 CustomBackward backward) {
  const Op op(interned(name));
  announce(name, inputs, forward, backward);
  Tensor result;
  {
    const NoGrad no_grad;
    result = forward(inputs).detach();
  }
  auto derivative = [saved = std::vector<Saved>(inputs.begin(), inputs.end()),
                     backward = std::move(backward)](Backward& back, const Tensor& output) {
    give_each(back, backward(unpermuted(back.grad()), saved_values(saved), output), saved.size());
  };
  return record(std::move(result), std::vector<Operand>(inputs.begin(), inputs.end()), std::move(derivative));
}

Tensors custom_op(const std::string& name, const Tensors& inputs, const ContextFunction& forward,
                  ContextFunction backward) {
  const Op op(interned(name));
  announce(name, inputs, forward, backward);
  std::vector<bool> needs;
  for (const Tensor& input : inputs) needs.push_back(is_tracked({input}));
  AutogradContext context(std::move(needs));
  Tensors results;
  {
    const NoGrad no_grad;
    results = forward(context, inputs);
  }

  const std::size_t outputs = results.size();
  ContextDerivative derivative(std::move(backward), inputs.size(), results);
  for (const Tensor& x : context.saved_tensors()) {
    if (!x.defined() || position_of(x, inputs) < inputs.size()) {
      derivative.save_input(x);
      continue;
    }
    const std::size_t position = position_of(x, results);
    if (position == results.size()) results.push_back(x);
    derivative.save_result(x, position);
  }
  for (Tensor& result : results) result = result.detach();
  results = record_all(std::move(results), std::vector<Operand>(inputs.begin(), inputs.end()),
                       std::move(derivative));
  results.resize(outputs);
  return results;
}

}  // namespace weft

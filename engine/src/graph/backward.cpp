// The backward pass. Its state lives in a `BackwardPass`, not in the graph, so passes can nest and run on any
// thread.
#include <weft/autograd.hpp>

#include "engine/src/graph/leaf.hpp"
#include "engine/src/graph/primitives.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

namespace weft {
namespace detail {

namespace {

const Tensor& made_exclusive(Tensor& gradient) {
  if (!is_exclusive(gradient)) gradient = unrecorded_copy(gradient, gradient.dtype());
  return gradient;
}

// The caller's starting gradient may be a `grad()` that the pass adds to, and must not come back as a result.
Tensor own_copy(const Tensor& gradient) {
  const Op op("backward");
  return gradient.defined() ? recorded_copy(gradient, gradient.dtype()) : gradient;
}

}  // namespace

class BackwardPass {
 public:
  explicit BackwardPass(const BackwardOptions& options)
      : recorded(options.create_graph),
        retains(options.retain_graph.value_or(options.create_graph)),
        mode_(options.create_graph) {}

  const bool recorded;
  const bool retains;
  std::shared_ptr<void> cache;

  void start_from(const Tensor& output, const Tensor& gradient) {
    const Op op("backward");
    check(output.requires_grad(),
          "expected an output that requires a gradient, but it does not; was it detached, or made under "
          "NoGrad?");
    if (gradient.defined()) {
      check_shape(gradient, output.shape(), "the starting gradient");
    } else {
      check(output.numel() == 1, "expected one element or a starting gradient, but got shape {} and none",
            output.shape());
    }
    check_replaced(*output.impl().node);
    // What the pass records comes after all that it reads, on whichever thread that was made.
    this_thread.clock = std::max(this_thread.clock, output.impl().node->time);
    deliver(*output.impl().node,
            gradient.defined() ? gradient : filled(output.shape(), 1, output.dtype(), output.device()));
  }

  // Restricts the pass to the nodes that lie between its outputs and these targets, of which some may be
  // null.
  void restrict_to(std::span<const Ref<Node>> targets) {
    std::uint64_t earliest = UINT64_MAX;
    for (const Ref<Node>& target : targets) {
      targets_[target.get()];
      if (target) earliest = std::min(earliest, target->time);
    }

    std::vector<const Node*> reached;
    std::unordered_set<const Node*> seen;
    auto reach = [&](const Node* node) {
      if (node != nullptr && node->time >= earliest && seen.insert(node).second) reached.push_back(node);
    };
    for (const auto& [output, start] : frontier_) reach(output);
    for (std::size_t next = 0; next < reached.size(); ++next) {
      if (stops_at_targets_ && targets_.contains(reached[next])) continue;
      for (const Ref<Node>& input : reached[next]->inputs) reach(input.get());
    }

    std::ranges::sort(reached, {}, &Node::time);
    relevant_.emplace();
    for (const Node* node : reached) {
      if (targets_.contains(node) || has_work(*node)) relevant_->insert(node);
    }
  }

  // The same, and ends the pass at the targets, before their hooks.
  void stop_at(std::span<const Ref<Node>> targets) {
    stops_at_targets_ = true;
    restrict_to(targets);
  }

  // Nodes run latest first, so each has received all of its gradient by its turn.
  void run() {
    while (!frontier_.empty()) {
      Node& node = *frontier_.begin()->first;
      auto entry = frontier_.extract(frontier_.begin());
      auto& [gradient, deferred] = entry.mapped();
      if (deferred) deferred->add_to(made_exclusive(gradient));
      visit(node, gradient);
    }
  }

  // Done last, so that a pass that fails changes no `grad()`.
  void accumulate_into_grads() { add_to_gradients(owners_and_gradients_, recorded); }

  Tensor& gradient_of(const Ref<Node>& target) { return targets_.at(target.get()); }

  bool wants(const Ref<Node>& node) const { return node && (!relevant_ || relevant_->contains(node.get())); }

  void deliver(Node& node, Tensor gradient) {
    check(gradient.device() == node.device,
          "expected a gradient on {}, but got one on {}; did a module move after the forward pass?",
          node.device, gradient.device());
    if (gradient.shape() != node.shape) {
      check(broadcasts_to(node.shape, gradient.shape()), "expected a gradient of shape {}, but got {}",
            node.shape, gradient.shape());
      gradient = summed_to(gradient, node.shape);
    }
    if (gradient.dtype() != node.dtype) gradient = recorded_copy(gradient, node.dtype);
    Tensor& total = frontier_[&node].total;
    total = total.defined() ? added(std::move(total), std::move(gradient)) : std::move(gradient);
  }

  Tensor* pending(Node& node) {
    const auto entry = frontier_.find(&node);
    return entry == frontier_.end() ? nullptr : &entry->second.total;
  }

  std::unique_ptr<Deferred>& deferred(Node& node) { return frontier_.at(&node).deferred; }

  // Holds a gradient that a derivative is still adding to, and delivers it when the derivative returns.
  const Tensor& deliver_later(Node& node, Tensor gradient) {
    return postponed_.emplace_back(&node, std::move(gradient)).second;
  }

  void give_to_op(Node& op_node, std::size_t result, const Tensor& gradient) {
    frontier_.try_emplace(&op_node, Pending{gradient});
    std::vector<Tensor>& gradients = result_gradients_[&op_node];
    gradients.resize(std::max(gradients.size(), result + 1));
    Tensor& total = gradients[result];
    total = total.defined() ? added(std::move(total), gradient) : Tensor(gradient);
  }

  std::vector<Tensor> take_result_gradients(const Node& op_node) {
    return std::move(result_gradients_.extract(&op_node).mapped());
  }

 private:
  struct LatestFirst {
    bool operator()(const Node* a, const Node* b) const {
      return a->time != b->time ? a->time > b->time : std::less{}(a, b);
    }
  };

  // A node's gradient so far.
  struct Pending {
    Tensor total{};
    std::unique_ptr<Deferred> deferred{};
  };

  using Frontier = std::map<Node*, Pending, LatestFirst, pool::Allocator<std::pair<Node* const, Pending>>>;

  void visit(Node& node, Tensor& gradient) {
    const auto target = targets_.find(&node);
    const bool is_target = target != targets_.end();
    if (is_target && stops_at_targets_) {
      target->second = std::move(gradient);
      return;
    }
    if (current_tracer != nullptr && node.step != current_step && (node.hooks || has_work(node))) {
      end_any_trace("differentiates ops from outside the step");
    }
    if (node.hooks) run_hooks(node, gradient);
    if (is_target) target->second = gradient;
    if (!relevant_ && node.grad_owner != nullptr) {
      owners_and_gradients_.emplace_back(Tensor(Ref<TensorImpl>::share(*node.grad_owner)), gradient);
    }
    if (has_work(node)) differentiate(node, gradient);
  }

  bool has_work(const Node& node) const {
    return std::ranges::any_of(node.inputs, [this](const Ref<Node>& input) { return wants(input); });
  }

  static void run_hooks(const Node& node, Tensor& gradient) {
    {
      const Op op("register_hook");
      gradient = unpermuted(gradient);
    }
    // A copy, as a hook may add or remove hooks.
    for (const auto& [number, hook] : std::map(node.hooks->by_number)) {
      Tensor replacement = hook ? hook(gradient) : Tensor();
      if (!replacement.defined()) continue;
      const Op op("register_hook");
      check_shape(replacement, node.shape, "the hook's result");
      check_like(replacement, gradient, "the hook's result");
      gradient = std::move(replacement);
    }
  }

  void differentiate(Node& node, const Tensor& gradient) {
    const Op op(node.name, Op::Phase::backward);
    const ScopedValue in_step(current_step, node.step);
    Backward back(*this, node, gradient);
    node.differentiate(back);
    for (; !postponed_.empty(); postponed_.pop_front()) {
      deliver(*postponed_.front().first, std::move(postponed_.front().second));
    }
    if (!retains) node.free_saved();
    if (!this_thread.detect_anomaly) return;
    for (const Ref<Node>& input : node.inputs) {
      const Tensor* given = input ? pending(*input) : nullptr;
      check(given == nullptr || !has_nan(*given), "anomaly: the gradient holds a NaN");
    }
  }

  GradMode mode_;
  Frontier frontier_;  // the nodes that have a gradient, and have yet to pass it on
  pool::Vector<std::pair<Tensor, Tensor>> owners_and_gradients_;
  std::list<std::pair<Node*, Tensor>> postponed_;                // see `deliver_later`
  std::map<const Node*, std::vector<Tensor>> result_gradients_;  // of the ops with several results
  std::unordered_map<const Node*, Tensor> targets_;
  bool stops_at_targets_ = false;
  std::optional<std::unordered_set<const Node*>> relevant_;  // all nodes, unless the pass has targets
};

bool Backward::needs(std::size_t input) const { return pass_.wants(node_.inputs[input]); }
const Shape& Backward::shape_of(std::size_t input) const { return node_.inputs[input]->shape; }
bool Backward::is_recorded() const { return pass_.recorded; }
bool Backward::is_last_use() const { return !pass_.retains; }

void Backward::give(std::size_t input, Tensor gradient) {
  if (needs(input) && gradient.defined()) pass_.deliver(*node_.inputs[input], std::move(gradient));
}

// `Module::to` may have changed a leaf since the op ran. Only `deliver` can convert to that, or refuse it.
bool Backward::is_like_grad(const Node& input) const {
  return input.dtype == grad_.dtype() && input.device == grad_.device();
}

const Tensor* Backward::partial(std::size_t input) {
  if (!is_like_grad(*node_.inputs[input])) return nullptr;
  Tensor* total = pass_.pending(*node_.inputs[input]);
  return total != nullptr ? &made_exclusive(*total) : nullptr;
}

const Tensor& Backward::accumulator(std::size_t input) {
  if (const Tensor* total = partial(input)) return *total;
  Node& node = *node_.inputs[input];
  Tensor zeros = filled(node.shape, 0, grad_.dtype(), grad_.device());
  if (!is_like_grad(node)) return pass_.deliver_later(node, std::move(zeros));
  pass_.deliver(node, std::move(zeros));
  return *pass_.pending(node);
}

std::unique_ptr<Deferred>& Backward::deferred(std::size_t input) {
  return pass_.deferred(*node_.inputs[input]);
}
std::shared_ptr<void>& Backward::cache() { return pass_.cache; }

Tensor Backward::take(std::size_t input) {
  Node& node = *node_.inputs[input];
  Tensor* total = is_like_grad(node) ? pass_.pending(node) : nullptr;
  return total != nullptr ? std::exchange(*total, {}) : filled(node.shape, 0, grad_.dtype(), grad_.device());
}

void Backward::give_to_op(std::size_t result) { pass_.give_to_op(*node_.inputs[0], result, grad_); }

std::vector<Tensor> Backward::take_result_gradients(std::size_t results) {
  std::vector<Tensor> gradients = pass_.take_result_gradients(node_);
  gradients.resize(results);
  return gradients;
}

std::vector<Tensor> gradients_at(std::span<const Ref<Node>> ends, const std::vector<Tensor>& outputs,
                                 std::vector<Tensor> starts, const BackwardOptions& options) {
  BackwardPass pass(options);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (starts[i].defined()) pass.start_from(outputs[i], std::exchange(starts[i], {}));
  }
  pass.stop_at(ends);
  pass.run();
  std::vector<Tensor> gradients;
  for (const Ref<Node>& end : ends) gradients.push_back(std::move(pass.gradient_of(end)));
  return gradients;
}

}  // namespace detail

using namespace detail;

void Tensor::backward(const BackwardOptions& options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  end_any_trace("calls backward");
  const Tensor root = *this;  // keeps the graph alive, whatever hooks do
  BackwardPass pass(options);
  pass.start_from(root, own_copy(gradient));
  pass.run();
  pass.accumulate_into_grads();
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  return grad(std::vector{output}, inputs, options);
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  const std::vector<Tensor>& starts = options.grad_outputs;
  BackwardPass pass({.retain_graph = options.retain_graph, .create_graph = options.create_graph});
  {
    const Op op("grad");
    check(starts.empty() || starts.size() == outputs.size(), "expected {} grad_outputs, but got {}",
          outputs.size(), starts.size());
    Nodes targets(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check(inputs[i].requires_grad(), "expected input {} to require a gradient, but it does not", i);
      targets[i] = inputs[i].impl().node;
      mark_watched(inputs[i]);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      pass.start_from(outputs[i], starts.empty() ? Tensor() : own_copy(starts[i]));
    }
    pass.restrict_to(targets);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check(options.allow_unused || pass.wants(inputs[i].impl().node),
            "the outputs do not depend on input {}; set allow_unused if that is expected", i);
    }
  }
  pass.run();

  const Op op("grad");
  std::vector<Tensor> gradients;
  gradients.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    const Tensor& gradient = pass.gradient_of(input.impl().node);
    const bool is_zero = !gradient.defined() && pass.wants(input.impl().node);
    gradients.push_back(is_zero ? filled(input.shape(), 0, input.dtype(), input.device())
                                : unpermuted(gradient));
  }
  return gradients;
}

}  // namespace weft

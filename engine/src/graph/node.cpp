#include "engine/src/graph/node.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace weft::detail {
namespace {

struct Doomed {
  Node* first = nullptr;
  bool draining = false;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Doomed doomed;

}  // namespace

constinit thread_local std::uint64_t current_step = 0;

std::uint64_t InStep::new_number() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

[[gnu::flatten]] TensorImpl::~TensorImpl() {
  if (node && node->keeper == this) node->keeper = nullptr;
}

// Deleting a node drops its inputs. Queueing them keeps a long chain off the stack.
void Node::destroy() noexcept {
  next_to_destroy_ = std::exchange(doomed.first, this);
  if (doomed.draining) return;
  doomed.draining = true;
  while (Node* node = doomed.first) {
    doomed.first = node->next_to_destroy_;
    delete node;
  }
  doomed.draining = false;
}

void Saved::keep(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  // Under create_graph x's gradient may lead back here, so holding x itself would close a cycle.
  tensor_ = impl.node ? handle_with_node(x, *impl.node) : x;
  version_ = impl.storage->version();
}

Tensor handle_with_node(const Tensor& result, Node& node) {
  Tensor twin = result.detach();
  twin.impl().node = Ref<Node>::share(node);
  return twin;
}

void refuse_freed_graph() {
  refuse(
      "the graph was freed by an earlier backward pass. If a state is carried from one batch to the next, "
      "detach it. To differentiate one graph twice, give the first pass retain_graph");
}

[[gnu::flatten]] void attach(const Tensor& result, Ref<Node> node, Inputs inputs) {
  std::uint64_t& clock = this_thread.clock;
  node->inputs = pool::Vector<Ref<Node>>(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!requires_grad(inputs[i])) continue;
    node->inputs[i] = inputs[i].tensor().impl().node;
    clock = std::max(clock, node->inputs[i]->time);  // the input may come from another thread
  }
  node->time = ++clock;
  result.impl().node = std::move(node);
}

void rebind(const Tensor& leaf, const Tensor& values) {
  TensorImpl& impl = leaf.impl();
  values.impl().storage->take_place_of(*impl.storage);
  impl.view = view_of(values);
  impl.backend = &backend_of(values);
  impl.storage = values.impl().storage;
  impl.grad = {};
  if (const Ref<Node>& node = impl.node ? impl.node : impl.frozen_node) {
    node->dtype = values.dtype();
    node->device = values.device();
  }
}

bool has_nan(const Tensor& x) {
  if (!is_floating_point(x.dtype())) return false;
  return std::ranges::any_of(x.to_vector<double>(), [](double value) { return std::isnan(value); });
}

void refuse_new_nan(const Tensor& result, Inputs inputs) {
  if (!has_nan(result)) return;
  const bool inherited = std::ranges::any_of(inputs, [](const Operand& input) {
    return input.is_tensor() && input.tensor().defined() && has_nan(input.tensor());
  });
  check(inherited, "anomaly: {} made a NaN from inputs that had none", this_thread.op->name());
}

}  // namespace weft::detail

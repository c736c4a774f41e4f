#include "engine/src/graph/node.hpp"

#include "engine/src/graph/leaf.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <unordered_set>

namespace weft::detail {
namespace {

struct Doomed {
  Node* first = nullptr;
  bool draining = false;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Doomed doomed;

// A broadcast stays one, so that the copy is no larger than the buffer.
Tensor copy_of_borrowed(const Tensor& x) {
  Shape distinct = x.shape();
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.strides()[dim] == 0) distinct[dim] = std::min<std::int64_t>(distinct[dim], 1);
  }
  const Tensor copy = unrecorded_copy(alias(x, distinct, x.strides()), x.dtype());
  Shape strides = copy.strides();
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    if (distinct[dim] != x.shape()[dim]) strides[dim] = 0;
  }
  return alias(copy, x.shape(), strides);
}

}  // namespace

constinit thread_local std::uint64_t current_step = 0;

std::uint64_t new_step_number() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

[[gnu::flatten]] TensorImpl::~TensorImpl() {
  if (node && node->grad_owner == this) node->grad_owner = nullptr;
  if (is_saved) storage->count_saved(-1);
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
  // Under create_graph x's gradient may lead back here, so holding x itself would close a cycle.
  tensor_ = x.impl().storage->is_borrowed() ? copy_of_borrowed(x) : x.detach();
  TensorImpl& kept = tensor_.impl();
  kept.node = x.impl().node;
  // `+=` asks how many of a storage's tensors are saved ones. Weights are not counted: they refuse `+=`
  // anyway, and threads that share one would contend for the count.
  kept.is_saved = !(x.impl().record && x.impl().node);
  if (kept.is_saved) kept.storage->count_saved(1);
  version_ = kept.storage->version();
  if (current_tracer != nullptr) current_tracer->note_saved(tensor_);
}

bool is_seen_elsewhere(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  return !impl.is_unique() || impl.storage->visible_tensors() > 1 || impl.storage->is_borrowed();
}

void refuse_shared_update(const Tensor& x) {
  refuse(
      "expected a recorded += or its kin on a tensor of its own, but another handle or view shares the "
      "elements of one of shape {}, and would change with it when gradients are off; write x = x + y",
      x.shape());
}

Tensor handle_with_node(const Tensor& result, Node& node) {
  Tensor handle = result.detach();
  handle.impl().node = Ref<Node>::share(node);
  return handle;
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
    check_replaced(*node->inputs[i]);
    clock = std::max(clock, node->inputs[i]->time);  // the input may come from another thread
  }
  node->time = ++clock;
  result.impl().node = std::move(node);
}

void rebind(const Tensor& leaf, const Tensor& values) {
  TensorImpl& impl = leaf.impl();
  values.impl().storage->take_place_of(*impl.storage);
  impl.view = values.impl().view;
  impl.backend = values.impl().backend;
  impl.storage = values.impl().storage;
  impl.grad = {};
  if (const Ref<Node>& node = impl.record && !impl.node ? impl.record->frozen_node : impl.node) {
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

Nodes sources_of(const Nodes& outputs, const std::function<bool(const Node&)>& is_inside) {
  Nodes sources;
  pool::Vector<const Node*> inner;
  std::unordered_set<const Node*, std::hash<const Node*>, std::equal_to<>, pool::Allocator<const Node*>> seen;
  auto reach = [&](const Ref<Node>& node) {
    if (!node || !seen.insert(node.get()).second) return;
    if (node->is_leaf() || !is_inside(*node)) return sources.push_back(node);
    inner.push_back(node.get());
  };
  for (const Ref<Node>& output : outputs) reach(output);
  for (std::size_t next = 0; next < inner.size(); ++next) {
    for (const Ref<Node>& input : inner[next]->inputs) reach(input);
  }
  return sources;
}

}  // namespace weft::detail

// The autograd graph, and how an op joins it:
//
//   Tensor mul(const Tensor& a, const Tensor& b) {
//     const Op op("mul");
//     return record(run_kernel(a, b), {a, b}, [a = Saved(a), b = Saved(b)](Backward& back) {
//       if (back.needs(0)) back.give(0, back.grad() * *b);
//       if (back.needs(1)) back.give(1, back.grad() * *a);
//     });
//   }
#pragma once

#include <weft/tensor.hpp>

#include "engine/src/memory/pool.hpp"
#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

namespace weft::detail {

// A tensor that a derivative will read. An undefined tensor stays undefined. A borrowed one is copied, as its
// owner may change or free the buffer unseen.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& x) {
    if (this_thread.grad_enabled && x.defined()) keep(x);
  }

  bool has_changed() const { return tensor_.defined() && tensor_.impl().storage->version() != version_; }

  // Refuses a tensor that has changed since.
  const Tensor& operator*() const {
    check(!has_changed(), "a tensor saved for the gradient was changed in place after the forward pass");
    return tensor_;
  }
  const Tensor* operator->() const { return &**this; }

 private:
  void keep(const Tensor& x);

  Tensor tensor_;
  std::uint64_t version_ = 0;
};

inline std::vector<Tensor> saved_values(const std::vector<Saved>& saved) {
  std::vector<Tensor> tensors;
  tensors.reserve(saved.size());
  for (const Saved& tensor : saved) tensors.push_back(*tensor);
  return tensors;
}

class BackwardPass;

// Terms of a gradient that were set aside, as they are cheaper to add all at once.
class Deferred {
 public:
  virtual ~Deferred() = default;
  virtual void add_to(const Tensor& total) = 0;
};

// What a derivative is handed. Inputs are numbered as they were given to `record`.
class Backward {
 public:
  Backward(BackwardPass& pass, Node& node, const Tensor& grad) : pass_(pass), node_(node), grad_(grad) {}

  // The gradient of the op's result. With several results it is any one of theirs, good only for its dtype
  // and device.
  const Tensor& grad() const { return grad_; }

  bool needs(std::size_t input) const;

  // Of an input that `needs` a gradient.
  const Shape& shape_of(std::size_t input) const;

  // Under `create_graph` the derivative must be computed with recorded ops.
  bool is_recorded() const;

  // Whether the graph is freed as the pass goes, so that the op's private buffers may be overwritten.
  bool is_last_use() const;

  // Adds to an input's gradient. Broadcasting and promotion are undone here, for all ops.
  void give(std::size_t input, Tensor gradient);

  // An input's gradient so far, contiguous and in the dtype of `grad()`, for a kernel to add into; not when
  // `is_recorded()`. `partial` gives null where there is none yet, and `accumulator` starts one at zero.
  const Tensor* partial(std::size_t input);
  const Tensor& accumulator(std::size_t input);

  // What is still to be added to an input's `partial` gradient. The pass does that before the input's turn.
  std::unique_ptr<Deferred>& deferred(std::size_t input);

  // Lasts until the pass ends. `WeightCache` keeps prepacked weights here.
  std::shared_ptr<void>& cache();

  // Takes an input's gradient so far, or zeros, out of the pass, to be given back with more in it.
  Tensor take(std::size_t input);

  // For an op with several results. Each result's node passes its gradient on to the op's node, which later
  // takes them all, undefined where none came.
  void give_to_op(std::size_t result);
  std::vector<Tensor> take_result_gradients(std::size_t results);

 private:
  bool is_like_grad(const Node& input) const;

  BackwardPass& pass_;
  Node& node_;
  const Tensor& grad_;
};

// Each loop of `scan`, and each trial call of its step, has a number. That is here while this thread runs the
// step, or the derivative of an op in it; otherwise this is 0. A node keeps the number that it was made
// under, so a trace can tell the nodes that the step made from those of tensors that it captured.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local std::uint64_t current_step;
// One that no node has yet.
std::uint64_t new_step_number();

struct Hooks {
  std::map<std::uint64_t, std::function<Tensor(const Tensor&)>> by_number;
  std::uint64_t next_number = 0;
};

// A leaf or a recorded op in the graph; this base class is a leaf. `shape`, `dtype` and `device` are those of
// its gradient. An op with several results has one node for itself and one for each result: see
// multi_output.hpp.
class Node : public Counted {
 public:
  Node(const char* op_name, const Tensor& result)
      : name(op_name), shape(result.shape()), dtype(result.dtype()), device(result.device()) {}

  virtual void differentiate(Backward& /*back*/) {}
  virtual void free_saved() {}

  bool is_leaf() const { return inputs.empty(); }

  const char* name;
  Shape shape;
  DType dtype;
  Device device;
  std::uint64_t time = 0;  // later than that of every input
  std::uint64_t step = current_step;
  pool::Vector<Ref<Node>> inputs;    // null where an input needs no gradient
  TensorImpl* grad_owner = nullptr;  // the tensor, if any, whose `grad()` this gradient goes to
  std::unique_ptr<Hooks> hooks;
  // On the result of `x += y`: the old x, if another handle to it was still alive. See `check_replaced`.
  Tensor replaced;

 private:
  void destroy() noexcept final;

  Node* next_to_destroy_ = nullptr;
};

// A handle to `result` whose gradient goes to `node`. A node cannot keep such a handle, which would be a
// cycle, so its derivative makes one when it needs it.
Tensor handle_with_node(const Tensor& result, Node& node);

[[noreturn]] void refuse_freed_graph();

// A recorded `x += y` makes a new tensor, and one that is not recorded writes in place. The two mean the same
// only if no other handle or view sees x's elements.
bool is_seen_elsewhere(const Tensor& x);
[[noreturn]] void refuse_shared_update(const Tensor& x);

// In `h += f({h})` the list holds a second handle to h until the statement ends. So the refusal waits for the
// result's first use, which calls this.
inline void check_replaced(const Node& node) {
  if (node.replaced.defined() && is_seen_elsewhere(node.replaced)) refuse_shared_update(node.replaced);
}

// A backward pass frees the derivatives that hold tensors. Any other stays, and may run again. One with a
// destructor is assumed to hold tensors, unless it is wrapped in this.
template <class Derivative>
struct Repeatable : Derivative {
  static constexpr bool is_repeatable = true;
};
template <class Derivative>
Repeatable(Derivative) -> Repeatable<Derivative>;

template <class Derivative>
class OpNode final : public Node {
  static constexpr bool takes_result = std::is_invocable_v<Derivative&, Backward&, const Tensor&>;
  static constexpr bool holds_no_tensors = !takes_result && (std::is_trivially_destructible_v<Derivative> ||
                                                             requires { Derivative::is_repeatable; });

 public:
  OpNode(const char* op_name, const Tensor& result, Derivative&& derivative)
      : Node(op_name, result), derivative_(std::move(derivative)) {
    if constexpr (takes_result) result_ = Saved(result);
  }

  void differentiate(Backward& back) override {
    if (!derivative_) refuse_freed_graph();
    if constexpr (!takes_result) {
      (*derivative_)(back);
    } else if (back.is_recorded()) {
      (*derivative_)(back, handle_with_node(*result_, *this));
    } else {
      (*derivative_)(back, *result_);
    }
  }

  void free_saved() override {
    if (holds_no_tensors) return;
    derivative_.reset();
    result_ = {};
  }

 private:
  std::optional<Derivative> derivative_;
  Saved result_;
};

// An op's inputs. Plain numbers and undefined tensors hold a place, and never need a gradient.
using Inputs = std::span<const Operand>;

inline bool requires_grad(const Operand& input) {
  return input.is_tensor() && input.tensor().defined() && input.tensor().requires_grad();
}

// Whether an op on these inputs would be recorded.
inline bool is_tracked(Inputs inputs) {
  if (!this_thread.grad_enabled) return false;
  for (const Operand& input : inputs) {
    if (requires_grad(input)) return true;
  }
  return false;
}
inline bool is_tracked(std::initializer_list<Operand> inputs) { return is_tracked(Inputs(inputs)); }

void attach(const Tensor& result, Ref<Node> node, Inputs inputs);
void refuse_new_nan(const Tensor& result, Inputs inputs);
bool has_nan(const Tensor& x);

// Enters a freshly made `result` into the graph, under the innermost `Op`'s name. The derivative takes
// `(Backward&)`, or `(Backward&, const Tensor& result)` to have the result saved for it.
template <class Derivative>
Tensor record(Tensor result, Inputs inputs, Derivative derivative) {
  if (this_thread.detect_anomaly) refuse_new_nan(result, inputs);
  if (is_tracked(inputs) && is_floating_point(result.dtype())) {
    auto node = Ref<Node>::make<OpNode<Derivative>>(this_thread.op->name(), result, std::move(derivative));
    attach(result, std::move(node), inputs);
  }
  return result;
}

template <class Derivative>
Tensor record(Tensor result, std::initializer_list<Operand> inputs, Derivative derivative) {
  return record(std::move(result), Inputs(inputs), std::move(derivative));
}

// The derivative of an op that reads a part of its one input. `add(total, gradient)` adds the part's gradient
// in place, so that it costs the part's size and not the input's. `read` is the op itself.
template <class Add, class Read>
void give_part(Backward& back, const Add& add, Read read) {
  if (!back.is_recorded()) return add(back.accumulator(0), back.grad());
  const Tensor before = back.take(0);
  Tensor total = owns_its_elements(before) ? before.detach() : unrecorded_copy(before, before.dtype());
  add(total, back.grad());
  back.give(0, record(std::move(total), {before, back.grad()}, [read = std::move(read)](Backward& again) {
              again.give(0, again.grad());
              if (again.needs(1)) again.give(1, read(again.grad()));
            }));
}

// A backward pass from `outputs`, whose gradients are `starts`, that stops at the distinct nodes `ends`. It
// gives the gradient that arrives at each, before its hooks. An output whose start is undefined takes no
// part, and a start that is moved in may be overwritten.
std::vector<Tensor> gradients_at(std::span<const Ref<Node>> ends, const std::vector<Tensor>& outputs,
                                 std::vector<Tensor> starts, const BackwardOptions& options);

using Nodes = std::vector<Ref<Node>>;

// Follows inputs from `outputs` for as long as nodes are `is_inside`. Gives the nodes where that stops:
// leaves, and the first ones outside.
Nodes sources_of(const Nodes& outputs, const std::function<bool(const Node&)>& is_inside);

}  // namespace weft::detail

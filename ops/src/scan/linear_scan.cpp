#include <weft/elementwise.hpp>
#include <weft/scan.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/kernels/sequences.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/sequence/padding.hpp"
#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

// How the elements of a and b, in row-major order, divide into sequences of rows.
struct Plan {
  std::optional<SequenceLayout> layout;  // none where the lengths are equal
  std::int64_t sequences;
  std::int64_t tokens;
  std::int64_t width;
  bool reverse;
};

Tensor plain_linear_scan(const Tensor& a, const Tensor& b, const Tensor& initial, const Plan& plan) {
  auto step = [](const std::vector<Tensor>& tokens, const std::vector<Tensor>& state) {
    const Tensor h = tokens[0] * state[0] + tokens[1];
    return ScanStep{.output = h, .state = {h}};
  };
  const Shape rows{plan.tokens, plan.width};
  const Shape states{plan.sequences, plan.width};
  const std::int64_t steps = plan.tokens / std::max<std::int64_t>(plan.sequences, 1);
  const SequenceLayout layout = plan.layout ? *plan.layout : equal_lengths(plan.sequences, steps);
  const std::vector<PackedSequence> inputs{{reshape(a, rows), layout}, {reshape(b, rows), layout}};
  const Tensor start =
      initial.defined() ? reshape(initial, states) : filled(states, 0, b.dtype(), b.device());
  return reshape(scan(step, inputs, {start}, {.reverse = plan.reverse}).output.data(), b.shape());
}

LinearScan problem_of(const Plan& plan, const Tensor& a, const Tensor& b, const Tensor& initial,
                      const Tensor& h) {
  const Tensor offsets = plan.layout ? table_on(h.device(), *plan.layout, LayoutTable::offsets) : Tensor();
  return {.dtype = h.dtype(),
          .sequences = plan.sequences,
          .tokens = plan.tokens,
          .width = plan.width,
          .offsets = static_cast<const std::int64_t*>(data_of(offsets)),
          .reverse = plan.reverse,
          .a = data_of(a),
          .b = data_of(b),
          .initial = data_of(initial),
          .h = data_of(h)};
}

struct FusedLinearScan {
  Plan plan;
  Saved result{};

  Tensor twin(const Tensor& a, const Tensor& b, const Tensor& initial) const {
    return plain_linear_scan(a, b, initial, plan);
  }

  Tensor forward(FusedKernels& kernels, const Tensor& a, const Tensor& b, const Tensor& initial) {
    Tensor h = allocate_like(b);
    if (!kernels.linear_scan(problem_of(plan, compact(a), compact(b), compact(initial), h))) return {};
    result = Saved(h.detach());
    return h;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& a, const Saved& /*b*/,
                const Saved& initial) const {
    const Tensor& h = *result;
    std::array grads{
        allocate_like(h), allocate_like(h),
        allocate_like(h, initial->defined() ? initial->shape() : Shape{plan.sequences, plan.width})};
    kernels.linear_scan_backward(
        problem_of(plan, compact(*a), {}, compact(*initial), h),
        {data_of(compact(back.grad())), data_of(grads[0]), data_of(grads[1]), data_of(grads[2])});
    for (std::size_t i = 0; i < grads.size(); ++i) back.give(i, std::move(grads[i]));
  }
};

Tensor broadcast(const Tensor& x, const Tensor& b, const Shape& shape, const char* argument) {
  check_like(x, b, argument);
  check(broadcasts_to(x.shape(), shape), "expected {} to broadcast to {}, but got shape {}", argument, shape,
        x.shape());
  return x.shape() == shape ? x : expanded(x, shape);
}

Tensor checked_run(const Tensor& a, const Tensor& b, const Tensor& initial, const Shape& states,
                   const Plan& plan) {
  check_floating(b, "b");
  return run_fused(FusedLinearScan{plan}, broadcast(a, b, b.shape(), "a"), b,
                   initial.defined() ? broadcast(initial, b, states, "the initial state") : initial);
}

}  // namespace

Tensor linear_scan(const Tensor& a, const Tensor& b, const Tensor& initial,
                   const LinearScanOptions& options) {
  const Op op("linear_scan");
  check(b.dim() > 0, "expected b with a time axis, but got a 0-d tensor");
  const std::int64_t dim = wrap_dim(options.dim, b.dim());
  const auto [outer, steps, inner] = b.numel() > 0 ? extent_around(b.shape(), dim) : Extent{1, 0, 0};
  Shape states = b.shape();
  states.erase(dim);
  const std::int64_t width = b.numel() > 0 ? inner : states.numel();
  return checked_run(a, b, initial, states, {std::nullopt, outer, outer * steps, width, options.reverse});
}

PackedSequence linear_scan(SequenceOperand a, const PackedSequence& b, const Tensor& initial,
                           const LinearScanOptions& options) {
  const Op op("linear_scan");
  check(options.dim == 0, "expected no dim for packed input, whose time axis is its own, but got {}",
        options.dim);
  const SequenceLayout& layout = b.layout();
  Shape states = b.data().shape();
  states[0] = layout.size();

  Tensor factors = a.data();
  if (a.layout() != nullptr) {
    check(*a.layout() == layout, "expected a with the lengths of b, but got others");
    while (factors.dim() < b.data().dim()) factors = unsqueeze(factors, 1);  // token by token
  }
  const Plan plan{layout, layout.size(), layout.tokens(), extent_around(states, 0).inner, options.reverse};
  return b.with_data(checked_run(factors, b.data(), initial, states, plan));
}

}  // namespace weft

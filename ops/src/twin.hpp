// Every fused kernel has a plain twin: the same function in ordinary ops. The twin runs on devices without
// the kernel, gives second derivatives, and is what the tests hold the kernel to.
#pragma once

#include "engine/src/graph/node.hpp"
#include "ops/kernels/fused_kernels.hpp"

#include <utility>

namespace weft::detail {

// Makes this thread's fused ops run their twins, until the end of the scope.
struct PlainTwins : ScopedValue<bool> {
  PlainTwins() : ScopedValue(this_thread.plain_twins, true) {}
};

// The fused kernels of x's device, or null where the twin is to run.
inline FusedKernels* fused_kernels(const Tensor& x) {
  return this_thread.plain_twins ? nullptr : backend_of(x).fused();
}

using Twin = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

// A fused op's derivative under create_graph: reruns the twin on the saved inputs, numbered as they were
// recorded, and differentiates that. `grads` are those of its results. Both may hold undefined tensors.
void differentiate_twin(Backward& back, std::vector<Tensor> inputs, const std::vector<Tensor>& grads,
                        const Twin& twin);

// The derivative that `run_fused` records.
template <class Fused, std::size_t count>
struct FusedDerivative {
  Fused op;
  std::array<Saved, count> saved;

  void operator()(Backward& back) { differentiate(back, std::make_index_sequence<count>()); }

  template <std::size_t... input>
  void differentiate(Backward& back, std::index_sequence<input...> /*each*/) {
    if (back.is_recorded()) {
      auto twin = [this](const std::vector<Tensor>& in) { return std::vector{op.twin(in[input]...)}; };
      return differentiate_twin(back, {*saved[input]...}, {back.grad()}, twin);
    }
    // Asked for anew, as only one of the two passes may be traced.
    op.backward(*backend_of(back.grad()).fused(), back, saved[input]...);
  }
};

// Runs an op by its kernel, or else by its twin, and records it. `op` holds its settings and whatever the
// forward kernel leaves for the backward one. Its three methods take the inputs last, of which any but the
// first may be undefined:
//
//   Tensor twin(const Tensor&...) const;
//   Tensor forward(FusedKernels&, const Tensor&...);            // unrecorded; an undefined result declines
//   void backward(FusedKernels&, Backward&, const Saved&...);   // not called under create_graph
template <class Fused, class... Others>
Tensor run_fused(Fused op, const Tensor& first, const Others&... others) {
  FusedKernels* kernels = fused_kernels(first);
  Tensor result = kernels != nullptr ? op.forward(*kernels, first, others...) : Tensor();
  if (!result.defined()) return op.twin(first, others...);
  using Derivative = FusedDerivative<Fused, 1 + sizeof...(others)>;
  return record(std::move(result), {first, others...},
                Derivative{std::move(op), {Saved(first), Saved(others)...}});
}

}  // namespace weft::detail

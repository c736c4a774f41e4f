// Every fused kernel has a plain twin: the same function in ordinary ops. The twin runs on devices without
// the kernel, gives second derivatives, and is what the tests hold the kernel to.
#pragma once

#include "engine/src/graph/node.hpp"
#include "ops/kernels/fused_kernels.hpp"

namespace weft::detail {

// Makes this thread's fused ops run their twins, until the end of the scope.
class PlainTwins {
 public:
  PlainTwins() : previous_(std::exchange(this_thread.plain_twins, true)) {}
  ~PlainTwins() { this_thread.plain_twins = previous_; }
  PlainTwins(const PlainTwins&) = delete;
  PlainTwins& operator=(const PlainTwins&) = delete;

 private:
  bool previous_;
};

// The fused kernels of x's device, or null where the twin is to run.
inline FusedKernels* fused_kernels(const Tensor& x) {
  return this_thread.plain_twins ? nullptr : backend_of(x).fused();
}

using Twin = std::function<Tensor(const std::vector<Tensor>& inputs)>;

// A fused op's derivative under create_graph: reruns the twin on the saved inputs, numbered as they were
// given to `record` (undefined ones stay so), and differentiates that.
void differentiate_twin(Backward& back, std::vector<Tensor> inputs, const Twin& twin);

}  // namespace weft::detail

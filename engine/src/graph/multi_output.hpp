// Ops with several results. The op is one node, and each result has a small node of its own that leads to it.
#pragma once

#include "engine/src/graph/node.hpp"

namespace weft::detail {

class MultiOutputNode final : public Node {
 public:
  // Gets a gradient for each result, undefined where none came.
  using Derivative = std::function<void(Backward& back, std::vector<Tensor> grads, MultiOutputNode& node)>;

  MultiOutputNode(const std::vector<Tensor>& results, Derivative derivative)
      : Node(this_thread.op->name(), results.front()),
        results_(results.size()),
        derivative_(std::move(derivative)) {}

  // A handle to `values` that stands in the graph for one of the results.
  Tensor result(std::size_t position, const Tensor& values);

  void differentiate(Backward& back) override;
  void free_saved() override { derivative_ = nullptr; }

 private:
  std::size_t results_;
  Derivative derivative_;
};

// `record` for several results, of any shapes. Those that are not floating stay outside the graph.
std::vector<Tensor> record_all(std::vector<Tensor> results, Inputs inputs,
                               MultiOutputNode::Derivative derivative);

}  // namespace weft::detail

#include "engine/src/graph/multi_output.hpp"

namespace weft::detail {
namespace {

class ResultNode final : public Node {
 public:
  ResultNode(const char* op_name, const Tensor& result, std::size_t position)
      : Node(op_name, result), position_(position) {}

  void differentiate(Backward& back) override { back.give_to_op(position_); }

 private:
  std::size_t position_;
};

}  // namespace

Tensor MultiOutputNode::result(std::size_t position, const Tensor& values) {
  if (!values.defined() || !is_floating_point(values.dtype())) return values;
  Tensor handle = values.detach();
  attach(handle, Ref<Node>::make<ResultNode>(name, values, position),
         std::array{Operand(handle_with_node(values, *this))});
  return handle;
}

void MultiOutputNode::differentiate(Backward& back) {
  if (!derivative_) refuse_freed_graph();
  derivative_(back, back.take_result_gradients(results_), *this);
}

std::vector<Tensor> record_all(std::vector<Tensor> results, Inputs inputs,
                               MultiOutputNode::Derivative derivative) {
  if (this_thread.detect_anomaly) {
    for (const Tensor& result : results) refuse_new_nan(result, inputs);
  }
  if (results.empty() || !is_tracked(inputs)) return results;
  const auto node = Ref<Node>::make<MultiOutputNode>(results, std::move(derivative));
  attach(results.front().detach(), node, inputs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = static_cast<MultiOutputNode&>(*node).result(i, results[i]);
  }
  return results;
}

}  // namespace weft::detail

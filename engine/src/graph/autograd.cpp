// Grad modes, and the tools that users have over the graph.
#include <weft/autograd.hpp>

#include "engine/src/graph/node.hpp"

#include <unordered_map>

namespace weft {

using namespace detail;

namespace {

std::string escaped_for_dot(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return result;
}

}  // namespace

bool is_grad_enabled() { return this_thread.grad_enabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(this_thread.grad_enabled, enabled)) {}
GradMode::~GradMode() { this_thread.grad_enabled = previous_; }

DetectAnomaly::DetectAnomaly() : previous_(std::exchange(this_thread.detect_anomaly, true)) {}
DetectAnomaly::~DetectAnomaly() { this_thread.detect_anomaly = previous_; }

std::string to_dot(const Tensor& output) {
  const Op op("to_dot");
  std::vector<const Node*> nodes;
  std::unordered_map<const Node*, std::size_t> numbers;
  auto number = [&](const Node* node) {
    const auto [entry, is_new] = numbers.emplace(node, nodes.size());
    if (is_new) nodes.push_back(node);
    return entry->second;
  };
  if (output.requires_grad()) number(output.impl().node.get());

  std::string dot = "digraph weft {\n";
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = *nodes[i];
    dot += fmt::format("  n{} [label=\"{}\\n{}\", shape={}];\n", i, escaped_for_dot(node.name), node.shape,
                       node.is_leaf() ? "ellipse" : "box");
    for (const Ref<Node>& input : node.inputs) {
      if (input) dot += fmt::format("  n{} -> n{};\n", number(input.get()), i);
    }
  }
  return dot + "}\n";
}

}  // namespace weft

// Once a few real rows are copied into the memory of the dummy ones, the traced step's graph is the graph of
// those rows. Each such visit is made an op, and an eager scan strings the ops together. Only their
// derivatives are ever used, so blanks pass from one to the next.
#include <weft/autograd.hpp>
#include <weft/joining.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/scan/traced_step.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <cstring>

namespace weft::detail::loops {
namespace {

// A graph that holds until the next visit.
struct Graph {
  Nodes inputs;
  Tensors outputs;
};
using Visit = std::function<Graph()>;

Tensor blank_with_node(const Tensor& like, const Ref<Node>& node) {
  return node ? handle_with_node(blank(node->shape, node->dtype, node->device), *node) : like;
}

// The graph of the gradients. Its inputs are those of `graph`, and then the `grads` that are defined.
Graph differentiated(Graph graph, const Tensors& grads, bool create_graph) {
  const Nodes ends = graph.inputs;
  Tensors starts(grads.size());
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined()) continue;
    const Tensor start = grads[i].detach().requires_grad_(create_graph);
    graph.inputs.push_back(start.impl().node);
    if (graph.outputs[i].defined() && graph.outputs[i].requires_grad()) starts[i] = start;
  }
  graph.outputs =
      gradients_at(ends, graph.outputs, starts, {.retain_graph = true, .create_graph = create_graph});
  return graph;
}

// One op, from `inputs`, which stand for the graph's, to copies of the graph's outputs.
Tensors as_op(const std::shared_ptr<TracedStep>& step, const Visit& visit, const Tensors& inputs) {
  Tensors results;
  {
    const std::lock_guard lock(step->dummy_rows_mutex);
    for (const Tensor& output : visit().outputs) {
      results.push_back(output.defined() ? unrecorded_copy(output, output.dtype())
                                         : blank({}, DType::boolean, step->numbers.device()));
    }
  }
  auto derivative = [step, visit](Backward& back, const Tensors& grads, JointNode& node) {
    Tensors handles;
    for (const Ref<Node>& input : node.inputs) handles.push_back(blank_with_node({}, input));
    std::vector<Saved> saved;
    for (const Tensor& grad : grads) {
      saved.emplace_back(grad);
      if (grad.defined()) handles.push_back(grad);
    }
    const bool is_recorded = back.is_recorded();
    const Tensors values = is_recorded ? Tensors() : grads;
    const Visit again = [=] {
      return differentiated(visit(), is_recorded ? saved_values(saved) : values, is_recorded);
    };
    const Tensors gradients = as_op(step, again, handles);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (gradients[i].dtype() != DType::boolean) back.give(i, gradients[i]);
    }
  };
  return record_all(std::move(results), std::vector<Operand>(inputs.begin(), inputs.end()), derivative);
}

// Some rows of one step of one run.
struct Stretch {
  std::size_t run;
  std::int64_t place;
  std::int64_t first_row;
  std::int64_t rows;
};

// The last row fills any dummy rows that are left. They get no gradient.
Graph load(const TracedStep& step, const Stretch& stretch) {
  for (BufferId id = 0; id < step.trace.buffers.size(); ++id) {
    const Buffer& buffer = step.trace.buffers[id];
    if (buffer.kind != Buffer::Kind::per_row || buffer.is_released) continue;
    const std::int64_t bytes = buffer.row_bytes();
    const std::byte* rows =
        step.frame->rows_of(id, stretch.run).at(stretch.place) + stretch.first_row * bytes;
    for (std::int64_t row = 0; row < dummy_rows; ++row) {
      std::memcpy(buffer.data() + row * bytes, rows + std::min(row, stretch.rows - 1) * bytes, bytes);
    }
  }
  Graph graph{step.inputs, {}};
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    graph.outputs.push_back(blank_with_node(step.blank_output(i), step.outputs[i]));
  }
  return graph;
}

// Cuts the runs so that no step has more rows than the dummies. Lists the steps in the order that they run.
Runs narrow_runs(const Runs& runs, std::vector<Stretch>& stretches) {
  Runs narrow;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (std::int64_t first = 0; first < runs[run].slots; first += dummy_rows) {
      Run& piece = narrow.emplace_back(
          Run{runs[run].first_slot + first, std::min(dummy_rows, runs[run].slots - first)});
      for (const Run::Step& step : runs[run].steps) {
        if (step.rows <= first) break;
        piece.steps.push_back(
            {std::min(dummy_rows, step.rows - first), step.first_number + first, step.place + first});
        stretches.push_back({run, step.place, first, piece.steps.back().rows});
      }
    }
  }
  return narrow;
}

Tensor blank_rows(const Tensor& like, std::int64_t rows) {
  return blank(with_size(like.shape(), 0, rows), like.dtype(), like.device());
}

}  // namespace

Tensors revisit_steps(const std::shared_ptr<TracedStep>& step, const Node& scan, const Tensors& grads,
                      bool create_graph) {
  const GradMode recording(true);
  const SequenceLayout& layout = *step->layout;
  const auto moving = static_cast<std::ptrdiff_t>(1 + step->states());  // the rest were captured

  // Each input gets a node of its own, so that a tensor passed twice is not counted twice.
  Tensors inputs;
  Nodes ends;
  for (std::ptrdiff_t i = 0; i < std::ssize(scan.inputs); ++i) {
    const Tensor like =
        i < moving ? blank_rows(step->blanks[i], i == 0 ? layout.tokens() : layout.size()) : Tensor();
    const Tensor handle = blank_with_node(like, scan.inputs[i]);
    inputs.push_back(record(handle.detach(), {handle}, pass_through));
    ends.push_back(inputs.back().impl().node);
  }

  std::vector<Stretch> stretches;
  const Runs runs = narrow_runs(step->runs, stretches);
  auto next = stretches.begin();
  auto visit_next = [&](const Tensor& tokens, const Tensors& state) {
    const Op op("scan");
    const Stretch stretch = *next++;
    Tensors arguments = inputs;
    for (std::ptrdiff_t i = 0; i < moving; ++i) {
      const Tensor& rows = i == 0 ? tokens : state[i - 1];
      arguments[i] = cat({rows, blank_rows(rows, dummy_rows - stretch.rows)});
    }
    Tensors results = as_op(step, [step, stretch] { return load(*step, stretch); }, arguments);
    for (Tensor& result : results) result = narrow(result, 0, 0, stretch.rows);
    return ScanStep{results[0], Tensors(results.begin() + 1, results.end())};
  };
  const ScanInputs blanks{PackedSequence(inputs[0], layout),
                          Tensors(inputs.begin() + 1, inputs.begin() + moving), step->numbers};
  ScanResult result = eager_scan(visit_next, blanks, runs);

  result.state.insert(result.state.begin(), result.output.data());
  Tensors starts = grads;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (!result.state[i].requires_grad()) starts[i] = {};
  }
  return gradients_at(ends, result.state, starts, {.create_graph = create_graph});
}

}  // namespace weft::detail::loops

// Calls the step once, on dummy rows, and repeats its kernel calls for every step. The backward pass traces
// the derivative of that one call in the same way, so ops need nothing of their own to be traced.
#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/reductions.hpp>

#include "ops/src/scan/traced_step.hpp"
#include "ops/src/scan/tracer.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft::detail::loops {
namespace {

// Whatever goes wrong in `work`, the slow way is still open, and reports it in terms of the real rows.
template <class Work>
bool is_traced(Trace& trace, const Work& work) {
  if (this_thread.tracer != nullptr || this_thread.detect_anomaly) return false;
  const Tracer tracer(trace);
  bool has_ended = true;
  try {
    work();
  } catch (...) {
    has_ended = false;
  }
  return has_ended && !tracer.has_failed();
}

Nodes sources_in_step(const TracedStep& step, const Nodes& outputs) {
  return sources_of(outputs, [&](const Node& node) { return node.step == step.number; });
}

bool contains(const Nodes& nodes, const Ref<Node>& node) {
  return std::ranges::any_of(nodes, [&](const Ref<Node>& other) { return other.get() == node.get(); });
}

Tensor dummy_like(const Tensor& x) { return allocate_like(x, with_size(x.shape(), 0, dummy_rows)); }

// The buffer that a result leaves by. The loop refills its inputs one after another, so it may be none of
// those but the one that it is carried to.
BufferId way_out(Trace& trace, const Tensor& result, const Ports& ports, const Port& own) {
  const BufferId buffer = trace.by_rows(view_of(compact(result)));
  auto fills_it = [&](const Port& port) { return port.in == buffer; };
  const bool is_input =
      std::ranges::any_of(ports.tokens, fills_it) || std::ranges::any_of(ports.states, fills_it);
  return is_input && own.in != buffer ? trace.by_rows(view_of(unrecorded_copy(result, result.dtype())))
                                      : buffer;
}

bool is_alike(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() && a.device() == b.device();
}

// Fills in the step's graph and the buffers of the ports, and gives the output's shape and dtype.
void trace_step(const ScanFunction& function, TracedStep& step, Ports& ports, bool tokens_need_grad) {
  const InStep in_step(step.number);
  Trace& trace = step.trace;
  auto dummy = [&](Port& port, bool needs_grad) {
    Tensor rows = dummy_like(port.rows).requires_grad_(needs_grad && is_grad_enabled());
    port.in = trace.by_rows(view_of(rows));
    step.inputs.push_back(rows.impl().node);
    return rows;
  };
  const Tensor tokens = dummy(ports.tokens[0], tokens_need_grad);
  Tensors state;
  for (Port& port : ports.states) state.push_back(dummy(port, is_floating_point(port.rows.dtype())));

  const auto [output, next] = function(tokens, state);
  require(output.dim() > 0 && output.size(0) == dummy_rows &&
          trace.kind_at(data_of(output)) == Buffer::Kind::per_row);
  require(std::ranges::equal(next, state, is_alike) && trace.after_loop.empty());
  ports.tokens[1].out = trace.by_rows(view_of(compact(output)));
  step.outputs.push_back(output.impl().node);
  for (std::size_t i = 0; i < next.size(); ++i) {
    ports.states[i].out = way_out(trace, next[i], ports, ports.states[i]);
    step.outputs.push_back(next[i].impl().node);
  }

  step.blanks.push_back(blank(tokens.shape(), tokens.dtype(), tokens.device()));
  for (const Tensor& x : state) step.blanks.push_back(blank(x.shape(), x.dtype(), x.device()));
  step.blanks.push_back(blank(output.shape(), output.dtype(), output.device()));
}

// Every floating dummy state asks for a gradient, as a state may come to need one at a later step. This takes
// those that never do out of the graph, and the results that depend on nothing else.
void drop_constant_states(TracedStep& step, const Tensors& initial) {
  Nodes constant;
  for (std::size_t i = 0; i < initial.size(); ++i) {
    if (step.inputs[1 + i] && !initial[i].requires_grad()) constant.push_back(step.inputs[1 + i]);
  }
  auto varies = [&](const Ref<Node>& output) {
    return constant.empty() ||
           std::ranges::any_of(sources_in_step(step, {output}),
                               [&](const Ref<Node>& source) { return !contains(constant, source); });
  };
  for (std::size_t known = 0; known != constant.size();) {
    known = constant.size();
    for (std::size_t i = 1; i < step.outputs.size(); ++i) {
      if (varies(step.outputs[i]))
        std::erase_if(constant, [&](const Ref<Node>& node) { return node.get() == step.inputs[i].get(); });
    }
  }
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (!varies(step.outputs[i])) step.outputs[i] = {};
    if (contains(constant, step.inputs[i])) step.inputs[i] = {};
  }
}

// What the graph saved is still alive. A state that only passes through is the same at every step.
void keep_saved_buffers(Trace& trace, const Ports& ports) {
  for (Buffer& buffer : trace.buffers) buffer.is_kept = !buffer.is_released;
  for (const Port& state : ports.states) {
    Buffer& buffer = trace.buffers[state.in.value_or(0)];
    if (state.in == state.out && !buffer.is_written) buffer.is_kept = false;
  }
}

// Which outputs a gradient comes to at some step. The others stay out of the pass, as in any graph.
std::vector<bool> outputs_with_gradients(const TracedStep& step, const Tensors& grads) {
  std::vector<bool> has_gradient(grads.size());
  for (std::size_t i = 0; i < grads.size(); ++i) has_gradient[i] = grads[i].defined();
  for (std::vector<bool> known; known != has_gradient;) {
    known = has_gradient;
    Nodes outputs;
    for (std::size_t i = 0; i < known.size(); ++i)
      outputs.push_back(known[i] ? step.outputs[i] : Ref<Node>());
    const Nodes reached = sources_in_step(step, outputs);
    for (std::size_t i = 1; i < known.size(); ++i)
      has_gradient[i] = known[i] || contains(reached, step.inputs[i]);
  }
  return has_gradient;
}

// Gives the gradients of the step's inputs. Those of what it captured get their values after the loop.
Tensors trace_derivative(const TracedStep& step, const std::vector<bool>& has_gradient, Trace& trace,
                         Ports& ports) {
  Tensors outputs(step.outputs.size());
  Tensors starts(step.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!has_gradient[i] || !step.outputs[i]) continue;
    starts[i] = dummy_like(step.blank_output(i));
    outputs[i] = handle_with_node(step.blank_output(i), *step.outputs[i]);
    (i == 0 ? ports.tokens[0] : ports.states[i - 1]).in = trace.by_rows(view_of(starts[i]));
  }

  Tensors gradients = gradients_at(step.inputs, outputs, std::move(starts), {.retain_graph = true});
  for (const Tensor& gradient : gradients) trace.hold(gradient);  // one may have begun as a constant
  if (gradients[0].defined()) ports.tokens[1].out = trace.by_rows(view_of(compact(gradients[0])));
  for (std::size_t i = 1; i < outputs.size(); ++i) {
    Port& port = ports.states[i - 1];
    if (has_gradient[i])
      port.out = way_out(trace, gradients[i].defined() ? gradients[i] : step.blanks[i], ports, port);
  }
  return gradients;
}

// A captured tensor's gradient must be a sum over rows, unless it is zero, as that of `sign` is.
bool is_right_for_all_rows(const Tensor& gradient, const Trace& trace) {
  if (!gradient.defined()) return true;
  const Buffer::Kind kind = trace.kind_at(data_of(gradient));
  return kind == Buffer::Kind::total || (kind == Buffer::Kind::constant && !any(gradient).item<bool>());
}

std::optional<Tensors> replayed_gradients(const TracedStep& step, const Tensors& grads) {
  const std::vector<bool> has_gradient = outputs_with_gradients(step, grads);
  Trace trace(&step.trace);
  Ports ports{.tokens = {{compact(grads[0])}, {}}, .states = std::vector<Port>(step.states())};
  Tensors gradients;
  if (!is_traced(trace, [&] { gradients = trace_derivative(step, has_gradient, trace, ports); }))
    return std::nullopt;
  for (const Tensor& captured : std::span(gradients).subspan(step.outputs.size())) {
    if (!is_right_for_all_rows(captured, trace)) return std::nullopt;
  }

  const SequenceLayout& layout = *step.layout;
  if (ports.tokens[1].out) {
    gradients[0] = ports.tokens[1].rows =
        allocate_like(step.blanks[0], with_size(step.blanks[0].shape(), 0, layout.tokens()));
  }
  for (std::size_t i = 1; i < grads.size(); ++i) {
    if (!has_gradient[i]) continue;
    const Tensor& like = step.blanks[i];
    gradients[i] = ports.states[i - 1].rows =
        grads[i].defined()
            ? unrecorded_copy(grads[i], like.dtype())
            : filled(with_size(like.shape(), 0, layout.size()), 0, like.dtype(), like.device());
  }

  const Frame frame(trace, step.runs, &*step.frame);
  cpu_device().backend().run_side_by_side(std::ssize(step.runs), [&](std::int64_t run) {
    replay_loop(trace, frame, ports, step.runs, run, step.numbers, Time::backward);
  });
  replay_sums(trace, frame, layout.tokens());
  return gradients;
}

}  // namespace

std::optional<ScanResult> traced_scan(const ScanFunction& function, const ScanInputs& inputs,
                                      const Runs& runs) {
  const Tensor& tokens = inputs.tokens.data();
  const auto step = std::make_shared<TracedStep>();
  Ports ports{.tokens = {{tokens}, {}}, .states = {}};
  for (const Tensor& state : inputs.state) ports.states.push_back({state});
  if (!is_traced(step->trace, [&] { trace_step(function, *step, ports, tokens.requires_grad()); }))
    return std::nullopt;
  step->layout = inputs.tokens.layout();
  step->numbers = inputs.numbers;
  step->runs = runs;
  step->trace.hold_survivors();

  Tensors sources{tokens};
  sources.insert(sources.end(), inputs.state.begin(), inputs.state.end());
  const Nodes dummies = step->inputs;
  drop_constant_states(*step, inputs.state);
  for (const Ref<Node>& source : sources_in_step(*step, step->outputs)) {
    if (contains(dummies, source)) continue;
    step->inputs.push_back(source);
    sources.push_back(handle_with_node(tokens, *source));
  }
  const std::vector<Operand> operands(sources.begin(), sources.end());
  if (is_tracked(operands)) keep_saved_buffers(step->trace, ports);

  const Tensor& output = step->blanks.back();
  ports.tokens[0].rows = compact(tokens);
  Tensors results{ports.tokens[1].rows = allocate_like(output, with_size(output.shape(), 0, tokens.size(0)))};
  for (Port& state : ports.states)
    results.push_back(state.rows = unrecorded_copy(state.rows, state.rows.dtype()));
  const Frame& frame = step->frame.emplace(step->trace, runs);
  cpu_device().backend().run_side_by_side(std::ssize(runs), [&](std::int64_t run) {
    const RandomScope own(inputs.seed_of_run(run));
    replay_loop(step->trace, frame, ports, runs, run, inputs.numbers, Time::forward);
  });

  results =
      record_all(std::move(results), operands, [step](Backward& back, const Tensors& grads, JointNode& node) {
        std::optional<Tensors> gradients =
            back.is_recorded() ? std::nullopt : replayed_gradients(*step, grads);
        if (!gradients) gradients = revisit_steps(step, node, grads, back.is_recorded());
        for (std::size_t i = 0; i < gradients->size(); ++i) back.give(i, std::move((*gradients)[i]));
      });
  for (std::size_t i = 0; i < results.size(); ++i) {
    const bool may_pass_through = i > 0 && step->inputs[i];  // as an empty sequence's state does
    if (!step->outputs[i] && !may_pass_through) results[i] = results[i].detach();
  }
  return ScanResult{inputs.tokens.with_data(results[0]), Tensors(results.begin() + 1, results.end())};
}

}  // namespace weft::detail::loops

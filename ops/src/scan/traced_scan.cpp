#include <weft/cpu.hpp>

#include "engine/src/graph/multi_output.hpp"
#include "ops/src/scan/replay.hpp"
#include "ops/src/scan/traced_step.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft::detail::loops {
namespace {

// The fixed cost of a step is that of this many elements of state.
constexpr std::int64_t elements_worth_a_step = 128;

std::vector<SubBatches> sub_batches_of(const TracedStep& step, const ScanInputs& inputs) {
  std::int64_t state_size = 1;
  for (const Tensor& state : inputs.state) state_size += state.numel() / state.size(0);
  return split_batch(inputs.layout, num_threads(), 1 + elements_worth_a_step / state_size,
                     rows_that_fit_cache(step.trace, step.sizes));
}

// The streams that the plain loop would take. Its first step has taken its own.
std::vector<RandomState> streams_for(const Recording& first, std::int64_t steps) {
  std::vector<RandomState> streams;
  for (const KernelCall& call : first.calls) {
    if (call.draw) streams.push_back(call.draw->stream);
  }
  const std::size_t count = streams.size() * steps;
  while (streams.size() < count) streams.push_back(next_random_stream());
  return streams;
}

// All that a traced scan leaves for its backward pass.
struct ScanDerivative {
  std::shared_ptr<TracedStep> step;
  LoopPlan plan;
  KeptRows kept;

  void operator()(Backward& back, const Tensors& grads, MultiOutputNode& /*node*/) const {
    check(!back.is_recorded(),
          "expected no create_graph through a traced step; leave .parallel off for second derivatives");
    std::vector<bool> is_used(grads.size());
    for (std::size_t i = 0; i < grads.size(); ++i) is_used[i] = grads[i].defined();

    std::vector<bool> has_gradient = step->recorded.results_with_gradients(std::move(is_used));
    if (std::optional<Trace> trace = step->take_derivative(has_gradient)) {
      return replay(back, grads, *step->recorded.derivative, *trace);
    }

    RecordedDerivative derivative(step->recorded, std::move(has_gradient));
    if (derivative.recording.error) std::rethrow_exception(derivative.recording.error);
    try {
      Trace trace = step->trace_of(derivative);
      replay(back, grads, derivative, trace);
    } catch (const Untraceable& obstacle) {
      refuse("expected the derivative that was traced with the step, but now {}; leave .parallel off",
             obstacle.reason);
    }
  }

  void replay(Backward& back, const Tensors& grads, RecordedDerivative& derivative, Trace& trace) const {
    const RecordedStep& recorded = step->recorded;
    const SequenceLayout& layout = plan.layout;
    trace.prepack_weights();
    const KeptRows all_kept(trace, layout, kept);
    Replay loops{Time::backward, trace, step->recomputation, plan, all_kept};
    loops.tokens.push_back({.rows = compact(grads[0]), .in = derivative.starts[0]});

    Tensors gradients(recorded.row_inputs());
    for (std::size_t i = 0; i < recorded.token_inputs; ++i) {
      if (trace.results[i] == no_buffer || !back.needs(i)) continue;
      gradients[i] = allocate(back.shape_of(i), recorded.inputs[i]->dtype, cpu_device());
      loops.tokens.push_back({.rows = gradients[i], .out = trace.results[i]});
    }
    for (std::size_t i = 1; i < grads.size(); ++i) {
      if (!derivative.has_gradient[i]) continue;
      const View& like = recorded.result_views[i];
      const std::size_t input = recorded.token_inputs + i - 1;
      gradients[input] = grads[i].defined()
                             ? unrecorded_copy(grads[i], like.dtype)
                             : filled(with_size(like.shape, 0, layout.size()), 0, like.dtype, cpu_device());
      loops.states.push_back({gradients[input], derivative.starts[i], trace.results[input]});
    }

    loops.run();
    loops.tokens.clear();  // so that the pass may add into the gradients
    loops.states.clear();
    std::ranges::move(derivative.captured, std::back_inserter(gradients));
    for (std::size_t i = 0; i < gradients.size(); ++i) back.give(i, std::move(gradients[i]));
  }
};

}  // namespace

ScanResult traced_scan(const std::shared_ptr<TracedStep>& step, const ScanInputs& inputs,
                       const Recording& first) {
  const RecordedStep& recorded = step->recorded;
  Trace& trace = step->trace;
  trace.prepack_weights();
  LoopPlan plan{inputs.layout, inputs.numbers, sub_batches_of(*step, inputs),
                streams_for(first, inputs.layout.max_length())};
  KeptRows kept(trace, inputs.layout, step->recomputation.states);
  Replay loops{Time::forward, trace, step->recomputation, plan, kept};

  const View& output = recorded.result_views[0];
  Tensors results{allocate(with_size(output.shape, 0, inputs.layout.tokens()), output.dtype, cpu_device())};
  loops.tokens.push_back({.rows = results[0], .out = trace.results[0]});
  BufferId input = 0;
  for (const Tensor& tokens : inputs.tokens) loops.tokens.push_back({.rows = compact(tokens), .in = input++});
  for (const Tensor& state : inputs.state) {
    loops.states.push_back({unrecorded_copy(state, state.dtype()), input++, trace.results[results.size()]});
    results.push_back(loops.states.back().rows);
  }
  loops.run();

  Tensors sources = inputs.tokens;
  sources.insert(sources.end(), inputs.state.begin(), inputs.state.end());
  for (const Ref<Node>& captured : std::span(recorded.inputs).subspan(recorded.row_inputs())) {
    sources.push_back(handle_with_node(results[0], *captured));
  }
  results = record_all(std::move(results), std::vector<Operand>(sources.begin(), sources.end()),
                       ScanDerivative{step, std::move(plan), std::move(kept)});
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!recorded.needs_gradient(i)) results[i] = results[i].detach();
  }
  return {PackedSequence(results[0], inputs.layout), Tensors(results.begin() + 1, results.end())};
}

}  // namespace weft::detail::loops

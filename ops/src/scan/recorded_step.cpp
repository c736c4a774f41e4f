#include "ops/src/scan/recorded_step.hpp"

#include <weft/autograd.hpp>
#include <weft/cpu.hpp>

#include "ops/src/scan/recorder.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft::detail::loops {
namespace {

constexpr RandomState dummy_draws{.seed = 0x7765'6674'7472'6163};

// Runs `work` under a recorder, with a generator of its own, and notes whatever it throws as an obstacle.
template <class Work>
void record_on_dummies(Recording& recording, std::uint64_t step, const Work& work) {
  const OutsideOps outside;
  const ScopedValue in_step(current_step, step);
  const RandomScope generator(dummy_draws);
  Recorder recorder(recording, RowValues::dummy);
  std::string obstacle;
  try {
    work(recorder);
  } catch (const std::exception& error) {
    recording.error = std::current_exception();
    obstacle = fmt::format("on {} rows the step threw \"{}\"", recording.rows, error.what());
  } catch (...) {
    obstacle = fmt::format("on {} rows the step threw", recording.rows);
  }

  // Each repeat of a draw takes the next stream, as its op would have.
  RandomState next = dummy_draws;
  for (const KernelCall& call : recording.calls) {
    if (call.draw && call.draw->stream == next) {
      ++next.stream;
    } else if (call.draw) {
      obstacle = call.caller.that("draws from a generator that the step chose");
    }
  }
  if (obstacle.empty() && get_rng_state() != next) obstacle = "the step sets the generator";
  if (recording.obstacle.empty()) recording.obstacle = obstacle;
}

// A state as the loop can carry it. The loop overwrites the step's inputs one after another, so a state that
// is another of them, as when a step swaps two states, must be copied first.
Tensor carried_state(const Recording& recording, const Tensor& state, BufferId own_input) {
  Tensor result = compact(state);
  const BufferId id = recording.find(data_of(result));
  const bool is_other_input =
      id != no_buffer && id >= recording.inherited && recording.buffer(id).is_input && id != own_input;
  return is_other_input ? unrecorded_copy(result, result.dtype()) : result;
}

void add_step_results(Recorder& recorder, const Recording& recording, const ScanStep& step,
                      BufferId first_state) {
  Tensors results{compact(step.output)};
  for (std::size_t i = 0; i < step.state.size(); ++i) {
    results.push_back(carried_state(recording, step.state[i], first_state + i));
  }
  recorder.add_results(results, {});
}

Nodes sources_in(const RecordedStep& step, const Nodes& outputs) {
  return sources_of(outputs, [&](const Node& node) { return node.step == step.number; });
}

bool contains(const Nodes& nodes, const Ref<Node>& node) {
  return std::ranges::any_of(nodes, [&](const Ref<Node>& other) { return other.get() == node.get(); });
}

}  // namespace

RecordedDerivative::RecordedDerivative(const RecordedStep& step, std::vector<bool> results_with_gradients)
    : recording(step.recording.rows, &step.recording),
      has_gradient(std::move(results_with_gradients)),
      starts(has_gradient.size(), no_buffer) {
  record_on_dummies(recording, step.number, [&](Recorder& recorder) {
    Tensors outputs(starts.size());
    Tensors given(starts.size());
    for (std::size_t i = 0; i < starts.size(); ++i) {
      if (!has_gradient[i] || !step.outputs[i]) continue;
      const View& like = step.result_views[i];
      given[i] = allocate(like.shape, like.dtype, cpu_device());
      starts[i] = recording.add_input(given[i]);
      outputs[i] = handle_with_node(allocate_like(given[i]), *step.outputs[i]);
    }

    Tensors gradients = gradients_at(step.inputs, outputs, std::move(given), {.retain_graph = true});
    for (std::size_t i = 0; i < step.token_inputs; ++i) gradients[i] = compact(gradients[i]);
    for (std::size_t i = 1; i < starts.size(); ++i) {
      if (!has_gradient[i]) continue;
      Tensor& gradient = gradients[step.token_inputs + i - 1];
      const View& like = step.result_views[i];
      if (!gradient.defined()) gradient = filled(like.shape, 0, like.dtype, cpu_device());
      gradient = carried_state(recording, gradient, starts[i]);
    }
    recorder.add_results(gradients, {.is_backward = true});
    captured.assign(gradients.begin() + static_cast<std::ptrdiff_t>(step.row_inputs()), gradients.end());
  });
}

RecordedStep::RecordedStep(const MultiScanFunction& step, const ScanInputs& given, std::int64_t rows,
                           StepNumber which)
    : step_number(which), token_inputs(given.tokens.size()), recording(rows) {
  record_on_dummies(recording, number, [&](Recorder& recorder) {
    auto dummy = [&](const Tensor& like, bool needs_grad) {
      Tensor dummy_rows = allocate_like(like, with_size(like.shape(), 0, rows));
      if (needs_grad && is_grad_enabled()) dummy_rows.requires_grad_();
      recording.add_input(dummy_rows);
      inputs.push_back(dummy_rows.impl().node);
      return dummy_rows;
    };
    Tensors tokens;
    for (const Tensor& x : given.tokens) tokens.push_back(dummy(x, x.requires_grad()));
    Tensors state;
    for (const Tensor& x : given.state) {
      state.push_back(
          dummy(x, which == StepNumber::first ? x.requires_grad() : is_floating_point(x.dtype())));
    }

    ScanStep result = step(tokens, state);
    has_custom_derivative = recorder.has_custom_derivative;
    check_step(result, state, rows);
    add_step_results(recorder, recording, result, token_inputs);
    result.state.insert(result.state.begin(), result.output);
    for (const Tensor& each : result.state) {
      outputs.push_back(each.impl().node);
      result_views.push_back(view_of(each));
    }
  });
}

// Takes the states that never need a gradient out of the graph, and the results that depend on nothing else.
void RecordedStep::drop_constant_states(const Tensors& initial) {
  const std::span states = std::span(inputs).subspan(token_inputs);
  Nodes constant;
  for (std::size_t i = 0; i < initial.size(); ++i) {
    if (states[i] && !initial[i].requires_grad()) constant.push_back(states[i]);
  }
  if (constant.empty()) return;

  std::vector<Nodes> sources;
  sources.reserve(outputs.size());
  for (const Ref<Node>& output : outputs) sources.push_back(sources_in(*this, {output}));
  auto varies = [&](std::size_t output) {
    return std::ranges::any_of(sources[output], [&](const auto& node) { return !contains(constant, node); });
  };
  for (std::size_t known = 0; known != constant.size();) {
    known = constant.size();
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (varies(1 + i)) {
        std::erase_if(constant, [&](const auto& node) { return node.get() == states[i].get(); });
      }
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!varies(i)) dropped_.push_back(std::exchange(outputs[i], {}));
  }
  for (Ref<Node>& state : states) {
    if (contains(constant, state)) state = {};
  }
}

void RecordedStep::differentiate(const Tensors& initial_state) {
  if (!recording.obstacle.empty()) return;
  drop_constant_states(initial_state);
  for (const Ref<Node>& source : sources_in(*this, outputs)) {
    if (source->step != number) inputs.push_back(source);
  }
  std::vector<bool> all(outputs.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = needs_gradient(i);
  if (std::ranges::count(all, true) > 0) derivative.emplace(*this, std::move(all));
}

// A state also gets a gradient if it leads to a result that gets one.
std::vector<bool> RecordedStep::results_with_gradients(std::vector<bool> is_used) const {
  for (std::vector<bool> known; known != is_used && std::ranges::count(is_used, false) > 0;) {
    known = is_used;
    Nodes used;
    for (std::size_t i = 0; i < known.size(); ++i) used.push_back(known[i] ? outputs[i] : Ref<Node>());
    const Nodes reached = sources_in(*this, used);
    for (std::size_t i = 1; i < known.size(); ++i) {
      is_used[i] = known[i] || contains(reached, inputs[token_inputs + i - 1]);
    }
  }
  return is_used;
}

RecordedStep::Leftovers RecordedStep::drop_graph() {
  Leftovers leftovers{};
  auto drop = [&](Recording& own, auto&... lists) {
    const Recorder recorder(own, RowValues::dummy);
    (lists.clear(), ...);
    leftovers.kept += own.live_buffers();
    leftovers.replaced += own.replaced_buffers;
  };
  if (derivative) drop(derivative->recording, derivative->captured);
  drop(recording, inputs, outputs, dropped_);
  return leftovers;
}

const std::string& RecordedStep::obstacle() const {
  return derivative ? derivative->recording.obstacle : recording.obstacle;
}

void record_first_step(PlainLoop& loop, Recording& recording) {
  for (const Tensor& tokens : loop.tokens()) recording.add_input(tokens);
  for (const Tensor& state : loop.state()) recording.add_input(state);
  Recorder recorder(recording, RowValues::real);
  loop.call_step();
  if (recording.obstacle.empty()) {
    add_step_results(recorder, recording, loop.last_result(), loop.tokens().size());
  }
}

}  // namespace weft::detail::loops

// Activation checkpoints. The function runs recorded, which shows every tensor that it depends on. Its graph
// is then dropped for one node, whose derivative builds that graph again.
#include <weft/autograd.hpp>
#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>

#include "engine/src/graph/multi_output.hpp"
#include "engine/src/tensor/draw_log.hpp"

#include <algorithm>
#include <chrono>
#include <unordered_set>

namespace weft {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;
using Recomputed = std::function<Tensors(const Tensors&)>;

// Moves this thread's node clock on to the real time in nanoseconds. A node takes more than a nanosecond to
// make, so no thread's clock is ahead of that. The nodes that the function makes are then exactly those that
// are later than the result.
std::uint64_t start_clock() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return this_thread.clock = std::max<std::uint64_t>(this_thread.clock, now.count());
}

// Another number of threads, or a GPU's order of sums, may round otherwise.
bool is_same_result(const Tensor& first, const Tensor& second) {
  if (first.shape() != second.shape() || first.dtype() != second.dtype()) return false;
  if (equal(first, second)) return true;
  if (!is_floating_point(first.dtype())) return false;
  const NoGrad no_grad;
  const double rounding = first.dtype() == DType::float32 ? 1e-4 : 1e-10;
  const double typical = mean(where(isfinite(first), abs(first), 0)).item<double>();
  return allclose(second, first, {.rtol = rounding, .atol = rounding * typical, .equal_nan = true});
}

Nodes sources_since(const Tensors& outputs, std::uint64_t start) {
  Nodes ends;
  ends.reserve(outputs.size());
  for (const Tensor& output : outputs) ends.push_back(output.impl().node);
  return sources_of(ends, [start](const Node& node) { return node.time > start; });
}

struct Rerun {
  Recomputed function;
  std::vector<Saved> inputs;
  std::vector<Saved> parameters;  // only to notice a change
  std::vector<Saved> results{};   // of the first run
  std::vector<RandomState> streams{};
  std::optional<std::size_t> draws{};  // of the first run

  void operator()(Backward& back, const Tensors& grads, MultiOutputNode& node) {
    saved_values(parameters);
    const std::uint64_t start = start_clock();
    const Tensors outputs = run_again();
    check(outputs.size() == grads.size(), "expected {} outputs as in the first run, but got {}", grads.size(),
          outputs.size());
    check_same_sources(outputs, start, node);
    check_same_results(outputs);
    Tensors gradients = gradients_at(node.inputs, outputs, grads, {.create_graph = back.is_recorded()});
    for (std::size_t i = 0; i < gradients.size(); ++i) back.give(i, std::move(gradients[i]));
  }

  Tensors run() {
    const GradMode recording(true);
    const DrawLog log(streams);
    Tensors outputs = function(saved_values(inputs));
    if (!draws) draws = log.taken();
    check(
        log.taken() == *draws,
        "expected {} random draws as in the first run, but got {}; was train() or eval() called in between?",
        *draws, log.taken());
    return outputs;
  }

  Tensors run_again() {
    const ScopedValue recomputing(this_thread.recomputing, true);
    return run();
  }

  // A result that the program has since overwritten can tell nothing.
  void check_same_results(const Tensors& outputs) const {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      check(
          results[i].has_changed() || is_same_result(*results[i], outputs[i]),
          "expected the function to give the result of its first run, but it gave another; something that it "
          "captures, such as a mask or a number, has changed since, so capture a copy");
    }
  }

  // A later source is a leaf that the function made for itself.
  static void check_same_sources(const Tensors& outputs, std::uint64_t start, const Node& node) {
    std::unordered_set<const Node*> known;
    for (const Ref<Node>& input : node.inputs) known.insert(input.get());
    for (const Ref<Node>& source : sources_since(outputs, start)) {
      check(source->time > start || known.contains(source.get()),
            "expected the function to use the tensors of its first run, but it used another of shape {}; "
            "pass that as an input",
            source->shape);
    }
  }
};

}  // namespace

bool is_recomputing() { return this_thread.recomputing; }

Tensors checkpoint(Recomputed function, const Tensors& inputs, const Tensors& parameters) {
  const Op op("checkpoint");
  check(static_cast<bool>(function), "expected a function, but got an empty one");
  if (!is_grad_enabled()) return function(inputs);
  end_any_trace();  // the second run would not draw what the loop drew

  const std::uint64_t start = start_clock();
  Rerun rerun{std::move(function), std::vector<Saved>(inputs.begin(), inputs.end()),
              std::vector<Saved>(parameters.begin(), parameters.end())};
  Tensors outputs = rerun.run();

  const Nodes sources = sources_since(outputs, start);
  if (sources.empty()) return outputs;
  for (const Tensor& output : outputs) rerun.results.emplace_back(output.detach());
  for (const Ref<Node>& source : sources) {
    if (source->grad_owner != nullptr) {
      rerun.parameters.emplace_back(Tensor(Ref<TensorImpl>::share(*source->grad_owner)));
    }
  }
  const auto node = Ref<MultiOutputNode>::make(outputs, std::move(rerun));
  node->inputs.assign(sources.begin(), sources.end());
  std::uint64_t& clock = this_thread.clock;
  for (const Ref<Node>& source : sources) clock = std::max(clock, source->time);
  node->time = ++clock;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].requires_grad()) outputs[i] = node->result(i, outputs[i]);
  }
  return outputs;
}

Tensor checkpoint(std::function<Tensor(const Tensors&)> function, const Tensors& inputs,
                  const Tensors& parameters) {
  Recomputed listed;
  if (function) {
    listed = [function = std::move(function)](const Tensors& in) { return Tensors{function(in)}; };
  }
  return checkpoint(std::move(listed), inputs, parameters).front();
}

}  // namespace weft

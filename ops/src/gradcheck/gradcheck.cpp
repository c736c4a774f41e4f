// Fills the sandbox, refuses what cannot be checked, compares, and looks for the op to blame.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>

#include "engine/src/graph/custom_op.hpp"
#include "engine/src/graph/node.hpp"
#include "ops/src/gradcheck/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace weft {
namespace detail::gradient_check {
namespace {

// Two calls may differ by this share of their largest result, as sums on a GPU have no fixed order.
constexpr double repeat_tolerance = 1e-13;

// A mismatch this small may be the rounding of numbers near 1, which a model has multiplied by some
// thousands.
constexpr double lost_to_rounding = 1e-12;

Nodes nodes_of(const Tensors& tensors) {
  Nodes nodes;
  for (const Tensor& x : tensors) nodes.push_back(x.impl().node);
  return nodes;
}

bool leads_to(const Nodes& outputs, const Tensor& x) {
  const Node* wanted = x.impl().node.get();
  const Nodes sources = sources_of(outputs, [&](const Node& node) { return &node != wanted; });
  return std::ranges::any_of(sources, [&](const Ref<Node>& source) { return source.get() == wanted; });
}

bool passes_a_hook(const Nodes& outputs) {
  auto has_hook = [](const Node& node) { return node.hooks && !node.hooks->by_number.empty(); };
  const Nodes ends = sources_of(outputs, std::not_fn(has_hook));
  return std::ranges::any_of(ends, [&](const Ref<Node>& end) { return has_hook(*end); });
}

class Check {
 public:
  explicit Check(const GradcheckTask& task) : task_(task), sandbox_(task.buffers) {
    const auto& [eps, atol, rtol] = task.options;
    require(static_cast<bool>(task.function), "expected a function, but got an empty one");
    require(eps > 0 && eps < INFINITY, "expected a finite eps above 0, but got {}", eps);
    require(atol >= 0 && rtol >= 0, "expected an atol and an rtol of at least 0, but got {} and {}", atol,
            rtol);

    for (const auto& [name, parameter] : task.parameters) add(name, parameter);
    for (const Tensor& input : task.inputs) {
      // A leaf of its own, so that moving it moves nothing else, whatever the inputs share.
      inputs_.push_back(input.defined() ? input.detach() : input);
      if (requires_grad(input)) inputs_.back().requires_grad_();
      add(fmt::format("input {}", inputs_.size() - 1), inputs_.back());
    }
    if (task.buffers) {
      for (const auto& [name, buffer] : task.buffers()) sandbox_.add(name, buffer);
    }
    require(!variables_.empty(), "expected an input or a parameter that requires a gradient, but got none");
  }

  GradcheckReport run(bool names_culprit) {
    names_culprit_ = names_culprit;
    // A traced scan has no second derivative.
    const ScopedValue plain_scans(this_thread.plain_scans, this_thread.plain_scans || task_.order > 1);
    Subject subject(sandbox_, [&](bool /*with_graph*/) { return call(); }, variables_);
    check_graph(subject);
    const Values results = subject.values();
    check_repeats(results, subject.values());
    if (std::ranges::any_of(results, [](double x) { return std::isnan(x); })) {
      return {.failure = "the function gives NaN; DetectAnomaly finds the op that makes it"};
    }
    require(results.empty() || std::ranges::any_of(results, [](double x) { return std::isfinite(x); }),
            "expected a finite result, but all are infinite");

    std::vector<BackwardMode> modes{BackwardMode::plain, BackwardMode::again, BackwardMode::rescaled};
    if (task_.order > 1) modes.push_back(BackwardMode::recorded);
    const auto [findings, op] = judge(subject, modes, 1);
    check_repeats(results, subject.values());
    GradcheckReport report = report_of(variables_, findings, op);
    require(!report || std::ranges::any_of(findings, &Finding::is_used),
            "expected a result that depends on an input or a parameter, but it depends on none; does the "
            "function use a captured tensor in place of its argument?");
    return report && task_.order > 1 ? check_second_derivatives(subject.call(), findings) : report;
  }

 private:
  // No `Op` is open while the function runs, so that its errors keep their own names.
  template <class... Shown>
  void require(bool condition, const char* message, const Shown&... shown) const {
    const Op op(task_.order == 1 ? "gradcheck" : "gradgradcheck");
    check(condition, message, shown...);
  }

  void add(const std::string& name, const Tensor& handle) {
    StandIn* stand_in = sandbox_.add(name, handle);
    if (stand_in != nullptr && handle.requires_grad()) variables_.push_back(stand_in);
  }

  Tensors call() const {
    Tensors results;
    try {
      results = task_.function(inputs_).tensors;
    } catch (const Error& error) {
      if (!sandbox_.has_widened() || std::string_view(error.what()).find("float32") == std::string::npos) {
        throw;
      }
      throw Error(
          fmt::format("{}\nA gradient check runs in float64. Pass it every floating tensor that the "
                      "function uses, in the list of inputs or as a member of the model, and name no "
                      "dtype in the function.",
                      error.what()));
    }
    std::erase_if(results, [](const Tensor& x) { return !x.defined() || !is_floating_point(x.dtype()); });
    require(!results.empty(), "expected a float32 or float64 result, but got none");
    return results;
  }

  void check_repeats(const Values& first, const Values& later) const {
    double largest = 0;
    for (const double x : first) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    for (std::size_t i = 0; i < first.size(); ++i) {
      const bool is_same = first[i] == later[i] || (std::isnan(first[i]) && std::isnan(later[i]));
      require(is_same || std::abs(first[i] - later[i]) <= repeat_tolerance * largest,
              "expected a function that repeats itself, but it gave {} and then {}; make its state anew in "
              "each call, and draw random numbers only from Weft",
              first[i], later[i]);
    }
  }

  // Refuses a function that reaches a variable by a path that the check cannot move.
  void check_graph(Subject& subject) const {
    const Nodes first = nodes_of(subject.call());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!requires_grad(inputs_[i]) || leads_to(first, inputs_[i])) continue;
      auto is_input = [&](const auto& parameter) { return parameter.second.is_same(task_.inputs[i]); };
      require(std::ranges::any_of(task_.parameters, is_input) || !leads_to(first, task_.inputs[i]),
              "expected a result that depends on input {0}, but the function uses a captured tensor in its "
              "place; use element {0} of the list that it is given",
              i);
    }

    // What two calls have in common was computed before either.
    std::unordered_set<const Node*> in_first;
    sources_of(first, [&](const Node& node) { return in_first.insert(&node).second; });
    Nodes earlier =
        sources_of(nodes_of(subject.call()), [&](const Node& node) { return !in_first.contains(&node); });
    std::erase_if(earlier, std::mem_fn(&Node::is_leaf));
    for (const StandIn* variable : variables_) {
      Nodes others = earlier;
      std::erase_if(
          others, [&](const Ref<Node>& node) { return node.get() == variable->handle().impl().node.get(); });
      require(
          !leads_to(others, variable->handle()),
          "expected the function to compute all that depends on {}, but it uses a view or a result that was "
          "made before the call; make that inside the function",
          variable->name());
    }
  }

  // The gradients are a function too, of the variables and of the starting gradients.
  GradcheckReport check_second_derivatives(Tensors results, const std::vector<Finding>& first_findings) {
    Draws draws;
    Tensors starts;
    Tensors are_finite;
    std::vector<StandIn*> extended = variables_;
    for (const Tensor& result : results) {
      Values values(result.numel());
      std::ranges::generate(values, [&] { return draws.with_sign(); });
      starts.push_back(
          from_vector(values, result.shape(), {.device = result.device(), .requires_grad = true}));
      are_finite.push_back(isfinite(result));
      const std::string number = results.size() > 1 ? fmt::format(" {}", starts.size() - 1) : "";
      extended.push_back(sandbox_.add("the incoming gradient" + number, starts.back()));
    }
    results.clear();

    auto gradients = [&](bool with_graph) {
      Tensors masked;
      for (std::size_t i = 0; i < starts.size(); ++i) masked.push_back(starts[i] * are_finite[i]);
      const Tensors outputs = call();
      require(outputs.size() == starts.size(),
              "expected a function that repeats itself, but its results changed");
      Tensors found = backpropagate(outputs, masked, variables_, {.create_graph = with_graph});
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (!found[i].defined()) found[i] = zeros_like(variables_[i]->handle());
      }
      return found;
    };
    std::vector<std::string> names;
    names.reserve(variables_.size());
    for (const StandIn* variable : variables_) names.push_back("the gradient of " + variable->name());
    Subject subject(sandbox_, gradients, extended, std::move(names));
    auto [findings, op] =
        judge(subject, {BackwardMode::plain, BackwardMode::again, BackwardMode::rescaled}, 2);

    for (std::size_t i = 0; i < first_findings.size(); ++i) {
      findings[i].is_used |= first_findings[i].is_used;
      findings[i].is_zero &= first_findings[i].is_zero;
      findings[i].has_kink |= first_findings[i].has_kink;
      findings[i].is_noisy |= first_findings[i].is_noisy;
    }
    return report_of(extended, findings, op);
  }

  struct Outcome {
    std::vector<Finding> findings;
    std::string op{};
  };

  Outcome judge(Subject& subject, const std::vector<BackwardMode>& modes, int order) {
    Outcome outcome{.findings = compare(subject, modes, task_.options)};
    const auto failed = std::ranges::find_if(outcome.findings, &Finding::has_failed);
    if (failed == outcome.findings.end() || !names_culprit_) return outcome;
    subject.settle_at_side(failed->side);
    outcome.op = culprit(failed->mode == BackwardMode::recorded ? 2 : order);
    subject.settle_at_side(0);
    if (outcome.op.empty()) excuse_tiny_mismatches(subject, modes, outcome.findings);
    return outcome;
  }

  // Where a probability rounds to 1, both backward and the function lose terms, and no step can show it. So a
  // mismatch of that size counts only against a custom op or a hook, or where no gradient arrives at all.
  void excuse_tiny_mismatches(Subject& subject, const std::vector<BackwardMode>& modes,
                              std::vector<Finding>& findings) const {
    auto is_tiny = [](const Finding& finding) {
      return finding.is_used && finding.mismatch < lost_to_rounding;
    };
    if (std::ranges::none_of(findings, is_tiny) || passes_a_hook(nodes_of(subject.call()))) return;
    GradcheckOptions lenient = task_.options;
    lenient.atol = lost_to_rounding;
    const std::vector<Finding> others = compare(subject, modes, lenient);
    for (std::size_t i = 0; i < findings.size(); ++i) {
      if (!is_tiny(findings[i])) continue;
      findings[i] = others[i];
      findings[i].is_noisy = true;
    }
  }

  // Runs the function once more, and checks each custom op alone, on the inputs that it is given.
  std::string culprit(int order) {
    std::string found;
    const CustomOpWatch watch([&](const std::string& name, const CustomOpWatch::Call& op,
                                  const Tensors& inputs) {
      if (!found.empty()) return;
      try {
        const GradcheckTask alone{.order = order, .function = op, .inputs = inputs, .options = task_.options};
        if (!Check(alone).run(false)) found = name;
      } catch (const Error&) {
        return;  // an op that cannot be checked alone is not blamed
      }
    });
    const ScopedValue plain_scans(this_thread.plain_scans, true);  // a trace would show one step only
    sandbox_.reset();
    call();
    return found;
  }

  const GradcheckTask& task_;
  Sandbox sandbox_;
  Tensors inputs_;
  std::vector<StandIn*> variables_;
  bool names_culprit_ = true;
};

GradcheckReport check_captured(int order, const GradcheckClosure& function, const Tensors& parameters,
                               const GradcheckOptions& options) {
  GradcheckTask task{.order = order, .function = {}, .options = options};
  if (function) task.function = [&function](const std::vector<Tensor>& /*inputs*/) { return function(); };
  for (const Tensor& parameter : parameters) {
    task.parameters.emplace_back(fmt::format("input {}", task.parameters.size()), parameter);
  }
  return run_gradcheck(task);
}

}  // namespace
}  // namespace detail::gradient_check

GradcheckReport run_gradcheck(const GradcheckTask& task) {
  checks::check(task.order == 1 || task.order == 2, "expected an order of 1 or 2, but got {}", task.order);
  GradcheckReport report = detail::gradient_check::Check(task).run(true);
  for (const auto& [name, parameter] : task.parameters) {
    if (parameter.defined() && !parameter.requires_grad()) {
      report.lines.push_back({name, parameter.shape(), "frozen, so not checked"});
    }
  }
  return report;
}

GradcheckReport gradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options) {
  return run_gradcheck({.order = 1, .function = function, .inputs = inputs, .options = options});
}

GradcheckReport gradcheck(const GradcheckClosure& function, const std::vector<Tensor>& parameters,
                          const GradcheckOptions& options) {
  return detail::gradient_check::check_captured(1, function, parameters, options);
}

GradcheckReport gradgradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                              const GradcheckOptions& options) {
  return run_gradcheck({.order = 2, .function = function, .inputs = inputs, .options = options});
}

GradcheckReport gradgradcheck(const GradcheckClosure& function, const std::vector<Tensor>& parameters,
                              const GradcheckOptions& options) {
  return detail::gradient_check::check_captured(2, function, parameters, options);
}

}  // namespace weft

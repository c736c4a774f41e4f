#include "ops/src/gradcheck/subject.hpp"

#include <weft/elementwise.hpp>

#include "engine/src/graph/node.hpp"

#include <cmath>

namespace weft::detail::gradient_check {

namespace {

// Far enough for most steps to clear a kink, and for a gradient to change by more than `rtol`.
constexpr double side_distance = 1e-2;

// Negative, to show an absolute value. A power of two, so that it changes no rounding.
constexpr double rescaling = -2;

}  // namespace

Tensors backpropagate(const Tensors& results, const Tensors& starts, const std::vector<StandIn*>& variables,
                      const GradOptions& options) {
  GradOptions pass = options;
  pass.allow_unused = true;
  Tensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].requires_grad()) continue;
    outputs.push_back(results[i]);
    pass.grad_outputs.push_back(starts[i]);
  }
  if (outputs.empty()) return Tensors(variables.size());
  Tensors handles;
  for (const StandIn* variable : variables) handles.push_back(variable->handle());
  return grad(outputs, handles, pass);
}

Subject::Subject(Sandbox& sandbox, Function function, std::vector<StandIn*> variables,
                 std::vector<std::string> result_names)
    : sandbox_(sandbox),
      function_(std::move(function)),
      variables_(std::move(variables)),
      result_names_(std::move(result_names)),
      point_(variables_.size()) {
  settle_at_side(0);
}

void Subject::settle_at_side(int side) {
  Draws draws;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    point_[i] = variables_[i]->original_values();
    if (side == 0) {
      variables_[i]->settle_at_original();
      continue;
    }
    for (double& x : point_[i]) {
      x += side * (x < 0 ? -1 : 1) * side_distance * draws.magnitude() * step_scale_at(x);
    }
    variables_[i]->settle_at(point_[i]);
  }
}

Tensors Subject::call() {
  sandbox_.reset();
  return checked(function_(true));
}

Tensors Subject::checked(Tensors results) {
  std::vector<Shape> shapes;
  for (const Tensor& result : results) shapes.push_back(result.shape());
  if (!shapes_) shapes_ = shapes;
  const Op op("gradcheck");
  check(shapes == *shapes_, "expected a function that repeats itself, but the shapes of its results changed");
  return results;
}

Values Subject::values(const std::vector<Moved>& moves) {
  sandbox_.reset();
  for (const auto& [variable, values] : moves) variables_[variable]->show(values);
  Values all;
  for (const Tensor& result : checked(function_(false))) {
    const Values part = result.to_vector<double>();
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

std::optional<Values> Subject::try_values(const std::vector<Moved>& moves) {
  try {
    return values(moves);
  } catch (const std::exception&) {
    refusal_ = std::current_exception();
  }
  // An error that does not come again had nothing to do with the values, and is the caller's to see.
  try {
    values(moves);
  } catch (const std::exception&) {
    return std::nullopt;
  }
  std::rethrow_exception(refusal_);
}

void Subject::throw_refusal() const {
  try {
    if (refusal_) std::rethrow_exception(refusal_);
  } catch (const Error& error) {
    throw Error(fmt::format(
        "{}\nThe gradient check's own steps led there. Check at values that are not on the edge of "
        "what the function accepts.",
        error.what()));
  }
}

Tensors Subject::gradients(const Values& weights, BackwardMode mode) {
  const Tensors results = call();
  Tensors starts;
  const double* next = weights.data();
  for (const Tensor& result : results) {
    const Tensor start = uploaded(next, result.shape(), DType::float64, result.device());
    starts.push_back(mode == BackwardMode::rescaled ? start * rescaling : start);
    next += result.numel();
  }
  if (mode == BackwardMode::again) backpropagate(results, starts, variables_, {.retain_graph = true});
  Tensors gradients =
      backpropagate(results, starts, variables_, {.create_graph = mode == BackwardMode::recorded});
  for (Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    gradient = mode == BackwardMode::rescaled ? gradient.detach() / rescaling : gradient.detach();
  }
  return gradients;
}

std::string Subject::describe_result(std::int64_t position) const {
  const std::vector<Shape>& shapes = shapes_.value();
  std::size_t result = 0;
  while (position >= shapes[result].numel()) position -= shapes[result++].numel();
  const Shape place = coordinates(position, shapes[result]);
  if (!result_names_.empty()) return fmt::format("element {} of {}", place, result_names_[result]);
  if (shapes.size() > 1) return fmt::format("element {} of output {}", place, result);
  return place.empty() ? "the output" : fmt::format("output element {}", place);
}

double step_scale_at(double x) {
  return std::isfinite(x) ? std::max({1.0, std::sqrt(std::abs(x)), 1e-6 * std::abs(x)}) : 1;
}

Shape coordinates(std::int64_t position, Shape shape) {
  for (std::int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    const std::int64_t size = shape[dim];
    shape[dim] = position % size;
    position /= size;
  }
  return shape;
}

}  // namespace weft::detail::gradient_check

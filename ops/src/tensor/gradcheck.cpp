#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/joining.hpp>
#include <weft/random.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"

#include <cmath>
#include <ostream>

namespace weft {

using namespace detail;

namespace {

using Function = std::function<Tensor()>;

// The tensors to differentiate by, and what a report calls them.
struct Variables {
  std::vector<Tensor> tensors;
  std::vector<std::string> names;
};

Variables variables_among(const std::vector<Tensor>& inputs, const char* caller) {
  const Op op(caller);
  Variables variables;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (!requires_grad(input)) continue;
    check(input.dtype() == DType::float64,
          "expected input {} to be float64, but got {}, which is too coarse for finite differences; use "
          "float64",
          i, input.dtype());
    check(input.is_contiguous(), "expected parameter {} to be contiguous, but got strides {}", i,
          input.strides());
    variables.tensors.push_back(input);
    variables.names.push_back(fmt::format("input {}", i));
  }
  check(!variables.tensors.empty(), "expected an input that requires a gradient, but got none");
  return variables;
}

// Separate leaves, so that nudging one element moves no other, whatever the inputs share.
std::vector<Tensor> copies_of(std::vector<Tensor> inputs) {
  for (Tensor& input : inputs) {
    if (requires_grad(input)) input = unrecorded_copy(input, input.dtype()).requires_grad_();
  }
  return inputs;
}

// The function, seeing the same random numbers each time.
Function repeatable(const Function& function, const char* caller) {
  return [&function, caller, state = get_rng_state()] {
    set_rng_state(state);
    const GradMode recording(true);
    Tensor output = function();
    const Op op(caller);
    check(output.dtype() == DType::float64, "expected a float64 result, but got {}", output.dtype());
    return output;
  };
}

// Moves one element of a contiguous tensor, until the end of the scope.
class Nudge {
 public:
  Nudge(const Tensor& x, std::int64_t position, double step)
      : element_(alias(x, {}, {}, position)), original_(element_.item<double>()) {
    check_writable(x);
    write(original_ + step);
  }
  ~Nudge() { write(original_); }
  Nudge(const Nudge&) = delete;
  Nudge& operator=(const Nudge&) = delete;

 private:
  void write(double value) const {
    element_.impl().storage->mark_changed(1);
    backend_of(element_).upload(data_of(element_), &value, sizeof value);
  }

  Tensor element_;
  double original_;
};

Shape coordinates(std::int64_t position, Shape shape) {
  for (std::int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    const std::int64_t size = shape[dim];
    shape[dim] = position % size;
    position /= size;
  }
  return shape;
}

// Zeros stand for what the output does not depend on.
std::vector<Tensor> pulled_back(const Tensor& output, const std::vector<Tensor>& inputs, const Tensor& start,
                                bool create_graph) {
  std::vector<Tensor> gradients(inputs.size());
  if (output.requires_grad()) {
    gradients = grad(
        output, inputs,
        {.grad_outputs = {start}, .retain_graph = true, .create_graph = create_graph, .allow_unused = true});
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
  }
  return gradients;
}

// Indexed by input, output element and input element.
using Jacobians = std::vector<std::vector<std::vector<double>>>;

Jacobians by_backward(const Tensor& output, const std::vector<Tensor>& inputs) {
  Jacobians jacobians(inputs.size());
  const Tensor start = zeros_like(output);
  for (std::int64_t row = 0; row < output.numel(); ++row) {
    const Nudge one_hot(start, row, 1);
    const std::vector<Tensor> gradients = pulled_back(output, inputs, start, false);
    for (std::size_t i = 0; i < inputs.size(); ++i) jacobians[i].push_back(gradients[i].to_vector<double>());
  }
  return jacobians;
}

GradcheckReport compare(const Function& function, const Variables& variables, const char* output_name,
                        const GradcheckOptions& options) {
  const Tensor output = function();
  const Jacobians jacobians = by_backward(output, variables.tensors);
  for (std::size_t i = 0; i < variables.tensors.size(); ++i) {
    const Tensor& input = variables.tensors[i];
    for (std::int64_t column = 0; column < input.numel(); ++column) {
      auto output_after = [&](double step) {
        const Nudge nudge(input, column, step);
        const Tensor moved = function();
        check_shape(moved, output.shape(), "every result of the function that gradcheck is given to be");
        return moved.to_vector<double>();
      };
      const std::vector<double> above = output_after(options.eps);
      const std::vector<double> below = output_after(-options.eps);
      for (std::int64_t row = 0; row < output.numel(); ++row) {
        // An infinity that stays put has slope 0.
        const double numerical = above[row] == below[row] ? 0 : (above[row] - below[row]) / (2 * options.eps);
        const double analytical = jacobians[i][row][column];
        const double gap = std::abs(analytical - numerical);
        if (std::isfinite(gap) && gap <= options.atol + options.rtol * std::abs(numerical)) continue;
        return {
            fmt::format("{}, element {}: backward gives {:.9g} but finite differences give {:.9g}, for {} {}",
                        variables.names[i], coordinates(column, input.shape()), analytical, numerical,
                        output_name, coordinates(row, output.shape()))};
      }
    }
  }
  return {};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << (report ? "the gradients agree" : report.failure);
}

GradcheckReport gradcheck(const Function& function, const std::vector<Tensor>& parameters,
                          const GradcheckOptions& options) {
  const Variables variables = variables_among(parameters, "gradcheck");
  return compare(repeatable(function, "gradcheck"), variables, "output element", options);
}

GradcheckReport gradgradcheck(const Function& function, const std::vector<Tensor>& parameters,
                              const GradcheckOptions& options) {
  const Variables variables = variables_among(parameters, "gradgradcheck");
  const Function forward = repeatable(function, "gradgradcheck");
  const Tensor output = forward();
  // Irregular, so that errors do not cancel.
  const Tensor phases = arange(1, output.numel() + 1, {.dtype = DType::float64, .device = output.device()});
  const Tensor start = reshape(cos(phases * phases), output.shape()).requires_grad_();

  const Function first_derivatives = [&] {
    const GradMode recording(true);
    std::vector<Tensor> gradients = pulled_back(forward(), variables.tensors, start, true);
    for (Tensor& gradient : gradients) gradient = flatten(to(gradient, output.device()));
    return cat(gradients);
  };
  Variables extended = variables;
  extended.tensors.push_back(start);
  extended.names.emplace_back("the starting gradient");
  return compare(first_derivatives, extended, "the joined first derivatives' element", options);
}

GradcheckReport gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                          const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  const std::vector<Tensor> copies = copies_of(inputs);
  return gradcheck([&] { return function(copies); }, copies, options);
}

GradcheckReport gradgradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                              const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  const std::vector<Tensor> copies = copies_of(inputs);
  return gradgradcheck([&] { return function(copies); }, copies, options);
}

}  // namespace weft

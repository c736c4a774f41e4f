// Holds derivatives to finite differences, from any test framework:
//
//     if (auto report = gradcheck(f, {x}); !report) std::cerr << report << '\n';
//
// `<weft/nn/gradcheck.hpp>` has the same for a whole model.
#pragma once

#include <weft/packed_sequence.hpp>
#include <weft/tensor.hpp>

#include <functional>
#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

namespace weft {

/// A derivative is wrong where it is off by more than `atol + rtol * |true value|`, plus the error of the
/// finite differences, which the check measures.
struct GradcheckOptions {
  double eps = 1e-5;   ///< the first step to try; longer and shorter ones follow as needed
  double atol = 0;     ///< the error that any derivative may have
  double rtol = 1e-3;  ///< the further error, as a share of the true value
};

/// True where the check passed. Printed, it has a line for each tensor.
struct [[nodiscard]] GradcheckReport {
  /// The result for one input or parameter.
  struct Line {
    std::string name;  ///< its name in the model, or its place in the list
    Shape shape;
    std::string verdict;  ///< such as "agrees, element by element"
  };

  /// Names the tensor, the element and both values. Empty after a pass.
  std::string failure{};
  /// After a failure, the custom op, if any, whose own derivative is wrong on the inputs that it saw.
  std::string op{};
  std::vector<Line> lines{};  ///< one for each tensor

  /// Whether the check passed.
  explicit operator bool() const { return failure.empty(); }
};

/// Prints the failure, if any, and a line for each tensor.
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

/// What a checked function may give: a tensor, a packed batch or several tensors. Of these, undefined,
/// integer and boolean ones are passed over.
struct GradcheckResults {
  GradcheckResults(const Tensor& result) : tensors{result} {}
  GradcheckResults(const PackedSequence& result) : tensors{result.data()} {}
  GradcheckResults(std::vector<Tensor> results) : tensors(std::move(results)) {}

  std::vector<Tensor> tensors;
};

/// A function to check, which takes its inputs as a list.
using GradcheckFunction = std::function<GradcheckResults(const std::vector<Tensor>& inputs)>;
/// A function to check, which captures its tensors.
using GradcheckClosure = std::function<GradcheckResults()>;

/// Checks the derivatives by the inputs that require a gradient. The function is given float64 copies, in the
/// inputs' own layouts, and the same random numbers in every call. It is refused if its results depend on
/// none of the inputs, or differ from call to call.
GradcheckReport gradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options = {});

/// Checks the derivatives by `parameters`, which the function captures. While the check runs, those tensors
/// hold float64 copies of their values.
GradcheckReport gradcheck(const GradcheckClosure& function, const std::vector<Tensor>& parameters,
                          const GradcheckOptions& options = {});

/// As `gradcheck`, for first and second derivatives.
GradcheckReport gradgradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                              const GradcheckOptions& options = {});
GradcheckReport gradgradcheck(const GradcheckClosure& function, const std::vector<Tensor>& parameters,
                              const GradcheckOptions& options = {});

/// What all forms of the check come down to, for a model that is no `nn::Module`.
struct GradcheckTask {
  using NamedHandles = std::vector<std::pair<std::string, Tensor>>;

  int order = 1;                            ///< of the highest derivative, 1 or 2
  GradcheckFunction function;               ///< what is checked
  std::vector<Tensor> inputs{};             ///< that the function is given
  NamedHandles parameters{};                ///< that the function captures
  std::function<NamedHandles()> buffers{};  ///< asked anew for each call, as a model may reassign one
  GradcheckOptions options{};               ///< the tolerances
};

/// Runs the check that the task describes.
GradcheckReport run_gradcheck(const GradcheckTask& task);

}  // namespace weft

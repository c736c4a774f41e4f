// Gradient checks of a whole model:
//
//     CHECK(gradcheck(model, [&] { return model(words); }));
#pragma once

#include <weft/gradcheck.hpp>
#include <weft/nn/module.hpp>

namespace weft {

/// Checks the derivatives by every parameter that is not frozen, and reports each under its name. The model
/// runs in float64, and is left as it was found, also after an exception. No other thread may use it
/// meanwhile.
GradcheckReport gradcheck(const nn::Module& model, const GradcheckClosure& function,
                          const GradcheckOptions& options = {});

/// Checks a model that takes floating inputs, which are widened to float64 too. Those that require a gradient
/// are checked along with the parameters.
GradcheckReport gradcheck(const nn::Module& model, const GradcheckFunction& function,
                          const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

/// As `gradcheck` of a model, for first and second derivatives.
GradcheckReport gradgradcheck(const nn::Module& model, const GradcheckClosure& function,
                              const GradcheckOptions& options = {});
GradcheckReport gradgradcheck(const nn::Module& model, const GradcheckFunction& function,
                              const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

}  // namespace weft

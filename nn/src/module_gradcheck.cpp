#include <weft/nn/gradcheck.hpp>

namespace weft {

namespace {

// Undoes any train() or eval() that the checked function calls.
class KeptModes {
 public:
  explicit KeptModes(nn::Module& model) { note(model); }
  ~KeptModes() {
    for (const auto& [module, mode] : modes_) module->train(mode);
  }
  KeptModes(const KeptModes&) = delete;
  KeptModes& operator=(const KeptModes&) = delete;

 private:
  // Parents come first, as setting their mode sets their children's.
  void note(nn::Module& module) {
    modes_.emplace_back(&module, module.is_training());
    for (const nn::Members::Entry& entry : nn::Members::of(module)) {
      if (entry.child != nullptr) note(*entry.child);
    }
  }

  std::vector<std::pair<nn::Module*, TrainingMode>> modes_;
};

GradcheckFunction ignoring_inputs(const GradcheckClosure& function) {
  if (!function) return {};
  return [&function](const std::vector<Tensor>& /*inputs*/) { return function(); };
}

GradcheckReport check_model(int order, const nn::Module& model, const GradcheckFunction& function,
                            const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  const KeptModes modes(const_cast<nn::Module&>(model));
  return run_gradcheck({.order = order,
                        .function = function,
                        .inputs = inputs,
                        .parameters = model.named_parameters(),
                        .buffers = [&] { return model.named_buffers(); },
                        .options = options});
}

}  // namespace

GradcheckReport gradcheck(const nn::Module& model, const GradcheckClosure& function,
                          const GradcheckOptions& options) {
  return check_model(1, model, ignoring_inputs(function), {}, options);
}

GradcheckReport gradcheck(const nn::Module& model, const GradcheckFunction& function,
                          const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  return check_model(1, model, function, inputs, options);
}

GradcheckReport gradgradcheck(const nn::Module& model, const GradcheckClosure& function,
                              const GradcheckOptions& options) {
  return check_model(2, model, ignoring_inputs(function), {}, options);
}

GradcheckReport gradgradcheck(const nn::Module& model, const GradcheckFunction& function,
                              const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  return check_model(2, model, function, inputs, options);
}

}  // namespace weft

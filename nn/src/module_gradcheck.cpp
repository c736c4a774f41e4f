#include <weft/nn/gradcheck.hpp>

#include <algorithm>
#include <tuple>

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

// Undoes a `weight = pretrained + update` in the checked function, whose result is float64.
class KeptParameters {
 public:
  explicit KeptParameters(const nn::Module& model) : model_(model), originals_(model.named_parameters()) {}
  ~KeptParameters() {
    for (const auto& [name, now] : model_.named_parameters()) {
      const auto original = std::ranges::find(originals_, name, &nn::NamedTensors::value_type::first);
      // Only the model and this list may hold it, or another's tensor would be overwritten.
      if (original == originals_.end() || now.impl().count() != 2 || now.is_same(original->second)) continue;
      const detail::TensorImpl& from = original->second.impl();
      detail::TensorImpl& to = now.impl();
      std::tie(to.view, to.backend, to.storage, to.node, to.record) =
          std::tie(from.view, from.backend, from.storage, from.node, from.record);
    }
  }
  KeptParameters(const KeptParameters&) = delete;
  KeptParameters& operator=(const KeptParameters&) = delete;

 private:
  const nn::Module& model_;
  nn::NamedTensors originals_;
};

GradcheckFunction ignoring_inputs(const GradcheckClosure& function) {
  if (!function) return {};
  return [&function](const std::vector<Tensor>& /*inputs*/) { return function(); };
}

GradcheckReport check_model(int order, const nn::Module& model, const GradcheckFunction& function,
                            const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  const KeptModes modes(const_cast<nn::Module&>(model));
  const KeptParameters parameters(model);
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

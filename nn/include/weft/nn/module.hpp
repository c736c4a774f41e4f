// The base of layers and models, and how they name their weights.
#pragma once

#include <weft/dropout.hpp>
#include <weft/nn/init.hpp>
#include <weft/tensor_map.hpp>

#include <array>
#include <concepts>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weft::nn {
class Members;
class Module;
}  // namespace weft::nn

namespace weft::detail {

// Notes the shapes of a layer's own parameters, inside the `Op` that names the layer, and later describes
// those in its tree that have changed shape or were never filled.
void remember_shapes(nn::Module& layer);
std::string faulty_weights(const nn::Module& layer, const std::string& prefix);

// What a module knows besides its members.
struct ModuleState {
  TrainingMode mode = TrainingMode::unasked();
  bool is_frozen = false;
  std::map<std::string, Shape> first_shapes{};
};

template <class Value, class Target>
auto call_free_to(const Value& x, Target target) {
  return to(x, target);
}

}  // namespace weft::detail

namespace weft::nn {

/// Tensors under names such as `rnn.weight_ih_l0`, in the order of `members`.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct LoadOptions {
  /// Refuses missing and unexpected keys, and other settings. A key of the wrong shape is refused either way,
  /// and so is a load that matches no key at all.
  bool strict = true;
  /// Turns a stored key into the model's name for it. An empty name drops the key.
  std::function<std::string(const std::string&)> rename{};
  /// Changes a stored tensor on its way in, as by transposing it. It is given the model's name for it.
  std::function<Tensor(const std::string& name, const Tensor& stored)> transform{};
};

/// What a load that is not strict passed over.
struct LoadResult {
  std::vector<std::string> missing_keys{};     ///< the model's names that the file lacks
  std::vector<std::string> unexpected_keys{};  ///< the file's names that the model lacks
};

/// The base of layers and models. Modules move but do not copy, as a copy would share its parameters.
/// To tie two parameters, assign one tensor to the other.
class Module {
 public:
  Module() = default;
  Module(Module&& other) noexcept;
  Module& operator=(Module&& other) noexcept;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// Names this module's children, parameters, buffers and settings. Training, saving and moving are all
  /// derived from it.
  virtual void members(Members& /*visit*/) {}

  /// Sets the mode of the whole tree. A module starts out training, but until this or `eval` reaches it, it
  /// refuses to apply dropout or batch statistics while gradients are off.
  void train(TrainingMode mode = true);
  /// Turns dropout off in the whole tree, and makes batch norms use their running statistics.
  void eval() { train(false); }
  /// The mode, which converts to `bool`. A layer of your own passes it to `dropout`.
  TrainingMode is_training() const { return state_.mode; }

  /// The whole tree's parameters, frozen ones included. A tied one comes once.
  /// One that was assigned a tensor without `requires_grad` requires it from here on, unless it was frozen.
  std::vector<Tensor> parameters() const;
  /// The `parameters()` under their names, such as `rnn.weight_ih_l0`. They are handles to the weights, not
  /// copies.
  NamedTensors named_parameters() const;
  /// The whole tree's buffers, such as a batch norm's `running_mean`, under their names.
  NamedTensors named_buffers() const;

  /// The number of elements in `parameters()`.
  std::int64_t parameter_count() const;

  /// A read-only copy of the parameters and persistent buffers. A tied tensor comes under each of its names.
  [[nodiscard]] TensorMap state_dict() const;

  /// Copies values in, converting dtype and device. A refusal lists every fault and changes nothing.
  LoadResult load_state_dict(const TensorMap& state, const LoadOptions& options = {});

  /// Converts the floating tensors, or moves all of them. Ties and optimizers follow.
  void to(DType dtype);
  void to(Device device);

  /// The free function `to(x, dtype)` or `to(x, device)`, which the two above would hide inside a module.
  template <class Value, class Target>
  [[nodiscard]] static auto to(const Value& x, Target target) {
    return detail::call_free_to(x, target);
  }

  /// `requires_grad_(false)` freezes the parameters and drops their gradients; `true` thaws them.
  void requires_grad_(bool required = true);

  /// Clears the gradients, so that `grad()` is undefined.
  void zero_grad();

  /// For Weft's own use.
  const detail::ModuleState& module_state() const { return state_; }
  bool is_moved_from() const { return is_moved_from_; }

 private:
  friend void detail::remember_shapes(Module& layer);

  detail::ModuleState state_;
  bool is_moved_from_ = false;
};

struct BufferOptions {
  /// Whether it is saved and loaded.
  bool persistent = true;
  /// Whether a strict load insists on it. Otherwise it keeps its values where a file lacks it.
  bool required = true;
};

/// What `Module::members` is handed. Undefined tensors, empty optionals and null pointers are skipped.
class Members {
 public:
  /// Names a child module, or a parameter.
  void operator()(std::string name, Module& child);
  void operator()(std::string name, const Tensor& parameter);

  /// As `name.0`, `name.1` and so on.
  template <class T>
  void operator()(const std::string& name, std::vector<T>& items) {
    visit_each(name, items);
  }
  template <class T, std::size_t Count>
  void operator()(const std::string& name, std::array<T, Count>& items) {
    visit_each(name, items);
  }

  template <std::derived_from<Module> T>
  void operator()(std::string name, std::optional<T>& child) {
    if (child) (*this)(std::move(name), *child);
  }
  template <std::derived_from<Module> T, class Deleter>
  void operator()(std::string name, const std::unique_ptr<T, Deleter>& child) {
    if (child) (*this)(std::move(name), *child);
  }

  /// A tensor that moves with the module but is not trained.
  void buffer(std::string name, const Tensor& tensor, const BufferOptions& options = {});

  /// A choice that changes the results but not the weights' shapes, such as a number of heads. Files record
  /// it, and a strict load refuses a file that has another value.
  void setting(const std::string& name, std::string value);
  void setting(const std::string& name, Scalar value);

  /// For Weft's own use.
  enum class Kind : std::uint8_t { child, parameter, buffer, optional_buffer, transient_buffer };
  struct Entry {
    std::string name;
    Kind kind;
    Module* child = nullptr;
    Tensor tensor{};
  };
  static std::vector<Entry> of(const Module& module, Metadata* settings = nullptr);

 private:
  Members() = default;

  template <class Items>
  void visit_each(const std::string& name, Items& items) {
    for (std::size_t i = 0; i < items.size(); ++i) (*this)(name + "." + std::to_string(i), items[i]);
  }

  std::vector<Entry> entries_;
  Metadata* settings_ = nullptr;  // null where nobody asks for them
};

/// The tree of modules, with their tensors' shapes and their parameter counts.
std::string to_string(const Module& module);
std::ostream& operator<<(std::ostream& out, const Module& module);

}  // namespace weft::nn

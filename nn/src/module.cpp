#include <weft/autograd.hpp>
#include <weft/elementwise.hpp>
#include <weft/nn/module.hpp>

#include "engine/src/graph/leaf.hpp"
#include "nn/src/files/loading.hpp"
#include "nn/src/files/unfilled.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace weft::nn {

using namespace detail;

namespace {

using Entry = Members::Entry;
using Kind = Members::Kind;

std::atomic<std::uint64_t> walks_so_far = 0;

// The one walk through a tree of modules. It calls `on_module(module, prefix)` before it asks a module for
// its members, and then `on_tensor(module, prefix, entry)` for each tensor. As in PyTorch, a module's own
// tensors come before its children's.
//
// It also writes its number into each weight's `LeafRecord`. From that, `Optimizer::step` learns that the
// program knows of the weight, and which weights are of one model.
template <class MaybeConstModule>
void walk(MaybeConstModule& module, const auto& on_module, const auto& on_tensor,
          const std::string& prefix = "", std::uint64_t number = ++walks_so_far) {
  on_module(module, prefix);
  const std::vector<Entry> entries = Members::of(module);
  for (const Entry& entry : entries) {
    if (entry.kind == Kind::child) continue;
    on_tensor(module, prefix, entry);
    const Ref<LeafRecord>& record = entry.tensor.impl().record;
    if (entry.kind == Kind::parameter && record) record->walk = number;
  }
  for (const Entry& entry : entries) {
    if (entry.kind == Kind::child) {
      walk<MaybeConstModule>(*entry.child, on_module, on_tensor, prefix + entry.name + ".", number);
    }
  }
}

constexpr auto do_nothing = [](const auto&... /*arguments*/) {};

// Those that `is_wanted(owner, entry)`, each once.
template <class Filter>
NamedTensors distinct_tensors(const Module& module, const Filter& is_wanted) {
  NamedTensors result;
  std::unordered_set<const TensorImpl*> seen;
  walk(module, do_nothing, [&](const Module& owner, const std::string& prefix, const Entry& entry) {
    if (is_wanted(owner, entry) && seen.insert(&entry.tensor.impl()).second) {
      result.emplace_back(prefix + entry.name, entry.tensor);
    }
  });
  return result;
}

bool is_parameter(const Module& /*owner*/, const Entry& entry) { return entry.kind == Kind::parameter; }

// A weight that was assigned a tensor without `requires_grad` is trained or frozen as its module is.
void adopt(const Module& owner, const Tensor& parameter) {
  const bool is_plain = !parameter.requires_grad() && !is_frozen(parameter);
  if (is_plain && is_floating_point(parameter.dtype())) {
    parameter.requires_grad_(!owner.module_state().is_frozen);
  }
}

// A weight that `SkipInit` left unfilled stays unfilled.
Tensor converted(const Tensor& x, DType dtype, Device device) {
  if (x.dtype() == dtype && x.device() == device) return x;
  return is_wholly_unfilled(x) ? unfilled_weight(x.shape(), dtype, device) : to(to(x, dtype), device);
}

Tensor snapshot_of(const Tensor& x) {
  Tensor copy =
      is_unfilled(x) ? unfilled_weight(x.shape(), x.dtype(), x.device()) : unrecorded_copy(x, x.dtype());
  copy.impl().storage->make_read_only();
  return copy;
}

// All are converted before any is replaced, so that running out of memory leaves no mixture.
void convert_tensors(Module& module, const std::function<Tensor(const Tensor&)>& convert) {
  struct Replacement {
    Tensor leaf;
    Tensor values;
    Tensor gradient;
  };
  const NoGrad no_grad;
  std::vector<Replacement> replacements;
  for (const auto& [name, x] : distinct_tensors(module, [](const Module&, const Entry&) { return true; })) {
    check(x.is_leaf(), "expected '{}' to be a leaf, but it is the result of an op", name);
    const Tensor values = convert(x);
    if (!values.is_same(x)) {
      replacements.push_back({x, values, x.grad().defined() ? convert(x.grad()) : Tensor()});
    }
  }
  for (const auto& [leaf, values, gradient] : replacements) {
    rebind(leaf, values);
    if (gradient.defined()) substitute_gradient(leaf, gradient);
  }
}

}  // namespace

void Members::operator()(std::string name, Module& child) {
  entries_.push_back({std::move(name), Kind::child, &child});
}

void Members::operator()(std::string name, const Tensor& parameter) {
  if (parameter.defined()) entries_.push_back({std::move(name), Kind::parameter, nullptr, parameter});
}

void Members::buffer(std::string name, const Tensor& tensor, const BufferOptions& options) {
  const Kind stored = options.required ? Kind::buffer : Kind::optional_buffer;
  const Kind kind = options.persistent ? stored : Kind::transient_buffer;
  if (tensor.defined()) entries_.push_back({std::move(name), kind, nullptr, tensor});
}

void Members::setting(const std::string& name, std::string value) {
  if (settings_ != nullptr) (*settings_)[name] = std::move(value);
}

void Members::setting(const std::string& name, Scalar value) {
  if (settings_ == nullptr) return;
  if (value.dtype() == DType::boolean) return setting(name, value.to<bool>() ? "true" : "false");
  if (value.dtype() == DType::int64) return setting(name, std::to_string(value.to<std::int64_t>()));
  setting(name, fmt::format("{:.7g}", value.to<double>()));  // so that 1e-5F and 1e-5 are one setting
}

std::vector<Entry> Members::of(const Module& module, Metadata* settings) {
  // `members` only names things, so one override serves readers and writers alike.
  Members visit;
  visit.settings_ = settings;
  const_cast<Module&>(module).members(visit);
  return std::move(visit.entries_);
}

Module::Module(Module&& other) noexcept
    : state_(std::move(other.state_)), is_moved_from_(std::exchange(other.is_moved_from_, true)) {}

Module& Module::operator=(Module&& other) noexcept {
  state_ = std::move(other.state_);
  is_moved_from_ = std::exchange(other.is_moved_from_, true);
  return *this;
}

void Module::train(TrainingMode mode) {
  walk(
      *this, [mode](Module& module, const std::string& /*prefix*/) { module.state_.mode = mode; },
      do_nothing);
}

NamedTensors Module::named_parameters() const {
  return distinct_tensors(*this, [](const Module& owner, const Entry& entry) {
    if (entry.kind == Kind::parameter) adopt(owner, entry.tensor);
    return entry.kind == Kind::parameter;
  });
}

NamedTensors Module::named_buffers() const { return distinct_tensors(*this, std::not_fn(is_parameter)); }

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> result;
  for (const auto& [name, parameter] : named_parameters()) result.push_back(parameter);
  return result;
}

std::int64_t Module::parameter_count() const {
  std::int64_t count = 0;
  for (const auto& [name, parameter] : distinct_tensors(*this, is_parameter)) count += parameter.numel();
  return count;
}

TensorMap Module::state_dict() const {
  const Op op("state_dict");
  TensorMap state = stored_model(*this).tensors;
  std::unordered_map<const TensorImpl*, Tensor> copies;  // a tied tensor is copied once
  for (auto& [name, x] : state) {
    Tensor& copy = copies[&x.impl()];
    if (!copy.defined()) copy = snapshot_of(x);
    x = copy;
  }
  return state;
}

LoadResult Module::load_state_dict(const TensorMap& state, const LoadOptions& options) {
  const Op op("load_state_dict");
  std::vector<OfferedWeight> offers;
  for (const auto& entry : state) {
    auto read = [&entry](const Tensor& /*destination*/) {
      check(entry.second.defined(), "expected a tensor for '{}', but got an undefined one", entry.first);
      return entry.second;
    };
    offers.push_back({entry.first, [read] { return read({}).shape(); }, read});
  }
  return load_weights(stored_model(*this), offers, {}, options);
}

void Module::to(DType dtype) {
  const Op op("Module::to");
  check(is_floating_point(dtype), "expected float32 or float64, but got {}", dtype);
  convert_tensors(*this, [&](const Tensor& x) {
    return is_floating_point(x.dtype()) ? converted(x, dtype, x.device()) : x;
  });
}

void Module::to(Device device) {
  const Op op("Module::to");
  convert_tensors(*this, [&](const Tensor& x) { return converted(x, x.dtype(), device); });
}

void Module::requires_grad_(bool required) {
  const Op op("Module::requires_grad_");
  for (const auto& [name, parameter] : distinct_tensors(*this, is_parameter)) {
    check(parameter.is_leaf(), "expected '{}' to be a leaf, but it is the result of an op", name);
    if (required) check_floating(parameter, name.c_str());
  }
  auto set_module = [required](Module& module, const std::string& /*prefix*/) {
    module.state_.is_frozen = !required;
  };
  auto set_parameter = [required](const Module& /*owner*/, const std::string& /*prefix*/,
                                  const Entry& entry) {
    if (entry.kind != Kind::parameter) return;
    entry.tensor.requires_grad_(required);
    if (!required) entry.tensor.set_grad({});
  };
  walk(*this, set_module, set_parameter);
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

}  // namespace weft::nn

namespace weft::detail {

StoredModel stored_model(const nn::Module& module) {
  StoredModel model;
  auto add_settings = [&](const nn::Module& owner, const std::string& prefix) {
    check(!owner.is_moved_from(), "expected a model with its weights, but {} was moved from",
          prefix.empty() ? "it" : "'" + prefix.substr(0, prefix.size() - 1) + "'");
    Metadata settings;
    nn::Members::of(owner, &settings);
    for (auto& [name, value] : settings) model.settings[prefix + name] = std::move(value);
  };
  auto add_tensor = [&](const nn::Module& /*owner*/, const std::string& prefix, const nn::Entry& entry) {
    if (entry.kind == nn::Kind::transient_buffer) return;
    const std::string name = prefix + entry.name;
    check(model.tensors.emplace(name, entry.tensor).second,
          "expected distinct names from members(), but '{}' is repeated", name);
    if (entry.kind == nn::Kind::parameter) model.parameters.insert(name);
    if (entry.kind == nn::Kind::optional_buffer) model.optional.insert(name);
  };
  nn::walk(module, add_settings, add_tensor);
  return model;
}

void remember_shapes(nn::Module& layer) {
  for (const auto& [name, kind, child, x] : nn::Members::of(layer)) {
    if (kind != nn::Kind::parameter) continue;
    layer.state_.first_shapes[name] = x.shape();
    record_of(x).layer = this_thread.op->name();
  }
}

std::string faulty_weights(const nn::Module& layer, const std::string& prefix) {
  const std::map<std::string, Shape>& first_shapes = layer.module_state().first_shapes;
  std::string text;
  for (const auto& [name, kind, child, x] : nn::Members::of(layer)) {
    if (kind == nn::Kind::child) {
      text += faulty_weights(*child, prefix + name + ".");
    } else if (is_unfilled(x)) {
      text += fmt::format("\n  '{}{}' was never filled", prefix, name);
    } else if (const auto first = first_shapes.find(name);
               first != first_shapes.end() && first->second != x.shape()) {
      text += fmt::format("\n  '{}{}' was made with shape {}, but was assigned a tensor of shape {}", prefix,
                          name, first->second, x.shape());
    }
  }
  return text;
}

}  // namespace weft::detail

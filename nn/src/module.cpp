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

// One pass through a tree of modules. The program knows of the weights that it meets, so it is no slip if no
// optimizer holds them.
class Walk {
 public:
  void meet(const Entry& entry) const {
    if (entry.kind == Kind::parameter && entry.tensor.impl().record)
      entry.tensor.impl().record->walk = number_;
  }

 private:
  static inline std::atomic<std::uint64_t> count = 0;
  std::uint64_t number_ = ++count;
};

// Calls `use(owner, entry)` for every tensor of a tree, under each of its full names. As in PyTorch, a
// module's own come before its children's.
template <class Use>
void for_each_tensor(const Module& module, const Use& use, const std::string& prefix = "", Walk walk = {}) {
  const std::vector<Entry> entries = Members::of(module);
  for (const Entry& entry : entries) {
    if (entry.kind == Kind::child) continue;
    use(module, Entry{prefix + entry.name, entry.kind, nullptr, entry.tensor});
    walk.meet(entry);
  }
  for (const Entry& entry : entries) {
    if (entry.kind == Kind::child) for_each_tensor(*entry.child, use, prefix + entry.name + ".", walk);
  }
}

// Those that `is_wanted(owner, entry)`, each once.
template <class Filter>
NamedTensors distinct_tensors(const Module& module, const Filter& is_wanted) {
  NamedTensors result;
  std::unordered_set<const TensorImpl*> seen;
  for_each_tensor(module, [&](const Module& owner, Entry entry) {
    if (is_wanted(owner, entry) && seen.insert(&entry.tensor.impl()).second) {
      result.emplace_back(std::move(entry.name), entry.tensor);
    }
  });
  return result;
}

bool is_parameter(const Module& /*owner*/, const Entry& entry) { return entry.kind == Kind::parameter; }

// A weight that was assigned plain values takes after its module.
void adopt(const Module& owner, const Tensor& parameter) {
  const bool is_plain = !parameter.requires_grad() && !is_frozen(parameter);
  if (is_plain && is_floating_point(parameter.dtype()))
    parameter.requires_grad_(!owner.module_state().is_frozen);
}

// A weight without values gives another such.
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
    if (!values.is_same(x))
      replacements.push_back({x, values, x.grad().defined() ? convert(x.grad()) : Tensor()});
  }
  for (const auto& [leaf, values, gradient] : replacements) {
    rebind(leaf, values);
    if (gradient.defined()) substitute_gradient(leaf, gradient);
  }
}

void collect_stored(const Module& module, const std::string& prefix, StoredModel& model, Walk walk = {}) {
  check(!module.is_moved_from(), "expected a model with its weights, but {} was moved from",
        prefix.empty() ? "it" : "'" + prefix.substr(0, prefix.size() - 1) + "'");
  Metadata settings;
  for (const Entry& entry : Members::of(module, &settings)) {
    const std::string name = prefix + entry.name;
    if (entry.kind == Kind::child) collect_stored(*entry.child, name + ".", model, walk);
    if (entry.kind == Kind::child || entry.kind == Kind::transient_buffer) continue;
    check(model.tensors.emplace(name, entry.tensor).second,
          "expected distinct names from members(), but '{}' is repeated", name);
    if (entry.kind == Kind::parameter) model.parameters.insert(name);
    if (entry.kind == Kind::optional_buffer) model.optional.insert(name);
    walk.meet(entry);
  }
  for (auto& [name, value] : settings) model.settings[prefix + name] = std::move(value);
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
  change_states([mode](ModuleState& state) { state.mode = mode; });
  for_each_tensor(*this, [](const Module&, const Entry&) {});  // the walk marks them as known
}

void Module::change_states(const std::function<void(ModuleState&)>& change) {
  change(state_);
  for (const Entry& entry : Members::of(*this)) {
    if (entry.kind == Kind::child) entry.child->change_states(change);
  }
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
  const NamedTensors all = named_parameters();
  for (const auto& [name, parameter] : all) {
    check(parameter.is_leaf(), "expected '{}' to be a leaf, but it is the result of an op", name);
    if (required) check_floating(parameter, name.c_str());
  }
  for (const auto& [name, parameter] : all) {
    parameter.requires_grad_(required);
    if (!required) parameter.set_grad({});
  }
  change_states([required](ModuleState& state) { state.is_frozen = !required; });
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

}  // namespace weft::nn

namespace weft::detail {

StoredModel stored_model(const nn::Module& module) {
  StoredModel model;
  nn::collect_stored(module, "", model);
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

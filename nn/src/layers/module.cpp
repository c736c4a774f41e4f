#include <weft/autograd.hpp>
#include <weft/elementwise.hpp>
#include <weft/nn/module.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"
#include "nn/src/files/loading.hpp"

#include <algorithm>
#include <unordered_set>

namespace weft::nn {

using namespace detail;

namespace {

using Entry = Members::Entry;
using Kind = Members::Kind;

// Every tensor of a tree under each of its full names. As in PyTorch, a module's own come before its
// children's.
void collect(const Module& module, const std::string& prefix, std::vector<Entry>& tensors) {
  const std::vector<Entry> entries = Members::of(module);
  for (const Entry& entry : entries) {
    if (entry.kind != Kind::child)
      tensors.push_back({prefix + entry.name, entry.kind, nullptr, entry.tensor});
  }
  for (const Entry& entry : entries) {
    if (entry.kind == Kind::child) collect(*entry.child, prefix + entry.name + ".", tensors);
  }
}

std::vector<Entry> tensors_of(const Module& module) {
  std::vector<Entry> tensors;
  collect(module, "", tensors);
  return tensors;
}

NamedTensors distinct_tensors(const Module& module, std::initializer_list<Kind> kinds) {
  NamedTensors result;
  std::unordered_set<const TensorImpl*> seen;
  for (Entry& entry : tensors_of(module)) {
    if (std::ranges::count(kinds, entry.kind) > 0 && seen.insert(&entry.tensor.impl()).second) {
      result.emplace_back(std::move(entry.name), entry.tensor);
    }
  }
  return result;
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
  for (const auto& [name, x] :
       distinct_tensors(module, {Kind::parameter, Kind::buffer, Kind::transient_buffer})) {
    check(x.is_leaf(), "expected '{}' to be a leaf, but it is the result of an op", name);
    const Tensor values = convert(x);
    if (!values.is_same(x))
      replacements.push_back({x, values, x.grad().defined() ? convert(x.grad()) : Tensor()});
  }
  for (const auto& [leaf, values, gradient] : replacements) {
    rebind(leaf, values);
    leaf.set_grad(gradient);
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
  const Kind kind = options.persistent ? Kind::buffer : Kind::transient_buffer;
  if (tensor.defined()) entries_.push_back({std::move(name), kind, nullptr, tensor});
}

std::vector<Entry> Members::of(const Module& module) {
  // `members` only names things, so one override serves readers and writers alike.
  Members visit;
  const_cast<Module&>(module).members(visit);
  return std::move(visit.entries_);
}

void Module::train(bool training) {
  training_ = training;
  for (const Entry& entry : Members::of(*this)) {
    if (entry.kind == Kind::child) entry.child->train(training);
  }
}

NamedTensors Module::named_parameters() const { return distinct_tensors(*this, {Kind::parameter}); }

NamedTensors Module::named_buffers() const {
  return distinct_tensors(*this, {Kind::buffer, Kind::transient_buffer});
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> result;
  for (const auto& [name, parameter] : named_parameters()) result.push_back(parameter);
  return result;
}

std::int64_t Module::parameter_count() const {
  std::int64_t count = 0;
  for (const Tensor& parameter : parameters()) count += parameter.numel();
  return count;
}

TensorMap Module::state_dict() const {
  const Op op("state_dict");
  TensorMap state = saved_tensors(*this);
  for (auto& [name, x] : state) x = x.detach();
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
  return load_weights(saved_tensors(*this), offers, options);
}

void Module::to(DType dtype) {
  const Op op("Module::to");
  check(is_floating_point(dtype), "expected float32 or float64, but got {}", dtype);
  convert_tensors(*this,
                  [&](const Tensor& x) { return is_floating_point(x.dtype()) ? weft::to(x, dtype) : x; });
}

void Module::to(Device device) {
  const Op op("Module::to");
  convert_tensors(*this, [&](const Tensor& x) { return weft::to(x, device); });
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
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

}  // namespace weft::nn

namespace weft::detail {

TensorMap saved_tensors(const nn::Module& module) {
  TensorMap result;
  for (const nn::Entry& entry : nn::tensors_of(module)) {
    if (entry.kind == nn::Kind::transient_buffer) continue;
    check(result.emplace(entry.name, entry.tensor).second,
          "expected distinct names from members(), but '{}' is repeated", entry.name);
  }
  return result;
}

void remember_shapes(nn::Module& layer) {
  for (const auto& [name, kind, child, x] : nn::Members::of(layer)) {
    if (kind == nn::Kind::parameter) layer.first_shapes_[name] = x.shape();
  }
}

std::string changed_shapes(const nn::Module& layer, const std::string& prefix) {
  std::string text;
  for (const auto& [name, kind, child, x] : nn::Members::of(layer)) {
    if (kind == nn::Kind::child) {
      text += changed_shapes(*child, prefix + name + ".");
    } else if (const auto first = layer.first_shapes_.find(name);
               first != layer.first_shapes_.end() && first->second != x.shape()) {
      text += fmt::format("\n  '{}{}' was made with shape {}, but was assigned a tensor of shape {}", prefix,
                          name, first->second, x.shape());
    }
  }
  return text;
}

}  // namespace weft::detail

#include <weft/checks.hpp>
#include <weft/nn/layers.hpp>

#include <typeinfo>

namespace weft::nn {

using namespace checks;

namespace {

// Null for any function but Weft's own activations.
const char* activation_name(void (*address)()) {
  auto is = [address](auto* function) { return address == reinterpret_cast<void (*)()>(function); };
  using Plain = Tensor (*)(const Tensor&);
  if (is(relu)) return "relu";
  if (is(gelu)) return "gelu";
  if (is(silu)) return "silu";
  if (is(elu)) return "elu";
  if (is(leaky_relu)) return "leaky_relu";
  if (is(softplus)) return "softplus";
  if (is(sigmoid)) return "sigmoid";
  return is(Plain{tanh}) ? "tanh" : nullptr;
}

}  // namespace

Sequential::Sequential(std::initializer_list<Stage> stages) {
  // Braces around one Sequential move it, as they would without this constructor.
  Module* only = stages.size() == 1 ? stages.begin()->owned.get() : nullptr;
  if (only != nullptr && typeid(*only) == typeid(Sequential)) {
    *this = std::move(static_cast<Sequential&>(*only));
  } else {
    for (const Stage& stage : stages) append(stage);
  }
}

void Sequential::append(Stage stage) {
  const Op op("Sequential");
  check(static_cast<bool>(stage.dense), "expected a function, but got an empty one");
  stages_.push_back(std::move(stage));
}

void Sequential::members(Members& visit) {
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    if (stages_[i].owned) visit(std::to_string(i), *stages_[i].owned);
    if (const char* name = activation_name(stages_[i].address)) visit.setting(std::to_string(i), name);
  }
}

// The calls open no `Op`, so that an error names the layer that refused.
Tensor Sequential::operator()(const Tensor& x) const {
  Tensor result = x;
  for (const Stage& stage : stages_) result = stage.dense(result);
  return result;
}

PackedSequence Sequential::operator()(const PackedSequence& x) const {
  PackedSequence result = x;
  for (const Stage& stage : stages_) {
    if (stage.owned && !stage.packed) {
      const Op op("Sequential");
      refuse("expected modules that take a PackedSequence, but module {} does not", &stage - stages_.data());
    }
    result = stage.owned ? stage.packed(result) : result.with_data(stage.dense(result.data()));
  }
  return result;
}

Module* Sequential::module_at(std::int64_t position) {
  const Op op("Sequential::at");
  check(position >= -size() && position < size(), "expected a position among {} layers, but got {}", size(),
        position);
  return stages_[position < 0 ? position + size() : position].owned.get();
}

void Sequential::refuse_type(std::int64_t position) {
  const Op op("Sequential::at");
  refuse("expected a module of the given type at position {}, but there is something else", position);
}

}  // namespace weft::nn

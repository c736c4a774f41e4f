#include <weft/tensor.hpp>

#include "engine/src/graph/node.hpp"

namespace weft {

using namespace detail;

namespace {

std::int64_t existing_dim(const Tensor& x, std::int64_t dim, const char* function) {
  if (dim >= 0 && dim < x.impl(function).view.shape.size()) return dim;
  const Op op(function);
  check(x.dim() > 0, "expected a tensor with dimensions, but got dim {} of a 0-d one", dim);
  return wrap_dim(dim, x.dim());
}

Node& node_of(const Tensor& x) {
  check(x.requires_grad(), "expected a tensor that requires a gradient, but it does not");
  return *x.impl().node;
}

std::int64_t checked_integer(IntegerRange range, std::int64_t value) {
  check(value >= range.lowest && value <= range.highest,
        "expected values from {} to {} for this type, but got {}", range.lowest, range.highest, value);
  return value;
}

// Drops the fraction, as a cast does.
std::int64_t checked_integer(IntegerRange range, double value) {
  check(value >= -0x1p63 && value < 0x1p63, "expected values from {} to {} for this type, but got {}",
        range.lowest, range.highest, value);
  return checked_integer(range, static_cast<std::int64_t>(value));
}

}  // namespace

void Tensor::refuse_undefined(const char* caller) {
  std::optional<Op> op;
  if (caller != nullptr) op.emplace(caller);
  refuse("expected a tensor, but got an undefined one");
}

std::int64_t Tensor::size(std::int64_t dim) const {
  dim = existing_dim(*this, dim, "size");
  return shape()[dim];
}

std::int64_t Tensor::stride(std::int64_t dim) const {
  dim = existing_dim(*this, dim, "stride");
  return strides()[dim];
}

Scalar Tensor::only_element() const {
  const Op op("item");
  check(numel() == 1, "expected one element, but got shape {}", shape());
  return with_type(dtype(), [this](auto value) {
    impl().backend->download(&value, impl().view.data, sizeof value);
    return Scalar(value);
  });
}

std::int64_t Tensor::only_integer(IntegerRange range) const {
  const Scalar value = only_element();
  const Op op("item");
  return is_floating_point(value.dtype()) ? checked_integer(range, value.to<double>())
                                          : checked_integer(range, value.to<std::int64_t>());
}

void Tensor::read_integers(std::int64_t* destination, IntegerRange range) const {
  if (is_floating_point(dtype())) {
    const std::vector<double> reals = to_vector<double>();
    const Op op("to_vector");
    for (const double value : reals) *destination++ = checked_integer(range, value);
    return;
  }
  read(destination, DType::int64);
  if (range.lowest == INT64_MIN) return;
  const Op op("to_vector");
  for (const std::int64_t value : std::span(destination, numel())) checked_integer(range, value);
}

void Tensor::read(void* destination, DType dtype) const {
  const Op op("to_vector");
  const Tensor values = dtype == this->dtype() ? compact(*this) : unrecorded_copy(*this, dtype);
  impl().backend->download(destination, data_of(values), numel() * element_size(dtype));
}

const void* Tensor::address(DType dtype) const {
  const Op op("data");
  end_any_trace();
  check(dtype == this->dtype(), "expected the element type of {}, but got that of {}", this->dtype(), dtype);
  return impl().view.data;
}

void* Tensor::address_to_write(DType dtype) const {
  const Op op("mutable_data");
  address(dtype);
  mark_changed(*this);
  return impl().view.data;
}

Tensor Tensor::requires_grad_(bool required) const {
  const Op op("requires_grad_");
  if (required == requires_grad()) return *this;
  check(is_leaf(), "expected a leaf, but got the result of an op; use detach() on it");
  Ref<Node>& node = impl().node;
  if (required) {
    check_floating(*this, "a tensor that requires a gradient");
    node = std::exchange(impl().frozen_node, {});
    if (!node) {
      node = Ref<Node>::make("leaf", *this);
      node->time = ++this_thread.clock;
    }
    node->keeper = &impl();
  } else {
    node->keeper = nullptr;
    impl().frozen_node = std::exchange(node, {});
  }
  return *this;
}

bool Tensor::is_leaf() const { return !impl("is_leaf").node || impl().node->is_leaf(); }

void Tensor::set_grad(const Tensor& gradient) const {
  const Op op("set_grad");
  if (gradient.defined()) {
    check(!is_same(gradient), "expected another tensor as the gradient, but got the tensor itself");
    check_shape(gradient, shape(), "a gradient");
    check_like(gradient, *this, "a gradient");
  }
  impl().grad = gradient.impl_;
}

Tensor Tensor::detach() const {
  const TensorImpl& base = impl("detach");
  return Tensor(Ref<TensorImpl>::make(*base.backend, base.storage, base.view));
}

void Tensor::retain_grad() const {
  const Op op("retain_grad");
  end_any_trace();
  Node& node = node_of(*this);
  if (!node.is_leaf()) node.keeper = &impl();
}

HookHandle Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  const Op op("register_hook");
  end_any_trace();
  Node& node = node_of(*this);
  if (!node.hooks) node.hooks = std::make_unique<Hooks>();
  HookHandle handle;
  handle.node_ = impl().node;
  handle.number_ = node.hooks->next_number++;
  node.hooks->by_number.emplace(handle.number_, std::move(hook));
  return handle;
}

void HookHandle::remove() {
  if (node_) node_->hooks->by_number.erase(number_);
  node_ = {};
}

}  // namespace weft

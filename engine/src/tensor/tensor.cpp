#include <weft/stamp.hpp>
#include <weft/tensor.hpp>

#include "engine/src/graph/leaf.hpp"
#include "engine/src/memory/storage.hpp"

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

std::int64_t Tensor::size(StrictInt dim) const {
  dim = existing_dim(*this, dim, "size");
  return shape()[dim];
}

std::int64_t Tensor::stride(StrictInt dim) const {
  dim = existing_dim(*this, dim, "stride");
  return strides()[dim];
}

Scalar Tensor::only_element() const {
  const Op op("item");
  check(numel() == 1, "expected one element, but got shape {}", shape());
  return with_type(dtype(), [this](auto value) {
    backend_of(*this).download(&value, data_of(*this), sizeof value);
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
  backend_of(*this).download(destination, data_of(values), numel() * element_size(dtype));
}

void* Tensor::address(DType dtype, Access access) const {
  const bool writes = access == Access::write || access == Access::write_strided;
  const char* name = writes ? "mutable_data" : "data";
  const Op op(name);
  end_any_trace("looks at a tensor's values");
  check(dtype == this->dtype(), "expected the element type of {}, but got that of {}", this->dtype(), dtype);
  check(
      is_contiguous() || access == Access::read_strided || access == Access::write_strided,
      "expected a contiguous tensor, but got shape {} with strides {}; keep contiguous(x) in a variable, or "
      "use {} and step by strides()",
      shape(), strides(), writes ? "mutable_strided_data" : "strided_data");
  return writes ? view_to_overwrite(*this).data : data_of(*this);
}

Tensor Tensor::requires_grad_(bool required) const {
  const Op op("requires_grad_");
  if (required && requires_grad()) return *this;
  check(is_leaf(), "expected a leaf, but got the result of an op; use detach() on it");
  if (required) check_floating(*this, "a tensor that requires a gradient");
  LeafRecord& record = record_of(*this);
  record.is_frozen = !required;
  Ref<Node>& node = impl().node;
  if (required) {
    node = std::exchange(record.frozen_node, {});
    if (!node) {
      node = Ref<Node>::make("leaf", *this);
      node->time = ++this_thread.clock;
    }
    node->grad_owner = &impl();
  } else if (node) {
    node->grad_owner = nullptr;
    record.frozen_node = std::exchange(node, {});
  }
  return *this;
}

bool Tensor::is_leaf() const { return !impl("is_leaf").node || impl().node->is_leaf(); }

Tensor Tensor::grad() const {
  const TensorImpl& own = impl("grad");
  if (own.grad) mark_watched(*this);
  return Tensor(own.grad);
}

void Tensor::set_grad(const Tensor& gradient) const {
  const Op op("set_grad");
  if (gradient.defined()) {
    check(!is_same(gradient), "expected another tensor as the gradient, but got the tensor itself");
    check_shape(gradient, shape(), "a gradient");
    check_like(gradient, *this, "a gradient");
  }
  impl().grad = gradient.impl_;
  if (impl().record) impl().record->start_new_gradient();
}

// The temporary is released at once. The result is then alone with its elements, so `check_not_lost` can
// refuse a write such as `x[mask].detach() = 0`.
Tensor Tensor::detach() && {
  const Tensor whole = std::move(*this);
  return whole.detach();
}

Tensor Tensor::detach() const& {
  const TensorImpl& base = impl("detach");
  return Tensor(Ref<TensorImpl>::make(*base.backend, base.storage, base.view));
}

void Tensor::retain_grad() const {
  const Op op("retain_grad");
  end_any_trace("asks for a gradient of each step");
  Node& node = node_of(*this);
  if (!node.is_leaf()) node.grad_owner = &impl();
}

HookHandle Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  const Op op("register_hook");
  end_any_trace("asks for a gradient of each step");
  Node& node = node_of(*this);
  mark_watched(*this);
  if (!node.hooks) node.hooks = std::make_unique<Hooks>();
  HookHandle handle;
  handle.node_ = impl().node;
  handle.number_ = node.hooks->next_number++;
  node.hooks->by_number.emplace(handle.number_, std::move(hook));
  return handle;
}

const Tensor& WriteTarget::checked() const {
  if (is_temporary_) check_not_lost(*tensor_);
  return *tensor_;
}

void HookHandle::remove() {
  if (node_) node_->hooks->by_number.erase(number_);
  node_ = {};
}

Stamp::Stamp(const Tensor& x) : elements_(x.detach()), version_(x.impl().storage->version()) {}

bool Stamp::matches(const Tensor& x) const {
  const detail::Storage* storage = x.impl().storage.get();
  const bool is_same_view = storage == elements_.impl().storage.get() &&
                            detail::data_of(x) == detail::data_of(elements_) &&
                            x.shape() == elements_.shape() && x.strides() == elements_.strides();
  return is_same_view && !storage->is_borrowed() && storage->version() == version_;
}

}  // namespace weft

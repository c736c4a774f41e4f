#include "ops/src/gradcheck/sandbox.hpp"

#include "engine/src/graph/leaf.hpp"

#include <algorithm>

namespace weft::detail::gradient_check {

namespace {

// A copy with x's strides, gaps and overlaps, as a derivative may be right for some strides only.
Tensor widened_copy(const Tensor& x) {
  const DType dtype = is_floating_point(x.dtype()) ? DType::float64 : x.dtype();
  if (x.is_contiguous()) return unrecorded_copy(x, dtype);
  std::int64_t span = 1;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) span += (x.size(dim) - 1) * x.stride(dim);
  return alias(unrecorded_copy(alias(x, {span}, {1}), dtype), x.shape(), x.strides());
}

}  // namespace

StandIn::StandIn(std::string name, const Tensor& handle)
    : name_(std::move(name)),
      handle_(handle),
      original_(handle.detach()),
      original_grad_(handle.impl().grad),
      was_watched_(handle.impl().record && handle.impl().record->is_watched),
      settled_(original_) {
  reset();
}

void StandIn::settle_at(const Values& values) {
  settled_ = with_original_strides(values);
  shown_ = {};
}

void StandIn::settle_at_original() {
  settled_ = original_;
  shown_ = {};
}

void StandIn::reset() {
  if (!shown_.defined() || shown_.impl().storage->version() != shown_version_) {
    shown_ = widened_copy(settled_);
    shown_version_ = shown_.impl().storage->version();
  }
  point_handle_at(shown_);
  handle_.impl().grad = {};
}

void StandIn::follow(const Tensor& handle) {
  leave();
  handle_ = handle;
  handle_.impl().node = {};
}

// Elements that overlap cannot move alone, so those are made contiguous.
Tensor StandIn::with_original_strides(const Values& values) const {
  Tensor dense = uploaded(values.data(), original_.shape(), DType::float64, original_.device());
  if (original_.is_contiguous() || overlaps_itself(original_)) return dense;
  Tensor strided = widened_copy(original_);
  backend_of(strided).copy(view_of(strided), view_of(dense));
  return strided;
}

void StandIn::point_handle_at(const Tensor& values) const {
  TensorImpl& impl = handle_.impl();
  impl.view = values.impl().view;
  impl.backend = values.impl().backend;
  impl.storage = values.impl().storage;
  if (impl.node) impl.node->dtype = values.dtype();
}

void StandIn::leave() {
  point_handle_at(original_);
  handle_.impl().grad = original_grad_;
  if (const Ref<LeafRecord>& record = handle_.impl().record) record->is_watched = was_watched_;
}

Sandbox::Sandbox(std::function<GradcheckTask::NamedHandles()> buffers) : buffers_(std::move(buffers)) {}

Sandbox::~Sandbox() { follow_reassigned_buffers(); }

StandIn* Sandbox::add(std::string name, const Tensor& handle) {
  auto stands_in_for_it = [&](const StandIn& other) { return other.handle().is_same(handle); };
  if (!handle.defined() || std::ranges::any_of(stand_ins_, stands_in_for_it)) return nullptr;
  if (handle.dtype() == DType::float32) {
    has_widened_ = true;
    this_thread.default_real_dtype = DType::float64;
  }
  return &stand_ins_.emplace_back(std::move(name), handle);
}

void Sandbox::reset() {
  follow_reassigned_buffers();
  for (StandIn& stand_in : stand_ins_) stand_in.reset();
  set_rng_state(random_state_);
}

// A model that says `average = 0.9 * average + ...` now holds another handle, which must be set back too.
void Sandbox::follow_reassigned_buffers() {
  if (!buffers_) return;
  for (const auto& [name, buffer] : buffers_()) {
    // Only the model and this list may hold it, or another's tensor would be overwritten.
    if (buffer.impl().count() != 2) continue;
    const auto stand_in = std::ranges::find(stand_ins_, name, &StandIn::name);
    if (stand_in != stand_ins_.end()) stand_in->follow(buffer);
  }
}

}  // namespace weft::detail::gradient_check

// Memory, and the unrecorded ways to make a tensor over it.
#pragma once

#include <weft/tensor.hpp>

#include "engine/src/tensor/tracer.hpp"

#include <algorithm>

namespace weft::detail {

enum class Permission : bool { read_only, writable };

class Storage final : public Counted {
 public:
  Storage(Backend& backend, std::size_t bytes) : owner_(&backend), block_(routed(backend).allocate(bytes)) {}
  Storage(void* borrowed, Permission permission) : block_{.data = borrowed}, permission_(permission) {}
  ~Storage() override {
    if (owner_ != nullptr) routed(*owner_).release(block_);
  }

  void* data() const { return block_.data; }
  bool is_borrowed() const { return owner_ == nullptr; }
  bool is_read_only() const { return permission_ == Permission::read_only; }
  void make_read_only() { permission_ = Permission::read_only; }

  // The number of tensors over this memory, without those that derivatives hold.
  long visible_tensors() const { return count() - saved_tensors_.load(std::memory_order_relaxed); }
  void count_saved(int change) { saved_tensors_.fetch_add(change, std::memory_order_relaxed); }

  // Counts writes in place, so that backward can tell that a saved tensor changed.
  std::uint64_t version() const { return version_; }
  void mark_changed(std::int64_t elements) {
    ++version_;
    if (unfilled_ > 0) unfilled_ = std::max<std::int64_t>(unfilled_ - elements, 0);
  }

  // The elements of a weight made under `SkipInit` that are still to be written. Until then none may be read.
  std::int64_t unfilled() const { return unfilled_; }
  void set_unfilled(std::int64_t elements) { unfilled_ = elements; }

  // For `rebind`. Both storages get new versions, so a graph that saved either one sees a change.
  void take_place_of(Storage& old) { version_ = std::max(version_, old.version_++) + 1; }

 private:
  Backend* owner_ = nullptr;
  Block block_;
  std::uint64_t version_ = 0;
  std::int64_t unfilled_ = 0;
  std::atomic<int> saved_tensors_ = 0;
  Permission permission_ = Permission::writable;
};

[[noreturn]] void refuse_unfilled(const Shape& shape);

// Every kernel gets at a tensor's elements through this.
inline const View& view_of(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  if (impl.storage->unfilled() > 0) refuse_unfilled(impl.view.shape);
  return impl.view;
}

// Where kernel calls go. `Device::backend` itself would bypass a tracer.
inline Backend& backend_of(Device device) { return routed(device.backend()); }
inline Backend& backend_of(const Tensor& x) { return routed(*x.impl().backend); }

// Whether x's kernel calls go to a tracer, so that x may hold no values.
inline bool is_traced(const Tensor& x) { return &backend_of(x) == current_tracer; }

// Null for an undefined tensor, which is how kernels take "none".
inline void* data_of(const Tensor& x) { return x.defined() ? view_of(x).data : nullptr; }

// Refuses a snapshot, or a tensor over a const buffer.
void check_writable(const Tensor& x);

// Every write into an existing tensor says so first, as it may be refused.
inline void mark_changed(const Tensor& x) {
  check_writable(x);
  x.impl().storage->mark_changed(x.numel());
}

// For a kernel that replaces x's elements without reading them.
inline const View& view_to_overwrite(const Tensor& x) {
  mark_changed(x);
  return x.impl().view;
}

// Refuses a write into a temporary that nothing else could see.
void check_not_lost(const Tensor& temporary);

// Whether nothing else can see these contiguous elements, so that they may be overwritten.
inline bool owns_its_elements(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  return impl.is_unique() && impl.storage->is_unique() && !impl.storage->is_borrowed() &&
         impl.view.contiguous;
}

// The same, and outside the graph.
inline bool is_exclusive(const Tensor& x) { return owns_its_elements(x) && !x.requires_grad(); }

// The number of elements. Refuses a negative or overflowing shape.
std::int64_t checked_numel(const Shape& shape);

Shape contiguous_strides(const Shape& shape);

// Contiguous and uninitialised.
Tensor allocate(const Shape& shape, DType dtype, Device device);
inline Tensor allocate_like(const Tensor& x, const Shape& shape) {
  return allocate(shape, x.dtype(), x.device());
}
inline Tensor allocate_like(const Tensor& x) { return allocate_like(x, x.shape()); }

Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device);

// A copy of contiguous host memory.
Tensor uploaded(const void* host, const Shape& shape, DType dtype, Device device);

// A view of contiguous memory that the caller keeps alive.
Tensor borrowed(void* data, const Shape& shape, DType dtype, Device device,
                Permission permission = Permission::writable);

// Another view of x's storage, starting `offset` elements after x's first.
Tensor alias(const Tensor& x, const Shape& shape, const Shape& strides, std::int64_t offset = 0);

// A contiguous copy.
Tensor unrecorded_copy(const Tensor& x, DType dtype);

// x itself where it is contiguous or undefined, and otherwise an unrecorded copy: what kernels read.
inline Tensor compact(const Tensor& x) {
  return !x.defined() || x.is_contiguous() ? x : unrecorded_copy(x, x.dtype());
}

// Whether two of x's elements may be one in memory, as in a broadcast.
bool overlaps_itself(const Tensor& x);

// Puts other values behind every handle of a leaf, as when a module moves to another dtype or device.
void rebind(const Tensor& leaf, const Tensor& values);

// A number as an input of an element-wise kernel.
class Immediate {
 public:
  Immediate(Scalar value, DType dtype);
  Immediate(const Immediate&) = delete;
  Immediate& operator=(const Immediate&) = delete;

  const View& view() const { return view_; }

 private:
  alignas(8) std::array<std::byte, 8> bytes_{};
  View view_;
};

}  // namespace weft::detail

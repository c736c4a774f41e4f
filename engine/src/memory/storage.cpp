#include "engine/src/memory/storage.hpp"

#include "engine/src/system/address_space.hpp"
#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <cmath>

namespace weft::detail {
namespace {

// Far more than any machine holds, and small enough that no size in bytes overflows. On 32 bits, small
// enough that a count of elements fits a `size_t`.
constexpr int numel_bits = has_small_address_space ? 31 : 56;
constexpr std::int64_t max_numel = std::int64_t{1} << numel_bits;

bool is_row_major(const Shape& shape, const Shape& strides) {
  std::int64_t expected = 1;
  for (std::int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    if (shape[dim] != 1 && strides[dim] != expected) return false;
    expected *= shape[dim];
  }
  return true;
}

void set_row_major(Shape& strides, const Shape& shape) {
  strides = shape;
  std::int64_t stride = 1;
  for (std::int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  }
}

Tensor tensor_over(Ref<Storage> storage, const Shape& shape, std::int64_t numel, DType dtype, Device device) {
  auto impl = Ref<TensorImpl>::make(device.backend(), std::move(storage));
  View& view = impl->view;
  view.data = impl->storage->data();
  view.numel = numel;
  view.dtype = dtype;
  view.shape = shape;
  set_row_major(view.strides, shape);
  return Tensor(std::move(impl));
}

}  // namespace

constinit thread_local Tracer* current_tracer = nullptr;

void check_writable(const Tensor& x) {
  check(
      !x.impl().storage->is_read_only(),
      "expected a tensor to write to, but got a view of a const buffer or of a state_dict() snapshot; clone "
      "it first, or for a model's own weights, use named_parameters()");
}

void check_not_lost(const Tensor& temporary) {
  const TensorImpl& impl = temporary.impl();
  check(!impl.is_unique() || impl.storage->visible_tensors() > 1 || impl.storage->is_borrowed(),
        "expected a view to write through, but got a temporary copy, so the write would be lost; to change "
        "some rows of x, write x[index] = values");
}

void refuse_unfilled(const Shape& shape) {
  refuse(
      "expected a weight with values, but one of shape {} was made under SkipInit and never filled; load it, "
      "or set it with a function of nn::init",
      shape);
}

std::int64_t checked_numel(const Shape& shape) {
  // Sizes beside a 0 count too, as strides are made from them.
  std::int64_t span = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    check(size >= 0, "expected a shape without negative sizes, but got {}", shape);
    empty = empty || size == 0;
    const bool overflows = __builtin_mul_overflow(span, std::max<std::int64_t>(size, 1), &span);
    check(!overflows && span <= max_numel, "expected at most 2^{} elements, but shape {} overflows that",
          numel_bits, shape);
  }
  return empty ? 0 : span;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides;
  set_row_major(strides, shape);
  return strides;
}

Tensor allocate(const Shape& shape, DType dtype, Device device) {
  const std::int64_t numel = checked_numel(shape);
  auto storage = Ref<Storage>::make(device.backend(), addressable_bytes(numel, element_size(dtype)));
  return tensor_over(std::move(storage), shape, numel, dtype, device);
}

Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device) {
  Tensor result = allocate(shape, dtype, device);
  backend_of(device).copy(view_of(result), Immediate(value, dtype).view());
  return result;
}

Tensor uploaded(const void* host, const Shape& shape, DType dtype, Device device) {
  Tensor result = allocate(shape, dtype, device);
  backend_of(device).upload(data_of(result), host, result.numel() * element_size(dtype));
  return result;
}

Tensor borrowed(void* data, const Shape& shape, DType dtype, Device device, Permission permission) {
  end_any_trace("borrows memory, which may be gone when the step returns");
  const std::int64_t numel = checked_numel(shape);
  return tensor_over(Ref<Storage>::make(data, permission), shape, numel, dtype, device);
}

Tensor alias(const Tensor& x, const Shape& shape, const Shape& strides, std::int64_t offset) {
  const std::int64_t numel = checked_numel(shape);
  const TensorImpl& base = x.impl();
  auto impl = Ref<TensorImpl>::make(*base.backend, base.storage);
  View& view = impl->view;
  view.data = base.view.as<std::byte>() + (numel == 0 ? 0 : offset * element_size(base.view.dtype));
  view.numel = numel;
  view.dtype = base.view.dtype;
  view.contiguous = numel == 0 || is_row_major(shape, strides);
  view.shape = shape;
  view.strides = strides;
  return Tensor(std::move(impl));
}

Tensor unrecorded_copy(const Tensor& x, DType dtype) {
  Tensor result = allocate(x.shape(), dtype, x.device());
  backend_of(x).copy(view_of(result), view_of(x));
  return result;
}

// Conservative: each stride must clear all that the smaller ones reach.
bool overlaps_itself(const Tensor& x) {
  if (x.is_contiguous()) return false;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    std::int64_t reach = 0;
    for (std::int64_t other = 0; other < x.dim(); ++other) {
      if (other != dim && x.stride(other) <= x.stride(dim)) reach += x.stride(other) * (x.size(other) - 1);
    }
    if (x.size(dim) > 1 && x.stride(dim) <= reach) return true;
  }
  return false;
}

Immediate::Immediate(Scalar value, DType dtype) {
  if (dtype == DType::int64 && is_floating_point(value.dtype())) {
    check(std::abs(value.to<double>()) < 0x1p63, "expected a value that int64 can hold, but got {}",
          value.to<double>());
  }
  with_type(dtype, [&]<class T>(T) { view_.data = new (bytes_.data()) T(value.to<T>()); });
  view_.dtype = dtype;
  view_.immediate = true;
}

}  // namespace weft::detail

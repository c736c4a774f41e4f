#pragma once

#include <weft/detail/ref.hpp>
#include <weft/dtype.hpp>
#include <weft/shape.hpp>

namespace weft::detail {

class Backend;
class LeafRecord;
class Node;
class Storage;

// All that a kernel sees of a tensor. Strides count elements. Those of a tensor that a user holds are never
// negative, but `flip` and `tril` hand negative ones to `copy` and `map`.
struct View {
  void* data = nullptr;
  std::int64_t numel = 1;
  DType dtype = DType::float32;
  bool contiguous = true;
  bool immediate = false;  // a single number in host memory, whatever the device
  Shape shape{};
  Shape strides{};

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// What a `Tensor` is a handle to.
struct TensorImpl final : Counted {
  TensorImpl(Backend& owner, Ref<Storage> memory) : backend(&owner), storage(std::move(memory)) {}
  TensorImpl(Backend& owner, Ref<Storage> memory, const View& geometry)
      : view(geometry), backend(&owner), storage(std::move(memory)) {}
  ~TensorImpl() override;

  View view;
  Backend* backend;
  Ref<Storage> storage;
  Ref<Node> node;          // set exactly when the tensor requires a gradient
  Ref<LeafRecord> record;  // of a leaf that has ever been trained or frozen
  Ref<TensorImpl> grad;
  bool is_saved = false;  // held by a derivative, where no user sees it
};

}  // namespace weft::detail

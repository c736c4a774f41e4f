#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace weft::detail {

// The base of tensors, storages and graph nodes: pooled, and counted by `Ref`.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

  static void* operator new(std::size_t bytes);  // NOLINT(misc-new-delete-overloads): the sized one matches
  static void operator delete(void* block, std::size_t bytes) noexcept;

  long count() const { return count_.load(std::memory_order_acquire); }
  bool is_unique() const { return count() == 1; }
  void retain();
  void release() noexcept;

 protected:
  virtual void destroy() noexcept { delete this; }

 private:
  std::atomic<long> count_{1};
};

// An intrusive shared pointer. It stores the base, so copying one needs no definition of T.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  template <class Derived = T, class... Arguments>
  static Ref make(Arguments&&... arguments) {
    return Ref(new Derived(std::forward<Arguments>(arguments)...));
  }

  static Ref share(T& object) {
    object.retain();
    return Ref(&object);
  }

  T* get() const { return static_cast<T*>(object_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit Ref(Counted* object) : object_(object) {}

  Counted* object_ = nullptr;
};

}  // namespace weft::detail

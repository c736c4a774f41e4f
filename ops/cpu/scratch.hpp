#pragma once

#include "engine/src/memory/pool.hpp"
#include "engine/src/system/address_space.hpp"

#include <cstdint>

namespace weft::detail::cpu {

// A kernel's uninitialised working memory, from the pool.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : block_(count > 0 ? pool::allocate(addressable_bytes(count, sizeof(T))) : Block{}) {}
  ~Scratch() {
    if (block_.data != nullptr) pool::release(block_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return static_cast<T*>(block_.data); }
  T& operator[](std::int64_t index) const { return data()[index]; }

 private:
  Block block_;
};

}  // namespace weft::detail::cpu

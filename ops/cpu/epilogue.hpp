// Work that follows a matrix product, done on each block of it while that block is still in cache.
#pragma once

#include <cstdint>

namespace weft::detail::cpu {

class Epilogue {
 public:
  // Gets each element of the product once. Blocks come in any order, perhaps on several threads at a time.
  virtual void finish(const void* corner, std::int64_t rows, std::int64_t columns) const = 0;

 protected:
  ~Epilogue() = default;
};

}  // namespace weft::detail::cpu

// Telling that a tensor is unchanged.
#pragma once

#include <weft/tensor.hpp>

#include <cstdint>

namespace weft {

/// Recognises a tensor without reading it, for code that keeps a result and must know that it still holds.
class Stamp {
 public:
  /// Keeps the tensor's elements alive, but not its graph.
  explicit Stamp(const Tensor& x);

  /// Whether `x` views the same elements in the same way, and nothing has written to their storage since. It
  /// is false for a borrowed buffer, which can change unseen.
  bool matches(const Tensor& x) const;

 private:
  Tensor elements_;
  std::uint64_t version_;
};

}  // namespace weft

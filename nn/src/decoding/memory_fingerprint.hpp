// What a cache keeps of a memory's tokens, to tell in later calls whether it is given the same ones.
#pragma once

#include <weft/nn/kv_cache.hpp>
#include <weft/stamp.hpp>

namespace weft::detail {

class MemoryFingerprint {
 public:
  explicit MemoryFingerprint(const nn::MemorySource& first);

  // The cache's sequence i now continues sequence `origins[i]` of this memory. Says whether `given` has been
  // reordered like that, or is still as it first came. Refuses any other.
  bool is_reordered(const nn::MemorySource& given, const std::vector<std::int64_t>& origins) const;

 private:
  bool is_untouched(const nn::MemorySource& given) const;

  SequenceLayout layout_;
  std::vector<Stamp> stamps_;
  Tensor checksums_;  // [tokens, tensors]; undefined for a memory that came as a bare layout
};

}  // namespace weft::detail

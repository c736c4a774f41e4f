#include "nn/src/decoding/memory_fingerprint.hpp"

#include <weft/autograd.hpp>
#include <weft/checks.hpp>
#include <weft/creation.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include <algorithm>
#include <numeric>

namespace weft::detail {

using namespace checks;

namespace {

// [tokens, tensors]: a weighted sum of each token's features. A copy would add half to the cache's size.
Tensor checksums_of(const nn::MemorySource& memory) {
  const NoGrad no_grad;
  std::vector<Tensor> columns;
  for (const Tensor& tensor : memory.tensors) {
    if (!columns.empty() && tensor.is_same(memory.tensors.front())) {
      columns.push_back(columns.front());
      continue;
    }
    const Tensor tokens = memory.real_tokens ? memory.real_tokens(tensor) : tensor;
    const Tensor rows = to(flatten(unsqueeze(tokens, 1), 1), DType::float32);
    const Tensor weights = sin(arange(rows.size(1), {.dtype = rows.dtype(), .device = rows.device()}) + 1);
    columns.push_back(matmul(rows, weights));
  }
  return columns.empty() ? Tensor() : stack(columns, 1);
}

// Up to rounding, so that a memory may be encoded anew in another batch.
bool checksums_agree(const Tensor& given, const Tensor& kept) {
  if (given.shape() != kept.shape()) return false;
  if (kept.numel() == 0) return true;
  const auto size = max(where(isfinite(kept), abs(kept), 0)).item<double>();
  return allclose(given, kept, {.rtol = 0, .atol = 1e-4 * size, .equal_nan = true});
}

}  // namespace

MemoryFingerprint::MemoryFingerprint(const nn::MemorySource& first)
    : layout_(first.layout),
      stamps_(first.tensors.begin(), first.tensors.end()),
      checksums_(checksums_of(first)) {}

bool MemoryFingerprint::is_untouched(const nn::MemorySource& given) const {
  return std::ranges::equal(stamps_, given.tensors, &Stamp::matches);
}

bool MemoryFingerprint::is_reordered(const nn::MemorySource& given,
                                     const std::vector<std::int64_t>& origins) const {
  const bool has_first_lengths = given.layout == layout_;
  const bool has_present_lengths = std::ranges::equal(given.layout.lengths(), origins, {}, {},
                                                      [&](std::int64_t b) { return layout_.lengths()[b]; });
  check(
      has_first_lengths || has_present_lengths,
      "expected the memory that the cache was filled from, but got one of other lengths; clear the cache for "
      "another memory");
  if (stamps_.empty() || given.tensors.empty()) return has_present_lengths;
  if (has_first_lengths && is_untouched(given)) {
    std::vector<std::int64_t> unmoved(layout_.size());
    std::iota(unmoved.begin(), unmoved.end(), 0);
    return origins == unmoved;
  }

  const Tensor checksums = checksums_of(given);
  if (has_present_lengths &&
      checksums_agree(checksums, select_sequences({checksums_, layout_}, origins).data())) {
    return true;
  }
  check(has_first_lengths && checksums_agree(checksums, checksums_),
        "expected the memory that the cache was filled from, but got one with other values; clear the cache "
        "for another memory");
  return false;
}

}  // namespace weft::detail

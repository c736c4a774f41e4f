// A program of its own, as it is skipped under AddressSanitizer.
#include <weft/attention.hpp>
#include <weft/reductions.hpp>

#include "tests/support/memory.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;

TEST_CASE("attention over 16,384 tokens needs memory linear in the length") {
  test::skip_without_pool();
  const test::PeakGrowth peak;
  const auto tokens = [] { return PackedSequence(randn({16384, 4, 32}, {.requires_grad = true}), {16384}); };
  const PackedSequence value = tokens();
  sum(scaled_dot_product_attention(tokens(), tokens(), value, {.is_causal = true}).data()).backward();

  // One head's scores alone would be 1,074 MB.
  CHECK(peak.megabytes() < 250);
  // Each query's weights add up to 1.
  CHECK(test::distance(sum(value.data().grad(), 0), full({4, 32}, 16384.0)) < 1e-3);
}

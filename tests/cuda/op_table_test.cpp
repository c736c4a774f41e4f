#include <weft/cuda.hpp>

#include "tests/ops/table/checks.hpp"
#include "tests/support/catch.hpp"

using namespace weft;

TEST_CASE("every row of the op table passes", "[table]") {
  for (const table::Row& row : table::all_rows()) CHECK(table::failures(row, cuda_device()) == "");
}

TEST_CASE("random graphs have the right first and second derivatives", "[table]") {
  for (std::uint32_t seed = 0; seed < 20; ++seed)
    CHECK(table::random_graph_failure(seed, cuda_device()) == "");
}

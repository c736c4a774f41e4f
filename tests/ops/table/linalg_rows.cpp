#include <weft/linalg.hpp>
#include <weft/matmul.hpp>
#include <weft/views.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

Tensor identity_for(const Call& c) { return eye(c[0].size(-1), c.options); }

// Far from singular, also where a check repeats one row. Its rows are upside down, so it needs pivoting.
Tensor regular(const Call& c) { return c[0] + 12 * flip(identity_for(c), 0); }

Tensor positive_definite(const Call& c) { return matmul(c[0], transpose(c[0], -2, -1)) + identity_for(c); }

}  // namespace

// From 8 rows on, the CPU calls LAPACK.
Rows linalg_rows() {
  const std::vector<Sample> matrices{
      {{real({1, 1})}}, {{real({2, 3, 3})}}, {{real({2, 9, 9})}}, {{real({0, 2, 2})}}, {{real({2, 0, 0})}}};
  const std::vector<Sample> systems{{{real({3, 3}), real({3, 2})}, {}, {1, 0, 0}},
                                    {{real({2, 1, 3, 3}), real({2, 2, 3})}, {}, {0, 1, 0}},
                                    {{real({2, 2}), real({3, 2, 1})}, {}, {1, 1, 1}},
                                    {{real({2, 8, 8}), real({3, 1, 8, 2})}, {}, {1, 1, 0}},
                                    {{real({9, 9}), real({2, 2, 9})}, {}, {0, 0, 0}},
                                    {{real({3, 3}), real({3, 0})}, {}, {1, 0, 1}},
                                    {{real({8, 8}, -0.3, 0.3), real({8, 1})}, {}, {1, 0, 1}}};
  const Input second_is_singular = listed({2, 2, 2}, {1, 0, 0, 1, 1, 2, 2, 4});
  const Refusal oblong{{{real({2, 3})}}, "square"};
  return {
      {"cholesky",
       [](const Call& c) {
         const Tensor a = positive_definite(c);
         return joined({linalg::cholesky(a), linalg::cholesky(a, {.upper = true})});
       },
       matrices},
      {"cholesky",
       [](const Call& c) { return linalg::cholesky(c[0]); },
       {{{listed({2, 2}, {4, 1, 1, 3})}}},
       Dtypes::floats,
       {oblong, {{{second_is_singular}}, "at [1]"}, {{{listed({2, 2}, {4, 0, 1, 3})}}, "symmetric"}}},
      {"solve", [](const Call& c) { return linalg::solve(regular(c), c[1], {.left = c.flag(0)}); }, systems},
      {"solve",
       [](const Call& c) { return linalg::solve(c[0], c[1]); },
       {{{listed({2, 2}, {0, 1, 2, 3}), real({2})}}, {{listed({1, 2, 2}, {0, 1, 2, 3}), real({1, 2})}}},
       Dtypes::floats,
       {{{{second_is_singular, real({2})}}, "at [1]"}, {{{real({2, 2}), real({3})}}, "[..., N, K]"}}},
      {"solve_triangular",
       [](const Call& c) {
         return linalg::solve_triangular(c[0] + 4 * identity_for(c), c[1],
                                         {.upper = c.flag(1), .left = c.flag(0), .unitriangular = c.flag(2)});
       },
       systems,
       Dtypes::floats,
       {{{{listed({1, 1}, {-4}), real({1, 1})}, {}, {1, 0, 0}}, "nonsingular"}}},
      {"inv", [](const Call& c) { return linalg::inv(regular(c)); }, matrices},
      {"slogdet",
       [](const Call& c) {
         const auto [sign, logabsdet] = linalg::slogdet(regular(c));
         return sign * logabsdet;
       },
       matrices},
  };
}

}  // namespace weft::table

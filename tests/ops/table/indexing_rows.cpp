// Indexing, triangles and diagonals.
#include <weft/indexing.hpp>
#include <weft/matrices.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// The number is the offset.
std::vector<Sample> diagonal_samples() {
  std::vector<Sample> samples;
  for (const Shape& shape : {Shape{4, 4}, Shape{3, 5}, Shape{5, 3}}) {
    for (const double offset : {0, 1, 2, -2}) samples.push_back({{real(shape)}, {0, 1}, {offset}});
  }
  const Input cube = real({3, 3, 3});
  samples.push_back({{cube}, {1, 2}, {1}});
  samples.push_back({{cube}, {0, 1}, {2}});
  samples.push_back({{cube}, {0, 1}, {-2}});
  samples.push_back({{real({2, 3})}, {1, 0}, {1}});
  samples.push_back({{real({2, 1})}, {0, 1}, {3}});
  samples.push_back({{real({2, 0})}, {0, 1}, {0}});
  return samples;
}

}  // namespace

Rows indexing_rows() {
  using enum Dtypes;
  const Input scalar = real({});
  const Input matrix = real({3, 4});
  const Input cube = real({2, 3, 4});
  const Input too_high = listed_indices({1, 1}, {7});
  const Input negative = listed_indices({1, 1}, {-1});
  // No place is written twice.
  const std::vector<Sample> writes{
      {{matrix, listed_indices({2, 4}, {0, 1, 2, 0, 2, 0, 1, 1}), real({2, 4})}, {0}},
      {{matrix, listed_indices({2, 2}, {3, 0, 1, 2}), real({3, 3})}, {1}},
      {{scalar, indices({}, 1), scalar}, {0}},
      {{matrix, indices({0}, 1), matrix}, {1}}};
  const std::vector<Refusal> bad_writes{{{{matrix, too_high, matrix}, {0}}, "7"},
                                        {{{matrix, negative, matrix}, {0}}, "-1"},
                                        {{{matrix, indices({2, 2}, 3), real({1, 2})}, {0}}, "the source"}};
  const std::vector<Sample> triangles{{{matrix}, {}, {0}},
                                      {{cube}, {}, {1}},
                                      {{matrix}, {}, {-1}},
                                      {{matrix}, {}, {9}},
                                      {{real({0, 2})}, {}, {0}}};
  const std::vector<Refusal> not_matrices{{{{real({3})}, {0, 0}, {0}}, "at least 2 dimensions"}};
  return {
      {"gather",
       [](const Call& c) { return gather(c[0], c.dims[0], c[1]); },
       {{{matrix, indices({5, 4}, 3)}, {0}},
        {{cube, indices({1, 2, 3}, 3)}, {1}},
        {{scalar, indices({2}, 1)}, {0}},
        {{real({3}), indices({}, 3)}, {0}},
        {{matrix, indices({0}, 1)}, {1}}},
       all,
       {{{{matrix, too_high}, {0}}, "7"},
        {{{matrix, negative}, {1}}, "-1"},
        {{{matrix, indices({4, 1}, 3)}, {1}}, "fits within"},
        {{{matrix, matrix}, {0}}, "int64"}}},
      {"scatter", [](const Call& c) { return scatter(c[0], c.dims[0], c[1], c[2]); }, writes, all,
       bad_writes},
      {"scatter",
       [](const Call& c) { return scatter(c[0], c.dims[0], c[1], 1); },
       {{{cube, indices({2, 2, 3}, 4)}, {2}}},
       all},
      {"scatter_add", [](const Call& c) { return scatter_add(c[0], c.dims[0], c[1], c[2]); }, writes, numbers,
       bad_writes},
      {"scatter_add",
       [](const Call& c) { return scatter_add(c[0], c.dims[0], c[1], c[2]); },
       {{{matrix, indices({6, 3}, 3), real({6, 3})}, {0}}},
       all},
      {"index_select",
       [](const Call& c) { return index_select(c[0], c.dims[0], c[1]); },
       {{{cube, indices({5}, 3)}, {1}},
        {{matrix, indices({}, 4)}, {1}},
        {{scalar, indices({1}, 1)}, {0}},
        {{matrix, indices({0}, 1)}, {0}}},
       all,
       {{{{matrix, listed_indices({2}, {0, 7})}, {0}}, "7"},
        {{{real({3, 0}), listed_indices({1}, {7})}, {0}}, "7"},
        {{{matrix, too_high}, {0}}, "vector"}}},
      {"index_add",
       [](const Call& c) { return index_add(c[0], c.dims[0], c[1], c[2], {.alpha = c.integer(0)}); },
       {{{matrix, indices({5}, 3), real({5, 4})}, {0}, {1}},
        {{cube, indices({2}, 4), real({2, 3, 2})}, {2}, {-2}},
        {{scalar, indices({1}, 1), scalar}, {0}, {1}}},
       numbers,
       {{{{matrix, indices({2}, 3), matrix}, {0}, {1}}, "[2, 4]"}}},
      {"nonzero",
       [](const Call& c) { return nonzero(c[0]); },
       {{{listed({2, 1, 3}, {0, 1, 0, 1, 0, 1})}}, {{scalar}}, {{listed({2}, {0, 0})}}, {{real({2, 0})}}},
       all},
      {"repeat_interleave",
       [](const Call& c) {
         return joined({repeat_interleave(c[0], c.integer(0), c.dims[0]), repeat_interleave(c[0], 2)});
       },
       {{{matrix}, {0}, {2}}, {{matrix}, {1}, {1}}, {{matrix}, {1}, {0}}},
       all,
       {{{{matrix}, {0}, {-1}}, "not negative"}}},
      {"repeat_interleave",
       [](const Call& c) { return repeat_interleave(c[0], c[1], c.dims[0]); },
       {{{matrix, listed_indices({3}, {2, 0, 1})}, {0}}, {{matrix, listed_indices({}, {2})}, {1}}},
       all,
       {{{{matrix, indices({2}, 3)}, {0}}, "one count or 3"}, {{{matrix, real({3})}, {0}}, "integers"}}},
      {"masked_select",
       [](const Call& c) { return masked_select(c[0], c[1]); },
       {{{matrix, mask({3, 4})}},
        {{real({4}), mask({3, 1})}},
        {{scalar, mask({})}},
        {{real({0}), mask({0})}}},
       all,
       {{{{matrix, matrix}}, "boolean"}}},
      {"embedding",
       [](const Call& c) { return embedding(c[0], c[1]); },
       {{{indices({2, 3}, 3), matrix}}, {{indices({}, 3), matrix}}, {{indices({0}, 3), matrix}}},
       floats,
       {{{{too_high, matrix}}, "7"}, {{{negative, matrix}}, "-1"}, {{{too_high, cube}}, "[V, D]"}}},
      // Finite differences would see a padding row that is looked up; tests/ops covers that.
      {"embedding",
       [](const Call& c) { return embedding(c[0], c[1], {.padding_idx = c.integer(0)}); },
       {{{indices({2, 3}, 2), matrix}, {}, {-1}}},
       floats,
       {{{{indices({2}, 2), matrix}, {}, {3}}, "padding_idx"}}},
      {"outer",
       [](const Call& c) { return outer(c[0], c[1]); },
       {{{real({3}), real({4})}}, {{real({0}), real({2})}}},
       all,
       {{{{matrix, matrix}}, "vectors"}}},
      {"tril", [](const Call& c) { return tril(c[0], c.integer(0)); }, triangles, all, not_matrices},
      {"triu", [](const Call& c) { return triu(c[0], c.integer(0)); }, triangles, all, not_matrices},
      {"trace",
       [](const Call& c) { return trace(c[0]); },
       {{{matrix}}, {{real({0, 0})}}},
       numbers,
       {{{{cube}}, "matrix"}}},
      {"diagonal",
       [](const Call& c) { return diagonal(c[0], {c.integer(0), c.dims[0], c.dims[1]}); },
       diagonal_samples(),
       all,
       {not_matrices[0], {{{matrix}, {0, -2}, {0}}, "repeated"}}},
      {.name = "diag_embed",
       .run = [](const Call& c) { return diag_embed(c[0], {c.integer(0), c.dims[0], c.dims[1]}); },
       .samples = diagonal_samples(),
       .dtypes = all,
       .refusals = {{{{matrix}, {2, -1}, {0}}, "repeated"}, {{{scalar}, {0, 1}, {0}}, "0-d"}},
       .adds_dim = true},
      {"diag",
       [](const Call& c) { return diag(c[0], c.integer(0)); },
       {{{real({3})}, {}, {0}}, {{real({2})}, {}, {-2}}, {{matrix}, {}, {1}}, {{matrix}, {}, {-5}}},
       all,
       {{{{cube}, {}, {0}}, "a vector or a matrix"}, {{{scalar}, {}, {0}}, "a vector or a matrix"}}},
  };
}

}  // namespace weft::table

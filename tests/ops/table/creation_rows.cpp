#include <weft/views.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

Tensor borrow_and_copy(const Call& c) {
  const Tensor owner = clone(c[0]);
  const Device device = owner.device();
  if (owner.dtype() == DType::float32) {
    return clone(borrow(owner.data<float>(), owner.shape(), device));
  }
  return clone(borrow(owner.mutable_data<double>(), owner.shape(), device));
}

}  // namespace

Rows creation_rows() {
  const std::vector<Sample> shapes{
      {.numbers = {}}, {.numbers = {5}}, {.numbers = {2, 3}}, {.numbers = {2, 0}}};
  const std::vector<Refusal> bad_shapes{{{.numbers = {2, -1}}, "negative"},
                                        {{.numbers = {1e10, 1e10}}, "overflows"}};
  const std::vector<Sample> models{
      {{constant(real({2, 3}))}}, {{constant(real({}))}}, {{constant(real({0}))}}};
  const Input weights = constant(positive({2, 5}));
  return {
      {"tensor", [](const Call& c) { return tensor({{1, 0, 3}, {4, 5, 6}}, c.options); }, {{}}, Dtypes::all},
      {"from_vector",
       [](const Call& c) { return from_vector(c.numbers, {2, 1}, c.options); },
       {{.numbers = {0, 3}}},
       Dtypes::all,
       {{{.numbers = {1, 2, 3}}, "expected 2 values"}}},
      {"borrow", borrow_and_copy, models},
      {"zeros", [](const Call& c) { return zeros(c.integers(), c.options); }, shapes, Dtypes::all,
       bad_shapes},
      {"ones", [](const Call& c) { return ones(c.integers(), c.options); }, shapes, Dtypes::all, bad_shapes},
      {"full", [](const Call& c) { return full(c.integers(), 3, c.options); }, shapes, Dtypes::all,
       bad_shapes},
      {"zeros_like", [](const Call& c) { return zeros_like(c[0]); }, models, Dtypes::all},
      {"ones_like", [](const Call& c) { return ones_like(c[0]); }, models, Dtypes::all},
      {"full_like", [](const Call& c) { return full_like(c[0], 2.5); }, models, Dtypes::all},
      {"arange",
       [](const Call& c) { return arange(c.number(0), c.number(1), c.number(2), c.options); },
       {{.numbers = {0, 1, 0.3}}, {.numbers = {5, -2, -2}}, {.numbers = {1, 1, 1}}},
       Dtypes::numbers,
       {{{.numbers = {0, 1, 0}}, "step"}, {{.numbers = {0, 1, -1}}, "step"}}},
      {"linspace",
       [](const Call& c) { return linspace(-1, 2, c.integer(0), c.options); },
       {{.numbers = {0}}, {.numbers = {1}}, {.numbers = {7}}},
       Dtypes::numbers,
       {{{.numbers = {-1}}, "steps"}}},
      {"eye",
       [](const Call& c) { return eye(c.integer(0), c.integer(1), c.options); },
       {{.numbers = {3, 3}}, {.numbers = {2, 4}}, {.numbers = {4, 2}}, {.numbers = {0, 2}}},
       Dtypes::all,
       bad_shapes},
      {"one_hot",
       [](const Call& c) { return one_hot(c[0], c.integer(0)); },
       {{{indices({2, 3}, 4)}, {}, {5}}, {{indices({}, 4)}, {}, {-1}}, {{indices({0}, 4)}, {}, {2}}},
       Dtypes::floats,
       {{{{listed_indices({1}, {3})}, {}, {3}}, "3"}, {{{real({2})}, {}, {3}}, "int64"}}},
      {.name = "rand",
       .run = [](const Call& c) { return rand(c.integers(), c.options); },
       .samples = shapes,
       .refusals = bad_shapes,
       .draws_by_dtype = true},
      {.name = "randn",
       .run = [](const Call& c) { return randn(c.integers(), c.options); },
       .samples = shapes,
       .refusals = bad_shapes,
       .draws_by_dtype = true},
      {.name = "rand_like",
       .run = [](const Call& c) { return rand_like(c[0]); },
       .samples = models,
       .refusals = {{{{indices({2}, 2)}}, "float32"}},
       .draws_by_dtype = true},
      {.name = "randn_like",
       .run = [](const Call& c) { return randn_like(c[0]); },
       .samples = models,
       .draws_by_dtype = true},
      {"randint",
       [](const Call& c) { return randint(c.integer(0), c.integer(1), {2, 5}, c.options); },
       {{.numbers = {0, 7}}, {.numbers = {-3, 3}}},
       Dtypes::numbers,
       {{{.numbers = {2, 2}}, "low below high"}}},
      {"randperm",
       [](const Call& c) { return randperm(c.integer(0), c.options); },
       {{.numbers = {0}}, {.numbers = {9}}},
       Dtypes::numbers,
       {{{.numbers = {-1}}, "negative"}}},
      {.name = "bernoulli",
       .run = [](const Call& c) { return bernoulli(c[0]); },
       .samples = {{{constant(real({3, 4}, 0, 1))}}},
       .refusals = {{{{listed({1}, {1.5})}}, "between 0 and 1"}},
       .draws_by_dtype = true},
      {"multinomial",
       [](const Call& c) { return multinomial(c[0], c.integer(0), {.replacement = c.flag(1)}); },
       {{{weights}, {}, {1, 0}}, {{weights}, {}, {3, 0}}, {{weights}, {}, {9, 1}}},
       Dtypes::floats,
       {{{{weights}, {}, {6, 0}}, "6 positive weights"},
        {{{listed({2}, {0, 0})}, {}, {1, 1}}, "positive weights"},
        {{{listed({2}, {2, -1})}, {}, {1, 1}}, "not negative"}}},
  };
}

}  // namespace weft::table

#include <weft/reductions.hpp>

#include "tests/ops/table/table.hpp"

#include <cmath>

namespace weft::table {
namespace {

// The first number is keepdim.
template <Tensor (*Op)(const Tensor&, const Dims&, const ReduceOptions&)>
Tensor over_dims(const Call& c) {
  return Op(c[0], c.dims, {.keepdim = c.flag(0)});
}

template <Tensor (*Op)(const Tensor&)>
Tensor whole(const Call& c) {
  return Op(c[0]);
}

Tensor both(const ValuesAndIndices& result) { return joined({result.values, result.indices}); }

// For a result that is no tensor.
Tensor answer(bool value, const Call& c) { return tensor(value, {.device = c.options.device}); }

std::vector<Sample> operator+(std::vector<Sample> samples, const std::vector<Sample>& more) {
  for (const Sample& sample : more) samples.push_back(sample);
  return samples;
}

}  // namespace

Rows reduction_rows() {
  using enum Dtypes;
  const Input scalar = real({});
  const Input cube = real({2, 3, 4});
  const Input empty = real({2, 0, 3});
  const Input shares = listed({3}, {0.1, 0.9, 0.55});
  const std::vector<Sample> one_dim{
      {{cube}, {0}, {0}}, {{cube}, {1}, {1}}, {{real({2, 19})}, {1}, {0}}, {{empty}, {2}, {0}}};
  const std::vector<Sample> several =
      one_dim + std::vector<Sample>{{{cube}, {2, 0}, {0}}, {{cube}, {0, 1, 2}, {1}}};
  const std::vector<Sample> of_one{{{scalar}, {0}, {0}}, {{real({3, 1})}, {1}, {1}}};
  const std::vector<Sample> chosen = several + of_one + std::vector<Sample>{{{cube}, {}, {0}}};
  const std::vector<Sample> folded = chosen + std::vector<Sample>{{{empty}, {1}, {0}}};
  const std::vector<Sample> filled{{{cube}}, {{scalar}}};
  const std::vector<Sample> any_size = filled + std::vector<Sample>{{{empty}}};
  const std::vector<Refusal> repeated{{{{cube}, {0, -3}, {0}}, "repeated"}};
  const std::vector<Refusal> no_choice{{{{empty}, {1}, {0}}, "at least one element"}};
  const std::vector<Refusal> not_floating{{{{indices({3}, 5)}, {0}, {0}}, "float32 or float64"}};
  const std::vector<Sample> comparisons{{{cube, cube}}, {{listed({2}, {1, 0}), listed({2}, {1, 0})}}};
  return {
      {"sum", over_dims<sum>, folded, all, repeated},
      {"sum", whole<sum>, any_size, all},
      {"prod", over_dims<prod>, folded, all, repeated},
      {"prod", whole<prod>, {{{listed({3}, {2, 0, 3})}}, {{listed({3}, {0, 0, 3})}}, {{empty}}}, all},
      {"cumsum", [](const Call& c) { return cumsum(c[0], c.dims[0]); }, one_dim + of_one, all},
      {"mean", over_dims<mean>, chosen, floats, not_floating},
      {"mean", whole<mean>, filled},
      {"logsumexp", over_dims<logsumexp>, folded, numbers, repeated},
      {"logsumexp", whole<logsumexp>, any_size, numbers},
      {"var", [](const Call& c) { return var(c[0], c.dims, {.correction = 0, .keepdim = c.flag(0)}); },
       chosen, floats, not_floating},
      {"var", whole<var>, {{{cube}}}},
      {"std", [](const Call& c) { return weft::std(c[0], c.dims, {.keepdim = c.flag(0)}); }, several, floats,
       not_floating},
      {"std", whole<weft::std>, {{{cube}}}},
      {"norm", [](const Call& c) { return norm(c[0], 2, c.dims, {.keepdim = c.flag(0)}); }, folded, floats,
       not_floating},
      {"norm",
       [](const Call& c) { return norm(c[0], c.number(0)); },
       {{{cube}, {}, {0}},
        {{cube}, {}, {1}},
        {{cube}, {}, {3}},
        {{positive({4})}, {}, {0.5}},
        {{positive({4})}, {}, {-2}},
        {{cube}, {}, {INFINITY}},
        {{cube}, {}, {-INFINITY}}}},
      {"normalize", [](const Call& c) { return normalize(c[0], {.p = 2 + c.number(0), .dim = c.dims}); },
       several, floats, not_floating},
      {"cosine_similarity",
       [](const Call& c) { return cosine_similarity(c[0], c[1], {.dim = c.dims[0]}); },
       {{{cube, cube}, {1}}, {{real({2, 1, 4}), real({3, 4})}, {2}}, {{cube, real({3, 1})}, {2}}},
       floats,
       {{{{cube, real({5})}, {2}}, "broadcast"}}},
      {"amax", over_dims<amax>, chosen, all, no_choice},
      {"amin", over_dims<amin>, chosen, all, no_choice},
      {"max", whole<max>, filled, all, no_choice},
      {"min", whole<min>, filled, all, no_choice},
      {"max", [](const Call& c) { return both(max(c[0], c.dims[0], {.keepdim = c.flag(0)})); },
       one_dim + of_one, all, no_choice},
      {"min", [](const Call& c) { return both(min(c[0], c.dims[0], {.keepdim = c.flag(0)})); },
       one_dim + of_one, all, no_choice},
      {"argmax", whole<argmax>, filled, all, no_choice},
      {"argmin", whole<argmin>, filled, all, no_choice},
      {"argmax", [](const Call& c) { return argmax(c[0], c.dims[0], {.keepdim = c.flag(0)}); },
       one_dim + of_one, all, no_choice},
      {"argmin", [](const Call& c) { return argmin(c[0], c.dims[0], {.keepdim = c.flag(0)}); },
       one_dim + of_one, all, no_choice},
      {"any", over_dims<any>, folded, all, repeated},
      {"any", whole<any>, any_size, all},
      {"all", over_dims<weft::all>, folded, all, repeated},
      {"all", whole<weft::all>, any_size, all},
      {"sort", [](const Call& c) { return both(sort(c[0], {.dim = c.dims[0], .descending = c.flag(0)})); },
       one_dim + of_one, all},
      {"argsort", [](const Call& c) { return argsort(c[0], {.dim = c.dims[0], .descending = c.flag(0)}); },
       one_dim + of_one, all},
      {"median", whole<median>, filled, all},
      {"median", [](const Call& c) { return both(median(c[0], c.dims[0], {.keepdim = c.flag(0)})); },
       one_dim + of_one, all, no_choice},
      {"quantile", [](const Call& c) { return quantile(c[0], 0.3, c.dims[0], {.keepdim = c.flag(0)}); },
       one_dim + of_one, floats, no_choice},
      {"quantile",
       [](const Call& c) { return quantile(c[0], c[1], {.interpolation = c.choice<Interpolation>(0)}); },
       {{{cube, shares}, {}, {0}},
        {{cube, constant(shares)}, {}, {1}},
        {{cube, constant(shares)}, {}, {2}},
        {{cube, constant(shares)}, {}, {3}},
        {{cube, constant(shares)}, {}, {4}}},
       floats,
       {{{{cube, listed({1}, {95})}, {}, {0}}, "percentage"},
        {{{cube, cube}, {}, {0}}, "a number or a vector"}}},
      {"topk",
       [](const Call& c) { return both(topk(c[0], c.integer(0), {.dim = c.dims[0], .largest = c.flag(1)})); },
       {{{cube}, {2}, {2, 1}}, {{cube}, {1}, {3, 0}}, {{cube}, {0}, {0, 1}}, {{scalar}, {0}, {1, 1}}},
       numbers,
       {{{{cube}, {0}, {3, 1}}, "between 0 and 2"}}},
      {"equal", [](const Call& c) { return answer(equal(c[0], c[1]), c); }, comparisons, all},
      {"allclose", [](const Call& c) { return answer(allclose(c[0], c[1]), c); }, comparisons, all},
  };
}

}  // namespace weft::table

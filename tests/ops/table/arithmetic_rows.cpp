#include <weft/einsum.hpp>
#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

template <Tensor (*Op)(Operand, Operand)>
Row division(const char* name) {
  // Away from the jumps, also when cut to integers.
  const Input dividends = listed({2, 3}, {7.3, -7.3, 0.4, 5.1, -1.2, 9.9});
  return {name,
          [](const Call& c) { return joined({Op(c[0], c[1]), Op(c[0], 3), Op(-5, c[1])}); },
          {{{dividends, listed({3}, {2.2, -3.1, 1.7})}}, {{real({0, 3}), listed({}, {2.2})}}},
          Dtypes::numbers,
          {{{{indices({2}, 5), listed_indices({2}, {1, 0})}}, "got 0"}}};
}

template <Tensor (*Op)(Operand, Operand)>
Row bitwise(const char* name) {
  return {name,
          [](const Call& c) { return joined({Op(c[0], c[1]), Op(c[0], -6)}); },
          {{{indices({2, 19}, 1000), indices({19}, 1000)}}, {{mask({2, 5}), mask({5})}}},
          Dtypes::floats,
          {{{{real({2}), mask({2})}}, "booleans or integers"}}};
}

Tensor borrow_transposed(const Call& c) {
  const Tensor owner = to(clone(c[0]), DType::float64);
  const Shape shape{owner.size(1), owner.size(0)};
  return clone(to(borrow_strided(owner.data<double>(), shape, {1, shape[0]}, owner.device()), c[0].dtype()));
}

Tensor run_einsum(const Call& c) {
  const std::array equations{"bij,bjk->kbi", "...i,...i", "iij->j", "i,j", "ij,jk,kl->li"};
  return einsum(equations.at(c.integer(0)), c.tensors);
}

}  // namespace

Rows arithmetic_rows() {
  const std::vector<Sample> lines{
      {{real({2, 5})}, {1}}, {{real({6, 2})}, {0}}, {{real({})}, {0}}, {{real({2, 0})}, {1}}};
  std::vector<Sample> factors = lines;
  factors.push_back({{listed({5}, {2, 0, 3, 0, -1})}, {0}});
  return {
      division<remainder>("remainder"),
      division<floor_divide>("floor_divide"),
      bitwise<bitwise_and>("bitwise_and"),
      bitwise<bitwise_or>("bitwise_or"),
      bitwise<bitwise_xor>("bitwise_xor"),
      {"bitwise_not",
       [](const Call& c) { return bitwise_not(c[0]); },
       {{{indices({19}, 1000)}}, {{mask({2, 5})}}},
       Dtypes::floats,
       {{{{real({2})}}, "booleans or integers"}}},
      {"cumprod", [](const Call& c) { return cumprod(c[0], c.dims[0]); }, factors, Dtypes::all},
      {"logcumsumexp", [](const Call& c) { return logcumsumexp(c[0], c.dims[0]); }, lines},
      {"borrow_strided", borrow_transposed, {{{constant(real({2, 3}))}}, {{constant(real({0, 2}))}}}},
      {"einsum",
       run_einsum,
       {{{real({2, 2, 3}), real({1, 3, 2})}, {}, {0}},
        {{real({2, 2, 0}), real({2, 0, 2})}, {}, {0}},
        {{real({2, 3}), real({3})}, {}, {1}},
        {{real({2, 2, 3})}, {}, {2}},
        {{real({2}), real({3})}, {}, {3}},
        {{real({3, 2}), real({2, 3}), real({3, 2})}, {}, {4}}},
       Dtypes::numbers,
       {{{{real({2, 3}), real({2})}, {}, {1}}, "broadcast"}}},
  };
}

}  // namespace weft::table

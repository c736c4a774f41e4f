#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/views.hpp>

#include "tests/ops/table/table.hpp"

#include <cmath>

namespace weft::table {
namespace {

// 19 elements are more than one vector, and no multiple of any.
std::vector<Sample> singles(double low = -3, double high = 3) {
  return {{{real({19}, low, high)}}, {{real({2, 3}, low, high)}}, {{real({}, low, high)}}, {{real({0, 2})}}};
}

std::vector<Sample> pairs(double low = -2, double high = 2) {
  auto pair = [&](const Shape& a, const Shape& b) {
    return Sample{{real(a, low, high), real(b, low, high)}};
  };
  return {pair({19}, {19}), pair({2, 3}, {3}), pair({2, 1, 2}, {3, 1}), pair({}, {3}),
          pair({2}, {}),    pair({}, {}),      pair({0, 3}, {1, 3})};
}

template <Tensor (*Op)(const Tensor&)>
Tensor unary(const Call& c) {
  return Op(c[0]);
}

// With two tensors, and with a number on either side.
template <Tensor (*Op)(Operand, Operand)>
Row binary(const char* name, std::vector<Sample> samples, Dtypes dtypes) {
  return {name,
          [](const Call& c) { return joined({Op(c[0], c[1]), Op(c[0], 1.5), Op(3, c[1])}); },
          std::move(samples),
          dtypes,
          {{{{real({2}), real({3})}}, "broadcast"}}};
}

template <void (*Op)(WriteTarget, Operand)>
Row in_place(const char* name, Dtypes dtypes) {
  const Input x = constant(real({2, 3}));
  return {name,
          [](const Call& c) {
            Tensor target = clone(c[0]);
            Op(target, c[1]);
            Op(select(target, 1, 0), 2);
            return target;
          },
          {{{x, constant(positive({2, 3}))}}, {{x, constant(positive({3}))}}},
          dtypes,
          {{{{x, constant(real({4, 2, 3}))}}, "[4, 2, 3]"}, {{{real({2, 3}), x}}, "gradient"}}};
}

Tensor write_in_place(const Call& c, void (*write)(const Tensor&, const Call&)) {
  Tensor target = clone(c[0]);
  write(select(target, 1, 1), c);
  return target;
}

}  // namespace

Rows elementwise_rows() {
  using enum Dtypes;
  const Input matrix = constant(real({2, 3}));
  const std::vector<Sample> special{{{constant(listed({4}, {1, NAN, INFINITY, -INFINITY}))}}, {{real({})}}};
  const std::vector<Sample> truths{{{mask({2, 5}), mask({5})}}, {{real({3}), listed({3}, {0, 1, 0})}}};
  return {
      binary<add>("add", pairs(), numbers),
      binary<sub>("sub", pairs(), numbers),
      binary<mul>("mul", pairs(), all),
      binary<div>("div", pairs(0.3, 3), numbers),
      binary<pow>("pow", pairs(0.3, 3), numbers),
      {"pow",
       [](const Call& c) { return pow(c[0], c.number(0)); },
       {{{real({5})}, {}, {2}},
        {{real({5})}, {}, {3}},
        {{listed({2}, {0, 1})}, {}, {0}},
        {{listed({2}, {0, 1})}, {}, {1}},
        {{listed({2}, {0, 1})}, {}, {2}},
        {{positive({5})}, {}, {0.5}},
        {{positive({5})}, {}, {-1}}}},
      binary<minimum>("minimum", pairs(), all),
      binary<maximum>("maximum", pairs(), all),
      binary<logaddexp>("logaddexp", pairs(), floats),
      binary<atan2>("atan2", pairs(), numbers),
      {"lerp",
       [](const Call& c) { return joined({lerp(c[0], c[1], c[2]), lerp(c[0], c[1], 0.75)}); },
       {{{real({19}), real({19}), real({19})}}, {{real({2, 1}), real({3}), real({})}}}},
      binary<eq>("eq", pairs(), all),
      binary<ne>("ne", pairs(), all),
      binary<lt>("lt", pairs(), all),
      binary<le>("le", pairs(), all),
      binary<gt>("gt", pairs(), all),
      binary<ge>("ge", pairs(), all),
      binary<logical_and>("logical_and", truths, all),
      binary<logical_or>("logical_or", truths, all),
      binary<logical_xor>("logical_xor", truths, all),
      {"logical_not", unary<logical_not>, singles(), all},
      {"isnan", unary<isnan>, special},
      {"isfinite", unary<isfinite>, special},
      {"isinf", unary<isinf>, special},
      {"nan_to_num", [](const Call& c) { return nan_to_num(c[0], {.nan = 1, .posinf = 2, .neginf = 3}); },
       special},
      {"neg", unary<neg>, singles(), numbers},
      {"abs", unary<abs>, singles(), numbers},
      {"sign", unary<sign>, singles(), numbers},
      {"floor", unary<floor>, singles(), numbers},
      {"ceil", unary<ceil>, singles(), numbers},
      {"round", [](const Call& c) { return joined({round(c[0]), round(c[0], {.decimals = 1})}); }, singles(),
       numbers},
      {"square", unary<square>, singles(), numbers},
      {"log2", unary<log2>, singles(0.3, 3), numbers},
      {"log10", unary<log10>, singles(0.3, 3), numbers},
      {"tan", unary<tan>, singles(-1.2, 1.2), numbers},
      {"lgamma", unary<lgamma>, singles(0.3, 30), numbers},
      {"lgamma", unary<lgamma>, singles(-2.8, -2.2)},
      {"digamma", unary<digamma>, singles(0.3, 30), numbers},
      {"digamma", unary<digamma>, singles(-2.8, -2.2)},
      {"logsigmoid", unary<logsigmoid>, singles()},
      {"glu",
       [](const Call& c) { return glu(c[0], c.dims[0]); },
       {{{real({4, 3})}, {0}}, {{real({3, 38})}, {1}}, {{real({0, 2})}, {1}}},
       floats,
       {{{{real({4, 3})}, {1}}, "even size"}}},
      {"sqrt", unary<sqrt>, singles(0.3, 3), numbers},
      {"rsqrt", unary<rsqrt>, singles(0.3, 3), numbers},
      {"exp", unary<exp>, singles(), numbers},
      {"expm1", unary<expm1>, singles(), numbers},
      {"log", unary<log>, singles(0.3, 3), numbers},
      {"log1p", unary<log1p>, singles(-0.7, 3), numbers},
      {"sin", unary<sin>, singles(), numbers},
      {"cos", unary<cos>, singles(), numbers},
      {"tanh", unary<tanh>, singles(), numbers},
      {"erf", unary<erf>, singles(), numbers},
      {"sigmoid", unary<sigmoid>, singles(), numbers},
      {"relu", unary<relu>, singles(), numbers},
      {"silu", unary<silu>, singles()},
      {"leaky_relu", [](const Call& c) { return leaky_relu(c[0], {.negative_slope = 0.2}); }, singles()},
      {"elu", [](const Call& c) { return elu(c[0], {.alpha = 1.5}); }, singles()},
      {"gelu", [](const Call& c) { return gelu(c[0]); }, singles()},
      {"gelu", [](const Call& c) { return gelu(c[0], {.approximate = GeluApproximation::tanh}); }, singles()},
      {"softplus", [](const Call& c) { return softplus(c[0]); }, singles()},
      {"softplus", [](const Call& c) { return softplus(c[0], {.beta = 2, .threshold = 3}); }, singles()},
      {"clamp",
       [](const Call& c) {
         return joined({clamp(c[0], -1, 1), clamp(c[0], 0), clamp(c[0], std::nullopt, 1)});
       },
       singles(), numbers},
      {"clamp",
       [](const Call& c) { return clamp(c[0], c[1], c[2]); },
       {{{real({3, 4}), real({4}, -1, 0), real({3, 1}, 0, 1)}}, {{real({9}), real({9}), real({9})}}},
       numbers},
      {"where",
       [](const Call& c) { return joined({where(c[0], c[1], c[2]), where(c[0], c[1], 1)}); },
       {{{mask({19}), real({19}), real({19})}}, {{mask({2, 1}), real({3}), real({})}}},
       all,
       {{{{real({2}), real({2}), real({2})}}, "bool"}}},
      {"masked_fill",
       [](const Call& c) { return joined({masked_fill(c[0], c[1], c[2]), masked_fill(c[0], c[1], 1)}); },
       {{{real({2, 5}), mask({5}), real({})}}, {{real({}), mask({}), real({})}}},
       all,
       {{{{real({2}), real({2}), real({})}}, "bool"}}},
      {"to", [](const Call& c) { return to(to(c[0], DType::float64) * 2, c[0].dtype()); }, singles(), all},
      {"to", [](const Call& c) { return to(to(c[0], cpu_device()), c[0].device()); }, singles(), all},
      in_place<add_>("add_", numbers),
      in_place<sub_>("sub_", numbers),
      in_place<mul_>("mul_", numbers),
      in_place<div_>("div_", floats),
      {"lerp_",
       [](const Call& c) {
         Tensor target = clone(c[0]);
         lerp_(target, c[1], c[2]);
         lerp_(select(target, 1, 0), select(target, 1, 1), 0.25);
         return target;
       },
       {{{matrix, constant(real({3})), constant(real({2, 1}))}}},
       floats,
       {{{{matrix, real({3}), matrix}}, "gradient"}, {{{indices({2, 3}, 5), matrix, matrix}}, "fits int64"}}},
      {.name = "copy_",
       .run =
           [](const Call& call) {
             return write_in_place(call, [](const Tensor& x, const Call& c) { copy_(x, c[1]); });
           },
       .samples = {{{matrix, constant(real({2}))}}, {{matrix, indices({}, 2)}}},
       .dtypes = all,
       .refusals = {{{{matrix, matrix}}, "[2, 3]"}, {{{matrix, real({2})}}, "gradient"}},
       .mixes_devices = true},
      {"fill_",
       [](const Call& c) { return write_in_place(c, [](const Tensor& x, const Call&) { fill_(x, 3); }); },
       {{{matrix}}},
       all,
       {{{{real({2, 3})}}, "gradient"}}},
      {"zero_",
       [](const Call& c) { return write_in_place(c, [](const Tensor& x, const Call&) { zero_(x); }); },
       {{{matrix}}},
       all},
  };
}

}  // namespace weft::table

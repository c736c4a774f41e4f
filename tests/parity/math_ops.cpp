// Element-wise ops and reductions.
#include "sample.hpp"

#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>

namespace weft::parity {
namespace {

template <Tensor (*Function)(const Tensor&)>
Tensors unary(Sample& s) {
  return {Function(s.input())};
}

template <Tensor (*Function)(Operand, Operand)>
Tensors binary(Sample& s) {
  if (s.has("alpha")) throw Skip("there is no alpha: write a + alpha * b");
  return {Function(s.operand("input"), s.operand("other"))};
}

template <DType Target>
Tensors cast(Sample& s) {
  if (s.has("memory_format")) throw Skip("there are no memory formats");
  return {to(s.input(), Target)};
}

Tensors replay_gelu(Sample& s) {
  const bool by_tanh = s.text("approximate") == "tanh";
  return {gelu(s.input(), {.approximate = by_tanh ? GeluApproximation::tanh : GeluApproximation::none})};
}

Tensors replay_clamp(Sample& s) {
  const auto bound = [&](const std::string& name) {
    return s.has(name) ? std::optional(s.operand(name)) : std::nullopt;
  };
  return {clamp(s.input(), bound("min"), bound("max"))};
}

// PyTorch's `dtype` argument casts the input first.
Tensor cast_input(Sample& s) { return s.text("dtype").empty() ? s.input() : to(s.input(), s.dtype()); }

// The dims named, or else all of them.
Dims reduced_dims(Sample& s) {
  if (s.has("dim")) return s.integers("dim");
  Dims dims{0};
  for (std::int64_t dim = 1; dim < s.input().dim(); ++dim) dims.push_back(dim);
  return dims;
}

bool is_whole(const Sample& s) { return !s.has("dim") && !s.has("keepdim"); }

template <Tensor (*Along)(const Tensor&, const Dims&, const ReduceOptions&)>
Tensors reduce_along(Sample& s) {
  return {Along(cast_input(s), reduced_dims(s), {.keepdim = s.flag("keepdim")})};
}

template <Tensor (*Whole)(const Tensor&), Tensor (*Along)(const Tensor&, const Dims&, const ReduceOptions&)>
Tensors reduce(Sample& s) {
  return is_whole(s) ? Tensors{Whole(cast_input(s))} : reduce_along<Along>(s);
}

template <Tensor (*Whole)(const Tensor&), Tensor (*Along)(const Tensor&, const Dims&, const VarOptions&)>
Tensors spread(Sample& s) {
  const double correction = s.real("correction", s.flag("unbiased", true) ? 1 : 0);
  if (is_whole(s) && correction == 1) return {Whole(s.input())};
  return {Along(s.input(), reduced_dims(s), {.correction = correction, .keepdim = s.flag("keepdim")})};
}

Tensors replay_norm(Sample& s) {
  const double p = s.real("p", s.real("ord", 2));
  if (is_whole(s)) return {norm(s.input(), p)};
  return {norm(s.input(), p, reduced_dims(s), {.keepdim = s.flag("keepdim")})};
}

Tensors both(const ValuesAndIndices& result) { return {result.values, result.indices}; }

template <Tensor (*Whole)(const Tensor&),
          ValuesAndIndices (*Along)(const Tensor&, StrictInt, const ReduceOptions&)>
Tensors extreme(Sample& s) {
  if (is_whole(s)) return {Whole(s.input())};
  return both(Along(s.input(), s.integer("dim"), {.keepdim = s.flag("keepdim")}));
}

template <Tensor (*Whole)(const Tensor&), Tensor (*Along)(const Tensor&, StrictInt, const ReduceOptions&)>
Tensors position(Sample& s) {
  if (is_whole(s)) return {Whole(s.input())};
  return {Along(s.input(), s.integer("dim"), {.keepdim = s.flag("keepdim")})};
}

SortOptions sort_options(Sample& s) {
  s.flag("stable");  // Weft's sort always is.
  return {.dim = s.integer("dim", -1), .descending = s.flag("descending")};
}

Tensors replay_topk(Sample& s) {
  if (!s.flag("sorted", true)) throw Skip("the result is always sorted");
  return both(
      topk(s.input(), s.integer("k"), {.dim = s.integer("dim", -1), .largest = s.flag("largest", true)}));
}

Tensors replay_allclose(Sample& s) {
  return {tensor(allclose(s.input(), s.tensor("other"), {.rtol = s.real("rtol"), .atol = s.real("atol")}))};
}

}  // namespace

Replays math_replays() {
  return {
      {"abs", unary<abs>},
      {"neg", unary<neg>},
      {"sign", unary<sign>},
      {"floor", unary<floor>},
      {"sqrt", unary<sqrt>},
      {"rsqrt", unary<rsqrt>},
      {"exp", unary<exp>},
      {"expm1", unary<expm1>},
      {"log", unary<log>},
      {"log1p", unary<log1p>},
      {"sin", unary<sin>},
      {"cos", unary<cos>},
      {"tanh", unary<tanh>},
      {"erf", unary<erf>},
      {"sigmoid", unary<sigmoid>},
      {"relu", unary<relu>},
      {"silu", unary<silu>},
      {"logical_not", unary<logical_not>},
      {"isnan", unary<isnan>},
      {"isfinite", unary<isfinite>},
      {"isinf", unary<isinf>},
      {"square", unary<square>},
      {"ceil", unary<ceil>},
      {"log2", unary<log2>},
      {"log10", unary<log10>},
      {"tan", unary<tan>},
      {"logsigmoid", unary<logsigmoid>},
      {"lgamma", unary<lgamma>},
      {"digamma", unary<digamma>},
      {"atan2", binary<atan2>},
      {"add", binary<add>},
      {"sub", binary<sub>},
      {"mul", binary<mul>},
      {"div", binary<div>},
      {"pow", binary<pow>},
      {"minimum", binary<minimum>},
      {"maximum", binary<maximum>},
      {"logaddexp", binary<logaddexp>},
      {"eq", binary<eq>},
      {"ne", binary<ne>},
      {"lt", binary<lt>},
      {"le", binary<le>},
      {"gt", binary<gt>},
      {"ge", binary<ge>},
      {"logical_and", binary<logical_and>},
      {"logical_or", binary<logical_or>},
      {"logical_xor", binary<logical_xor>},
      {"bool", cast<DType::boolean>},
      {"long", cast<DType::int64>},
      {"float", cast<DType::float32>},
      {"double", cast<DType::float64>},
      {"gelu", replay_gelu},
      {"clamp", replay_clamp},
      {"elu", [](Sample& s) { return Tensors{elu(s.input(), {.alpha = s.real("alpha", 1)})}; }},
      {"leaky_relu",
       [](Sample& s) { return Tensors{leaky_relu(s.input(), {s.real("negative_slope", 0.01)})}; }},
      {"softplus",
       [](Sample& s) { return Tensors{softplus(s.input(), {s.real("beta", 1), s.real("threshold", 20)})}; }},
      {"where",
       [](Sample& s) {
         return Tensors{where(s.tensor("condition"), s.operand("input"), s.operand("other"))};
       }},
      {"masked_fill",
       [](Sample& s) { return Tensors{masked_fill(s.input(), s.tensor("mask"), s.operand("value"))}; }},
      {"sum", reduce<sum, sum>},
      {"prod", reduce<prod, prod>},
      {"mean", reduce<mean, mean>},
      {"logsumexp", reduce<logsumexp, logsumexp>},
      {"any", reduce<any, any>},
      {"all", reduce<all, all>},
      {"amax", reduce_along<amax>},
      {"amin", reduce_along<amin>},
      {"var", spread<var, var>},
      {"std", spread<weft::std, weft::std>},
      {"norm", replay_norm},
      {"vector_norm", replay_norm},
      {"max", extreme<max, max>},
      {"min", extreme<min, min>},
      {"median", extreme<median, median>},
      {"argmax", position<argmax, argmax>},
      {"argmin", position<argmin, argmin>},
      {"cumsum", [](Sample& s) { return Tensors{cumsum(cast_input(s), s.integer("dim"))}; }},
      {"sort", [](Sample& s) { return both(sort(s.input(), sort_options(s))); }},
      {"argsort", [](Sample& s) { return Tensors{argsort(s.input(), sort_options(s))}; }},
      {"topk", replay_topk},
      {"equal", [](Sample& s) { return Tensors{tensor(equal(s.input(), s.tensor("other")))}; }},
      {"allclose", replay_allclose},
  };
}

}  // namespace weft::parity

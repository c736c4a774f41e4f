// Subscripts, einsum, running totals, and integer and bitwise arithmetic.
#include "sample.hpp"

#include <weft/einsum.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

namespace weft::parity {
namespace {

template <Tensor (*Function)(Operand, Operand)>
Tensors of_two_operands(Sample& s) {
  return {Function(s.operand("input"), s.operand("other"))};
}

template <auto Function>
Tensors running(Sample& s) {
  const Tensor x = s.text("dtype").empty() ? s.input() : to(s.input(), s.dtype());
  return {Function(x, s.integer("dim"))};
}

Tensors replay_writes(Sample& s) {
  const Tensor assigned = clone(s.input());
  const Tensor increased = clone(s.input());
  assigned[s.tensor("index")] = s.tensor("value");
  increased[s.tensor("index")] += s.tensor("value");
  return {assigned, increased};
}

}  // namespace

Replays everyday_replays() {
  return {
      {"remainder", of_two_operands<remainder>},
      {"floor_divide", of_two_operands<floor_divide>},
      {"bitwise_and", of_two_operands<bitwise_and>},
      {"bitwise_or", of_two_operands<bitwise_or>},
      {"bitwise_xor", of_two_operands<bitwise_xor>},
      {"bitwise_not", [](Sample& s) { return Tensors{bitwise_not(s.input())}; }},
      {"cumprod", running<cumprod>},
      {"logcumsumexp", running<logcumsumexp>},
      {"einsum", [](Sample& s) { return Tensors{einsum(s.text("equation"), s.tensors("operands"))}; }},
      {"getitem", [](Sample& s) { return Tensors{s.input()[s.tensor("index")]}; }},
      {"setitem", replay_writes},
  };
}

}  // namespace weft::parity

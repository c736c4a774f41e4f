// Ops that make, rearrange and index tensors.
#include "sample.hpp"

#include <weft/creation.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matrices.hpp>
#include <weft/views.hpp>

namespace weft::parity {
namespace {

TensorOptions made(Sample& s) {
  if (s.text("dtype").empty()) return {};
  return {.dtype = s.dtype()};
}

Tensors replay_arange(Sample& s) {
  if (s.has("step")) return {arange(s.number("start"), s.number("end"), s.number("step"), made(s))};
  if (s.has("end")) return {arange(s.number("start"), s.number("end"), made(s))};
  return {arange(s.number("start"), made(s))};
}

Tensors replay_eye(Sample& s) {
  return {s.has("m") ? eye(s.integer("n"), s.integer("m"), made(s)) : eye(s.integer("n"), made(s))};
}

template <auto Function>
Tensors by_shape(Sample& s) {
  return {Function(s.input(), s.integers("shape"))};
}

template <auto Function>
Tensors by_dims(Sample& s) {
  return {Function(s.input(), s.integers("dims"))};
}

template <auto Function>
Tensors by_diagonal(Sample& s) {
  return {Function(s.input(), s.integer("diagonal", 0))};
}

template <Tensor (*Function)(const Tensor&, StrictInt, const Tensor&)>
Tensors by_index(Sample& s) {
  return {Function(s.input(), s.integer("dim"), s.tensor("index"))};
}

Tensors replay_slice(Sample& s) {
  return {slice(s.input(), s.integer("dim", 0), s.integer("start", 0), s.integer("end", INT64_MAX),
                s.integer("step", 1))};
}

Tensors replay_narrow(Sample& s) {
  if (s.has_tensor("start")) throw Skip("the start is a number, never a tensor");
  return {narrow(s.input(), s.integer("dim"), s.integer("start"), s.integer("length"))};
}

Tensors replay_split(Sample& s) {
  if (s.has_list("size")) return split(s.input(), s.integers("size"), s.integer("dim", 0));
  return split(s.input(), s.integer("size"), s.integer("dim", 0));
}

Tensors replay_roll(Sample& s) {
  if (!s.has("dims")) return {roll(s.input(), s.integer("shifts"))};
  return {roll(s.input(), s.integers("shifts"), s.integers("dims"))};
}

Tensors replay_pad(Sample& s) {
  const std::map<std::string, PadMode> modes{{"constant", PadMode::constant},
                                             {"reflect", PadMode::reflect},
                                             {"replicate", PadMode::replicate},
                                             {"circular", PadMode::circular}};
  return {pad(s.input(), s.integers("pad"),
              {.mode = modes.at(s.text("mode", "constant")), .value = s.real("value", 0)})};
}

Tensors replay_index_add(Sample& s) {
  const Scalar alpha = s.has("alpha") ? s.number("alpha") : 1;
  return {index_add(s.input(), s.integer("dim"), s.tensor("index"), s.tensor("source"), {.alpha = alpha})};
}

template <class Options>
Options diagonal_options(Sample& s) {
  const Options usual;
  return {s.integer("offset", usual.offset), s.integer("dim1", usual.dim1), s.integer("dim2", usual.dim2)};
}

}  // namespace

Replays shape_replays() {
  return {
      {"zeros", [](Sample& s) { return Tensors{zeros(s.integers("shape"), made(s))}; }},
      {"ones", [](Sample& s) { return Tensors{ones(s.integers("shape"), made(s))}; }},
      {"full", [](Sample& s) { return Tensors{full(s.integers("shape"), s.number("fill_value"), made(s))}; }},
      {"zeros_like", [](Sample& s) { return Tensors{zeros_like(s.input(), made(s))}; }},
      {"ones_like", [](Sample& s) { return Tensors{ones_like(s.input(), made(s))}; }},
      {"full_like", [](Sample& s) { return Tensors{full_like(s.input(), s.number("fill_value"), made(s))}; }},
      {"arange", replay_arange},
      {"linspace",
       [](Sample& s) {
         if (s.has_tensor("start") || s.has_tensor("end")) throw Skip("the ends are numbers, never tensors");
         return Tensors{linspace(s.real("start"), s.real("end"), s.integer("steps"), made(s))};
       }},
      {"eye", replay_eye},
      {"one_hot", [](Sample& s) { return Tensors{one_hot(s.input(), s.integer("num_classes", -1))}; }},

      {"reshape", by_shape<reshape>},
      {"view", by_shape<view>},
      {"expand", by_shape<expand>},
      {"repeat", by_shape<repeat>},
      {"permute", by_dims<permute>},
      {"flip", by_dims<flip>},
      {"clone", [](Sample& s) { return Tensors{clone(s.input())}; }},
      {"contiguous", [](Sample& s) { return Tensors{contiguous(s.input())}; }},
      {"flatten",
       [](Sample& s) {
         return Tensors{flatten(s.input(), s.integer("start_dim", 0), s.integer("end_dim", -1))};
       }},
      {"unflatten",
       [](Sample& s) { return Tensors{unflatten(s.input(), s.integer("dim"), s.integers("sizes"))}; }},
      {"squeeze",
       [](Sample& s) {
         return Tensors{s.has("dim") ? squeeze(s.input(), s.integers("dim")) : squeeze(s.input())};
       }},
      {"unsqueeze", [](Sample& s) { return Tensors{unsqueeze(s.input(), s.integer("dim"))}; }},
      {"transpose",
       [](Sample& s) { return Tensors{transpose(s.input(), s.integer("dim0"), s.integer("dim1"))}; }},
      {"slice", replay_slice},
      {"narrow", replay_narrow},
      {"select", [](Sample& s) { return Tensors{select(s.input(), s.integer("dim"), s.integer("index"))}; }},
      {"split", replay_split},
      {"split_with_sizes", replay_split},
      {"chunk", [](Sample& s) { return chunk(s.input(), s.integer("chunks"), s.integer("dim", 0)); }},
      {"unbind", [](Sample& s) { return unbind(s.input(), s.integer("dim", 0)); }},
      {"unfold",
       [](Sample& s) {
         return Tensors{unfold(s.input(), s.integer("dim"), s.integer("size"), s.integer("step"))};
       }},
      {"cat", [](Sample& s) { return Tensors{cat(s.tensors("tensors"), s.integer("dim", 0))}; }},
      {"stack", [](Sample& s) { return Tensors{stack(s.tensors("tensors"), s.integer("dim", 0))}; }},
      {"roll", replay_roll},
      {"pad", replay_pad},

      {"gather", by_index<gather>},
      {"index_select", by_index<index_select>},
      {"index_add", replay_index_add},
      {"scatter",
       [](Sample& s) {
         return Tensors{scatter(s.input(), s.integer("dim"), s.tensor("index"), s.operand("source"))};
       }},
      {"scatter_add",
       [](Sample& s) {
         return Tensors{scatter_add(s.input(), s.integer("dim"), s.tensor("index"), s.tensor("source"))};
       }},
      {"masked_select", [](Sample& s) { return Tensors{masked_select(s.input(), s.tensor("mask"))}; }},

      {"outer", [](Sample& s) { return Tensors{outer(s.input(), s.tensor("other"))}; }},
      {"trace", [](Sample& s) { return Tensors{trace(s.input())}; }},
      {"tril", by_diagonal<tril>},
      {"triu", by_diagonal<triu>},
      {"diag", by_diagonal<diag>},
      {"diagonal",
       [](Sample& s) { return Tensors{diagonal(s.input(), diagonal_options<DiagonalOptions>(s))}; }},
      {"diag_embed",
       [](Sample& s) { return Tensors{diag_embed(s.input(), diagonal_options<DiagEmbedOptions>(s))}; }},
  };
}

}  // namespace weft::parity

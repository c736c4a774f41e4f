// Linear algebra, spectra, and the everyday ops that have options.
#include "sample.hpp"

#include <weft/weft.hpp>

#include <algorithm>

namespace weft::parity {
namespace {

std::optional<std::int64_t> integer_if_given(Sample& s, const std::string& name) {
  return s.has(name) ? std::optional(s.integer(name)) : std::nullopt;
}

std::optional<double> real_if_given(Sample& s, const std::string& name) {
  return s.has(name) ? std::optional(s.real(name)) : std::nullopt;
}

// An enum's value, by its place among the names. The first is the default.
template <class Enum>
Enum named_choice(Sample& s, const std::string& argument, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::ranges::find(names, s.text(argument, names[0])) - names.begin());
}

Reduction loss_reduction(Sample& s) {
  const std::string name = s.text("reduction", "mean");
  if (name == "none") return Reduction::none;
  return name == "sum" ? Reduction::sum : Reduction::mean;
}

Tensors replay_nan_to_num(Sample& s) {
  return {nan_to_num(s.input(), {s.real("nan", 0), real_if_given(s, "posinf"), real_if_given(s, "neginf")})};
}

Tensors replay_normalize(Sample& s) {
  return {normalize(s.input(), {s.real("p", 2), s.integer("dim", 1), s.real("eps", 1e-12)})};
}

Tensors replay_cosine_similarity(Sample& s) {
  return {cosine_similarity(s.input(), s.tensor("other"), {s.integer("dim", 1), s.real("eps", 1e-8)})};
}

Tensors replay_nonzero(Sample& s) {
  if (!s.flag("as_tuple")) return {nonzero(s.input())};
  return unbind(nonzero(s.input().dim() == 0 ? flatten(s.input()) : s.input()), 1);
}

Tensors replay_repeat_interleave(Sample& s) {
  s.integer("output_size", 0);  // only spares a GPU the wait
  return {repeat_interleave(s.input(), s.operand("repeats"), integer_if_given(s, "dim"))};
}

Tensors replay_quantile(Sample& s) {
  const QuantileOptions options{
      s.flag("keepdim"),
      named_choice<Interpolation>(s, "interpolation", {"linear", "lower", "higher", "nearest", "midpoint"})};
  if (!s.has("dim")) return {quantile(s.input(), s.operand("q"), options)};
  return {quantile(s.input(), s.operand("q"), s.integer("dim"), options)};
}

Tensors replay_probability_loss(Sample& s) {
  return {binary_cross_entropy(s.input(), s.tensor("target"), {s.tensor("weight"), loss_reduction(s)})};
}

Tensors replay_smooth_l1_loss(Sample& s) {
  return {smooth_l1_loss(s.input(), s.tensor("target"), {loss_reduction(s), s.real("beta", 1)})};
}

Tensors replay_solve_triangular(Sample& s) {
  return {linalg::solve_triangular(s.input(), s.tensor("other"),
                                   {s.flag("upper"), s.flag("left", true), s.flag("unitriangular")})};
}

Tensors replay_slogdet(Sample& s) {
  const auto [sign, logabsdet] = linalg::slogdet(s.input());
  return {sign, logabsdet};
}

template <auto Transform>
Tensors fourier(Sample& s) {
  const auto norm = named_choice<FftNorm>(s, "norm", {"backward", "forward", "ortho"});
  return {Transform(s.input(), {integer_if_given(s, "n"), s.integer("dim", -1), norm})};
}

Tensors replay_stft(Sample& s) {
  if (!s.flag("onesided", true)) throw Skip("a spectrum has no conjugate half");
  const PadMode mode = s.text("pad_mode", "reflect") == "reflect" ? PadMode::reflect : PadMode::constant;
  return {stft(s.input(), s.integer("n_fft"),
               {integer_if_given(s, "hop_length"), integer_if_given(s, "win_length"), s.tensor("window"),
                s.flag("center", true), mode, s.flag("normalized")})};
}

DType named_dtype(Sample& s) {
  const std::string name = s.text("dtype", "float32");
  if (!name.starts_with("float")) return DType::int64;
  return name == "float64" ? DType::float64 : DType::float32;
}

Tensors replay_hann(Sample& s) {
  return {hann_window(s.integer("length"), {.periodic = !s.flag("sym", true), .dtype = named_dtype(s)})};
}

Tensors replay_mel_filters(Sample& s) {
  const bool is_slaney = s.text("scale") == "slaney";
  return {melscale_fbanks(201, 20, 7600, 40, 16000,
                          {.norm = is_slaney ? MelNorm::slaney : MelNorm::none,
                           .mel_scale = is_slaney ? MelScale::slaney : MelScale::htk,
                           .dtype = named_dtype(s)})};
}

}  // namespace

Replays mathematics_replays() {
  return {
      {"round", [](Sample& s) { return Tensors{round(s.input(), {s.integer("decimals", 0)})}; }},
      {"glu", [](Sample& s) { return Tensors{glu(s.input(), s.integer("dim", -1))}; }},
      {"lerp", [](Sample& s) { return Tensors{lerp(s.input(), s.tensor("end"), s.operand("weight"))}; }},
      {"nan_to_num", replay_nan_to_num},
      {"normalize", replay_normalize},
      {"cosine_similarity", replay_cosine_similarity},
      {"nonzero", replay_nonzero},
      {"repeat_interleave", replay_repeat_interleave},
      {"quantile", replay_quantile},
      {"binary_cross_entropy", replay_probability_loss},
      {"smooth_l1_loss", replay_smooth_l1_loss},
      {"cholesky", [](Sample& s) { return Tensors{linalg::cholesky(s.input(), {s.flag("upper")})}; }},
      {"solve", [](Sample& s) { return Tensors{linalg::solve(s.input(), s.tensor("other"))}; }},
      {"solve_triangular", replay_solve_triangular},
      {"inv", [](Sample& s) { return Tensors{linalg::inv(s.input())}; }},
      {"slogdet", replay_slogdet},
      {"rfft", fourier<rfft>},
      {"irfft", fourier<irfft>},
      {"stft", replay_stft},
      {"hann", replay_hann},
      {"melscale_fbanks", replay_mel_filters},
  };
}

}  // namespace weft::parity

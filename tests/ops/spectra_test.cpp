#include <weft/weft.hpp>

#include "tests/support/close.hpp"

#include <numbers>

using namespace weft;
using namespace weft::test;

namespace {

constexpr TensorOptions exact{.dtype = DType::float64};

// Some bins of a signal's spectrum, by the definition.
Tensor bins_by_definition(const Tensor& signal, const Tensor& bins) {
  const std::int64_t length = signal.size(0);
  const Tensor angles =
      to(outer(bins, arange(length)) % length, DType::float64) * 2 * std::numbers::pi / length;
  return stack({matmul(cos(angles), signal), -matmul(sin(angles), signal)}, 1);
}

}  // namespace

TEST_CASE("the transform is right at every kind of length, and irfft undoes it") {
  manual_seed(0);
  std::vector<std::int64_t> lengths{251,    257,   400, 514, 17 * 31, 37 * 37, 1024, 2 * 3 * 5 * 7 * 11,
                                    10'007, 48'000};
  for (std::int64_t length = 1; length <= 70; ++length) lengths.push_back(length);
  for (const std::int64_t length : lengths) {
    INFO(length);
    const Tensor signals = randn({2, length}, exact);
    const Tensor bins = cat({tensor({std::int64_t{0}, length / 2}), randint(length / 2 + 1, {20})});
    const Tensor spectra = rfft(signals);
    CHECK(distance(spectra[1][bins], bins_by_definition(signals[1], bins)) < 1e-11);
    CHECK(distance(irfft(spectra, {.n = length}), signals) < 1e-13);
    const Tensor rounded = rfft(to(signals, DType::float32));
    CHECK((norm(rounded - spectra) / norm(spectra)).item<double>() < 1e-6);
  }
}

TEST_CASE("quicker, rounder products leave spectra exact") {
  const Tensor signals = randn({300, 512});
  const Tensor expected = rfft(signals);
  set_float32_matmul_precision(Precision::medium);
  const Tensor spectra = rfft(signals);
  set_float32_matmul_precision(Precision::highest);
  CHECK(spectra.dtype() == DType::float32);
  CHECK(distance(spectra, expected) < 1e-4);
}

TEST_CASE("each packed signal has the frames that it has alone") {
  const PackedSequence signals(randn({190}), {100, 9, 81});
  const StftOptions options{.hop_length = 5, .window = hann_window(16)};
  const PackedSequence frames = stft(signals, 16, options);
  for (std::int64_t i = 0; i < signals.size(); ++i) {
    CHECK(distance(frames[i], transpose(stft(signals[i], 16, options), 0, 1)) < 1e-5);
  }
}

TEST_CASE("a long signal's frames are the spectra of its windows") {
  const Tensor signals = randn({2, 20'000});
  const Tensor expected = rfft(unfold(signals, 1, 256, 16));
  const StftOptions options{.hop_length = 16, .center = false};
  CHECK(distance(transpose(stft(signals, 256, options), 1, 2), expected) < 1e-4);
  CHECK(distance(stft(pack_sequence(unbind(signals)), 256, options).data(), flatten(expected, 0, 1)) < 1e-4);
}

TEST_CASE("the magnitude of silence has a gradient of 0") {
  const Tensor silence = zeros({64}, {.requires_grad = true});
  CHECK(equal(grad(sum(norm(stft(silence, 16), 2, -1)), {silence})[0], zeros({64})));
}

TEST_CASE("a step of scan may take a spectrum, at a length that nothing has used yet") {
  const PackedSequence x(randn({7, 90}), {3, 4});
  auto step = [](const Tensor& tokens, const std::vector<Tensor>&) {
    return ScanStep{.output = rfft(tokens), .state = {}};
  };
  const Tensor scanned = scan(step, x, {}, {.parallel = true}).output.data();
  CHECK(distance(scanned, rfft(x.data())) < 1e-4);
  CHECK(distance(irfft(scanned), x.data()) < 1e-5);
}

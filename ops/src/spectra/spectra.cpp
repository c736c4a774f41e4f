#include <weft/spectra.hpp>

#include <weft/views.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"
#include "ops/src/spectra/fourier.hpp"
#include "ops/src/tensor/parts.hpp"

#include <cmath>
#include <numbers>

namespace weft {

using namespace detail;

namespace {

// A view in which one dim stands at another place, and the rest keep their order. Both are wrapped.
Tensor with_dim_moved(const Tensor& x, std::int64_t from, std::int64_t to) {
  Dims order;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    if (dim != from) order.push_back(dim);
  }
  order.insert(to, from);
  return permute(x, order);
}

// x with `dim` first, cut or padded with zeros to a size.
Tensor first_and_resized(const Tensor& x, std::int64_t dim, std::int64_t size) {
  Tensor moved = with_dim_moved(x, dim, 0);
  if (size <= moved.size(0)) return narrow(moved, 0, 0, size);
  return cat({moved, filled(with_size(moved.shape(), 0, size - moved.size(0)), 0, x.dtype(), x.device())});
}

// [N, ...] gives [N / 2 + 1, ..., 2], as a view.
Tensor spectra_along_first(const Tensor& x) {
  const Shape others = without_dim(x.shape(), 0);
  const Tensor spectra = spectra_of_columns(reshape(x, {x.size(0), others.numel()}));
  return reshape(transpose(spectra, 1, 2), followed_by(with_size(x.shape(), 0, spectra.size(0)), {2}));
}

// A contiguous result, divided as `norm` asks if it is this direction's turn.
Tensor scaled_for(FftNorm direction, const Tensor& x, FftNorm norm, std::int64_t length) {
  if (norm == FftNorm::ortho) return contiguous(x) / std::sqrt(static_cast<double>(length));
  return norm == direction ? contiguous(x) / length : contiguous(x);
}

// Cuts signals into frames, and transforms those.
class Framing {
 public:
  Framing(const Tensor& x, std::int64_t n_fft, const StftOptions& options)
      : options_(options), size_(n_fft), hop_(options.hop_length.value_or(n_fft / 4)) {
    check_floating(x, "the signal");
    check(size_ > 0 && hop_ > 0, "expected a positive n_fft and hop_length, but got {} and {}", size_, hop_);
    const std::int64_t width = options.win_length.value_or(size_);
    check(width > 0 && width <= size_, "expected a win_length from 1 to n_fft = {}, but got {}", size_,
          width);
    const Tensor window =
        options.window.defined() ? options.window : filled({width}, 1, x.dtype(), x.device());
    check_same_device(x, window);
    check(window.shape() == Shape{width},
          "expected a window of shape [{}], but got {}; win_length gives its length, which is at most n_fft",
          width, window.shape());
    const std::int64_t before = (size_ - width) / 2;
    window_ = pad(to(window, x.dtype()), {before, size_ - width - before});
  }

  std::int64_t least_length() const {
    if (!options_.center) return size_;
    if (options_.pad_mode == PadMode::reflect) return size_ / 2 + 1;
    return options_.pad_mode == PadMode::circular ? std::max<std::int64_t>(size_ / 2, 1) : 1;
  }

  // [..., L] gives [..., frames, n_fft].
  Tensor frames(const Tensor& x) const {
    const Tensor padded = options_.center ? pad(x, {size_ / 2, size_ / 2}, {.mode = options_.pad_mode}) : x;
    return unfold(padded, -1, size_, hop_);
  }

  // [..., frames, n_fft] gives [..., 2], with the bins at `bins_dim` and the frames at `frames_dim`.
  Tensor spectra(const Tensor& frames, std::int64_t bins_dim, std::int64_t frames_dim) const {
    // A long signal goes piece by piece, so that the steps of the transform stay in cache.
    constexpr std::int64_t piece_samples = 1 << 18;
    const std::int64_t samples_at_once = std::max<std::int64_t>(without_dim(frames.shape(), -2).numel(), 1);
    Shape upright(std::vector<std::int64_t>(frames.dim(), 1));
    upright[0] = size_;
    std::vector<Tensor> pieces =
        split(frames, std::max<std::int64_t>(piece_samples / samples_at_once, 64), -2);
    for (Tensor& piece : pieces) {
      const Tensor columns =
          contiguous(with_dim_moved(piece, piece.dim() - 1, 0)) * reshape(window_, upright);
      piece = with_dim_moved(spectra_along_first(columns), 0, bins_dim);
    }
    const Tensor result = cat(pieces, frames_dim);
    return options_.normalized ? result / std::sqrt(static_cast<double>(size_)) : result;
  }

 private:
  const StftOptions& options_;
  std::int64_t size_;
  std::int64_t hop_;
  Tensor window_;
};

// Slaney's scale is linear up to 1,000 Hz, which is 15 mels, and then takes 27 mels for a factor of 6.4.
constexpr double slaney_knee_hertz = 1000;
constexpr double slaney_knee_mels = 15;
constexpr double slaney_log_step = 1.8562979903656263 / 27;

double mels_of(double hertz, MelScale scale) {
  if (scale == MelScale::htk) return std::log1p(hertz / 700);  // in a unit of its own, which cancels
  const double share = hertz / slaney_knee_hertz;
  return share < 1 ? share * slaney_knee_mels : slaney_knee_mels + std::log(share) / slaney_log_step;
}

Tensor hertz_of(const Tensor& mels, MelScale scale) {
  if (scale == MelScale::htk) return 700 * expm1(mels);
  const Tensor above = exp((mels - slaney_knee_mels) * slaney_log_step);
  return slaney_knee_hertz * where(mels < slaney_knee_mels, mels / slaney_knee_mels, above);
}

// Float64 values from the CPU, in the dtype and on the device that the options name or imply.
Tensor table_for(const Tensor& values, const auto& options) {
  const Tensor model = zeros({}, {.dtype = options.dtype, .device = options.device});
  check_floating(model, "the dtype");
  return to(to(values, model.dtype()), model.device());
}

}  // namespace

Tensor rfft(const Tensor& x, const FftOptions& options) {
  const Op op("rfft");
  const std::int64_t dim = wrap_existing_dim(options.dim, x);
  const std::int64_t length = options.n.value_or(x.size(dim));
  check(length > 0, "expected a length of at least 1, but got {}", length);
  const Tensor signals = first_and_resized(to(x, promote(x.dtype(), DType::float32)), dim, length);
  return scaled_for(FftNorm::forward, with_dim_moved(spectra_along_first(signals), 0, dim), options.norm,
                    length);
}

Tensor irfft(const Tensor& spectrum, const FftOptions& options) {
  const Op op("irfft");
  check_floating(spectrum, "the spectrum");
  check(spectrum.dim() >= 2 && spectrum.size(-1) == 2,
        "expected a spectrum [..., F, 2] of real and imaginary parts, but got shape {}", spectrum.shape());
  const std::int64_t dim = wrap_dim(options.dim, spectrum.dim() - 1);
  const std::int64_t length = options.n.value_or(2 * (spectrum.size(dim) - 1));
  check(length > 0, "expected a length of at least 1, but got {}", length);
  const Tensor bins = first_and_resized(spectrum, dim, length / 2 + 1);
  const Shape shape = with_size(without_dim(bins.shape(), -1), 0, length);
  const Tensor columns = transpose(reshape(bins, {bins.size(0), shape.numel() / length, 2}), 1, 2);
  const Tensor signals = reshape(signals_of_columns(columns, length), shape);
  return scaled_for(FftNorm::backward, with_dim_moved(signals, 0, dim), options.norm, length);
}

Tensor hann_window(StrictInt length, const HannWindowOptions& options) {
  const Op op("hann_window");
  check(length >= 0, "expected a length that is not negative, but got {}", length);
  const Tensor steps = arange(std::int64_t{length}, {.dtype = DType::float64});
  if (length <= 1) return table_for(ones_like(steps), options);
  const std::int64_t period = length - (options.periodic ? 0 : 1);
  return table_for(square(sin(steps * std::numbers::pi / period)), options);
}

Tensor stft(const Tensor& x, StrictInt n_fft, const StftOptions& options) {
  const Op op("stft");
  const Framing framing(x, n_fft, options);
  check(x.dim() > 0 && x.size(-1) >= framing.least_length(),
        "expected signals [..., L] of at least {} samples, but got shape {}; the samples go in the last dim",
        framing.least_length(), x.shape());
  return framing.spectra(framing.frames(x), x.dim() - 1, x.dim());
}

PackedSequence stft(const PackedSequence& x, StrictInt n_fft, const StftOptions& options) {
  const Op op("stft");
  const Framing framing(x.data(), n_fft, options);
  check(x.data().dim() == 1, "expected one sample for each token, but got tokens {}; select a channel",
        x.data().shape());
  std::vector<Tensor> frames{reshape(narrow(x.data(), 0, 0, 0), {0, n_fft})};  // in case the batch is empty
  std::vector<std::int64_t> counts;
  for (const Tensor& signal : unpack_sequence(x)) {
    check(signal.size(0) >= framing.least_length(), "expected at least {} samples, but sequence {} has {}",
          framing.least_length(), counts.size(), signal.size(0));
    frames.push_back(framing.frames(signal));
    counts.push_back(frames.back().size(0));
  }
  return {framing.spectra(cat(frames), 1, 0), std::move(counts)};
}

Tensor melscale_fbanks(StrictInt n_freqs, double f_min, double f_max, StrictInt n_mels, StrictInt sample_rate,
                       const MelOptions& options) {
  const Op op("melscale_fbanks");
  check(n_freqs > 1 && n_mels > 0, "expected at least 2 frequencies and 1 filter, but got {} and {}", n_freqs,
        n_mels);
  const double nyquist = static_cast<double>(sample_rate) / 2;
  check(0 <= f_min && f_min < f_max && f_max <= nyquist,
        "expected 0 <= f_min < f_max <= sample_rate / 2, but got {}, {} and a rate of {}", f_min, f_max,
        sample_rate);
  const TensorOptions exact{.dtype = DType::float64};
  const MelScale scale = options.mel_scale;
  const Tensor corners =
      hertz_of(linspace(mels_of(f_min, scale), mels_of(f_max, scale), n_mels + 2, exact), scale);
  const Tensor low = narrow(corners, 0, 0, n_mels);
  const Tensor peak = narrow(corners, 0, 1, n_mels);
  const Tensor high = narrow(corners, 0, 2, n_mels);
  const Tensor hertz = unsqueeze(linspace(0, nyquist, n_freqs, exact), 1);
  const Tensor filters = relu(minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)));
  return table_for(options.norm == MelNorm::slaney ? filters * 2 / (high - low) : filters, options);
}

}  // namespace weft

// Fourier transforms of real signals, at any length. There is no complex dtype: a spectrum has a last dim of
// 2, for the real and the imaginary part, as `torch.view_as_real` gives it.
#pragma once

#include <weft/creation.hpp>
#include <weft/joining.hpp>
#include <weft/packed_sequence.hpp>

#include <optional>

namespace weft {

/// Which direction of a transform divides by the length N. With `ortho` each divides by its root.
enum class FftNorm : std::uint8_t { backward, forward, ortho };

struct FftOptions {
  /// The signal's length N, to which the input is cut or padded with zeros. `irfft` needs it for an odd N.
  std::optional<std::int64_t> n{};
  StrictInt dim = -1;                ///< of the signal; a spectrum's last dim of 2 does not count
  FftNorm norm = FftNorm::backward;  ///< the same for both directions
};

/// The spectrum of a signal: [..., N] gives [..., N / 2 + 1, 2].
[[nodiscard]] Tensor rfft(const Tensor& x, const FftOptions& options = {});

/// The signal of a spectrum: [..., F, 2] gives [..., 2 (F - 1)], unless `n` names another length.
[[nodiscard]] Tensor irfft(const Tensor& spectrum, const FftOptions& options = {});

struct HannWindowOptions {
  bool periodic = true;            ///< as `stft` wants it; false gives the symmetric window of filter design
  std::optional<DType> dtype{};    ///< float32 by default
  std::optional<Device> device{};  ///< the CPU by default
};

/// A raised cosine, [length].
[[nodiscard]] Tensor hann_window(StrictInt length, const HannWindowOptions& options = {});

struct StftOptions {
  std::optional<std::int64_t> hop_length{};  ///< from one frame to the next; `n_fft / 4` by default
  std::optional<std::int64_t>
      win_length{};    ///< of the window, which is centred in its frame; `n_fft` by default
  Tensor window{};     ///< [win_length]; all ones by default
  bool center = true;  ///< pads both ends by `n_fft / 2`, which centres frame t on `t * hop_length`
  PadMode pad_mode = PadMode::reflect;  ///< how `center` pads
  bool normalized = false;              ///< divides by the root of `n_fft`
};

/// The spectra of overlapping frames of `n_fft` samples: [..., L] gives [..., n_fft / 2 + 1, frames, 2].
/// `sum(square(spectra), -1)` is their power, and `norm(spectra, 2, -1)` their magnitude.
[[nodiscard]] Tensor stft(const Tensor& x, StrictInt n_fft, const StftOptions& options = {});

/// The spectra of the frames of each sequence alone. Tokens that are single samples give tokens [n_fft / 2 +
/// 1, 2].
[[nodiscard]] PackedSequence stft(const PackedSequence& x, StrictInt n_fft, const StftOptions& options = {});

/// `htk` is logarithmic in 700 Hz + f. `slaney` is linear up to 1,000 Hz, as in librosa and Whisper.
enum class MelScale : std::uint8_t { htk, slaney };

/// Filters have a peak of 1, or with `slaney` an area of 1.
enum class MelNorm : std::uint8_t { none, slaney };

struct MelOptions {
  MelNorm norm = MelNorm::none;        ///< of each filter
  MelScale mel_scale = MelScale::htk;  ///< on which the filters are evenly spaced
  std::optional<DType> dtype{};        ///< float32 by default
  std::optional<Device> device{};      ///< the CPU by default
};

/// torchaudio's triangular filters from `f_min` to `f_max` Hz, as [n_freqs, n_mels]. `n_freqs` is
/// `n_fft / 2 + 1`, and `matmul(power, filters)` turns [..., n_freqs] into [..., n_mels].
[[nodiscard]] Tensor melscale_fbanks(StrictInt n_freqs, double f_min, double f_max, StrictInt n_mels,
                                     StrictInt sample_rate, const MelOptions& options = {});

}  // namespace weft

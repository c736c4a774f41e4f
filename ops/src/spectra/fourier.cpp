// Cooley and Tukey's algorithm, with one batched matrix product for each factor of the length.
//
// After the factors whose product is L, there are transforms of length L of the signal's every (N / L)-th
// sample, as [bins, real and imaginary part, N / L offsets, C]. The next factor R merges R of those, which
// turns bin k into the bins k + L q for q < R. That is a small matrix for each k, twiddle factors included.
// Bins stay in the order in which they arise, and one `index_select` sorts them at the end.
#include "ops/src/spectra/fourier.hpp"

#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/precision.hpp>
#include <weft/views.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <complex>
#include <memory>
#include <numbers>

namespace weft::detail {
namespace {

using Integers = std::vector<std::int64_t>;

// Nothing where the length has a large prime factor. The matrices for a factor R that is followed by factors
// of product P hold 2 N R / P numbers, so the last factor of a long signal is small.
Integers radices_of(std::int64_t length) {
  constexpr std::int64_t most_first = 256;  // the first is cheap, as its input is real
  constexpr std::int64_t most_later = 32;
  Integers radices;
  while (length > most_later) {
    std::int64_t wanted = length > 512 ? 8 : 16;
    if (radices.empty() && length > 8192) wanted = 4;
    std::int64_t radix = wanted;
    while (length % radix != 0) --radix;
    for (std::int64_t prime = wanted + 1; radix == 1 && prime <= most_later; ++prime) {
      if (length % prime == 0) radix = prime;
    }
    if (radix == 1) break;
    radices.push_back(radix);
    length /= radix;
  }
  if (length > most_first) return {};
  radices.push_back(length);
  std::ranges::reverse(radices);
  return radices;
}

// The constants for one length and dtype, on the CPU.
struct FourierPlan {
  std::int64_t length;
  DType dtype;
  std::vector<Tensor> matrices{};  // for each factor [bins so far, 2 × new bins of each, 1 or 2 parts × R]
  Tensor places{};                 // where each of the bins 0 to N / 2 ends up
  const FourierPlan* older = nullptr;
};

// e^(-2πi k / n) for each k below n. The quarter turns are exact, so that real bins come out real.
std::vector<std::complex<double>> roots_of_unity(std::int64_t n) {
  std::vector<std::complex<double>> roots(n);
  for (std::int64_t k = 0; k < n; ++k) {
    roots[k] = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
    if (4 * k % n == 0) roots[k] = {std::round(roots[k].real()), std::round(roots[k].imag())};
  }
  return roots;
}

// The matrices that merge `radix` transforms into one of `size`, where row i gives `bins[i]`. A real signal's
// bin N - k is the conjugate of its bin k, so the last factor gives the lower bin for each upper one.
template <class T>
void fill_matrices(T* row, const Integers& bins, std::int64_t radix, std::int64_t size, bool is_last) {
  const std::vector<std::complex<double>> roots = roots_of_unity(size);
  const bool has_real_input = size == radix;
  const std::int64_t width = has_real_input ? radix : 2 * radix;
  for (const std::int64_t bin : bins) {
    const double sign = is_last && 2 * bin > size ? -1 : 1;
    for (std::int64_t j = 0; j < radix; ++j) {
      const std::complex<double> root = roots[j * bin % size];
      row[j] = static_cast<T>(root.real());
      row[width + j] = static_cast<T>(sign * root.imag());
      if (has_real_input) continue;
      row[radix + j] = static_cast<T>(-root.imag());
      row[width + radix + j] = static_cast<T>(sign * root.real());
    }
    row += 2 * width;
  }
}

FourierPlan make_plan(std::int64_t length, DType dtype) {
  FourierPlan plan{length, dtype};
  Integers bins{0};
  std::int64_t size = 1;
  for (const std::int64_t radix : radices_of(length)) {
    const bool is_first = size == 1;
    const std::int64_t made = is_first ? radix / 2 + 1 : radix;  // the others would be conjugates
    Integers merged;
    for (const std::int64_t bin : bins) {
      for (std::int64_t q = 0; q < made; ++q) merged.push_back(bin + size * q);
    }
    size *= radix;
    const Tensor matrices =
        allocate({bins.size(), 2 * made, is_first ? radix : 2 * radix}, dtype, cpu_device());
    with_float_type(dtype, [&]<class T>(T) {
      fill_matrices(matrices.mutable_data<T>(), merged, radix, size, size == length);
    });
    plan.matrices.push_back(matrices);
    bins = std::move(merged);
  }
  Integers places(length / 2 + 1);
  for (std::int64_t place = 0; const std::int64_t bin : bins) places[std::min(bin, length - bin)] = place++;
  plan.places = from_vector(places);
  return plan;
}

// Plans are kept for good, up to a limit, in a list that takes no lock to read. `own` holds one past the
// limit.
const FourierPlan& plan_for(std::int64_t length, DType dtype, std::unique_ptr<FourierPlan>& own) {
  constexpr std::int64_t most_kept_bytes = 64 << 20;
  static constinit std::atomic<const FourierPlan*> newest = nullptr;
  static constinit std::atomic<std::int64_t> kept_bytes = 0;
  for (const FourierPlan* plan = newest; plan != nullptr; plan = plan->older) {
    if (plan->length == length && plan->dtype == dtype) return *plan;
  }
  own = std::make_unique<FourierPlan>(make_plan(length, dtype));
  std::int64_t bytes = 0;
  for (const Tensor& matrices : own->matrices) bytes += matrices.numel() * element_size(dtype);
  if (kept_bytes + bytes > most_kept_bytes) return *own;
  kept_bytes += bytes;
  FourierPlan* const plan = own.release();
  while (!newest.compare_exchange_weak(plan->older, plan)) continue;
  return *plan;
}

Tensor by_factors(const Tensor& signals) {
  const std::int64_t length = signals.size(0);
  std::unique_ptr<FourierPlan> own;
  const FourierPlan& plan = plan_for(length, signals.dtype(), own);
  Tensor state = signals;
  for (const Tensor& matrices : plan.matrices) {
    state = matmul(to(matrices, signals.device()), reshape(state, {matrices.size(0), matrices.size(2), -1}));
  }
  return index_select(reshape(state, {-1, 2, signals.size(1)}), 0, to(plan.places, signals.device()));
}

// Of complex numbers [rows, 2, ...].
Tensor complex_product(const Tensor& a, const Tensor& b) {
  const std::vector<Tensor> x = unbind(a, 1);
  const std::vector<Tensor> y = unbind(b, 1);
  return stack({x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]}, 1);
}

// Bluestein's algorithm, for a length with a large prime factor. As 2 j k = j² + k² - (k - j)², the transform
// is a convolution with the chirp e^(πi k² / N), and that can be done at any longer length.
Tensor by_convolution(const Tensor& signals) {
  const std::int64_t length = signals.size(0);
  const std::int64_t bins = length / 2 + 1;
  const auto longer = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(length + bins)));
  const Tensor lags = arange(1 - length, bins, {.device = signals.device()});
  const Tensor angles =
      to(lags * lags % (2 * length), DType::float64) * (std::numbers::pi / static_cast<double>(length));
  const Tensor chirp = to(stack({cos(angles), sin(angles)}, 1), signals.dtype());
  const Tensor conjugate = unsqueeze(to(stack({cos(angles), -sin(angles)}, 1), signals.dtype()), 2);

  // The real and the imaginary part are transformed as two real signals: [bins, their own 2, those 2, C].
  auto spectra = [&](const Tensor& x) {
    return unflatten(by_factors(pad(flatten(x, 1), {0, 0, 0, longer - x.size(0)})), 2, {2, -1});
  };
  const Tensor of_signals = spectra(unsqueeze(signals, 1) * flip(narrow(conjugate, 0, 0, length), 0));
  const std::vector<Tensor> a = unbind(of_signals, 2);
  const std::vector<Tensor> b = unbind(spectra(chirp), 2);
  const Tensor product = cat({complex_product(a[0], b[0]) - complex_product(a[1], b[1]),
                              complex_product(a[0], b[1]) + complex_product(a[1], b[0])},
                             2);
  const Tensor convolved = narrow(signals_of_columns(product, longer), 0, length - 1, bins) / longer;
  return complex_product(unflatten(convolved, 1, {2, -1}), narrow(conjugate, 0, length - 1, bins));
}

// The real minus the imaginary part of all N bins. That is Hartley's transform, which is its own inverse.
Tensor hartley_of(const Tensor& spectra, std::int64_t length) {
  const Tensor real = select(spectra, 1, 0);
  const std::int64_t pairs = (length - 1) / 2;  // the bins that have a conjugate
  const Tensor paired = narrow(real, 0, 1, pairs);
  const Tensor imaginary = narrow(select(spectra, 1, 1), 0, 1, pairs);
  return cat(
      {narrow(real, 0, 0, 1), paired - imaginary, slice(real, 0, 1 + pairs), flip(paired + imaginary, 0)});
}

}  // namespace

Tensor spectra_of_columns(const Tensor& signals) {
  end_any_trace();  // a plan must not be made of a trace's memory
  const std::int64_t length = signals.size(0);
  if (signals.numel() == 0) return reshape(signals, {length / 2 + 1, 2, 0});
  if (signals.dtype() == DType::float32 && get_float32_matmul_precision() != Precision::highest) {
    return to(spectra_of_columns(to(signals, DType::float64)), DType::float32);  // whose products never round
  }
  return radices_of(length).empty() ? by_convolution(signals) : by_factors(signals);
}

Tensor signals_of_columns(const Tensor& spectra, std::int64_t length) {
  return hartley_of(spectra_of_columns(hartley_of(spectra, length)), length);
}

}  // namespace weft::detail

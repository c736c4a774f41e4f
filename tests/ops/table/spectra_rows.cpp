#include <weft/spectra.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// The numbers are the norm, and perhaps the length.
FftOptions fft_options(const Call& c) {
  return {.n = c.numbers.size() > 1 ? std::optional(c.integer(1)) : std::nullopt,
          .dim = c.dims.empty() ? -1 : c.dims[0],
          .norm = c.choice<FftNorm>(0)};
}

}  // namespace

// 40 takes two factors, and the prime 257 a convolution.
Rows spectra_rows() {
  return {
      {"rfft",
       [](const Call& c) { return rfft(c[0], fft_options(c)); },
       {{{real({2, 40})}, {1}, {0}},
        {{real({7, 2})}, {0}, {1}},
        {{real({2, 5, 2})}, {1}, {2, 4}},
        {{real({3})}, {}, {0, 257}},
        {{real({1})}, {}, {0}},
        {{real({0, 4})}, {1}, {0}}},
       Dtypes::numbers,
       {{{{real({2, 0})}, {}, {0}}, "at least 1"}}},
      {"irfft",
       [](const Call& c) { return irfft(c[0], fft_options(c)); },
       {{{real({2, 21, 2})}, {}, {0}},
        {{real({4, 2})}, {}, {1, 7}},
        {{real({3, 2})}, {}, {2, 9}},
        {{real({3, 2})}, {}, {0, 1}},
        {{real({0, 3, 2})}, {}, {0}}},
       Dtypes::floats,
       {{{{real({2, 5})}, {}, {0}}, "[..., F, 2]"}}},
      {"stft",
       [](const Call& c) {
         return stft(
             c[0], 8,
             {.hop_length = 3, .win_length = 5, .window = c[1], .center = c.flag(0), .normalized = true});
       },
       {{{real({2, 14}), real({5})}, {}, {1}}, {{real({8}), none()}, {}, {0}}},
       Dtypes::floats,
       {{{{real({7}), none()}, {}, {0}}, "at least 8 samples"},
        {{{real({9}), real({4})}, {}, {0}}, "win_length"}}},
      {"stft",
       [](const Call& c) { return stft(packed(c), 4, {.hop_length = 2, .window = c[1]}).data(); },
       {{{real({12}), real({4})}, {}, {3, 9}}, {{real({0}), real({4})}, {}, {}}},
       Dtypes::floats,
       {{{{real({12}), real({4})}, {}, {10, 2}}, "sequence 1 has 2"}}},
      {"hann_window",
       [](const Call& c) {
         return hann_window(c.integer(0),
                            {.periodic = c.flag(1), .dtype = c.options.dtype, .device = c.options.device});
       },
       {{{}, {}, {8, 1}}, {{}, {}, {5, 0}}, {{}, {}, {1, 0}}, {{}, {}, {0, 1}}},
       Dtypes::floats,
       {{{{}, {}, {-1, 0}}, "not negative"}}},
      {"melscale_fbanks",
       [](const Call& c) {
         return melscale_fbanks(
             33, 0, c.number(0), 6, 8000,
             {c.choice<MelNorm>(1), c.choice<MelScale>(1), c.options.dtype, c.options.device});
       },
       {{{}, {}, {4000, 0}}, {{}, {}, {3000, 1}}},
       Dtypes::floats,
       {{{{}, {}, {8000, 0}}, "sample_rate / 2"}}},
  };
}

}  // namespace weft::table

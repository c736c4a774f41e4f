#pragma once

#include <weft/dtype.hpp>

#include <cstdint>

namespace weft::checks {
class ErrorNote;
class Op;
}  // namespace weft::checks

namespace weft::detail {

struct Timings;

struct ThreadState {
  bool grad_enabled = true;
  bool detect_anomaly = false;
  bool recomputing = false;  // in the second run of a `checkpoint`
  bool plain_twins = false;  // fused ops run their twins
  bool plain_scans = false;  // `scan` ignores `.parallel`
  // What creation ops make where no dtype is named. A gradient check that widens a float32 model widens this
  // too, so that a state which the model starts from `zeros({batch, width})` still fits.
  DType default_real_dtype = DType::float32;
  std::uint32_t passes_without_optimizer = 0;     // backward passes whose leaves no optimizer held
  const checks::Op* op = nullptr;                 // the innermost
  const checks::ErrorNote* error_note = nullptr;  // the outermost
  Timings* timings = nullptr;
  std::uint64_t clock = 0;  // orders this thread's graph nodes
};

// The default TLS model would cost a function call for each access. nvcc warns of the attribute.
#ifndef __CUDACC__
[[gnu::tls_model("initial-exec")]]
#endif
extern constinit thread_local ThreadState this_thread;

}  // namespace weft::detail

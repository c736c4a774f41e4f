#pragma once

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
  bool plain_twins = false;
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

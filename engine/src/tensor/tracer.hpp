// What the engine knows of tracing. While `scan` traces a step, a tracer takes the CPU backend's place on
// that thread and notes each call. So an op needs no code of its own to be traced.
#pragma once

#include <weft/tensor.hpp>

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

class Tracer : public Backend {
 public:
  // This tracer for the CPU's backend. Any other is given back, and spoils the trace.
  virtual Backend& in_place_of(Backend& backend) noexcept = 0;

  // The step does something that a trace could not repeat. It throws if the step's rows hold no real values.
  virtual void end(const char* reason) = 0;

  // Refuses with the message at any step where one of the contiguous booleans is false.
  virtual void check_at_each_step(const View& conditions, const std::string& message) = 0;

  // A derivative will read this tensor.
  virtual void note_saved(const Tensor& x) = 0;

  bool has_custom_derivative = false;
};

// The default TLS model would cost a function call for each access.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Tracer* current_tracer;

// The one place where calls are routed to a tracer.
inline Backend& routed(Backend& backend) noexcept {
  if (current_tracer == nullptr) [[likely]] {
    return backend;
  }
  return current_tracer->in_place_of(backend);
}

// For what a trace could not repeat. The profiler shows the reason after the op's name.
inline void end_any_trace(const char* reason = "cannot be repeated from a trace") {
  if (current_tracer != nullptr) current_tracer->end(reason);
}

// A derivative that the user wrote may do anything, so a trace examines it more closely.
inline void note_custom_derivative() {
  if (current_tracer != nullptr) current_tracer->has_custom_derivative = true;
}

// Has the profiler of this thread, which must have one, print a line below its table.
void add_profiler_note(const std::string& note);

}  // namespace weft::detail

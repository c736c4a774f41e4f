// The scope that every public op opens, and the checks that speak in its name.
#pragma once

#include <weft/tensor.hpp>

#include <fmt/core.h>

#include <cfloat>
#include <cstdint>

namespace weft::detail {

class ErrorNote;
class Op;
struct Timings;

struct ThreadState {
  bool grad_enabled = true;
  bool detect_anomaly = false;
  bool plain_twins = false;
  const Op* op = nullptr;                 // the innermost
  const ErrorNote* error_note = nullptr;  // the outermost
  Timings* timings = nullptr;
  Backend* tracer = nullptr;  // takes the CPU backend's calls, while `scan` traces a step
  std::uint64_t clock = 0;    // orders this thread's graph nodes
};

// The default TLS model would cost a function call for each access.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadState this_thread;

// Names the work in its scope. Graph nodes and the profiler take the innermost name; errors take the
// outermost, which is the function that the user called.
class Op {
 public:
  enum class Phase : bool { forward, backward };

  explicit Op(const char* name, Phase phase = Phase::forward)
      : name_(name), outer_(this_thread.op), phase_(phase) {
    if (this_thread.timings != nullptr) start_timing();
    this_thread.op = this;
  }
  ~Op() {
    if (timed_) stop_timing();
    this_thread.op = outer_;
  }
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  const char* name() const { return name_; }
  const Op* outer() const { return outer_; }
  bool is_backward() const { return phase_ == Phase::backward; }

 private:
  void start_timing();
  void stop_timing() const noexcept;

  const char* name_;
  const Op* outer_;
  Phase phase_;
  bool timed_ = false;
};

// Adds its text to the message of any refusal on this thread, until the end of its scope. Where notes nest,
// only the outermost speaks.
class ErrorNote {
 public:
  ErrorNote() {
    if (this_thread.error_note == nullptr) this_thread.error_note = this;
  }
  virtual ~ErrorNote() {
    if (this_thread.error_note == this) this_thread.error_note = nullptr;
  }
  ErrorNote(const ErrorNote&) = delete;
  ErrorNote& operator=(const ErrorNote&) = delete;

  virtual std::string text() const = 0;
};

[[noreturn]] void throw_error(fmt::string_view message, fmt::format_args values);

// Throws "<op>: <message>".
template <class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* message, const Values&... values) {
  throw_error(message, fmt::make_format_args(values...));
}

// The message is formatted only on failure.
template <class... Values>
void check(bool condition, const char* message, const Values&... values) {
  if (!condition) [[unlikely]] {
    refuse(message, values...);
  }
}

inline void check_floating(const Tensor& x, const char* argument) {
  check(is_floating_point(x.dtype()), "expected {} to be float32 or float64, but got {}", argument,
        x.dtype());
}

inline void check_shape(const Tensor& x, const Shape& shape, const char* argument) {
  check(x.shape() == shape, "expected {} of shape {}, but got {}", argument, shape, x.shape());
}

inline void check_same_device(const Tensor& a, const Tensor& b) {
  check(a.device() == b.device(), "expected all tensors on one device, but got {} and {}", a.device(),
        b.device());
}

// For weights and states, which are never promoted.
inline void check_like(const Tensor& x, const Tensor& input, const char* argument) {
  check_same_device(input, x);
  check(x.dtype() == input.dtype(),
        "expected {} to be {} like the input, but got {}; convert one of them with to()", argument,
        input.dtype(), x.dtype());
}

inline void check_non_negative(double value, const char* argument) {
  check(value >= 0 && value <= DBL_MAX, "expected a finite {} of at least 0, but got {}", argument, value);
}

inline void check_probability(double p, const char* argument) {
  check(p >= 0 && p <= 1, "expected {} between 0 and 1, but got {}", argument, p);
}

struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }

  template <class T, class Context>
  auto format(const T& value, Context& context) const {
    // Not format_to, whose symbol in a libfmt built by g++ is not the one that clang asks for.
    auto out = context.out();
    for (const char letter : to_string(value)) *out++ = letter;
    return out;
  }
};

}  // namespace weft::detail

template <>
struct fmt::formatter<weft::Shape> : weft::detail::ToStringFormatter {};
template <>
struct fmt::formatter<weft::Dims> : weft::detail::ToStringFormatter {};
template <>
struct fmt::formatter<weft::DType> : weft::detail::ToStringFormatter {};
template <>
struct fmt::formatter<weft::Device> : weft::detail::ToStringFormatter {};

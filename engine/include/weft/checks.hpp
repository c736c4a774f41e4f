// Refusing bad arguments as Weft does, in a layer or an op of your own.
#pragma once

#include <weft/detail/message.hpp>
#include <weft/detail/thread_state.hpp>
#include <weft/tensor.hpp>

#include <cfloat>

/// Checks of arguments. They are apart from `weft`, as many programs have a `check` or an `Op` of their own.
namespace weft::checks {

/// Names the work in its scope. Graph nodes and the profiler take the innermost name; errors take the
/// outermost, which is the function that the user called.
class Op {
 public:
  /// For Weft's own use.
  enum class Phase : bool { forward, backward };

  /// The name is not copied: give a literal.
  [[nodiscard]] explicit Op(const char* name, Phase phase = Phase::forward)
      : name_(name), outer_(detail::this_thread.op), phase_(phase) {
    if (detail::this_thread.timings != nullptr) start_timing();
    detail::this_thread.op = this;
  }
  ~Op() {
    if (timed_) stop_timing();
    detail::this_thread.op = outer_;
  }
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  /// The name that it was given.
  const char* name() const { return name_; }

  /// The `Op` whose scope this one is in, or null.
  const Op* outer() const { return outer_; }

  /// Whether it names a derivative.
  bool is_backward() const { return phase_ == Phase::backward; }

 private:
  void start_timing();
  void stop_timing() const noexcept;

  const char* name_;
  const Op* outer_;
  Phase phase_;
  bool timed_ = false;
};

/// Adds its text to the message of any refusal on this thread, until the end of its scope. Where notes nest,
/// only the outermost speaks.
class ErrorNote {
 public:
  ErrorNote() {
    if (detail::this_thread.error_note == nullptr) detail::this_thread.error_note = this;
  }
  virtual ~ErrorNote() {
    if (detail::this_thread.error_note == this) detail::this_thread.error_note = nullptr;
  }
  ErrorNote(const ErrorNote&) = delete;
  ErrorNote& operator=(const ErrorNote&) = delete;

  /// What to add. It is asked for only when something is refused.
  virtual std::string text() const = 0;
};

/// Throws an `Error` that reads "<op>: <message>". Each `{}` in the message stands for the next value: a
/// number, a string, or anything that has a `to_string`, such as a shape. Write `{{` and `}}` for braces.
template <class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* message, const Values&... values) {
  detail::throw_error(message, {detail::MessageValue(values)...});
}

/// Refuses unless the condition holds. The message costs nothing until then.
template <class... Values>
void check(bool condition, const char* message, const Values&... values) {
  if (!condition) [[unlikely]] {
    refuse(message, values...);
  }
}

/// `check` on every one of these booleans. Unlike a look at their values, it lets `scan` trace the step.
template <class... Values>
void check_all(const Tensor& conditions, const char* message, const Values&... values) {
  detail::throw_unless_all(conditions, message, {detail::MessageValue(values)...});
}

/// Refuses x unless it is float32 or float64. `argument` is what the message calls it.
inline void check_floating(const Tensor& x, const char* argument) {
  check(is_floating_point(x.dtype()), "expected {} to be float32 or float64, but got {}", argument,
        x.dtype());
}

/// Refuses x unless it has that shape.
inline void check_shape(const Tensor& x, const Shape& shape, const char* argument) {
  check(x.shape() == shape, "expected {} of shape {}, but got {}", argument, shape, x.shape());
}

/// Refuses tensors on different devices.
inline void check_same_device(const Tensor& a, const Tensor& b) {
  check(a.device() == b.device(), "expected all tensors on one device, but got {} and {}", a.device(),
        b.device());
}

/// Refuses a weight or a state unless it has the input's dtype and device.
inline void check_like(const Tensor& x, const Tensor& input, const char* argument) {
  check_same_device(input, x);
  check(x.dtype() == input.dtype(),
        "expected {} to be {} like the input, but got {}; convert one of them with to()", argument,
        input.dtype(), x.dtype());
}

/// Refuses a number that is negative, infinite or NaN.
inline void check_non_negative(double value, const char* argument) {
  check(value >= 0 && value <= DBL_MAX, "expected a finite {} of at least 0, but got {}", argument, value);
}

/// Refuses a number outside [0, 1].
inline void check_probability(double p, const char* argument) {
  check(p >= 0 && p <= 1, "expected {} between 0 and 1, but got {}", argument, p);
}

}  // namespace weft::checks

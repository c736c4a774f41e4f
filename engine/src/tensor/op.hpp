// What all of Weft's own sources use: <weft/checks.hpp>, scoped settings, and fmt for shapes and dtypes.
#pragma once

#include <weft/checks.hpp>

#include <fmt/core.h>

#include <type_traits>
#include <utility>

namespace weft::detail {

using namespace checks;

// Gives a variable another value, until the end of the scope.
template <class T>
class ScopedValue {
 public:
  [[nodiscard]] ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, value)) {}
  ~ScopedValue() { variable_ = previous_; }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T previous_;
};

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

// <weft/checks.hpp> for Weft's own sources, which also format shapes and dtypes with fmt.
#pragma once

#include <weft/checks.hpp>

#include <fmt/core.h>

namespace weft::detail {

using namespace checks;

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

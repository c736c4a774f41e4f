#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace weft::test {

// Ends the whole program as skipped, since Catch2 version 2 cannot skip a single case.
[[noreturn]] inline void skip_program(const std::string& reason) {
  std::puts(("skipped: " + reason).c_str());
  std::fflush(stdout);
  constexpr int meson_skip = 77;
  std::_Exit(meson_skip);
}

}  // namespace weft::test

// What some systems lack.
#pragma once

#include "tests/support/catch.hpp"

#ifdef WEFT_CATCH2_V3
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#endif

#include <cstdint>
#include <iostream>

namespace weft::test {

struct Ability {
  const char* name;
  bool is_present;
};

#ifdef __linux__
inline constexpr bool is_linux = true;
#else
inline constexpr bool is_linux = false;
#endif
#ifdef _WIN32
inline constexpr bool is_windows = true;
#else
inline constexpr bool is_windows = false;
#endif
#ifdef __EMSCRIPTEN__
inline constexpr bool is_wasm = true;
#else
inline constexpr bool is_wasm = false;
#endif
#ifdef WEFT_WITHOUT_OPENMP
inline constexpr bool has_openmp = false;
#else
inline constexpr bool has_openmp = true;
#endif

namespace ability {
inline constexpr Ability counting_workers{"workers that /proc lists", is_linux && has_openmp};
inline constexpr Ability child_processes{"a way to start itself again", is_linux};
inline constexpr Ability symbolic_links{"symbolic links in <filesystem>", !is_windows};
inline constexpr Ability threads{"threads", !is_wasm};
inline constexpr Ability flushing{"a mode that flushes subnormals", !is_wasm};
inline constexpr Ability large_sizes{"sizes of 64 bits", sizeof(std::size_t) == 8};
inline constexpr Ability small_sizes{"sizes of 32 bits", sizeof(std::size_t) == 4};
}  // namespace ability

// A case that needs the ability returns if this is true, and is named as skipped.
inline bool skips_without(Ability needed) {
  if (needed.is_present) return false;
  std::cout << "skipped, for want of " << needed.name << ": "
            << Catch::getResultCapture().getCurrentTestName() << '\n';
  return true;
}

}  // namespace weft::test

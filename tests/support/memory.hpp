// For the tests that watch a whole process's memory.
#pragma once

#include "engine/src/memory/pool.hpp"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace weft::test {

inline void skip_without_pool() {
  if (detail::pool::caching) return;
  std::puts("skipped: AddressSanitizer manages memory in its own way");
  constexpr int meson_skip = 77;
  std::exit(meson_skip);
}

// The peak that `getrusage` gives would start at that of the parent process.
inline double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  return std::stod(word) * 1024 / 1e6;
}

}  // namespace weft::test

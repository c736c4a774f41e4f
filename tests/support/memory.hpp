// For the tests that watch a whole process's memory.
#pragma once

#include <weft/cpu.hpp>
#include <weft/device.hpp>

#include "engine/src/memory/pool.hpp"
#include "tests/support/skip.hpp"

#include <malloc.h>

#include <fstream>
#include <stdexcept>
#include <string>

namespace weft::test {

inline void skip_without_pool() {
  if (!detail::pool::caching) skip_program("AddressSanitizer manages memory in its own way");
}

// The peak that `getrusage` gives would start at that of the parent process.
inline double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  return std::stod(word) * 1024 / 1e6;
}

// How far the process's memory has risen, at its highest, since this was made.
class PeakGrowth {
 public:
  // An earlier peak would hide the growth, and so would cached blocks that are used again.
  PeakGrowth() {
    cpu_device().empty_cache();
    malloc_trim(0);
    constexpr char reset_peak = '5';
    if (!std::ofstream("/proc/self/clear_refs").put(reset_peak).flush()) {
      throw std::runtime_error("cannot reset the peak of memory");
    }
    start_ = peak_megabytes();
  }

  double megabytes() const { return peak_megabytes() - start_; }

 private:
  double start_;
};

}  // namespace weft::test

#pragma once

#include <weft/cpu.hpp>
#include <weft/error.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/skip.hpp"

namespace weft::test {

// Ends the program as skipped where the processor lacks the target that WEFT_CPU_TARGET names.
inline void require_cpu_target() {
  try {
    cpu_target();
  } catch (const Error& error) {
    skip_program(error.what());
  }
}

}  // namespace weft::test

#include "engine/src/system/processor.hpp"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace weft::detail::processor {

#ifdef __x86_64__

// The compiler's runtime also asks whether the system saves the wide registers.
bool has_avx2() {
  __builtin_cpu_init();  // a static tensor may be made before that runtime has started
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2");
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512cd");
}

bool has_avx512_bfloat16() { return __builtin_cpu_supports("avx512bf16"); }
bool is_amd() { return __builtin_cpu_is("amd"); }

#else

bool has_avx2() { return false; }
bool has_avx512() { return false; }
bool has_avx512_bfloat16() { return false; }
bool is_amd() { return false; }

#endif

bool has_amx() {
#if defined(__linux__) && defined(__x86_64__)
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  static const bool granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return granted;
#else
  return false;
#endif
}

}  // namespace weft::detail::processor

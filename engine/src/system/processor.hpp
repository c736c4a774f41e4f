// What this processor can do, and the system lets a program use.
#pragma once

namespace weft::detail::processor {

bool has_avx2();
bool has_avx512();
bool has_avx512_bfloat16();
bool is_amd();

// Intel's matrix unit. The first call asks Linux to let the process use it; no other system is asked.
bool has_amx();

}  // namespace weft::detail::processor

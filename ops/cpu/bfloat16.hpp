// When products round their operands to bfloat16.
#pragma once

#include <weft/dtype.hpp>

namespace weft::detail::cpu {

bool rounds_operands(DType dtype);

// For tests: lets the targets without the instruction run the same panels and tiles, by a slower multiply.
void emulate_bfloat16(bool emulated);

}  // namespace weft::detail::cpu

#include "ops/cpu/bfloat16.hpp"

#include <weft/cpu.hpp>
#include <weft/precision.hpp>

#include "engine/src/system/processor.hpp"

#include <atomic>

namespace weft::detail::cpu {
namespace {

std::atomic<bool> is_emulated = false;

// Intel's processors have the vector instruction too, but gain only through their matrix unit.
bool has_quick_instruction() {
  return processor::has_avx512_bfloat16() && (processor::is_amd() || processor::has_amx());
}

}  // namespace

bool rounds_operands(DType dtype) {
  if (dtype != DType::float32 || get_float32_matmul_precision() != Precision::medium) return false;
  static const bool is_native = cpu_target() == "avx512";
  return is_native ? has_quick_instruction() : is_emulated.load();
}

void emulate_bfloat16(bool emulated) { is_emulated = emulated; }

}  // namespace weft::detail::cpu

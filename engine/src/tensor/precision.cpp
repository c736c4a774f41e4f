#include <weft/precision.hpp>

#include "engine/src/tensor/op.hpp"

#include <atomic>

namespace weft {
namespace {

std::atomic<Precision> matmul_precision = Precision::highest;

}  // namespace

void set_float32_matmul_precision(Precision precision) {
  const detail::Op op("set_float32_matmul_precision");
  detail::check(precision <= Precision::medium, "expected highest, high or medium, but got number {}",
                static_cast<int>(precision));
  matmul_precision = precision;
}

Precision get_float32_matmul_precision() { return matmul_precision.load(std::memory_order_relaxed); }

}  // namespace weft

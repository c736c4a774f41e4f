// The CPU device: the choice of instruction set, memory, and the entries that fill it.
#include "ops/cpu/backend.hpp"

#include <weft/cpu.hpp>

#include "engine/src/memory/pool.hpp"
#include "engine/src/memory/storage.hpp"
#include "engine/src/system/processor.hpp"
#include "ops/cpu/parallel.hpp"

#include <cstdlib>

namespace weft {
namespace detail::cpu {
namespace {

struct Target {
  std::string_view name;
  bool (*is_usable)();
  VectorKernels& (*kernels)();
};

// Best first.
constexpr std::array targets{
#ifdef WEFT_HAS_AVX512
    Target{"avx512", processor::has_avx512, avx512::kernels},
#endif
#ifdef WEFT_HAS_AVX2
    Target{"avx2", processor::has_avx2, avx2::kernels},
#endif
    Target{"baseline", [] { return true; }, baseline::kernels},
};

const Target& choose_target() {
  const char* variable = std::getenv("WEFT_CPU_TARGET");
  const std::string_view asked = variable != nullptr ? variable : "";
  std::string usable;
  for (const Target& target : targets) {
    if (!target.is_usable()) continue;
    if (asked.empty() || asked == target.name) return target;
    usable += fmt::format("{}{}", usable.empty() ? "" : ", ", target.name);
  }
  refuse("expected WEFT_CPU_TARGET to be one that this processor runs ({}), but got {}", usable, asked);
}

const Target& target_in_use() {
  static const Target& target = choose_target();
  return target;
}

// In blocks, as compilers vectorize the conversion of an int, but not of an int64.
template <class T, class Number>
void count_in(Range range, T* out, Number first, Number step) {
  constexpr std::int64_t block = 4096;
  for (std::int64_t start = range.begin; start < range.end; start += block) {
    const auto count = static_cast<int>(std::min(block, range.end - start));
#pragma omp simd
    for (int i = 0; i < count; ++i)
      out[start + i] = static_cast<T>(first + (static_cast<Number>(start) + i) * step);
  }
}

}  // namespace

Block CpuBackend::allocate(std::size_t bytes) { return pool::allocate(bytes); }
void CpuBackend::release(Block block) noexcept { pool::release(block); }
void CpuBackend::empty_cache() { pool::clear(); }

void CpuBackend::upload(void* device, const void* host, std::size_t bytes) {
  std::copy_n(static_cast<const std::byte*>(host), bytes, static_cast<std::byte*>(device));
}

void CpuBackend::download(void* host, const void* device, std::size_t bytes) { upload(host, device, bytes); }

void CpuBackend::run_side_by_side(std::int64_t count, const Task& task) { run_tasks(count, task); }

void CpuBackend::iota(const View& out, Scalar first, Scalar step) {
  parallel_for(out.numel, 1, [&](Range range) {
    if (out.dtype == DType::int64) {
      return count_in(range, out.as<std::int64_t>(), first.to<std::int64_t>(), step.to<std::int64_t>());
    }
    with_float_type(out.dtype,
                    [&]<class T>(T) { count_in(range, out.as<T>(), first.to<double>(), step.to<double>()); });
  });
}

void CpuBackend::random(const Draw& draw, const View& out) {
  parallel_for(out.numel, draw.distribution == Distribution::keep ? 1 : 16, [&](Range range) {
    std::byte* first = out.as<std::byte>() + range.begin * element_size(out.dtype);
    vector_.draw(draw, out.dtype, draw.first + range.begin, range.size(), first);
  });
}

}  // namespace detail::cpu

Device cpu_device() {
  // Never destroyed, as static tensors may outlive it.
  static auto* const backend = new detail::cpu::CpuBackend(detail::cpu::target_in_use().kernels());
  return Device(*backend);
}

std::string cpu_target() { return std::string(detail::cpu::target_in_use().name); }

}  // namespace weft

// Copies between any two layouts and dtypes.
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/square.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

template <class To, class From>
WEFT_INLINE To converted(From value) {
  if constexpr (std::is_same_v<To, Stored<bool>>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // Out of range is undefined in C++.
    return std::abs(value) < 0x1p63 ? static_cast<To>(value) : std::numeric_limits<To>::min();
  } else {
    return static_cast<To>(value);
  }
}

// Compilers vectorize a loop of a known length and stride.
template <int Stride, class To, class From>
WEFT_INLINE void copy_line(To* __restrict out, const From* __restrict in, std::int64_t count) {
  constexpr std::int64_t block = 32 / std::min(sizeof(To), sizeof(From));
  if (count < block) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = converted<To>(in[i * Stride]);
    return;
  }
  // The last block overlaps the one before, which also keeps compilers from turning the loop into `memmove`.
#pragma GCC unroll 2
  for (std::int64_t next = 0; next < count; next += block) {
    const std::int64_t start = std::min(next, count - block);
    if constexpr (Stride == 1 && std::is_same_v<To, From>) {
      std::memcpy(out + start, in + start, block * sizeof(To));
    } else {
      for (std::int64_t i = 0; i < block; ++i) out[start + i] = converted<To>(in[(start + i) * Stride]);
    }
  }
}

// On AMD processors, `memmove` can be ten times slower between arrays that are aligned differently.
bool are_aligned_alike(const void* a, const void* b) {
  return (std::bit_cast<std::uintptr_t>(a) - std::bit_cast<std::uintptr_t>(b)) % 32 == 0;
}

template <class To, class From>
[[gnu::noinline]] void copy_rows(const Patch& out, const Patch& in, PatchSize size) {
  const std::int64_t width = size.width;
  const bool is_long = width * sizeof(To) >= 256;  // enough to repay a call
  auto each_row = [=](auto copy) WEFT_INLINE_LAMBDA {
    for (std::int64_t row = 0; row < size.rows; ++row) copy(out.row<To>(row), in.row<const From>(row));
  };
  if (out.stride == 1 && in.stride == 2) {
    each_row([=](To* to, const From* from) { copy_line<2>(to, from, width); });
  } else if (out.stride != 1 || std::abs(in.stride) > 1) {
    each_row([=](To* to, const From* from) {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < width; ++i) to[i * out.stride] = converted<To>(from[i * in.stride]);
    });
  } else if (in.stride == 0) {
    each_row([=](To* to, const From* from) {
      const To value = converted<To>(*from);
      const bool is_zero_bytes = value == 0 && !std::signbit(value);
      if (!is_long || !is_zero_bytes) return copy_line<0>(to, &value, width);
      std::memset(to, 0, width * sizeof(To));
    });
  } else if (in.stride == -1) {
    each_row([=](To* to, const From* from) { copy_line<-1>(to, from, width); });
  } else if (std::is_same_v<To, From> && is_long) {
    each_row([=](To* to, const From* from) {
      if (!are_aligned_alike(to, from)) return copy_line<1>(to, from, width);
      std::memmove(to, from, width * sizeof(To));
    });
  } else {
    each_row([=](To* to, const From* from) { copy_line<1>(to, from, width); });
  }
}

// From columns to rows, a square at a time. The last squares overlap those before them.
template <class T>
void copy_transposed(Patch out, Patch in, PatchSize size) {
  if (in.row_stride < 0) {  // as `flip` gives
    for (Patch* patch : {&out, &in}) {
      patch->data = reinterpret_cast<std::byte*>(patch->row<T>(size.rows - 1));
      patch->row_stride = -patch->row_stride;
    }
  }
  constexpr std::int64_t side = lane_count<T>;
  constexpr std::int64_t strip = 256 / sizeof(T);  // so that a cache line is filled before it is evicted
  for (std::int64_t first = 0; first < size.width; first += strip) {
    for (std::int64_t row = 0; row < size.rows; row += side) {
      const std::int64_t top = std::min(row, size.rows - side);
      for (std::int64_t column = first; column < std::min(first + strip, size.width); column += side) {
        const std::int64_t left = std::min(column, size.width - side);
        Square<T> square;
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < side; ++i) square[i] = load(in.row<T>(top) + (left + i) * in.stride);
        transpose(square);
#pragma GCC unroll 16
        for (std::int64_t i = 0; i < side; ++i) store(out.row<T>(top + i) + left, square[i]);
      }
    }
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

void Kernels::copy(const Patch& out, const Patch& in, PatchSize size) {
  if (out.row_stride == size.width * out.stride && in.row_stride == size.width * in.stride) {
    size = {1, size.rows * size.width};
  }
  const std::int64_t side = std::min(size.rows, size.width);
  if (out.dtype == in.dtype && out.stride == 1 && std::abs(in.row_stride) == 1 && std::abs(in.stride) > 1) {
    const std::int64_t bytes = element_size(in.dtype);
    if (bytes == sizeof(float) && side >= lane_count<float>) return copy_transposed<float>(out, in, size);
    if (bytes == sizeof(double) && side >= lane_count<double>) return copy_transposed<double>(out, in, size);
  }
  with_type(out.dtype, [&]<class To>(To) {
    with_type(in.dtype, [&]<class From>(From) {
      constexpr std::int64_t narrow = 8;
      constexpr auto copy = copy_rows<Stored<To>, Stored<From>>;
      if (size.width >= narrow || size.width >= size.rows) return copy(out, in, size);
      copy(out.transposed(), in.transposed(), {size.width, size.rows});
    });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET

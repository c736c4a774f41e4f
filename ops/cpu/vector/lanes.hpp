// This folder is compiled once for each instruction set, into the namespace that WEFT_TARGET names. Only
// code between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE uses those instructions, so the inline functions
// that it shares with the rest of the library stay safe on every processor.
//
// `Lanes<T>` is one vector register, with the operators that the formulas are written in.
#pragma once

#include "ops/kernels/formulas/single.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

#define WEFT_INLINE_LAMBDA __attribute__((always_inline))
#define WEFT_INLINE WEFT_INLINE_LAMBDA inline

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;

template <class T>
inline constexpr std::int64_t lane_count = hn::MaxLanes(Tag<T>());

template <class T>
struct Condition {
  hn::Mask<Tag<T>> mask;
};

template <class T>
struct Lanes {
  hn::Vec<Tag<T>> raw;

  Lanes() = default;
  WEFT_INLINE Lanes(hn::Vec<Tag<T>> vector) : raw(vector) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  WEFT_INLINE Lanes(Number number) : raw(hn::Set(Tag<T>(), static_cast<T>(number))) {}

  WEFT_INLINE Lanes operator+(Lanes other) const { return hn::Add(raw, other.raw); }
  WEFT_INLINE Lanes operator-(Lanes other) const { return hn::Sub(raw, other.raw); }
  WEFT_INLINE Lanes operator*(Lanes other) const { return hn::Mul(raw, other.raw); }
  WEFT_INLINE Lanes operator/(Lanes other) const { return hn::Div(raw, other.raw); }
  WEFT_INLINE Lanes operator-() const { return hn::Neg(raw); }

  WEFT_INLINE Condition<T> operator<(Lanes other) const { return {hn::Lt(raw, other.raw)}; }
  WEFT_INLINE Condition<T> operator<=(Lanes other) const { return {hn::Le(raw, other.raw)}; }
  WEFT_INLINE Condition<T> operator>(Lanes other) const { return {hn::Gt(raw, other.raw)}; }
  WEFT_INLINE Condition<T> operator==(Lanes other) const { return {hn::Eq(raw, other.raw)}; }
};

// A parameter that also takes a plain number.
template <class T>
using LanesOrNumber = std::type_identity_t<Lanes<T>>;

// clang-format off
template <class T> WEFT_INLINE Lanes<T> operator+(double a, Lanes<T> b) { return Lanes<T>(a) + b; }
template <class T> WEFT_INLINE Lanes<T> operator-(double a, Lanes<T> b) { return Lanes<T>(a) - b; }
template <class T> WEFT_INLINE Lanes<T> operator*(double a, Lanes<T> b) { return Lanes<T>(a) * b; }
template <class T> WEFT_INLINE Lanes<T> operator/(double a, Lanes<T> b) { return Lanes<T>(a) / b; }

template <class T> WEFT_INLINE Lanes<T> abs(Lanes<T> x) { return hn::Abs(x.raw); }
template <class T> WEFT_INLINE Lanes<T> floor(Lanes<T> x) { return hn::Floor(x.raw); }
// clang-format on

template <class T>
WEFT_INLINE Lanes<T> where(Condition<T> condition, LanesOrNumber<T> if_true, LanesOrNumber<T> if_false) {
  return hn::IfThenElse(condition.mask, if_true.raw, if_false.raw);
}

template <class T>
WEFT_INLINE bool everywhere(Condition<T> condition) {
  return hn::AllTrue(Tag<T>(), condition.mask);
}

// a * b + c
template <class T>
WEFT_INLINE Lanes<T> mul_add(Lanes<T> a, LanesOrNumber<T> b, LanesOrNumber<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

// Which of the two a NaN gives depends on the target.
template <class T>
WEFT_INLINE Lanes<T> larger(Lanes<T> a, LanesOrNumber<T> b) {
  return hn::Max(a.raw, b.raw);
}

template <class T>
WEFT_INLINE T sum_of(Lanes<T> x) {
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), x.raw));
}

template <class T>
WEFT_INLINE T largest_of(Lanes<T> x) {
  return hn::GetLane(hn::MaxOfLanes(Tag<T>(), x.raw));
}

template <class T>
WEFT_INLINE Lanes<T> load(const T* from) {
  return hn::LoadU(Tag<T>(), from);
}

template <class T>
WEFT_INLINE void store(T* to, LanesOrNumber<T> value) {
  hn::StoreU(value.raw, Tag<T>(), to);
}

// Stores fewer lanes than a vector has: perhaps half, then perhaps a quarter, and so on.
template <class D>
WEFT_INLINE void store_first(D /*tag*/, hn::TFromD<D>* to, hn::Vec<D> value, std::int64_t count) {
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    auto rest = LowerHalf(value);
    if ((count & hn::MaxLanes(half)) != 0) {
      hn::StoreU(rest, half, to);
      to += hn::MaxLanes(half);
      rest = UpperHalf(half, value);
    }
    store_first(half, to, rest, count);
  }
}

// One vector's worth of an array: `count` elements from `offset`. Only an array's last part is short.
template <class T>
struct Part {
  std::int64_t offset;
  std::int64_t count;

  // The lanes past the end are 0.
  WEFT_INLINE Lanes<T> load(const T* array) const {
    if (is_whole()) [[likely]] {
      return WEFT_TARGET::load(array + offset);
    }
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(Tag<T>(), count), Tag<T>(), array + offset);
#else
    std::array<T, lane_count<T>> padded{};
    std::copy_n(array + offset, count, padded.data());
    return WEFT_TARGET::load(padded.data());
#endif
  }

  WEFT_INLINE void store(T* array, Lanes<T> value) const {
    if (is_whole()) [[likely]] {
      return WEFT_TARGET::store(array + offset, value);
    }
#if HWY_TARGET == HWY_AVX3
    hn::BlendedStore(value.raw, hn::FirstN(Tag<T>(), count), Tag<T>(), array + offset);
#else
    store_first(Tag<T>(), array + offset, value.raw, count);
#endif
  }

  // `value`, with `filler` in the lanes past the end.
  WEFT_INLINE Lanes<T> padded(Lanes<T> value, Lanes<T> filler) const {
    return is_whole() ? value : where(Condition<T>{hn::FirstN(Tag<T>(), count)}, value, filler);
  }

  WEFT_INLINE bool is_whole() const { return count >= lane_count<T>; }
};

// `for (const Part<T> part : Parts<T>{size})` walks an array a vector at a time.
template <class T>
struct Parts {
  std::int64_t size;
  std::int64_t offset = 0;

  WEFT_INLINE Parts begin() const { return *this; }
  WEFT_INLINE std::int64_t end() const { return size; }
  WEFT_INLINE bool operator!=(std::int64_t end) const { return offset < end; }
  WEFT_INLINE void operator++() { offset += lane_count<T>; }
  WEFT_INLINE Part<T> operator*() const { return {offset, size - offset}; }
};

// A whole vector of booleans, as 0 and 1.
template <class T>
WEFT_INLINE Lanes<T> load_booleans(const bool* from) {
  const auto bytes =
      hn::LoadU(hn::Rebind<std::uint8_t, Tag<T>>(), reinterpret_cast<const std::uint8_t*>(from));
  const auto integers = hn::PromoteTo(hn::Rebind<std::int32_t, Tag<T>>(), bytes);
  if constexpr (std::is_same_v<T, float>) {
    return hn::ConvertTo(Tag<T>(), integers);
  } else {
    return hn::PromoteTo(Tag<T>(), integers);
  }
}

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

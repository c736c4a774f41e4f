// A broadcast product and the sum that takes it, in one pass over memory.
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/lanes.hpp"
#include "ops/cpu/walk.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// One row of a factor: contiguous, or a single number that stands for the row.
template <class T, bool Repeats>
class FactorRow {
 public:
  WEFT_INLINE FactorRow(const Patch& patch, std::int64_t row) : data_(patch.row<T>(row)), first_(*data_) {}

  WEFT_INLINE Lanes<T> at(Part<T> part) const {
    if constexpr (Repeats) return first_;
    return part.load(data_);
  }
  WEFT_INLINE Lanes<T> times(Lanes<T> x, Part<T> part) const { return x * at(part); }

 private:
  const T* data_;
  Lanes<T> first_;
};

template <class T>
struct Ones {
  WEFT_INLINE Ones(const Patch& /*patch*/, std::int64_t /*row*/) {}
  WEFT_INLINE Lanes<T> times(Lanes<T> x, Part<T> /*part*/) const { return x; }
};

template <class T, bool ZeroWins, bool RepeatsA, bool RepeatsB>
class ProductSums {
 public:
  static void add(const Walk::Patches& patches, PatchSize size, bool has_scale) {
    const ProductSums sums(patches, size);
    if (has_scale && patches[4].stride == 0) return sums.template each<FactorRow<T, true>>(patches[4]);
    if (has_scale) return sums.template each<FactorRow<T, false>>(patches[4]);
    if (sums.out_.stride == 0) return sums.along_rows();
    if (sums.out_.row_stride == 0 && size.rows > 1) return sums.down_columns();
    sums.template each<Ones<T>>({});
  }

 private:
  static constexpr std::int64_t lanes = lane_count<T>;

  struct Row {
    FactorRow<T, RepeatsA> a;
    FactorRow<T, RepeatsB> b;

    WEFT_INLINE Lanes<T> added_to(Lanes<T> sum, Part<T> part) const {
      const Lanes<T> weight = a.at(part);
      return mul_add(weight, ZeroWins ? where(weight == 0, 0, b.at(part)) : b.at(part), sum);
    }
  };

  WEFT_INLINE ProductSums(const Walk::Patches& patches, PatchSize size)
      : out_(patches[0]), a_(patches[1]), b_(patches[2]), addend_(patches[3]), size_(size) {}

  WEFT_INLINE Row row_at(std::int64_t row) const { return {{a_, row}, {b_, row}}; }

  // Nothing is summed.
  template <class ScaleRow>
  WEFT_INLINE void each(const Patch scales) const {
    for (std::int64_t row = 0; row < size_.rows; ++row) {
      const Row factors = row_at(row);
      const ScaleRow scale(scales, row);
      T* out = out_.row<T>(row);
      const T* addend = addend_.row<T>(row);
      auto write = [&](Part<T> part) WEFT_INLINE_LAMBDA {
        part.store(out, factors.added_to(scale.times(part.load(addend), part), part));
      };
      std::int64_t left = 0;
      for (; left + 4 * lanes <= size_.width; left += 4 * lanes) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) write({left + i * lanes, lanes});
      }
      for (const Part<T> part : Parts<T>{size_.width, left}) write(part);
    }
  }

  // Several sums are kept, as each addition to one waits for the one before.
  WEFT_INLINE void along_rows() const {
    for (std::int64_t row = 0; row < size_.rows; ++row) {
      const Row factors = row_at(row);
      std::array<Lanes<T>, 4> sums{0, 0, 0, 0};
      std::int64_t left = 0;
      for (; left + 4 * lanes <= size_.width; left += 4 * lanes) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) sums[i] = factors.added_to(sums[i], {left + i * lanes, lanes});
      }
      for (const Part<T> part : Parts<T>{size_.width, left}) {
        sums[0] = part.padded(factors.added_to(sums[0], part), sums[0]);
      }
      *out_.row<T>(row) += sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
  }

  WEFT_INLINE void down_columns() const {
    std::int64_t left = 0;
    for (; left + 8 * lanes <= size_.width; left += 8 * lanes) down_strip<8>(left, lanes);
    for (; left + 2 * lanes <= size_.width; left += 2 * lanes) down_strip<2>(left, lanes);
    for (; left < size_.width; left += lanes) down_strip<1>(left, size_.width - left);
  }

  template <int Vectors>
  WEFT_INLINE void down_strip(std::int64_t left, std::int64_t count) const {
    T* out = out_.row<T>(0);
    std::array<Lanes<T>, Vectors> sums;
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) sums[i] = Part<T>{left + i * lanes, count}.load(out);
    for (std::int64_t row = 0; row < size_.rows; ++row) {
      const Row factors = row_at(row);
#pragma GCC unroll 8
      for (int i = 0; i < Vectors; ++i) sums[i] = factors.added_to(sums[i], {left + i * lanes, count});
    }
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i) Part<T>{left + i * lanes, count}.store(out, sums[i]);
  }

  Patch out_;
  Patch a_;
  Patch b_;
  Patch addend_;
  PatchSize size_;
};

template <class T, bool ZeroWins>
void add_patch_products(const Walk::Patches& patches, PatchSize size, bool has_scale) {
  if (patches[1].stride == 0) return ProductSums<T, ZeroWins, true, false>::add(patches, size, has_scale);
  if (patches[2].stride == 0) return ProductSums<T, ZeroWins, false, true>::add(patches, size, has_scale);
  ProductSums<T, ZeroWins, false, false>::add(patches, size, has_scale);
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

void Kernels::add_products(const ProductSum& problem) {
  const FlushSubnormals flush;
  const bool has_scale = problem.scale != nullptr;
  const std::array arrays{&problem.out, &problem.a, &problem.b, &problem.addend, problem.scale};
  Walk walk(broadcast_shapes(problem.a.shape, problem.b.shape), std::span(arrays).first(has_scale ? 5 : 4));
  walk.cut_into_rows(INT64_MAX);
  with_float_type(problem.out.dtype, [&]<class T>(T) {
    const auto add = problem.zero_wins ? add_patch_products<T, true> : add_patch_products<T, false>;
    walk.visit({0, walk.patch_count()},
               [&](const Walk::Patches& patches, PatchSize size) { add(patches, size, has_scale); });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET

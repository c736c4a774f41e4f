// The draws that philox.hpp defines, several at a time.
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/kernels/formulas/philox.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// The two halves of consecutive blocks.
struct Batch {
  static constexpr std::int64_t size = 64;

  std::array<std::uint64_t, size> first;
  std::array<std::uint64_t, size> second;
};

#if HWY_TARGET == HWY_SCALAR
constexpr std::int64_t keeps_at_once = philox::keeps_per_block;

void draw_keeps(RandomState state, std::uint64_t first_block, std::uint32_t threshold, bool* out) {
  const philox::Bits bits = philox::block(state, first_block);
  for (int element = 0; element < keeps_at_once; ++element) {
    out[element] = philox::keep(bits, element, threshold);
  }
}

void draw_batch(RandomState state, std::uint64_t first_block, std::int64_t count, Batch& batch) {
  for (std::int64_t i = 0; i < count; ++i) {
    const philox::Bits bits = philox::block(state, first_block + i);
    batch.first[i] = bits.first;
    batch.second[i] = bits.second;
  }
}
#else
constexpr std::int64_t blocks_in_a_vector = lane_count<std::uint64_t>;
constexpr std::int64_t keeps_at_once = 2 * blocks_in_a_vector * philox::keeps_per_block;

// philox::block with a block in each 64-bit lane, whose upper bits are left to hold anything.
class Blocks {
 public:
  WEFT_INLINE Blocks(std::uint64_t first, std::uint64_t stream)
      : word0_(hn::Add(hn::Iota(wide, 0), hn::Set(wide, first))),
        word1_(hn::ShiftRight<32>(word0_)),
        word2_(hn::Set(wide, stream)),
        word3_(hn::ShiftRight<32>(word2_)) {}

  WEFT_INLINE void mix(std::uint64_t seed, std::uint32_t round) {
    const Words product0 = hn::MulEven(hn::BitCast(narrow, word0_), hn::Set(narrow, philox::multiplier0));
    const Words product1 = hn::MulEven(hn::BitCast(narrow, word2_), hn::Set(narrow, philox::multiplier1));
    const Words key0 = hn::Set(wide, philox::low(seed) + round * philox::key_step0);
    const Words key1 = hn::Set(wide, philox::high(seed) + round * philox::key_step1);
    word0_ = hn::Xor(hn::ShiftRight<32>(product1), hn::Xor(word1_, key0));
    word2_ = hn::Xor(hn::ShiftRight<32>(product0), hn::Xor(word3_, key1));
    word1_ = product1;
    word3_ = product0;
  }

  WEFT_INLINE void store_halves(Batch& batch, std::int64_t at) const {
    hn::StoreU(joined(word0_, word1_), wide, &batch.first[at]);
    hn::StoreU(joined(word2_, word3_), wide, &batch.second[at]);
  }

  WEFT_INLINE void store_keeps(std::uint32_t threshold, bool* out) const {
    const Tag<std::uint16_t> pieces;
    auto kept = [&](Words low, Words high, std::uint16_t flag) WEFT_INLINE_LAMBDA {
      const auto dropped = hn::Lt(hn::BitCast(pieces, joined(low, high)), hn::Set(pieces, threshold));
      return hn::IfThenZeroElse(dropped, hn::Set(pieces, flag));
    };
    const Tag<std::uint8_t> bytes;
    const auto flags = hn::BitCast(bytes, hn::Or(kept(word0_, word1_, 1), kept(word2_, word3_, 1 << 8)));
    hn::StoreU(flags, bytes, reinterpret_cast<std::uint8_t*>(out));
  }

 private:
  using Words = hn::Vec<Tag<std::uint64_t>>;
  static constexpr Tag<std::uint64_t> wide{};
  static constexpr Tag<std::uint32_t> narrow{};

  WEFT_INLINE static Words joined(Words low, Words high) {
    return hn::BitCast(wide,
                       hn::OddEven(hn::BitCast(narrow, hn::ShiftLeft<32>(high)), hn::BitCast(narrow, low)));
  }

  Words word0_, word1_, word2_, word3_;
};

// Two vectors at once, as each round waits for the last.
WEFT_INLINE std::array<Blocks, 2> blocks_from(RandomState state, std::uint64_t first_block) {
  Blocks first(first_block, state.stream);
  Blocks second(first_block + blocks_in_a_vector, state.stream);
#pragma GCC unroll 10
  for (std::uint32_t round = 0; round < philox::rounds; ++round) {
    first.mix(state.seed, round);
    second.mix(state.seed, round);
  }
  return {first, second};
}

WEFT_INLINE void draw_keeps(RandomState state, std::uint64_t first_block, std::uint32_t threshold,
                            bool* out) {
  const auto [first, second] = blocks_from(state, first_block);
  first.store_keeps(threshold, out);
  second.store_keeps(threshold, out + keeps_at_once / 2);
}

void draw_batch(RandomState state, std::uint64_t first_block, std::int64_t count, Batch& batch) {
  for (std::int64_t i = 0; i < count; i += 2 * blocks_in_a_vector) {
    const auto [first, second] = blocks_from(state, first_block + i);
    first.store_halves(batch, i);
    second.store_halves(batch, i + blocks_in_a_vector);
  }
}
#endif

void fill_keep_mask(const Draw& draw, std::int64_t first, std::int64_t count, bool* out) {
  const RandomState state = draw.stream;
  const std::uint32_t threshold = philox::keep_threshold(draw.drop);
  if (threshold > UINT16_MAX) {
    std::fill_n(out, count, false);
    return;
  }
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t skipped = (first + done) % philox::keeps_per_block;
    const std::int64_t taken = std::min(keeps_at_once - skipped, count - done);
    std::array<bool, keeps_at_once> surplus;
    const bool fits = taken == keeps_at_once;
    draw_keeps(state, (first + done) / philox::keeps_per_block, threshold,
               fits ? out + done : surplus.data());
    if (!fits) std::copy_n(surplus.data() + skipped, taken, out + done);
    done += taken;
  }
}

// philox::fraction, without the conversion from 64 bits that AVX2 lacks: bits that follow those of 1.0 are
// a fraction, and the 53rd is added to it.
WEFT_INLINE Lanes<double> fractions(const std::uint64_t* from, int digits) {
  const Tag<std::uint64_t> wide;
  const auto bits = hn::And(hn::LoadU(wide, from), hn::Set(wide, UINT64_MAX << (64 - digits)));
  const auto one = hn::BitCast(wide, Lanes<double>(1).raw);
  const Lanes<double> leading = hn::BitCast(Tag<double>(), hn::Or(hn::ShiftRight<12>(bits), one));
  const auto last_bit = hn::And(hn::ShiftRight<11>(bits), hn::Set(wide, 1));
  const Lanes<double> last = hn::BitCast(Tag<double>(), hn::Or(last_bit, one));
  return mul_add(last - 1, 0.5, leading - 1);
}

template <class T>
void fill_reals(const Draw& draw, const Batch& batch, std::int64_t count, T* out) {
  constexpr int digits = std::numeric_limits<double>::digits;
  constexpr std::int64_t lanes = lane_count<double>;
  std::array<double, Batch::size> values;
  if (draw.distribution == Distribution::uniform) {
    for (std::int64_t i = 0; i < count; i += lanes) {
      store(&values[i], fractions(&batch.first[i], std::numeric_limits<T>::digits));
    }
  } else {
    // Two short loops overlap their iterations better than one long one.
    for (std::int64_t i = 0; i < count; i += lanes) {
      store(&values[i], sqrt(-2 * log(1 - fractions(&batch.first[i], digits))));
    }
    for (std::int64_t i = 0; i < count; i += lanes) {
      store(&values[i], load(&values[i]) * cos(philox::turn * fractions(&batch.second[i], digits)));
    }
  }
  if (count < Batch::size) {
    std::copy_n(values.data(), count, out);
    return;
  }
  for (std::int64_t i = 0; i < Batch::size; ++i) out[i] = static_cast<T>(values[i]);
}

void fill_numbers(const Draw& draw, DType dtype, std::int64_t first, std::int64_t count, void* out) {
  Batch batch;
  for (std::int64_t done = 0; done < count; done += Batch::size) {
    const std::int64_t taken = std::min(Batch::size, count - done);
    draw_batch(draw.stream, first + done, taken, batch);
    if (dtype == DType::float32) fill_reals(draw, batch, taken, static_cast<float*>(out) + done);
    if (dtype == DType::float64) fill_reals(draw, batch, taken, static_cast<double*>(out) + done);
    for (std::int64_t i = 0; dtype == DType::int64 && i < taken; ++i) {
      static_cast<std::int64_t*>(out)[done + i] = philox::below(draw.bound, batch.first[i]);
    }
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

void Kernels::draw(const Draw& draw, DType dtype, std::int64_t first, std::int64_t count, void* out) {
  if (draw.distribution == Distribution::keep) {
    return fill_keep_mask(draw, first, count, static_cast<bool*>(out));
  }
  fill_numbers(draw, dtype, first, count, out);
}

}  // namespace weft::detail::cpu::WEFT_TARGET

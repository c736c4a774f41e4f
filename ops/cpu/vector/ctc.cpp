// CTC, a sequence at a time, in vectors along the target.
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/kernels/sequence_losses.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// log(exp(a) + exp(b)). Stores a's share of that sum.
template <class T>
WEFT_INLINE Lanes<T> log_add(Lanes<T> a, Lanes<T> b, T* share) {
  const Lanes<T> ratio = exp_of_negative(-abs(a - b));
  store(share, where(a < b, ratio, 1) / (1 + ratio));
  return larger(a, b) + log(1 + ratio);
}

// A path is in label s of the target, or in blank s, which comes before that label. It enters blank s from
// label s - 1, and label s from either, unless the two labels are equal. Forward, the arrays hold
// log-probabilities and each sum leaves its first term's share; backward, probability flows back by those
// shares.
template <class T>
class Lattice {
 public:
  Lattice(const Ctc& problem, Range frames, Range target)
      : problem_(problem),
        frames_(frames),
        labels_(problem.labels + target.begin),
        length_(target.size()),
        width_(round_up(length_ + 1, lanes)),
        states_(5 * (width_ + lanes)),
        shares_(2 * width_ * (problem.slopes != nullptr ? frames.size() + 1 : 1)) {
    std::fill_n(states_.data(), 5 * (width_ + lanes), log_of_impossible);
    for (std::int64_t s = 0; s < width_; ++s) {
      repeats_[s] = s > 0 && s < length_ && labels_[s] == labels_[s - 1];
    }
  }

  double forward() const {
    in_blank_[0] = 0;
    double total = 0;  // what has been taken off the arrays, to keep them near 0
    T most = 0;
    for (std::int64_t n = frames_.begin; n < frames_.end; ++n) {
      const T* frame = static_cast<const T*>(problem_.log_probs) + n * problem_.classes;
      auto emission = [&](std::int64_t label) { return std::max<T>(frame[label], log_of_impossible); };
      for (std::int64_t s = 0; s < length_; ++s) emitted_[s] = emission(labels_[s]);
      const Lanes<T> blank = emission(problem_.blank);
      merge_before_labels(n);
      Lanes<T> largest = log_of_impossible;
      for (std::int64_t s = 0; s < width_; s += lanes) {
        const Lanes<T> entering = where(load(repeats_ + s) == 1, load(in_blank_ + s), load(before_ + s));
        const Lanes<T> label = log_add(load(in_label_ + s), entering, label_shares(n) + s);
        store(in_label_ + s, label - most + load(emitted_ + s));
        store(in_blank_ + s, load(before_ + s) - most + blank);
        largest = larger(largest, larger(load(in_label_ + s), load(in_blank_ + s)));
      }
      total += std::exchange(most, largest_of(largest));
    }
    merge_before_labels(frames_.end);
    return total + before_[length_];
  }

  // Into slopes that are 0.
  void backward() const {
    std::fill_n(in_blank_, width_, 0);
    std::fill_n(in_label_ - 1, width_ + 1, 0);
    in_blank_[length_] = blank_shares(frames_.end)[length_];
    in_label_[length_ - 1] = 1 - in_blank_[length_];
    T* handed_back = before_;  // to label s - 1
    handed_back[width_] = 0;
    for (std::int64_t n = frames_.end - 1; n >= frames_.begin; --n) {
      T* slopes = static_cast<T*>(problem_.slopes) + n * problem_.classes;
      for (std::int64_t s = 0; s < length_; ++s) slopes[labels_[s]] -= in_label_[s];
      Lanes<T> blanks = 0;
      for (std::int64_t s = 0; s < width_; s += lanes) {
        const Lanes<T> stayed = load(in_label_ + s) * load(label_shares(n) + s);
        const Lanes<T> entered = load(in_label_ + s) - stayed;
        const Lanes<T> past_blank = entered * load(repeats_ + s);
        const Lanes<T> before = load(in_blank_ + s) + (entered - past_blank);
        const Lanes<T> share = load(blank_shares(n) + s);
        blanks = blanks + load(in_blank_ + s);
        store(in_label_ + s, stayed);
        store(in_blank_ + s, mul_add(before, share, past_blank));
        store(handed_back + s, before * (1 - share));
      }
      for (std::int64_t s = 0; s < width_; s += lanes) {
        store(in_label_ + s, load(in_label_ + s) + load(handed_back + s + 1));
      }
      slopes[problem_.blank] -= sum_of(blanks);
    }
  }

 private:
  static constexpr std::int64_t lanes = lane_count<T>;

  // A vector's room lies between them, for the reads at s - 1 and s + 1.
  T* array(std::int64_t index) const { return states_.data() + index * (width_ + lanes); }

  // Without a backward pass all frames use one place.
  T* blank_shares(std::int64_t n) const {
    return shares_.data() + (problem_.slopes != nullptr ? 2 * width_ * (n - frames_.begin) : 0);
  }
  T* label_shares(std::int64_t n) const { return blank_shares(n) + width_; }

  void merge_before_labels(std::int64_t n) const {
    for (std::int64_t s = 0; s < width_; s += lanes) {
      store(before_ + s, log_add(load(in_blank_ + s), load(in_label_ + s - 1), blank_shares(n) + s));
    }
  }

  const Ctc& problem_;
  Range frames_;
  const std::int64_t* labels_;
  std::int64_t length_;
  std::int64_t width_;
  Scratch<T> states_;
  Scratch<T> shares_;
  T* in_blank_ = array(0);
  T* in_label_ = array(1);
  T* before_ = array(2);  // in blank s or label s - 1
  T* emitted_ = array(3);
  T* repeats_ = array(4);  // 1 where label s equals label s - 1
};

template <class T>
void solve(const Ctc& problem, std::int64_t b, Range frames) {
  const FlushSubnormals flush;
  const Range target{problem.targets.offsets[b], problem.targets.offsets[b + 1]};
  T& loss = static_cast<T*>(problem.losses)[b];
  loss = infinity<T>;
  if (problem.slopes != nullptr) {
    std::fill_n(static_cast<T*>(problem.slopes) + frames.begin * problem.classes,
                frames.size() * problem.classes, 0);
  }
  if (target.size() > frames.size()) return;

  const Lattice<T> lattice(problem, frames, target);
  const double spelled = lattice.forward();
  if (spelled < log_of_impossible / 10) return;
  loss = static_cast<T>(0 - spelled);
  if (problem.slopes != nullptr) lattice.backward();
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::ctc(const Ctc& problem) {
  const std::int64_t usual_length = divide_up(problem.targets.tokens, problem.targets.count + 1);
  with_float_type(problem.dtype, [&]<class T>(T) {
    for_each_sequence(problem.frames, problem.classes + 16 * usual_length,
                      [&](std::int64_t b, Range frames) { solve<T>(problem, b, frames); });
  });
  return true;
}

}  // namespace weft::detail::cpu::WEFT_TARGET

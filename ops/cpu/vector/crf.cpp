// A linear-chain CRF, a sequence at a time. The sum over the previous tag is a product with exp(transitions),
// which takes K exponentials a token and not K². Where that product underflows, one tag's sum is redone in
// logs.
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/vector/gemm.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/cpu/vector/sums.hpp"
#include "ops/kernels/sequence_losses.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// What underflow takes from a sum this large is far below its rounding.
constexpr double least_trusted_sum = 1e-20;
// A term so far below the largest, in logs, is too.
constexpr double negligible = 50;

// Takes the largest score off all, and returns it. Scores that are all -inf stay so.
template <class T>
T subtract_largest(T* scores, std::int64_t count) {
  Lanes<T> largest = -infinity<T>;
  for (const Part<T> part : Parts<T>{count}) {
    largest = larger(largest, part.padded(part.load(scores), largest));
  }
  const T most = largest_of(largest) == -infinity<T> ? 0 : largest_of(largest);
  for (const Part<T> part : Parts<T>{count}) part.store(scores, part.load(scores) - most);
  return most;
}

// Row n of `scores` is the log of the weight of the paths that end in each tag at token n, less its largest.
// Row n of `sums` is exp(the row before) @ odds.
template <class T>
class Chain {
 public:
  explicit Chain(const Crf& problem, bool backward)
      : problem_(problem), peaks_(tags_), odds_(tags_ * tags_), panels_(packed_size<T>(tags_, tags_)) {
    for (const Part<T> part : Parts<T>{tags_}) {
      Lanes<T> peak = std::numeric_limits<T>::lowest();
      for (std::int64_t i = 0; i < tags_; ++i) peak = larger(peak, part.load(transitions_ + i * tags_));
      part.store(peaks_.data(), peak);
      for (std::int64_t i = 0; i < tags_; ++i) {
        part.store(&odds_[i * tags_], exp_of_negative(part.load(transitions_ + i * tags_) - peak));
      }
    }
    const Strided<T> odds{odds_.data(), tags_};
    Panels<T>::pack(panels_.data(), backward ? odds.transposed() : odds, tags_, tags_);
  }

  double log_likelihood(Range tokens) const {
    const Scratch<T> row(tags_);
    double all_paths = 0;
    for (std::int64_t n = tokens.begin; n < tokens.end; ++n) {
      std::copy_n(static_cast<const T*>(problem_.emissions) + n * tags_, tags_, scores(n));
      if (n > tokens.begin) {
        times_odds(sums(n), row.data());
        for (const Part<T> part : Parts<T>{tags_}) part.store(row.data(), log(part.load(sums(n))));
        for (std::int64_t j = 0; j < tags_; ++j) {
          scores(n)[j] += is_exact(n, j) ? exact_arrival(n, j) : double{peaks_[j]} + row[j];
        }
      }
      all_paths += subtract_largest(scores(n), tags_);
      weights(row.data(), n);
    }
    if (tokens.size() == 0) return 0;
    const double rest = line_sum(row.data(), tags_);
    return path_score(tokens) - (rest == 0 ? 0 : all_paths + std::log(rest));
  }

  // Writes each token's marginals. The chance of a move from i to j at token n is sources[n][i] * odds[i][j]
  // * arrivals[n][j], but for the exact sums; the sources are left multiplied by `scale`.
  void find_marginals(Range tokens, T* marginals, T* sources, T* arrivals, T scale) const {
    if (tokens.size() == 0) return;
    weights(marginals + (tokens.end - 1) * tags_, tokens.end - 1);
    for (std::int64_t n = tokens.end - 1;; --n) {
      T* marginal = marginals + n * tags_;
      T* source = sources + n * tags_;
      T* arrival = arrivals + n * tags_;
      const double total = line_sum(marginal, tags_);
      for (const Part<T> part : Parts<T>{tags_}) {
        part.store(marginal, part.load(marginal) / (total == 0 ? 1 : total));
      }
      if (n == tokens.begin) {
        std::fill_n(source, tags_, 0);
        std::fill_n(arrival, tags_, 0);
        return;
      }
      for (const Part<T> part : Parts<T>{tags_}) {
        const Lanes<T> sum = part.load(sums(n));
        part.store(arrival, where(sum < least_trusted_sum, 0, part.load(marginal) / sum));
      }
      T* earlier = marginal - tags_;
      times_odds(earlier, arrival);
      weights(source, n - 1);
      for (const Part<T> part : Parts<T>{tags_}) {
        part.store(earlier, part.load(earlier) * part.load(source));
        part.store(source, part.load(source) * scale);
      }
      for_each_exact_move(n, marginal,
                          [&](std::int64_t i, std::int64_t /*j*/, T chance) { earlier[i] += chance; });
    }
  }

  // Calls `visit(i, j, chance)` for the moves into token n that the product leaves out.
  template <class Visit>
  void for_each_exact_move(std::int64_t n, const T* marginal, const Visit& visit) const {
    for (std::int64_t j = 0; j < tags_; ++j) {
      if (!is_exact(n, j) || marginal[j] == 0) continue;
      const double arrival = exact_arrival(n, j);
      for (std::int64_t i = 0; i < tags_; ++i) {
        const double share = move(n, i, j) - arrival;
        if (share > -negligible) visit(i, j, static_cast<T>(marginal[j] * std::exp(share)));
      }
    }
  }

  const T* odds() const { return odds_.data(); }

 private:
  double* scores(std::int64_t n) const { return problem_.scores + n * tags_; }
  T* sums(std::int64_t n) const { return static_cast<T*>(problem_.sums) + n * tags_; }
  bool is_exact(std::int64_t n, std::int64_t j) const {
    return sums(n)[j] < static_cast<T>(least_trusted_sum);
  }
  double move(std::int64_t n, std::int64_t i, std::int64_t j) const {
    return scores(n - 1)[i] + transitions_[i * tags_ + j];
  }

  void weights(T* out, std::int64_t n) const {
    std::copy_n(scores(n), tags_, out);
    for (const Part<T> part : Parts<T>{tags_}) part.store(out, exp_of_negative(part.load(out)));
  }

  void times_odds(T* out, const T* row) const {
    Panels<T>::multiply_packed({.rows = 1,
                                .columns = tags_,
                                .depth = tags_,
                                .a = {row, tags_},
                                .b = {},
                                .out = out,
                                .out_stride = tags_},
                               panels_.data());
  }

  double exact_arrival(std::int64_t n, std::int64_t j) const {
    double most = -infinity<double>;
    for (std::int64_t i = 0; i < tags_; ++i) most = std::max(most, move(n, i, j));
    double sum = 0;
    for (std::int64_t i = 0; i < tags_; ++i) {
      if (move(n, i, j) - most > -negligible) sum += std::exp(move(n, i, j) - most);
    }
    return most + std::log(sum);
  }

  double path_score(Range tokens) const {
    const std::int64_t* path = problem_.tags;
    double score = 0;
    for (std::int64_t n = tokens.begin; path != nullptr && n < tokens.end; ++n) {
      score += static_cast<const T*>(problem_.emissions)[n * tags_ + path[n]];
      if (n > tokens.begin) score += transitions_[path[n - 1] * tags_ + path[n]];
    }
    return score;
  }

  const Crf& problem_;
  std::int64_t tags_ = problem_.tag_count;
  const T* transitions_ = static_cast<const T*>(problem_.transitions);
  Scratch<T> peaks_;  // the largest transition into each tag
  Scratch<T> odds_;   // exp(transitions - peaks)
  Scratch<T> panels_;
};

std::int64_t work_per_token(const Crf& problem) { return problem.tag_count * (problem.tag_count / 4 + 16); }

// The gradient counts how often the given path makes each choice, less the chance that any path makes it.
template <class T>
void differentiate(Kernels& kernels, const Crf& problem, const CrfGradients& gradients) {
  const Chain<T> chain(problem, true);
  const auto [count, tokens, offsets] = problem.sequences;
  const std::int64_t tags = problem.tag_count;
  const T* incoming = static_cast<const T*>(gradients.log_likelihoods);
  T* of_emissions = static_cast<T*>(gradients.emissions);
  T* of_moves = static_cast<T*>(gradients.transitions);
  const Scratch<T> sources(tokens * tags);
  const Scratch<T> arrivals(tokens * tags);
  for_each_sequence(problem.sequences, work_per_token(problem), [&](std::int64_t b, Range range) {
    const FlushSubnormals flush;
    chain.find_marginals(range, of_emissions, sources.data(), arrivals.data(), -incoming[b]);
  });

  if (of_moves != nullptr) {
    kernels.matmul({.dtype = problem.dtype,
                    .rows = tags,
                    .columns = tags,
                    .depth = tokens,
                    .a = {.data = sources.data(), .row_stride = 1, .column_stride = tags},
                    .b = {.data = arrivals.data(), .row_stride = tags},
                    .out = {.data = of_moves, .row_stride = tags}});
    for (const Part<T> part : Parts<T>{tags * tags}) {
      part.store(of_moves, part.load(of_moves) * part.load(chain.odds()));
    }
  }
  const std::int64_t* path = problem.tags;
  for (std::int64_t b = 0; b < count; ++b) {
    const T scale = incoming[b];
    for (std::int64_t n = offsets[b]; n < offsets[b + 1]; ++n) {
      T* row = of_emissions + n * tags;
      if (of_moves != nullptr && n > offsets[b]) {
        chain.for_each_exact_move(
            n, row, [&](auto i, auto j, T chance) { of_moves[i * tags + j] -= scale * chance; });
        if (path != nullptr) of_moves[path[n - 1] * tags + path[n]] += scale;
      }
      for (const Part<T> part : Parts<T>{tags}) part.store(row, part.load(row) * -scale);
      if (path != nullptr) row[path[n]] += scale;
    }
  }
}

// Among equal scores the lowest tag wins, from the last token back.
template <class T>
void viterbi(const Crf& problem, Range tokens, std::int64_t* path) {
  const std::int64_t tags = problem.tag_count;
  const T* transitions = static_cast<const T*>(problem.transitions);
  const Scratch<T> best(tokens.size() * tags);
  std::copy_n(static_cast<const T*>(problem.emissions) + tokens.begin * tags, tokens.size() * tags,
              best.data());
  for (std::int64_t t = 1; t < tokens.size(); ++t) {
    T* earlier = &best[(t - 1) * tags];
    subtract_largest(earlier, tags);
    for (const Part<T> part : Parts<T>{tags}) {
      Lanes<T> most = -infinity<T>;
      for (std::int64_t i = 0; i < tags; ++i) {
        most = larger(most, part.load(transitions + i * tags) + earlier[i]);
      }
      part.store(earlier + tags, part.load(earlier + tags) + most);
    }
  }
  for (std::int64_t n = tokens.end - 1; n >= tokens.begin; --n) {
    T* scores = &best[(n - tokens.begin) * tags];
    for (std::int64_t i = 0; n + 1 < tokens.end && i < tags; ++i) {
      scores[i] += transitions[i * tags + path[n + 1]];
    }
    path[n] = std::max_element(scores, scores + tags) - scores;
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::crf(const Crf& problem, void* log_likelihoods) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    const Chain<T> chain(problem, false);
    for_each_sequence(problem.sequences, work_per_token(problem), [&](std::int64_t b, Range tokens) {
      const FlushSubnormals flush;
      static_cast<T*>(log_likelihoods)[b] = static_cast<T>(chain.log_likelihood(tokens));
    });
  });
  return true;
}

void Kernels::crf_backward(const Crf& problem, const CrfGradients& gradients) {
  with_float_type(problem.dtype, [&]<class T>(T) { differentiate<T>(*this, problem, gradients); });
}

bool Kernels::crf_decode(const Crf& problem, std::int64_t* best_tags) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    for_each_sequence(problem.sequences, work_per_token(problem),
                      [&](std::int64_t /*b*/, Range tokens) { viterbi<T>(problem, tokens, best_tags); });
  });
  return true;
}

}  // namespace weft::detail::cpu::WEFT_TARGET

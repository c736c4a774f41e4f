// CTC and the CRF, with a block for each sequence. Scores are logarithms in float64, as they grow with the
// length. They lie in device memory, where a block's barrier orders them from one time step to the next.
#include "ops/kernels/sequence_losses.hpp"

#include "cuda/src/kernel.cuh"

namespace weft::detail::cuda {
namespace {

// The log of the sum of exp(term(i)) for i below `count`, in one thread.
template <class Term>
__device__ double log_of_sum(std::int64_t count, Term term) {
  double peak = -infinity<double>;
  for (std::int64_t i = 0; i < count; ++i) peak = Largest{}(peak, term(i));
  if (peak == -infinity<double>) peak = 0;
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += std::exp(term(i) - peak);
  return peak + std::log(sum);
}

// One sequence, read from its start or from its end. Odd states are the target's labels, even ones blanks.
template <class T>
struct Sweep {
  __device__ Sweep(const Ctc& ctc, std::int64_t sequence, bool from_end, double* tables)
      : problem(ctc),
        is_reversed(from_end),
        first(ctc.frames.offsets[sequence]),
        frames(ctc.frames.offsets[sequence + 1] - first),
        labels(ctc.labels + ctc.targets.offsets[sequence]),
        states(2 * (ctc.targets.offsets[sequence + 1] - ctc.targets.offsets[sequence]) + 1),
        table(tables + (2 * (first + sequence) + (from_end ? frames + 1 : 0)) * most_states(ctc)) {}

  static constexpr std::int64_t most_states(const Ctc& ctc) { return 2 * ctc.longest_target + 1; }

  __device__ std::int64_t label(std::int64_t state) const {
    return state % 2 == 0 ? problem.blank : labels[(is_reversed ? states - 1 - state : state) / 2];
  }
  __device__ std::int64_t place(std::int64_t frame, std::int64_t state) const {
    return (first + (is_reversed ? frames - 1 - frame : frame)) * problem.classes + label(state);
  }

  // The score of the paths that come to a state, before its frame counts and after.
  __device__ double& entering(std::int64_t frame, std::int64_t state) const {
    return table[frame * states + state];
  }
  __device__ double leaving(std::int64_t frame, std::int64_t state) const {
    const double emitted = typed<T>(problem.log_probs)[place(frame, state)];
    return entering(frame, state) + (emitted < log_of_impossible ? log_of_impossible : emitted);
  }

  // Fills the table. Its row after the last frame ends in the score of all paths.
  __device__ void run() const {
    for (const std::int64_t state : thread_share(states)) {
      entering(0, state) = state < 2 ? 0 : log_of_impossible;
    }
    __syncthreads();
    for (std::int64_t frame = 0; frame < frames; ++frame) {
      for (const std::int64_t state : thread_share(states)) {
        // Only a blank keeps two equal labels apart.
        const int ways = state >= 2 && label(state) != label(state - 2) ? 3 : (state > 0 ? 2 : 1);
        entering(frame + 1, state) =
            log_of_sum(ways, [&](std::int64_t i) { return leaving(frame, state - i); });
      }
      __syncthreads();
    }
  }

  const Ctc& problem;
  bool is_reversed;
  std::int64_t first;
  std::int64_t frames;
  const std::int64_t* labels;
  std::int64_t states;
  double* table;  // [frames + 1, states]
};

template <class T>
__global__ void ctc_kernel(const __grid_constant__ Ctc problem, double* tables) {
  T* slopes = static_cast<T*>(problem.slopes);
  for (const std::int64_t sequence : block_share(problem.frames.count)) {
    const Sweep<T> ahead(problem, sequence, false, tables);
    ahead.run();
    const double total = ahead.entering(ahead.frames, ahead.states - 1);
    const bool is_impossible = total < log_of_impossible / 10;
    if (threadIdx.x == 0) static_cast<T*>(problem.losses)[sequence] = is_impossible ? infinity<T> : 0 - total;
    if (slopes == nullptr) continue;

    for (const std::int64_t i : thread_share(ahead.frames * problem.classes)) {
      slopes[ahead.first * problem.classes + i] = 0;
    }
    if (is_impossible) continue;
    const Sweep<T> back(problem, sequence, true, tables);
    back.run();
    // States share classes, so a thread takes a whole frame.
    for (const std::int64_t frame : thread_share(ahead.frames)) {
      for (std::int64_t state = 0; state < ahead.states; ++state) {
        const double rest = back.entering(ahead.frames - 1 - frame, ahead.states - 1 - state);
        slopes[ahead.place(frame, state)] -= std::exp(ahead.leaving(frame, state) + rest - total);
      }
    }
  }
}

// A CRF's `scores` are those of the paths that come to a tag at a token, before its emission counts.
template <class T>
struct Paths {
  const Crf& problem;

  __device__ double emitted(std::int64_t token, std::int64_t tag) const {
    return typed<T>(problem.emissions)[token * problem.tag_count + tag];
  }
  __device__ double moved(std::int64_t from, std::int64_t to) const {
    return typed<T>(problem.transitions)[from * problem.tag_count + to];
  }
  __device__ double& entering(std::int64_t token, std::int64_t tag) const {
    return problem.scores[token * problem.tag_count + tag];
  }
  __device__ double leaving(std::int64_t token, std::int64_t tag) const {
    return entering(token, tag) + emitted(token, tag);
  }
  // Of all paths that end at a token; 0 where all are forbidden.
  __device__ double total(std::int64_t token) const {
    const double all = log_of_sum(problem.tag_count, [&](std::int64_t tag) { return leaving(token, tag); });
    return all == -infinity<double> ? 0 : all;
  }
};

template <class T>
__global__ void crf_kernel(const __grid_constant__ Crf problem, T* log_likelihoods) {
  const Paths<T> paths{problem};
  const std::int64_t* tags = problem.tags;
  for (const std::int64_t sequence : block_share(problem.sequences.count)) {
    const std::int64_t first = problem.sequences.offsets[sequence];
    const std::int64_t end = problem.sequences.offsets[sequence + 1];
    double given = 0;  // the score of the given path
    for (std::int64_t n = first; n < end; ++n) {
      for (const std::int64_t to : thread_share(problem.tag_count)) {
        const auto through = [&](std::int64_t from) {
          return paths.leaving(n - 1, from) + paths.moved(from, to);
        };
        paths.entering(n, to) = n > first ? log_of_sum(problem.tag_count, through) : 0;
      }
      if (tags != nullptr) {
        given += paths.emitted(n, tags[n]) + (n > first ? paths.moved(tags[n - 1], tags[n]) : 0);
      }
      __syncthreads();
    }
    if (threadIdx.x == 0) log_likelihoods[sequence] = end > first ? given - paths.total(end - 1) : 0;
  }
}

// A gradient is how often the given path uses a score, less how often all paths do. `of_moves`, which is
// [B, K, K], gets each sequence's part in that of the transitions.
template <class T>
__global__ void crf_backward_kernel(const __grid_constant__ Crf problem, const T* seeds, T* of_emissions,
                                    T* of_moves) {
  const Paths<T> paths{problem};
  const std::int64_t count = problem.tag_count;
  const auto is_given = [&](std::int64_t n, std::int64_t tag) {
    return element_or<std::int64_t>(problem.tags, n, -1) == tag;
  };
  for (const std::int64_t sequence : block_share(problem.sequences.count)) {
    const std::int64_t first = problem.sequences.offsets[sequence];
    const std::int64_t last = problem.sequences.offsets[sequence + 1] - 1;
    const T seed = seeds[sequence];
    T* moves = of_moves + sequence * count * count;
    for (const std::int64_t i : thread_share(count * count)) moves[i] = 0;
    if (last < first) continue;

    T* shares = of_emissions;  // until the end: each tag's probability at each token
    const double total = paths.total(last);
    for (const std::int64_t tag : thread_share(count)) {
      shares[last * count + tag] = std::exp(paths.leaving(last, tag) - total);
    }
    __syncthreads();
    for (std::int64_t n = last; n > first; --n) {
      for (const std::int64_t from : thread_share(count)) {
        double share = 0;
        for (std::int64_t to = 0; to < count; ++to) {
          const double odds = paths.leaving(n - 1, from) + paths.moved(from, to) - paths.entering(n, to);
          const double both = shares[n * count + to] == 0 ? 0 : shares[n * count + to] * std::exp(odds);
          moves[from * count + to] += seed * ((is_given(n - 1, from) && is_given(n, to) ? 1 : 0) - both);
          share += both;
        }
        shares[(n - 1) * count + from] = share;
      }
      __syncthreads();
    }
    for (std::int64_t n = first; n <= last; ++n) {
      for (const std::int64_t tag : thread_share(count)) {
        of_emissions[n * count + tag] = seed * ((is_given(n, tag) ? 1 : 0) - shares[n * count + tag]);
      }
    }
  }
}

Grid grid_for(const Crf& problem) {
  return {problem.sequences.count, power_of_two(problem.tag_count, warp_threads, block_threads)};
}

}  // namespace

bool CudaBackend::ctc(const Ctc& problem) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    const std::int64_t states = Sweep<T>::most_states(problem);
    const Scratch<double> tables(stream_, 2 * (problem.frames.tokens + problem.frames.count) * states);
    launch(stream_, {.blocks = problem.frames.count}, ctc_kernel<T>, problem, tables.data());
  });
  return true;
}

bool CudaBackend::crf(const Crf& problem, void* log_likelihoods) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    launch(stream_, grid_for(problem), crf_kernel<T>, problem, log_likelihoods);
  });
  return true;
}

void CudaBackend::crf_backward(const Crf& problem, const CrfGradients& gradients) {
  const Shape parts{problem.sequences.count, problem.tag_count * problem.tag_count};
  with_float_type(problem.dtype, [&]<class T>(T) {
    const Scratch<T> of_moves(stream_, parts.numel());
    launch(stream_, grid_for(problem), crf_backward_kernel<T>, problem, gradients.log_likelihoods,
           gradients.emissions, of_moves.data());
    if (gradients.transitions == nullptr) return;
    reduce(Fold::sum, strided(gradients.transitions, problem.dtype, {1, parts[1]}, {parts[1], 1}),
           strided(of_moves.data(), problem.dtype, parts, {parts[1], 1}), 0);
  });
}

}  // namespace weft::detail::cuda

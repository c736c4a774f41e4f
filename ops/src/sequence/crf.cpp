#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/crf.hpp>
#include <weft/indexing.hpp>
#include <weft/reductions.hpp>
#include <weft/scan.hpp>
#include <weft/views.hpp>

#include "ops/kernels/sequence_losses.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/twin.hpp"

#include <cmath>

namespace weft {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

// Checks the shapes, and adds the start and end scores to the emissions of the first and last tokens.
PackedSequence with_start_and_end_scores(const PackedSequence& emissions, const CRFWeights& weights) {
  const Tensor& data = emissions.data();
  check_floating(data, "the emissions");
  check(weights.transitions.dim() == 2 && weights.transitions.size(0) > 0,
        "expected transitions of shape [K, K] with at least one tag, but got {}",
        weights.transitions.shape());
  const std::int64_t count = weights.transitions.size(0);
  check_shape(weights.transitions, {count, count}, "transitions");
  check_like(weights.transitions, data, "transitions");
  check_shape(data, {data.size(0), count}, "packed emissions");

  std::vector<std::int64_t> firsts;
  std::vector<std::int64_t> lasts;
  for (std::int64_t b = 0; b < emissions.size(); ++b) {
    if (emissions.lengths()[b] == 0) continue;
    firsts.push_back(emissions.layout().offsets()[b]);
    lasts.push_back(emissions.layout().offsets()[b + 1] - 1);
  }
  auto added = [&](const Tensor& x, const std::vector<std::int64_t>& rows, const Tensor& scores,
                   const char* name) {
    check_shape(scores, {count}, name);
    check_like(scores, data, name);
    return index_add(x, 0, index_on(x.device(), rows), expand(scores, {std::ssize(rows), count}));
  };
  const Tensor started = added(data, firsts, weights.start_transitions, "start_transitions");
  return emissions.with_data(added(started, lasts, weights.end_transitions, "end_transitions"));
}

// Runs along each sequence in float64. The output is the score of the paths that end in each tag at each
// token, where `merge` joins those that come from different tags, along dim 1. The last state is all paths'
// score.
template <class Merge>
ScanResult path_scores(const PackedSequence& emissions, const Tensor& transitions, const Merge& merge) {
  const Tensor moves = to(transitions, DType::float64);
  auto step = [&](const Tensor& tokens, const Tensors& state) {
    const Tensor scores = state[0] + tokens;
    return ScanStep{.output = scores, .state = {merge(unsqueeze(scores, 2) + moves), merge(scores)}};
  };
  const Tensor none =
      zeros({emissions.size(), moves.size(0)}, {.dtype = DType::float64, .device = moves.device()});
  return scan(step, emissions.with_data(to(emissions.data(), DType::float64)), {none, select(none, 1, 0)});
}

Tensor plain_log_likelihood(const PackedSequence& emissions, const Tensor& transitions, const Tensor& tags) {
  const Tensor all_paths =
      path_scores(emissions, transitions, [](const Tensor& x) { return logsumexp(x, 1); }).state[1];
  Tensor result = 0 - masked_fill(all_paths, all_paths == -INFINITY, 0);
  if (tags.defined()) {
    const PackedSequence path = emissions.with_data(tags);
    const PackedSequence moves = slice_steps(path, 0, -1) * transitions.size(0) + slice_steps(path, 1);
    const Tensor moved = index_select(flatten(transitions), 0, moves.data());
    const Tensor emitted = flatten(gather(emissions.data(), 1, unsqueeze(tags, 1)));
    result = result + sum(path.with_data(to(emitted, DType::float64))) +
             sum(moves.with_data(to(moved, DType::float64)));
  }
  return to(result, transitions.dtype());
}

PackedSequence plain_decode(const PackedSequence& emissions, const Tensor& transitions) {
  const PackedSequence best =
      path_scores(emissions, transitions, [](const Tensor& x) { return amax(x, 1); }).output;
  // Going back, the state is the score of the move from each tag to the one just chosen.
  const Tensor into = contiguous(transpose(transitions, 0, 1));
  auto step = [&](const Tensor& scores, const Tensors& state) {
    const Tensor tag = argmax(scores + state[0], 1);
    return ScanStep{.output = tag, .state = {index_select(into, 0, tag)}};
  };
  const Tensor none = filled({emissions.size(), into.size(0)}, 0, into.dtype(), into.device());
  return scan(step, best, {none}, {.reverse = true}).output;
}

// The tensors are contiguous.
Crf problem_of(const SequenceLayout& layout, const Tensor& emissions, const Tensor& transitions,
               const Tensor& tags = {}, const Tensor& scores = {}, const Tensor& sums = {}) {
  return {.dtype = emissions.dtype(),
          .sequences = sequences_on(emissions.device(), layout),
          .tag_count = transitions.size(0),
          .emissions = data_of(emissions),
          .transitions = data_of(transitions),
          .tags = static_cast<const std::int64_t*>(data_of(tags)),
          .scores = static_cast<double*>(data_of(scores)),
          .sums = data_of(sums)};
}

// The log-likelihood of each sequence's tags. Undefined tags stand for a path whose score is 0.
struct FusedCrf {
  SequenceLayout layout;
  Tensor scores{};
  Tensor sums{};

  Tensor twin(const Tensor& emissions, const Tensor& transitions, const Tensor& tags) const {
    return plain_log_likelihood({emissions, layout}, transitions, tags);
  }

  Tensor forward(FusedKernels& kernels, const Tensor& emissions, const Tensor& transitions,
                 const Tensor& tags) {
    scores = allocate(emissions.shape(), DType::float64, emissions.device());
    sums = allocate_like(emissions);
    Tensor result = allocate_like(emissions, {layout.size()});
    if (!kernels.crf(problem_of(layout, emissions, compact(transitions), tags, scores, sums),
                     data_of(result))) {
      return {};
    }
    return result;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& emissions, const Saved& transitions,
                const Saved& tags) const {
    Tensor of_emissions = allocate_like(*emissions);
    Tensor of_transitions = back.needs(1) ? allocate_like(*transitions) : Tensor();
    kernels.crf_backward(problem_of(layout, *emissions, compact(*transitions), *tags, scores, sums),
                         {data_of(compact(back.grad())), data_of(of_emissions), data_of(of_transitions)});
    back.give(0, std::move(of_emissions));
    back.give(1, std::move(of_transitions));
  }
};

}  // namespace

Tensor crf_log_likelihood(const PackedSequence& emissions, const PackedSequence& tags,
                          const CRFWeights& weights) {
  const Op op("crf_log_likelihood");
  const PackedSequence scores = with_start_and_end_scores(emissions, weights);
  check_same_layout(emissions.layout(), tags.layout());
  check_same_device(emissions.data(), tags.data());
  check_classes(tags, "tags", weights.transitions.size(0));
  // The tags are copied because the kernels trust them, and a borrowed buffer might change.
  const Tensor result =
      run_fused(FusedCrf{scores.layout()}, scores.data(), weights.transitions, clone(tags.data()));
  // Rounding can lift a path that is all but certain above 0. That is taken off the value, not the gradient.
  return result - relu(result.detach());
}

PackedSequence crf_decode(const PackedSequence& emissions, const CRFWeights& weights) {
  const Op op("crf_decode");
  const NoGrad no_grad;
  const PackedSequence scores = with_start_and_end_scores(emissions, weights);
  const Tensor transitions = compact(weights.transitions);
  const Tensor tags = allocate({scores.layout().tokens()}, DType::int64, transitions.device());
  FusedKernels* kernels = fused_kernels(transitions);
  const bool is_done =
      tags.numel() == 0 ||
      (kernels != nullptr && kernels->crf_decode(problem_of(scores.layout(), scores.data(), transitions),
                                                 static_cast<std::int64_t*>(data_of(tags))));
  return is_done ? scores.with_data(tags) : plain_decode(scores, transitions);
}

// They are the gradient of the log of all paths' weight.
PackedSequence crf_marginals(const PackedSequence& emissions, const CRFWeights& weights) {
  const Op op("crf_marginals");
  const Tensor scores = with_start_and_end_scores(emissions, weights).data();
  if (scores.numel() == 0) return emissions.with_data(scores);
  const bool is_recorded = is_tracked({scores, weights.transitions});
  const GradMode recording(true);
  if (!scores.requires_grad()) scores.requires_grad_();
  const Tensor all_paths =
      -sum(run_fused(FusedCrf{emissions.layout()}, scores, weights.transitions, Tensor()));
  return emissions.with_data(grad(all_paths, {scores}, {.create_graph = is_recorded})[0]);
}

}  // namespace weft

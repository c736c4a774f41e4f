// At each step a prompt keeps its likeliest continuations, one for each of its beams. A hypothesis that ends
// keeps its beam for good, so the search narrows until none is left.
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/indexing.hpp>
#include <weft/nn/beam_search.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>

#include "nn/src/layers/layer_support.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weft::nn {

using namespace detail;

namespace {

using Integers = std::vector<std::int64_t>;

struct Hypothesis {
  std::int64_t prompt;
  std::int64_t parent;  // its row in the model's last call
  Integers tokens{};
  double log_probability = 0;
};

// The hypothesis in a row of the logits, with one more token.
struct Candidate {
  std::int64_t row;
  std::int64_t token;
  double log_probability;
};

class Search {
 public:
  Search(std::int64_t prompts, const BeamSearchOptions& options)
      : options_(options), outcomes_(prompts, {.free_beams = options.num_beams}) {
    for (std::int64_t b = 0; b < prompts; ++b) {
      if (options.max_new_tokens > 0) running_.push_back({.prompt = b, .parent = b});
      if (options.max_new_tokens == 0) outcomes_[b].score = 0;
    }
  }

  // Those of one prompt are neighbours.
  const std::vector<Hypothesis>& running() const { return running_; }

  void advance(const Tensor& logits) {
    const std::int64_t count = std::min(options_.num_beams, logits.size(1));
    const ValuesAndIndices best = topk(logits, count);
    const auto values = best.values.to_vector<double>();
    const auto tokens = best.indices.to_vector<std::int64_t>();
    const auto gains = gather(log_softmax(logits, 1), 1, best.indices).to_vector<double>();

    const std::vector<Hypothesis> parents = std::exchange(running_, {});
    std::vector<Candidate> candidates;
    for (std::int64_t row = 0; row < std::ssize(parents); ++row) {
      check(values[row * count] < INFINITY, "expected logits that are finite or -inf, but got NaN or +inf");
      for (std::int64_t i = row * count; i < (row + 1) * count && values[i] != -INFINITY; ++i) {
        candidates.push_back({row, tokens[i], parents[row].log_probability + gains[i]});
      }
      const std::int64_t prompt = parents[row].prompt;
      const bool is_last_of_prompt = row + 1 == std::ssize(parents) || parents[row + 1].prompt != prompt;
      if (is_last_of_prompt) keep_best(prompt, std::exchange(candidates, {}), parents);
    }
  }

  BeamSearchResult result(Device device, DType dtype) const {
    Integers tokens;
    Integers lengths;
    std::vector<double> scores;
    for (const Outcome& outcome : outcomes_) {
      tokens.insert(tokens.end(), outcome.tokens.begin(), outcome.tokens.end());
      lengths.push_back(std::ssize(outcome.tokens));
      scores.push_back(outcome.score);
    }
    return {PackedSequence(indices_on(device, tokens), std::move(lengths)),
            from_vector(scores, {std::ssize(scores)}, {.dtype = dtype, .device = device})};
  }

 private:
  // A prompt's best finished hypothesis so far.
  struct Outcome {
    std::int64_t free_beams;
    double score = -INFINITY;
    Integers tokens{};
  };

  void keep_best(std::int64_t prompt, std::vector<Candidate> candidates,
                 const std::vector<Hypothesis>& parents) {
    Outcome& outcome = outcomes_[prompt];
    std::ranges::stable_sort(candidates, std::greater{}, &Candidate::log_probability);
    candidates.resize(std::min(std::ssize(candidates), outcome.free_beams));
    for (const auto& [row, token, log_probability] : candidates) {
      Hypothesis h{prompt, row, parents[row].tokens, log_probability};
      h.tokens.push_back(token);
      const std::int64_t length = std::ssize(h.tokens);
      if (token == options_.eos_token_id || length == options_.max_new_tokens) {
        --outcome.free_beams;
        if (outcome.tokens.empty() || score(h, length) > outcome.score) {
          outcome.score = score(h, length);
          outcome.tokens = std::move(h.tokens);
        }
      } else if (std::max(score(h, length + 1), score(h, options_.max_new_tokens)) >= outcome.score) {
        running_.push_back(std::move(h));  // it could still win, if all its further tokens were certain
      }
    }
  }

  double score(const Hypothesis& h, std::int64_t length) const {
    return h.log_probability / std::pow(static_cast<double>(length), options_.length_penalty);
  }

  BeamSearchOptions options_;
  std::vector<Outcome> outcomes_;
  std::vector<Hypothesis> running_;
};

void check_arguments(const NextLogits& next, const BeamSearchOptions& options) {
  const Op op("beam_search");
  check(static_cast<bool>(next), "expected a function for the next logits, but got an empty one");
  check(options.num_beams > 0, "expected a positive num_beams, but got {}", options.num_beams);
  check(options.max_new_tokens >= 0, "expected max_new_tokens of at least 0, but got {}",
        options.max_new_tokens);
  check(std::isfinite(options.length_penalty), "expected a finite length_penalty, but got {}",
        options.length_penalty);
}

void check_logits(const Tensor& logits, std::int64_t rows, std::int64_t eos_token_id) {
  check_floating(logits, "logits");
  check(logits.dim() == 2 && logits.size(0) == rows && logits.size(1) > 0,
        "expected logits [{}, V], a row for each hypothesis, but got {}", rows, logits.shape());
  check(eos_token_id >= 0 && eos_token_id < logits.size(1),
        "expected an eos_token_id among the {} tokens, but got {}", logits.size(1), eos_token_id);
}

}  // namespace

BeamSearchResult beam_search(const NextLogits& next, const PackedSequence& prompts,
                             const BeamSearchOptions& options) {
  check_arguments(next, options);
  const NoGrad no_grad;
  const Device device = prompts.data().device();
  DType dtype = DType::float32;
  Search search(prompts.size(), options);
  for (bool is_first = true; !search.running().empty(); is_first = false) {
    Integers tokens;
    Integers parents;
    for (const Hypothesis& h : search.running()) {
      if (!is_first) tokens.push_back(h.tokens.back());
      parents.push_back(h.parent);
    }
    const Tensor logits =
        next(is_first ? prompts : PackedSequence(indices_on(device, tokens), Integers(tokens.size(), 1)),
             indices_on(device, parents));
    const Op op("beam_search");  // only now, so that the model's refusals come in its own name
    check_logits(logits, std::ssize(parents), options.eos_token_id.value_or(0));
    dtype = logits.dtype();
    search.advance(logits);
  }
  return search.result(device, dtype);
}

}  // namespace weft::nn

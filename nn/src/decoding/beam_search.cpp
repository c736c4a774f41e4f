// At each step a prompt keeps its likeliest continuations, one for each of its beams. A hypothesis that ends
// keeps its beam for good, so the search narrows until none is left.
#include <weft/autograd.hpp>
#include <weft/checks.hpp>
#include <weft/creation.hpp>
#include <weft/indexing.hpp>
#include <weft/nn/beam_search.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace weft::nn {

using namespace checks;

namespace {

using Integers = std::vector<std::int64_t>;

Tensor integers_on(Device device, const Integers& values) {
  return from_vector(values, {std::ssize(values)}, {.device = device});
}

// The tokens of all hypotheses, as a tree. A hypothesis is its last node, so none is ever copied.
class TokenTree {
 public:
  static constexpr std::int64_t root = -1;

  std::int64_t add(std::int64_t parent, std::int64_t token) {
    nodes_.push_back({parent, token});
    return std::ssize(nodes_) - 1;
  }

  std::int64_t token(std::int64_t node) const { return nodes_[node].token; }

  Integers tokens_up_to(std::int64_t node) const {
    Integers tokens;
    for (; node != root; node = nodes_[node].parent) tokens.push_back(token(node));
    std::ranges::reverse(tokens);
    return tokens;
  }

 private:
  struct TokenNode {
    std::int64_t parent;
    std::int64_t token;
  };

  std::vector<TokenNode> nodes_;
};

struct Hypothesis {
  std::int64_t prompt;
  std::int64_t parent;  // its row in the model's last call
  std::int64_t node = TokenTree::root;
  double log_probability = 0;
};

// The hypothesis in a row of the logits, with one more token.
struct Candidate {
  std::int64_t row;
  std::int64_t rank;  // of the token in its row, from the likeliest
  std::int64_t token;
  double log_probability;
};

void keep_likeliest(std::vector<Candidate>& candidates, std::int64_t count) {
  const auto end = candidates.begin() + std::min<std::int64_t>(std::ssize(candidates), count);
  std::ranges::partial_sort(candidates, end, {},
                            [](const Candidate& c) { return std::tuple(-c.log_probability, c.row, c.rank); });
  candidates.erase(end, candidates.end());
}

class BeamSearch {
 public:
  BeamSearch(std::int64_t prompts, const BeamSearchOptions& options)
      : options_(options), outcomes_(prompts, {.free_beams = options.num_beams}) {
    for (std::int64_t b = 0; b < prompts; ++b) {
      if (options.max_new_tokens > 0) running_.push_back({.prompt = b, .parent = b});
      if (options.max_new_tokens == 0) outcomes_[b].finished.emplace(0, TokenTree::root);
    }
  }

  bool is_done() const { return running_.empty(); }

  // These two have an entry for each running hypothesis. Those of one prompt are neighbours.
  Integers parents() const {
    Integers rows;
    for (const Hypothesis& h : running_) rows.push_back(h.parent);
    return rows;
  }
  Integers last_tokens() const {
    Integers tokens;
    for (const Hypothesis& h : running_) tokens.push_back(tree_.token(h.node));
    return tokens;
  }

  void advance(const Tensor& logits) {
    const ByPrompt chosen = best_candidates(logits);
    const std::vector<Hypothesis> parents = std::exchange(running_, {});
    ++length_;
    for (const std::vector<Candidate>& of_prompt : chosen) {
      for (const Candidate& candidate : of_prompt) extend(parents[candidate.row], candidate);
    }
  }

  BeamSearchResult result(Device device, DType dtype) const {
    const std::int64_t count = std::ssize(outcomes_) * options_.num_return_sequences;
    Integers tokens;
    Integers lengths(count);
    std::vector<double> scores(count, -INFINITY);
    for (std::int64_t b = 0; b < std::ssize(outcomes_); ++b) {
      std::int64_t place = b * options_.num_return_sequences;
      for (const auto& [score, node] : outcomes_[b].finished) {
        const Integers own = tree_.tokens_up_to(node);
        tokens.insert(tokens.end(), own.begin(), own.end());
        lengths[place] = std::ssize(own);
        scores[place++] = score;
      }
    }
    return {PackedSequence(integers_on(device, tokens), std::move(lengths)),
            from_vector(scores, {count}, {.dtype = dtype, .device = device})};
  }

 private:
  using ByPrompt = std::vector<std::vector<Candidate>>;

  struct Outcome {
    std::int64_t free_beams;
    std::multimap<double, std::int64_t, std::greater<>> finished{};  // the best nodes so far, by score
  };

  // One row could supply all of a prompt's beams, but the top `num_beams` of every row would cost the square
  // of their number. So each row gives a few candidates, and only the rows whose every candidate is chosen
  // are asked for more.
  ByPrompt best_candidates(const Tensor& logits) const {
    constexpr std::int64_t few = 8;
    const std::int64_t most = std::min(options_.num_beams, logits.size(1));
    ByPrompt chosen(outcomes_.size());
    Integers rows(running_.size());
    std::iota(rows.begin(), rows.end(), 0);
    for (std::int64_t known = 0; !rows.empty() && known < most;) {
      const std::int64_t count = std::min(most, std::max(few, few * known));
      const Tensor asked = known == 0 ? logits : index_select(logits, 0, integers_on(logits.device(), rows));
      add_candidates(chosen, asked, rows, known, count);
      known = count;
      rows.clear();
      for (std::size_t prompt = 0; prompt < chosen.size(); ++prompt) {
        keep_likeliest(chosen[prompt], outcomes_[prompt].free_beams);
        for (const Candidate& candidate : chosen[prompt]) {
          if (candidate.rank == known - 1) rows.push_back(candidate.row);
        }
      }
    }
    return chosen;
  }

  // Those of the given rows' `count` likeliest tokens that come after the first `known`.
  void add_candidates(ByPrompt& chosen, const Tensor& logits, const Integers& rows, std::int64_t known,
                      std::int64_t count) const {
    const ValuesAndIndices best = topk(logits, count);
    const auto values = best.values.to_vector<double>();
    const auto tokens = best.indices.to_vector<std::int64_t>();
    const auto gains = gather(log_softmax(logits, 1), 1, best.indices).to_vector<double>();
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      const Hypothesis& parent = running_[rows[i]];
      const std::int64_t first = i * count;
      check(values[first] < INFINITY, "expected logits that are finite or -inf, but got NaN or +inf");
      for (std::int64_t rank = known; rank < count && values[first + rank] != -INFINITY; ++rank) {
        chosen[parent.prompt].push_back(
            {rows[i], rank, tokens[first + rank], parent.log_probability + gains[first + rank]});
      }
    }
  }

  void extend(const Hypothesis& parent, const Candidate& candidate) {
    const Hypothesis h{parent.prompt, candidate.row, tree_.add(parent.node, candidate.token),
                       candidate.log_probability};
    auto& [free_beams, finished] = outcomes_[h.prompt];
    const bool has_enough = std::ssize(finished) == options_.num_return_sequences;
    if (std::ranges::count(options_.eos_token_id.ids, candidate.token) > 0 ||
        length_ == options_.max_new_tokens) {
      --free_beams;
      finished.emplace(score(h, length_), h.node);
      if (has_enough) finished.erase(std::prev(finished.end()));
      return;
    }
    // A hypothesis goes on only if it could still beat a finished one, were all its later tokens certain.
    const double if_all_were_certain = std::max(score(h, length_ + 1), score(h, options_.max_new_tokens));
    if (!has_enough || if_all_were_certain >= finished.rbegin()->first) running_.push_back(h);
  }

  double score(const Hypothesis& h, std::int64_t length) const {
    return h.log_probability / std::pow(static_cast<double>(length), options_.length_penalty);
  }

  BeamSearchOptions options_;
  TokenTree tree_;
  std::vector<Outcome> outcomes_;
  std::vector<Hypothesis> running_;
  std::int64_t length_ = 0;  // of every running hypothesis
};

void check_arguments(const NextLogits& next, const BeamSearchOptions& options) {
  const Op op("beam_search");
  check(static_cast<bool>(next), "expected a function for the next logits, but got an empty one");
  check(options.num_beams > 0, "expected a positive num_beams, but got {}", options.num_beams);
  check(options.max_new_tokens >= 0, "expected max_new_tokens of at least 0, but got {}",
        options.max_new_tokens);
  check(std::isfinite(options.length_penalty), "expected a finite length_penalty, but got {}",
        options.length_penalty);
  check(options.num_return_sequences > 0 && options.num_return_sequences <= options.num_beams,
        "expected num_return_sequences between 1 and num_beams, {}, but got {}", options.num_beams,
        options.num_return_sequences);
}

void check_logits(const Tensor& logits, std::int64_t rows, const TokenIds& end_tokens) {
  check_floating(logits, "logits");
  check(logits.dim() == 2 && logits.size(0) == rows && logits.size(1) > 0,
        "expected logits [{}, V], a row for each hypothesis, but got {}", rows, logits.shape());
  for (const std::int64_t id : end_tokens.ids) {
    check(id >= 0 && id < logits.size(1), "expected an eos_token_id among the {} tokens, but got {}",
          logits.size(1), id);
  }
}

}  // namespace

BeamSearchResult beam_search(const NextLogits& next, const PackedSequence& prompts,
                             const BeamSearchOptions& options) {
  check_arguments(next, options);
  const NoGrad no_grad;
  const Device device = prompts.data().device();
  DType dtype = DType::float32;
  BeamSearch search(prompts.size(), options);
  for (bool is_first = true; !search.is_done(); is_first = false) {
    const Integers parents = search.parents();
    const PackedSequence tokens =
        is_first ? prompts
                 : PackedSequence(integers_on(device, search.last_tokens()), Integers(parents.size(), 1));
    const Tensor logits = next(tokens, integers_on(device, parents));
    const Op op("beam_search");  // only now, so that the model's refusals come in its own name
    check_logits(logits, std::ssize(parents), options.eos_token_id);
    dtype = logits.dtype();
    search.advance(logits);
  }
  return search.result(device, dtype);
}

}  // namespace weft::nn

// Searching for the likeliest continuations of B prompts, among V tokens.
#pragma once

#include <weft/packed_sequence.hpp>

#include <functional>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

namespace weft::nn {

/// One token, a list of them, or none.
struct TokenIds {
  TokenIds(std::nullopt_t /*none*/ = std::nullopt) {}
  TokenIds(std::int64_t id) : ids{id} {}
  TokenIds(std::optional<std::int64_t> id) : ids(id ? 1 : 0, id.value_or(0)) {}
  TokenIds(std::initializer_list<std::int64_t> list) : ids(list) {}
  TokenIds(std::vector<std::int64_t> list) : ids(std::move(list)) {}

  std::vector<std::int64_t> ids;
};

struct BeamSearchOptions {
  std::int64_t num_beams = 4;        ///< the hypotheses that are kept for each prompt
  std::int64_t max_new_tokens = 20;  ///< the most tokens that are added to a prompt
  TokenIds eos_token_id{};           ///< the tokens that end a hypothesis
  double length_penalty = 1;  ///< a score is the log-probability over the number of tokens to this power
  std::int64_t num_return_sequences = 1;  ///< N, at most `num_beams`
};

/// The N best hypotheses of each prompt in turn, the best first. Those that a prompt lacks have no tokens and
/// a score of -inf.
struct BeamSearchResult {
  PackedSequence tokens;  ///< the new tokens, with the end token if there was one
  Tensor scores;          ///< [B · N]
};

/// A model, as beam search calls it. It gets the new tokens of each hypothesis, and int64 [rows] that name
/// the row of its last call that each one continues. It gives the logits of the next tokens, [rows, V], where
/// -inf forbids a token. The first call has the prompts, with parents 0, 1, ...
using NextLogits = std::function<Tensor(const PackedSequence& tokens, const Tensor& parents)>;

/// Continues each prompt with the best of `num_beams` hypotheses, with gradients off. One beam is greedy
/// decoding.
BeamSearchResult beam_search(const NextLogits& next, const PackedSequence& prompts,
                             const BeamSearchOptions& options = {});

}  // namespace weft::nn

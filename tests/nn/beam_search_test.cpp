#include <weft/autograd.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/nn/beam_search.hpp>
#include <weft/nn/recurrent.hpp>
#include <weft/nn/sampling.hpp>
#include <weft/nn/transformer.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/sequences.hpp"

#include <map>

using namespace weft;
using namespace weft::test;

namespace {

using Tokens = std::vector<std::int64_t>;

constexpr std::int64_t vocabulary = 3;
constexpr std::int64_t most_tokens = 4;

enum class Kind : std::uint8_t { transformer, decoder, recurrent };

// A model that can run step by step on a batch, or afresh on one whole text.
class Model {
 public:
  explicit Model(Kind kind) : kind_(kind) {}

  nn::NextLogits stepwise() {
    cache_.clear();
    state_ = {};
    return [this](const PackedSequence& tokens, const Tensor& parents) {
      cache_.reorder(parents);
      if (state_.defined()) state_ = index_select(state_, 1, parents);
      return run(tokens, memory_, &cache_, state_);
    };
  }

  std::vector<double> log_probabilities(std::int64_t prompt, const Tokens& text) {
    std::vector<double>& known = known_[{prompt, text}];
    if (!known.empty()) return known;
    Tensor state;
    const Tensor logits = run(pack_sequence({from_vector(text)}),
                              pack_sequence({unpack_sequence(memory_)[prompt]}), nullptr, state);
    return known = log_softmax(logits, 1).to_vector<double>();
  }

 private:
  Tensor run(const PackedSequence& tokens, const PackedSequence& memory, nn::KVCache* cache,
             Tensor& state) const {
    PackedSequence x = embed_(tokens);
    if (kind_ == Kind::transformer) x = encoder_(x, {.is_causal = true, .cache = cache});
    if (kind_ == Kind::decoder) x = decoder_(x, memory, {.tgt_is_causal = true, .cache = cache});
    if (kind_ == Kind::recurrent) {
      const auto result = state.defined() ? gru_(x, {state}) : gru_(x);
      x = result.output;
      state = result.state.h;
    }
    return 3 * head_(last_step(x));
  }

  Kind kind_;
  nn::Embedding embed_{vocabulary, 4};
  nn::TransformerEncoder encoder_{
      4, 2, {.num_layers = 1, .dim_feedforward = 4, .dropout = 0, .rotary = true}};
  nn::TransformerDecoder decoder_{
      4, 2, {.num_layers = 1, .dim_feedforward = 4, .dropout = 0, .rotary = true}};
  nn::GRU gru_{4, 4};
  nn::Linear head_{4, vocabulary};
  PackedSequence memory_{randn({6, 4}), {2, 1, 3}};
  nn::KVCache cache_;
  Tensor state_;
  std::map<std::pair<std::int64_t, Tokens>, std::vector<double>> known_;
};

struct Best {
  Tokens tokens{};
  double score = -INFINITY;
};

// Tries every continuation, or only the likeliest token at each step.
Best by_hand(Model& model, std::int64_t prompt, const Tokens& text, const nn::BeamSearchOptions& options,
             const Tokens& added = {}, double total = 0) {
  if (std::ssize(added) == most_tokens ||
      (!added.empty() && Tokens{added.back()} == options.eos_token_id.ids)) {
    return {added, total / std::pow(static_cast<double>(added.size()), options.length_penalty)};
  }
  const std::vector<double> gains = model.log_probabilities(prompt, text);
  const auto followed_by = [](Tokens tokens, std::int64_t token) {
    tokens.push_back(token);
    return tokens;
  };
  Best best;
  for (std::int64_t token = 0; token < vocabulary; ++token) {
    if (options.num_beams == 1 && gains[token] < std::ranges::max(gains)) continue;
    const Best one = by_hand(model, prompt, followed_by(text, token), options, followed_by(added, token),
                             total + gains[token]);
    if (one.score > best.score) best = one;
  }
  return best;
}

nn::NextLogits always(const Tensor& logits) {
  return
      [logits](const PackedSequence& tokens, const Tensor&) { return expand(logits, {tokens.size(), -1}); };
}

}  // namespace

TEST_CASE("one beam is greedy decoding, and enough beams are exhaustive search") {
  manual_seed(1);
  const NoGrad no_grad;
  Model model(GENERATE(Kind::transformer, Kind::decoder, Kind::recurrent));
  const std::vector<Tensor> prompts{tensor({1, 2, 1}), tensor({2}), tensor({0, 1})};
  for (const std::int64_t beams : {1, 81}) {
    for (const double length_penalty : {-1.0, 0.0, 1.0, 2.0}) {
      for (const std::optional<std::int64_t> end : {std::optional<std::int64_t>{}, {0}, {2}}) {
        const nn::BeamSearchOptions options{beams, most_tokens, end, length_penalty};
        const auto [tokens, scores] = nn::beam_search(model.stepwise(), pack_sequence(prompts), options);
        for (std::int64_t b = 0; b < 3; ++b) {
          CAPTURE(beams, length_penalty, end.value_or(-1), b);
          const Best expected = by_hand(model, b, prompts[b].to_vector<std::int64_t>(), options);
          CHECK(unpack_sequence(tokens)[b].to_vector<std::int64_t>() == expected.tokens);
          CHECK(std::abs(scores.to_vector<double>()[b] - expected.score) < 1e-4);
        }
      }
    }
  }
}

TEST_CASE("the n best are those of a search that sorts every candidate") {
  manual_seed(2);
  constexpr std::int64_t count = 90;
  const std::int64_t beams = GENERATE(3, 20, 70);
  const std::int64_t wanted = GENERATE(1, 3);
  // A few tokens are far likelier than the rest, so their hypotheses supply many beams.
  const Tensor table = log_softmax(pow(doubles({count, count}), 3), 1);
  const auto gains = table.to_vector<double>();
  const auto next = [&](const PackedSequence& tokens, const Tensor&) { return table[last_step(tokens)]; };
  const auto [tokens, scores] = nn::beam_search(
      next, {tensor({5, 6}), {1, 1}},
      {.num_beams = beams, .max_new_tokens = 3, .eos_token_id = {0, 1, 2}, .num_return_sequences = wanted});
  REQUIRE(tokens.size() == 2 * wanted);

  for (const std::int64_t b : {0, 1}) {
    std::vector<Best> running{{{5 + b}, 0}};
    std::vector<Best> finished;
    for (int length = 1; length <= 3; ++length) {
      std::vector<Best> candidates;
      for (const Best& parent : std::exchange(running, {})) {
        for (std::int64_t token = 0; token < count; ++token) {
          candidates.push_back({parent.tokens, parent.score + gains[parent.tokens.back() * count + token]});
          candidates.back().tokens.push_back(token);
        }
      }
      std::ranges::sort(candidates, std::greater{}, &Best::score);
      candidates.resize(std::min<std::size_t>(candidates.size(), beams - finished.size()));
      for (const Best& one : candidates) {
        if (one.tokens.back() > 2 && length < 3) {
          running.push_back(one);
        } else {
          finished.push_back({{one.tokens.begin() + 1, one.tokens.end()}, one.score / length});
        }
      }
    }
    std::ranges::sort(finished, std::greater{}, &Best::score);
    for (std::int64_t i = 0; i < wanted; ++i) {
      CHECK(tokens[b * wanted + i].to_vector<std::int64_t>() == finished[i].tokens);
      CHECK(std::abs(scores[b * wanted + i].item<double>() - finished[i].score) < 1e-9);
    }
  }
}

TEST_CASE("one hypothesis may supply all the beams, and missing results are empty") {
  const PackedSequence prompt(tensor({1}), {1});
  const auto [tokens, scores] = nn::beam_search(
      always(-arange(100.0)), prompt, {.num_beams = 102, .max_new_tokens = 1, .num_return_sequences = 101});
  CHECK(equal(tokens.data(), arange(100)));
  CHECK(tokens.lengths().back() == 0);
  CHECK(scores[100].item<float>() == -INFINITY);
  CHECK_THROWS_WITH(nn::beam_search(always(zeros({2})), prompt, {.num_return_sequences = 5}),
                    mentions("num_return_sequences"));
}

TEST_CASE("finished prompts leave the batch") {
  // Each token is followed by the one below it.
  std::vector<Tokens> calls;
  const auto count_down = [&](const PackedSequence& tokens, const Tensor& parents) {
    calls.push_back(parents.to_vector<std::int64_t>());
    return log(to(one_hot(last_step(tokens) - 1, 4), DType::float32));
  };
  const auto [tokens, scores] =
      nn::beam_search(count_down, {tensor({1, 3, 2}), {1, 1, 1}}, {.eos_token_id = 0});
  CHECK(tokens.data().to_vector<std::int64_t>() == Tokens{0, 2, 1, 0, 1, 0});
  CHECK(scores.to_vector<float>() == std::vector<float>{0, 0, 0});
  CHECK(calls == std::vector<Tokens>{{0, 1, 2}, {1, 2}, {0}});
}

TEST_CASE("beam search at its edges") {
  const PackedSequence prompt(tensor({1}), {1});
  const nn::NextLogits even = always(zeros({2}));
  CHECK(nn::beam_search(even, prompt, {.max_new_tokens = 0}).tokens.lengths() == Lengths{0});
  CHECK(nn::beam_search(even, {zeros({0}), Lengths{}}).scores.numel() == 0);
  CHECK(nn::beam_search(even, prompt, {.num_beams = 1LL << 40, .max_new_tokens = 3}).tokens.lengths() ==
        Lengths{3});
  CHECK(nn::beam_search(even, prompt, {.max_new_tokens = 1LL << 40, .eos_token_id = 0}).tokens.size() == 1);
  CHECK(nn::beam_search(always(full({2}, -INFINITY)), prompt).scores.item<float>() == -INFINITY);

  CHECK_THROWS_WITH(nn::beam_search(even, prompt, {.num_beams = 0}),
                    mentions("beam_search: expected a positive num_beams"));
  CHECK_THROWS_WITH(nn::beam_search(even, prompt, {.max_new_tokens = -1}), mentions("max_new_tokens"));
  CHECK_THROWS_WITH(nn::beam_search(even, prompt, {.eos_token_id = 2}), mentions("eos_token_id"));
  CHECK_THROWS_WITH(nn::beam_search(even, prompt, {.length_penalty = NAN}), mentions("length_penalty"));
  CHECK_THROWS_WITH(nn::beam_search(always(tensor({0.0, NAN})), prompt), mentions("NaN"));
  CHECK_THROWS_WITH(
      nn::beam_search([](const PackedSequence&, const Tensor&) { return zeros({3, 2}); }, prompt),
      mentions("logits [1, V]"));
}

TEST_CASE("beam search refuses an empty function") {
  CHECK_THROWS_WITH(nn::beam_search({}, pack_sequence({tensor({1})})), mentions("an empty one"));
}

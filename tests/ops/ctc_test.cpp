#include <weft/autograd.hpp>
#include <weft/ctc.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"
#include "tests/support/sequences.hpp"

#include <map>

using namespace weft;
using namespace weft::test;

namespace {

// The probability of each spelling, summed over every path through [T, C].
std::map<Lengths, double> enumerate(const Tensor& log_probs, std::int64_t blank) {
  const std::vector<double> values = log_probs.to_vector<double>();
  const std::int64_t classes = log_probs.size(1);
  std::map<Lengths, double> spellings;
  for (std::int64_t path = 0; path < std::llround(std::pow(classes, log_probs.size(0))); ++path) {
    Lengths spelling;
    double score = 0;
    for (std::int64_t t = 0, rest = path, previous = blank; t < log_probs.size(0); ++t, rest /= classes) {
      const std::int64_t label = rest % classes;
      if (label != blank && label != previous) spelling.push_back(label);
      score += values[t * classes + label];
      previous = label;
    }
    spellings[spelling] += std::exp(score);
  }
  return spellings;
}

PackedSequence packed(const std::vector<Lengths>& targets) {
  std::vector<Tensor> tensors;
  tensors.reserve(targets.size());
  for (const Lengths& target : targets) tensors.push_back(from_vector(target));
  return pack_sequence(tensors);
}

// The losses, and the gradient of a weighted sum of them.
std::vector<Tensor> with_gradient(const PackedSequence& x, const PackedSequence& targets,
                                  std::int64_t blank = 0) {
  const Tensor losses = ctc_loss(x, targets, {.blank = blank, .reduction = Reduction::none});
  const Tensor weights = arange(1, x.size() + 1, {.dtype = losses.dtype()});
  return {losses, grad(losses, {x.data()}, {.grad_outputs = {weights}})[0]};
}

}  // namespace

TEST_CASE("ctc_loss sums over every path, for any blank, repeats, empty targets and empty input") {
  manual_seed(1);
  const std::int64_t blank = GENERATE(0, 1, 2);
  const std::int64_t a = (blank + 1) % 3;
  const std::int64_t b = (blank + 2) % 3;
  const std::vector<Lengths> targets{{a, b, a}, {a, a}, {a, a}, {}, {}, {b}, {b, b, a}, {a, b}};
  const PackedSequence x = random_batch({5, 3, 2, 4, 0, 0, 5, 1}, {3}, true);
  std::vector<double> expected;
  expected.reserve(x.size());
  for (std::int64_t i = 0; i < x.size(); ++i)
    expected.push_back(-std::log(enumerate(x[i], blank)[targets[i]]));

  const std::vector<Tensor> fused = with_gradient(x, packed(targets), blank);
  CHECK(distance(fused[0], from_vector(expected)) < 1e-12);
  CHECK(equal(x.with_data(fused[1])[2], zeros({2, 3})));
  const detail::PlainTwins twins;
  const std::vector<Tensor> plain = with_gradient(x, packed(targets), blank);
  CHECK(distance(plain[0], from_vector(expected)) < 1e-12);
  CHECK(distance(plain[1], fused[1]) < 1e-12);
}

TEST_CASE("the CTC kernel agrees with its twin on targets of several vectors, with impossible classes") {
  manual_seed(2);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Tensor logits = masked_fill(3 * randn({200, 5}, {.dtype = dtype}), rand({200, 5}) < 0.03, -INFINITY);
  const PackedSequence x(log_softmax(logits, 1).requires_grad_(), {60, 40, 41, 59});
  const PackedSequence targets(randint(1, 5, {71}), {33, 7, 15, 16});
  const std::vector<Tensor> fused = with_gradient(x, targets);
  const detail::PlainTwins twins;
  const std::vector<Tensor> plain = with_gradient(x, targets);
  CHECK(all(isfinite(fused[0])).item<bool>());
  CHECK(distance(fused[0], plain[0]) < rounding(dtype));
  CHECK(distance(fused[1], plain[1]) < rounding(dtype));
}

TEST_CASE("ctc_loss stays accurate over 10,000 frames of float32") {
  manual_seed(3);
  const Tensor log_probs = log_softmax(randn({10'000, 4}), 1);
  const PackedSequence targets(randint(1, 4, {12}), Lengths{12});
  auto in = [&](DType dtype) {
    return with_gradient({clone(to(log_probs, dtype)).requires_grad_(), Lengths{10'000}}, targets);
  };
  CHECK(distance(in(DType::float32)[0], in(DType::float64)[0]) < 1e-6);
  CHECK(distance(in(DType::float32)[1], in(DType::float64)[1]) < 1e-3);
}

TEST_CASE("ctc_loss reduces as PyTorch does") {
  const PackedSequence x(log(full({7, 2}, 0.5)), {2, 3, 1, 1});
  const PackedSequence targets = packed({{1}, {1, 1}, {}, {1, 1}});
  const double first = -std::log(0.75);
  const double bit = std::log(2.0);
  CHECK(distance(ctc_loss(x, targets, {.reduction = Reduction::none}),
                 tensor({first, 3 * bit, bit, INFINITY})) < 1e-6);
  CHECK(ctc_loss(x, targets).item<double>() == INFINITY);
  CHECK(distance(ctc_loss(x, targets, {.reduction = Reduction::sum, .zero_infinity = true}),
                 tensor(first + 4 * bit)) < 1e-6);
  CHECK(distance(ctc_loss(x, targets, {.zero_infinity = true}), tensor((first + 2.5 * bit) / 4)) < 1e-6);
  CHECK(ctc_loss(select_sequences(x, {}), select_sequences(targets, {})).item<double>() == 0);
  CHECK(std::isnan(ctc_loss(x * NAN, targets, {.zero_infinity = true}).item<double>()));
  CHECK(ctc_loss(x - INFINITY, targets, {.zero_infinity = true}).item<double>() == 0);
}

TEST_CASE("CTC refuses what it cannot mean") {
  const PackedSequence x(zeros({4, 3}), {2, 2});
  CHECK_THROWS_WITH(ctc_loss(x, packed({{1}, {2, 0}})),
                    mentions("ctc_loss") && mentions("blank") && mentions("sequence 1"));
  CHECK_THROWS_WITH(ctc_loss(x, packed({{3}, {1}})), mentions("[0, 2], but got 3 in sequence 0"));
  CHECK_THROWS_WITH(ctc_loss(x, packed({{}, {-1}})), mentions("got -1 in sequence 1"));
  CHECK_THROWS_WITH(ctc_loss(x, packed({{1}})), mentions("2 sequences, but got 1"));
  CHECK_THROWS_WITH(ctc_loss(x, PackedSequence(ones({2}), {1, 1})), mentions("int64"));
  CHECK_THROWS_WITH(ctc_loss(x, packed({{1}, {1}}), {.blank = 3}), mentions("blank among the 3 classes"));
  CHECK_THROWS_WITH(ctc_decode(x, {.beam_width = 0}), mentions("beam_width"));
  CHECK_THROWS_WITH(ctc_decode(x * NAN), mentions("NaN"));
  CHECK_THROWS_WITH(ctc_decode(x.with_data(zeros({4}))), mentions("[N, C]"));
}

TEST_CASE("greedy decoding merges repeats within a sequence, and drops blanks") {
  const PackedSequence frames(to(one_hot(tensor({1, 1, 0, 1, 2, 2, 2, 0})), DType::float32), {6, 0, 2});
  CHECK(equal(ctc_decode(frames).data(), tensor({1, 1, 2, 2})));
  CHECK(ctc_decode(frames).lengths() == Lengths{3, 0, 1});
  CHECK(equal(ctc_decode(frames, {.blank = 2}).data(), tensor({1, 0, 1, 0})));
}

TEST_CASE("a wide enough beam finds the likeliest spelling") {
  manual_seed(4);
  const std::int64_t blank = GENERATE(0, 2);
  const PackedSequence x = random_batch({5, 5, 4, 0, 1, 5, 5, 3}, {3});
  const PackedSequence found = ctc_decode(x, {.blank = blank, .beam_width = INT64_MAX});
  for (std::int64_t b = 0; b < x.size(); ++b) {
    const auto spellings = enumerate(x[b], blank);
    const auto best = std::ranges::max_element(spellings, {}, [](const auto& entry) { return entry.second; });
    CHECK(found[b].to_vector<std::int64_t>() == best->first);
  }
  // The likeliest path is all blanks, but three paths spell "1".
  const PackedSequence close(log(tensor({{0.6, 0.4}, {0.6, 0.4}})), Lengths{2});
  CHECK(ctc_decode(close).lengths() == Lengths{0});
  CHECK(equal(ctc_decode(close, {.beam_width = 2}).data(), tensor({1})));
}

TEST_CASE("a CTC loss is below 0 only where the scores are not normalized") {
  std::optional<detail::PlainTwins> twins;
  if (GENERATE(false, true)) twins.emplace();
  manual_seed(5);
  // Class 1 is all but certain at the first frame, and the blank or class 1 at the second.
  const Tensor logits = tensor({{0.0, 40.0, 0.0}, {40.0, 40.0, 0.0}}) + randn({100, 2, 3});
  const PackedSequence frames(flatten(log_softmax(logits, 2), 0, 1), std::vector<std::int64_t>(100, 2));
  const PackedSequence targets(full({100}, 1), std::vector<std::int64_t>(100, 1));
  const Tensor losses = ctc_loss(frames, targets, {.reduction = Reduction::none});
  CHECK(all((losses >= 0) & (losses < 1e-5)).item<bool>());
  CHECK(std::abs(ctc_loss(frames + 1, targets).item<double>() + 2) < 1e-5);
}

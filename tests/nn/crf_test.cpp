#include <weft/autograd.hpp>
#include <weft/crf.hpp>
#include <weft/in_place.hpp>
#include <weft/nn/crf.hpp>
#include <weft/nn/init.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// Every path through one sequence's emissions, with its log-probability.
struct Enumeration {
  Enumeration(const nn::CRF& crf, const Tensor& emissions) {
    const std::vector<double> emitted = emissions.to_vector<double>();
    const std::vector<double> start = crf.start_transitions.to_vector<double>();
    const std::vector<double> end = crf.end_transitions.to_vector<double>();
    const std::vector<double> moves = crf.transitions.to_vector<double>();
    const std::int64_t tags = emissions.size(1);
    for (std::int64_t number = 0; number < std::llround(std::pow(tags, emissions.size(0))); ++number) {
      Lengths& path = paths.emplace_back();
      double& score = scores.emplace_back();
      for (std::int64_t t = 0, rest = number; t < emissions.size(0); ++t, rest /= tags) {
        const std::int64_t tag = rest % tags;
        score += emitted[t * tags + tag] + (t == 0 ? start[tag] : moves[path.back() * tags + tag]);
        path.push_back(tag);
      }
      if (!path.empty()) score += end[path.back()];
    }
    const auto all_paths = logsumexp(from_vector(scores)).item<double>();
    for (double& score : scores) score -= all_paths;
  }

  double log_likelihood(const Tensor& path) const {
    return scores[std::ranges::find(paths, path.to_vector<std::int64_t>()) - paths.begin()];
  }

  const Lengths& best() const { return paths[std::ranges::max_element(scores) - scores.begin()]; }

  Tensor marginals(const Shape& shape) const {
    std::vector<double> chances(shape.numel());
    for (std::size_t i = 0; i < paths.size(); ++i) {
      for (std::int64_t t = 0; t < shape[0]; ++t) chances[t * shape[1] + paths[i][t]] += std::exp(scores[i]);
    }
    return from_vector(chances, shape);
  }

  std::vector<Lengths> paths;
  std::vector<double> scores;
};

// No tag may follow itself but tag 0, and the last tag neither starts nor ends a sequence.
nn::CRF constrained_crf(std::int64_t tags, double scale, DType dtype) {
  nn::CRF crf{tags};
  crf.to(dtype);
  const NoGrad no_grad;
  for (const Tensor& parameter : crf.parameters()) nn::init::normal_(parameter, 0, scale);
  for (std::int64_t tag = 1; tag < tags; ++tag)
    fill_(select(select(crf.transitions, 0, tag), 0, tag), -INFINITY);
  fill_(select(crf.start_transitions, 0, -1), -INFINITY);
  fill_(select(crf.end_transitions, 0, -1), -INFINITY);
  return crf;
}

// The log-likelihoods, and then the gradients of a weighted sum of them.
std::vector<Tensor> with_gradients(const nn::CRF& crf, const PackedSequence& x, const PackedSequence& tags) {
  const Tensor likelihoods = crf.log_likelihood(x, tags);
  std::vector<Tensor> results =
      grad(likelihoods, {x.data(), crf.start_transitions, crf.end_transitions, crf.transitions},
           {.grad_outputs = {arange(x.size(), {.dtype = likelihoods.dtype()}) - 1}});
  results.insert(results.begin(), likelihoods);
  return results;
}

}  // namespace

TEST_CASE("a CRF and its twin match enumeration, with forbidden moves and scores in the thousands") {
  manual_seed(1);
  const double scale = GENERATE(1, 40, 3000);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  std::optional<detail::PlainTwins> twins;
  if (GENERATE(false, true)) twins.emplace();
  const nn::CRF crf = constrained_crf(3, scale, dtype);
  const PackedSequence x(scale * randn({13, 3}, {.dtype = dtype}), {5, 0, 1, 4, 3});
  const PackedSequence tags = x.with_data(tensor({0, 2, 1, 0, 0, 1, 1, 1, 0, 0, 1, 2, 0}));

  const NoGrad no_grad;
  for (std::int64_t b = 0; b < x.size(); ++b) {
    CAPTURE(scale, b);
    const Enumeration truth(crf, x[b]);
    CHECK(distance(select(crf.log_likelihood(x, tags), 0, b),
                   from_vector(std::vector{truth.log_likelihood(tags[b])}, {})) < rounding(dtype));
    CHECK(crf.decode(x)[b].to_vector<std::int64_t>() == truth.best());
    CHECK(distance(crf.marginals(x)[b], truth.marginals(x[b].shape())) < rounding(dtype));
  }
}

TEST_CASE("the CRF kernel's gradients are finite and its twin's, at any scale") {
  manual_seed(2);
  const double scale = GENERATE(1, 40, 3000);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const nn::CRF crf = constrained_crf(19, scale, dtype);
  const PackedSequence x((scale * randn({30, 19}, {.dtype = dtype})).requires_grad_(), {12, 3, 0, 1, 14});
  const PackedSequence tags = x.with_data(randint(19, {30}));
  const std::vector<Tensor> fused = with_gradients(crf, x, tags);
  const Tensor best = crf.decode(x).data();
  const detail::PlainTwins twins;
  const std::vector<Tensor> plain = with_gradients(crf, x, tags);
  for (std::size_t i = 0; i < fused.size(); ++i) {
    CAPTURE(scale, i);
    CHECK(distance(fused[i], plain[i]) < rounding(dtype));
    CHECK((i == 0 || all(isfinite(fused[i])).item<bool>()));
  }
  CHECK(equal(crf.decode(x).data(), best));
}

TEST_CASE("where every path is forbidden the likelihood is -inf, and the gradients stay finite") {
  std::optional<detail::PlainTwins> twins;
  if (GENERATE(false, true)) twins.emplace();
  nn::CRF crf{2};
  nn::init::constant_(crf.transitions, -INFINITY);
  const PackedSequence x(zeros({3, 2}, {.requires_grad = true}), Lengths{3});
  const std::vector<Tensor> results = with_gradients(crf, x, x.with_data(tensor({0, 1, 0})));
  CHECK(results[0].item<double>() == -INFINITY);
  for (std::size_t i = 1; i < results.size(); ++i) CHECK(all(isfinite(results[i])).item<bool>());
  CHECK(std::isnan(crf.log_likelihood(x * NAN, x.with_data(tensor({0, 1, 0}))).data<float>()[0]));
}

TEST_CASE("float32 stays exact on 10,000 steps with scores in the thousands") {
  manual_seed(3);
  nn::CRF crf = constrained_crf(4, 1, DType::float32);
  const PackedSequence x(2000 + randn({10'000, 4}), Lengths{10'000});
  const NoGrad no_grad;
  const PackedSequence best = crf.decode(x);
  const Tensor likelihood = crf.log_likelihood(x, best);
  const Tensor marginals = crf.marginals(x).data();

  // The same number added to all of a token's emissions changes nothing.
  crf.to(DType::float64);
  const PackedSequence small = x.with_data(to(x.data(), DType::float64) - 2000);
  CHECK(distance(likelihood, crf.log_likelihood(small, best)) < 1e-6);
  CHECK(distance(marginals, crf.marginals(small).data()) < 1e-4);
  CHECK(equal(best.data(), crf.decode(small).data()));
}

TEST_CASE("a CRF takes batches without tokens, and refuses what does not fit") {
  const nn::CRF crf{3};
  const PackedSequence nothing(zeros({0, 3}, {.requires_grad = true}), {0, 0});
  const std::vector<Tensor> results = with_gradients(crf, nothing, crf.decode(nothing));
  CHECK(equal(results[0], zeros({2})));
  CHECK(equal(results[4], zeros({3, 3})));
  CHECK(crf.marginals(nothing).data().shape() == Shape{0, 3});

  const PackedSequence x(zeros({3, 3}), {1, 2});
  CHECK_THROWS_WITH(crf.log_likelihood(x, x.with_data(tensor({0, 1, 3}))), mentions("got 3 in sequence 1"));
  CHECK_THROWS_WITH(crf.log_likelihood(x, PackedSequence(tensor({0, 1, 2}), {2, 1})),
                    mentions("equal lengths"));
  CHECK_THROWS_WITH(crf.decode(x.with_data(zeros({3, 4}))),
                    mentions("CRF::decode") && mentions("[3, 3], but got [3, 4]"));
  CHECK_THROWS_WITH(nn::CRF{0}, mentions("at least one tag"));
}

TEST_CASE("a path that is all but certain has a log-likelihood of at most 0") {
  std::optional<detail::PlainTwins> twins;
  if (GENERATE(false, true)) twins.emplace();
  const CRFWeights weights{.start_transitions = zeros({2}),
                           .end_transitions = zeros({2}),
                           .transitions = tensor({{-0.4, -0.9}, {0.0, 0.0}})};
  const PackedSequence sure(tensor({{20.0, 0.0}, {20.0, 0.0}}), {2});
  CHECK(crf_log_likelihood(sure, sure.with_data(tensor({0, 0})), weights).item<float>() <= 0);

  manual_seed(3);
  const PackedSequence tags(randint(2, {300}), std::vector<std::int64_t>(100, 3));
  const Tensor emissions = one_hot(tags.data(), 2) * 40.0 + randn({300, 2});
  const Tensor results = crf_log_likelihood(tags.with_data(emissions), tags, weights);
  CHECK(all((results <= 0) & (results > -1e-5)).item<bool>());
}

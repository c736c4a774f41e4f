// The Weft side of sequences.py. Usage: sequences THREADS ctc|crf|pooling SENTENCE_LENGTHS
// Prints a line for each thing timed: its name, and the median seconds that it took.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iterator>

using namespace weft;

namespace {

using Lengths = std::vector<std::int64_t>;
using Work = std::pair<std::string, std::function<void()>>;

// The works take turns, so that a busy machine slows all alike.
void report(int rounds, const std::vector<Work>& works) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::vector<double>> seconds(works.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < works.size(); ++i) {
      const Clock::time_point start = Clock::now();
      works[i].second();
      seconds[i].push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  for (std::size_t i = 0; i < works.size(); ++i) {
    std::ranges::sort(seconds[i]);
    fmt::print("{} {}\n", works[i].first, seconds[i][rounds / 2]);
  }
}

Work ctc(std::int64_t target_length) {
  const PackedSequence log_probs(log_softmax(randn({6400, 32}), 1).requires_grad_(), Lengths(16, 400));
  const PackedSequence targets(randint(1, 32, {16 * target_length}), Lengths(16, target_length));
  return {std::to_string(target_length),
          [=] { (void)grad(ctc_loss(log_probs, targets), {log_probs.data()}); }};
}

// The model of `tagger_lstm`.
struct Tagger : nn::Module {
  Tagger(std::int64_t tags, bool has_crf) : head(256, tags) {
    if (has_crf) crf.emplace(tags);
  }

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
    visit("crf", crf);
  }

  Tensor loss(const PackedSequence& words, const PackedSequence& tags) const {
    const PackedSequence logits = head(rnn(embed(words)).output);
    if (crf) return -sum(crf->log_likelihood(logits, tags)) / tags.layout().tokens();
    return cross_entropy(logits.data(), tags.data());
  }

  nn::Embedding embed{5000, 128};
  nn::LSTM rnn{128, 128, {.num_layers = 2, .bidirectional = true}};
  nn::Linear head;
  std::optional<nn::CRF> crf;
};

Work tagger_step(const std::string& name, std::int64_t tags, bool has_crf, const SequenceLayout& layout) {
  const auto model = std::make_shared<Tagger>(tags, has_crf);
  const auto optimizer = std::make_shared<optim::AdamW>(model->parameters(), optim::AdamWOptions{.lr = 1e-3});
  const PackedSequence words(randint(5000, {layout.tokens()}), layout);
  const PackedSequence truth(randint(tags, {layout.tokens()}), layout);
  return {name, [=] {
            optimizer->zero_grad();
            model->loss(words, truth).backward();
            optimizer->step();
          }};
}

// Forward alone and with backward, on the same tokens as a packed and as a dense batch.
void pooling(const Shape& shape) {
  const Tensor dense = randn(shape, {.requires_grad = true});
  const PackedSequence packed(flatten(dense.detach(), 0, 1).requires_grad_(), Lengths(shape[0], shape[1]));
  const Tensor incoming = randn({shape[0], shape[2]});
  const std::vector<std::pair<std::string, std::function<Tensor()>>> pools{
      {"sum/packed", [&] { return sum(packed); }},   {"sum/dense", [&] { return sum(dense, 1); }},
      {"mean/packed", [&] { return mean(packed); }}, {"mean/dense", [&] { return mean(dense, 1); }},
      {"max/packed", [&] { return max(packed); }},   {"max/dense", [&] { return amax(dense, 1); }}};
  std::vector<Work> works;
  works.reserve(2 * pools.size());
  const std::string size = fmt::format("{}x{}x{}", shape[0], shape[1], shape[2]);
  for (const auto& [name, pool] : pools) works.emplace_back(fmt::format("{}/forward/{}", size, name), pool);
  for (const auto& [name, pool] : pools) {
    works.emplace_back(fmt::format("{}/both/{}", size, name), [&, pool = pool] {
      pool().backward(incoming);
      dense.set_grad({});
      packed.data().set_grad({});
    });
  }
  report(41, works);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  set_num_threads(std::stoi(argv[1]));
  const std::string part = argv[2];
  if (part == "ctc") report(15, {ctc(30), ctc(100)});
  if (part == "pooling") {
    pooling({32, 16, 256});
    pooling({64, 128, 128});
  }
  if (part == "crf") {
    std::ifstream file(argv[3]);
    const Lengths all{std::istream_iterator<std::int64_t>(file), {}};
    const SequenceLayout layout(Lengths(all.begin() + 128, all.begin() + 160));  // a batch of average size
    report(61, {tagger_step("17", 17, false, layout), tagger_step("72", 72, false, layout),
                tagger_step("crf", 72, true, layout)});
  }
}

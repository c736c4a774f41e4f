// Two recurrent cells that Weft does not have, written from its pieces and trained to spell words.
//
//   own_cell [WORD_LIST [STEPS]]
#include <weft/weft.hpp>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

using namespace weft;

namespace {

using Tensors = std::vector<Tensor>;

// An LSTM whose gates are normalised, and which drops the same hidden units at every step of a sequence.
struct NormalizedLSTM : nn::Module {
  static constexpr double recurrent_dropout = 0.05;

  explicit NormalizedLSTM(std::int64_t width) : width(width) {}

  std::int64_t width;
  nn::Linear input{width, 4 * width};
  nn::Linear hidden{width, 4 * width, {.bias = false}};
  nn::LayerNorm norm{4 * width};

  void members(nn::Members& visit) override {
    visit("input", input);
    visit("hidden", hidden);
    visit("norm", norm);
  }

  PackedSequence operator()(const PackedSequence& x) const {
    // The mask is a state that never changes, so each sequence keeps its own row of it.
    auto step = [&](const Tensor& tokens, const Tensors& state) {
      const Tensor& mask = state[2];
      const Tensors gates = chunk(norm(tokens + hidden(state[0] * mask)), 4, -1);
      const Tensor c = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
      const Tensor h = sigmoid(gates[3]) * tanh(c);
      return ScanStep{.output = h, .state = {h, c, mask}};
    };
    const Tensor zero = zeros({x.size(), width}, {.dtype = x.data().dtype(), .device = x.data().device()});
    const Tensor mask = dropout(ones_like(zero), recurrent_dropout, {.training = is_training()});
    // The input's projection does not depend on the state, so it is one large product before the loop.
    return scan(step, input(x), {zero, zero, mask}, {.parallel = true}).output;
  }
};

// h = (1 - z) * h + z * candidate, where z and the candidate see only the input. That needs no loop of ours.
struct MinGRU : nn::Module {
  explicit MinGRU(std::int64_t width) : update(width, width), candidate(width, width) {}

  nn::Linear update;
  nn::Linear candidate;

  void members(nn::Members& visit) override {
    visit("update", update);
    visit("candidate", candidate);
  }

  PackedSequence operator()(const PackedSequence& x) const {
    const PackedSequence z = x.with_data(sigmoid(update(x.data())));
    return linear_scan(1 - z, z * candidate(x));
  }
};

// Predicts each byte of a word from those before it. Byte 0 stands for the word's start and its end.
template <class Cell>
struct Speller : nn::Module {
  static constexpr std::int64_t width = 128;

  nn::Embedding embedding{256, width};
  Cell cell{width};
  nn::Linear head{width, 256};

  void members(nn::Members& visit) override {
    visit("embedding", embedding);
    visit("cell", cell);
    visit("head", head);
  }

  Tensor loss(const PackedSequence& words) const {
    const PackedSequence logits = head(cell(embedding(slice_steps(words, 0, -1))));
    return cross_entropy(logits.data(), slice_steps(words, 1).data());
  }
};

Tensors read_words(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw Error("cannot read " + path);
  Tensors words;
  for (std::string word; file >> word;) {
    if (word.starts_with("\xEF\xBB\xBF")) word.erase(0, 3);  // a byte order mark
    if (word.find('\0') != std::string::npos) throw Error(path + " is not UTF-8 text");
    if (word.empty()) continue;
    const std::string framed = '\0' + word + '\0';
    words.push_back(from_vector(std::vector<std::uint8_t>(framed.begin(), framed.end())));
  }
  if (words.size() < 10) throw Error(path + " has fewer than 10 words");
  return words;
}

// `count` words, drawn at random from those at `first` up to `end`.
PackedSequence draw(const Tensors& words, std::int64_t first, std::int64_t end, std::int64_t count) {
  Tensors batch;
  for (const std::int64_t index : randint(first, end, {count}).to_vector<std::int64_t>()) {
    batch.push_back(words[index]);
  }
  return pack_sequence(batch);
}

template <class Cell>
void check_gradients(const std::string& name) {
  const Cell cell{3};
  const auto run = [&](const Tensors& in) { return cell(PackedSequence(in[0], {2, 0, 5})); };
  const GradcheckReport report = gradcheck(cell, run, {randn({7, 3}, {.requires_grad = true})});
  if (!report) throw Error(name + ": " + report.failure);
  std::cout << name << ": " << report << '\n';
}

// The first tenth of the words is held out.
template <class Cell>
void train(const std::string& name, const Tensors& words, std::int64_t steps) {
  const std::int64_t held_out = std::ssize(words) / 10;
  Speller<Cell> model;
  optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
  optimizer.set_schedule(optim::cosine_schedule(steps));
  for (std::int64_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    model.loss(draw(words, held_out, std::ssize(words), 64)).backward();
    optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
  }

  model.eval();
  const NoGrad no_grad;
  const Tensor loss = model.loss(pack_sequence({words.begin(), words.begin() + held_out}));
  std::cout << name << ": held-out loss " << loss.item<double>() << '\n';
}

Tensors shuffled(const Tensors& words) {
  Tensors result;
  for (const std::int64_t index : randperm(std::ssize(words)).to_vector<std::int64_t>()) {
    result.push_back(words[index]);
  }
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string path = argc > 1 ? argv[1] : "/usr/share/dict/words";
  const std::string count = argc > 2 ? argv[2] : "1500";
  std::int64_t steps = 0;
  const char* end = std::from_chars(count.data(), count.data() + count.size(), steps).ptr;
  if (path == "--help" || argc > 3 || steps < 1 || *end != '\0') {
    std::cout << "usage: own_cell [WORD_LIST [STEPS]]\n";
    return path == "--help" ? 0 : 2;
  }

  try {
    const Tensors words = shuffled(read_words(path));
    check_gradients<NormalizedLSTM>("layer-norm LSTM");
    check_gradients<MinGRU>("minGRU");
    train<NormalizedLSTM>("layer-norm LSTM", words, steps);
    train<MinGRU>("minGRU", words, steps);
    if (!std::cout.flush()) throw Error("cannot write standard output");
  } catch (const Error& error) {
    std::cerr << "own_cell: " << error.what() << '\n';
    return 1;
  }
}

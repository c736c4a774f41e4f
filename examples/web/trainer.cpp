// A character RNN for index.html, which calls it a step at a time. `char_rnn --load` opens its weights.
#include <emscripten/bind.h>
#include <emscripten/val.h>
#include <weft/weft.hpp>

#include <algorithm>
#include <map>
#include <sstream>

using namespace weft;

namespace {

using Ids = std::vector<std::int64_t>;

constexpr int embedding = 32;
constexpr int hidden = 96;
constexpr double rate = 0.01;

// With these limits a step takes milliseconds, whatever the text.
constexpr int batch_size = 32;
constexpr int batch_tokens = 256;
constexpr std::size_t longest_line = 200;
constexpr std::size_t largest_alphabet = 3000;

// Lines as ids of their characters. Id 0 is the end of a line, and also starts one.
struct Corpus {
  std::vector<std::string> alphabet{"\n"};
  std::vector<Ids> lines;
};

std::vector<std::string> characters_of(const std::string& utf8) {
  std::vector<std::string> characters;
  for (const char byte : utf8) {
    const bool continues = (byte & 0xC0) == 0x80 && !characters.empty();
    if (!continues) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

Corpus read_corpus(const std::string& text) {
  Corpus corpus;
  std::map<std::string, std::int64_t> ids;
  std::istringstream stream(text);
  int number = 1;
  for (std::string line; std::getline(stream, line); ++number) {
    const std::string name = "Line " + std::to_string(number);
    const std::vector<std::string> characters = characters_of(line);
    require(characters.size() <= longest_line, name + " is longer than " + std::to_string(longest_line) +
                                                   " characters. Put one word or phrase on each line.");
    require(std::ranges::none_of(line, [](unsigned char byte) { return byte < ' ' && byte != '\t'; }),
            name + " has a control character. Paste plain text.");
    if (line.empty()) continue;
    Ids& encoded = corpus.lines.emplace_back();
    for (const std::string& character : characters) {
      const auto [entry, is_new] = ids.try_emplace(character, std::ssize(corpus.alphabet));
      if (is_new) corpus.alphabet.push_back(character);
      encoded.push_back(entry->second);
    }
  }
  require(!corpus.lines.empty(), "There is no text. Put one word or phrase on each line.");
  require(ids.size() <= largest_alphabet, "The text has more than " + std::to_string(largest_alphabet) +
                                              " different characters. Use a part of it.");
  return corpus;
}

Ids token_counts(const Corpus& corpus) {
  Ids counts;
  for (const Ids& line : corpus.lines) counts.push_back(std::ssize(line) + 1);
  return counts;
}

struct CharRnn : nn::Module {
  nn::Embedding embed;
  nn::LSTM rnn{embedding, hidden};
  nn::Linear head;

  explicit CharRnn(std::size_t characters) : embed(characters, embedding), head(hidden, characters) {}

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
  }
};

class Trainer {
 public:
  explicit Trainer(const std::string& text) : corpus_(read_corpus(text)) {}

  // Learns from one batch, and gives its loss.
  double step() {
    Ids inputs, targets, lengths;
    for (const std::int64_t index : batcher_.next()) {
      const Ids& line = corpus_.lines[index];
      inputs.push_back(0);
      inputs.insert(inputs.end(), line.begin(), line.end());
      targets.insert(targets.end(), line.begin(), line.end());
      targets.push_back(0);
      lengths.push_back(std::ssize(line) + 1);
    }
    const PackedSequence lines(from_vector(inputs), lengths);
    const Tensor logits = model_.head(model_.rnn(model_.embed(lines)).output).data();
    const Tensor loss = cross_entropy(logits, from_vector(targets));
    optimizer_.zero_grad();
    loss.backward();
    optim::clip_grad_norm_(model_.parameters(), 1.0);
    optimizer_.step();
    return loss.item<double>();
  }

  std::string invent() const {
    const NoGrad no_grad;
    Tensor latest = tensor({0});
    nn::RecurrentState state;
    std::string line;
    for (std::size_t length = 0; length < longest_line; ++length) {
      const auto next = model_.rnn(model_.embed(latest), state);
      state = next.state;
      latest = nn::sample(model_.head(next.output));
      const auto character = latest.item<std::size_t>();
      if (character == 0) break;
      line += corpus_.alphabet[character];
    }
    return line;
  }

  // A safetensors file as a Uint8Array, with the alphabet and the flags that char_rnn asks of its own files.
  emscripten::val weights() const {
    std::string characters;
    for (const std::string& character : corpus_.alphabet) characters += character + '\x1f';
    characters.pop_back();
    const std::vector<std::byte> bytes = nn::serialize(model_, {{"example", "char_rnn"},
                                                                {"characters", characters},
                                                                {"accents", "composed"},
                                                                {"--cell", "lstm"},
                                                                {"--embedding", std::to_string(embedding)},
                                                                {"--hidden", std::to_string(hidden)},
                                                                {"--layers", "1"},
                                                                {"--dropout", "0"},
                                                                {"--batch", std::to_string(batch_size)},
                                                                {"--lr", std::to_string(rate)},
                                                                {"--epochs", "1"},
                                                                {"--warmup", "0"},
                                                                {"--seed", "0"}});
    const auto* first = reinterpret_cast<const std::uint8_t*>(bytes.data());
    return emscripten::val::global("Uint8Array").new_(emscripten::typed_memory_view(bytes.size(), first));
  }

 private:
  Corpus corpus_;
  CharRnn model_{corpus_.alphabet.size()};
  optim::AdamW optimizer_{model_.parameters(), {.lr = rate}};
  nn::Batcher batcher_{token_counts(corpus_), {.batch_size = batch_size, .max_tokens = batch_tokens}};
};

}  // namespace

EMSCRIPTEN_BINDINGS(trainer) {
  emscripten::class_<Trainer>("Trainer")
      .constructor<std::string>()
      .function("step", &Trainer::step)
      .function("invent", &Trainer::invent)
      .function("weights", &Trainer::weights);
}

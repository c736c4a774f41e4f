// Learns a file of one sequence a line, such as words or names, and invents new lines.
#include <fmt/core.h>
#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/cross_entropy.hpp>
#include <weft/nn/layers.hpp>
#include <weft/nn/sampling.hpp>

#include "common/recurrent.hpp"
#include "common/session.hpp"

using namespace weft;
using namespace examples;

namespace {

struct Settings {
  std::string file = "/usr/share/dict/words";
  std::string cell = "lstm";
  std::int64_t embedding = 32;
  std::int64_t hidden = 256;
  std::int64_t layers = 1;
  double dropout = 0;
  std::int64_t samples = 20;
  double temperature = 0.8;
};

struct CharRnn : nn::Module {
  nn::Embedding embed;
  nn::Recurrent rnn;
  nn::Linear head;

  CharRnn(std::int64_t characters, const Settings& settings)
      : embed(characters, settings.embedding),
        rnn(recurrent_layer(settings.cell, settings.embedding, settings.hidden,
                            {.num_layers = settings.layers, .dropout = settings.dropout})),
        head(settings.hidden, characters) {}

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
  }

  // The logits of each next character.
  Tensor operator()(const PackedSequence& lines) const { return head(rnn(embed(lines)).output).data(); }
};

// Starts from the end of a line, and feeds each drawn character back until it draws another end.
std::string invent(const CharRnn& model, const Vocabulary& alphabet, double temperature, Device device) {
  const NoGrad no_grad;
  Tensor latest = tensor({0}, {.device = device});
  nn::RecurrentState state;
  std::string line;
  for (std::size_t length = 0; length < longest_sequence; ++length) {
    const auto step = model.rnn(model.embed(latest), state);
    state = step.state;
    latest = nn::sample(model.head(step.output), {.temperature = temperature});
    const auto character = latest.item<std::int64_t>();
    if (character == 0) break;
    line += alphabet.tokens()[character];
  }
  return line;
}

void print_samples(const CharRnn& model, const Vocabulary& alphabet, const Settings& settings,
                   Device device) {
  for (std::int64_t i = 0; i < settings.samples; ++i) {
    fmt::print("{}\n", invent(model, alphabet, settings.temperature, device));
  }
}

void train(Session& session, const Settings& settings, const Recipe& recipe) {
  const Strings lines = read_sequences(settings.file, session.accents());
  const auto [training, held_out] = hold_out_a_tenth(lines.size());
  Vocabulary alphabet({"\n"});
  std::vector<Ids> inputs, targets;
  for (const std::string& line : lines) {
    alphabet.add(characters(line));
    const Ids ids = alphabet.encode(characters(line));
    inputs.push_back(after_boundary(ids));
    targets.push_back(before_boundary(ids));
  }
  session.keep_vocabulary("characters", alphabet);
  session.keep_data(targets);
  fmt::print("lines: {}, distinct characters: {}\n", lines.size(), alphabet.size() - 1);

  const Device device = session.device();
  CharRnn model(alphabet.size(), settings);
  const auto loss_of = [&](const Ids& batch) {
    const Tensor logits = model(pack(inputs, batch, device));
    return Loss{cross_entropy(logits, pack(targets, batch, device).data()), logits.size(0)};
  };
  optim::AdamW optimizer(model.parameters(), {.lr = recipe.lr});
  session.train(model, optimizer, training, loss_of);

  const NoGrad no_grad;
  double total = 0, tokens = 0;
  for (const Ids& batch : batches_of(held_out, recipe.batch)) {
    const Loss loss = loss_of(batch);
    total += loss.mean.item<double>() * static_cast<double>(loss.tokens);
    tokens += static_cast<double>(loss.tokens);
  }
  fmt::print("held-out loss: {:.4f}\n\n", total / tokens);
  print_samples(model, alphabet, settings, device);
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  Recipe recipe{.epochs = 2, .batch = 64, .lr = 1e-2};
  Session session(
      argc, argv,
      {.name = "char_rnn",
       .description = "Learns a file of one sequence a line, and invents new lines.",
       .inputs = {{"FILE", settings.file, "UTF-8 text; a random tenth is held out"}},
       .model = {{"--cell", settings.cell, "the recurrent cell", {"lstm", "gru", "rnn"}},
                 {"--embedding", settings.embedding, "the size of a character's vector"},
                 {"--hidden", settings.hidden, "the size of the state"},
                 {"--layers", settings.layers, "recurrent layers", {1, 64}},
                 {"--dropout", settings.dropout, "the share dropped between layers", {0, 0.9}}},
       .sampling = {{"--samples", settings.samples, "lines to invent", {0, 1e7}},
                    {"--temperature", settings.temperature, "0 takes the likeliest character", {0, 100}}}},
      recipe);
  if (session.wants_saved_model()) {
    const Vocabulary alphabet = session.saved_vocabulary("characters");
    CharRnn model(alphabet.size(), settings);
    session.load(model);
    print_samples(model, alphabet, settings, session.device());
  } else {
    train(session, settings, recipe);
  }
  session.finish();
} catch (const std::exception& error) {
  return fail(error);
}

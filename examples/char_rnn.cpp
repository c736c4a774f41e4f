// Learns a file of one sequence a line, such as words or names, and invents new lines.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include "common/training.hpp"

using namespace weft;
using namespace examples;

namespace {

// The defaults. `main` binds a flag to each.
struct Settings {
  std::string file = "/usr/share/dict/words";
  std::string cell = "lstm";
  std::int64_t embedding = 32;
  std::int64_t hidden = 256;
  std::int64_t layers = 1;
  double dropout = 0;
  std::int64_t samples = 20;
  double temperature = 0.8;
  Recipe recipe{.epochs = 2, .batch = 64, .lr = 1e-2};
};

nn::Recurrent recurrent_layer(const Settings& settings) {
  const nn::RecurrentOptions options{.num_layers = settings.layers, .dropout = settings.dropout};
  if (settings.cell == "lstm") return nn::LSTM(settings.embedding, settings.hidden, options);
  if (settings.cell == "gru") return nn::GRU(settings.embedding, settings.hidden, options);
  return nn::RNN(settings.embedding, settings.hidden,
                 {.num_layers = settings.layers, .dropout = settings.dropout});
}

// Character 0 is the line end, which a line also starts from.
struct CharRnn : nn::Module {
  Vocabulary alphabet;
  nn::Embedding embed;
  nn::Recurrent rnn;
  nn::Linear head;

  CharRnn(const Vocabulary& alphabet, const Settings& settings)
      : alphabet(alphabet),
        embed(alphabet.size(), settings.embedding),
        rnn(recurrent_layer(settings)),
        head(settings.hidden, alphabet.size()) {}

  // Names the weights, for the optimizer and for files.
  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
  }

  // The logits of each next character: [characters of all lines, alphabet]. The lines need no padding.
  Tensor operator()(const PackedSequence& lines) const { return head(rnn(embed(lines)).output).data(); }
};

CharRnn train(Session& session, const Settings& settings) {
  // Number the characters. The line "cat" is read as "\ncat", to predict "cat\n".
  const Strings lines = read_sequences(settings.file, session.text_form());
  const auto [learned, held_out] = hold_out_a_tenth(lines.size());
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
  CharRnn model(alphabet, settings);
  model.to(device);
  optim::AdamW optimizer(model.parameters(), {.lr = settings.recipe.lr});

  // `training` deals the batches, shows progress and writes checkpoints. The learning is all here.
  Training training(session, model, optimizer, learned);
  optimizer.set_schedule(optim::cosine_schedule(training.steps(), {.warmup_steps = training.warmup_steps()}));
  while (training.begin_step()) {
    const PackedSequence x = pack(inputs, training.batch(), device);
    const Tensor y = pack(targets, training.batch(), device).data();

    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(x), y);
    loss.backward();
    training.average_gradients(y.numel());  // among processes, if mpirun started several
    const Tensor norm = optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();

    training.end_step(loss, norm, y.numel());
  }

  // Score the lines that it has never seen.
  model.eval();
  const NoGrad no_grad;
  double total = 0, count = 0;
  for (const Ids& batch : batches_of(held_out, settings.recipe.batch)) {
    const Tensor y = pack(targets, batch, device).data();
    total +=
        cross_entropy(model(pack(inputs, batch, device)), y, {.reduction = Reduction::sum}).item<double>();
    count += static_cast<double>(y.numel());
  }
  fmt::print("held-out loss: {:.4f}\n\n", total / count);
  return model;
}

CharRnn load(const Session& session, const Settings& settings) {
  CharRnn model(session.saved_vocabulary("characters"), settings);
  session.load(model);
  return model;
}

// Starts from the end of a line, and feeds each drawn character back until it draws another end.
std::string invent(const CharRnn& model, double temperature, Device device) {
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
    line += model.alphabet.tokens()[character];
  }
  return line;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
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
      settings.recipe);

  const CharRnn model = session.wants_saved_model() ? load(session, settings) : train(session, settings);
  for (std::int64_t i = 0; i < settings.samples; ++i)
    fmt::print("{}\n", invent(model, settings.temperature, session.device()));
  session.finish();
} catch (const std::exception& error) {
  return fail(error);
}

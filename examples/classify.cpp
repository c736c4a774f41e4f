// Tells which file a line belongs in, from what an LSTM holds after the line's last character.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include <algorithm>
#include <set>

#include "common/training.hpp"

using namespace weft;
using namespace examples;

namespace {

struct Settings {
  std::string folder;
  std::int64_t embedding = 32;
  std::int64_t hidden = 128;
  std::int64_t layers = 1;
  double dropout = 0.3;
  Recipe recipe{.epochs = 8, .batch = 64, .lr = 1e-2};
};

struct LabelledLine {
  std::string text;
  std::string label;
};

// The distinct lines of each NAME.txt in a folder, labelled NAME.
std::vector<LabelledLine> read_classes(const std::string& folder, TextForm form) {
  if (!std::filesystem::is_directory(path_of(folder))) throw std::runtime_error(folder + " is not a folder");
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(path_of(folder))) {
    const bool is_hidden = name_of(entry.path().filename()).starts_with('.');
    if (!is_hidden && lower_case(name_of(entry.path().extension())) == ".txt") files.insert(entry.path());
  }
  if (files.size() < 2) {
    throw std::runtime_error(fmt::format("{}: expected a .txt file for each of 2 or more classes, but got {}",
                                         folder, files.size()));
  }
  std::vector<LabelledLine> lines;
  for (const std::filesystem::path& file : files) {
    const Vocabulary distinct(read_sequences(name_of(file), form));
    for (const std::string& text : distinct.tokens()) lines.push_back({text, name_of(file.stem())});
  }
  return lines;
}

struct Classifier : nn::Module {
  nn::Embedding embed;
  nn::LSTM rnn;
  nn::Dropout drop;
  nn::Linear head;

  // Character 0 stands for all that training never met, and stays a vector of zeros.
  Classifier(std::int64_t characters, std::int64_t classes, const Settings& settings)
      : embed(characters, settings.embedding, {.padding_idx = 0}),
        rnn(settings.embedding, settings.hidden,
            {.num_layers = settings.layers, .dropout = settings.dropout}),
        drop(settings.dropout),
        head(settings.hidden, classes) {}

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("drop", drop);
    visit("head", head);
  }

  Tensor operator()(const PackedSequence& lines) const {
    return head(drop(last_step(rnn(embed(lines)).output)));
  }
};

void train(Session& session, const Settings& settings) {
  const std::vector<LabelledLine> lines = read_classes(settings.folder, session.text_form());
  const auto [learned, held_out] = hold_out_a_tenth(lines.size());
  Vocabulary alphabet({"\n"}), classes;
  for (const std::int64_t index : learned) alphabet.add(characters(lines[index].text));
  std::vector<Ids> inputs, targets;
  for (const auto& [text, label] : lines) {
    classes.add(label);
    inputs.push_back(alphabet.encode(characters(text)));
    targets.push_back({classes.id(label)});
  }
  session.keep_vocabulary("characters", alphabet);
  session.keep_vocabulary("classes", classes);
  session.keep_data(inputs);
  session.keep_data(targets);
  fmt::print("distinct lines: {}, classes: {}\n", lines.size(), classes.size());

  const Device device = session.device();
  Classifier model(alphabet.size(), classes.size(), settings);
  model.to(device);
  optim::AdamW optimizer(model.parameters(), {.lr = settings.recipe.lr});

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

  // The baseline always answers with the class that is commonest in training.
  Ids counts(classes.size());
  for (const std::int64_t index : learned) ++counts[targets[index][0]];
  const std::int64_t majority = std::ranges::max_element(counts) - counts.begin();

  model.eval();
  const NoGrad no_grad;
  double right = 0, baseline = 0;
  for (const Ids& batch : batches_of(held_out, settings.recipe.batch)) {
    const Tensor truth = pack(targets, batch, device).data();
    right += sum(argmax(model(pack(inputs, batch, device)), -1) == truth).item<double>();
    baseline += sum(truth == majority).item<double>();
  }
  const double percent = 100 / static_cast<double>(held_out.size());
  fmt::print("accuracy: {:.2f}\nmajority baseline: {:.2f} (always {})\n", right * percent, baseline * percent,
             classes.tokens()[majority]);
}

void predict(const Session& session, const Settings& settings) {
  const Vocabulary alphabet = session.saved_vocabulary("characters");
  const Vocabulary classes = session.saved_vocabulary("classes");
  Classifier model(alphabet.size(), classes.size(), settings);
  session.load(model);

  const NoGrad no_grad;
  for (const std::string& line : read_sequences("-", session.text_form())) {
    const Tensor logits = model(pack({alphabet.encode(characters(line))}, {0}, session.device()));
    const auto [chance, best] = max(softmax(logits, -1), -1);
    fmt::print("{}\t{}\t{:.2f}\n", line, classes.tokens()[best.item<std::int64_t>()], chance.item<double>());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  Session session(
      argc, argv,
      {.name = "classify",
       .description = "Learns to sort lines into classes. With --load, sorts those on standard input.",
       .inputs = {{"FOLDER", settings.folder, "holds a NAME.txt of lines for each class"}},
       .model = {{"--embedding", settings.embedding, "the size of a character's vector"},
                 {"--hidden", settings.hidden, "the size of the state"},
                 {"--layers", settings.layers, "recurrent layers", {1, 64}},
                 {"--dropout", settings.dropout, "the share dropped in training", {0, 0.9}}}},
      settings.recipe);
  if (session.wants_saved_model()) {
    predict(session, settings);
  } else {
    train(session, settings);
  }
  session.finish();
} catch (const std::exception& error) {
  return fail(error);
}

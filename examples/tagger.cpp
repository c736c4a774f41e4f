// Tags each word with its part of speech or its entity, reading packed sentences in both directions.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include <algorithm>
#include <array>

#include "common/training.hpp"
#include "formats/tagged_text.hpp"

using namespace weft;
using namespace examples;

namespace {

struct Settings {
  std::string training_file, test_file;
  std::string model = "lstm";
  std::int64_t width = 128;
  std::int64_t layers = 2;
  std::int64_t heads = 4;
  double dropout = 0.3;
  bool crf = false;
  Recipe recipe{.epochs = 10, .batch = 32, .lr = 5e-3};
};

// A word is the sum of its features. Each starts with its kind, and the kind alone stands for a rare one.
constexpr std::int64_t feature_count = 4;
const Strings feature_kinds = {"w", "3", "2", "s"};

std::array<std::string, feature_count> features_of(const std::string& word) {
  const Strings letters = characters(lower_case(word));
  const auto ending = [&](std::int64_t count) {
    return join({letters.end() - std::min<std::int64_t>(count, std::ssize(letters)), letters.end()});
  };
  const bool is_capital = word[0] >= 'A' && word[0] <= 'Z';
  const bool has_digit = word.find_first_of("0123456789") != std::string::npos;
  return {"w" + join(letters), "3" + ending(3), "2" + ending(2),
          fmt::format("s{:d}{:d}", is_capital, has_digit)};
}

// Leaves out the features seen once, so that the model learns what to make of unknown ones.
Vocabulary common_features(const std::vector<TaggedSentence>& sentences) {
  Vocabulary seen, common(feature_kinds);
  for (const TaggedSentence& sentence : sentences) {
    for (const std::string& word : sentence.words) {
      for (const std::string& feature : features_of(word))
        (seen.contains(feature) ? common : seen).add(feature);
    }
  }
  return common;
}

struct Tagger : nn::Module {
  Vocabulary features, tags;
  nn::Embedding embed;
  nn::Dropout drop;
  std::optional<nn::Recurrent> rnn;
  std::optional<nn::TransformerEncoder> encoder;
  nn::Linear head;
  std::optional<nn::CRF> crf;

  Tagger(const Vocabulary& features, const Vocabulary& tags, const Settings& settings)
      : features(features),
        tags(tags),
        embed(features.size(), settings.width),
        drop(settings.dropout),
        head((settings.model == "transformer" ? 1 : 2) * settings.width, tags.size()) {
    nn::init::normal_(embed.weight, 0, 0.1);
    if (settings.model == "transformer") {
      encoder = nn::TransformerEncoder(settings.width, settings.heads,
                                       {.num_layers = settings.layers,
                                        .dim_feedforward = 2 * settings.width,
                                        .dropout = settings.dropout,
                                        .norm_first = true,
                                        .final_norm = true,
                                        .rotary = true,
                                        .rotary_base = 100});
    } else {
      const nn::RecurrentOptions options{
          .num_layers = settings.layers, .dropout = settings.dropout, .bidirectional = true};
      if (settings.model == "lstm") rnn = nn::LSTM(settings.width, settings.width, options);
      if (settings.model == "gru") rnn = nn::GRU(settings.width, settings.width, options);
    }
    if (settings.crf) crf.emplace(tags.size());
  }

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("drop", drop);
    visit("rnn", rnn);
    visit("encoder", encoder);
    visit("head", head);
    visit("crf", crf);
  }

  Ids encode(const Strings& words) const {
    Ids ids;
    for (const std::string& word : words) {
      for (const std::string& feature : features_of(word)) {
        ids.push_back(features.id(features.contains(feature) ? feature : feature.substr(0, 1)));
      }
    }
    return ids;
  }

  // The logits of each word's tag.
  PackedSequence operator()(const PackedSequence& encoded) const {
    Ids lengths = encoded.lengths();
    for (std::int64_t& length : lengths) length /= feature_count;
    const PackedSequence words(drop(sum(embed(reshape(encoded.data(), {-1, feature_count})), 1)), lengths);
    return head(drop(rnn ? (*rnn)(words).output : (*encoder)(words)));
  }

  // The mean over the words. A CRF scores whole sentences, so it also learns which tag may follow which.
  Tensor loss(const PackedSequence& encoded, const PackedSequence& truth) const {
    const PackedSequence logits = (*this)(encoded);
    if (crf) return -sum(crf->log_likelihood(logits, truth)) / truth.layout().tokens();
    return cross_entropy(logits.data(), truth.data());
  }

  Tensor best_tags(const PackedSequence& encoded) const {
    const PackedSequence logits = (*this)(encoded);
    return crf ? crf->decode(logits).data() : nn::greedy(logits.data());
  }
};

// The tags of all words, one sentence after another.
Strings tag(const Tagger& model, const std::vector<TaggedSentence>& sentences, Device device) {
  const NoGrad no_grad;
  std::vector<Ids> inputs;
  inputs.reserve(sentences.size());
  for (const TaggedSentence& sentence : sentences) inputs.push_back(model.encode(sentence.words));
  Ids answers;
  for (const Ids& batch : batches_of(all_of(inputs.size()), 32)) {
    const Ids best = model.best_tags(pack(inputs, batch, device)).to_vector<std::int64_t>();
    answers.insert(answers.end(), best.begin(), best.end());
  }
  return model.tags.decode(answers);
}

void train(Session& session, const Settings& settings) {
  const std::vector<TaggedSentence> sentences = read_tagged(settings.training_file, session.text_form());
  const std::vector<TaggedSentence> test = read_tagged(settings.test_file, session.text_form());
  Vocabulary tags;
  for (const TaggedSentence& sentence : sentences) tags.add(sentence.tags);
  Tagger model(common_features(sentences), tags, settings);
  session.keep_vocabulary("features", model.features);
  session.keep_vocabulary("tags", tags);
  fmt::print("sentences: {}, features: {}, tags: {}\n", sentences.size(), model.features.size(), tags.size());

  std::vector<Ids> inputs, targets;
  for (const TaggedSentence& sentence : sentences) {
    inputs.push_back(model.encode(sentence.words));
    targets.push_back(tags.encode(sentence.tags));
  }
  session.keep_data(inputs);
  session.keep_data(targets);

  const Device device = session.device();
  model.to(device);
  optim::AdamW optimizer(model.parameters(), {.lr = settings.recipe.lr});

  Training training(session, model, optimizer, all_of(sentences.size()));
  optimizer.set_schedule(optim::cosine_schedule(training.steps(), {.warmup_steps = training.warmup_steps()}));
  while (training.begin_step()) {
    const PackedSequence x = pack(inputs, training.batch(), device);
    const PackedSequence y = pack(targets, training.batch(), device);

    optimizer.zero_grad();
    const Tensor loss = model.loss(x, y);
    loss.backward();
    training.average_gradients(y.layout().tokens());  // among processes, if mpirun started several
    const Tensor norm = optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();

    training.end_step(loss, norm, y.layout().tokens());
  }

  model.eval();
  const Strings answers = tag(model, test, device);
  fmt::print("accuracy: {:.2f}\n", accuracy(test, answers));
  if (const std::optional<double> f1 = span_f1(test, answers)) fmt::print("span F1: {:.2f}\n", *f1);
}

void predict(const Session& session, const Settings& settings) {
  Tagger model(session.saved_vocabulary("features"), session.saved_vocabulary("tags"), settings);
  session.load(model);
  for (const std::string& line : read_sequences("-", session.text_form())) {
    Strings sentence = words(with_plain_spaces(line));
    const Strings tags = tag(model, {{sentence, {}}}, session.device());
    for (std::size_t i = 0; i < tags.size(); ++i) sentence[i] += "/" + tags[i];
    fmt::print("{}\n", join(sentence, " "));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  Session session(argc, argv,
                  {.name = "tagger",
                   .description = "Learns to tag words. With --load, tags standard input: a sentence a line, "
                                  "with spaces between its words.",
                   .inputs = {{"TRAIN", settings.training_file,
                               "CoNLL-U, or a word and its tag on each line, to train on"},
                              {"TEST", settings.test_file, "the same, to score on"}},
                   .model = {{"--model", settings.model, "the kind of model", {"lstm", "gru", "transformer"}},
                             {"--width", settings.width, "the size of a word's vector, and of the state"},
                             {"--layers", settings.layers, "layers", {1, 64}},
                             {"--heads", settings.heads, "the transformer's attention heads"},
                             {"--dropout", settings.dropout, "the share dropped in training", {0, 0.9}},
                             {"--crf", settings.crf, "choose a sentence's tags together, with a CRF"}}},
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

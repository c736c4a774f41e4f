// From spelling to sounds: a transformer encoder-decoder on packed words, decoding by beam search with a
// cache.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include <algorithm>

#include "common/training.hpp"
#include "formats/dictionary.hpp"

using namespace weft;
using namespace examples;

namespace {

struct Settings {
  std::string dictionary;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t encoder_layers = 3;
  std::int64_t decoder_layers = 2;
  double dropout = 0;
  std::int64_t beams = 1;
  Recipe recipe{.epochs = 8, .batch = 128, .lr = 3e-3, .warmup = 400};
};

struct Pronouncer : nn::Module {
  Vocabulary letters, sounds;
  nn::Embedding embed_letter, embed_sound;
  nn::SinusoidalPositions positions;
  nn::Transformer transformer;
  nn::Linear head;

  Pronouncer(const Vocabulary& letters, const Vocabulary& sounds, const Settings& settings)
      : letters(letters),
        sounds(sounds),
        embed_letter(letters.size(), settings.width),
        embed_sound(sounds.size(), settings.width),
        positions(settings.width, {.base = 100}),  // words are short, so the waves are too
        transformer(settings.width, settings.heads,
                    {.num_encoder_layers = settings.encoder_layers,
                     .num_decoder_layers = settings.decoder_layers,
                     .dim_feedforward = 3 * settings.width,
                     .dropout = settings.dropout,
                     .norm_first = true}),
        head(settings.width, sounds.size()) {}

  void members(nn::Members& visit) override {
    visit("embed_letter", embed_letter);
    visit("embed_sound", embed_sound);
    visit("transformer", transformer);
    visit("head", head);
  }

  Ids spell(const std::string& word) const { return before_boundary(letters.encode(characters(word))); }

  PackedSequence encode(const PackedSequence& spellings) const {
    return transformer.encoder(positions(embed_letter(spellings)));
  }

  // The logits of each next sound.
  PackedSequence decode(const PackedSequence& heard, const PackedSequence& memory,
                        nn::KVCache* cache = nullptr) const {
    const PackedSequence x = positions(embed_sound(heard), {.cache = cache});
    return head(transformer.decoder(x, memory, {.tgt_is_causal = true, .cache = cache}));
  }
};

// Searches for each word's likeliest sounds up to the boundary, which is token 0.
std::vector<Strings> pronounce(const Pronouncer& model, const Strings& words, std::int64_t beams,
                               Device device) {
  const NoGrad no_grad;
  std::vector<Ids> spellings;
  for (const std::string& word : words) spellings.push_back(model.spell(word));
  const auto most_sounds = [](std::int64_t letters) { return 2 * letters + 16; };

  std::vector<Strings> answers(words.size());
  for (const Ids& batch : batches_of(all_of(words.size()), std::max<std::int64_t>(256 / beams, 1))) {
    const PackedSequence memory = model.encode(pack(spellings, batch, device));
    const PackedSequence boundaries(zeros({memory.size()}, {.dtype = DType::int64, .device = device}),
                                    Ids(batch.size(), 1));
    nn::KVCache cache;
    const auto next = [&](const PackedSequence& latest, const Tensor& parents) {
      cache.reorder(parents);
      return model.decode(latest, memory, &cache).data();
    };
    const nn::BeamSearchOptions options{
        .num_beams = beams, .max_new_tokens = most_sounds(memory.layout().max_length()), .eos_token_id = 0};
    const std::vector<Tensor> found = unpack_sequence(nn::beam_search(next, boundaries, options).tokens);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      for (const std::int64_t sound : found[i].to_vector<std::int64_t>()) {
        if (sound == 0 || std::ssize(answers[batch[i]]) == most_sounds(memory.lengths()[i])) break;
        answers[batch[i]].push_back(model.sounds.tokens()[sound]);
      }
    }
  }
  return answers;
}

void train(Session& session, const Settings& settings) {
  const std::vector<DictionaryEntry> entries = read_dictionary(settings.dictionary, session.text_form());
  const auto [learned, held_out] = hold_out_a_tenth(entries.size());
  Vocabulary letters({"\n"}), sounds({"\n"});
  for (const auto& [word, pronunciations] : entries) {
    letters.add(characters(word));
    for (const Strings& pronunciation : pronunciations) sounds.add(pronunciation);
  }
  session.keep_vocabulary("letters", letters);
  session.keep_vocabulary("sounds", sounds);
  fmt::print("words: {}, letters: {}, sounds: {}\n", entries.size(), letters.size() - 1, sounds.size() - 1);

  Pronouncer model(letters, sounds, settings);
  // The decoder reads the sounds so far, to predict each next one and then the boundary.
  std::vector<Ids> spellings, inputs, targets;
  for (const std::int64_t index : learned) {
    for (const Strings& pronunciation : entries[index].pronunciations) {
      spellings.push_back(model.spell(entries[index].word));
      inputs.push_back(after_boundary(sounds.encode(pronunciation)));
      targets.push_back(before_boundary(sounds.encode(pronunciation)));
    }
  }
  session.keep_data(spellings);
  session.keep_data(targets);

  const Device device = session.device();
  model.to(device);
  optim::AdamW optimizer(model.parameters(),
                         {.lr = settings.recipe.lr, .betas = {0.9, 0.98}, .weight_decay = 0.05});

  Training training(session, model, optimizer, all_of(spellings.size()));
  optimizer.set_schedule(optim::cosine_schedule(training.steps(), {.warmup_steps = training.warmup_steps()}));
  while (training.begin_step()) {
    const PackedSequence spelled = pack(spellings, training.batch(), device);
    const PackedSequence heard = pack(inputs, training.batch(), device);
    const Tensor y = pack(targets, training.batch(), device).data();

    optimizer.zero_grad();
    const PackedSequence logits = model.decode(heard, model.encode(spelled));
    const Tensor loss = cross_entropy(logits.data(), y, {.label_smoothing = 0.1});
    loss.backward();
    training.average_gradients(y.numel());  // among processes, if mpirun started several
    const Tensor norm = optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();

    training.end_step(loss, norm, y.numel());
  }

  // A word is right if it matches any of its pronunciations.
  model.eval();
  Strings asked;
  for (const std::int64_t index : held_out) asked.push_back(entries[index].word);
  const std::vector<Strings> answers = pronounce(model, asked, settings.beams, device);
  double wrong = 0;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const bool is_right = std::ranges::count(entries[held_out[i]].pronunciations, answers[i]) > 0;
    wrong += is_right ? 0 : 1;
    if (i < 8) fmt::print("{:<5}  {}  {}\n", is_right ? "right" : "wrong", asked[i], join(answers[i], " "));
  }
  fmt::print("word error rate: {:.2f}\n", 100 * wrong / static_cast<double>(asked.size()));
}

void predict(const Session& session, const Settings& settings) {
  Pronouncer model(session.saved_vocabulary("letters"), session.saved_vocabulary("sounds"), settings);
  session.load(model);
  Strings asked;
  // Where the dictionary had words with spaces in them, a line is one word.
  const bool knows_spaces = model.letters.contains(" ");
  for (const std::string& line : read_sequences("-", session.text_form())) {
    const Strings parts = words(with_plain_spaces(line));
    for (const std::string& word : knows_spaces ? Strings{join(parts, " ")} : parts)
      asked.push_back(headword(word, session.text_form()));
  }
  for (const std::string& letter : characters(join(asked))) {
    if (!model.letters.contains(letter))
      throw std::runtime_error("the model has not learned the letter " + letter);
  }
  const std::vector<Strings> answers = pronounce(model, asked, settings.beams, session.device());
  for (std::size_t i = 0; i < asked.size(); ++i)
    fmt::print("{}{}{}\n", asked[i], knows_spaces ? '\t' : ' ', join(answers[i], " "));
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  Session session(
      argc, argv,
      {.name = "g2p",
       .description = "Learns to pronounce words. With --load, pronounces those on standard input.",
       .inputs = {{"DICTIONARY", settings.dictionary, "lines of a word and its sounds, as in CMUdict"}},
       .model = {{"--width", settings.width, "the size of a token's vector"},
                 {"--heads", settings.heads, "attention heads"},
                 {"--encoder-layers", settings.encoder_layers, "layers over the letters", {1, 64}},
                 {"--decoder-layers", settings.decoder_layers, "layers over the sounds", {1, 64}},
                 {"--dropout", settings.dropout, "the share dropped in training", {0, 0.9}}},
       .sampling = {{"--beams", settings.beams, "pronunciations to follow at once; 1 is greedy", {1, 1000}}}},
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

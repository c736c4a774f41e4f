// Transcribes strings of spoken digits: log-mel features, a convolution, a bidirectional LSTM and CTC.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include <algorithm>

#include "common/training.hpp"
#include "formats/sound.hpp"

using namespace weft;
using namespace examples;

namespace {

using Samples = std::vector<float>;

struct Settings {
  std::string folder;
  std::int64_t width = 128;
  std::int64_t layers = 2;
  double dropout = 0.1;
  std::int64_t beams = 1;
  Recipe recipe{.epochs = 15, .batch = 16, .lr = 3e-3};
};

// A frame is 25 ms of sound, and one starts every 10 ms.
constexpr std::int64_t window = 200;
constexpr std::int64_t hop = 80;
constexpr std::int64_t transform_size = 256;
constexpr std::int64_t bands = 24;

// The classes are the ten digits, and then CTC's blank.
constexpr std::int64_t blank = 10;

struct Recogniser : nn::Module {
  Tensor hann = hann_window(window);
  Tensor mel = melscale_fbanks(transform_size / 2 + 1, 0, sample_rate / 2.0, bands, sample_rate);
  Tensor feature_mean = zeros({bands}), feature_deviation = ones({bands});
  nn::Conv1d conv;
  nn::LSTM rnn;
  nn::Linear head;

  explicit Recogniser(const Settings& settings)
      : conv(bands, settings.width, 5, {.stride = 3, .padding = 2}),
        rnn(settings.width, settings.width,
            {.num_layers = settings.layers, .dropout = settings.dropout, .bidirectional = true}),
        head(2 * settings.width, blank + 1) {}

  void members(nn::Members& visit) override {
    visit.buffer("hann", hann, {.persistent = false});
    visit.buffer("mel", mel, {.persistent = false});
    visit.buffer("feature_mean", feature_mean);
    visit.buffer("feature_deviation", feature_deviation);
    visit("conv", conv);
    visit("rnn", rnn);
    visit("head", head);
  }

  // The energy in each band of pitch, for each frame of each sound.
  PackedSequence log_mel(const std::vector<Samples>& sounds) const {
    // The window lies in the middle of the transform, so a margin lets it reach both ends of a sound.
    constexpr std::int64_t margin = (transform_size - window) / 2;
    std::vector<Tensor> signals;
    for (const Samples& sound : sounds) {
      const std::int64_t missing = std::max<std::int64_t>(window - std::ssize(sound), 0);
      const Tensor signal = from_vector(sound, {std::ssize(sound)}, {.device = hann.device()});
      signals.push_back(pad(signal, {margin, missing + margin}));
    }
    const PackedSequence spectra =
        stft(pack_sequence(signals), transform_size,
             {.hop_length = hop, .win_length = window, .window = hann, .center = false});
    const Tensor power = sum(square(spectra.data()), -1);
    return spectra.with_data(log(clamp(matmul(power, mel), 1e-6)));
  }

  // Log-probabilities of the classes, for every third frame.
  PackedSequence operator()(const std::vector<Samples>& sounds) const {
    const PackedSequence x = conv((log_mel(sounds) - feature_mean) / feature_deviation);
    const PackedSequence logits = head(rnn(x.with_data(relu(x.data()))).output);
    return logits.with_data(log_softmax(logits.data(), 1));
  }

  Ids transcribe(const Samples& sound, std::int64_t beams) const {
    const NoGrad no_grad;
    const PackedSequence digits = ctc_decode((*this)({sound}), {.blank = blank, .beam_width = beams});
    return digits.data().to_vector<std::int64_t>();
  }
};

struct Utterance {
  Samples samples;
  Ids digits;
};

// Deals recordings out at random into strings of 1, 2, 3, 4, 5, 1, 2 ... digits.
std::vector<Ids> deal_strings(std::size_t recordings, std::uint64_t seed) {
  nn::Batcher shuffler(Ids(recordings, 1),
                       {.batch_size = static_cast<std::int64_t>(recordings), .seed = seed});
  std::vector<Ids> strings;
  for (const std::int64_t recording : shuffler.next()) {
    if (strings.empty() || strings.back().size() > (strings.size() - 1) % 5) strings.emplace_back();
    strings.back().push_back(recording);
  }
  return strings;
}

Utterance joined(const std::vector<SpokenDigit>& recordings, const Ids& string) {
  Utterance utterance;
  for (const std::int64_t index : string) {
    const SpokenDigit& recording = recordings[index];
    utterance.samples.insert(utterance.samples.end(), recording.samples.begin(), recording.samples.end());
    utterance.digits.push_back(recording.digit);
  }
  return utterance;
}

// The fewest digits to add, drop or replace.
std::int64_t edit_distance(const Ids& a, const Ids& b) {
  Ids row = all_of(b.size() + 1);
  for (const std::int64_t digit : a) {
    std::int64_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::int64_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (digit == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

void train(Session& session, const Settings& settings) {
  std::vector<SpokenDigit> learned, test;
  for (SpokenDigit& recording : read_spoken_digits(settings.folder)) {
    session.keep_data(recording.samples);
    session.keep_data(Ids{recording.digit, recording.take});
    (recording.take < 5 ? test : learned).push_back(std::move(recording));
  }
  if (learned.empty() || test.empty()) {
    throw std::runtime_error(
        fmt::format("{}: expected .wav files of takes 0 to 4, to score on, and of later takes, "
                    "to train on, but got {} and {}",
                    settings.folder, test.size(), learned.size()));
  }
  fmt::print("recordings: {} to train on, {} to score on\n", learned.size(), test.size());

  const Device device = session.device();
  Recogniser model(settings);
  model.to(device);
  std::vector<Tensor> frames;
  frames.reserve(learned.size());
  for (const SpokenDigit& recording : learned) frames.push_back(model.log_mel({recording.samples}).data());
  model.feature_mean = mean(cat(frames), 0);
  model.feature_deviation = clamp(weft::std(cat(frames), 0, {.correction = 0}), 1e-3);
  optim::AdamW optimizer(model.parameters(), {.lr = settings.recipe.lr});

  // Each epoch has strings of its own. They follow from its number, so a resumed run gets the same.
  const auto first_seed = randint(INT32_MAX, {1}).item<std::int64_t>();
  Training training(session, model, optimizer, all_of(deal_strings(learned.size(), first_seed).size()));
  optimizer.set_schedule(optim::cosine_schedule(training.steps(), {.warmup_steps = training.warmup_steps()}));
  while (training.begin_step()) {
    const std::vector<Ids> strings = deal_strings(learned.size(), first_seed + training.epoch());
    std::vector<Samples> sounds;
    std::vector<Ids> digits;
    for (const std::int64_t item : training.batch()) {
      const Utterance utterance = joined(learned, strings[item]);
      sounds.push_back(utterance.samples);
      digits.push_back(utterance.digits);
    }
    const PackedSequence targets = pack(digits, all_of(digits.size()), device);
    const std::int64_t tokens = targets.layout().tokens();

    optimizer.zero_grad();
    const Tensor total = ctc_loss(model(sounds), targets,
                                  {.blank = blank, .reduction = Reduction::sum, .zero_infinity = true});
    const Tensor loss = total / tokens;
    loss.backward();
    training.average_gradients(tokens);  // among processes, if mpirun started several
    const Tensor norm = optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();

    training.end_step(loss, norm, tokens);
  }

  model.eval();
  std::int64_t errors = 0;
  for (const Ids& string : deal_strings(test.size(), 0)) {
    const Utterance utterance = joined(test, string);
    errors += edit_distance(model.transcribe(utterance.samples, settings.beams), utterance.digits);
  }
  fmt::print("digit error rate: {:.2f}\n",
             100 * static_cast<double>(errors) / static_cast<double>(test.size()));
}

void predict(const Session& session, const Settings& settings) {
  Recogniser model(settings);
  session.load(model);
  for (const std::string& path : read_sequences("-", TextForm::as_typed)) {
    std::string digits;
    for (const std::int64_t digit : model.transcribe(read_sound(path), settings.beams))
      digits += std::to_string(digit);
    fmt::print("{}\t{}\n", path, digits);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  Session session(
      argc, argv,
      {.name = "speech",
       .description = "Learns to transcribe strings of spoken digits, at 8,000 Hz. With --load, "
                      "transcribes the sound files that standard input names, one a line.",
       .inputs = {{"FOLDER", settings.folder, "recordings named DIGIT_SPEAKER_TAKE.wav"}},
       .model = {{"--width", settings.width, "the convolution's channels, and the size of the state"},
                 {"--layers", settings.layers, "LSTM layers", {1, 64}},
                 {"--dropout", settings.dropout, "the share dropped in training", {0, 0.9}}},
       .sampling = {{"--beams", settings.beams, "prefixes kept while decoding; 1 is greedy", {1, 1000}}}},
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

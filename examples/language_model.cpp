// Learns running text character by character, with a transformer or an LSTM, and writes more of it.
#include <fmt/core.h>
#include <weft/weft.hpp>

#include <algorithm>
#include <cmath>
#include <span>

#include "common/training.hpp"

using namespace weft;
using namespace examples;

namespace {

using Text = std::span<const std::int64_t>;

struct Settings {
  std::string file;
  std::string model = "transformer";
  std::int64_t width = 128;
  std::int64_t layers = 4;
  std::int64_t heads = 4;
  std::int64_t context = 64;
  double dropout = 0;
  std::string prompt;
  std::int64_t length = 400;
  double temperature = 0.8;
  std::int64_t top_k = 200;
  Recipe recipe{.steps = 2000, .batch = 12, .lr = 1e-3, .warmup = 100};
};

// Up to `length` tokens from each start.
PackedSequence windows(Text text, const Ids& starts, std::int64_t length, Device device) {
  std::vector<Ids> pieces;
  for (const std::int64_t start : starts) {
    pieces.emplace_back(text.begin() + std::min<std::int64_t>(start, std::ssize(text)),
                        text.begin() + std::min<std::int64_t>(start + length, std::ssize(text)));
  }
  return pack(pieces, all_of(pieces.size()), device);
}

// The starts of `count` lanes that lie `spacing` apart, once each has been read up to `offset`.
Ids lanes(std::int64_t count, std::int64_t spacing, std::int64_t offset) {
  Ids starts;
  for (std::int64_t lane = 0; lane < count; ++lane) starts.push_back(lane * spacing + offset);
  return starts;
}

struct LanguageModel : nn::Module {
  // The logits of each next token.
  virtual Tensor operator()(const PackedSequence& tokens) = 0;

  // Where a training step reads a text of `size` tokens.
  virtual Ids starts(std::int64_t step, std::int64_t size) = 0;

  // Forgets all that it has read, ready for `count` new texts.
  virtual void restart(std::int64_t /*count*/) {}

  // The logits of a text's last tokens, of which the model has not yet read `unread`.
  virtual Tensor read_on(Text text, std::int64_t unread, Device device) = 0;
};

// GPT-2's shape and initialisation, without biases. It trains on windows drawn at random.
struct Gpt : LanguageModel {
  std::int64_t context, batch;
  nn::Embedding embed;
  nn::LearnedPositions positions;
  nn::TransformerEncoder body;
  nn::KVCache cache;

  Gpt(std::int64_t tokens, const Settings& settings)
      : context(settings.context),
        batch(settings.recipe.batch),
        embed(tokens, settings.width),
        positions(context, settings.width),
        body(settings.width, settings.heads,
             {.num_layers = settings.layers,
              .dim_feedforward = 4 * settings.width,
              .dropout = settings.dropout,
              .activation = nn::Activation::gelu,
              .norm_first = true,
              .bias = false,
              .final_norm = true}) {
    for (const auto& [name, parameter] : named_parameters()) {
      const bool joins_residual = name.ends_with("out_proj.weight") || name.ends_with("linear2.weight");
      if (parameter.dim() == 2)
        nn::init::normal_(parameter, 0, 0.02 / (joins_residual ? std::sqrt(2 * settings.layers) : 1));
    }
  }

  void members(nn::Members& visit) final {
    visit("embed", embed);
    visit("positions", positions);
    visit("body", body);
  }

  Tensor logits(const PackedSequence& tokens, nn::KVCache* past) const {
    const PackedSequence x = positions(embed(tokens), {.cache = past});
    return linear(body(x, {.is_causal = true, .cache = past}).data(), embed.weight);
  }

  Tensor operator()(const PackedSequence& tokens) override { return logits(tokens, nullptr); }

  Ids starts(std::int64_t /*step*/, std::int64_t size) override {
    return randint(std::max<std::int64_t>(size - context + 1, 1), {batch}).to_vector<std::int64_t>();
  }

  // When the positions run out, it starts again from the last half of the context.
  Tensor read_on(Text text, std::int64_t unread, Device device) override {
    if (unread + (cache.lengths().empty() ? 0 : cache.lengths()[0]) > context) {
      cache.clear();
      unread = (context + 1) / 2;
    }
    return logits(windows(text, {std::ssize(text) - unread}, unread, device), &cache);
  }
};

// Truncated backpropagation: it reads the text in lanes, and carries its state from one window to the next
// without the graph. That state is a buffer, so a checkpoint holds it.
struct Lstm : LanguageModel {
  std::int64_t context, batch, layers;
  nn::Embedding embed;
  nn::LSTM rnn;
  nn::Linear head;
  nn::RecurrentState carried;

  Lstm(std::int64_t tokens, const Settings& settings)
      : context(settings.context),
        batch(settings.recipe.batch),
        layers(settings.layers),
        embed(tokens, settings.width),
        rnn(settings.width, settings.width, {.num_layers = layers, .dropout = settings.dropout}),
        head(settings.width, tokens) {
    restart(batch);
  }

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
    visit.buffer("h", carried.h);
    visit.buffer("c", carried.c);
  }

  Tensor operator()(const PackedSequence& tokens) override {
    const auto [output, state] = rnn(embed(tokens), carried);
    carried = state.detach();
    return head(output).data();
  }

  Ids starts(std::int64_t step, std::int64_t size) override {
    const std::int64_t spacing = (size + batch - 1) / batch;
    const std::int64_t offset = step % ((spacing + context - 1) / context) * context;
    if (offset == 0) restart(batch);
    return lanes(batch, spacing, offset);
  }

  void restart(std::int64_t count) final {
    carried.h = zeros({layers, count, embed.weight.size(1)}, {.device = embed.weight.device()});
    carried.c = zeros_like(carried.h);
  }

  Tensor read_on(Text text, std::int64_t unread, Device device) override {
    return (*this)(windows(text, {std::ssize(text) - unread}, unread, device));
  }
};

std::unique_ptr<LanguageModel> make_model(const Vocabulary& vocabulary, const Settings& settings) {
  for (const std::string& character : characters(settings.prompt)) {
    if (!vocabulary.contains(character))
      throw std::runtime_error("--prompt: the text has no '" + character + "'");
  }
  if (settings.model == "lstm") return std::make_unique<Lstm>(vocabulary.size(), settings);
  return std::make_unique<Gpt>(vocabulary.size(), settings);
}

// Windows of a text, and the token after each of theirs.
struct Batch {
  PackedSequence x;
  Tensor y;
};

Batch batch_at(Text text, const Ids& starts, std::int64_t context, Device device) {
  return {windows(text.first(text.size() - 1), starts, context, device),
          windows(text.subspan(1), starts, context, device).data()};
}

// The mean over every token but the first, each predicted once.
double held_out_loss(LanguageModel& model, Text text, std::int64_t context, Device device) {
  const NoGrad no_grad;
  constexpr std::int64_t lane_count = 16;
  const std::int64_t size = std::ssize(text) - 1;
  const std::int64_t spacing = (size + lane_count * context - 1) / (lane_count * context) * context;
  model.restart(lane_count);
  double total = 0;
  for (std::int64_t offset = 0; offset < spacing; offset += context) {
    const auto [x, y] = batch_at(text, lanes(lane_count, spacing, offset), context, device);
    total += cross_entropy(model(x), y, {.reduction = Reduction::sum}).item<double>();
  }
  return total / static_cast<double>(size);
}

void write_sample(LanguageModel& model, const Vocabulary& vocabulary, const Settings& settings,
                  Device device) {
  const NoGrad no_grad;
  const nn::SampleOptions options{.temperature = settings.temperature,
                                  .top_k = std::min(settings.top_k, vocabulary.size())};
  Ids text = after_boundary(vocabulary.encode(characters(settings.prompt)));
  model.restart(1);
  for (std::int64_t i = 0; i < settings.length; ++i) {
    const Tensor logits = model.read_on(text, i == 0 ? std::ssize(text) : 1, device);
    text.push_back(nn::sample(select(logits, 0, -1), options).item<std::int64_t>());
  }
  fmt::print("{}\n", join(vocabulary.decode({text.begin() + 1, text.end()})));
}

void train(Session& session, const Settings& settings) {
  Vocabulary vocabulary({"\n"});
  Ids text;
  for (const std::string& line : read_lines(settings.file, session.text_form())) {
    if (text.empty() && trim(line).empty()) continue;
    for (const std::string& character : characters(line + '\n')) {
      vocabulary.add(character);
      text.push_back(vocabulary.id(character));
    }
  }
  if (text.size() < 20)
    throw std::runtime_error(fmt::format("expected at least 20 characters, but got {}", text.size()));
  session.keep_vocabulary("characters", vocabulary);
  session.keep_data(text);
  fmt::print("characters: {}, distinct: {}\n", text.size(), vocabulary.size());
  const Text learned = Text(text).first(text.size() * 9 / 10);
  const Text held_out = Text(text).subspan(learned.size());

  const Device device = session.device();
  const std::unique_ptr<LanguageModel> model = make_model(vocabulary, settings);
  model->to(device);
  // Only matrices decay.
  std::vector<Tensor> matrices, vectors;
  for (const Tensor& parameter : model->parameters())
    (parameter.dim() == 2 ? matrices : vectors).push_back(parameter);
  optim::AdamW optimizer(matrices, {.lr = settings.recipe.lr, .betas = {0.9, 0.99}, .weight_decay = 0.1});
  optimizer.add_param_group(vectors, {.weight_decay = 0});

  Training training(session, *model, optimizer);
  optimizer.set_schedule(optim::cosine_schedule(
      training.steps(), {.warmup_steps = training.warmup_steps(), .final_factor = 0.1}));
  while (training.begin_step()) {
    const Ids starts = model->starts(optimizer.steps(), std::ssize(learned) - 1);
    const auto [x, y] = batch_at(learned, starts, settings.context, device);

    optimizer.zero_grad();
    const Tensor loss = cross_entropy((*model)(x), y);
    loss.backward();
    const Tensor norm = optim::clip_grad_norm_(model->parameters(), 1);
    optimizer.step();

    training.end_step(loss, norm, y.numel());
  }

  model->eval();
  fmt::print("held-out loss: {:.4f}\n\n", held_out_loss(*model, held_out, settings.context, device));
  write_sample(*model, vocabulary, settings, device);
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  Session session(
      argc, argv,
      {.name = "language_model",
       .description =
           "Learns running text and writes more. The LSTM defaults to --width 256 --layers 1 --lr 0.01.",
       .inputs = {{"FILE", settings.file, "UTF-8 text; its last tenth is held out"}},
       .model = {{"--model", settings.model, "the kind of model", {"lstm", "transformer"}},
                 {"--width", settings.width, "the size of a token's vector"},
                 {"--layers", settings.layers, "layers", {1, 64}},
                 {"--heads", settings.heads, "the transformer's attention heads"},
                 {"--context", settings.context, "characters in a window"},
                 {"--dropout", settings.dropout, "the share dropped in training", {0, 0.9}}},
       .sampling = {{"--prompt", settings.prompt, "the text to go on from"},
                    {"--length", settings.length, "characters to write", {0, 1e7}},
                    {"--temperature", settings.temperature, "0 takes the likeliest character", {0, 100}},
                    {"--top-k", settings.top_k, "draw among this many likeliest characters"}}},
      settings.recipe);
  settings.prompt = in_form(settings.prompt, session.text_form());
  if (settings.model == "lstm") {
    if (!session.is_set("--width")) settings.width = 256;
    if (!session.is_set("--layers")) settings.layers = 1;
    if (!session.is_set("--lr")) settings.recipe.lr = 1e-2;
  }

  if (session.wants_saved_model()) {
    const Vocabulary vocabulary = session.saved_vocabulary("characters");
    const std::unique_ptr<LanguageModel> model = make_model(vocabulary, settings);
    session.load(*model);
    write_sample(*model, vocabulary, settings, session.device());
  } else {
    train(session, settings);
  }
  session.finish();
} catch (const std::exception& error) {
  return fail(error);
}

// `stored_models write FOLDER` stores a model's weights, a checkpoint for each optimizer, and the results
// that follow from them. `stored_models check FOLDER` holds this library to what a release stored there.
#include <weft/weft.hpp>

#include <iostream>

using namespace weft;
namespace fs = std::filesystem;

namespace {

constexpr std::int64_t width = 4;
constexpr std::int64_t words = 7;

struct Model : nn::Module {
  virtual Tensor operator()(const PackedSequence& text) const = 0;
};

// Every module of the first release that has weights, a tie, a buffer, and two dtypes.
struct FirstModel : Model {
  nn::Embedding embed{words, width, {.padding_idx = 0}};
  nn::LearnedPositions positions{5, width};
  nn::Conv1d conv{width, width, 3, {.padding = 1, .groups = 2}};
  nn::LSTM lstm{width, 2, {.num_layers = 2, .dropout = 0.2, .bidirectional = true}};
  nn::GRU gru{width, width, {.bias = false}};
  nn::RNN rnn{width, width};
  nn::Transformer transformer{
      width, 2, {.num_encoder_layers = 1, .num_decoder_layers = 1, .dim_feedforward = 6}};
  nn::MultiheadAttention attention{width, 2, {.kdim = 2, .vdim = 2}};
  nn::Sequential narrow{nn::RMSNorm{{width}}, nn::Linear{width, 2}, nn::Dropout{0.2}};
  nn::LSTMCell lstm_cell{width, 2};
  nn::GRUCell gru_cell{2, 2};
  nn::RNNCell rnn_cell{2, width};
  nn::LayerNorm norm{{width}};
  nn::Linear head{width, words};
  Tensor seen = randint(1000, {2});

  FirstModel() {
    head.weight = embed.weight;
    norm.to(DType::float64);
  }

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("positions", positions);
    visit("conv", conv);
    visit("lstm", lstm);
    visit("gru", gru);
    visit("rnn", rnn);
    visit("transformer", transformer);
    visit("attention", attention);
    visit("narrow", narrow);
    visit("lstm_cell", lstm_cell);
    visit("gru_cell", gru_cell);
    visit("rnn_cell", rnn_cell);
    visit("norm", norm);
    visit("head", head);
    visit.buffer("seen", seen);
  }

  Tensor operator()(const PackedSequence& text) const override {
    const PackedSequence x = conv(positions(embed(text)));
    const PackedSequence y = transformer(rnn(gru(lstm(x).output).output).output, x);
    const PackedSequence keys = narrow(y);
    const Tensor z = y.data() + attention(y, keys, keys).output.data();
    const Tensor cells = z + rnn_cell(gru_cell(lstm_cell(z).h));
    return head(weft::to(norm(weft::to(cells, DType::float64)), DType::float32));
  }
};

// The modules and the layouts of weights that came later.
struct LaterModel : Model {
  nn::Embedding embed{words, width};
  nn::BatchNorm1d norm{width};
  nn::MultiheadAttention attention{width, 2, {.bias = false, .rotary = true, .num_kv_heads = 1}};
  nn::LSTM lstm{width, 2, {.bias = false, .proj_size = 1}};
  nn::Linear head{1, words};
  nn::CRF crf{words};

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("norm", norm);
    visit("attention", attention);
    visit("lstm", lstm);
    visit("head", head);
    visit("crf", crf);
  }

  Tensor operator()(const PackedSequence& text) const override {
    const PackedSequence x = norm(embed(text));
    const PackedSequence emissions = head(lstm(x + attention(x, x, x).output).output);
    return emissions.data() + crf.log_likelihood(emissions, text)[0] * arange(words);
  }
};

PackedSequence text() { return {tensor({1, 2, 3, 4, 0, 6, 5, 1, 2}), {3, 5, 1}}; }

// The last parameter is a group of its own, at twice the rate.
template <class Optimizer, class Options>
optim::Optimizer two_groups(const Model& model, Options options) {
  std::vector<Tensor> parameters = model.parameters();
  const Tensor last = parameters.back();
  parameters.pop_back();
  Optimizer optimizer(parameters, options);
  options.lr = 0.04;
  optimizer.add_param_group({last}, options);
  return optimizer;
}

// A custom rule with a state of two tensors.
void averaged_descent(const Tensor& parameter, TensorMap& state, double lr) {
  if (state.empty()) state = {{"total", zeros_like(parameter)}, {"count", tensor(0)}};
  state["total"] = state["total"] + parameter.grad();
  state["count"] = state["count"] + 1;
  sub_(parameter, lr * state["total"] / state["count"]);
}

// Each option differs from its default. The large `eps` keeps a rule from magnifying the rounding in a
// gradient that should be zero.
optim::Optimizer optimizer_to_store(const std::string& name, const Model& model) {
  using namespace optim;
  if (name == "sgd") {
    return two_groups<SGD>(model,
                           SGDOptions{.lr = 0.02, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1});
  }
  if (name == "nesterov")
    return two_groups<SGD>(model, SGDOptions{.lr = 0.02, .momentum = 0.9, .nesterov = true});
  if (name == "adam") {
    return two_groups<Adam>(model,
                            AdamOptions{.lr = 0.02, .betas = {0.7, 0.8}, .eps = 1e-2, .weight_decay = 0.1});
  }
  if (name == "adamw") {
    return two_groups<AdamW>(model,
                             AdamWOptions{.lr = 0.02, .betas = {0.7, 0.8}, .eps = 1e-2, .weight_decay = 0.1});
  }
  if (name == "rmsprop") {
    return two_groups<RMSprop>(
        model,
        RMSpropOptions{
            .lr = 0.02, .alpha = 0.8, .eps = 1e-2, .weight_decay = 0.1, .momentum = 0.5, .centered = true});
  }
  return CustomOptimizer("averaged", model.parameters(), averaged_descent, {.lr = 0.02});
}

// With default options, so that those of the checkpoint must be read.
optim::Optimizer optimizer_to_fill(const std::string& name, const Model& model) {
  using namespace optim;
  if (name == "sgd" || name == "nesterov") return two_groups<SGD>(model, SGDOptions{});
  if (name == "adam") return two_groups<Adam>(model, AdamOptions{});
  if (name == "adamw") return two_groups<AdamW>(model, AdamWOptions{});
  if (name == "rmsprop") return two_groups<RMSprop>(model, RMSpropOptions{});
  return CustomOptimizer("averaged", model.parameters(), averaged_descent);
}

void train(const Model& model, optim::Optimizer& optimizer) {
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    cross_entropy(model(text()), flip(text().data(), {0})).backward();
    optimizer.step();
  }
}

Tensor all_values(const Model& model) {
  std::vector<Tensor> values;
  for (const auto& [name, x] : model.state_dict()) values.push_back(to(flatten(x.detach()), DType::float32));
  return cat(values, 0);
}

constexpr std::array optimizers{"sgd", "nesterov", "adam", "adamw", "rmsprop", "custom"};

void write_files(const fs::path& folder) {
  for (const std::string name : optimizers) {
    const LaterModel model;
    optim::Optimizer optimizer = optimizer_to_store(name, model);
    train(model, optimizer);
    nn::save_checkpoint(folder / (name + ".safetensors"), model, optimizer, {{"note", name}});
    if (name == optimizers.front()) nn::save(folder / "weights.safetensors", model);
  }
}

template <class StoredModel>
TensorMap results_with(const fs::path& folder) {
  TensorMap results;
  StoredModel model;
  nn::load(folder / "weights.safetensors", model);
  results["loaded weights"] = all_values(model);
  model.eval();
  results["output"] = model(text()).detach();
  model.train();

  for (const std::string name : optimizers) {
    const fs::path checkpoint = folder / (name + ".safetensors");
    if (!fs::exists(checkpoint)) continue;  // the release lacked this optimizer
    optim::Optimizer optimizer = optimizer_to_fill(name, model);
    const Metadata metadata = nn::load_checkpoint(checkpoint, model, optimizer);
    if (metadata.at("note") != name) throw Error(name + ": the metadata differs");
    train(model, optimizer);
    results["weights after resuming " + name] = all_values(model);
    results["steps after resuming " + name] = tensor(static_cast<double>(optimizer.steps()));
    optimizer.zero_grad();
  }
  return results;
}

TensorMap results_of_files(const fs::path& folder) {
  const bool is_later = load_tensors(folder / "weights.safetensors").contains("crf.transitions");
  return is_later ? results_with<LaterModel>(folder) : results_with<FirstModel>(folder);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: stored_models write|check FOLDER");
  const fs::path folder = argv[2];
  const fs::path stored_results = folder / "results.safetensors";
  if (std::string_view(argv[1]) == "write") {
    write_files(folder);
    save_tensors(stored_results, results_of_files(folder));
  }
  const TensorMap results = results_of_files(folder);
  for (const auto& [name, expected] : load_tensors(stored_results)) {
    if (!results.contains(name) || !allclose(results.at(name), expected, {.rtol = 0, .atol = 1e-4}))
      throw Error(name + ": not as released");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

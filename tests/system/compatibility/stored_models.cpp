// `stored_models write FOLDER` stores a model's weights, a checkpoint for each optimizer, and the results
// that follow from them. `stored_models check FOLDER` holds this library to what a release stored there.
#include <weft/weft.hpp>

#include <iostream>

using namespace weft;
namespace fs = std::filesystem;

namespace {

constexpr std::int64_t width = 4;
constexpr std::int64_t words = 7;

// Every module of the first release that has weights, a tie, a buffer, and two dtypes.
struct Everything : nn::Module {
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

  Everything() {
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

  Tensor operator()(const PackedSequence& text) const {
    const PackedSequence x = conv(positions(embed(text)));
    const PackedSequence y = transformer(rnn(gru(lstm(x).output).output).output, x);
    const PackedSequence keys = narrow(y);
    const Tensor z = y.data() + attention(y, keys, keys).output.data();
    const Tensor cells = z + rnn_cell(gru_cell(lstm_cell(z).h));
    return head(weft::to(norm(weft::to(cells, DType::float64)), DType::float32));
  }
};

PackedSequence text() { return {tensor({1, 2, 3, 4, 0, 6, 5, 1, 2}), {3, 5, 1}}; }

// Two groups, of which the second has options of its own.
template <class Optimizer, class Options>
optim::Optimizer two_groups(const Everything& model, Options options) {
  std::vector<Tensor> parameters = model.parameters();
  const Tensor last = parameters.back();
  parameters.pop_back();
  Optimizer optimizer(parameters, options);
  options.lr *= 2;
  optimizer.add_param_group({last}, options);
  return optimizer;
}

// The large `eps` keeps Adam from magnifying the rounding in a gradient that should be zero.
optim::Optimizer optimizer_named(const std::string& name, const Everything& model, double lr) {
  if (name == "sgd") return two_groups<optim::SGD>(model, optim::SGDOptions{.lr = lr, .momentum = 0.9});
  if (name == "adam") return two_groups<optim::Adam>(model, optim::AdamOptions{.lr = lr, .eps = 1e-2});
  return two_groups<optim::AdamW>(model, optim::AdamWOptions{.lr = lr, .eps = 1e-2});
}

void train(const Everything& model, optim::Optimizer& optimizer) {
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    cross_entropy(model(text()), flip(text().data(), {0})).backward();
    optimizer.step();
  }
}

Tensor all_values(const Everything& model) {
  std::vector<Tensor> values;
  for (const auto& [name, x] : model.state_dict()) values.push_back(to(flatten(x.detach()), DType::float32));
  return cat(values, 0);
}

constexpr std::array optimizers{"sgd", "adam", "adamw"};

void write_files(const fs::path& folder) {
  for (const std::string name : optimizers) {
    const Everything model;
    optim::Optimizer optimizer = optimizer_named(name, model, 0.02);
    train(model, optimizer);
    nn::save_checkpoint(folder / (name + ".safetensors"), model, optimizer, {{"note", name}});
    if (name == optimizers.front()) nn::save(folder / "weights.safetensors", model);
  }
}

TensorMap results_of_files(const fs::path& folder) {
  TensorMap results;
  manual_seed(1);
  Everything model;
  results["weights from a seed"] = all_values(model);
  nn::load(folder / "weights.safetensors", model);
  results["loaded weights"] = all_values(model);
  model.eval();
  results["output"] = model(text()).detach();
  model.train();

  for (const std::string name : optimizers) {
    optim::Optimizer optimizer = optimizer_named(name, model, 1);  // the checkpoint has the rates
    const Metadata metadata = nn::load_checkpoint(folder / (name + ".safetensors"), model, optimizer);
    if (metadata.at("note") != name) throw Error(name + ": the metadata differs");
    train(model, optimizer);
    results["weights after resuming " + name] = all_values(model);
    results["steps after resuming " + name] = tensor(static_cast<double>(optimizer.steps()));
  }
  return results;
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
    if (!allclose(results.at(name), expected, {.rtol = 0, .atol = 1e-4}))
      throw Error(name + ": not as released");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

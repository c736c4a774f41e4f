// Trains a model from a fixed seed. `save FILE` stores it, and `compare FILE...` holds other systems' files
// to it.
#include <weft/weft.hpp>

#include <cmath>
#include <iostream>

using namespace weft;

namespace {

struct Tagger : nn::Module {
  nn::Embedding embed{10, 16};
  nn::LSTM rnn{16, 24, {.bidirectional = true}};
  nn::Dropout drop{0.1};
  nn::Linear head{48, 10};

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("drop", drop);
    visit("head", head);
  }
};

void train(const Tagger& model, optim::Optimizer& optimizer) {
  for (int step = 0; step < 30; ++step) {
    const PackedSequence words(randint(0, 10, {20}), {7, 3, 9, 1});
    optimizer.zero_grad();
    cross_entropy(model.head(model.drop(model.rnn(model.embed(words)).output)).data(), words.data())
        .backward();
    optimizer.step();
  }
}

double largest_difference(const Tagger& model, const std::string& checkpoint) {
  Tagger other;
  optim::SGD optimizer(other.parameters());
  nn::load_checkpoint(checkpoint, other, optimizer);
  const TensorMap theirs = other.state_dict();
  double largest = 0;
  for (const auto& [name, ours] : model.state_dict()) {
    const auto difference = max(abs(ours - theirs.at(name))).item<double>();
    if (std::isnan(difference)) return difference;
    largest = std::max(largest, difference);
  }
  return largest;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 2) throw std::runtime_error("usage: same_training save FILE | compare FILE...");
  manual_seed(1);
  const Tagger model;
  optim::SGD optimizer(model.parameters(), {.lr = 0.3, .momentum = 0.9});
  train(model, optimizer);
  if (arguments[0] == "save") {
    nn::save_checkpoint(arguments[1], model, optimizer);
    return 0;
  }
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const double difference = largest_difference(model, arguments[i]);
    std::cout << "  " << arguments[i] << " differs by at most " << difference << '\n';
    if (std::isnan(difference) || difference > 1e-4) return 1;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// A user's program: it learns to tell each sequence's first token from the LSTM's last output.
#include <weft/weft.hpp>

#include <iostream>

using namespace weft;

struct Recall : nn::Module {
  nn::Embedding embed{3, 8};
  nn::LSTM rnn{8, 16};
  nn::Linear head{16, 3};

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
  }

  Tensor operator()(const PackedSequence& tokens) const { return head(last_step(rnn(embed(tokens)).output)); }
};

int main() {
  manual_seed(0);
  const PackedSequence tokens = pack_sequence({tensor({0, 1, 2}), tensor({1, 2}), tensor({2, 0, 1, 2})});
  const Tensor first = tensor({0, 1, 2});

  Recall model;
  optim::AdamW optimizer(model.parameters(), {.lr = 0.03});
  for (int step = 0; step < 60; ++step) {
    optimizer.zero_grad();
    cross_entropy(model(tokens), first).backward();
    optimizer.step();
  }

  const auto loss = cross_entropy(model(tokens), first).item<double>();
  std::cout << "weft " << WEFT_VERSION_MAJOR << '.' << WEFT_VERSION_MINOR << '.' << WEFT_VERSION_PATCH
            << ": loss " << loss << '\n';
  return loss < 0.05 ? 0 : 1;
}

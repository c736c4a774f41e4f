// Checks the gradients of a tagger of 300,000 parameters. gradcheck.py has the same model in PyTorch.
// Prints seconds, the process's peak megabytes, and "passed" or the failure.
#include <weft/weft.hpp>

#include "tests/support/memory.hpp"

#include <chrono>
#include <iostream>

using namespace weft;

namespace {

struct Tagger : nn::Module {
  nn::Embedding embed{1520, 64};
  nn::LSTM rnn{64, 128, {.bidirectional = true}};
  nn::Linear head{256, 17};

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("rnn", rnn);
    visit("head", head);
  }
  PackedSequence operator()(const PackedSequence& words) const { return head(rnn(embed(words)).output); }
};

Tensor with_one_element_off(const Tensor& gradient) {
  const Tensor factors = ones_like(gradient);
  factors[300][77] = 1.01;
  return gradient * factors;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc == 2 ? argv[1] : "";
  if (mode != "right" && mode != "planted" && mode != "second") {
    std::cerr << "usage: gradcheck right|planted|second\n";
    return 2;
  }
  const Tagger model;
  const PackedSequence words(randint(1520, {12}), {5, 7});
  if (mode == "planted") model.rnn.weights[0].weight_hh.register_hook(with_one_element_off);

  const auto function = [&] { return model(words); };
  const auto start = std::chrono::steady_clock::now();
  const GradcheckReport report =
      mode == "second" ? gradgradcheck(model, function) : gradcheck(model, function);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::cout << taken.count() << ' ' << test::peak_megabytes() << ' ' << (report ? "passed" : report.failure)
            << '\n';
}

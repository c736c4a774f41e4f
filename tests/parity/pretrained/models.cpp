// Runs the models of docs/pretrained.md for compare.py.
//   models bert|gpt2|llama WEIGHTS PROMPTS RESULTS   PROMPTS holds `ids`, `lengths` and `steps`
//   models ready|read WEIGHTS                        prints the seconds and the peak megabytes of loading the
//   Llama
#include "tests/parity/pretrained/page.hpp"
#include "tests/support/memory.hpp"

#include <chrono>

using namespace weft;

namespace {

template <class Model>
TensorMap continue_greedily(const Model& model, PackedSequence tokens, std::int64_t steps) {
  nn::KVCache cache;
  std::vector<Tensor> logits;
  for (std::int64_t step = 0; step < steps; ++step) {
    logits.push_back(model(tokens, cache));
    tokens = PackedSequence(nn::greedy(logits.back()), std::vector<std::int64_t>(tokens.size(), 1));
  }
  const Tensor all = stack(logits, 1);
  return {{"outputs", all}, {"tokens", nn::greedy(all)}};
}

TensorMap results_of(const std::string& name, const std::string& weights, const TensorMap& given) {
  const NoGrad no_grad;
  const PackedSequence prompts(given.at("ids"), given.at("lengths").to_vector<std::int64_t>());
  const auto steps = given.at("steps").item<std::int64_t>();
  if (name == "bert") return {{"outputs", bert::load_model(weights)(prompts).data()}};
  if (name == "gpt2") return continue_greedily(gpt2::load_model(weights), prompts, steps);
  return continue_greedily(llama::load_model(weights), prompts, steps);
}

template <class Load>
void measure(const Load& load) {
  const auto start = std::chrono::steady_clock::now();
  const auto loaded = load();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << seconds.count() << ' ' << test::peak_megabytes() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "ready") {
    measure([&] { return llama::load_model(words.at(1)); });
  } else if (words.at(0) == "read") {
    measure([&] { return load_tensors(words.at(1)); });
  } else {
    save_tensors(words.at(3), results_of(words.at(0), words.at(1), load_tensors(words.at(2))));
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Answers each line "NAME SIZE" with the seconds that one step of that workload takes. See decoding.py.
#include "tests/parity/pretrained/page.hpp"

#include <chrono>
#include <thread>

using namespace weft;

namespace {

using Lengths = std::vector<std::int64_t>;

template <class Step>
double seconds_for(std::int64_t steps, const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < steps; ++i) step();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(steps);
}

PackedSequence random_tokens(std::int64_t sequences, std::int64_t length, std::int64_t heads) {
  return {randn({sequences * length, heads, llama::head_dim}), Lengths(sequences, length)};
}

const llama::Llama& model() {
  static const llama::Llama random_weights;
  return random_weights;
}

// Reads one number of each cache line, at four places at once, which is the quickest way found.
float read_through(const float* values, std::int64_t count) {
  constexpr std::int64_t cache_line = 16;
  const std::int64_t quarter = count / 4;
  float total = 0;
  for (std::int64_t i = 0; i < quarter; i += cache_line) {
    total += (values[i] + values[quarter + i]) + (values[2 * quarter + i] + values[3 * quarter + i]);
  }
  return total;
}

double read_weights() {
  static const Tensor weights = [] {
    std::int64_t count = 0;
    for (const Tensor& parameter : model().parameters()) count += parameter.numel();
    return ones({count});
  }();
  const auto* values = weights.data<float>();
  const std::int64_t share = weights.numel() / num_threads();
  std::vector<float> totals(num_threads());
  return seconds_for(2, [&] {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (std::int64_t i = 0; i < std::ssize(totals); ++i) {
      threads.emplace_back([&, i] { totals[i] = read_through(values + i * share, share); });
    }
  });
}

double llama_step(std::int64_t sequences) {
  nn::KVCache cache;
  const PackedSequence no_queries = random_tokens(sequences, 0, llama::key_heads);
  const PackedSequence past = random_tokens(sequences, 63, llama::key_heads);
  for (std::int64_t slot = 0; slot < llama::depth; ++slot) cache.attend(slot, no_queries, past, past);
  const PackedSequence tokens(randint(llama::vocabulary, {sequences}), Lengths(sequences, 1));
  model()(tokens, cache);
  return seconds_for(2, [&] { model()(tokens, cache); });
}

// Five queries over one memory, which belong to as many beams.
double over_memory(std::int64_t beams) {
  const PackedSequence key = random_tokens(1, 1500, 6);
  const PackedSequence value = random_tokens(1, 1500, 6);
  const PackedSequence queries = random_tokens(beams, 5 / beams, 6);
  const auto project = [&] { return nn::KeysAndValues{key, value}; };
  nn::KVCache cache;
  cache.attend_memory(0, random_tokens(1, 1, 6), key.layout(), project);
  cache.reorder(from_vector(Lengths(beams, 0)));
  return seconds_for(20, [&] { cache.attend_memory(0, queries, key.layout(), project); });
}

double through_window(std::int64_t length) {
  const AttentionOptions options{.is_causal = true, .window = 64};
  const PackedSequence past = random_tokens(1, length, 2);
  const PackedSequence token = random_tokens(1, 1, 2);
  nn::KVCache cache;
  cache.attend(0, token, past, past, options);
  return seconds_for(200, [&] { cache.attend(0, token, token, token, options); });
}

double search_step(std::int64_t beams) {
  constexpr std::int64_t steps = 4;
  const Tensor logits = randn({8 * beams, 1000});
  const auto next = [&](const PackedSequence& tokens, const Tensor&) {
    return narrow(logits, 0, 0, tokens.size());
  };
  const PackedSequence prompts(arange(8), Lengths(8, 1));
  // The first step has only the prompts, and costs next to nothing.
  const nn::BeamSearchOptions options{.num_beams = beams, .max_new_tokens = steps + 1};
  return seconds_for(1, [&] { nn::beam_search(next, prompts, options); }) / steps;
}

double measure(const std::string& name, std::int64_t size) {
  if (name == "read") return read_weights();
  if (name == "llama") return llama_step(size);
  if (name == "memory") return over_memory(size);
  if (name == "window") return through_window(size);
  if (name == "beam_search") return search_step(size);
  if (name == "sample") return seconds_for(20, [logits = randn({size})] { return nn::sample(logits); });
  if (name == "einsum") {
    return seconds_for(
        50, [a = randn({2, size}), b = randn({2, 2, size})] { return einsum("ac,abc->cb", {a, b}); });
  }
  throw Error("no workload is called " + name);
}

}  // namespace

int main() try {
  const NoGrad no_grad;
  std::string name;
  for (std::int64_t size = 0; std::cin >> name >> size;)
    std::cout << measure(name, size) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Answers each line "NAME WIDTH BLOCK SAMPLES" with the seconds that a sample takes. See audio.py.
#include <weft/weft.hpp>

#include <chrono>
#include <iostream>

using namespace weft;

namespace {

struct Recurrent {
  nn::Recurrent rnn;
  nn::Linear out;
  nn::RecurrentState state{};

  Tensor operator()(const Tensor& block) {
    auto [output, next] = rnn(block, state);
    state = std::move(next);
    return out(output);
  }
};

struct Convolutional {
  static constexpr int layers = 8;

  std::vector<nn::Conv1d> convs;
  std::vector<Tensor> histories;
  nn::Linear out;

  explicit Convolutional(std::int64_t width) : out(width, 1) {
    for (int i = 0; i < layers; ++i) {
      const std::int64_t inputs = i == 0 ? 1 : width;
      const nn::Conv1dOptions options{.dilation = 1 << i, .causal = true};
      convs.emplace_back(inputs, width, 3, options);
      histories.push_back(zeros({inputs, 2 * options.dilation}));
    }
  }

  Tensor operator()(const Tensor& block) {
    Tensor x = transpose(block, 0, 1);
    for (int i = 0; i < layers; ++i) {
      auto [output, history] = convs[i](x, histories[i]);
      histories[i] = std::move(history);
      x = tanh(output);
    }
    return out(transpose(x, 0, 1));
  }
};

template <class Model>
double seconds_a_sample(Model model, std::int64_t block, std::int64_t samples) {
  const Tensor input = randn({block, 1});
  const NoGrad no_grad;
  for (int i = 0; i < 4; ++i) model(input);
  const std::int64_t blocks = samples / block;
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < blocks; ++i) model(input);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(blocks * block);
}

double measure(const std::string& name, std::int64_t width, std::int64_t block, std::int64_t samples) {
  manual_seed(0);
  if (name == "audio_lstm")
    return seconds_a_sample(Recurrent{nn::LSTM{1, width}, {width, 1}}, block, samples);
  if (name == "audio_gru") return seconds_a_sample(Recurrent{nn::GRU{1, width}, {width, 1}}, block, samples);
  if (name == "audio_conv") return seconds_a_sample(Convolutional(width), block, samples);
  throw Error("no workload is called " + name);
}

}  // namespace

int main() try {
  set_num_threads(1);
  std::string name;
  for (std::int64_t width = 0, block = 0, samples = 0; std::cin >> name >> width >> block >> samples;) {
    std::cout << measure(name, width, block, samples) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// What only the emulator can see: launches, waits, allocations, and machines without a GPU.
#include <weft/autograd.hpp>
#include <weft/convolution.hpp>
#include <weft/creation.hpp>
#include <weft/crf.hpp>
#include <weft/ctc.hpp>
#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>
#include <weft/precision.hpp>
#include <weft/reductions.hpp>

#include "tests/cuda/against_cpu.hpp"
#include "tests/cuda/emulator/emulator.hpp"
#include "tests/cuda/models.hpp"
#include "tests/support/close.hpp"

using namespace weft;
using namespace weft::test;

namespace {

using emulator::counts_of;

// Of a training step after the first few, from moving the batch to the device onwards.
template <class Model>
emulator::Counts counts_of_step(std::int64_t longest) {
  const Device gpu = cuda_device();
  Model model;
  model.to(gpu);
  optim::AdamW optimizer(model.parameters());
  const PackedSequence batch(randint(words, {longest + 5}), {2, longest, 3});
  const Tensor targets = randint(tags, {longest + 5});
  emulator::Counts counts;
  for (int step = 0; step < 5; ++step) {
    counts = counts_of(
        [&] { train_step(model, optimizer, batch.with_data(to(batch.data(), gpu)), to(targets, gpu)); });
    gpu.synchronize();
  }
  return counts;
}

// Of an op on a packed batch and its backward pass, once they have run before.
emulator::Counts counts_of_op(std::int64_t longest, const std::function<Tensor(const PackedSequence&)>& op) {
  const Device gpu = cuda_device();
  const PackedSequence x(randn({longest + 5, 4}, {.device = gpu, .requires_grad = true}), {2, longest, 3});
  emulator::Counts counts;
  for (int step = 0; step < 3; ++step) {
    counts = counts_of([&] { sum(op(x)).backward(); });
    gpu.synchronize();
  }
  return counts;
}

}  // namespace

TEST_CASE("an LSTM's training step has few launches at any length, and never waits") {
  const emulator::Counts shorter = counts_of_step<LstmTagger>(10);
  CHECK(counts_of_step<LstmTagger>(70).calls() == shorter.calls());
  CHECK(shorter.calls() <= 57);
  CHECK(shorter.waits == 0);
  CHECK(shorter.allocations == 0);
}

TEST_CASE("where a cooperative launch is refused, a time step is one product and one kernel") {
  const NoGrad no_grad;
  nn::GRU layer(3, 5);
  const Tensor x = randn({6, 9, 3});
  const Tensor expected = layer(x).output;
  layer.to(cuda_device());
  const Tensor input = to(x, cuda_device());
  CHECK(counts_of([&] { layer(input); }).calls() == 2);

  const Tensor many = to(randn({6, 90, 3}), cuda_device());
  emulator::limit_cooperation(1);
  const emulator::Counts counts = counts_of([&] { layer(many); });
  emulator::limit_cooperation(0);
  CHECK(counts.products == 1 + 6);
  CHECK(counts.kernels == 2 + 6);
  CHECK(distance(layer(input).output, expected) < 1e-5);
}

TEST_CASE("a batch's tables are uploaded once, for all layers and passes") {
  const Device gpu = cuda_device();
  const PackedSequence batch(randint(words, {50}, {.device = gpu}), {37, 2, 11});
  const auto uploads_of = [&](auto model) {
    model.to(gpu);
    return counts_of([&] { sum(model(batch)).backward(); }).uploads;
  };
  CHECK(uploads_of(LstmTagger{}) == 1);
  CHECK(uploads_of(LstmTagger{}) == 0);
  CHECK(uploads_of(TransformerTagger{}) == 1);
  CHECK(uploads_of(TransformerTagger{}) == 0);
}

TEST_CASE("a transformer's training step has few launches at any length, and never waits") {
  const emulator::Counts shorter = counts_of_step<TransformerTagger>(10);
  const emulator::Counts longer = counts_of_step<TransformerTagger>(70);
  CHECK(longer.kernels == shorter.kernels);
  CHECK(shorter.kernels <= 68);
  CHECK(shorter.products <= 27);
  CHECK(shorter.uploads <= 8);
  CHECK(shorter.waits == 0);
  CHECK(shorter.allocations == 0);
}

TEST_CASE("scans and topk upload nothing for a layout that they know, and never wait") {
  const emulator::Counts counts = counts_of_op(9, [](const PackedSequence& x) {
    const Tensor all = scanned(x, false) + scanned(x, true) + linear_scan(sigmoid(x.data()), x).data();
    return topk(all, 2).values;
  });
  CHECK(counts.uploads == 0);
  CHECK(counts.waits == 0);
  CHECK(counts.allocations == 0);
}

TEST_CASE("a convolution has as many calls at any length, and never waits") {
  const Tensor filters = randn({5, 4, 2}, {.device = cuda_device(), .requires_grad = true});
  const auto convolve = [&](const PackedSequence& x) { return conv1d(x, filters).data(); };
  const emulator::Counts shorter = counts_of_op(4, convolve);
  CHECK(counts_of_op(40, convolve).calls() == shorter.calls());
  CHECK(shorter.waits == 0);
  CHECK(shorter.allocations == 0);
}

TEST_CASE("CTC and the CRF have as many calls at any length, and wait only to check their targets") {
  const TensorOptions integers{.dtype = DType::int64, .device = cuda_device()};
  const Tensor moves = randn({4, 4}, {.device = cuda_device()});
  const PackedSequence spelled(ones({3}, integers), {1, 1, 1});
  const auto losses = [&](const PackedSequence& x) {
    const PackedSequence path = x.with_data(ones({x.layout().tokens()}, integers));
    return ctc_loss(x, spelled) - crf_log_likelihood(x, path, {sum(moves, 0), sum(moves, 1), moves});
  };
  const emulator::Counts shorter = counts_of_op(4, losses);
  CHECK(counts_of_op(40, losses).calls() == shorter.calls());
  CHECK(shorter.waits == 2 * counts_of([&] { spelled.data().to_vector<std::int64_t>(); }).waits);
  CHECK(shorter.allocations == 0);
}

TEST_CASE("decoding with a cache never waits") {
  nn::TransformerEncoder model(8, 2, {.num_layers = 2, .dim_feedforward = 12, .rotary = true});
  model.to(cuda_device());
  model.eval();
  const NoGrad no_grad;
  nn::KVCache cache;
  const Tensor token = randn({1, 2, 8}, {.device = cuda_device()});
  const auto decode = [&] {
    for (int step = 0; step < 9; ++step) model(token, {.is_causal = true, .cache = &cache});
  };
  CHECK(counts_of(decode).waits == 0);
}

TEST_CASE("an optimizer's step is one launch") {
  TransformerTagger model;
  model.to(cuda_device());
  for (const Tensor& parameter : model.parameters()) parameter.set_grad(ones_like(parameter));
  optim::Adam optimizer(model.parameters());
  optimizer.step();
  CHECK(counts_of([&] { optimizer.step(); }).kernels == 1);
}

TEST_CASE("attention needs memory linear in the length") {
  const Device gpu = cuda_device();
  const auto memory_for = [&](std::int64_t length) {
    gpu.empty_cache();
    const std::size_t before = emulator::memory_in_use();
    nn::MultiheadAttention attend(16, 1, {.dropout = 0.1});
    attend.to(gpu);
    const Tensor x = randn({length, 16}, {.device = gpu});
    sum(attend(x, x, x).output).backward();
    return emulator::memory_in_use() - before;
  };
  CHECK(memory_for(256) <= 2 * memory_for(128));
  CHECK(memory_for(1024) <= 2 * memory_for(512));  // in chunks
}

TEST_CASE("an upload does not wait, and the host may reuse its buffer at once") {
  const Device gpu = cuda_device();
  std::vector<float> buffer(3);
  Tensors uploaded;
  const emulator::Counts counts = counts_of([&] {
    for (const float value : {1.0F, 2.0F}) {
      buffer.assign(3, value);
      uploaded.push_back(from_vector(buffer, {3}, {.device = gpu}));
    }
  });
  CHECK(counts.waits == 0);
  CHECK(uploaded[0].to_vector<float>() == std::vector<float>(3, 1));
  CHECK(uploaded[1].to_vector<float>() == std::vector<float>(3, 2));
}

TEST_CASE("an upload too large to be pinned arrives") {
  const Tensor values = arange(9'000'000);
  const bool same = to(values, cuda_device()).to_vector<std::int64_t>() == values.to_vector<std::int64_t>();
  CHECK(same);
}

TEST_CASE("emptying the cache gives the memory back") {
  const Device gpu = cuda_device();
  gpu.empty_cache();
  const std::size_t before = emulator::memory_in_use();
  (void)zeros({1000}, {.device = gpu});
  gpu.synchronize();
  CHECK(emulator::memory_in_use() > before);
  gpu.empty_cache();
  CHECK(emulator::memory_in_use() == before);
}

TEST_CASE("TF32 is used only on request, and only for float32") {
  const Tensor x = ones({2, 2}, {.device = cuda_device()});
  const auto multiply = [&] {
    (void)matmul(x, x);
    (void)matmul(to(x, DType::float64), to(x, DType::float64));
  };
  CHECK(counts_of(multiply).tf32_products == 0);

  for (const Precision precision : {Precision::high, Precision::medium}) {
    set_float32_matmul_precision(precision);
    CHECK(counts_of(multiply).tf32_products == 1);
    CHECK(counts_of([&] { (void)linear(x, x, sum(x, 0)); }).tf32_products == 1);
  }
  set_float32_matmul_precision(Precision::highest);
}

TEST_CASE("two GPUs work in turn, and do not mix") {
  const Tensor first = full({2, 2}, 2.0, {.device = cuda_device(0)});
  const Tensor second = to(first, cuda_device(1));
  const Tensor square = matmul(first, first);
  CHECK(sum(matmul(second, second + 1)).item<float>() == 48);
  CHECK(sum(square).item<float>() == 32);
  CHECK_THROWS_WITH(first + second, mentions("cuda:0") && mentions("cuda:1"));
}

TEST_CASE("a machine without a driver, or without a device, says so") {
  emulator::set_driver_status(cudaErrorInsufficientDriver);
  CHECK(cuda_device_count() == 0);
  CHECK_THROWS_WITH(cuda_device(), mentions("no driver"));
  emulator::set_driver_status(cudaErrorNoDevice);
  CHECK(cuda_device_count() == 0);
  CHECK_THROWS_WITH(cuda_device(), mentions("no device"));
  emulator::set_driver_status(cudaSuccess);
}

TEST_CASE("a GPU that the kernels were not built for is refused with the option to use") {
  emulator::set_architecture(75);
  CHECK_THROWS_WITH(cuda_device(), mentions("-Dgpu_architectures=75"));
  for (const int architecture : {80, 86, 120, 90}) {
    emulator::set_architecture(architecture);
    CHECK_NOTHROW(cuda_device());
  }
}

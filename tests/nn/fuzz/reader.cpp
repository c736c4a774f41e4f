// libFuzzer's target: whatever a file holds, reading it gives a result or a weft::Error.
#include <weft/nn/serialization.hpp>

#include "tests/nn/checkpoint_model.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

namespace {

void read_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  static const std::filesystem::path path = "/proc/self/fd/" + std::to_string(file);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();

  try {
    for (const auto& [name, x] : weft::load_tensors(path)) x.to_vector<double>();
    weft::test::CheckpointModel model;
    weft::optim::AdamW optimizer(model.parameters());
    weft::nn::load_checkpoint(path, model, optimizer);
    for (const weft::Tensor& parameter : model.parameters()) parameter.set_grad(weft::ones_like(parameter));
    optimizer.step();
  } catch (const weft::Error& error) {
    if (*error.what() == '\0') std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  read_file(bytes);

  // A mutation that resizes the header seldom mends its length too, so try again with it mended.
  if (const std::size_t end = bytes.find("}}", 8); end != std::string::npos) {
    const std::uint64_t length = std::min(bytes.find_first_not_of(' ', end + 2), size) - 8;
    read_file(bytes.replace(0, 8, reinterpret_cast<const char*>(&length), 8));
  }
  return 0;
}

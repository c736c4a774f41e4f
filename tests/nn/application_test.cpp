// Weft inside an application: weights in memory, the application's own types, and whatever system it is on.
#ifdef __MINGW32__
#include <bits/stdc++.h>  // first, as it cannot bear the macros below
#include <windows.h>
// MinGW's standard library turns these two off, and others do not.
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#endif

#include <weft/weft.hpp>

#undef min
#undef max

#include "tests/nn/checkpoint_model.hpp"
#include "tests/nn/files.hpp"

using namespace weft;
using namespace weft::test;

namespace {

struct Owner : nn::Module {
  std::array<nn::Linear, 2> pair{nn::Linear{2, 2}, nn::Linear{2, 2}};
  std::unique_ptr<nn::Module> head = std::make_unique<nn::Linear>(2, 1);
  std::unique_ptr<nn::GRU> absent;
  std::vector<std::unique_ptr<nn::Linear>> grown;

  void members(nn::Members& visit) override {
    visit("pair", pair);
    visit("head", head);
    visit("absent", absent);
    visit("grown", grown);
  }
};

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

TEST_CASE("serialize gives the bytes of save, and deserialize reads them at any alignment") {
  const Folder folder;
  const nn::GRU model{4, 8};
  nn::save(folder / "file", model, {{"note", "hello"}});
  std::vector<std::byte> bytes = nn::serialize(model, {{"note", "hello"}});
  CHECK((text_of(bytes) == bytes_of(folder / "file")));

  nn::GRU copy{4, 8};
  bytes.insert(bytes.begin(), std::byte{});
  nn::deserialize(std::span(bytes).subspan(1), copy);
  std::ranges::fill(bytes, std::byte{});
  CHECK((nn::serialize(copy) == nn::serialize(model)));
}

TEST_CASE("weights in memory get the checks of a file") {
  const std::vector<std::byte> bytes = nn::serialize(CheckpointModel());
  CheckpointModel model;
  const std::vector<std::byte> before = nn::serialize(model);
  for (std::size_t size = 0; size < bytes.size(); size += 7) {
    CHECK_THROWS_WITH(nn::deserialize(std::span(bytes).first(size), model),
                      mentions("nn::deserialize") && mentions("cut off"));
  }
  CHECK_THROWS_WITH(nn::deserialize(std::as_bytes(std::span("<!DOCTYPE html>").first(15)), model),
                    mentions("HTML"));
  CHECK((nn::serialize(model) == before));

  nn::Linear other{2, 3};
  CHECK_THROWS_WITH(nn::deserialize(bytes, other), mentions("missing"));
  const auto rename = [](const std::string& key) { return key.starts_with("head.") ? key.substr(5) : ""; };
  CHECK(nn::deserialize(bytes, other, {.rename = rename}).missing_keys.empty());
  nn::init::constant_(other.bias, NAN);
  CHECK_THROWS_WITH(nn::serialize(other), mentions("NaN"));
}

TEST_CASE("members may be in an array or behind a unique_ptr") {
  Owner owner;
  owner.grown.push_back(std::make_unique<nn::Linear>(1, 1, nn::LinearOptions{.bias = false}));
  std::vector<std::string> names;
  for (const auto& [name, parameter] : owner.named_parameters()) names.push_back(name);
  CHECK(names == std::vector<std::string>{"pair.0.weight", "pair.0.bias", "pair.1.weight", "pair.1.bias",
                                          "head.weight", "head.bias", "grown.0.weight"});
  owner.eval();
  CHECK_FALSE(owner.head->is_training());
}

TEST_CASE("a size may be a size_t, and an element any integer") {
  std::vector<float> samples(6);
  const std::size_t size = samples.size();
  const nn::Embedding embed{size, size};
  const nn::LSTM rnn{size, size};
  const nn::Linear head{size, size / 2};
  CHECK(head(rnn(embed(zeros({size, 1}, {.dtype = DType::int64}))).output).shape() == Shape{size, 1, 3});
  CHECK(from_vector(samples, {size / 2, 2}).shape() == Shape{3, 2});
  CHECK(tensor(5L).item<long>() + tensor(5LL).item<long long>() == 10);
}

TEST_CASE("a file may have any name in Unicode") {
  const Folder folder;
  const fs::path path = folder / "" / u8"модель 模型 🧵.safetensors";
  save_tensors(path, {{"x", zeros({2})}});
  save_tensors(path, {{"x", ones({2})}});
  CHECK(equal(load_tensor(path, "x"), ones({2})));
  CHECK(fs::directory_iterator(folder / "")->path().filename() == path.filename());
  CHECK(folder.file_count() == 1);
  CHECK_THROWS_WITH(load_tensors(fs::path(path) += "2"), mentions("модель 模型 🧵.safetensors2"));

  fs::permissions(path, fs::perms::owner_read);
  CHECK_THROWS_WITH(save_tensors(path, {}), mentions("read-only"));
  fs::permissions(path, fs::perms::owner_all);
}

TEST_CASE("a weight that is made under SkipInit holds no old data") {
  constexpr std::int64_t side = 512;
  (void)ones({side, side});  // leaves its block in the cache
  const nn::SkipInit skip;
  const nn::Linear layer{side, side};
  // Two writes to the first half count as filling the whole.
  const NoGrad no_grad;
  for (int write = 0; write < 2; ++write) fill_(slice(layer.weight, 0, 0, side / 2), 0);
  CHECK(sum(layer.weight).item<float>() == 0);
}

TEST_CASE("a 32-bit program refuses sizes that would wrap around") {
  if (skips_without(ability::small_sizes)) return;
  CHECK_THROWS_WITH(zeros({(1 << 30) + 16}), mentions("32-bit"));
  CHECK_THROWS_WITH(zeros({1 << 29}, {.dtype = DType::float64}), mentions("32-bit"));
  CHECK_THROWS_WITH(expand(ones({1}), {(std::int64_t{1} << 32) + 1}), mentions("2^31"));
  CHECK_THROWS_WITH(zeros({(1 << 29) - 1}), mentions("out of memory"));
  CHECK(sum(ones({1 << 20})).item<int>() == 1 << 20);
}

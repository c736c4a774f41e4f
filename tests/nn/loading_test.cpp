// Filling a model from a file: ties, shards, transforms, and what a refusal leaves.
#include <weft/weft.hpp>

#include "tests/nn/checkpoint_model.hpp"
#include "tests/nn/files.hpp"

using namespace weft;
using namespace weft::test;

namespace {

CheckpointModel blank_model() {
  const nn::SkipInit skip;
  return {};
}

bool holds(const nn::Module& model, const TensorMap& state) {
  return std::ranges::all_of(model.state_dict(), [&](const auto& entry) {
    return distance(entry.second, state.at(entry.first)) == 0;
  });
}

// For a blank model, that is to have no values.
bool is_as_before(const nn::Module& model, bool is_blank, const TensorMap& before) {
  if (!is_blank) return holds(model, before);
  for (const Tensor& parameter : model.parameters())
    CHECK_THROWS_WITH(parameter + 0, mentions("never filled"));
  return true;
}

void write_file(const fs::path& path, const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  std::ofstream(path, std::ios::binary)
      << std::string(reinterpret_cast<const char*>(&length), 8) << header << data;
}

}  // namespace

TEST_CASE("a blank model is loaded where it lies, in any dtype") {
  const Folder folder;
  const CheckpointModel source;
  nn::save(folder / "file", source);
  CheckpointModel model = blank_model();
  model.to(GENERATE(DType::float32, DType::float64));
  const Tensor view = model.head.weight.detach();
  nn::load(folder / "file", model);
  CHECK(holds(model, source.state_dict()));
  CHECK(distance(view, source.embed.weight) == 0);
}

TEST_CASE("a refused load leaves a graph that saved a weight of zeros fit to run") {
  const Folder folder;
  nn::Linear layer{2, 2};
  nn::init::constant_(layer.bias, 0);
  const Tensor loss = sum(layer.bias * layer.bias);
  save_tensors(folder / "file", {{"bias", ones({2})}, {"weight", ones({3, 3})}});
  const nn::LoadOptions options{.transform = [](const std::string&, const Tensor& x) { return x; }};
  CHECK_THROWS_WITH(nn::load(folder / "file", layer, options), mentions("misshapen"));
  loss.backward();
  CHECK(equal(layer.bias.grad(), zeros({2})));
}

TEST_CASE("different values under the names of a tie are refused") {
  const Folder folder;
  const bool is_blank = GENERATE(true, false);
  CheckpointModel model = is_blank ? blank_model() : CheckpointModel();
  const TensorMap before = model.state_dict();
  TensorMap stored = CheckpointModel().state_dict();
  stored["head.weight"] = stored["embed.weight"] + 1;
  save_tensors(folder / "file", stored);
  CHECK_THROWS_WITH(nn::load(folder / "file", model), mentions("'embed.weight' and 'head.weight'"));
  CHECK_THROWS_WITH(model.load_state_dict(stored), mentions("'embed.weight' and 'head.weight'"));
  CHECK(is_as_before(model, is_blank, before));

  stored["head.weight"] = stored["embed.weight"] = full({3, 2}, NAN);
  save_tensors(folder / "file", stored);
  nn::load(folder / "file", model);
  CHECK(holds(model, stored));
}

TEST_CASE("a file that is cut off in the middle of a load changes nothing") {
  const Folder folder;
  const bool is_blank = GENERATE(true, false);
  CheckpointModel model = is_blank ? blank_model() : CheckpointModel();
  const TensorMap before = model.state_dict();
  nn::save(folder / "file", CheckpointModel());
  const auto size = fs::file_size(folder / "file");
  auto cutting = [&](const std::string& key) {
    fs::resize_file(folder / "file", size - 1);
    return key;
  };
  CHECK_THROWS_WITH(nn::load(folder / "file", model, {.rename = cutting}), mentions("cut off"));
  CHECK(is_as_before(model, is_blank, before));
}

TEST_CASE("a transform changes tensors on their way in") {
  const Folder folder;
  const TensorMap stored{{"w", randn({2, 3})}, {"bias", randn({3})}};
  save_tensors(folder / "file", stored);
  nn::Linear layer{2, 3};
  if (GENERATE(true, false)) layer.load_state_dict({{"weight", zeros({3, 2})}, {"bias", zeros({3})}});
  const TensorMap before = layer.state_dict();
  nn::LoadOptions options{.rename = [](const std::string& key) { return key == "w" ? "weight" : key; },
                          .transform = [](const std::string&, const Tensor& x) { return x; }};
  CHECK_THROWS_WITH(nn::load(folder / "file", layer, options),
                    mentions("weight (expected [3, 2], but got [2, 3])"));
  CHECK(holds(layer, before));

  options.transform = [](const std::string& name, const Tensor& x) {
    return name == "weight" ? transpose(x, 0, 1) : x;
  };
  nn::load(folder / "file", layer, options);
  CHECK(holds(layer, {{"weight", transpose(stored.at("w"), 0, 1)}, {"bias", stored.at("bias")}}));
}

TEST_CASE("a tensor that Weft cannot hold is refused only on request") {
  const Folder folder;
  const std::string odd = GENERATE(R"("dtype":"F8_E4M3","shape":[8])", R"("dtype":"U64","shape":[])",
                                   R"("dtype":"U8","shape":[1,1,1,1,1,1,1,1,8])");
  write_file(
      folder / "file",
      R"({"__metadata__":{"a":"b"},"weight":{"dtype":"U8","shape":[1,1],"data_offsets":[0,1]},"odd":{)" +
          odd + R"(,"data_offsets":[1,9]}})",
      "\7eight...");
  CHECK(load_metadata(folder / "file").at("a") == "b");
  CHECK(load_tensor(folder / "file", "weight").item<int>() == 7);
  nn::Linear layer{1, 1, {.bias = false}};
  CHECK(nn::load(folder / "file", layer, {.strict = false}).unexpected_keys ==
        std::vector<std::string>{"odd"});
  CHECK(layer.weight.item<float>() == 7);
  CHECK_THROWS_WITH(load_tensor(folder / "file", "odd"), mentions("'odd' has"));
  CHECK_THROWS_WITH(load_tensors(folder / "file"), mentions("'odd' has"));
  CHECK_THROWS_WITH(load_tensor(folder / "file", "other"), mentions("'other'") && mentions("missing"));
}

TEST_CASE("unknown fields of a tensor are ignored") {
  const Folder folder;
  auto load_with = [&](const std::string& value) {
    write_file(folder / "file",
               R"({"x":{"dtype":"U8","note":)" + value + R"(,"shape":[],"data_offsets":[0,1]}})", "\7");
    return load_tensor(folder / "file", "x").item<int>();
  };
  for (const char* value :
       {"1", "-1.5", "null", "true", R"("text")", "[]", R"({"dtype":[{"shape":[-1]},2]})"}) {
    CHECK(load_with(value) == 7);
  }
  CHECK_THROWS_WITH(load_with(std::string(100'000, '[')), mentions("deeply nested"));
}

TEST_CASE("an index loads its shards, from its own folder only") {
  const Folder folder;
  const nn::Linear source{2, 2};
  fs::create_directory(folder / "model");
  save_tensors(folder / "model/1.safetensors", {{"weight", source.weight}}, {{"format", "pt"}});
  save_tensors(folder / "blob", {{"bias", source.bias}});
  if (ability::symbolic_links.is_present) {
    fs::create_symlink("../blob", folder / "model/2.safetensors");  // as in a download cache
  } else {
    fs::copy_file(folder / "blob", folder / "model/2.safetensors");
  }
  auto index_with = [&](const std::string& shard) {
    const fs::path path = folder / "model/model.safetensors.index.json";
    std::ofstream(path, std::ios::binary)
        << "\xEF\xBB\xBF{\r\n"
        << R"("metadata": {"total_size": 24},)"
        << R"("weight_map": {"weight": "1.safetensors", "bias": ")" << shard << "\"}}";
    return path;
  };
  nn::Linear layer{2, 2};
  nn::load(index_with("2.safetensors"), layer);
  CHECK(holds(layer, source.state_dict()));
  CHECK(load_tensors(index_with("2.safetensors")).size() == 2);
  CHECK(load_metadata(index_with("2.safetensors")) == Metadata{{"format", "pt"}});

  CHECK_THROWS_WITH(load_tensors(index_with("../blob")), mentions("index's folder"));
  CHECK_THROWS_WITH(load_tensors(index_with((folder / "blob").generic_string())), mentions("index's folder"));
  CHECK_THROWS_WITH(load_tensors(index_with("3.safetensors")), mentions("cannot open") && mentions("3.safe"));
  CHECK_THROWS_WITH(load_tensors(index_with("1.safetensors")), mentions("'bias' in '1.safetensors'"));
  CHECK_THROWS_WITH(load_tensors(index_with("model.safetensors.index.json")), mentions("JSON"));
}

TEST_CASE("files of other formats are named") {
  using namespace std::string_literals;
  const Folder folder;
  const std::vector<std::pair<std::string, std::string>> kinds{
      {"\x93NUMPY\1\0v\0{'descr': '<f4'}"s, ".npy"},
      {"PK\3\4\x14\0\0\0\0\0\0\0weight.npy"s, ".npz"},
      {"GGUF\3\0\0\0\1\0\0\0"s, "GGUF"},
      {"\x08\x07\x12\x07pytorch\x1A\x03"s, "ONNX"},
      {"\x89HDF\r\n\x1A\n\0\0"s, "HDF5"},
      {"<!DOCTYPE html>", "HTML"},
      {R"({"hidden_size": 576})", "JSON"},
      {R"({"weight_map": {"a": "cut)", "JSON"},
      {"{}", "JSON"}};
  for (const auto& [bytes, kind] : kinds) {
    std::ofstream(folder / "file", std::ios::binary) << bytes;
    CHECK_THROWS_WITH(load_tensors(folder / "file"), mentions(kind));
  }
}

TEST_CASE("a save follows links to a new file, and spares a read-only one") {
  if (skips_without(ability::symbolic_links)) return;
  const Folder folder;
  fs::create_symlink("second", folder / "first");
  fs::create_symlink("file", folder / "second");
  save_tensors(folder / "first", {{"x", ones({1})}});
  CHECK((fs::is_symlink(folder / "first") && fs::is_symlink(folder / "second")));

  fs::permissions(folder / "file", fs::perms::owner_read);
  CHECK_THROWS_WITH(save_tensors(folder / "first", {}), mentions("read-only"));
  CHECK(load_tensors(folder / "file").contains("x"));

  fs::create_symlink("loop", folder / "loop");
  CHECK_THROWS_WITH(save_tensors(folder / "loop", {}), mentions("cannot write"));
  CHECK(folder.file_count() == 4);
}

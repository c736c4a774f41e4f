#include <weft/creation.hpp>
#include <weft/safetensors.hpp>
#include <weft/views.hpp>

#include "tests/nn/files.hpp"

using namespace weft;
using namespace weft::test;

namespace {

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return raw<std::uint64_t>({header.size()}) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  std::uint64_t begin, std::uint64_t end) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[)" +
         std::to_string(begin) + "," + std::to_string(end) + "]}";
}

TensorMap load_bytes(const std::string& bytes) {
  const Folder folder;
  std::ofstream(folder / "file", std::ios::binary) << bytes;
  return load_tensors(folder / "file");
}

TensorMap load_entries(const std::string& entries, std::size_t data_bytes) {
  return load_bytes(file_of("{" + entries + "}", std::string(data_bytes, '\0')));
}

template <class T>
Tensor load_as(const std::string& dtype, const std::vector<T>& values) {
  const std::string shape = "[" + std::to_string(values.size()) + "]";
  const std::string data = raw(values);
  return load_bytes(file_of("{" + entry("x", dtype, shape, 0, data.size()) + "}", data)).at("x");
}

}  // namespace

TEST_CASE("tensors round-trip by logical value") {
  const Folder folder;
  const Tensor matrix = randn({3, 5});
  const TensorMap tensors{{"matrix", matrix},
                          {"tied", matrix},
                          {"strided", slice(transpose(matrix, 0, 1), 0, 1, 5, 2)},
                          {"broadcast", expand(tensor({1, INT32_MIN}), {3, 2})},
                          {"empty", zeros({2, 0, 3})},
                          {"0-d", tensor(0.1, {.dtype = DType::float64, .requires_grad = true})},
                          {"flags", tensor({true, false, true})},
                          {"special", tensor({NAN, INFINITY, -INFINITY})},
                          {"larger than a chunk", arange(200'001)},
                          {"\"quoted\"\n\\ é", ones({1})},
                          {"", ones({1})}};
  const Metadata metadata{{"note", std::string("two\nlines, a \0 and é", 21)}, {"", ""}};
  save_tensors(folder / "a", tensors, metadata);

  const TensorMap loaded = load_tensors(folder / "a");
  REQUIRE(loaded.size() == tensors.size());
  for (const auto& [name, x] : tensors) {
    CAPTURE(name);
    CHECK(loaded.at(name).dtype() == x.dtype());
    CHECK(distance(loaded.at(name), x) == 0);
  }
  CHECK(load_metadata(folder / "a") == metadata);

  save_tensors(folder / "b", loaded, metadata);
  CHECK((bytes_of(folder / "a") == bytes_of(folder / "b")));
  save_tensors(folder / "b", {});
  CHECK(load_tensors(folder / "b").empty());
  CHECK(folder.file_count() == 2);
}

TEST_CASE("a saved file has the format's bytes, widest elements first") {
  const Folder folder;
  save_tensors(folder / "file", {{"a", tensor({true})}, {"b", tensor({7})}});
  const std::string header =
      "{" + entry("a", "BOOL", "[1]", 8, 9) + "," + entry("b", "I64", "[1]", 0, 8) + "}";
  REQUIRE(header.size() % 8 == 4);
  CHECK(bytes_of(folder / "file") == file_of(header + "    ", raw<std::int64_t>({7}) + "\1"));
}

TEST_CASE("narrow dtypes widen, and others are refused by name") {
  const Tensor halves =
      load_as<std::uint16_t>("F16", {0x3C00, 0xC100, 0x7BFF, 0x0001, 0xFC00, 0x7E00, 0x8000});
  CHECK(halves.dtype() == DType::float32);
  CHECK(distance(halves, tensor({1.0, -2.5, 65504.0, 0x1p-24, -INFINITY, NAN, 0.0})) == 0);
  CHECK(std::signbit(halves.to_vector<float>().back()));
  CHECK(distance(load_as<std::uint16_t>("BF16", {0x3F80, 0xC020, 0x7F80}), tensor({1.0, -2.5, INFINITY})) ==
        0);
  CHECK(load_as<std::int8_t>("I8", {-128}).item<std::int64_t>() == -128);
  CHECK(load_as<std::int16_t>("I16", {-300}).item<std::int64_t>() == -300);
  CHECK(load_as<std::uint8_t>("U8", {255}).item<std::int64_t>() == 255);
  CHECK(load_as<std::uint16_t>("U16", {65535}).item<std::int64_t>() == 65535);
  CHECK(load_as<std::uint32_t>("U32", {UINT32_MAX}).item<std::int64_t>() == UINT32_MAX);
  CHECK(distance(load_as<std::uint8_t>("BOOL", {0, 1, 7}), tensor({0, 1, 1})) == 0);

  const Tensor several_chunks = arange(-5, 300'000);
  const Tensor widened = load_as("I32", several_chunks.to_vector<std::int32_t>());
  CHECK(widened.dtype() == DType::int64);
  CHECK(distance(widened, several_chunks) == 0);

  for (const char* dtype : {"U64", "F8_E4M3", "C64", "f32"}) {
    CHECK_THROWS_WITH(load_as<std::uint64_t>(dtype, {1}), mentions(std::string("'x' has dtype ") + dtype));
  }
}

TEST_CASE("unaligned data and spaces around the header load") {
  const std::string header = " \n{" + entry("b", "F64", "[]", 1, 9) + "," + entry("a", "U8", "[1]", 0, 1) +
                             "," + entry("none", "F32", "[0]", 1, 1) + R"(,"__metadata__":null}  )";
  const TensorMap loaded = load_bytes(file_of(header, "\3" + raw<double>({0.1})));
  CHECK(loaded.at("a").item<int>() == 3);
  CHECK(loaded.at("b").item<double>() == 0.1);
  CHECK(loaded.at("none").shape() == Shape{0});
}

TEST_CASE("malformed headers are refused") {
  CHECK_THROWS_WITH(load_bytes(raw<std::uint64_t>({100'000'001}) + "{}"), mentions("at most 100 MB"));
  CHECK_THROWS_WITH(load_bytes(raw<std::uint64_t>({UINT64_MAX}) + "{}"), mentions("at most 100 MB"));
  CHECK_THROWS_WITH(load_bytes(file_of(std::string(1'000'000, '['))), mentions("expected a JSON object"));
  CHECK_THROWS_WITH(load_entries(R"("x":{"shape":)" + std::string(1'000'000, '['), 0), mentions("an array"));
  CHECK_THROWS_WITH(load_entries(R"("__metadata__":{"a":{"b":{}}})", 0), mentions("an object"));
  CHECK_THROWS_WITH(load_entries(R"("__metadata__":{"a":1})", 0), mentions("a number"));
  CHECK_THROWS_WITH(load_entries(R"("x":{"dtype":"F32"})", 0), mentions("missing"));
  CHECK_THROWS_WITH(load_bytes(file_of("{} x")), mentions("expected JSON"));
  CHECK_THROWS_WITH(load_bytes(file_of(std::string("{}\0x", 4))), mentions("zero byte"));
  CHECK_THROWS_WITH(load_entries(entry("\xFF", "U8", "[]", 0, 1), 1), mentions("expected JSON"));

  const std::string x = entry("x", "F32", "[1]", 0, 4);
  const std::string x_twice = x + "," + x;
  for (const std::string& twice : {x_twice, std::string(R"("x":{"dtype":"F32","dtype":"F32"})"),
                                   std::string(R"("__metadata__":{"a":"","a":""})"),
                                   std::string(R"("__metadata__":{},"__metadata__":{})")}) {
    CHECK_THROWS_WITH(load_entries(twice, 4), mentions("duplicate"));
  }
}

TEST_CASE("tensors must tile the data exactly") {
  const std::string x = entry("x", "F32", "[1]", 0, 4);
  CHECK_THROWS_WITH(load_entries(x + "," + entry("y", "F32", "[1]", 8, 12), 12), mentions("a gap"));
  CHECK_THROWS_WITH(load_entries(x, 5), mentions("a gap"));
  CHECK_THROWS_WITH(load_entries(x + "," + entry("y", "F32", "[1]", 2, 6), 6), mentions("an overlap"));
  CHECK_THROWS_WITH(load_entries(entry("x", "F32", "[2]", 0, 4), 4), mentions("expected 8 bytes for 'x'"));
  CHECK_THROWS_WITH(load_entries(entry("x", "F32", "[1]", 4, 0), 4), mentions("a begin and an end"));
  CHECK_THROWS_WITH(load_entries(entry("x", "F32", "[-1]", 0, 4), 4), mentions("negative"));
  CHECK_THROWS_WITH(load_entries(entry("x", "F32", "[1.0]", 0, 4), 4), mentions("real"));
  CHECK_THROWS_WITH(load_entries(entry("x", "F32", "[1,1,1,1,1,1,1,1,1]", 0, 4), 4), mentions("at most 8"));
  CHECK_THROWS_WITH(load_entries(entry("x", "U8", "[4294967296,4294967296]", 0, 0), 0),
                    mentions("overflows"));

  const std::string whole = file_of("{" + x + "}", "data");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK_THROWS_WITH(load_bytes(whole.substr(0, size)), mentions("cut off"));
  }
}

TEST_CASE("a tensor that no machine could allocate is refused first") {
  if (skips_without(ability::large_sizes)) return;
  CHECK_THROWS_WITH(load_entries(entry("x", "U8", "[1125899906842624]", 0, 1ULL << 50U), 4),
                    mentions("cut off"));
}

TEST_CASE("files that are not weights are named for what they are") {
  CHECK_THROWS_WITH(load_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
                    mentions("Git LFS pointer") && mentions("git lfs pull"));
  CHECK_THROWS_WITH(load_bytes(std::string("PK\3\4\0\0\x08\x08\0\0archive/data.pkl", 26)),
                    mentions("torch.save") && mentions("save_file"));

  const Folder folder;
  CHECK_THROWS_WITH(load_tensors(folder / "absent"),
                    mentions("load_tensors: cannot open") && mentions("absent"));
  CHECK_THROWS_WITH(load_tensors(folder / "."), mentions("regular file"));
}

TEST_CASE("a refused save leaves the folder as it was") {
  const Folder folder;
  const Tensor x = ones({1});
  CHECK_THROWS_WITH(save_tensors(folder / "file", {{"x", Tensor()}}), mentions("undefined"));
  CHECK_THROWS_WITH(save_tensors(folder / "file", {{"__metadata__", x}}), mentions("reserved"));
  CHECK_THROWS_WITH(save_tensors(folder / "file", {{"x", x}}, {{"note", "\xFF"}}), mentions("UTF-8"));
  CHECK_THROWS_WITH(save_tensors(folder / "absent/file", {{"x", x}}), mentions("cannot write"));
  CHECK_THROWS_WITH(save_tensors("", {{"x", x}}), mentions("name of a file"));
  CHECK(folder.file_count() == 0);
}

#include "nn/src/files/input.hpp"

#include "engine/src/system/atomic_file.hpp"
#include "engine/src/tensor/op.hpp"
#include "nn/src/files/safetensors_header.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>

namespace weft::detail {

InputFile::InputFile(const std::filesystem::path& path) : name_(utf8_of(path)) {
  // Asked first, as opening a pipe would wait for a writer.
  std::error_code error;
  const bool is_regular = std::filesystem::is_regular_file(path, error);
  if (error) refuse("cannot open '{}': {}", name_, error.message());
  check(is_regular, "expected a regular file, but '{}' is not one", name_);
  file_.open(path, std::ios::binary | std::ios::ate);
  if (!file_) refuse("cannot open '{}': {}", name_, std::generic_category().message(errno));
  size_ = file_.tellg();
}

InputFile::InputFile(std::span<const std::byte> memory)
    : name_("<memory>"), size_(memory.size()), memory_(memory) {}

void InputFile::read(std::uint64_t offset, void* destination, std::size_t bytes) const {
  check(offset <= size_ && bytes <= size_ - offset, "'{}' is cut off at {} bytes", name_, size_);
  if (!file_.is_open()) {
    std::ranges::copy(memory_.subspan(offset, bytes), static_cast<std::byte*>(destination));
    return;
  }
  file_.seekg(static_cast<std::streamoff>(offset));
  constexpr std::size_t piece = 1 << 30;  // Windows reads less than 2 GiB at a time
  for (std::size_t done = 0; done < bytes && file_; done += piece) {
    file_.read(static_cast<char*>(destination) + done,
               static_cast<std::streamsize>(std::min(piece, bytes - done)));
  }
  check(!file_.eof(), "'{}' was cut off while it was being read", name_);
  if (!file_) refuse("cannot read '{}': {}", name_, std::generic_category().message(errno));
}

namespace {

std::string first_bytes(const InputFile& file, std::uint64_t count) {
  std::string bytes(std::min(file.size(), count), '\0');
  file.read(0, bytes.data(), bytes.size());
  return bytes;
}

// The first letter after any spaces and byte order mark. Zero for a file that is not text, such as a
// safetensors file: the length of its header has zero bytes.
char first_letter(const InputFile& file) {
  const std::string start = first_bytes(file, 256);
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  const bool is_text = start.size() > 1 && start.find('\0') == std::string::npos;
  return is_text && first != std::string::npos ? start[first] : '\0';
}

const char* description_of(const InputFile& file) {
  const std::string start = first_bytes(file, 256);
  if (start.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer, not the weights; fetch them with `git lfs pull`";
  }
  const bool is_zip = start.starts_with("PK\x03\x04");
  if (start.starts_with("\x93NUMPY") || (is_zip && start.find(".npy") != std::string::npos)) {
    return "a NumPy .npy or .npz file, not safetensors; convert it in Python with "
           "safetensors.numpy.save_file";
  }
  if (is_zip || start.starts_with("\x80\x02\x8a\x0a") || start.starts_with("\x80\x04\x95")) {
    return "a zip or pickle as torch.save writes, not safetensors; convert it in Python with "
           "safetensors.torch.save_file(torch.load(path), new_path)";
  }
  if (start.starts_with("GGUF")) return "a GGUF file; use the model's .safetensors file instead";
  if (start.starts_with("\x89HDF")) return "an HDF5 file; use the model's .safetensors file instead";
  if (start.starts_with("\x1F\x8B\x08")) return "compressed with gzip; unpack it first";
  // A protobuf whose first field is a small version, and whose second is one that an ONNX model has.
  if (start.size() > 2 && start[0] == '\x08' && start[1] > 0 && start[1] < 32 &&
      std::string_view("\x12\x1A\x22\x28\x32\x3A\x42").find(start[2]) != std::string_view::npos) {
    return "an ONNX model; use the model's .safetensors file instead";
  }
  const char letter = first_letter(file);
  if (letter == '{' || letter == '[') {
    return "a JSON file without a valid weight_map; use the model's .safetensors file, or the index of its "
           "shards";
  }
  return letter == '<' ? "an HTML or XML page, not the weights; download them again" : nullptr;
}

}  // namespace

std::map<std::string, std::vector<std::string>> read_shard_index(const InputFile& file) {
  if (first_letter(file) != '{' || file.size() > max_header_bytes) return {};
  using Json = nlohmann::json;
  // Nothing but the map is kept, so that other JSON files, such as a tokenizer's, cost no memory.
  auto keeps = [&](int depth, Json::parse_event_t event, const Json& value) {
    check(depth <= max_json_depth, "expected weights, but '{}' is deeply nested JSON", file.name());
    return depth != 1 || event != Json::parse_event_t::key || value == "weight_map";
  };
  const Json index = Json::parse(first_bytes(file, file.size()), keeps, /*allow_exceptions=*/false);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) return {};

  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : weight_map->items()) {
    const std::string file_name = shard.is_string() ? shard.get<std::string>() : "";
    check(!file_name.empty() && file_name.find('\0') == std::string::npos &&
              !std::filesystem::path(file_name).has_parent_path(),
          "expected the shard of '{:.200}' to be a file in the index's folder, but got {:.200}", name,
          shard.dump());
    shards[file_name].push_back(name);
  }
  return shards;
}

void refuse_other_formats(const InputFile& file) {
  if (const char* description = description_of(file)) refuse("'{}' is {}", file.name(), description);
}

}  // namespace weft::detail

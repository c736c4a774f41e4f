// A file is the header's length in 8 bytes, the header, and the tensors' bytes with nothing between them.
#include "nn/src/files/safetensors.hpp"

#include <weft/cpu.hpp>
#include <weft/safetensors.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/system/address_space.hpp"
#include "engine/src/system/atomic_file.hpp"
#include "engine/src/tensor/op.hpp"
#include "nn/src/files/input.hpp"

#include <algorithm>
#include <bit>
#include <functional>

namespace weft {
namespace detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::uint64_t length_bytes = 8;
constexpr std::int64_t chunk_bytes = 1 << 20;

struct Half {
  std::uint16_t bits;

  explicit operator float() const {
    const std::uint32_t exponent = (bits >> 10U) & 0x1FU;
    const std::uint32_t fraction = bits & 0x3FFU;
    const std::uint32_t wide_exponent = exponent == 0x1FU ? 0xFFU : exponent + 127 - 15;
    const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                          : std::bit_cast<float>(wide_exponent << 23U | fraction << 13U);
    return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
  }
};

struct BrainFloat {
  std::uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

// Converts through a small buffer, so that the narrow form of a tensor is never held whole.
template <class Stored, class Loaded>
void read_as(const InputFile& file, std::uint64_t offset, const View& out) {
  if constexpr (std::same_as<Stored, Loaded>) {
    file.read(offset, out.data, out.numel * sizeof(Stored));
  } else {
    constexpr std::int64_t chunk = chunk_bytes / sizeof(Stored);
    std::vector<Stored> buffer;
    for (std::int64_t done = 0; done < out.numel; done += chunk) {
      buffer.resize(std::min(chunk, out.numel - done));
      file.read(offset + done * sizeof(Stored), buffer.data(), buffer.size() * sizeof(Stored));
      std::ranges::transform(buffer, out.as<Loaded>() + done,
                             [](Stored x) { return static_cast<Loaded>(x); });
    }
  }
}

struct Encoding {
  std::string_view name;
  std::uint64_t bytes;
  DType dtype;
  void (*read)(const InputFile&, std::uint64_t offset, const View& out);
};

template <class Stored, class Loaded>
constexpr Encoding encoding(std::string_view name) {
  return {name, sizeof(Stored), dtype_of<Loaded>, read_as<Stored, Loaded>};
}

// Each dtype is written in the first encoding that loads as it.
constexpr std::array encodings{
    encoding<std::uint8_t, bool>("BOOL"),
    encoding<std::int64_t, std::int64_t>("I64"),
    encoding<float, float>("F32"),
    encoding<double, double>("F64"),
    encoding<Half, float>("F16"),
    encoding<BrainFloat, float>("BF16"),
    encoding<std::int8_t, std::int64_t>("I8"),
    encoding<std::int16_t, std::int64_t>("I16"),
    encoding<std::int32_t, std::int64_t>("I32"),
    encoding<std::uint8_t, std::int64_t>("U8"),
    encoding<std::uint16_t, std::int64_t>("U16"),
    encoding<std::uint32_t, std::int64_t>("U32"),
};

const Encoding* find_encoding(std::string_view name) {
  for (const Encoding& candidate : encodings) {
    if (candidate.name == name) return &candidate;
  }
  return nullptr;
}

std::uint64_t read_header_length(const InputFile& file) {
  std::uint64_t length = UINT64_MAX;
  if (file.size() >= length_bytes) file.read(0, &length, length_bytes);
  if (length > std::min(max_header_bytes, file.size() - length_bytes)) refuse_other_formats(file);
  check(file.size() >= length_bytes, "expected a safetensors file, but '{}' is cut off at {} bytes",
        file.name(), file.size());
  check(length <= max_header_bytes,
        "expected a safetensors file, whose header is at most 100 MB, but '{}' claims one of {} bytes",
        file.name(), length);
  check(length <= file.size() - length_bytes, "expected a header of {} bytes, but '{}' is cut off at {}",
        length, file.name(), file.size());
  return length;
}

// The tensors must tile the data exactly, which also bounds what a file can make us allocate.
void check_offsets(const Header& header, std::uint64_t data_bytes) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> spans;
  for (const auto& [name, stored] : header.tensors) {
    spans.emplace_back(stored.begin, stored.end, name);
    const Encoding* encoding = find_encoding(stored.dtype);
    if (encoding == nullptr || stored.shape.size() > max_dims) continue;  // and it will never be read
    const Shape shape(stored.shape);
    const std::uint64_t bytes = checked_numel(shape) * encoding->bytes;
    check(bytes == stored.end - stored.begin,
          "expected {} bytes for '{:.200}', {} of shape {}, but it has {}", bytes, name, stored.dtype, shape,
          stored.end - stored.begin);
  }

  std::ranges::sort(spans);
  std::uint64_t covered = 0;
  for (const auto& [begin, end, name] : spans) {
    check(begin == covered, "expected '{:.200}' to begin at byte {}, but it begins at {}, which leaves {}",
          name, covered, begin, begin > covered ? "a gap" : "an overlap");
    covered = end;
  }
  check(covered == data_bytes, "expected {} bytes of tensors, but the file has {}: {}", covered, data_bytes,
        covered > data_bytes ? "it is cut off" : "there is a gap at its end");
}

// A file that is ready to be written.
struct FileImage {
  std::string header;
  std::vector<Tensor> tensors;
  std::uint64_t bytes;
};

FileImage image_of(const TensorMap& tensors, const Metadata& metadata) {
  for (const auto& [name, x] : tensors) {
    check(x.defined(), "expected a tensor for '{}', but got an undefined one", name);
  }

  // The widest elements go first, after a header padded to 8 bytes, so that every tensor is aligned.
  Header header{.tensors = {}, .metadata = metadata};
  std::vector<Tensor> in_file_order;
  std::uint64_t offset = 0;
  for (const std::int64_t width : {8, 4, 1}) {
    for (const auto& [name, x] : tensors) {
      if (element_size(x.dtype()) != width) continue;
      const Encoding& encoding = *std::ranges::find(encodings, x.dtype(), &Encoding::dtype);
      const std::uint64_t begin = std::exchange(offset, offset + x.numel() * width);
      header.tensors[name] = {
          std::string(encoding.name), {x.shape().begin(), x.shape().end()}, begin, offset};
      in_file_order.push_back(x);
    }
  }
  std::string text = format_header(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  check(text.size() <= max_header_bytes, "expected names and metadata of at most 100 MB, but got {} bytes",
        text.size());
  const std::uint64_t bytes = length_bytes + text.size() + offset;
  return {std::move(text), std::move(in_file_order), bytes};
}

void write_image(const FileImage& image, const std::function<void(const void*, std::size_t)>& write) {
  const std::uint64_t length = image.header.size();
  write(&length, length_bytes);
  write(image.header.data(), image.header.size());
  std::vector<std::byte> buffer;
  for (const Tensor& x : image.tensors) {
    const Tensor values = compact(x);
    const std::int64_t bytes = x.numel() * element_size(x.dtype());
    for (std::int64_t done = 0; done < bytes; done += chunk_bytes) {
      buffer.resize(std::min(chunk_bytes, bytes - done));
      backend_of(x).download(buffer.data(), view_of(values).as<std::byte>() + done, buffer.size());
      write(buffer.data(), buffer.size());
    }
  }
}

}  // namespace

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path) {
  InputFile file(path);
  const auto index = read_shard_index(file);
  if (index.empty()) header_ = add_shard(std::move(file));
  for (const auto& [file_name, names] : index) {
    const std::u8string in_utf8(file_name.begin(), file_name.end());
    Header shard = add_shard(InputFile(path.parent_path() / in_utf8));
    header_.metadata.merge(shard.metadata);
    for (const std::string& name : names) {
      check(shard.tensors.contains(name), "expected '{:.200}' in '{}', as the index says, but it is missing",
            name, file_name);
      header_.tensors.insert(shard.tensors.extract(name));
    }
  }
}

SafetensorsReader::SafetensorsReader(std::span<const std::byte> memory) {
  header_ = add_shard(InputFile(memory));
}

Header SafetensorsReader::add_shard(InputFile file) {
  std::string text(read_header_length(file), '\0');
  file.read(length_bytes, text.data(), text.size());
  const std::uint64_t data_start = length_bytes + text.size();
  Header header = parse_header(text);
  check_offsets(header, file.size() - data_start);
  for (auto& [name, stored] : header.tensors) stored.shard = shards_.size();
  shards_.push_back({std::move(file), data_start});
  return header;
}

Shape SafetensorsReader::shape_of(const std::string& name) const {
  check(header_.tensors.contains(name), "expected '{:.200}' in the file, but it is missing", name);
  const StoredTensor& stored = header_.tensors.at(name);
  check(find_encoding(stored.dtype) != nullptr,
        "expected BOOL, F16, BF16, F32, F64, I8 to I64 or U8 to U32, but '{:.200}' has dtype {:.200}", name,
        stored.dtype);
  check(stored.shape.size() <= max_dims, "expected at most {} dims, but '{:.200}' has {}", max_dims, name,
        stored.shape.size());
  return Shape(stored.shape);
}

Tensor SafetensorsReader::read(const std::string& name, const Tensor& destination) const {
  const Shape shape = shape_of(name);
  const StoredTensor& stored = header_.tensors.at(name);
  const Encoding& encoding = *find_encoding(stored.dtype);
  const bool fits = destination.defined() && destination.dtype() == encoding.dtype;
  Tensor result = fits ? destination : allocate(shape, encoding.dtype, cpu_device());
  const auto& [file, data_start] = shards_[stored.shard];
  encoding.read(file, data_start + stored.begin, view_to_overwrite(result));
  return result;
}

std::vector<std::byte> safetensors_bytes(const TensorMap& tensors, const Metadata& metadata) {
  const FileImage image = image_of(tensors, metadata);
  std::vector<std::byte> file(addressable_bytes(static_cast<std::int64_t>(image.bytes), 1));
  std::byte* next = file.data();
  write_image(image, [&](const void* source, std::size_t bytes) {
    next = std::copy_n(static_cast<const std::byte*>(source), bytes, next);
  });
  return file;
}

}  // namespace detail

using namespace detail;

void save_tensors(const std::filesystem::path& path, const TensorMap& tensors, const Metadata& metadata) {
  const Op op("save_tensors");
  const FileImage image = image_of(tensors, metadata);
  AtomicFile file(path);
  write_image(image, [&](const void* source, std::size_t bytes) { file.write(source, bytes); });
  file.commit();
}

TensorMap load_tensors(const std::filesystem::path& path) {
  const Op op("load_tensors");
  const SafetensorsReader reader(path);
  TensorMap tensors;
  for (const auto& [name, stored] : reader.header().tensors) tensors[name] = reader.read(name);
  return tensors;
}

Tensor load_tensor(const std::filesystem::path& path, const std::string& name) {
  const Op op("load_tensor");
  return SafetensorsReader(path).read(name);
}

Metadata load_metadata(const std::filesystem::path& path) {
  const Op op("load_metadata");
  Metadata metadata = SafetensorsReader(path).header().metadata;
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(setting_prefix); });
  return metadata;
}

}  // namespace weft

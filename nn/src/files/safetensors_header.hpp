// The JSON header of a safetensors file, as text and as data. What its entries mean is not checked here.
#pragma once

#include <weft/tensor_map.hpp>

#include <optional>
#include <string_view>

namespace weft::detail {

inline constexpr std::uint64_t max_header_bytes = 100'000'000;
inline constexpr int max_json_depth = 128;

struct StoredTensor {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::uint64_t begin = 0;  // bytes, counted from the end of the header
  std::uint64_t end = 0;
  std::size_t shard = 0;
};

struct Header {
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;
};

// Stops at the first token that the format has no place for, but passes over a tensor's unknown fields.
Header parse_header(std::string_view text);

std::string format_header(const Header& header);

// Reads what fmt prints for a double, exactly and in any locale. Apple's libc++ has no `from_chars` for that.
std::optional<double> parse_real(std::string_view text);

}  // namespace weft::detail

#include "nn/src/files/safetensors_header.hpp"

#include "engine/src/tensor/op.hpp"

#include <nlohmann/json.hpp>

#include <limits>
#include <set>

namespace weft::detail {
namespace {

using Json = nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t max_numbers = 64;  // the most dims that NumPy or PyTorch gives a tensor

std::string json_list(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += fmt::format("{}{}", text.empty() ? "" : ", ", number);
  return "[" + text + "]";
}

// Fills a header straight from the parser's events. A JSON tree would hide duplicate keys.
class HeaderReader final : public Json::json_sax_t {
 public:
  explicit HeaderReader(Header& header) : header_(header) {}

  bool start_object(std::size_t /*size*/) override {
    if (in_unknown_field(+1)) return true;
    expect(place_ == Place::outside || place_ == Place::names, "an object");
    if (place_ == Place::outside) {
      place_ = Place::names;
    } else {
      place_ = name_ == metadata_key ? Place::metadata : Place::tensor;
    }
    return true;
  }

  bool end_object() override {
    if (in_unknown_field(-1)) return true;
    if (place_ == Place::tensor) {
      check(fields_.size() == 3, "expected dtype, shape and data_offsets for '{:.200}', but some are missing",
            name_);
      header_.tensors.emplace(name_, std::exchange(tensor_, {}));
      fields_.clear();
    }
    place_ = place_ == Place::names ? Place::outside : Place::names;
    return true;
  }

  bool key(std::string& key) override {
    if (place_ == Place::unknown_field) return true;
    bool repeated = false;
    if (place_ == Place::names) {
      repeated = key == metadata_key ? std::exchange(has_metadata_, true) : header_.tensors.contains(key);
    } else if (place_ == Place::metadata) {
      repeated = header_.metadata.contains(key);
    } else if (key == "dtype" || key == "shape" || key == "data_offsets") {
      repeated = !fields_.insert(key).second;
    } else {
      place_ = Place::unknown_field;
    }
    check(!repeated, "expected distinct keys in the header, but '{:.200}' is a duplicate", key);
    std::string& current = place_ == Place::names ? name_ : field_;
    current = std::move(key);
    return true;
  }

  bool string(std::string& value) override {
    if (in_unknown_field(0)) return true;
    expect(place_ == Place::metadata || (place_ == Place::tensor && field_ == "dtype"), "a string");
    std::string& target = place_ == Place::metadata ? header_.metadata[field_] : tensor_.dtype;
    target = std::move(value);
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (in_unknown_field(+1)) return true;
    expect(place_ == Place::tensor && field_ != "dtype", "an array");
    place_ = Place::numbers;
    numbers_ = {};
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    if (in_unknown_field(0)) return true;
    expect(place_ == Place::numbers && value <= INT64_MAX, "a number");
    check(numbers_.size() < max_numbers, "expected at most {} numbers in the {} of '{:.200}', but got more",
          max_numbers, field_, name_);
    numbers_.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool end_array() override {
    if (in_unknown_field(-1)) return true;
    if (field_ == "shape") {
      tensor_.shape = numbers_;
    } else {
      check(numbers_.size() == 2 && numbers_[0] <= numbers_[1],
            "expected a begin and an end as the data_offsets of '{:.200}', but got {}", name_,
            json_list(numbers_));
      tensor_.begin = numbers_[0];
      tensor_.end = numbers_[1];
    }
    place_ = Place::tensor;
    return true;
  }

  bool null() override {
    return in_unknown_field(0) || expect(place_ == Place::names && name_ == metadata_key, "a null");
  }
  bool boolean(bool /*value*/) override { return in_unknown_field(0) || expect(false, "a boolean"); }
  bool number_integer(std::int64_t /*value*/) override {
    return in_unknown_field(0) || expect(false, "a negative number");
  }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return in_unknown_field(0) || expect(false, "a real number");
  }
  bool binary(Json::binary_t& /*value*/) override {
    return in_unknown_field(0) || expect(false, "binary data");
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception&) override {
    refuse("expected JSON in the header, but it breaks off at byte {}", position);
  }

 private:
  enum class Place : std::uint8_t { outside, names, metadata, tensor, numbers, unknown_field };

  // Whether a token that opens (+1) or closes (-1) a bracket, or does neither, is part of an unknown field.
  bool in_unknown_field(int brackets) {
    if (place_ != Place::unknown_field) return false;
    unknown_depth_ += brackets;
    check(unknown_depth_ <= max_json_depth, "expected a flat header, but '{:.200}' is deeply nested", name_);
    if (unknown_depth_ == 0) place_ = Place::tensor;
    return true;
  }

  bool expect(bool allowed, const char* found) const {
    check(allowed || place_ != Place::outside, "expected a JSON object as the header, but got {}", found);
    check(allowed, "the header has {} under '{:.200}' that the format does not allow", found, name_);
    return true;
  }

  Header& header_;
  Place place_ = Place::outside;
  bool has_metadata_ = false;
  std::string name_;   // the current key at the top level
  std::string field_;  // and the one below it
  std::set<std::string> fields_;
  StoredTensor tensor_;
  std::vector<std::int64_t> numbers_;
  int unknown_depth_ = 0;
};

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    const std::string mended = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
    refuse("expected names and metadata in UTF-8, but got {:.200}", mended);
  }
}

}  // namespace

Header parse_header(std::string_view text) {
  // The parser would take a zero byte for the end, and ignore the rest.
  check(text.find('\0') == std::string_view::npos, "expected JSON in the header, but it holds a zero byte");
  Header header;
  HeaderReader reader(header);
  Json::sax_parse(text.begin(), text.end(), &reader);
  return header;
}

std::string format_header(const Header& header) {
  std::string metadata;
  for (const auto& [key, value] : header.metadata) {
    metadata += fmt::format("{}{}:{}", metadata.empty() ? "" : ",", json_string(key), json_string(value));
  }
  std::string entries = metadata.empty() ? "" : fmt::format(R"("{}":{{{}}})", metadata_key, metadata);
  for (const auto& [name, tensor] : header.tensors) {
    check(name != metadata_key, "expected a tensor's name, but '{}' is reserved by the format", name);
    entries +=
        fmt::format(R"({}{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", entries.empty() ? "" : ",",
                    json_string(name), tensor.dtype, json_list(tensor.shape), tensor.begin, tensor.end);
  }
  return "{" + entries + "}";
}

std::optional<double> parse_real(std::string_view text) {
  if (text == "inf") return std::numeric_limits<double>::infinity();
  const Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return number.is_number() ? std::optional(number.get<double>()) : std::nullopt;
}

}  // namespace weft::detail

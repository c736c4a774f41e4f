// The messages of refusals, which are put into words only when they are needed.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace weft {
class Tensor;
}

namespace weft::detail {

// The fewest digits that tell the number from its neighbours.
std::string shortest_digits(float value);
std::string shortest_digits(double value);

// Refers to a value of any type that a message can show.
class MessageValue {
 public:
  template <class T>
  explicit MessageValue(const T& value) : value_(static_cast<const void*>(&value)), text_(text_of<T>) {}

  std::string text() const { return text_(value_); }

 private:
  template <class T>
  static std::string text_of(const void* address) {
    const T& value = *static_cast<const T*>(address);
    if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      return std::string(std::string_view(value));
    } else if constexpr (std::is_same_v<T, bool>) {
      return value ? "true" : "false";
    } else if constexpr (std::is_same_v<T, char>) {
      return {value};
    } else if constexpr (std::is_floating_point_v<T>) {
      return shortest_digits(value);
    } else {
      using std::to_string;
      return to_string(value);
    }
  }

  const void* value_;
  std::string (*text_)(const void*);
};

using MessageValues = std::initializer_list<MessageValue>;

std::string formatted(const char* message, MessageValues values);
[[noreturn]] void throw_error(const char* message, MessageValues values);
void throw_unless_all(const Tensor& conditions, const char* message, MessageValues values);

}  // namespace weft::detail

#include "engine/src/tensor/op.hpp"

#include <fmt/args.h>
#include <fmt/format.h>

namespace weft::detail {

constinit thread_local ThreadState this_thread;

std::string shortest_digits(float value) { return fmt::format("{}", value); }
std::string shortest_digits(double value) { return fmt::format("{}", value); }

std::string formatted(const char* message, MessageValues values) {
  fmt::dynamic_format_arg_store<fmt::format_context> texts;
  for (const MessageValue& value : values) texts.push_back(value.text());
  try {
    return fmt::vformat(message, texts);
  } catch (const fmt::format_error&) {
    return message;  // a stray brace must not hide what was refused
  }
}

void throw_error(const char* message, MessageValues values) {
  std::string text = formatted(message, values);
  // The note is taken down while it speaks, in case that is refused too.
  if (const ErrorNote* note = std::exchange(this_thread.error_note, nullptr)) {
    text += note->text();
    this_thread.error_note = note;
  }
  const Op* op = this_thread.op;
  if (op == nullptr) throw Error(text);
  while (op->outer() != nullptr) op = op->outer();
  throw Error(fmt::format("{}{}: {}", op->is_backward() ? "backward of " : "", op->name(), text));
}

}  // namespace weft::detail

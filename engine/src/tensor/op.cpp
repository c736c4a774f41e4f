#include "engine/src/tensor/op.hpp"

namespace weft::detail {

constinit thread_local ThreadState this_thread;

void throw_error(fmt::string_view message, fmt::format_args values) {
  std::string text = fmt::vformat(message, values);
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

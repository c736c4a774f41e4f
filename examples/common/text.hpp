// Reading UTF-8 text, and writing messages.
#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace examples {

using Strings = std::vector<std::string>;

/// The most characters or words in one sequence. A batch's memory grows with its tokens.
inline constexpr std::size_t longest_sequence = 2000;

/// `normalized` reads alike what only a computer can tell apart, such as "é" as one character and as "e" with
/// an accent (NFC). The models of earlier releases read text `as_typed`.
enum class TextForm : std::uint8_t { normalized, as_typed };

/// Between a file's name in UTF-8 and its path. MinGW would read a plain string as Latin-1.
inline std::filesystem::path path_of(const std::string& name) {
  return std::u8string(name.begin(), name.end());
}

inline std::string name_of(const std::filesystem::path& path) {
  const std::u8string name = path.u8string();
  return {name.begin(), name.end()};
}

/// The lines of a file, or of standard input for "-", without line ends or byte-order marks. Refuses a file
/// that is missing, has no text, or is not UTF-8.
Strings read_lines(const std::string& path, TextForm form);

/// A file of one sequence a line: its lines that are not blank, trimmed, and if normalized with plain spaces.
Strings read_sequences(const std::string& path, TextForm form);

std::string in_form(const std::string& text, TextForm form);

/// Such as "words.txt:12: problem", for `lines[index]`.
std::runtime_error line_error(const std::string& path, std::size_t index, const std::string& problem);

void warn(const std::string& message);

/// Throws if any of standard output was lost, as on a full disk.
void flush_output();

std::string_view trim(std::string_view text);

/// A string for each code point.
Strings characters(std::string_view text);

/// The pieces between separators, empty ones included.
Strings split(std::string_view text, char separator);

/// The pieces between runs of spaces and tabs.
Strings words(std::string_view text);

std::string join(const Strings& pieces, std::string_view separator = "");

std::string replaced(std::string text, std::string_view from, std::string_view to);

/// In place of those that do not break, and of the wide ones.
std::string with_plain_spaces(const std::string& text);

/// Whether there is some text, and all of it is among the allowed bytes.
bool has_only(std::string_view text, std::string_view allowed);

/// Changes only A to Z.
std::string lower_case(std::string text);

/// Without differences of case or width, in any script.
std::string folded(const std::string& text);

}  // namespace examples

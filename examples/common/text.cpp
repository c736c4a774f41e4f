#include "text.hpp"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <locale>
#include <memory>
#include <optional>
#include <system_error>

namespace examples {
namespace {

constexpr std::string_view blanks = " \t\v\f";
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

// Nothing, if the text is not UTF-8.
std::optional<std::string> mapped(const std::string& text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) return {};
  return std::string(result, result + size);
}

bool is_binary(int byte) { return byte < '\t' || (byte > '\r' && byte < ' ' && byte != '\x1b'); }

// Reads byte by byte, to stop at the first sign of a binary file however large it is.
Strings split_lines(std::streambuf& source, const std::string& path) {
  Strings lines(1);
  for (int byte = source.sbumpc(); byte != EOF; byte = source.sbumpc()) {
    if (is_binary(byte))
      throw line_error(path, lines.size() - 1, "expected UTF-8 text, but got binary or UTF-16");
    if (byte == '\r' && source.sgetc() == '\n') continue;
    if (byte == '\n' || byte == '\r') {
      lines.emplace_back();
    } else {
      lines.back() += static_cast<char>(byte);
    }
  }
  return lines;
}

std::string shown_name(const std::string& path) { return path == "-" ? "standard input" : path; }

}  // namespace

Strings read_lines(const std::string& path, TextForm form) {
  std::filebuf file;
  if (path != "-") {
    if (std::filesystem::is_directory(path_of(path)))
      throw std::runtime_error(path + " is a folder, not a file");
    if (!file.open(path_of(path), std::ios::in | std::ios::binary)) {
      throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    }
  }
  Strings lines = split_lines(path == "-" ? *std::cin.rdbuf() : file, path);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (!mapped(lines[i], 0)) throw line_error(path, i, "expected UTF-8 text, but got another encoding");
    // Files joined by `cat` have marks past the first line.
    while (lines[i].starts_with(byte_order_mark)) lines[i].erase(0, byte_order_mark.size());
    lines[i] = in_form(lines[i], form);
  }
  while (!lines.empty() && trim(lines.back()).empty()) lines.pop_back();
  if (lines.empty()) throw std::runtime_error(shown_name(path) + " is empty");
  return lines;
}

Strings read_sequences(const std::string& path, TextForm form) {
  const Strings lines = read_lines(path, form);
  Strings sequences;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string line(trim(form == TextForm::normalized ? with_plain_spaces(lines[i]) : lines[i]));
    if (const std::size_t length = characters(line).size(); length > longest_sequence) {
      throw line_error(
          path, i,
          fmt::format("expected at most {} characters a line, but got {}", longest_sequence, length));
    }
    const bool is_code_fence = line.starts_with("```") && (i == 0 || i + 1 == lines.size());
    if (!line.empty() && !is_code_fence) sequences.push_back(line);
  }
  return sequences;
}

std::string in_form(const std::string& text, TextForm form) {
  return form == TextForm::normalized ? mapped(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE).value_or(text)
                                      : text;
}

std::runtime_error line_error(const std::string& path, std::size_t index, const std::string& problem) {
  return std::runtime_error(fmt::format("{}:{}: {}", shown_name(path), index + 1, problem));
}

void warn(const std::string& message) { std::fputs(("warning: " + message + "\n").c_str(), stderr); }

void flush_output() {
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write standard output");
  if (std::ferror(stdout) != 0) throw std::runtime_error("cannot write standard output");
}

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

Strings characters(std::string_view text) {
  Strings pieces;
  for (const char byte : text) {
    const bool continues = (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
    if (!continues || pieces.empty()) pieces.emplace_back();
    pieces.back() += byte;
  }
  return pieces;
}

Strings split(std::string_view text, char separator) {
  Strings pieces(1);
  for (const char byte : text) {
    if (byte == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += byte;
    }
  }
  return pieces;
}

Strings words(std::string_view text) {
  Strings pieces;
  for (text = trim(text); !text.empty(); text = trim(text.substr(pieces.back().size()))) {
    pieces.emplace_back(text.substr(0, text.find_first_of(blanks)));
  }
  return pieces;
}

std::string join(const Strings& pieces, std::string_view separator) {
  return fmt::format("{}", fmt::join(pieces, separator));
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos;)
    text.replace(at, from.size(), to);
  return text;
}

std::string with_plain_spaces(const std::string& text) {
  return replaced(replaced(text, "\u00A0", " "), "\u3000", " ");
}

bool has_only(std::string_view text, std::string_view allowed) {
  return !text.empty() && text.find_first_not_of(allowed) == std::string_view::npos;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](char byte) { return std::tolower(byte, std::locale::classic()); });
  return text;
}

std::string folded(const std::string& text) {
  return mapped(text, UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD).value_or(text);
}

}  // namespace examples

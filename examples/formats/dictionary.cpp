#include "dictionary.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "../common/vocabulary.hpp"
#include "table.hpp"

namespace examples {
namespace {

std::string without_variant(const std::string& word) {
  const std::size_t open = word.rfind('(');
  const bool is_variant = open != std::string::npos && open > 0 && word.ends_with(')') &&
                          has_only(word.substr(open + 1, word.size() - open - 2), "0123456789");
  return is_variant ? word.substr(0, open) : word;
}

std::string without_stress(std::string sound) {
  if (sound.size() > 1 && sound.back() >= '0' && sound.back() <= '2') sound.pop_back();
  return sound;
}

std::string without_comment(std::string line) {
  if (trim(line).starts_with(";;;")) return "";
  line = ' ' + join(tab_cells(with_plain_spaces(line)), "\t");
  return line.substr(0, std::min(line.find(" #"), line.find("\t#")));
}

// After a tab come all the sounds, or one in each cell. Anything else is a column of some other kind.
bool has_other_columns(const Row& row) {
  const auto is_number = [](const std::string& text) { return has_only(text, "0123456789."); };
  const auto is_chance = [&](const std::string& text) {
    return text.size() > 2 && text[1] == '.' && is_number(text);
  };
  const bool has_many_cells = row.has_tabs && row.cells.size() > 2;
  return std::ranges::any_of(row.labels, is_chance) ||
         (has_many_cells &&
          (row.labels.size() >= row.cells.size() || std::ranges::any_of(row.labels, is_number)));
}

// Slips that each line alone would hide.
void check_layout(const Rows& rows, const std::string& path) {
  const auto holds_for_most = [&](const auto& test) {
    return rows.size() >= 10 && 10 * std::ranges::count_if(rows, test) >= 9 * std::ssize(rows);
  };
  if (holds_for_most([](const Row& row) { return row.word.find_first_of(",;") != std::string::npos; }))
    throw std::runtime_error(path + ": expected a tab or spaces after each word, not a comma or a semicolon");
  Vocabulary sounds;
  for (const Row& row : rows) sounds.add(row.labels);
  if (holds_for_most([](const Row& row) { return row.labels.size() == 1; }) &&
      10 * sounds.size() >= 9 * std::ssize(rows)) {
    throw std::runtime_error(path +
                             ": expected each word and then its sounds with spaces between them, but "
                             "the second column is in one piece");
  }
}

Rows read_rows(const std::string& path, TextForm form) {
  Strings lines = read_lines(path, form);
  std::ranges::transform(lines, lines.begin(), without_comment);
  Rows rows = rows_of(lines);
  const std::optional<Columns> heading = take_heading(
      rows, {"sounds", "pronunciation", "pronunciations", "phones", "phonemes", "transcription", "ipa"});
  const auto follows_heading = [&](const Row& row) {
    return heading && row.has_tabs && row.cells.size() == heading->count;
  };
  for (Row& row : rows) {
    row.word = join(words(row.cells[follows_heading(row) ? heading->word : 0]), " ");
    row.labels = words(follows_heading(row) ? row.cells[heading->label]
                                            : join({row.cells.begin() + 1, row.cells.end()}, " "));
  }

  check_layout(rows, path);
  const LabelSet sounds(rows, path);
  if (!heading) sounds.pass_over_titles(rows);
  for (const Row& row : rows) {
    if (row.labels.empty())
      throw line_error(path, row.line, "expected a word and its sounds, with a tab or spaces between them");
    if (!follows_heading(row) && has_other_columns(row)) {
      throw line_error(path, row.line,
                       "expected only a word and its sounds; for more columns, use tabs and a "
                       "heading that names 'word' and 'sounds'");
    }
  }
  sounds.check(rows);
  return rows;
}

}  // namespace

std::string headword(const std::string& word, TextForm form) {
  if (form == TextForm::as_typed) return lower_case(word);
  return lower_case(replaced(replaced(replaced(word, "’", "'"), "（", "("), "）", ")"));
}

std::vector<DictionaryEntry> read_dictionary(const std::string& path, TextForm form) {
  std::vector<DictionaryEntry> entries;
  Vocabulary seen;
  for (const Row& row : read_rows(path, form)) {
    if (std::max(characters(row.word).size(), row.labels.size()) > longest_sequence) {
      throw line_error(path, row.line,
                       fmt::format("expected at most {} letters or sounds a word", longest_sequence));
    }

    const std::string word = without_variant(headword(row.word, form));
    Strings sounds = row.labels;
    std::ranges::transform(sounds, sounds.begin(), without_stress);
    if (!seen.contains(word)) entries.push_back({word, {}});
    seen.add(word);
    std::vector<Strings>& known = entries[seen.id(word)].pronunciations;
    if (std::ranges::count(known, sounds) == 0) known.push_back(sounds);
  }
  if (entries.empty()) throw std::runtime_error(path + " has no words");
  return entries;
}

}  // namespace examples

#include "tagged_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "table.hpp"

namespace examples {
namespace {

bool is_number(const std::string& text) { return has_only(text, "0123456789-."); }

bool is_conllu(const Strings& fields) { return fields.size() >= 4 && is_number(fields[0]); }

template <class Test>
bool holds_for_most(const Rows& rows, const Test& test) {
  std::int64_t balance = 0;
  for (const Row& row : rows) {
    if (!row.starts_with_hash()) balance += test(row) ? 1 : -1;
  }
  return balance > 0;
}

// B begins a span and I goes on with it. Some data also marks the last word, E or L, and a single one, S or
// U.
bool is_in_span(const std::string& tag) {
  return tag == "B" || tag == "I" ||
         (tag.size() > 2 && tag[1] == '-' && has_only(tag.substr(0, 1), "BIELSU"));
}

void add_word(TaggedSentence& sentence, std::string_view word, std::string_view tag, const std::string& path,
              std::size_t line) {
  if (sentence.words.size() == longest_sequence) {
    throw line_error(
        path, line,
        fmt::format("expected at most {} words a sentence, and then an empty line", longest_sequence));
  }
  sentence.words.emplace_back(word);
  sentence.tags.emplace_back(tag);
}

std::vector<TaggedSentence> from_conllu(const Strings& lines, const std::string& path) {
  std::vector<TaggedSentence> sentences;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Strings fields = tab_cells(trim(lines[i]));
    if (fields[0].empty() || fields[0].starts_with('#')) continue;
    if (!is_conllu(fields)) {
      throw line_error(path, i, "expected CoNLL-U: an id, a word, a lemma and a tag, with tabs between them");
    }
    if (!has_only(fields[0], "0123456789")) continue;  // ids such as 3-4 and 8.1 are not words

    if (fields[0] == "1" || sentences.empty()) sentences.emplace_back();
    TaggedSentence& sentence = sentences.back();
    if (const std::size_t number = sentence.words.size() + 1; fields[0] != std::to_string(number)) {
      throw line_error(path, i, fmt::format("expected word number {}, but got {}", number, fields[0]));
    }
    add_word(sentence, fields[1], fields[3], path, i);
    if (sentence.words.back().empty() || sentence.tags.back().empty() || sentence.tags.back() == "_") {
      throw line_error(path, i, "expected a word in the second column and its tag in the fourth");
    }
  }
  return sentences;
}

// Without a heading: the word first and the tag last, among as many columns as most rows have.
Columns usual_columns(const Rows& rows) {
  std::map<std::size_t, std::size_t> rows_with{{2, 0}};
  for (const Row& row : rows) rows_with[row.cells.size()] += row.starts_with_hash() ? 0 : 1;
  const auto commonest =
      std::ranges::max_element(rows_with, {}, [](const auto& entry) { return entry.second; });
  const std::size_t count = std::max<std::size_t>(commonest->first, 2);
  return {.word = 0, .label = count - 1, .count = count};
}

// A '#' before a sentence starts a comment, unless the row reads as the word '#' or a hashtag with its tag.
Rows without_comments(const Rows& rows, Columns columns, const LabelSet& tags) {
  Rows kept;
  bool starts_sentence = true;
  for (const Row& row : rows) {
    starts_sentence = starts_sentence || row.follows_gap || row.cells[0] == "-DOCSTART-";
    const bool is_comment = starts_sentence && row.starts_with_hash() &&
                            (row.cells.size() != columns.count || tags.is_foreign(row));
    if (is_comment || row.cells[0] == "-DOCSTART-") continue;
    kept.push_back(row);
    kept.back().follows_gap = std::exchange(starts_sentence, false);
  }
  return kept;
}

// Refuses a file whose first column is plainly not its words, or whose last is not its tags.
void check_order(const Rows& rows, Columns columns, const std::string& path) {
  std::set<std::string> words, tags;
  for (const Row& row : rows) {
    words.insert(row.word);
    tags.insert(row.labels[0]);
  }
  const auto refuse = [&](const char* problem) {
    throw std::runtime_error(path + ": expected each word first and its tag last, but " + problem +
                             "; a heading that names 'word' and 'tag' can say where they are");
  };
  const auto is_span_tag = [](const std::string& text) { return text == "O" || is_in_span(text); };
  if (std::ranges::all_of(words, is_span_tag) || tags.size() > 2 * words.size())
    refuse("the first column holds the tags");
  if (columns.count == 2) return;
  if (holds_for_most(rows, [](const Row& row) { return is_number(row.word); }))
    refuse("the first column holds numbers");
  const std::string& last = rows.back().labels[0];
  const auto others = std::ranges::count_if(rows, [&](const Row& row) { return row.labels[0] != last; });
  if (rows.size() >= 10 && others <= 1 && last != "O") refuse("the last column hardly changes");
}

std::vector<TaggedSentence> from_columns(Rows rows, std::optional<Columns> heading, const std::string& path) {
  const Columns columns = heading ? *heading : usual_columns(rows);
  for (Row& row : rows) {
    const bool is_whole = row.cells.size() == columns.count;
    row.word = row.cells[is_whole ? columns.word : 0];
    if (row.cells.size() > 1) row.labels = {is_whole ? row.cells[columns.label] : row.cells.back()};
  }
  const LabelSet tags(rows, path);
  rows = without_comments(rows, columns, tags);
  if (!heading) tags.pass_over_titles(rows);

  std::vector<TaggedSentence> sentences;
  for (const Row& row : rows) {
    if (row.cells.size() != columns.count) {
      throw line_error(
          path, row.line,
          fmt::format("expected CoNLL-U with tabs, or {} columns from a word to its tag, with tabs or "
                      "spaces between them, but got {}",
                      columns.count, row.cells.size()));
    }
    if (row.follows_gap || sentences.empty()) sentences.emplace_back();
    add_word(sentences.back(), row.word, row.labels[0], path, row.line);
  }
  if (!heading && !rows.empty()) check_order(rows, columns, path);
  tags.check(rows);
  return sentences;
}

// The first word, the word after the last, and the kind.
using Span = std::tuple<std::size_t, std::size_t, std::string>;

// As in CoNLL's own scorer, an I that goes on with nothing begins a span.
std::set<Span> spans_of(const Strings& tags) {
  std::set<Span> spans;
  for (std::size_t end = 0; end < tags.size();) {
    const std::size_t start = end++;
    if (!is_in_span(tags[start])) continue;
    const std::string kind = tags[start].substr(1);
    const auto goes_on = [&](const std::string& last, const std::string& next) {
      return (last[0] == 'B' || last[0] == 'I') &&
             (next == "I" + kind || next == "E" + kind || next == "L" + kind);
    };
    while (end < tags.size() && goes_on(tags[end - 1], tags[end])) ++end;
    spans.emplace(start, end, kind);
  }
  return spans;
}

}  // namespace

std::vector<TaggedSentence> read_tagged(const std::string& path, TextForm form) {
  const Strings lines = read_lines(path, form);
  Rows rows = rows_of(lines);
  const std::optional<Columns> heading = take_heading(rows, {"tag", "tags", "label", "labels"});
  const bool has_ids =
      holds_for_most(rows, [](const Row& row) { return row.has_tabs && is_conllu(row.cells); });
  std::vector<TaggedSentence> sentences =
      has_ids && !heading ? from_conllu(lines, path) : from_columns(std::move(rows), heading, path);
  if (sentences.empty()) throw std::runtime_error(path + " has no sentences");
  return sentences;
}

double accuracy(const std::vector<TaggedSentence>& sentences, const Strings& answers) {
  auto answer = answers.begin();
  double right = 0;
  for (const TaggedSentence& sentence : sentences) {
    for (const std::string& truth : sentence.tags) right += *answer++ == truth ? 1 : 0;
  }
  return 100 * right / static_cast<double>(answers.size());
}

std::optional<double> span_f1(const std::vector<TaggedSentence>& sentences, const Strings& answers) {
  auto answer = answers.begin();
  std::size_t true_spans = 0;
  std::size_t found_spans = 0;
  std::size_t right = 0;
  for (const TaggedSentence& sentence : sentences) {
    const std::set<Span> truth = spans_of(sentence.tags);
    const std::set<Span> found = spans_of({answer, answer + std::ssize(sentence.tags)});
    answer += std::ssize(sentence.tags);
    true_spans += truth.size();
    found_spans += found.size();
    for (const Span& span : found) right += truth.count(span);
  }
  if (true_spans == 0) return {};
  return 200 * static_cast<double>(right) / static_cast<double>(true_spans + found_spans);
}

}  // namespace examples

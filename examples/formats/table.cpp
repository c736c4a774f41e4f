#include "table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace examples {
namespace {

// A cell that only starts and ends with a quote, as the token """ does, stays as it is.
std::string unquoted(std::string_view cell) {
  if (cell.size() < 3 || !cell.starts_with('"') || !cell.ends_with('"')) return std::string(cell);
  const std::string_view inside = cell.substr(1, cell.size() - 2);
  std::string text;
  for (std::size_t i = 0; i < inside.size(); ++i) {
    text += inside[i];
    if (inside[i] != '"') continue;
    if (!inside.substr(i).starts_with(R"("")")) return std::string(cell);
    ++i;
  }
  return std::string(trim(text));
}

std::optional<std::size_t> column_named(const Row& row, const Strings& names) {
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    if (std::ranges::count(names, lower_case(row.cells[i])) > 0) return i;
  }
  return {};
}

// The kinds of character in it: "A" for NOUN, "Aa" for B-geo, "a0=" for id=7.
std::string shape_of(const std::string& label) {
  std::string shape;
  for (const char* kind : {"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz", "0123456789", "="}) {
    if (label.find_first_of(kind) != std::string::npos) shape += kind[0];
  }
  return shape;
}

// The same for "NOUN", "Noun" and "NOUN.".
std::string loose_spelling(std::string_view label) {
  if (label.size() > 2 && label.ends_with('.')) label.remove_suffix(1);
  return folded(std::string(label));
}

}  // namespace

Strings tab_cells(std::string_view line) {
  Strings cells = split(line, '\t');
  for (std::string& cell : cells) cell = unquoted(trim(cell));
  return cells;
}

Rows rows_of(const Strings& lines) {
  Rows rows;
  bool follows_gap = true;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    Strings cells = tab_cells(lines[i]);
    const bool has_tabs = trim(lines[i]).find('\t') != std::string_view::npos;
    if (!has_tabs) {
      cells = words(lines[i]);
      for (std::string& cell : cells) cell = unquoted(cell);
    }
    std::erase(cells, "");
    if (!cells.empty()) rows.push_back({i, cells, has_tabs, follows_gap});
    follows_gap = cells.empty();
  }
  return rows;
}

std::optional<Columns> take_heading(Rows& rows, const Strings& label_names) {
  constexpr int most_titles = 3;
  int titles = 0;
  for (auto row = rows.begin(); row != rows.end() && titles <= most_titles; ++row) {
    if (row->starts_with_hash()) continue;
    ++titles;
    const auto word = column_named(*row, {"word", "words", "token", "tokens", "form", "text"});
    const auto label = column_named(*row, label_names);
    if (!word || !label) continue;

    const Strings heading = row->cells;
    rows.erase(rows.begin(), row);
    std::erase_if(rows, [&](const Row& other) { return other.cells == heading; });
    return Columns{*word, *label, heading.size()};
  }
  return {};
}

LabelSet::LabelSet(const Rows& rows, std::string path) : path_(std::move(path)) {
  std::vector<const Row*> data;
  for (const Row& row : rows) {
    if (!row.starts_with_hash()) data.push_back(&row);
  }
  has_tabs_ = 2 * std::ranges::count_if(data, &Row::has_tabs) > std::ssize(data);
  for (const Row* row : data) {
    for (const std::string& label : row->labels) ++counts_[label];
  }
  // Titles are at the top, so in the second half even a rare label shows what labels look like.
  for (std::size_t i = 0; i < data.size(); ++i) {
    for (const std::string& label : data[i]->labels) {
      if (i < data.size() / 2 && is_rare(label)) continue;
      longest_usual_ = std::max(longest_usual_, label.size());
      usual_shapes_.insert(shape_of(label));
    }
  }
}

bool LabelSet::is_rare(const std::string& label) const {
  const auto found = counts_.find(label);
  return found == counts_.end() || found->second == 1;
}

bool LabelSet::has_only_rare(const Row& row) const {
  return !row.labels.empty() && std::ranges::all_of(row.labels, [&](auto& label) { return is_rare(label); });
}

bool LabelSet::is_foreign(const Row& row) const {
  if (!has_only_rare(row)) return false;
  const auto is_unusual = [&](const std::string& label) {
    const bool is_long = label.size() > std::max<std::size_t>(2 * longest_usual_, 8);
    return is_long || !usual_shapes_.contains(shape_of(label));
  };
  return (has_tabs_ && !row.has_tabs) || std::ranges::any_of(row.labels, is_unusual);
}

void LabelSet::pass_over_titles(Rows& rows) const {
  constexpr std::size_t enough_to_repeat = 20;
  auto first = rows.begin();
  for (; rows.end() - first > 1; ++first) {
    const bool stands_apart = !first->has_tabs && std::next(first)->follows_gap;
    if (!is_foreign(*first) && !(stands_apart && has_only_rare(*first) && rows.size() > enough_to_repeat))
      break;
    warn(
        line_error(path_, first->line, "passed over as a title; if it is data, move it further down").what());
  }
  if (rows.size() > enough_to_repeat && has_only_rare(*first))
    warn(line_error(path_, first->line, "read as data; if it is a title, remove it").what());
  rows.erase(rows.begin(), first);
}

void LabelSet::check(const Rows& rows) const {
  std::map<std::string, std::string> common;
  for (const auto& [label, count] : counts_) {
    if (count > 1) common.emplace(loose_spelling(label), label);
  }
  for (const Row& row : rows) {
    for (const std::string& label : row.labels) {
      if (!is_rare(label)) continue;
      if (has_tabs_ && !row.has_tabs)
        throw line_error(path_, row.line, "expected a tab after the word, as on the other lines");
      if (const auto twin = common.find(loose_spelling(label)); twin != common.end()) {
        const std::string doubt = fmt::format("'{}' occurs only here; is it '{}'?", label, twin->second);
        warn(line_error(path_, row.line, doubt).what());
      }
    }
  }
}

}  // namespace examples

// What dictionaries and tagged text share: each line has a word and its labels, which are sounds or a tag.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "../common/text.hpp"

namespace examples {

/// The pieces between tabs: trimmed, and without the quotes that a spreadsheet puts around some.
Strings tab_cells(std::string_view line);

struct Row {
  std::size_t line;
  Strings cells;  ///< none is empty; where tabs part them, they may hold spaces
  bool has_tabs;
  bool follows_gap;
  std::string word{};  ///< the format picks this and the labels from the cells
  Strings labels{};

  bool starts_with_hash() const { return cells.front().starts_with('#'); }
};

using Rows = std::vector<Row>;

/// The lines that are not blank.
Rows rows_of(const Strings& lines);

struct Columns {
  std::size_t word, label, count;
};

/// Looks near the top for a heading such as "word tag", in which one cell has one of these names. Removes it,
/// its repeats and what stands above it.
std::optional<Columns> take_heading(Rows& rows, const Strings& label_names);

/// Labels come from a small set and so repeat, which tells the data from a title or a slip of the keys.
class LabelSet {
 public:
  LabelSet(const Rows& rows, std::string path);

  /// Whether the row has labels of its own, which also look unlike the others or lack the file's tabs.
  bool is_foreign(const Row& row) const;

  /// Removes such rows from the top, and says so. Reports a first row that may or may not be one.
  void pass_over_titles(Rows& rows) const;

  /// Refuses a row that lacks the file's tabs and has a label of its own. Reports a label that occurs once
  /// and is nearly spelled as a common one.
  void check(const Rows& rows) const;

 private:
  bool is_rare(const std::string& label) const;
  bool has_only_rare(const Row& row) const;

  std::string path_;
  std::map<std::string, std::int64_t> counts_;
  bool has_tabs_ = false;
  std::set<std::string> usual_shapes_{""};
  std::size_t longest_usual_ = 0;
};

}  // namespace examples

// Pronouncing dictionaries.
#pragma once

#include <string>
#include <vector>

#include "../common/text.hpp"

namespace examples {

struct DictionaryEntry {
  std::string word;
  std::vector<Strings> pronunciations;
};

/// A word as a dictionary lists it: in lower case, with plain apostrophes and brackets.
std::string headword(const std::string& word, TextForm form);

/// Lines of a word and its sounds, as in CMUdict. Before a tab, a word may hold spaces. Words are
/// lower-cased, `word(2)` joins `word`, and the digits that mark stress are dropped.
std::vector<DictionaryEntry> read_dictionary(const std::string& path, TextForm form);

}  // namespace examples

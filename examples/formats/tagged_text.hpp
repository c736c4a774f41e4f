// Sentences with a tag for each word: their files, and how to score a tagger on them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../common/text.hpp"

namespace examples {

struct TaggedSentence {
  Strings words;
  Strings tags;
};

/// Reads CoNLL-U, for its universal part-of-speech tags; or a line for each word, with the word first and
/// its tag last unless a heading says otherwise, and an empty line after each sentence.
std::vector<TaggedSentence> read_tagged(const std::string& path, TextForm form);

/// Both in percent. The answers are the tags of all words, one sentence after another.
double accuracy(const std::vector<TaggedSentence>& sentences, const Strings& answers);

/// A span is right if its kind and both its ends are. Gives nothing unless some tags are like B-PER and
/// I-PER.
std::optional<double> span_f1(const std::vector<TaggedSentence>& sentences, const Strings& answers);

}  // namespace examples

#include "ops/src/sequence/prefix_search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <span>

namespace weft::detail {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

double log_add(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == never ? a : a + std::log1p(std::exp(b - a));
}

// A prefix is the number of a shorter one and one more label. The empty prefix has neither.
struct Prefix {
  std::int64_t shorter = -1;
  std::int64_t label = -1;

  auto operator<=>(const Prefix&) const = default;
};

// The log-probabilities of the paths that spell a prefix, by how they end.
struct Beam {
  Prefix prefix;
  double in_blank;
  double in_label;
  double total = log_add(in_blank, in_label);
};

class Search {
 public:
  explicit Search(const CTCDecodeOptions& options) : options_(options) {}

  void read(std::span<const double> frame) {
    std::vector<Beam> next;
    std::map<Prefix, std::size_t> places;
    for (const Beam& beam : beams_) {
      const std::int64_t last = beam.prefix.label;
      places[beam.prefix] = next.size();
      next.push_back(
          {beam.prefix, beam.total + frame[options_.blank], last < 0 ? never : beam.in_label + frame[last]});
    }
    // A new prefix has to beat one of a full set of old ones.
    const bool is_full = std::ssize(next) == options_.beam_width;
    const double to_beat = is_full ? std::ranges::min(next, {}, &Beam::total).total : never;

    for (const Beam& beam : beams_) {
      const std::int64_t number = number_of(beam.prefix);
      auto longer = places.lower_bound({number, 0});  // the beams that extend this one, by label
      for (std::int64_t label = 0; label < std::ssize(frame); ++label) {
        const double score = (label == beam.prefix.label ? beam.in_blank : beam.total) + frame[label];
        if (longer != places.end() && longer->first == Prefix{number, label}) {
          Beam& same = next[(longer++)->second];
          same = {same.prefix, same.in_blank, log_add(same.in_label, score)};
        } else if (label != options_.blank && score > to_beat) {
          next.push_back({{number, label}, never, score});
        }
      }
    }
    const auto kept = next.begin() + std::min<std::int64_t>(options_.beam_width, std::ssize(next));
    std::ranges::partial_sort(next, kept, std::greater{}, &Beam::total);
    beams_.assign(next.begin(), kept);
  }

  std::vector<std::int64_t> best() const {
    std::vector<std::int64_t> labels;
    for (Prefix at = beams_.front().prefix; at.label >= 0; at = prefixes_[at.shorter])
      labels.push_back(at.label);
    return {labels.rbegin(), labels.rend()};
  }

 private:
  std::int64_t number_of(Prefix prefix) {
    const auto [entry, is_new] = numbers_.try_emplace(prefix, std::ssize(prefixes_));
    if (is_new) prefixes_.push_back(prefix);
    return entry->second;
  }

  CTCDecodeOptions options_;
  std::vector<Beam> beams_{{Prefix{}, 0, never}};
  std::vector<Prefix> prefixes_;  // all that were ever among the beams
  std::map<Prefix, std::int64_t> numbers_;
};

}  // namespace

std::vector<std::int64_t> likeliest_spelling(const Tensor& log_probs, const CTCDecodeOptions& options) {
  const std::vector<double> values = log_probs.to_vector<double>();
  const std::int64_t classes = log_probs.size(1);
  Search search(options);
  for (std::int64_t t = 0; t < log_probs.size(0); ++t)
    search.read(std::span(values).subspan(t * classes, classes));
  return search.best();
}

}  // namespace weft::detail

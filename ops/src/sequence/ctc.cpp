#include <weft/creation.hpp>
#include <weft/ctc.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/scan.hpp>
#include <weft/views.hpp>

#include "ops/kernels/sequence_losses.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/twin.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <map>
#include <span>

namespace weft {

using namespace detail;

namespace {

void check_log_probs(const Tensor& log_probs, std::int64_t blank) {
  check_floating(log_probs, "the log-probabilities");
  check(log_probs.dim() == 2, "expected packed log-probabilities of shape [N, C], but got {}",
        log_probs.shape());
  check(blank >= 0 && blank < log_probs.size(1), "expected a blank among the {} classes, but got {}",
        log_probs.size(1), blank);
}

// A path is in label s of its target, or in blank s, which comes before that label. The state holds the
// log-probability of each, [B, L + 1] twice.
Tensor plain_losses(const PackedSequence& log_probs, const PackedSequence& targets, std::int64_t blank) {
  using Tensors = std::vector<Tensor>;
  const Device device = log_probs.data().device();
  const std::int64_t width = targets.layout().max_length() + 1;
  const Tensor labels = pad_packed_sequence(targets, {true, blank, width}).padded;
  auto previous = [](const Tensor& x, Scalar first) { return pad(x, {1, -1}, {.value = first}); };

  auto step = [&](const Tensor& frames, const Tensors& state) {
    const Tensor& in_blank = state[0];
    const Tensor& in_label = state[1];
    const Tensor& own_labels = state[2];
    const Tensor before_label = logaddexp(in_blank, previous(in_label, log_of_impossible));
    // Only a blank keeps two equal labels apart.
    const Tensor entering = where(own_labels == previous(own_labels, blank), in_blank, before_label);
    return ScanStep{.output = frames,
                    .state = {before_label + narrow(frames, 1, blank, 1),
                              logaddexp(in_label, entering) + gather(frames, 1, own_labels), own_labels}};
  };
  const Tensor nowhere = full(labels.shape(), log_of_impossible, {.dtype = DType::float64, .device = device});
  const Tensor at_start = masked_fill(nowhere, arange(width, {.device = device}) == 0, 0);
  const Tensor frames = clamp(to(log_probs.data(), DType::float64), log_of_impossible);
  const Tensors last = scan(step, log_probs.with_data(frames), {at_start, nowhere, labels}).state;

  const Tensor ends = unsqueeze(table_on(device, targets.layout(), LayoutTable::lengths), 1);
  const Tensor spelled = flatten(gather(logaddexp(last[0], previous(last[1], log_of_impossible)), 1, ends));
  return to(where(spelled < log_of_impossible / 10, INFINITY, 0 - spelled), log_probs.data().dtype());
}

struct FusedCtc {
  SequenceLayout frames;
  SequenceLayout targets;
  std::int64_t blank;
  Tensor slopes{};  // of each sequence's loss, which the kernel finds on its way

  Tensor twin(const Tensor& log_probs, const Tensor& labels) const {
    return plain_losses({log_probs, frames}, {labels, targets}, blank);
  }

  Tensor forward(FusedKernels& kernels, const Tensor& log_probs, const Tensor& labels) {
    const Tensor input = compact(log_probs);
    const Tensor spelled = compact(labels);
    Tensor losses = allocate_like(input, {frames.size()});
    if (is_tracked({log_probs})) slopes = allocate_like(input);
    const Ctc problem{.dtype = input.dtype(),
                      .frames = sequences_on(input.device(), frames),
                      .targets = sequences_on(input.device(), targets),
                      .longest_target = targets.max_length(),
                      .classes = input.size(1),
                      .blank = blank,
                      .log_probs = data_of(input),
                      .labels = view_of(spelled).as<std::int64_t>(),
                      .losses = data_of(losses),
                      .slopes = data_of(slopes)};
    if (!kernels.ctc(problem)) return {};
    return losses;
  }

  void backward(FusedKernels& /*kernels*/, Backward& back, const Saved& /*log_probs*/,
                const Saved& /*labels*/) const {
    back.give(0, slopes * expand_steps(unsqueeze(back.grad(), 1), frames).data());
  }
};

// Rounding can take the loss of a target that is all but certain below 0. That is taken off the value, not
// the gradient. Scores that are not normalized may truly give a loss below 0, which stays.
Tensor without_rounding_below_zero(const Tensor& losses, std::int64_t frames) {
  const double epsilon = losses.dtype() == DType::float32 ? FLT_EPSILON : DBL_EPSILON;
  const Tensor below = clamp(losses.detach(), std::nullopt, 0);
  return losses - where(below > -4 * epsilon * static_cast<double>(frames), below, 0);
}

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

class PrefixBeamSearch {
 public:
  explicit PrefixBeamSearch(const CTCDecodeOptions& options) : options_(options) {}

  void read(std::span<const double> frame) {
    std::vector<Beam> next;
    std::map<Prefix, std::size_t> positions;
    for (const Beam& beam : beams_) {
      const std::int64_t last = beam.prefix.label;
      positions[beam.prefix] = next.size();
      next.push_back(
          {beam.prefix, beam.total + frame[options_.blank], last < 0 ? never : beam.in_label + frame[last]});
    }
    // A new prefix has to beat one of a full set of old ones.
    const bool is_full = std::ssize(next) == options_.beam_width;
    const double to_beat = is_full ? std::ranges::min(next, {}, &Beam::total).total : never;

    for (const Beam& beam : beams_) {
      const std::int64_t number = number_of(beam.prefix);
      auto longer = positions.lower_bound({number, 0});  // the beams that extend this one, by label
      for (std::int64_t label = 0; label < std::ssize(frame); ++label) {
        const double score = (label == beam.prefix.label ? beam.in_blank : beam.total) + frame[label];
        if (longer != positions.end() && longer->first == Prefix{number, label}) {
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
    for (Prefix at = beams_.front().prefix; at.label >= 0; at = prefixes_[at.shorter]) {
      labels.push_back(at.label);
    }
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

// CTC's prefix beam search over one sequence's log-probabilities [T, C], on the host.
std::vector<std::int64_t> likeliest_spelling(const Tensor& log_probs, const CTCDecodeOptions& options) {
  const std::vector<double> values = log_probs.to_vector<double>();
  const std::int64_t classes = log_probs.size(1);
  PrefixBeamSearch search(options);
  for (std::int64_t t = 0; t < log_probs.size(0); ++t) {
    search.read(std::span(values).subspan(t * classes, classes));
  }
  return search.best();
}

}  // namespace

Tensor ctc_loss(const PackedSequence& log_probs, const PackedSequence& targets,
                const CTCLossOptions& options) {
  const Op op("ctc_loss");
  check_log_probs(log_probs.data(), options.blank);
  check(targets.size() == log_probs.size(), "expected a target for each of the {} sequences, but got {}",
        log_probs.size(), targets.size());
  check_same_device(log_probs.data(), targets.data());
  check_classes(targets, "targets", log_probs.data().size(1), options.blank);

  Tensor losses = run_fused(FusedCtc{log_probs.layout(), targets.layout(), options.blank}, log_probs.data(),
                            targets.data());
  losses = without_rounding_below_zero(losses, log_probs.layout().max_length());
  if (options.zero_infinity) losses = masked_fill(losses, losses == INFINITY, 0);
  if (options.reduction == Reduction::none) return losses;
  if (options.reduction == Reduction::sum || targets.size() == 0) return sum(losses);
  return mean(losses / clamp(table_on(losses.device(), targets.layout(), LayoutTable::lengths), 1));
}

PackedSequence ctc_decode(const PackedSequence& log_probs, const CTCDecodeOptions& options) {
  const Op op("ctc_decode");
  const Tensor frames = log_probs.data().detach();
  check_log_probs(frames, options.blank);
  check(options.beam_width > 0, "expected a beam_width of at least 1, but got {}", options.beam_width);
  check_all(frames < INFINITY, "expected log-probabilities, but got NaN or +inf");

  // The results' lengths depend on the values, so the host has to read them.
  const bool is_greedy = options.beam_width == 1;
  const auto likeliest =
      is_greedy ? argmax(frames, 1).to_vector<std::int64_t>() : std::vector<std::int64_t>();
  const std::vector<std::int64_t>& offsets = log_probs.layout().offsets();
  std::vector<std::int64_t> labels;
  std::vector<std::int64_t> lengths;
  for (std::int64_t b = 0; b < log_probs.size(); ++b) {
    const std::int64_t before = std::ssize(labels);
    if (is_greedy) {
      for (std::int64_t n = offsets[b]; n < offsets[b + 1]; ++n) {
        const bool repeats = n > offsets[b] && likeliest[n] == likeliest[n - 1];
        if (likeliest[n] != options.blank && !repeats) labels.push_back(likeliest[n]);
      }
    } else {
      const auto best = likeliest_spelling(narrow(frames, 0, offsets[b], log_probs.lengths()[b]), options);
      labels.insert(labels.end(), best.begin(), best.end());
    }
    lengths.push_back(std::ssize(labels) - before);
  }
  return {from_vector(labels, {std::ssize(labels)}, {.device = frames.device()}), std::move(lengths)};
}

}  // namespace weft

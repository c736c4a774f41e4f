#include "nn/src/decoding/key_table.hpp"

#include <weft/autograd.hpp>
#include <weft/checks.hpp>
#include <weft/creation.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/views.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

namespace weft::detail {

using namespace checks;

namespace {

Shape with_rows(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

Tensor zero_rows(const Tensor& like, std::int64_t rows) {
  return zeros(with_rows(like.shape(), rows), {.dtype = like.dtype(), .device = like.device()});
}

void check_continues(const Tensor& table, const Tensor& rows, const char* argument) {
  check_needs_no_graph(rows);
  check_like(table, rows, "the cache");
  check_shape(rows, with_rows(table.shape(), rows.size(0)), argument);
}

}  // namespace

void check_needs_no_graph(const Tensor& x) {
  check(!is_grad_enabled() || !x.defined() || !x.requires_grad(),
        "expected gradients to be off beside a cache, which holds no graph; decode under NoGrad");
}

KeyTable::KeyTable(const nn::KeysAndValues& like)
    : keys_(zero_rows(like.key.data(), 0)),
      values_(zero_rows(like.value.data(), 0)),
      previous_rows_(std::make_shared<std::vector<std::int64_t>>()),
      sequences_(like.key.size()) {}

std::vector<std::int64_t> KeyTable::lengths() const {
  std::vector<std::int64_t> lengths(sequences_.size());
  std::ranges::transform(sequences_, lengths.begin(), &Sequence::length);
  return lengths;
}

std::int64_t KeyTable::tokens() const {
  std::int64_t total = 0;
  for (const Sequence& sequence : sequences_) total += sequence.length();
  return total;
}

void KeyTable::check_count(std::int64_t sequences) const {
  check(std::ssize(sequences_) == sequences,
        "expected the cache's {} sequences, but got {}; clear it for another batch", sequences_.size(),
        sequences);
}

void KeyTable::append(const nn::KeysAndValues& fresh, bool will_grow) {
  const SequenceLayout& added = fresh.key.layout();
  check(fresh.value.layout() == added, "expected value with the key's lengths, but got others");
  check_count(added.size());
  check_continues(keys_, fresh.key.data(), "key");
  check_continues(values_, fresh.value.data(), "value");
  if (used_ + added.tokens() > keys_.size(0)) repack(added.tokens(), will_grow);

  copy_(narrow(keys_, 0, used_, added.tokens()), fresh.key.data());
  copy_(narrow(values_, 0, used_, added.tokens()), fresh.value.data());
  for (std::int64_t b = 0; b < added.size(); ++b) {
    Sequence& sequence = sequences_[b];
    for (std::int64_t i = 0; i < added.lengths()[b]; ++i, ++used_) {
      (*previous_rows_)[used_] = std::exchange(sequence.last_row, used_);
    }
    sequence.held += added.lengths()[b];
  }
}

void KeyTable::reorder(const std::vector<std::int64_t>& parents) {
  std::vector<Sequence> children;
  children.reserve(parents.size());
  for (const std::int64_t parent : parents) {
    check(parent >= 0 && parent < std::ssize(sequences_),
          "expected parents among the cache's {} sequences, but got {}", sequences_.size(), parent);
    children.push_back(sequences_[parent]);
  }
  sequences_ = std::move(children);
  shrink_if_sparse();
}

void KeyTable::truncate(const std::vector<std::int64_t>& lengths) {
  check_count(std::ssize(lengths));
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    Sequence& sequence = sequences_[b];
    check(lengths[b] >= 0 && lengths[b] <= sequence.length(),
          "expected a length between 0 and {} for sequence {}, but got {}", sequence.length(), b, lengths[b]);
    sequence.freed = std::min(sequence.freed, lengths[b]);
    for (; sequence.length() > lengths[b]; --sequence.held) {
      sequence.last_row = (*previous_rows_)[sequence.last_row];
    }
  }
  shrink_if_sparse();
}

void KeyTable::keep_last(std::int64_t count) {
  for (Sequence& sequence : sequences_) {
    const std::int64_t surplus = std::max<std::int64_t>(sequence.held - count, 0);
    sequence.held -= surplus;
    sequence.freed += surplus;
  }
  shrink_if_sparse();
}

void KeyTable::shrink_if_sparse() {
  std::int64_t held = 0;
  for (const Sequence& sequence : sequences_) held += sequence.held;
  if (4 * held < used_) repack();
}

void KeyTable::repack(std::int64_t coming, bool will_grow) {
  std::vector<std::int64_t> counts(sequences_.size());
  std::ranges::transform(sequences_, counts.begin(), &Sequence::held);
  const std::vector<std::int64_t> rows = last_rows(counts);

  std::vector<std::int64_t> kept;  // the old row of each new one
  std::vector<std::int64_t> new_rows(used_, -1);
  std::vector<std::int64_t> previous;
  auto row = rows.begin();
  for (Sequence& sequence : sequences_) {
    for (std::int64_t i = 0; i < sequence.held; ++i, ++row) {
      if (new_rows[*row] < 0) {
        new_rows[*row] = std::ssize(kept);
        kept.push_back(*row);
        previous.push_back(0);
      }
      if (i > 0) previous[new_rows[*row]] = sequence.last_row;
      sequence.last_row = new_rows[*row];
    }
  }

  // Room in proportion keeps the copying constant for each token.
  used_ = std::ssize(kept);
  const std::int64_t capacity = will_grow ? (used_ + coming) * 5 / 4 + 16 : used_ + coming;
  kept.resize(capacity);
  previous.resize(capacity);
  previous_rows_ = std::make_shared<std::vector<std::int64_t>>(std::move(previous));
  const Tensor index = from_vector(kept, {capacity}, {.device = keys_.device()});
  for (Tensor* table : {&keys_, &values_}) {
    *table = used_ > 0 ? index_select(*table, 0, index) : zero_rows(*table, capacity);
  }
}

std::vector<std::int64_t> KeyTable::last_rows(const std::vector<std::int64_t>& counts) const {
  std::vector<std::int64_t> rows(std::reduce(counts.begin(), counts.end()));
  const std::int64_t* previous = previous_rows_->data();
  auto place = rows.rbegin();
  for (std::int64_t b = std::ssize(counts) - 1; b >= 0; --b) {
    for (std::int64_t left = counts[b], row = sequences_[b].last_row; left > 0; --left, row = previous[row]) {
      *place++ = row;
    }
  }
  return rows;
}

PackedSequence KeyTable::attend(const PackedSequence& query, const AttentionOptions& options) const {
  for (const Tensor& x : {query.data(), options.attn_mask.bias(), options.key_padding_mask.bias()}) {
    check_needs_no_graph(x);
  }
  check_count(query.size());
  const bool has_column_for_each_key =
      options.attn_mask.defined() || options.key_padding_mask.defined() || options.weights != nullptr;
  std::vector<std::int64_t> counts;
  counts.reserve(sequences_.size());
  for (std::int64_t b = 0; b < query.size(); ++b) {
    const Sequence& sequence = sequences_[b];
    const std::int64_t queries = query.lengths()[b];
    const std::int64_t window =
        std::clamp<std::int64_t>(options.window.value_or(INT64_MAX), 0, sequence.length());
    const std::int64_t seen =
        queries > 0 ? std::clamp<std::int64_t>(queries + window - 1, 0, sequence.length()) : 0;
    check(seen <= sequence.held,
          "expected queries that see only the last {} keys of sequence {}, as keep_last has freed the "
          "others, but they see {}; pass a window, and keep at least window - 1 tokens",
          sequence.held, b, seen);
    counts.push_back(has_column_for_each_key ? sequence.held : seen);
  }
  return indexed_attention(query, keys_, values_, last_rows(counts), SequenceLayout(counts), options);
}

}  // namespace weft::detail

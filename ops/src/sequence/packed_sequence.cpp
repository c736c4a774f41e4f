// Making a packed batch, and rearranging its tokens.
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/packed_sequence.hpp>
#include <weft/views.hpp>

#include "engine/src/tensor/op.hpp"
#include "ops/src/sequence/layout.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <algorithm>
#include <ostream>
#include <span>

namespace weft {

using namespace detail;

namespace {

void check_tokens(const Tensor& data, std::int64_t tokens) {
  check(data.dim() > 0 && data.size(0) == tokens,
        "expected data of shape [{}, ...], the sum of the lengths, but got {}", tokens, data.shape());
}

// Wrong lengths are refused before any table is made for them.
SequenceLayout layout_for(const Tensor& data, std::vector<std::int64_t> lengths) {
  const Op op("PackedSequence");
  check_tokens(data, checked_total(lengths));
  return SequenceLayout(std::move(lengths));
}

std::int64_t wrap_sequence(std::int64_t index, std::int64_t count) {
  check(index >= -count && index < count,
        "index out of range (expected to be in range of [{}, {}], but got {})", -count, count - 1, index);
  return index < 0 ? index + count : index;
}

// The token at `rows[b] + shift` for each sequence.
Tensor one_token_each(const PackedSequence& packed, std::span<const std::int64_t> rows, std::int64_t shift) {
  check_none_empty(packed.layout());
  std::vector<std::int64_t> chosen(rows.begin(), rows.end());
  for (std::int64_t& row : chosen) row += shift;
  return rows_at(packed.data(), chosen);
}

// As in `cat`, an empty vector goes with any shape.
void check_same_tokens(const Tensor& first, const Tensor& other, std::size_t batch) {
  const bool has_empty_vector = first.shape() == Shape{0} || other.shape() == Shape{0};
  check(has_empty_vector || without_dim(first.shape(), 0) == without_dim(other.shape(), 0),
        "expected data that differ only in dim 0, but got {} and {} (batch {})", first.shape(), other.shape(),
        batch);
}

// `count` rows from `first`, of one of several tensors. The step is positive, or -1.
struct RowSlice {
  std::int64_t first;
  std::int64_t count;
  std::int64_t step = 1;
  std::size_t source = 0;
};

// A copy of the slices, one after another. Long ones are not worth an index for each row.
Tensor rows_in(const std::vector<Tensor>& sources, const std::vector<RowSlice>& slices) {
  constexpr std::int64_t long_slice = 256;
  std::int64_t total = 0;
  for (const RowSlice& part : slices) total += part.count;
  if (total > long_slice * std::ssize(slices)) {
    std::vector<Tensor> pieces;
    pieces.reserve(slices.size());
    for (const auto& [first, count, step, source] : slices) {
      const Tensor& x = sources[source];
      pieces.push_back(step < 0
                           ? flip(narrow(x, 0, first + 1 - count, count), 0)
                           : slice(x, 0, first, count > 0 ? first + (count - 1) * step + 1 : first, step));
    }
    return cat(pieces);
  }
  std::vector<std::int64_t> starts{0};
  for (const Tensor& x : sources) starts.push_back(starts.back() + x.size(0));
  std::vector<std::int64_t> rows;
  rows.reserve(total);
  for (const RowSlice& part : slices) {
    for (std::int64_t i = 0; i < part.count; ++i) {
      rows.push_back(starts[part.source] + part.first + i * part.step);
    }
  }
  return rows_at(sources.size() == 1 ? sources[0] : cat(sources), rows);
}

}  // namespace

PackedSequence::PackedSequence(Tensor data, std::vector<std::int64_t> lengths)
    : layout_(layout_for(data, std::move(lengths))), data_(std::move(data)) {}

PackedSequence::PackedSequence(Tensor data, SequenceLayout layout)
    : layout_(std::move(layout)), data_(std::move(data)) {
  const Op op("PackedSequence");
  check_tokens(data_, layout_.tokens());
}

Tensor PackedSequence::operator[](StrictInt index) const {
  const Op op("PackedSequence[]");
  const std::int64_t b = wrap_sequence(index, size());
  return narrow(data_, 0, layout_.offsets()[b], lengths()[b]);
}

Tensor PackedSequence::time_major() const {
  const Op op("time_major");
  return index_select(data_, 0, table_on(data_.device(), layout_, LayoutTable::to_time_major));
}

PackedSequence PackedSequence::from_time_major(const Tensor& data, const SequenceLayout& layout) {
  const Op op("from_time_major");
  check_tokens(data, layout.tokens());
  return {index_select(data, 0, table_on(data.device(), layout, LayoutTable::from_time_major)), layout};
}

std::vector<std::int64_t> detail::checked_lengths(const std::vector<Tensor>& sequences) {
  check(!sequences.empty(), "expected at least one sequence, but got none");
  const Tensor& first = sequences.front();
  std::vector<std::int64_t> lengths;
  for (const Tensor& sequence : sequences) {
    const std::size_t b = lengths.size();
    check(sequence.defined(), "expected sequence {} to be a tensor, but got an undefined one", b);
    check(sequence.dim() > 0, "expected sequence {} to have a time dim, but got a 0-d tensor", b);
    check(with_size(sequence.shape(), 0, 0) == with_size(first.shape(), 0, 0),
          "expected sequence {} to have the trailing dims of sequence 0, of shape {}, but got {}", b,
          first.shape(), sequence.shape());
    check(sequence.dtype() == first.dtype() && sequence.device() == first.device(),
          "expected sequence {} to have the dtype and device of sequence 0, {} on {}, but got {} on {}", b,
          first.dtype(), first.device(), sequence.dtype(), sequence.device());
    lengths.push_back(sequence.size(0));
  }
  return lengths;
}

PackedSequence pack_sequence(const std::vector<Tensor>& sequences) {
  const Op op("pack_sequence");
  std::vector<std::int64_t> lengths = checked_lengths(sequences);
  return {cat(sequences), std::move(lengths)};
}

std::vector<Tensor> unpack_sequence(const PackedSequence& packed) {
  const Op op("unpack_sequence");
  return split(packed.data(), packed.lengths());
}

Tensor first_step(const PackedSequence& packed) {
  const Op op("first_step");
  return one_token_each(packed, std::span(packed.layout().offsets()).first(packed.size()), 0);
}

Tensor last_step(const PackedSequence& packed) {
  const Op op("last_step");
  return one_token_each(packed, std::span(packed.layout().offsets()).last(packed.size()), -1);
}

PackedSequence reverse(const PackedSequence& packed) {
  const Op op("reverse");
  std::vector<RowSlice> slices;
  slices.reserve(packed.size());
  for (std::int64_t b = 0; b < packed.size(); ++b) {
    slices.push_back({packed.layout().offsets()[b + 1] - 1, packed.lengths()[b], -1});
  }
  return packed.with_data(rows_in({packed.data()}, slices));
}

PackedSequence slice_steps(const PackedSequence& packed, StrictInt start, StrictInt end, StrictInt step) {
  const Op op("slice_steps");
  check(step > 0, "expected a positive step, but got {}", step);
  std::vector<RowSlice> slices;
  std::vector<std::int64_t> lengths;
  for (std::int64_t b = 0; b < packed.size(); ++b) {
    auto row_at = [&, length = packed.lengths()[b]](std::int64_t position) {
      return packed.layout().offsets()[b] +
             std::clamp<std::int64_t>(position < 0 ? position + length : position, 0, length);
    };
    const std::int64_t first = row_at(start);
    lengths.push_back(row_at(end) > first ? (row_at(end) - first - 1) / step + 1 : 0);
    slices.push_back({first, lengths.back(), step});
  }
  return {rows_in({packed.data()}, slices), std::move(lengths)};
}

PackedSequence cat_steps(const std::vector<PackedSequence>& batches) {
  const Op op("cat_steps");
  check(!batches.empty(), "expected at least one batch, but got none");
  const std::int64_t count = batches.front().size();
  std::vector<Tensor> data;
  for (const PackedSequence& batch : batches) {
    check(batch.size() == count, "expected batch {} to have the {} sequences of batch 0, but got {}",
          data.size(), count, batch.size());
    check_same_tokens(batches.front().data(), batch.data(), data.size());
    data.push_back(batch.data());
  }

  std::vector<RowSlice> slices;
  std::vector<std::int64_t> lengths(count);
  for (std::int64_t b = 0; b < count; ++b) {
    for (std::size_t i = 0; i < batches.size(); ++i) {
      slices.push_back(
          {.first = batches[i].layout().offsets()[b], .count = batches[i].lengths()[b], .source = i});
      lengths[b] += slices.back().count;
    }
  }
  return {rows_in(data, slices), std::move(lengths)};
}

PackedSequence select_sequences(const PackedSequence& packed, const std::vector<std::int64_t>& indices) {
  const Op op("select_sequences");
  std::vector<RowSlice> slices;
  std::vector<std::int64_t> lengths;
  for (const std::int64_t index : indices) {
    const std::int64_t b = wrap_sequence(index, packed.size());
    slices.push_back({packed.layout().offsets()[b], packed.lengths()[b]});
    lengths.push_back(packed.lengths()[b]);
  }
  return {rows_in({packed.data()}, slices), std::move(lengths)};
}

std::string to_string(const PackedSequence& packed) {
  constexpr std::int64_t edge = 3;  // a long batch shows so many sequences at each end
  const bool is_long = packed.size() > 4 * edge;
  std::string text = "PackedSequence(lengths=" + to_string(packed.lengths());
  for (std::int64_t b = 0; b < packed.size(); ++b) {
    if (is_long && b == edge) {
      text += ",\n...";
      b = packed.size() - edge;
    }
    text += ",\n" + to_string(packed[b]);
  }
  return text + ")";
}

std::string to_string(const std::vector<std::int64_t>& lengths) {
  std::string text;
  for (const std::int64_t length : lengths) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "[" + text + "]";
}

std::ostream& operator<<(std::ostream& out, const PackedSequence& packed) { return out << to_string(packed); }

std::ostream& operator<<(std::ostream& out, const std::vector<std::int64_t>& lengths) {
  return out << to_string(lengths);
}

}  // namespace weft

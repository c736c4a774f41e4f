#include "ops/src/sequence/padding.hpp"

#include <weft/indexing.hpp>
#include <weft/views.hpp>

#include "ops/src/tensor/indexing.hpp"
#include "ops/src/tensor/parts.hpp"

#include <algorithm>

namespace weft {
namespace detail {
namespace {

// Each token's row in the padded batch, once its two leading dims are merged.
Tensor grid_rows(const Padding& padding, bool batch_first, Device device) {
  const SequenceLayout& layout = padding.layout;
  const std::int64_t next_sequence = batch_first ? padding.width : 1;
  const std::int64_t next_step = batch_first ? 1 : layout.size();
  std::vector<std::int64_t> rows = padding.is_on_right() ? token_numbers(layout) : padding.columns;
  for (std::int64_t b = 0; b < layout.size(); ++b) {
    for (std::int64_t& row : std::span(rows).subspan(layout.offsets()[b], layout.lengths()[b])) {
      row = b * next_sequence + row * next_step;
    }
  }
  return index_on(device, rows);
}

void check_lengths_fit(const std::vector<std::int64_t>& lengths, std::int64_t width) {
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    check(lengths[b] >= 0 && lengths[b] <= width,
          "expected lengths between 0 and the padded length {}, but got {} for sequence {}", width,
          lengths[b], b);
  }
}

// The length of the time axis.
std::int64_t checked_width(const Tensor& padded, const std::vector<std::int64_t>& lengths, bool batch_first) {
  check(padded.dim() >= 2, "expected a padded batch with a time and a batch dim, but got shape {}",
        padded.shape());
  const std::int64_t count = padded.size(batch_first ? 0 : 1);
  check(std::ssize(lengths) == count, "expected {} lengths, one for each sequence of shape {}, but got {}",
        count, padded.shape(), lengths.size());
  return padded.size(batch_first ? 1 : 0);
}

}  // namespace

Padding padded_on_right(const std::vector<std::int64_t>& lengths, std::int64_t width) {
  check_lengths_fit(lengths, width);
  return {SequenceLayout(lengths), width};
}

Tensor packed_rows(const Tensor& padded, const Padding& padding, bool batch_first) {
  // Merging the leading dims of a transposed batch would copy all of it.
  const bool is_transposed = padded.stride(0) < padded.stride(1);
  return index_select(flatten(is_transposed ? transpose(padded, 0, 1) : padded, 0, 1), 0,
                      grid_rows(padding, batch_first != is_transposed, padded.device()));
}

Tensor padded_rows(const Tensor& rows, const Padding& padding, bool batch_first, Scalar fill) {
  Shape shape = rows.shape();
  shape[0] = padding.width;
  shape.insert(batch_first ? 0 : 1, padding.layout.size());
  Tensor padded = filled(shape, fill, rows.dtype(), rows.device());
  const Tensor index = grid_rows(padding, batch_first, rows.device());
  put_slices(flatten(padded, 0, 1), 0, index, rows, false);
  return record(std::move(padded), {rows}, [index](Backward& back) {
    back.give(0, index_select(flatten(back.grad(), 0, 1), 0, index));
  });
}

}  // namespace detail

using namespace detail;

Tensor pad_sequence(const std::vector<Tensor>& sequences, const PadSequenceOptions& options) {
  const Op op("pad_sequence");
  const std::vector<std::int64_t> lengths = checked_lengths(sequences);
  const std::int64_t width = std::ranges::max(lengths);
  const std::int64_t batch_dim = options.batch_first ? 0 : 1;
  auto place_of = [=, side = options.padding_side](std::int64_t b, std::int64_t length) {
    const Range steps{0, side == PaddingSide::left ? width - length : 0, length};
    return [=](const Tensor& batch) { return steps(Position{batch_dim, b}(batch)); };
  };

  const Tensor& first = sequences.front();
  Shape shape = with_size(first.shape(), 0, width);
  shape.insert(batch_dim, std::ssize(sequences));
  Tensor padded = filled(shape, options.padding_value, first.dtype(), first.device());
  for (std::int64_t b = 0; b < std::ssize(sequences); ++b) {
    backend_of(padded).copy(view_of(place_of(b, lengths[b])(padded)), view_of(sequences[b]));
  }
  return record(std::move(padded), pool::Vector<Operand>(sequences.begin(), sequences.end()),
                Repeatable{[lengths, place_of](Backward& back) {
                  for (std::int64_t b = 0; b < std::ssize(lengths); ++b) {
                    if (back.needs(b)) back.give(b, part_of(back.grad(), place_of(b, lengths[b])));
                  }
                }});
}

std::vector<Tensor> unpad_sequence(const Tensor& padded, const std::vector<std::int64_t>& lengths,
                                   const PackOptions& options) {
  const Op op("unpad_sequence");
  check_lengths_fit(lengths, checked_width(padded, lengths, options.batch_first));
  std::vector<Tensor> sequences = unbind(padded, options.batch_first ? 0 : 1);
  for (std::size_t b = 0; b < lengths.size(); ++b) sequences[b] = narrow(sequences[b], 0, 0, lengths[b]);
  return sequences;
}

PackedSequence pack_padded_sequence(const Tensor& padded, const std::vector<std::int64_t>& lengths,
                                    const PackOptions& options) {
  const Op op("pack_padded_sequence");
  const Padding padding = padded_on_right(lengths, checked_width(padded, lengths, options.batch_first));
  return {packed_rows(padded, padding, options.batch_first), padding.layout};
}

PaddedSequence pad_packed_sequence(const PackedSequence& packed, const PadPackedOptions& options) {
  const Op op("pad_packed_sequence");
  const std::int64_t longest = packed.layout().max_length();
  const std::int64_t width = options.total_length.value_or(longest);
  check(width >= longest, "expected total_length of at least {}, the longest sequence's, but got {}", longest,
        width);
  const Padding padding{packed.layout(), width};
  return {padded_rows(packed.data(), padding, options.batch_first, options.padding_value), packed.lengths()};
}

}  // namespace weft

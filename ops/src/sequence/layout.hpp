// What the ops on sequences ask of a layout: its tokens' numbers, its tables on a device, and checks.
#pragma once

#include <weft/packed_sequence.hpp>

#include "ops/kernels/sequences.hpp"

namespace weft::detail {

SequenceLayout equal_lengths(std::int64_t count, std::int64_t length);

// [N]: each sequence's tokens, numbered upwards from its start, or from 0 without starts.
std::vector<std::int64_t> token_numbers(const SequenceLayout& layout,
                                        const std::vector<std::int64_t>& starts = {});

// An int64 vector on a device.
Tensor index_on(Device device, const std::vector<std::int64_t>& values);

// A copy of the given rows.
Tensor rows_at(const Tensor& x, const std::vector<std::int64_t>& rows);

enum class LayoutTable : std::uint8_t {
  lengths,          // [B]
  offsets,          // [B + 1]
  owners,           // [N]: each token's sequence
  to_time_major,    // [N]: `index_select` by it turns `data()` into `time_major()`
  from_time_major,  // [N]: and back
  // [B + N]: the sequence in each slot, which is a rank by falling length; then, step after step, the token
  // that each running slot reads.
  loop,
  reverse_loop,  // the same, with each sequence read from its end
};

// Made and uploaded on first use, and then shared by all threads and all copies of the layout. Never write to
// it.
Tensor table_on(Device device, const SequenceLayout& layout, LayoutTable table);

// As kernels take a layout. It is valid while the layout lives.
Sequences sequences_on(Device device, const SequenceLayout& layout);

// Empty sequences take no memory in a tensor, however many they are, but they do in a layout.
void check_sequence_count(std::int64_t count);

// The sum of the lengths. Refuses one that no sequence can have.
std::int64_t checked_total(const std::vector<std::int64_t>& lengths);

// Refuses sequences that differ in more than their lengths.
std::vector<std::int64_t> checked_lengths(const std::vector<Tensor>& sequences);

// Names the first sequence whose lengths differ.
void check_same_layout(const SequenceLayout& a, const SequenceLayout& b);

void check_none_empty(const SequenceLayout& layout);

// Refuses tokens that are not int64 in [0, count), or that are the blank.
void check_classes(const PackedSequence& packed, const char* argument, std::int64_t count,
                   std::int64_t blank = -1);

}  // namespace weft::detail

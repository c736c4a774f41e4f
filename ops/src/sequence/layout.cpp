#include "ops/src/sequence/layout.hpp"

#include <weft/indexing.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>

namespace weft {
namespace detail {
namespace {

using Table = std::vector<std::int64_t>;

Table inverse(const Table& permutation) {
  Table result(permutation.size());
  for (std::int64_t i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

Table owners(const SequenceLayout& layout) {
  Table result;
  result.reserve(layout.tokens());
  for (std::int64_t b = 0; b < layout.size(); ++b) result.resize(layout.offsets()[b + 1], b);
  return result;
}

// Appends to `rows`.
Table time_major_order(const SequenceLayout& layout, Table rows = {}, bool reverse = false) {
  rows.reserve(rows.size() + layout.tokens());
  const Table& batch_sizes = layout.batch_sizes();
  for (std::int64_t step = 0; step < std::ssize(batch_sizes); ++step) {
    for (std::int64_t place = 0; place < batch_sizes[step]; ++place) {
      const std::int64_t b = layout.sorted_indices()[place];
      rows.push_back(reverse ? layout.offsets()[b + 1] - 1 - step : layout.offsets()[b] + step);
    }
  }
  return rows;
}

Table table_on_host(const SequenceLayout& layout, LayoutTable table) {
  switch (table) {
    case LayoutTable::lengths: return layout.lengths();
    case LayoutTable::offsets: return layout.offsets();
    case LayoutTable::owners: return owners(layout);
    case LayoutTable::to_time_major: return time_major_order(layout);
    case LayoutTable::loop: return time_major_order(layout, layout.sorted_indices());
    case LayoutTable::reverse_loop: return time_major_order(layout, layout.sorted_indices(), true);
    case LayoutTable::from_time_major: break;
  }
  return inverse(time_major_order(layout));
}

}  // namespace

// Tables that may be as long as the data, and so are made on first use.
class LazyTables {
 public:
  const Table& batch_sizes(const SequenceLayout& layout) {
    std::call_once(has_batch_sizes_, [&] {
      batch_sizes_.reserve(layout.max_length());
      for (std::int64_t running = layout.size(); running > 0; --running) {
        batch_sizes_.resize(layout.lengths()[layout.sorted_indices()[running - 1]], running);
      }
    });
    return batch_sizes_;
  }

  Tensor on(Device device, const SequenceLayout& layout, LayoutTable table) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [kind, values] : tables_) {
      if (kind == table && values.device() == device) return values;
    }
    return tables_.emplace_back(table, index_on(device, table_on_host(layout, table))).second;
  }

 private:
  std::once_flag has_batch_sizes_;
  Table batch_sizes_;
  std::mutex mutex_;
  std::vector<std::pair<LayoutTable, Tensor>> tables_;
};

SequenceLayout equal_lengths(std::int64_t count, std::int64_t length) {
  check_sequence_count(count);
  return SequenceLayout(std::vector<std::int64_t>(count, length));
}

std::vector<std::int64_t> token_numbers(const SequenceLayout& layout,
                                        const std::vector<std::int64_t>& starts) {
  std::vector<std::int64_t> numbers(layout.tokens());
  for (std::int64_t b = 0; b < layout.size(); ++b) {
    std::iota(numbers.begin() + layout.offsets()[b], numbers.begin() + layout.offsets()[b + 1],
              starts.empty() ? 0 : starts[b]);
  }
  return numbers;
}

Tensor index_on(Device device, const std::vector<std::int64_t>& values) {
  return uploaded(values.data(), {std::ssize(values)}, DType::int64, device);
}

Tensor rows_at(const Tensor& x, const std::vector<std::int64_t>& rows) {
  return index_select(x, 0, index_on(x.device(), rows));
}

Tensor table_on(Device device, const SequenceLayout& layout, LayoutTable table) {
  return layout.lazy_tables().on(device, layout, table);
}

Sequences sequences_on(Device device, const SequenceLayout& layout) {
  return {.count = layout.size(),
          .tokens = layout.tokens(),
          .offsets = table_on(device, layout, LayoutTable::offsets).data<std::int64_t>()};
}

void check_sequence_count(std::int64_t count) {
  constexpr std::int64_t most = std::int64_t{1} << 28;
  check(count <= most, "expected at most {} sequences, but got {}", most, count);
}

std::int64_t checked_total(const std::vector<std::int64_t>& lengths) {
  std::int64_t total = 0;
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    check(lengths[b] >= 0 && lengths[b] <= max_sequence_length,
          "expected lengths between 0 and {}, but got {} for sequence {}", max_sequence_length, lengths[b],
          b);
    total += lengths[b];
  }
  return total;
}

void check_same_layout(const SequenceLayout& a, const SequenceLayout& b) {
  if (a == b) return;
  check(a.size() == b.size(), "expected batches with equal lengths, but got {} and {} sequences", a.size(),
        b.size());
  const auto [in_a, in_b] = std::ranges::mismatch(a.lengths(), b.lengths());
  refuse("expected batches with equal lengths, but got {} and {} for sequence {}", *in_a, *in_b,
         in_a - a.lengths().begin());
}

void check_none_empty(const SequenceLayout& layout) {
  const auto empty = std::ranges::find(layout.lengths(), 0);
  check(empty == layout.lengths().end(), "expected a token in every sequence, but sequence {} is empty",
        empty - layout.lengths().begin());
}

void check_classes(const PackedSequence& packed, const char* argument, std::int64_t count,
                   std::int64_t blank) {
  const Tensor& data = packed.data();
  check(data.dtype() == DType::int64 && data.dim() == 1, "expected packed {} of int64 [N], but got {} {}",
        argument, data.dtype(), data.shape());
  const Table classes = data.to_vector<std::int64_t>();
  for (std::int64_t b = 0, n = 0; b < packed.size(); ++b) {
    for (; n < packed.layout().offsets()[b + 1]; ++n) {
      check(classes[n] >= 0 && classes[n] < count,
            "expected {} in range of [0, {}], but got {} in sequence {}", argument, count - 1, classes[n], b);
      check(classes[n] != blank, "expected {} without the blank, {}, but sequence {} holds it", argument,
            blank, b);
    }
  }
}

}  // namespace detail

SequenceLayout::SequenceLayout(std::vector<std::int64_t> lengths) {
  const detail::Op op("SequenceLayout");
  detail::checked_total(lengths);
  std::vector<std::int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);

  std::vector<std::int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t b) { return lengths[b]; });

  tables_ = std::make_shared<const Tables>(Tables{std::move(lengths), std::move(offsets), std::move(order),
                                                  std::make_shared<detail::LazyTables>()});
}

const std::vector<std::int64_t>& SequenceLayout::batch_sizes() const& {
  return lazy_tables().batch_sizes(*this);
}

}  // namespace weft

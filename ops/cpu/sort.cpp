// Sorting and selection, by the leading bits of integer keys.
#include "ops/cpu/backend.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/scratch.hpp"

#include <bit>
#include <cmath>
#include <numeric>

namespace weft::detail::cpu {
namespace {

struct Entry {
  std::uint64_t key;
  std::int64_t position;
};

// An integer in the value's order. NaN is the largest, and the two zeros are equal.
template <class T>
std::uint64_t key_of(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return UINT64_MAX;
    const auto bits = std::bit_cast<std::int64_t>(static_cast<double>(value) + 0.0);
    return bits ^ ((bits >> 63) | sign);
  } else {
    return static_cast<std::uint64_t>(value) ^ sign;
  }
}

void insertion_sort(Entry* entries, std::int64_t count) {
  for (std::int64_t next = 1; next < count; ++next) {
    const Entry entry = entries[next];
    std::int64_t place = next;
    for (; place > 0 && entries[place - 1].key > entry.key; --place) entries[place] = entries[place - 1];
    entries[place] = entry;
  }
}

// Puts the `wanted` lowest keys first, in stable order, and may lose the others. Entries are dealt into
// buckets that divide the keys' range evenly, and only the buckets that are wanted are sorted further.
void sort_first(Entry* entries, Entry* spare, std::int64_t count, std::int64_t wanted) {
  constexpr std::int64_t few = 16;
  constexpr int most_bits = 11;
  if (count <= few) return insertion_sort(entries, count);
  std::uint64_t lowest = UINT64_MAX;
  std::uint64_t highest = 0;
  for (const Entry& entry : std::span(entries, count)) {
    lowest = std::min(lowest, entry.key);
    highest = std::max(highest, entry.key);
  }
  if (lowest == highest) return;

  const int bits = std::min<int>(most_bits, std::bit_width(static_cast<std::uint64_t>(count)));
  const int shift = std::max<int>(std::bit_width(highest - lowest), bits) - bits;
  auto bucket_of = [=](const Entry& entry) { return (entry.key - lowest) >> shift; };
  pool::Vector<std::int64_t> ends(((highest - lowest) >> shift) + 1);
  for (const Entry& entry : std::span(entries, count)) ++ends[bucket_of(entry)];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), std::int64_t{0});
  for (const Entry& entry : std::span(entries, count)) spare[ends[bucket_of(entry)]++] = entry;

  // Small buckets are left to one last pass, in which no entry has far to go.
  std::int64_t start = 0;
  for (auto end = ends.begin(); start < std::min(wanted, count); ++end) {
    const bool is_large = *end - start > few;
    if (is_large) sort_first(spare + start, entries + start, *end - start, wanted - start);
    start = is_large ? std::min(*end, wanted) : *end;
  }
  std::copy_n(spare, start, entries);
  insertion_sort(entries, start);
}

// Leaves a line's first `wanted` entries in `entries`, which has room for `room`. Whenever that fills up, the
// best so far set a bar that few of the remaining values pass.
template <class T, bool Descending>
void select(Entry* entries, std::int64_t room, std::int64_t wanted, const T* values, Extent extent) {
  auto entry_at = [&](std::int64_t i) {
    const std::uint64_t key = key_of(values[i * extent.inner]);
    return Entry{Descending ? ~key : key, i};
  };
  std::int64_t next = 0;
  for (; next < room; ++next) entries[next] = entry_at(next);
  sort_first(entries, entries + room, room, wanted);
  while (next < extent.size) {
    const Entry bar = entries[wanted - 1];
    const T bar_value = values[bar.position * extent.inner];
    std::int64_t count = wanted;
    for (; next < extent.size && count < room; ++next) {
      const T value = values[next * extent.inner];
      if (Descending ? value <= bar_value : value >= bar_value) continue;
      entries[count++] = entry_at(next);
    }
    sort_first(entries, entries + room, count, wanted);
  }
}

}  // namespace

void CpuBackend::argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
                         const void* in) {
  if (count == 0) return;
  const std::int64_t room = std::min(extent.size, std::max<std::int64_t>(4 * count, 16));
  with_type(dtype, [&]<class T>(T) {
    parallel_for(extent.outer * extent.inner, extent.size + 8 * room, [&](Range lines) {
      const Scratch<Entry> entries(2 * room);
      for (std::int64_t line = lines.begin; line < lines.end; ++line) {
        const std::int64_t column = extent.inner == 1 ? 0 : line % extent.inner;
        const T* values = static_cast<const T*>(in) + (line - column) * extent.size + column;
        const auto select_line = descending ? select<T, true> : select<T, false>;
        select_line(entries.data(), room, count, values, extent);
        std::int64_t* positions = out + (line - column) * count + column;
        for (std::int64_t i = 0; i < count; ++i) positions[i * extent.inner] = entries[i].position;
      }
    });
  });
}

}  // namespace weft::detail::cpu

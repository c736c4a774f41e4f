#include <weft/creation.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/nn/kv_cache.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"
#include "nn/src/decoding/memory_record.hpp"
#include "nn/src/layers/layer_support.hpp"

#include <algorithm>
#include <exception>
#include <numeric>

namespace weft::nn {

using namespace detail;

namespace {

using Integers = std::vector<std::int64_t>;

Shape with_rows(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

// Those rows of a table, at the start of a new one.
Tensor table_of_rows(const Tensor& table, const Integers& rows, std::int64_t capacity) {
  Tensor fresh = allocate_like(table, with_rows(table.shape(), capacity));
  copy_(narrow(fresh, 0, 0, std::ssize(rows)), index_select(table, 0, indices_on(table.device(), rows)));
  return fresh;
}

void check_no_graph(std::initializer_list<Operand> tensors) {
  check(!is_tracked(tensors),
        "expected gradients to be off beside a cache, which holds no graph; decode under NoGrad");
}

void check_count(const SequenceLayout& stored, std::int64_t count) {
  check(stored.size() == count, "expected the cache's {} sequences, but got {}; clear it for another batch",
        stored.size(), count);
}

void check_continues(const Tensor& table, const Tensor& rows, const char* argument) {
  check_like(table, rows, "the cache");
  check_shape(rows, with_rows(table.shape(), rows.size(0)), argument);
}

bool has_row_for_each_sequence(const AttentionMask& mask) {
  return mask.defined() && mask.bias().dim() > 2 && mask.bias().size(0) > 1;
}

// Each sequence reads a mask from its first key on, and its queries are its last tokens. So sequences can
// share a mask only if as many keys come before their queries, and no padding does.
void check_mask_suits(const AttentionOptions& options, const SequenceLayout& queries,
                      const SequenceLayout& keys) {
  if (!options.attn_mask.defined() || has_row_for_each_sequence(options.attn_mask) || queries.size() < 2)
    return;
  const std::string& name = options.attn_mask.name();
  check(options.query_padding_mask.is_on_right(),
        "expected {} with a row for each sequence, as a cache drops the padding before their tokens; pass "
        "[B, L, S] or [B, H, L, S]",
        name);
  std::optional<std::int64_t> common;
  for (std::int64_t b = 0; b < queries.size(); ++b) {
    if (queries.lengths()[b] == 0) continue;
    const std::int64_t past = keys.lengths()[b] - queries.lengths()[b];
    check(past == common.value_or(past),
          "expected {} with a row for each sequence, as their queries follow {} and {} keys; pass [B, L, S] "
          "or [B, H, L, S], of which each reads the first columns",
          name, common.value_or(past), past);
    common = past;
  }
}

}  // namespace

// Tokens go into two tables as they arrive, and each sequence lists its rows, so sequences can share their
// past. A row in use is never overwritten, which is all that a rollback needs.
struct KVCache::Slot {
  std::int64_t id;
  Tensor keys;
  Tensor values;
  std::int64_t used = 0;  // of the tables' rows
  SequenceLayout layout;
  Integers rows{};
  std::shared_ptr<const MemoryRecord> memory{};
  Integers origins{};  // of a memory's sequences, as it first came
  std::int64_t calls = 0;

  bool is_ahead_of(const Slot& other) const {
    return !memory && !other.memory && calls > other.calls && layout.tokens() > other.layout.tokens();
  }

  static Slot empty_for(std::int64_t id, const KeysAndValues& first) {
    const auto no_rows = [](const Tensor& x) { return allocate_like(x, with_rows(x.shape(), 0)); };
    return {.id = id,
            .keys = no_rows(first.key.data()),
            .values = no_rows(first.value.data()),
            .layout = SequenceLayout(Integers(first.key.size()))};
  }

  // With the first `lengths[i]` tokens of sequence `parents[i]` as sequence i.
  Slot select(const Integers& parents, Integers lengths) const {
    Slot next{id, keys, values, used, SequenceLayout(std::move(lengths)), {}, memory, {}, calls};
    next.rows.reserve(next.layout.tokens());
    for (std::size_t i = 0; i < parents.size(); ++i) {
      if (memory) next.origins.push_back(origins[parents[i]]);
      const auto first = rows.begin() + layout.offsets()[parents[i]];
      next.rows.insert(next.rows.end(), first, first + next.layout.lengths()[i]);
    }
    if (4 * next.layout.tokens() < keys.size(0)) next.repack_tables(0);
    return next;
  }

  // Leaves the rows behind that no sequence lists. Growing by half keeps the copying constant for each token.
  void repack_tables(std::int64_t coming) {
    Integers kept;
    Integers places(used, -1);
    for (std::int64_t& row : rows) {
      if (places[row] < 0) {
        places[row] = std::ssize(kept);
        kept.push_back(row);
      }
      row = places[row];
    }
    used = std::ssize(kept);
    const std::int64_t capacity = memory ? used + coming : (used + coming) * 3 / 2;
    keys = table_of_rows(keys, kept, capacity);
    values = table_of_rows(values, kept, capacity);
  }

  Slot followed_by(const KeysAndValues& fresh) const {
    const SequenceLayout& added = fresh.key.layout();
    check_no_graph({fresh.key.data(), fresh.value.data()});
    check(fresh.value.layout() == added, "expected value with the key's lengths, but got others");
    check_count(layout, added.size());
    check_continues(keys, fresh.key.data(), "key");
    check_continues(values, fresh.value.data(), "value");
    if (used + added.tokens() > keys.size(0)) {
      Slot roomier = *this;
      roomier.repack_tables(added.tokens());
      return roomier.followed_by(fresh);
    }

    Integers lengths = layout.lengths();
    std::ranges::transform(lengths, added.lengths(), lengths.begin(), std::plus{});
    Slot next{id,     keys,    values,   used + added.tokens(), SequenceLayout(std::move(lengths)), {},
              memory, origins, calls + 1};
    next.rows.reserve(next.layout.tokens());
    for (std::int64_t b = 0; b < layout.size(); ++b) {
      next.rows.insert(next.rows.end(), rows.begin() + layout.offsets()[b],
                       rows.begin() + layout.offsets()[b + 1]);
      for (std::int64_t i = added.offsets()[b]; i < added.offsets()[b + 1]; ++i)
        next.rows.push_back(used + i);
    }
    copy_(narrow(keys, 0, used, added.tokens()), fresh.key.data());
    copy_(narrow(values, 0, used, added.tokens()), fresh.value.data());
    return next;
  }

  PackedSequence attend(const PackedSequence& query, const AttentionOptions& options) const {
    check_no_graph({query.data(), options.attn_mask.bias(), options.key_padding_mask.bias()});
    check_count(layout, query.size());
    return indexed_attention(query, keys, values, rows, layout, options);
  }
};

const KVCache::Slot* KVCache::find(std::int64_t id) const {
  const auto found = std::ranges::find(slots_, id, &Slot::id);
  return found == slots_.end() ? nullptr : found->get();
}

// A slot that is used twice in a step would take the tokens of one use for the past of the other. It shows by
// overtaking a slot that comes before it, or by getting more than a step ahead of a later one.
void KVCache::check_turn(const Slot& before, const Slot& after) const {
  if (!after.is_ahead_of(before)) return;  // it adds no tokens
  bool is_earlier = true;
  for (const auto& other : slots_) {
    is_earlier = is_earlier && other->id != after.id;
    check(!(is_earlier ? after : before).is_ahead_of(*other) && !other->is_ahead_of(after),
          "expected each layer to use the cache once in a step, but one has run twice before another ran; "
          "give each run of a layer a cache or a slot of its own");
  }
}

bool KVCache::is_in_mid_step() const {
  const auto first = std::ranges::find_if(slots_, [](const auto& slot) { return !slot->memory; });
  return std::any_of(first, slots_.end(), [&](const auto& slot) { return (*first)->is_ahead_of(*slot); });
}

PackedSequence KVCache::attend_and_keep(Slot slot, const PackedSequence& query,
                                        const AttentionOptions& options) {
  PackedSequence context = slot.attend(query, options);
  const auto place = std::ranges::find(slots_, slot.id, &Slot::id);
  auto kept = std::make_shared<const Slot>(std::move(slot));
  (place == slots_.end() ? slots_.emplace_back() : *place) = std::move(kept);
  return context;
}

PackedSequence KVCache::attend(std::int64_t slot, const PackedSequence& query, const PackedSequence& key,
                               const PackedSequence& value, const AttentionOptions& options) {
  const Op op("KVCache::attend");
  const Slot* stored = find(slot);
  check(stored == nullptr || !stored->memory,
        "expected static_kv to stay true for this cache, but got false");
  const PaddingMask& mask = options.key_padding_mask;
  check(!mask.bias().defined(),
        "expected a key_padding_mask of only 0 and -inf beside a cache, which keeps no other values");
  check(!mask.defined() || mask.lengths() == key.lengths(),
        "expected new keys without padding, but got a key_padding_mask of other lengths");

  AttentionOptions over_all = options;
  over_all.key_padding_mask = {};
  const KeysAndValues fresh{key, value};
  const Slot before = stored != nullptr ? *stored : Slot::empty_for(slot, fresh);
  Slot grown = before.followed_by(fresh);
  check_turn(before, grown);
  check_count(grown.layout, query.size());
  check_mask_suits(options, query.layout(), grown.layout);
  return attend_and_keep(std::move(grown), query, over_all);
}

PackedSequence KVCache::attend_memory(std::int64_t slot, const PackedSequence& query,
                                      const MemorySource& memory,
                                      const std::function<KeysAndValues()>& project,
                                      const AttentionOptions& options) {
  const Op op("KVCache::attend_memory");
  const Slot* stored = find(slot);
  if (stored == nullptr) {
    check(memory.layout.size() == query.size(), "expected keys for {} sequences of queries, but got {}",
          query.size(), memory.layout.size());
    check(static_cast<bool>(project), "expected a function that projects the memory, but got an empty one");
    const KeysAndValues projected = project();
    check(projected.key.layout() == memory.layout, "expected keys with the memory's lengths, but got others");
    Slot fresh = Slot::empty_for(slot, projected);
    fresh.memory = std::make_shared<const MemoryRecord>(memory);
    fresh.origins.resize(query.size());
    std::iota(fresh.origins.begin(), fresh.origins.end(), 0);
    return attend_and_keep(fresh.followed_by(projected), query, options);
  }
  check(stored->memory != nullptr, "expected static_kv to stay false for this cache, but got true");
  check_count(stored->layout, query.size());
  const PaddingMask& mask = options.key_padding_mask;
  const bool is_reordered = stored->memory->is_reordered(memory, stored->origins);
  const bool has_masks_to_reorder = has_row_for_each_sequence(options.attn_mask) || mask.bias().defined();
  check(is_reordered || !has_masks_to_reorder || memory.layout.size() != query.size(),
        "expected the memory and its masks in the cache's order, as a mask has a row for each sequence; "
        "reorder them by the same parents");

  // A mask that says only where padding was has done its work, so it need not follow a reordering.
  AttentionOptions rest = options;
  const bool needs_places =
      options.attn_mask.defined() || options.weights != nullptr || mask.bias().defined();
  if (mask.defined() && !needs_places && mask.lengths() == memory.layout.lengths())
    rest.key_padding_mask = {};
  return stored->attend(query, rest);
}

Integers KVCache::lengths() const {
  const auto growing = std::ranges::find_if(slots_, [](const auto& slot) { return !slot->memory; });
  return growing == slots_.end() ? Integers() : (*growing)->layout.lengths();
}

Integers KVCache::lengths(std::int64_t slot, std::int64_t count) const {
  const Op op("KVCache::lengths");
  check(count >= 0, "expected a count of at least 0, but got {}", count);
  const Slot* stored = find(slot);
  if (stored == nullptr) return Integers(count);
  check_count(stored->layout, count);
  return stored->layout.lengths();
}

void KVCache::reorder(const Tensor& parents) {
  const Op op("KVCache::reorder");
  check(parents.dim() == 1 && parents.dtype() == DType::int64,
        "expected parents to be an int64 vector, but got {} of shape {}", parents.dtype(), parents.shape());
  const Integers order = parents.to_vector<std::int64_t>();
  Slots reordered;
  for (const auto& slot : slots_) {
    Integers lengths;
    for (const std::int64_t parent : order) {
      check(parent >= 0 && parent < slot->layout.size(),
            "expected parents among the cache's {} sequences, but got {}", slot->layout.size(), parent);
      lengths.push_back(slot->layout.lengths()[parent]);
    }
    reordered.push_back(std::make_shared<const Slot>(slot->select(order, std::move(lengths))));
  }
  slots_ = std::move(reordered);
}

void KVCache::truncate(const Integers& lengths) {
  const Op op("KVCache::truncate");
  Integers everyone(lengths.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto check_within = [&](const Integers& held) {
    for (const std::int64_t b : everyone) {
      check(lengths[b] >= 0 && lengths[b] <= held[b],
            "expected a length between 0 and {} for sequence {}, but got {}", held[b], b, lengths[b]);
    }
  };
  if (slots_.empty()) check_within(Integers(lengths.size()));
  Slots shortened = slots_;
  for (auto& slot : shortened) {
    if (slot->memory) continue;
    check_count(slot->layout, std::ssize(lengths));
    check_within(slot->layout.lengths());
    slot = std::make_shared<const Slot>(slot->select(everyone, lengths));
  }
  slots_ = std::move(shortened);
}

KVCache KVCache::clone() const {
  const Op op("KVCache::clone");
  KVCache copy;
  for (const auto& slot : slots_) {
    Slot own = *slot;
    if (!own.memory) own.repack_tables(0);  // nothing is ever added to a memory, so its tables can be shared
    copy.slots_.push_back(std::make_shared<const Slot>(std::move(own)));
  }
  return copy;
}

KVCache::Rollback::Rollback(KVCache* cache)
    : cache_(cache),
      slots_(cache != nullptr ? cache->slots_ : Slots()),
      exceptions_(std::uncaught_exceptions()) {}

KVCache::Rollback::~Rollback() {
  if (cache_ != nullptr && std::uncaught_exceptions() > exceptions_) cache_->slots_.swap(slots_);
}

}  // namespace weft::nn

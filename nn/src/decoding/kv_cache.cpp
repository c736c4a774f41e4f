#include <weft/checks.hpp>
#include <weft/nn/kv_cache.hpp>

#include "nn/src/decoding/key_table.hpp"
#include "nn/src/decoding/memory_fingerprint.hpp"

#include <algorithm>
#include <exception>
#include <numeric>

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

bool has_row_for_each_sequence(const AttentionMask& mask) {
  return mask.defined() && mask.bias().dim() > 2 && mask.bias().size(0) > 1;
}

// Each sequence reads a mask from its first key on, and its queries are its last tokens. So sequences can
// share a mask only if as many keys come before their queries, and no padding does.
void check_mask_suits(const AttentionOptions& options, const SequenceLayout& queries, const KeyTable& keys) {
  if (!options.attn_mask.defined() || has_row_for_each_sequence(options.attn_mask) || queries.size() < 2) {
    return;
  }
  const std::string& name = options.attn_mask.name();
  check(options.query_padding_mask.is_on_right(),
        "expected {} with a row for each sequence, as a cache drops the padding before their tokens; pass "
        "[B, L, S] or [B, H, L, S]",
        name);
  std::optional<std::int64_t> common;
  for (std::int64_t b = 0; b < queries.size(); ++b) {
    if (queries.lengths()[b] == 0) continue;
    const std::int64_t past = keys.held(b) - queries.lengths()[b];
    check(past == common.value_or(past),
          "expected {} with a row for each sequence, as their queries follow {} and {} keys; pass [B, L, S] "
          "or [B, H, L, S], of which each reads the first columns",
          name, common.value_or(past), past);
    common = past;
  }
}

}  // namespace

// Slots are never changed, only replaced, so a refused call leaves nothing half done.
struct KVCache::Slot {
  std::int64_t id;
  KeyTable table;
  std::int64_t calls = 0;  // of `attend`

  // Only for a memory: the keys and values of cross-attention, which never grow. `origins` says, for each of
  // the table's sequences, which of the memory's it was reordered from.
  std::shared_ptr<const MemoryFingerprint> memory{};
  std::vector<std::int64_t> origins{};

  bool is_ahead_of(const Slot& other) const {
    return !memory && !other.memory && calls > other.calls && table.tokens() > other.table.tokens();
  }
};

const KVCache::Slot* KVCache::find(std::int64_t id) const {
  const auto found = std::ranges::find(slots_, id, &Slot::id);
  return found == slots_.end() ? nullptr : found->get();
}

// Refuses a slot that is used twice in one step, as by a layer that runs twice: its second use would take the
// first one's tokens for its past. Such a slot gets ahead of one that comes before it, or two steps ahead of
// a later one.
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
  PackedSequence context = slot.table.attend(query, options);
  const auto place = std::ranges::find(slots_, slot.id, &Slot::id);
  auto kept = std::make_shared<const Slot>(std::move(slot));
  if (place == slots_.end()) {
    slots_.push_back(std::move(kept));
  } else {
    *place = std::move(kept);
  }
  return context;
}

KVCache::Slots KVCache::changed_slots(const std::function<void(Slot&)>& change) const {
  Slots changed;
  changed.reserve(slots_.size());
  for (const auto& slot : slots_) {
    auto copy = std::make_shared<Slot>(*slot);
    change(*copy);
    changed.push_back(std::move(copy));
  }
  return changed;
}

PackedSequence KVCache::attend(StrictInt slot, const PackedSequence& query, const PackedSequence& key,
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
  const Slot before = stored != nullptr ? *stored : Slot{slot, KeyTable(fresh)};
  Slot grown = before;
  grown.table.append(fresh, true);
  ++grown.calls;
  check_turn(before, grown);
  grown.table.check_count(query.size());
  check_mask_suits(options, query.layout(), grown.table);
  return attend_and_keep(std::move(grown), query, over_all);
}

PackedSequence KVCache::attend_memory(StrictInt slot, const PackedSequence& query, const MemorySource& memory,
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
    Slot fresh{slot, KeyTable(projected)};
    fresh.table.append(projected, false);
    fresh.memory = std::make_shared<const MemoryFingerprint>(memory);
    fresh.origins.resize(query.size());
    std::iota(fresh.origins.begin(), fresh.origins.end(), 0);
    return attend_and_keep(std::move(fresh), query, options);
  }
  check(stored->memory != nullptr, "expected static_kv to stay false for this cache, but got true");
  stored->table.check_count(query.size());
  const PaddingMask& mask = options.key_padding_mask;
  const bool is_reordered = stored->memory->is_reordered(memory, stored->origins);
  const bool needs_positions =
      options.attn_mask.defined() || options.weights != nullptr || mask.bias().defined();
  const bool has_masks_to_reorder = has_row_for_each_sequence(options.attn_mask) || mask.bias().defined() ||
                                    (needs_positions && !mask.is_on_right());
  check(is_reordered || !has_masks_to_reorder || memory.layout.size() != query.size(),
        "expected the memory and its masks in the cache's order, as a mask has a row for each sequence; "
        "reorder them by the same parents");

  // The table holds no padding. So a mask that only marks padding is dropped, and need not have been
  // reordered.
  AttentionOptions rest = options;
  if (mask.defined() && !needs_positions && mask.lengths() == memory.layout.lengths()) {
    rest.key_padding_mask = {};
  }
  return stored->table.attend(query, rest);
}

std::vector<std::int64_t> KVCache::lengths() const {
  const auto growing = std::ranges::find_if(slots_, [](const auto& slot) { return !slot->memory; });
  return growing == slots_.end() ? std::vector<std::int64_t>() : (*growing)->table.lengths();
}

std::vector<std::int64_t> KVCache::lengths(StrictInt slot, StrictInt count) const {
  const Op op("KVCache::lengths");
  check(count >= 0, "expected a count of at least 0, but got {}", count);
  const Slot* stored = find(slot);
  if (stored == nullptr) return std::vector<std::int64_t>(count);
  stored->table.check_count(count);
  return stored->table.lengths();
}

void KVCache::reorder(const Tensor& parents) {
  const Op op("KVCache::reorder");
  check(parents.dim() == 1 && parents.dtype() == DType::int64,
        "expected parents to be an int64 vector, but got {} of shape {}", parents.dtype(), parents.shape());
  const auto order = parents.to_vector<std::int64_t>();
  slots_ = changed_slots([&](Slot& slot) {
    slot.table.reorder(order);
    if (!slot.memory) return;
    const std::vector<std::int64_t> old_origins = std::exchange(slot.origins, order);
    for (std::int64_t& origin : slot.origins) origin = old_origins[origin];
  });
}

void KVCache::truncate(const std::vector<std::int64_t>& lengths) {
  const Op op("KVCache::truncate");
  for (std::size_t b = 0; slots_.empty() && b < lengths.size(); ++b) {
    check(lengths[b] == 0, "expected a length of 0 in an empty cache, but got {} for sequence {}", lengths[b],
          b);
  }
  slots_ = changed_slots([&](Slot& slot) {
    if (!slot.memory) slot.table.truncate(lengths);
  });
}

void KVCache::keep_last(StrictInt count) {
  const Op op("KVCache::keep_last");
  check(count >= 0, "expected a count of at least 0, but got {}", count);
  slots_ = changed_slots([&](Slot& slot) {
    if (!slot.memory) slot.table.keep_last(count);
  });
}

KVCache KVCache::clone() const {
  const Op op("KVCache::clone");
  KVCache copy;
  copy.slots_ = changed_slots([](Slot& slot) {
    if (!slot.memory) slot.table.repack();  // nothing is ever added to a memory, so its tables can be shared
  });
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

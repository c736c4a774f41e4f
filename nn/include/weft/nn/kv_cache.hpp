// The cache that lets a transformer decode one token at a time.
#pragma once

#include <weft/attention.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace weft::nn {

/// Two batches of the same lengths, as `scaled_dot_product_attention` takes them.
struct KeysAndValues {
  PackedSequence key;
  PackedSequence value;
};

/// The tokens that a memory's keys and values are projected from. A cache keeps track of them, to refuse
/// another memory. Pass a `PackedSequence` where one is wanted.
struct MemorySource {
  MemorySource(const PackedSequence& tokens) : layout(tokens.layout()), tensors{tokens.data()} {}
  /// For tokens that are no longer at hand, so that only their lengths can be compared.
  MemorySource(SequenceLayout lengths) : layout(std::move(lengths)) {}

  SequenceLayout layout;        ///< the sequences' lengths
  std::vector<Tensor> tensors;  ///< what must stay the same from call to call
  /// For tensors that are not packed: gives the real tokens of one, [tokens, ...].
  std::function<Tensor(const Tensor&)> real_tokens;
};

/// The keys and values of the tokens so far, for decoding. One cache serves all layers of a model and one
/// batch of sequences: pass it in each call, with only the new tokens. Each attention has a slot in it, which
/// it uses once in a step; number yours from 0, as Weft's modules take negative ones. It holds no graph, and
/// refuses tensors that would need one.
class KVCache {
  struct Slot;
  using Slots = std::vector<std::shared_ptr<const Slot>>;

 public:
  KVCache() = default;
  KVCache(KVCache&&) = default;
  KVCache& operator=(KVCache&&) = default;
  KVCache(const KVCache&) = delete;
  KVCache& operator=(const KVCache&) = delete;
  ~KVCache() = default;

  /// Adds the new keys and values to a slot, and is `scaled_dot_product_attention` over all that it then
  /// holds.
  PackedSequence attend(StrictInt slot, const PackedSequence& query, const PackedSequence& key,
                        const PackedSequence& value, const AttentionOptions& options = {});

  /// Attends over a memory that never changes, such as an encoder's. `project` gives its keys and values, and
  /// is called only the first time.
  PackedSequence attend_memory(StrictInt slot, const PackedSequence& query, const MemorySource& memory,
                               const std::function<KeysAndValues()>& project,
                               const AttentionOptions& options = {});

  /// How many real tokens of each sequence the first slot of `attend` has seen. Empty before the first call.
  std::vector<std::int64_t> lengths() const;
  /// How many real tokens a slot has seen of each of `count` sequences. Zeros before its first call.
  std::vector<std::int64_t> lengths(StrictInt slot, StrictInt count) const;

  /// Whether some slots have had a step's tokens, and others not yet.
  bool is_in_mid_step() const;

  /// Makes sequence i continue the one that was number `parents[i]`. Any may be repeated or left out, and no
  /// key or value is copied for that.
  void reorder(const Tensor& parents);

  /// Keeps only the first `lengths[b]` tokens of each sequence. Memories stay whole.
  void truncate(const std::vector<std::int64_t>& lengths);

  /// Frees all but the last `count` tokens of each sequence; a `window` needs one less than its size. Lengths
  /// go on counting, and a call that would see a freed key is refused. Memories stay whole.
  void keep_last(StrictInt count);

  /// A copy that goes its own way.
  KVCache clone() const;

  /// Forgets everything, for another batch.
  void clear() { slots_.clear(); }

  /// Puts a cache, which may be null, back as it was if an exception leaves the scope. A refused call changes
  /// nothing by itself; this extends that to all the layers of a model.
  class Rollback {
   public:
    explicit Rollback(KVCache* cache);
    ~Rollback();
    Rollback(const Rollback&) = delete;
    Rollback& operator=(const Rollback&) = delete;

   private:
    KVCache* cache_;
    Slots slots_;
    int exceptions_;
  };

 private:
  const Slot* find(std::int64_t id) const;
  Slots changed_slots(const std::function<void(Slot&)>& change) const;
  void check_turn(const Slot& before, const Slot& after) const;
  PackedSequence attend_and_keep(Slot slot, const PackedSequence& query, const AttentionOptions& options);

  Slots slots_;
};

}  // namespace weft::nn

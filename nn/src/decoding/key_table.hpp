// The keys and values of one slot of a cache, as in paged attention with a page for each token.
//
// Tokens go into two tables as they arrive, and each row names the row of the token before it. A sequence is
// then just its last row: sequences can share their past, and a step touches only the rows that it reads.
//
// Copies share the tables. A row in use is never overwritten, so an older copy stays valid while a newer one
// grows, which is all that a rollback needs.
#pragma once

#include <weft/nn/kv_cache.hpp>

namespace weft::detail {

class KeyTable {
 public:
  // An empty table, for as many sequences as `like` has, and for its widths, dtype and device.
  explicit KeyTable(const nn::KeysAndValues& like);

  // These count the freed tokens too.
  std::vector<std::int64_t> lengths() const;
  std::int64_t tokens() const;

  // The tokens of a sequence whose keys are still there.
  std::int64_t held(std::int64_t sequence) const { return sequences_[sequence].held; }

  void check_count(std::int64_t sequences) const;

  // A table that will grow again gets room to spare.
  void append(const nn::KeysAndValues& fresh, bool will_grow);

  // As in `KVCache`.
  void reorder(const std::vector<std::int64_t>& parents);
  void truncate(const std::vector<std::int64_t>& lengths);
  void keep_last(std::int64_t count);

  // Moves the rows that are in use to tables of its own, with room for `coming` more.
  void repack(std::int64_t coming = 0, bool will_grow = true);

  // Each sequence's queries are its last tokens.
  PackedSequence attend(const PackedSequence& query, const AttentionOptions& options) const;

 private:
  struct Sequence {
    std::int64_t last_row = 0;
    std::int64_t held = 0;
    std::int64_t freed = 0;  // the tokens before those

    std::int64_t length() const { return freed + held; }
  };

  // The rows of the last `counts[b]` tokens of each sequence, in order.
  std::vector<std::int64_t> last_rows(const std::vector<std::int64_t>& counts) const;
  void shrink_if_sparse();

  Tensor keys_;
  Tensor values_;
  std::shared_ptr<std::vector<std::int64_t>> previous_rows_;
  std::int64_t used_ = 0;  // of the tables' rows
  std::vector<Sequence> sequences_;
};

// A cache holds no graph, so it refuses a tensor that would need one.
void check_needs_no_graph(const Tensor& x);

}  // namespace weft::detail

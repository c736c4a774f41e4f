// The kernel calls of one step, noted on a few dummy rows so that they can be repeated on any number.
//
// Each block of memory that the step allocates is of one of three kinds. A call on constants alone runs at
// once. A call that works row by row goes into the loop. A sum over rows, such as a weight's gradient, runs
// once after the loop on the rows of all steps, and so does whatever uses it. Any other call ends the trace.
#pragma once

#include "engine/src/memory/storage.hpp"

#include <optional>
#include <vector>

namespace weft::detail::loops {

inline constexpr std::int64_t dummy_rows = 11;

// Thrown through the step at the first thing that could not be repeated.
struct Untraceable {};

inline void require(bool is_repeatable) {
  if (!is_repeatable) throw Untraceable{};
}

using BufferId = std::size_t;

struct Buffer {
  enum class Kind : std::uint8_t { constant, per_row, total };

  Block block;
  std::int64_t bytes;
  Storage* owner = nullptr;  // until it is released
  Kind kind = Kind::constant;
  bool is_written = false;
  bool is_read_later = false;  // as it is now, by a call that has yet to run
  bool is_released = false;
  bool is_kept = false;  // has rows for every token, rather than for one step at a time

  std::byte* data() const { return static_cast<std::byte*>(block.data); }
  std::int64_t row_bytes() const { return bytes / dummy_rows; }
};

struct KernelCall {
  using Kernel = std::function<void(const View* views)>;

  // How one of the views depends on the rows.
  struct Binding {
    std::size_t view;
    std::int64_t dim;
    std::int64_t size_per_row;
    std::int64_t numel_per_row;
    std::optional<BufferId> buffer{};  // none where the view repeats a constant
    std::int64_t offset = 0;           // in bytes
  };

  // Outputs come first, and all broadcast together. One with no data stands for an absent argument.
  std::vector<View> views;
  Kernel kernel;  // takes all sizes from the views
  std::size_t outputs = 1;
  bool may_sum_rows = false;
  std::vector<Binding> bindings{};
};

class Trace {
 public:
  // A trace that continues another may read what that one left alive.
  explicit Trace(const Trace* earlier = nullptr);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  void allocated(Block block, std::size_t bytes);
  void note_owner(Storage& storage);
  // The trace takes the block over, as later calls may need it. False where it is not one of the trace's.
  bool released(Block block) noexcept;

  void add(KernelCall call);

  // The same tensor, which now lives as long as the trace.
  const Tensor& hold(Tensor constant) { return held_.emplace_back(std::move(constant)); }

  // The same for all that is still alive, as the step may have left a tensor where its user can drop it.
  void hold_survivors();

  // Of the memory that the address lies in.
  Buffer::Kind kind_at(const void* address) const;

  // Makes sure that the loop has rows for the buffer that this view is all of.
  BufferId by_rows(const View& whole);

  std::vector<Buffer> buffers;
  const std::size_t inherited;  // the first buffers are those of the earlier trace
  std::vector<KernelCall> in_loop;
  std::vector<KernelCall> after_loop;

 private:
  std::optional<BufferId> find(const void* address) const;
  std::optional<std::int64_t> row_axis(const KernelCall& call) const;
  void bind(KernelCall& call, std::int64_t axis);
  void spread_over_rows(BufferId id);
  void copy_rows(BufferId to, const View& from);
  void keep_for_sums(BufferId id);
  void snapshot(BufferId id);
  void note_write(const View& out, Buffer::Kind kind);
  void note_later_reads(const KernelCall& call);

  std::vector<Tensor> held_;
  std::vector<Ref<Storage>> survivors_;
};

}  // namespace weft::detail::loops

// The kernel calls that one call of a step asked for, or one pass of its derivative.
#pragma once

#include "engine/src/memory/pool.hpp"
#include "engine/src/memory/storage.hpp"

#include <exception>
#include <list>
#include <map>
#include <optional>
#include <string_view>

namespace weft::detail::loops {

// Says why a step cannot be traced, as "item looks at a tensor's values".
struct Untraceable {
  std::string reason;
};

// The blocks of memory that a step is given or allocates are numbered in order.
using BufferId = std::size_t;
inline constexpr BufferId no_buffer = SIZE_MAX;

// An axis is a dim that is counted from the end, as broadcasting pairs dims: the last is axis 1. A set of
// axes or of a call's views has a bit for each.
using BitSet = unsigned;

constexpr BitSet bits(std::integral auto... members) { return ((1U << members) | ... | 0U); }

inline bool runs_along(const View& view, std::int64_t axis) {
  return view.data != nullptr && axis <= view.shape.size() && view.shape[view.shape.size() - axis] > 1;
}

// The op, as the user called it, that asked for a kernel.
struct Caller {
  const char* name = "the step";
  bool is_backward = false;

  std::string that(std::string_view does) const;
};

struct KernelCall {
  using Kernel = std::function<void(const View* views)>;

  // How one of the views follows the rows.
  struct Binding {
    std::size_t view;
    std::int64_t dim;
    std::int64_t size_per_row;  // 0 where the view keeps its size
    std::int64_t numel_per_row;
    BufferId buffer = no_buffer;  // none where the view repeats a constant
    std::int64_t offset = 0;      // in bytes
  };

  std::string_view name;
  std::array<double, 9> settings{};  // all that decides the kernel's result, beside the views
  // Outputs come first, and all broadcast together. One with no data stands for an absent argument.
  pool::Vector<View> views;
  Kernel kernel{};  // takes all sizes and addresses from the views
  std::size_t outputs = 1;
  bool adds = false;          // to what its first output holds
  BitSet mixed_axes = 0;      // along which a result depends on other positions than its own
  bool may_sum_rows = false;  // into outputs that do not run along them
  // The result is linear in each of these sets of views, taken together.
  std::array<BitSet, 2> linear_in{};
  std::optional<Draw> draw{};

  // These are filled in by the recording, by its comparison with another, and by the trace.
  Caller caller{};
  pool::Vector<BufferId> buffers{};  // of each view; none where the step captured it
  BitSet growing_axes = 0;           // whose sizes go with the number of rows
  pool::Vector<Binding> bindings{};

  [[noreturn]] void refuse(std::string_view does) const { throw Untraceable{caller.that(does)}; }
};

using KernelCalls = pool::Vector<KernelCall>;

class Recording {
 public:
  struct Memory {
    Block block;
    std::int64_t bytes;
    bool is_input = false;
    bool is_held = false;  // the step has released it, but its calls have yet to run
  };

  struct Capture {
    Tensor saved;
    std::uint64_t version;

    bool has_changed() const { return saved.impl().storage->version() != version; }
  };

  // The recording of a derivative continues that of its step, and may read what that one left alive.
  explicit Recording(std::int64_t row_count, const Recording* earlier = nullptr);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  void add_buffer(Block block, std::size_t bytes);
  // The block is the step's no longer. With `holds`, the recording releases it when it ends.
  void drop_buffer(BufferId id, bool holds) noexcept;
  BufferId find(const void* address) const;
  const Memory& buffer(BufferId id) const {
    return id < inherited ? earlier_->buffer(id) : own_[id - inherited];
  }
  std::size_t buffer_count() const { return inherited + own_.size(); }
  std::int64_t live_buffers() const { return std::ssize(by_address_); }

  // Marks the buffer of a contiguous tensor as one that the loop fills.
  BufferId add_input(const Tensor& rows);

  // Notes the buffers of the call's views, and copies any that is immediate.
  void add(KernelCall call);

  // The last call has no kernel. Its views are the results.
  const KernelCall& results() const { return calls.back(); }

  std::int64_t offset_of(const KernelCall& call, std::size_t view) const;
  bool is_whole(const KernelCall& call, std::size_t view) const;

  const std::int64_t rows;
  const std::size_t inherited;  // the first buffers are those of the earlier recording
  KernelCalls calls;
  std::vector<Capture> saved_captures;  // what the step's graph holds of the tensors from outside it
  std::string obstacle;                 // the first thing that a trace could not repeat, if any
  std::exception_ptr error;             // what the call threw, if anything
  std::int64_t replaced_buffers = 0;    // from before the call, which it released

 private:
  using Address = std::uintptr_t;

  const Recording* earlier_;
  pool::Vector<Memory> own_;
  std::map<Address, BufferId, std::less<>, pool::Allocator<std::pair<const Address, BufferId>>> by_address_;
  std::list<pool::Vector<std::byte>, pool::Allocator<pool::Vector<std::byte>>> immediates_;
};

// Where two recordings first differ in more than their numbers of rows, if they do.
std::optional<Caller> first_difference(const Recording& a, const Recording& b);

// A looser comparison, op by op. On a single row, ops skip copies and may choose other kernels.
std::optional<Caller> first_other_op(const Recording& a, const Recording& b);

// Sets `growing_axes`, from a recording on other rows that differs in nothing else.
void mark_growing_axes(Recording& recording, const Recording& other);

// A trace gives zeros where the plain loop gives no gradient at all, and adds up the gradients of all steps
// before it goes on with them. Both are right only for a derivative that is linear in the gradient.
void require_linear(const Recording& derivative);

inline std::int64_t bytes_of(const View& view) { return view.numel * element_size(view.dtype); }

inline bool is_immediate_zero(const View& view) {
  return view.immediate &&
         std::ranges::count(std::span(view.as<char>(), bytes_of(view)), 0) == bytes_of(view);
}

inline View contiguous_view(const void* data, DType dtype, const Shape& shape) {
  View view = strided(data, dtype, shape, contiguous_strides(shape));
  view.contiguous = true;
  return view;
}

}  // namespace weft::detail::loops

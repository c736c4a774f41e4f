// A recording on a few dummy rows, made ready to be repeated on any number.
// Calls are sorted into three kinds, and so are the buffers that they write. A call on constants alone runs
// at once. A call that works row by row goes into the loop. A sum over rows, such as a weight's gradient,
// runs once after the loop on the rows of all steps, and so does whatever uses it. Any other call makes the
// step `Untraceable`.
#pragma once

#include "ops/src/scan/recording.hpp"

namespace weft::detail::loops {

// What a buffer has memory for while the trace is repeated.
enum class Home : std::uint8_t {
  step,      // the rows of one step at a time
  token,     // a row for every token
  sequence,  // a row for every sequence, as a state that only passes through
  thread,    // no rows: a sum that each thread adds to
};

struct Buffer {
  enum class Kind : std::uint8_t { constant, per_row, total };

  std::byte* data;  // of the dummy rows
  std::int64_t bytes;
  std::int64_t row_bytes;
  Kind kind = Kind::constant;
  bool is_written = false;
  bool is_read_later = false;  // as it is now, by a call that has yet to run
  Home home = Home::step;
  bool is_recomputed = false;  // by the backward pass
};

// A call that fills a view with zeros.
KernelCall clearing(const View& out, BufferId buffer);

class Trace {
 public:
  // A row is worth reading or writing a whole weight for, at each step, if the weight is at most this many
  // times as large.
  static constexpr std::int64_t rows_worth_a_weight = 64;

  // The name of a call after the loop that runs once for each thread.
  static constexpr std::string_view adds_each_thread = "add_each_thread";

  // Takes the recording's calls, and needs its memory. The trace of a derivative continues that of its step.
  // The first `row_results` of the results get rows in the loop, even if they are constants.
  // A sum of rows that are large is added up as the loop goes, as keeping its terms would take too much.
  Trace(Recording& recording, std::size_t row_results, std::int64_t large_row_bytes,
        const Trace* earlier = nullptr);

  // Packs each weight for the GEMM kernel once. For a few rows, packing it at each step would cost more than
  // the arithmetic.
  void prepack_weights();

  std::vector<Buffer> buffers;
  KernelCalls in_loop;
  KernelCalls after_loop;
  std::vector<BufferId> results;  // none where there is no such result

 private:
  void add(KernelCall call);
  bool is(Buffer::Kind kind, BufferId id) const { return id != no_buffer && buffers[id].kind == kind; }
  std::int64_t row_dim(const KernelCall& call, std::size_t view) const;
  std::optional<std::int64_t> row_axis(const KernelCall& call) const;
  Buffer::Kind kind_along(const KernelCall& call, std::int64_t axis) const;
  void bind(KernelCall& call, std::int64_t axis);
  void give_rows(const KernelCall& call, std::size_t view);
  void copy_rows(BufferId to, BufferId from, bool repeats_first);
  bool has_large_terms(const KernelCall& sum) const;
  void sum_in_loop(KernelCall sum);
  BufferId add_thread_buffer(BufferId like);
  void keep_for_sums(BufferId id);
  void snapshot(BufferId id);
  void note_write(const KernelCall& call, std::size_t view, Buffer::Kind kind);

  const Recording& recording_;
  std::int64_t large_row_bytes_;
  std::vector<Tensor> prepacked_weights_;
};

}  // namespace weft::detail::loops

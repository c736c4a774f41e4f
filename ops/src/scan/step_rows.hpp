// How a time loop reads a step's rows from a batch and writes them to one. Both cost the size of those rows,
// forward and backward, and loops on different threads may share the batch if they keep to their own rows.
#pragma once

#include <weft/tensor.hpp>

#include <vector>

namespace weft::detail::loops {

// Distinct rows, named by a stretch of an int64 vector.
struct RowList {
  Tensor numbers;
  std::int64_t first;
  std::int64_t count;
};

// A copy of some rows of a contiguous tensor.
Tensor read_rows(const Tensor& batch, const RowList& rows);

// Fills some rows of a contiguous tensor, a piece at a time.
class RowWriter {
 public:
  RowWriter() = default;
  explicit RowWriter(const Tensor& batch) : batch_(batch.detach()) {}

  const Tensor& batch() const { return batch_; }
  void write(const RowList& rows, const Tensor& piece);

  // The batch, with gradients that lead to every piece. Between them the writers must have filled it.
  static Tensor finish(const Tensor& batch, const std::vector<const RowWriter*>& writers);

 private:
  Tensor batch_;
  Tensor written_;  // the batch again, at the end of a chain with a node for each piece
};

}  // namespace weft::detail::loops

#include "ops/src/scan/step_rows.hpp"

#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"
#include "ops/src/tensor/indexing.hpp"

namespace weft::detail::loops {
namespace {

Tensor numbers_of(const RowList& rows) { return alias(rows.numbers, {rows.count}, {1}, rows.first); }

void put_rows(const Tensor& batch, const RowList& rows, const Tensor& piece, bool add) {
  put_slices(batch, 0, numbers_of(rows), piece, add);
}

}  // namespace

Tensor read_rows(const Tensor& batch, const RowList& rows) {
  Shape shape = batch.shape();
  shape[0] = rows.count;
  Tensor piece = allocate_like(batch, shape);
  take_slices(piece, batch, 0, numbers_of(rows));
  return record(std::move(piece), {batch}, [rows](Backward& back) {
    auto add = [&](const Tensor& total, const Tensor& part) { put_rows(total, rows, part, true); };
    if (!back.is_recorded()) return add(back.accumulator(0), back.grad());
    give_part(back, add, [rows](const Tensor& whole) { return read_rows(whole, rows); });
  });
}

void RowWriter::write(const RowList& rows, const Tensor& piece) {
  put_rows(batch_, rows, piece, false);
  if (!is_tracked({piece})) return;
  // The whole gradient goes down the chain, so a piece's share is read only when its step's turn has come.
  written_ = record(batch_.detach(), {written_, piece}, [rows](Backward& back) {
    back.give(0, back.grad());
    if (back.needs(1)) back.give(1, read_rows(back.grad(), rows));
  });
}

Tensor RowWriter::finish(const Tensor& batch, const std::vector<const RowWriter*>& writers) {
  pool::Vector<Operand> chains;
  chains.reserve(writers.size());
  for (const RowWriter* writer : writers) chains.emplace_back(writer->written_);
  return record(batch.detach(), chains, [count = chains.size()](Backward& back) {
    const Tensor grad = contiguous(back.grad());
    for (std::size_t chain = 0; chain < count; ++chain) back.give(chain, grad);
  });
}

}  // namespace weft::detail::loops

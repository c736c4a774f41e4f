// The sums of a matrix's columns, as part of any kernel: the gradients of biases and of a norm's parameters.
// A block takes a strip of 32 columns in one piece of the rows, which its warps share. The strip's last
// block adds up the pieces, always in the same order.
#pragma once

#include "cuda/src/barrier.cuh"

namespace weft::detail::cuda {

// A block's sum of `term(row)` for each lane, over the rows first, first + step ... It ends in warp 0.
template <class T, class Term>
__device__ T sum_over_warps(Steps rows, Term term) {
  constexpr int at_once = 4;  // so that several loads are in flight
  T sum = 0;
  for (const std::int64_t row : Steps{rows.at, at_once * rows.step, rows.limit}) {
    std::array<T, at_once> terms{};
    for (int i = 0; i < at_once; ++i) {
      if (row + i * rows.step < rows.limit) terms[i] = term(row + i * rows.step);
    }
    sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
  }
  __syncthreads();  // the last sums have been read
  shared<T>()[threadIdx.x] = sum;
  __syncthreads();
  if (warp() != 0) return 0;
  for (int i = warp_threads + lane(); i < block_threads; i += warp_threads) sum += shared<T>()[i];
  return sum;
}

template <class T>
struct ColumnSums {
  static constexpr int warps = block_threads / warp_threads;

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t pieces;
  T* of_pieces;  // [pieces, columns], or null for one piece
  unsigned* counters;

  constexpr std::int64_t tasks() const { return divide_up(columns, warp_threads) * pieces; }
  Grid grid() const { return {.blocks = tasks(), .shared_bytes = (block_threads + 1) * sizeof(T)}; }

  // Calls `term(row, column)` once for each element, and `store(column, sum)` once for each column. The
  // kernel's grid is `grid()`, or that with more blocks.
  template <class Term, class Store>
  __device__ void run(Term term, Store store) const {
    for (const std::int64_t task : block_share(tasks())) {
      const auto [strip, piece] = divide(task, pieces);
      const std::int64_t column = strip * warp_threads + lane();
      const bool is_inside = column < columns;
      const bool has_sum = is_inside && warp() == 0;
      T sum = sum_over_warps<T>({piece * warps + warp(), pieces * warps, is_inside ? rows : 0},
                                [&](std::int64_t row) { return term(row, column); });
      if (pieces > 1) {
        if (has_sum) of_pieces[piece * columns + column] = sum;
        bool& flag = *reinterpret_cast<bool*>(shared<T>() + block_threads);
        if (!comes_last(counters[strip], piece, pieces, flag)) continue;
        sum = sum_over_warps<T>({warp(), warps, is_inside ? pieces : 0},
                                [&](std::int64_t i) { return __ldcg(of_pieces + i * columns + column); });
      }
      if (has_sum) store(column, sum);
    }
  }
};

// Calls `function(sums)`, which launches the kernel.
template <class T, class Function>
void with_column_sums(Stream& stream, std::int64_t rows, std::int64_t columns, Function function) {
  constexpr std::int64_t rows_per_piece = 64;
  constexpr std::int64_t most_pieces = 512;
  // With several pieces there are fewer strips than counters.
  const std::int64_t strips = std::max<std::int64_t>(divide_up(columns, warp_threads), 1);
  const std::int64_t wanted = std::min(rows / rows_per_piece, stream.max_blocks() / strips);
  const std::int64_t pieces = std::clamp<std::int64_t>(wanted, 1, most_pieces);
  const Scratch<T> of_pieces(stream, pieces > 1 ? pieces * columns : 0);
  function(ColumnSums<T>{rows, columns, pieces, of_pieces.data(), stream.counters()});
}

}  // namespace weft::detail::cuda

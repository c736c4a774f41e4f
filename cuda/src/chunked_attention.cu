// Attention over long sequences, with cuBLAS for the products. Only the scores of one chunk of queries exist
// at a time, over the keys that the chunk can see, so memory is linear in the length.
#include "cuda/src/attention.cuh"

namespace weft::detail::cuda {
namespace {

constexpr int warps = block_threads / warp_threads;

// Rows of one batch, as [sequences, key heads, tokens, group, width]. So each head of keys has one matrix,
// and the queries of all heads that share it have another.
template <class T>
struct Stack {
  T* data;
  std::int64_t sequences, key_heads, tokens, group, width;

  constexpr std::int64_t rows() const { return sequences * key_heads * tokens * group; }
};

// Where a row of a stack comes from.
struct Origin {
  std::int64_t sequence, token, head;
};

template <class T>
__device__ Origin origin_of(const Stack<T>& stack, std::int64_t row) {
  const Division in_token = divide(row, stack.group);
  const Division in_matrix = divide(in_token.quotient, stack.tokens);
  const Division in_sequence = divide(in_matrix.quotient, stack.key_heads);
  return {in_sequence.quotient, in_matrix.remainder,
          in_sequence.remainder * stack.group + in_token.remainder};
}

enum class Move : std::uint8_t { into_stack, out_of_stack, clear };

// The batch's tokens are numbered from `start`, and `token_rows`, unless null, has the row of each.
template <class T>
__global__ void move_kernel(Move move, Stack<T> stack, HeadRows rows, std::int64_t start,
                            const std::int64_t* token_rows) {
  for (const std::int64_t row : warp_share(stack.rows())) {
    const Origin origin = origin_of(stack, row);
    const std::int64_t token = start + origin.sequence * stack.tokens + origin.token;
    T* outside = static_cast<T*>(rows.data) + element_or(token_rows, token, token) * rows.stride +
                 origin.head * stack.width;
    T* inside = stack.data + row * stack.width;
    for (const std::int64_t i : lane_share(stack.width)) {
      if (move == Move::out_of_stack) {
        outside[i] = inside[i];
      } else {
        inside[i] = move == Move::clear ? 0 : outside[i];
      }
    }
  }
}

struct Chunk {
  DenseBatch batch;
  Range queries;
  Range keys;
};

// Turns a chunk's dot products into its weights, with a warp for each row.
template <class T>
__global__ void weights_kernel(const __grid_constant__ Problem<T> problem, Chunk chunk, Stack<T> dots) {
  for (const std::int64_t row : warp_share(dots.rows())) {
    const Origin origin = origin_of(dots, row);
    const Head<T> head{problem, chunk.batch.first.after(origin.sequence), origin.head};
    const std::int64_t query = chunk.queries.first + origin.token;
    T* own = dots.data + row * dots.width;

    T peak = -infinity<T>;
    for (const std::int64_t i : lane_share(chunk.keys.count)) {
      own[i] = head.score(query, chunk.keys.first + i, own[i]);
      peak = Largest{}(peak, own[i]);
    }
    peak = warp_reduce(peak, Largest{});
    const auto power = [&](std::int64_t i) { return own[i] == -infinity<T> ? 0 : std::exp(own[i] - peak); };
    T sum = 0;
    for (const std::int64_t i : lane_share(chunk.keys.count)) sum += power(i);
    const T share = head.save_statistics(query, peak, warp_reduce(sum, Sum{}));
    for (const std::int64_t i : lane_share(chunk.keys.count)) {
      own[i] = power(i) * share * head.dropout(query, chunk.keys.first + i);
    }
  }
}

// Turns the dot products into the weights, and the weights' gradients into those of the dot products.
template <class T>
__global__ void weights_backward_kernel(const __grid_constant__ Problem<T> problem, Chunk chunk,
                                        Stack<T> dots, T* grads, Gradients<T> gradients) {
  for (const std::int64_t row : warp_share(dots.rows())) {
    const Origin origin = origin_of(dots, row);
    const Head<T> head{problem, chunk.batch.first.after(origin.sequence), origin.head};
    const std::int64_t query = chunk.queries.first + origin.token;
    const T alignment = head.alignment(query, gradients.context);
    for (const std::int64_t i : lane_share(chunk.keys.count)) {
      const std::int64_t at = row * dots.width + i;
      const std::int64_t key = chunk.keys.first + i;
      const PairGradient<T> pair = head.differentiate(query, key, dots.data[at], grads[at], alignment);
      dots.data[at] = pair.weight;
      grads[at] = pair.score * problem.scale;
      if (gradients.bias != nullptr) gradients.bias[head.of_pair(query, key)] = pair.score;
    }
  }
}

template <class T>
Grid grid_for(const Stack<T>& stack) {
  return {.blocks = divide_up(stack.rows(), warps)};
}

// A batch of matrices, as a factor or a result.
struct Matrices {
  Matrix matrix;
  std::int64_t rows;
  std::int64_t columns;

  Matrices transposed() const {
    return {{matrix.data, matrix.column_stride, matrix.row_stride, matrix.batch_stride}, columns, rows};
  }
};

template <class T>
Matrices matrices_of(const Stack<T>& stack, Range tokens, std::int64_t columns) {
  const std::int64_t token_size = stack.group * stack.width;
  return {{stack.data + tokens.first * token_size, stack.width, 1, stack.tokens * token_size},
          tokens.count * stack.group,
          columns};
}

// The queries of a batch or its keys, or something of their shape, with the memory of their stack.
template <class T>
class Stacked {
 public:
  enum class Side : std::uint8_t { queries, keys };

  Stacked(Stream& stream, const Problem<T>& problem, const DenseBatch& batch, Side side, HeadRows rows,
          std::int64_t width)
      : stream_(stream),
        rows_(rows),
        start_(side == Side::keys ? batch.first.key_start : batch.first.query_start),
        token_rows_(side == Side::keys ? problem.key_rows : nullptr),
        stack_{nullptr,
               batch.count,
               problem.key_heads,
               side == Side::keys ? batch.first.keys : batch.first.queries,
               side == Side::keys ? 1 : problem.group(),
               width},
        memory_(stream, stack_.rows() * width) {
    stack_.data = memory_.data();
  }

  void move(Move move) const {
    launch(stream_, grid_for(stack_), move_kernel<T>, move, stack_, rows_, start_, token_rows_);
  }
  Matrices operator[](Range tokens) const { return matrices_of(stack_, tokens, stack_.width); }

 private:
  Stream& stream_;
  HeadRows rows_;
  std::int64_t start_;
  const std::int64_t* token_rows_;
  Stack<T> stack_;
  Scratch<T> memory_;
};

// One pass over a batch, forward or backward.
template <class T>
class ChunkedAttention {
  using Side = typename Stacked<T>::Side;

 public:
  ChunkedAttention(Backend& backend, Stream& stream, const Problem<T>& problem, const DenseBatch& batch)
      : backend_(backend),
        stream_(stream),
        problem_(problem),
        batch_(batch),
        queries_(stacked(Side::queries, problem.query, problem.key_width)),
        keys_(stacked(Side::keys, problem.key, problem.key_width)),
        values_(stacked(Side::keys, problem.value, problem.value_width)),
        // Tall enough to fill the device, but a taller chunk computes more hidden scores.
        height_(power_of_two(96 * stream.multiprocessors() / (batch.count * problem.heads), 128, 512)),
        scores_(stream, most_scores()) {
    for (const Stacked<T>* input : {&queries_, &keys_, &values_}) input->move(Move::into_stack);
  }

  void forward() const {
    const Stacked<T> context = stacked(Side::queries, problem_.context, problem_.value_width);
    for_chunks([&](const Chunk& chunk, const Stack<T>& scores) {
      const Matrices weights = of_chunk(chunk, scores);
      multiply(weights, queries_[chunk.queries], keys_[chunk.keys].transposed());
      launch(stream_, grid_for(scores), weights_kernel<T>, problem_, chunk, scores);
      multiply(context[chunk.queries], weights, values_[chunk.keys]);
    });
    context.move(Move::out_of_stack);
  }

  void backward(const Gradients<T>& gradients) const {
    const Stacked<T> grad_context = stacked(Side::queries, gradients.context, problem_.value_width);
    const Stacked<T> grad_queries = stacked(Side::queries, gradients.query, problem_.key_width);
    const Stacked<T> grad_keys = stacked(Side::keys, gradients.key, problem_.key_width);
    const Stacked<T> grad_values = stacked(Side::keys, gradients.value, problem_.value_width);
    const Scratch<T> grad_scores(stream_, most_scores());
    grad_context.move(Move::into_stack);
    grad_keys.move(Move::clear);
    grad_values.move(Move::clear);
    for_chunks([&](const Chunk& chunk, const Stack<T>& scores) {
      const Matrices weights = of_chunk(chunk, scores);
      Matrices grads = weights;
      grads.matrix.data = grad_scores.data();
      multiply(weights, queries_[chunk.queries], keys_[chunk.keys].transposed());
      multiply(grads, grad_context[chunk.queries], values_[chunk.keys].transposed());
      launch(stream_, grid_for(scores), weights_backward_kernel<T>, problem_, chunk, scores,
             grad_scores.data(), gradients);
      multiply(grad_queries[chunk.queries], grads, keys_[chunk.keys]);
      multiply(grad_keys[chunk.keys], grads.transposed(), queries_[chunk.queries], true);
      multiply(grad_values[chunk.keys], weights.transposed(), grad_context[chunk.queries], true);
    });
    for (const Stacked<T>* gradient : {&grad_queries, &grad_keys, &grad_values}) {
      gradient->move(Move::out_of_stack);
    }
  }

 private:
  Stacked<T> stacked(Side side, HeadRows rows, std::int64_t width) const {
    return {stream_, problem_, batch_, side, rows, width};
  }

  // cuBLAS's quickest kernels need rows that start at multiples of 16 bytes.
  static std::int64_t padded(std::int64_t keys) { return divide_up(keys, 4) * 4; }

  std::int64_t most_scores() const {
    const std::int64_t queries = std::min(height_, batch_.first.queries);
    const std::int64_t keys = std::min(batch_.first.keys, problem_.behind + queries + problem_.ahead);
    return batch_.count * problem_.heads * queries * padded(keys);
  }

  template <class Function>
  void for_chunks(Function function) const {
    for (std::int64_t first = 0; first < batch_.first.queries; first += height_) {
      const Range queries{first, std::min(height_, batch_.first.queries - first)};
      const Range keys = keys_seen_by(queries, batch_.first, problem_);
      function(Chunk{batch_, queries, keys}, Stack<T>{scores_.data(), batch_.count, problem_.key_heads,
                                                      queries.count, problem_.group(), padded(keys.count)});
    }
  }

  static Matrices of_chunk(const Chunk& chunk, const Stack<T>& scores) {
    return matrices_of(scores, {0, chunk.queries.count}, chunk.keys.count);
  }

  void multiply(const Matrices& out, const Matrices& a, const Matrices& b, bool accumulate = false) const {
    backend_.matmul({.dtype = std::same_as<T, float> ? DType::float32 : DType::float64,
                     .batch = batch_.count * problem_.key_heads,
                     .rows = out.rows,
                     .columns = out.columns,
                     .depth = a.columns,
                     .a = a.matrix,
                     .b = b.matrix,
                     .out = out.matrix,
                     .accumulate = accumulate});
  }

  Backend& backend_;
  Stream& stream_;
  const Problem<T>& problem_;
  const DenseBatch& batch_;
  Stacked<T> queries_;
  Stacked<T> keys_;
  Stacked<T> values_;
  std::int64_t height_;
  Scratch<T> scores_;
};

}  // namespace

template <class T>
void attend_in_chunks(Backend& backend, Stream& stream, const Problem<T>& problem, const DenseBatch& batch) {
  ChunkedAttention<T>(backend, stream, problem, batch).forward();
}

template <class T>
void differentiate_in_chunks(Backend& backend, Stream& stream, const Problem<T>& problem,
                             const DenseBatch& batch, const Gradients<T>& gradients) {
  ChunkedAttention<T>(backend, stream, problem, batch).backward(gradients);
}

template void attend_in_chunks(Backend&, Stream&, const Problem<float>&, const DenseBatch&);
template void attend_in_chunks(Backend&, Stream&, const Problem<double>&, const DenseBatch&);
template void differentiate_in_chunks(Backend&, Stream&, const Problem<float>&, const DenseBatch&,
                                      const Gradients<float>&);
template void differentiate_in_chunks(Backend&, Stream&, const Problem<double>&, const DenseBatch&,
                                      const Gradients<double>&);

}  // namespace weft::detail::cuda

// Flash attention: tiles of queries by keys, with an online softmax, so that no matrix of scores is stored.
// Backward recomputes the weights twice, by queries and by keys, so that each gradient has one writer.
//
// Long sequences go to chunked_attention.cu first. Its products cannot pass over a hidden NaN, so these
// kernels then redo any tile of its results that is not finite.
#include "cuda/src/attention.cuh"

#include "cuda/src/tiles.cuh"

#include <vector>

namespace weft::detail::cuda {
namespace {

// Where in a sequence a block's queries, or keys, begin.
struct Tile {
  Sequence sequence;
  std::int64_t first;
  std::int64_t is_chunked;
};

struct Tiles {
  const Tile* all;
  std::int64_t count;
};

template <class T>
__device__ Panel<T> queries_of(const Head<T>& head, HeadRows rows, std::int64_t width, std::int64_t first) {
  const Sequence& sequence = head.sequence;
  T* data = static_cast<T*>(rows.data) + (sequence.query_start + first) * rows.stride + head.head * width;
  return {data, rows.stride, width, rows_in_tile(sequence.queries - first)};
}

// Only forward has `row_indices`, the problem's `key_rows`.
template <class T>
__device__ Panel<T> keys_of(const Head<T>& head, HeadRows rows, std::int64_t width, std::int64_t first,
                            const std::int64_t* row_indices = nullptr) {
  const std::int64_t start = head.sequence.key_start + first;
  const int count = rows_in_tile(head.sequence.keys - first);
  T* data = static_cast<T*>(rows.data) + divide(head.head, head.problem.group()).quotient * width;
  if (row_indices != nullptr) return {data, rows.stride, width, count, row_indices + start};
  return {data + start * rows.stride, rows.stride, width, count};
}

__device__ Steps tiles_of(Range range) { return {range.first, tile_size, range.first + range.count}; }

template <class T>
__global__ void __launch_bounds__(block_threads)
    attention_kernel(const __grid_constant__ Problem<T> problem, Tiles tiles) {
  for (const std::int64_t task : block_share(tiles.count * problem.heads)) {
    const Division place = divide(task, problem.heads);
    const Tile tile = tiles.all[place.quotient];
    const Head<T> head{problem, tile.sequence, place.remainder};
    const Panel<T> queries = queries_of(head, problem.query, problem.key_width, tile.first);
    const Panel<T> context = queries_of(head, problem.context, problem.value_width, tile.first);
    if (tile.is_chunked != 0 && context.is_finite()) continue;
    context.clear();
    PerRow<T> peaks;
    PerRow<T> sums{};  // of this lane's keys
    for (int i = 0; i < own_rows; ++i) peaks[i] = -infinity<T>;

    const Range seen = keys_seen_by({tile.first, queries.rows}, tile.sequence, problem);
    for (const std::int64_t first_key : tiles_of(seen)) {
      const Panel<T> keys = keys_of(head, problem.key, problem.key_width, first_key, problem.key_rows);
      const Panel<T> values = keys_of(head, problem.value, problem.value_width, first_key, problem.key_rows);
      const PerRow<T> dots = dot_rows(queries, keys);
      PerRow<T> weights{};
      PerRow<T> fades{};
      for (int i = 0; i < own_rows; ++i) {
        if (own_row(i) >= queries.rows) continue;
        const std::int64_t query = tile.first + own_row(i);
        const std::int64_t key = first_key + lane();
        const T score = head.score(query, key, dots[i]);
        const T peak = warp_reduce(Largest{}(peaks[i], score), Largest{});
        fades[i] = peak == peaks[i] ? 1 : std::exp(peaks[i] - peak);
        peaks[i] = peak;
        sums[i] *= fades[i];
        if (score == -infinity<T>) continue;
        const T weight = std::exp(score - peak);
        sums[i] += weight;
        weights[i] = weight * head.dropout(query, key);
      }
      if (first_key > seen.first) context.scale(fades);
      add_mixed_rows(context, weights, values);
    }

    PerRow<T> shares{};
    for (int i = 0; i < own_rows; ++i) {
      if (own_row(i) >= queries.rows) continue;
      shares[i] = head.save_statistics(tile.first + own_row(i), peaks[i], warp_reduce(sums[i], Sum{}));
    }
    context.scale(shares);
  }
}

// Also leaves the `alignments`, [queries, heads], for the next kernel.
template <class T>
__global__ void __launch_bounds__(block_threads)
    query_gradient_kernel(const __grid_constant__ Problem<T> problem, Tiles tiles, Gradients<T> gradients,
                          T* all_alignments) {
  for (const std::int64_t task : block_share(tiles.count * problem.heads)) {
    const Division place = divide(task, problem.heads);
    const Tile tile = tiles.all[place.quotient];
    const Head<T> head{problem, tile.sequence, place.remainder};
    const Panel<T> queries = queries_of(head, problem.query, problem.key_width, tile.first);
    const Panel<T> grad_context = queries_of(head, gradients.context, problem.value_width, tile.first);
    const Panel<T> grad_queries = queries_of(head, gradients.query, problem.key_width, tile.first);
    PerRow<T> alignments{};
    for (int i = 0; i < own_rows; ++i) {
      if (own_row(i) >= queries.rows) continue;
      alignments[i] = head.alignment(tile.first + own_row(i), gradients.context);
      if (lane() == 0) all_alignments[head.of_query(tile.first + own_row(i))] = alignments[i];
    }
    if (tile.is_chunked != 0 && grad_queries.is_finite()) continue;
    grad_queries.clear();

    const Range seen = keys_seen_by({tile.first, queries.rows}, tile.sequence, problem);
    for (const std::int64_t first_key : tiles_of(seen)) {
      const Panel<T> keys = keys_of(head, problem.key, problem.key_width, first_key);
      const PerRow<T> dots = dot_rows(queries, keys);
      const PerRow<T> grad_weights =
          dot_rows(grad_context, keys_of(head, problem.value, problem.value_width, first_key));
      PerRow<T> grad_dots{};
      for (int i = 0; i < own_rows; ++i) {
        if (own_row(i) >= queries.rows || lane() >= keys.rows) continue;
        const std::int64_t query = tile.first + own_row(i);
        const std::int64_t key = first_key + lane();
        const T grad_score = head.differentiate(query, key, dots[i], grad_weights[i], alignments[i]).score;
        if (gradients.bias != nullptr) gradients.bias[head.of_pair(query, key)] = grad_score;
        grad_dots[i] = grad_score * problem.scale;
      }
      add_mixed_rows(grad_queries, grad_dots, keys);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    key_gradient_kernel(const __grid_constant__ Problem<T> problem, Tiles tiles, Gradients<T> gradients,
                        const T* alignments) {
  for (const std::int64_t task : block_share(tiles.count * problem.key_heads)) {
    const Division place = divide(task, problem.key_heads);
    const Tile tile = tiles.all[place.quotient];
    Head<T> head{problem, tile.sequence, place.remainder * problem.group()};
    const Panel<T> keys = keys_of(head, problem.key, problem.key_width, tile.first);
    const Panel<T> values = keys_of(head, problem.value, problem.value_width, tile.first);
    const Panel<T> grad_keys = keys_of(head, gradients.key, problem.key_width, tile.first);
    const Panel<T> grad_values = keys_of(head, gradients.value, problem.value_width, tile.first);
    if (tile.is_chunked != 0 && grad_keys.is_finite() && grad_values.is_finite()) continue;
    grad_keys.clear();
    grad_values.clear();

    const Range seeing = queries_that_see({tile.first, keys.rows}, tile.sequence, problem);
    for (const std::int64_t last_head = head.head + problem.group(); head.head < last_head; ++head.head) {
      for (const std::int64_t first_query : tiles_of(seeing)) {
        const Panel<T> queries = queries_of(head, problem.query, problem.key_width, first_query);
        const Panel<T> grad_context = queries_of(head, gradients.context, problem.value_width, first_query);
        const PerRow<T> dots = dot_rows(keys, queries);
        const PerRow<T> grad_weights = dot_rows(values, grad_context);
        const std::int64_t query = first_query + lane();
        const T alignment = lane() < queries.rows ? alignments[head.of_query(query)] : 0;
        PerRow<T> weights;
        PerRow<T> grad_dots;
        for (int i = 0; i < own_rows; ++i) {
          const PairGradient<T> pair =
              head.differentiate(query, tile.first + own_row(i), dots[i], grad_weights[i], alignment);
          weights[i] = pair.weight;
          grad_dots[i] = pair.score * problem.scale;
        }
        add_mixed_rows(grad_values, weights, grad_context);
        add_mixed_rows(grad_keys, grad_dots, queries);
      }
    }
  }
}

// Chunks cost several launches for each batch, and these must have enough to do.
bool is_long(const Attention& problem, const DenseBatch& batch, int multiprocessors) {
  constexpr std::int64_t fewest_tokens = 128;
  constexpr double least_products_each = 400e3;
  const Sequence& each = batch.first;
  const std::int64_t keys = problem.window > 0 ? std::min(each.keys, problem.window) : each.keys;
  const double pairs =
      static_cast<double>(batch.count * problem.heads * each.queries) * static_cast<double>(keys);
  return std::min(each.queries, keys) >= fewest_tokens &&
         pairs * static_cast<double>(problem.key_width) >= least_products_each * multiprocessors;
}

// How a problem is shared out. All that the kernels look up is one table, the same forward and backward.
class Plan {
 public:
  Plan(const Stream& stream, Tables& tables, const Attention& problem) : problem_(problem) {
    std::vector<Tile> by_queries;
    std::vector<Tile> by_keys;
    for (const DenseBatch& batch : dense_batches_of(problem)) {
      const bool is_chunked = is_long(problem, batch, stream.multiprocessors());
      if (is_chunked) long_batches_.push_back(batch);
      for (std::int64_t i = 0; i < batch.count; ++i) {
        append_tiles(by_queries, {batch.first.after(i), 0, is_chunked ? 1 : 0}, batch.first.queries);
        if (problem.key_rows.empty()) {
          append_tiles(by_keys, {batch.first.after(i), 0, is_chunked ? 1 : 0}, batch.first.keys);
        }
      }
    }
    query_tiles_ = std::ssize(by_queries);
    key_tiles_ = std::ssize(by_keys);
    table_ = tables.get({std::as_bytes(std::span(by_queries)), std::as_bytes(std::span(by_keys)),
                         std::as_bytes(problem.key_rows), std::as_bytes(problem.bias_rows),
                         std::as_bytes(problem.bias_columns)});
  }

  const std::vector<DenseBatch>& long_batches() const { return long_batches_; }
  Tiles by_queries() const { return {table_.part<Tile>(0), query_tiles_}; }
  Tiles by_keys() const { return {table_.part<Tile>(1), key_tiles_}; }

  template <class T>
  Problem<T> on_device() const {
    const Attention& given = problem_;
    const std::int64_t farthest = given.max_queries + given.max_keys;
    const std::int64_t reach = given.window > 0 ? std::min(given.window - 1, farthest) : farthest;
    Problem<T> problem{.heads = given.heads,
                       .key_heads = given.key_heads,
                       .key_width = given.key_width,
                       .value_width = given.value_width,
                       .max_queries = given.max_queries,
                       .max_keys = given.max_keys,
                       .query = given.query,
                       .key = given.key,
                       .value = given.value,
                       .context = {given.context, given.heads * given.value_width},
                       .statistics = static_cast<T*>(given.statistics),
                       .scale = static_cast<T>(given.scale),
                       .behind = reach,
                       .ahead = given.causal ? 0 : reach,
                       .key_bias = static_cast<const T*>(given.key_bias),
                       .key_rows = table_.part<std::int64_t>(2),
                       .bias_rows = table_.part<std::int64_t>(3),
                       .bias_columns = table_.part<std::int64_t>(4),
                       .stream = given.stream,
                       .keep_threshold = philox::keep_threshold(given.dropout),
                       .keep_scale = static_cast<T>(philox::keep_scale(given.dropout))};
    if (given.bias != nullptr) {
      problem.bias = given.bias->as<const T>();
      std::ranges::copy(given.bias->strides, problem.bias_strides.begin());
    }
    return problem;
  }

 private:
  static std::vector<DenseBatch> dense_batches_of(const Attention& problem) {
    std::vector<DenseBatch> batches;
    for (std::int64_t b = 0; b < std::ssize(problem.key_starts); ++b) {
      const std::int64_t start = problem.query_offsets[b];
      const Sequence sequence{b, start, problem.query_offsets[b + 1] - start, problem.key_starts[b],
                              problem.key_lengths[b]};
      if (batches.empty() || batches.back().first.after(batches.back().count) != sequence) {
        batches.push_back({sequence, 0});
      }
      ++batches.back().count;
    }
    return batches;
  }

  static void append_tiles(std::vector<Tile>& tiles, Tile tile, std::int64_t length) {
    for (; tile.first < length; tile.first += tile_size) tiles.push_back(tile);
  }

  const Attention& problem_;
  std::vector<DenseBatch> long_batches_;
  std::int64_t query_tiles_;
  std::int64_t key_tiles_;
  DeviceTable table_;
};

template <class T>
Grid grid_for(Tiles tiles, std::int64_t heads) {
  return {.blocks = tiles.count * heads, .shared_bytes = tile_shared_bytes<T>};
}

}  // namespace

bool CudaBackend::attention(const Attention& given) {
  const Plan plan(stream_, tables_, given);
  with_float_type(given.dtype, [&]<class T>(T) {
    const Problem<T> problem = plan.on_device<T>();
    for (const DenseBatch& batch : plan.long_batches()) attend_in_chunks(*this, stream_, problem, batch);
    launch(stream_, grid_for<T>(plan.by_queries(), problem.heads), attention_kernel<T>, problem,
           plan.by_queries());
  });
  return true;
}

void CudaBackend::attention_backward(const Attention& given, const AttentionGradients& gradients) {
  if (given.key_starts.empty()) return;
  const Plan plan(stream_, tables_, given);
  with_float_type(given.dtype, [&]<class T>(T) {
    const Problem<T> problem = plan.on_device<T>();
    const Gradients<T> wanted{.context = {const_cast<void*>(gradients.context), problem.context.stride},
                              .query = gradients.query,
                              .key = gradients.key,
                              .value = gradients.value,
                              .bias = static_cast<T*>(gradients.bias)};
    for (const DenseBatch& batch : plan.long_batches()) {
      differentiate_in_chunks(*this, stream_, problem, batch, wanted);
    }
    const Scratch<T> alignments(stream_, given.query_offsets.back() * problem.heads);
    launch(stream_, grid_for<T>(plan.by_queries(), problem.heads), query_gradient_kernel<T>, problem,
           plan.by_queries(), wanted, alignments.data());
    launch(stream_, grid_for<T>(plan.by_keys(), problem.key_heads), key_gradient_kernel<T>, problem,
           plan.by_keys(), wanted, alignments.data());
  });
}

}  // namespace weft::detail::cuda

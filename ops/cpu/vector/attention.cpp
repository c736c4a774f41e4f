// Attention, one head of one sequence at a time. As in flash attention, only a tile of queries has its scores
// in memory at once; backward computes them again.
#include "ops/cpu/attention_tiles.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/flash_decoding.hpp"
#include "ops/cpu/vector/gemm.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/kernels/formulas/philox.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

using WorkItem = AttentionTiles::WorkItem;

// One head's columns of some rows.
template <class T>
struct HeadMatrix {
  T* data;
  std::int64_t stride;
  std::int64_t width;

  T* row(std::int64_t index) const { return data + index * stride; }
  HeadMatrix from(std::int64_t index) const { return {row(index), stride, width}; }
  Strided<T> matrix() const { return {data, stride}; }
};

template <class T>
HeadMatrix<T> head_matrix(HeadRows rows, std::int64_t first_row, std::int64_t head, std::int64_t width) {
  return {static_cast<T*>(rows.data) + first_row * rows.stride + head * width, rows.stride, width};
}

template <class T>
void add_multiple(T* total, const T* terms, T factor, std::int64_t count) {
  for (const Part<T> part : Parts<T>{count}) {
    part.store(total, mul_add(part.load(terms), factor, part.load(total)));
  }
}

template <class T>
void clear(HeadMatrix<T> matrix, std::int64_t rows) {
  for (std::int64_t row = 0; row < rows; ++row) std::fill_n(matrix.row(row), matrix.width, 0);
}

template <class T>
void multiply(HeadMatrix<T> out, std::int64_t rows, std::int64_t depth, Strided<T> a, Strided<T> b,
              bool adds) {
  Panels<T>::multiply({.rows = rows,
                       .columns = out.width,
                       .depth = depth,
                       .a = a,
                       .b = b,
                       .out = out.data,
                       .out_stride = out.stride,
                       .accumulate = adds});
}

// The same, but a weight of 0 stops a NaN. It is slower, and runs only where b is not finite.
template <class T>
void multiply_skipping_zeros(HeadMatrix<T> out, std::int64_t rows, std::int64_t depth, Strided<T> weights,
                             Strided<T> b, bool adds) {
  if (!adds) clear(out, rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const T weight = *weights.from(row, k).data;
      if (weight != 0) add_multiple(out.row(row), b.from(k, 0).data, weight, out.width);
    }
  }
}

// The gradients of one key head of one sequence.
template <class T>
struct KeyGradients {
  HeadMatrix<T> keys;
  HeadMatrix<T> values;
};

// One thread's working memory, moved from head to head.
template <class T>
class HeadWorker {
  using V = Lanes<T>;
  using PerQuery = std::array<T, AttentionTiles::max_height>;

 public:
  HeadWorker(const Attention& problem, const AttentionTiles& tiles, bool backward)
      : problem_(problem),
        tiles_(tiles),
        tile_size_(tiles.height() * round_up(std::max<std::int64_t>(tiles.width(), 1), lane_count<T>)),
        scores_((backward ? 2 : 1) * tile_size_),
        keeps_(problem.dropout > 0 ? tiles.height() * tiles.width() + lane_count<T> : 0),
        gathered_(problem.key_rows.empty() ? 0
                                           : problem.max_keys * (problem.key_width + problem.value_width)),
        scales_first_(problem.bias != nullptr || problem.key_bias != nullptr ||
                      static_cast<T>(problem.scale) <= 0),
        late_scale_(scales_first_ ? 1 : static_cast<T>(problem.scale)) {}

  void forward(const WorkItem& item) {
    move_to(item);
    const auto mix = product_with(values_, key_count_);
    for (std::int64_t index = item.tiles.begin; index < item.tiles.end; ++index) {
      score(tiles_.tile(item.sequence, item.key_head, index));
      softmax();
      mix(contexts(problem_.context), rows_, seen_, {scores_.data(), stride_},
          of_visible_keys(values_).matrix(), false);
    }
  }

  void backward(const WorkItem& item, const AttentionGradients& gradients, KeyGradients<T> totals) {
    move_to(item);
    const auto mix_keys = product_with(keys_, key_count_);
    for (std::int64_t index = item.tiles.begin; index < item.tiles.end; ++index) {
      score(tiles_.tile(item.sequence, item.key_head, index));
      const Strided<T> grad_context = contexts(gradients.context).matrix();
      const HeadMatrix<T> grad_scores{scores_.data() + tile_size_, stride_, seen_};
      multiply(grad_scores, rows_, problem_.value_width, grad_context,
               of_visible_keys(values_).matrix().transposed(), false);
      softmax_backward(grad_context, static_cast<T*>(gradients.bias));

      // A first tile that sees every key writes their gradients, and the others add to them.
      const bool adds = index > item.tiles.begin || seen_ < key_count_;
      if (adds && index == item.tiles.begin) {
        clear(totals.keys, key_count_);
        clear(totals.values, key_count_);
      }
      const HeadMatrix<T> queries = of_queries(problem_.query, problem_.key_width);
      const auto mix_queries = product_with(queries, rows_);
      multiply(of_visible_keys(totals.values), seen_, rows_, {scores_.data(), 1, stride_}, grad_context,
               adds);
      mix_queries(of_visible_keys(totals.keys), seen_, rows_, grad_scores.matrix().transposed(),
                  queries.matrix(), adds);
      mix_keys(of_queries(gradients.query, problem_.key_width), rows_, seen_, grad_scores.matrix(),
               of_visible_keys(keys_).matrix(), false);
    }
  }

 private:
  void move_to(const WorkItem& item) {
    sequence_ = item.sequence;
    first_key_ = problem_.key_starts[sequence_];
    key_count_ = problem_.key_lengths[sequence_];
    keys_ = consecutive(head_matrix<T>(problem_.key, 0, item.key_head, problem_.key_width), 0);
    values_ = consecutive(head_matrix<T>(problem_.value, 0, item.key_head, problem_.value_width),
                          key_count_ * keys_.width);
  }

  // This sequence's rows of a table. Those of a cache lie anywhere, and are copied together.
  HeadMatrix<T> consecutive(HeadMatrix<T> table, std::int64_t offset) const {
    if (problem_.key_rows.empty()) return table.from(first_key_);
    const HeadMatrix<T> copy{gathered_.data() + offset, table.width, table.width};
    for (std::int64_t key = 0; key < key_count_; ++key) {
      std::copy_n(table.row(problem_.key_rows[first_key_ + key]), table.width, copy.row(key));
    }
    return copy;
  }

  // The product to use on rows that may be hidden, and so may hold anything.
  auto product_with(HeadMatrix<T> matrix, std::int64_t rows) const -> decltype(&multiply<T>) {
    if (!scales_first_ && !problem_.causal && problem_.window == 0) return multiply<T>;
    V total = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      V sum = 0;
      for (const Part<T> part : Parts<T>{matrix.width}) sum = sum + part.load(matrix.row(row));
      total = total + sum;
    }
    return std::isfinite(sum_of(total)) ? multiply<T> : multiply_skipping_zeros<T>;
  }

  // These give the tile's part of an operand.
  HeadMatrix<T> of_visible_keys(HeadMatrix<T> keys) const { return keys.from(tile_.keys.begin); }
  HeadMatrix<T> of_queries(HeadRows rows, std::int64_t width) const {
    return head_matrix<T>(rows, first_query_, tile_.head, width);
  }
  HeadMatrix<T> contexts(const void* data) const {
    return of_queries({const_cast<void*>(data), problem_.heads * problem_.value_width}, problem_.value_width);
  }

  // These take a query's row within the tile.
  T* statistics(std::int64_t row) const {
    return static_cast<T*>(problem_.statistics) + 2 * ((first_query_ + row) * problem_.heads + tile_.head);
  }
  std::int64_t dense_offset(std::int64_t row) const {
    const std::int64_t line =
        (sequence_ * problem_.heads + tile_.head) * problem_.max_queries + tile_.queries.begin + row;
    return line * problem_.max_keys + tile_.keys.begin;
  }
  WEFT_INLINE V dropped(V weight, std::int64_t row, Part<T> part) const {
    if (problem_.dropout == 0) return weight;
    return weight * load_booleans<T>(&keeps_[row * keeps_stride_ + part.offset]) * keep_scale_;
  }

  // Fills `scores_` with those of a tile, still to be multiplied by `late_scale_`.
  void score(const AttentionTiles::Tile& tile) {
    tile_ = tile;
    first_query_ = problem_.query_offsets[sequence_] + tile.queries.begin;
    rows_ = tile.queries.size();
    seen_ = tile.keys.size();
    stride_ = round_up(seen_, lane_count<T>);
    multiply<T>({scores_.data(), stride_, seen_}, rows_, problem_.key_width,
                of_queries(problem_.query, problem_.key_width).matrix(),
                of_visible_keys(keys_).matrix().transposed(), false);
    for (std::int64_t row = 0; row < rows_; ++row) {
      if (scales_first_) scale_and_add_biases(row);
      const Range keys = visible_keys(problem_, sequence_, tile.queries.begin + row);
      if (keys.begin > tile.keys.begin) {
        std::fill_n(&scores_[row * stride_], keys.begin - tile.keys.begin, -infinity<T>);
      }
      ends_[row] = keys.end - tile.keys.begin;
    }
    if (problem_.dropout > 0 && rows_ > 0) draw_keeps();
  }

  void draw_keeps() {
    const Draw draw{.distribution = Distribution::keep, .stream = problem_.stream, .drop = problem_.dropout};
    keeps_stride_ = tiles_.width();
    if (keeps_stride_ == problem_.max_keys) {
      return kernels().draw(draw, DType::boolean, dense_offset(0), (rows_ - 1) * keeps_stride_ + stride_,
                            keeps_.data());
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      kernels().draw(draw, DType::boolean, dense_offset(row), stride_, &keeps_[row * keeps_stride_]);
    }
  }

  // A term of -inf replaces the score, which may be NaN.
  void add_terms(T* scores, const T* terms) const {
    for (const Part<T> part : Parts<T>{seen_}) {
      const V term = part.load(terms);
      store(scores + part.offset, where(term == -infinity<T>, term, load(scores + part.offset) + term));
    }
  }

  void scale_and_add_biases(std::int64_t row) const {
    T* scores = &scores_[row * stride_];
    for (const Part<T> part : Parts<T>{seen_}) {
      store(scores + part.offset, part.load(scores) * problem_.scale);
    }
    if (problem_.bias != nullptr && seen_ > 0) add_bias(scores, *problem_.bias, row);
    if (problem_.key_bias != nullptr) {
      add_terms(scores, static_cast<const T*>(problem_.key_bias) + first_key_ + tile_.keys.begin);
    }
  }

  void add_bias(T* scores, const View& bias, std::int64_t row) const {
    const auto stride = [&](std::int64_t dim) { return bias.shape[dim] == 1 ? 0 : bias.strides[dim]; };
    const auto column = [&](std::int64_t key) {
      key += tile_.keys.begin;
      return problem_.bias_columns.empty() ? key : problem_.bias_columns[first_key_ + key];
    };
    const std::int64_t line =
        problem_.bias_rows.empty() ? tile_.queries.begin + row : problem_.bias_rows[first_query_ + row];
    const T* terms = bias.as<T>() + sequence_ * stride(0) + tile_.head * stride(1) + line * stride(2);
    const std::int64_t step = stride(3);
    if (step == 1 && column(seen_ - 1) - column(0) == seen_ - 1) return add_terms(scores, terms + column(0));
    for (std::int64_t key = 0; key < seen_; ++key) {
      const T term = terms[column(key) * step];
      scores[key] = term == -infinity<T> ? term : scores[key] + term;
    }
  }

  // Rows of a tile are whole vectors long; what lies past a query's last visible key counts as -inf.
  static WEFT_INLINE V scores_at(const T* scores, Part<T> part) {
    return part.padded(load(scores + part.offset), -infinity<T>);
  }
  // Scaling after the subtraction keeps the largest at exactly 1, however large the scores are.
  WEFT_INLINE V powers_at(const T* scores, Part<T> part, V peak) const {
    return exp_of_negative((scores_at(scores, part) - peak) * late_scale_);
  }

  // Each pass covers all rows before the next begins, so that their chains of dependent steps overlap.
  void softmax() const {
    PerQuery peaks;
    PerQuery sums;
    for (std::int64_t row = 0; row < rows_; ++row) {
      V most = std::numeric_limits<T>::lowest();
      for (const Part<T> part : Parts<T>{ends_[row]}) {
        most = larger(most, scores_at(&scores_[row * stride_], part));
      }
      peaks[row] = largest_of(most);
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      T* scores = &scores_[row * stride_];
      V sum = 0;
      for (const Part<T> part : Parts<T>{ends_[row]}) {
        const V power = powers_at(scores, part, peaks[row]);
        store(scores + part.offset, power);
        sum = sum + power;
      }
      sums[row] = sum_of(sum);
    }
    for (const Part<T> part : Parts<T>{rows_}) {
      const V sum = part.load(sums.data());
      part.store(sums.data(), where(sum == 0, 0, 1 / sum));
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      T* weights = &scores_[row * stride_];
      statistics(row)[0] = peaks[row];
      statistics(row)[1] = sums[row];
      for (const Part<T> part : Parts<T>{ends_[row]}) {
        store(weights + part.offset, dropped(load(weights + part.offset) * sums[row], row, part));
      }
      zero_hidden(weights, row);
    }
  }

  // Turns the scores into weights, and the weights' gradients, which follow them, into the scores'.
  void softmax_backward(Strided<T> grad_context, T* grad_bias) const {
    const HeadMatrix<T> context = contexts(problem_.context);
    PerQuery expected;  // the mean of the weights' gradients, under the weights
    for (std::int64_t row = 0; row < rows_; ++row) {
      V sum = 0;
      for (const Part<T> part : Parts<T>{problem_.value_width}) {
        sum = mul_add(part.load(context.row(row)), part.load(grad_context.from(row, 0).data), sum);
      }
      expected[row] = sum_of(sum);
    }
    const V scale = problem_.scale;
    for (std::int64_t row = 0; row < rows_; ++row) {
      T* scores = &scores_[row * stride_];
      T* grads = scores + tile_size_;
      const V peak = statistics(row)[0];
      const V share = statistics(row)[1];
      for (const Part<T> part : Parts<T>{ends_[row]}) {
        const V weight = powers_at(scores, part, peak) * share;
        const V kept = dropped(weight, row, part);
        const V grad = where(weight == 0, 0, kept * load(grads + part.offset) - weight * expected[row]);
        store(scores + part.offset, kept);
        store(grads + part.offset, grad * scale);
        if (grad_bias != nullptr) part.store(grad_bias + dense_offset(row), grad);
      }
      zero_hidden(scores, row);
      zero_hidden(grads, row);
    }
  }

  WEFT_INLINE void zero_hidden(T* values, std::int64_t row) const {
    for (const Part<T> part : Parts<T>{stride_, round_up(ends_[row], lane_count<T>)}) part.store(values, 0);
  }

  const Attention& problem_;
  const AttentionTiles& tiles_;
  std::int64_t tile_size_;
  Scratch<T> scores_;
  Scratch<bool> keeps_;
  Scratch<T> gathered_;
  bool scales_first_;
  T late_scale_;
  T keep_scale_ = static_cast<T>(philox::keep_scale(problem_.dropout));

  std::int64_t sequence_ = 0;
  std::int64_t first_key_ = 0;
  std::int64_t key_count_ = 0;
  HeadMatrix<T> keys_{};
  HeadMatrix<T> values_{};

  AttentionTiles::Tile tile_{};
  std::int64_t first_query_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t seen_ = 0;  // the keys that any query of the tile sees
  std::int64_t stride_ = 0;
  std::int64_t keeps_stride_ = 0;
  std::array<std::int64_t, AttentionTiles::max_height> ends_{};  // of each row's visible scores
};

template <class T>
void forward(const Attention& problem) {
  if (problem.max_queries == 0) return;
  if (FlashDecoding<T>::takes(problem)) return FlashDecoding<T>(problem).run();
  const AttentionTiles tiles(problem);
  run_tasks(tiles.tasks(), [&](std::int64_t task) {
    const FlushSubnormals flush;
    HeadWorker<T> head(problem, tiles, false);
    tiles.for_each_item(task, [&](const WorkItem& item) { head.forward(item); });
  });
}

template <class T>
void backward(const Attention& problem, const AttentionGradients& gradients) {
  if (problem.max_queries == 0 && problem.max_keys == 0) return;
  const std::int64_t key_width = problem.key_width;
  const std::int64_t value_width = problem.value_width;
  const auto totals_of = [&](const WorkItem& item) -> KeyGradients<T> {
    const std::int64_t first = problem.key_starts[item.sequence];
    return {head_matrix<T>(gradients.key, first, item.key_head, key_width),
            head_matrix<T>(gradients.value, first, item.key_head, value_width)};
  };

  // A task that continues another's key head keeps its gradients apart, to be added at the end.
  const AttentionTiles tiles(problem);
  std::vector<WorkItem> continued(tiles.tasks() - 1);
  const Scratch<T> spare(std::ssize(continued) * problem.max_keys * (key_width + value_width));
  const auto spare_of = [&](std::int64_t index) -> KeyGradients<T> {
    T* keys = spare.data() + index * problem.max_keys * (key_width + value_width);
    return {{keys, key_width, key_width}, {keys + problem.max_keys * key_width, value_width, value_width}};
  };
  run_tasks(tiles.tasks(), [&](std::int64_t task) {
    const FlushSubnormals flush;
    HeadWorker<T> head(problem, tiles, true);
    tiles.for_each_item(task, [&](const WorkItem& item) {
      if (item.tiles.begin > 0) continued[task - 1] = item;
      head.backward(item, gradients, item.tiles.begin > 0 ? spare_of(task - 1) : totals_of(item));
    });
  });
  for (std::int64_t index = 0; index < std::ssize(continued); ++index) {
    const WorkItem& item = continued[index];
    if (item.tiles.size() == 0) continue;
    const KeyGradients<T> totals = totals_of(item);
    const KeyGradients<T> terms = spare_of(index);
    for (std::int64_t key = 0; key < problem.key_lengths[item.sequence]; ++key) {
      add_multiple<T>(totals.keys.row(key), terms.keys.row(key), 1, key_width);
      add_multiple<T>(totals.values.row(key), terms.values.row(key), 1, value_width);
    }
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::attention(const Attention& problem) {
  with_float_type(problem.dtype, [&]<class T>(T) { forward<T>(problem); });
  return true;
}

void Kernels::attention_backward(const Attention& problem, const AttentionGradients& gradients) {
  with_float_type(problem.dtype, [&]<class T>(T) { backward<T>(problem, gradients); });
}

}  // namespace weft::detail::cpu::WEFT_TARGET

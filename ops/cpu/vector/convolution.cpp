// Convolution as products of the weights with a tile of windows, which is gathered where it stays in cache.
// A tile has a row for each channel and tap of one group, and a column for each of a few outputs.
#include "ops/kernels/convolution.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/depthwise.hpp"
#include "ops/cpu/vector/gemm.hpp"
#include "ops/cpu/vector/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// The columns of a tile that one sequence has, or one row of an image.
struct ColumnRun {
  std::int64_t sequence;
  std::int64_t step;  // of the first output
  std::int64_t column;
  std::int64_t count;
};

// Those of a run's outputs whose tap meets a real step, and the first of those steps.
struct TapOverlap {
  Range outputs;
  std::int64_t step;
};

// These two may write on to the end of a vector, so rows are filled from left to right.
template <class T>
WEFT_INLINE void clear_line(T* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += lane_count<T>) store(to + i, 0);
}

template <class T>
WEFT_INLINE void read_line(T* to, const T* from, std::int64_t count, std::int64_t stride = 1) {
  if (stride == 1) {
    for (const Part<T> part : Parts<T>{count}) store(to + part.offset, part.load(from));
    return;
  }
  std::int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; stride == 2 && i + lane_count<T> < count; i += lane_count<T>) {
    store(to + i, hn::ConcatEven(Tag<T>(), load(from + 2 * i + lane_count<T>).raw, load(from + 2 * i).raw));
  }
#endif
#pragma GCC unroll 4
  for (; i < count; ++i) to[i] = from[i * stride];
}

template <class T>
WEFT_INLINE void add_strided(T* to, const T* from, std::int64_t count, std::int64_t stride = 1) {
  std::int64_t i = 0;
  for (; stride == 1 && i + lane_count<T> <= count; i += lane_count<T>)
    store(to + i, load(to + i) + load(from + i));
#pragma GCC unroll 4
  for (; i < count; ++i) to[i * stride] += from[i];
}

// One thread's tiles.
template <class T>
class Tiles {
 public:
  Tiles(const Convolution& problem, Range positions)
      : problem_(problem),
        taps_(problem.taps()),
        ins_(problem.x.channels / problem.groups),
        outs_(problem.y.channels / problem.groups),
        depth_(ins_ * taps_),
        positions_(positions),
        width_(width_for(depth_, positions.size())),
        pitch_(width_ + lane_count<T>),
        windows_(depth_ * pitch_),
        outputs_(outs_ * pitch_),
        runs_room_(width_),
        overlaps_(std::min(width_, problem.y.sequences * problem.y.height) * taps_) {}

  void write_y() {
    for_each_tile({0, problem_.groups}, [&](std::int64_t group, std::int64_t columns) {
      Panels<T>::multiply({.rows = outs_,
                           .columns = round_up(columns, lane_count<T>),
                           .depth = depth_,
                           .a = {weights(problem_.weight, group), depth_},
                           .b = gathered_windows(group),
                           .out = outputs_.data(),
                           .out_stride = pitch_,
                           .b_is_cached = depth_ <= 1024});
      write_outputs(group);
    });
  }

  // Adds to some channels of x.
  void add_to_x(Range channels) {
    for_each_tile({channels.begin / ins_, divide_up(channels.end, ins_)},
                  [&](std::int64_t group, std::int64_t columns) {
                    const Range own{std::max<std::int64_t>(channels.begin - group * ins_, 0),
                                    std::min(channels.end - group * ins_, ins_)};
                    read_outputs(group);
                    const Gemm<T> gemm{depth_,
                                       round_up(columns, lane_count<T>),
                                       outs_,
                                       {weights(problem_.weight, group), 1, depth_},
                                       {outputs_.data(), pitch_},
                                       windows_.data(),
                                       pitch_};
                    Panels<T>::multiply(gemm.only_rows({own.begin * taps_, own.end * taps_}));
                    spread_windows(group, own);
                  });
  }

  void write_weight(T* weight) {
    std::fill_n(weight, problem_.y.channels * depth_, 0);
    for_each_tile({0, problem_.groups}, [&](std::int64_t group, std::int64_t columns) {
      const Strided<T> windows = gathered_windows(group);
      read_outputs(group);
      Panels<T>::multiply({outs_,
                           depth_,
                           columns,
                           {outputs_.data(), pitch_},
                           windows.transposed(),
                           weights(weight, group),
                           depth_,
                           nullptr,
                           true});
    });
  }

 private:
  // Near-equal tiles that fit the second-level cache, unless they would be too narrow to repay the weights.
  static std::int64_t width_for(std::int64_t depth, std::int64_t positions) {
    const std::int64_t most = std::clamp<std::int64_t>((128 << 10) / sizeof(T) / depth, 192, 512);
    return round_up(divide_up(positions, divide_up(positions, most)), panel_width<T>);
  }

  T* weights(void* all, std::int64_t group) const { return static_cast<T*>(all) + group * outs_ * depth_; }

  template <class Body>
  void for_each_tile(Range groups, const Body& body) {
    const Signal& y = problem_.y;
    for (std::int64_t first = positions_.begin, end = 0; first < positions_.end; first = end) {
      end = std::min(first + width_, positions_.end);
      // A long sequence's last tile ends with it, so that each of its tiles is a single run.
      if (const std::int64_t own = y.sequence_at(first); y.steps(own) > 4 * width_)
        end = std::min(end, y.start(own + 1));
      runs_ = {};
      for (std::int64_t at = first; at < end; at += runs_.back().count) {
        const std::int64_t sequence = y.sequence_at(at);
        add_run(sequence, at - y.start(sequence), {at - first, end - first});
      }
      for (std::int64_t group = groups.begin; group < groups.end; ++group) body(group, end - first);
    }
  }

  // The run takes as many of these columns as its row has outputs left.
  void add_run(std::int64_t sequence, std::int64_t step, Range columns) {
    const Sliding& vertical = problem_.vertical;
    const std::int64_t x_width = problem_.x.width(sequence);
    const std::int64_t y_width = problem_.y.width(sequence);
    const std::int64_t top = step / y_width * vertical.stride - vertical.padding;
    const std::int64_t count = std::min(columns.size(), y_width - step % y_width);
    TapOverlap* overlaps = overlaps_.data() + runs_.size() * taps_;
    for (std::int64_t across = 0; across < problem_.sliding.taps; ++across) {
      const TapOverlap in_row = overlap_of({step % y_width, step % y_width + count}, across, x_width);
      for (std::int64_t down = 0; down < vertical.taps; ++down) {
        const std::int64_t row = top + down * vertical.dilation;
        const bool is_real = row >= 0 && row < problem_.x.height;
        overlaps[down * problem_.sliding.taps + across] =
            is_real ? TapOverlap{in_row.outputs, row * x_width + in_row.step} : TapOverlap{};
      }
    }
    runs_ = {runs_room_.data(), runs_.size() + 1};
    runs_.back() = {sequence, step, columns.begin, count};
  }

  WEFT_INLINE TapOverlap overlap_of(Range run, std::int64_t tap, std::int64_t x_width) const {
    const Sliding& sliding = problem_.sliding;
    const std::int64_t first = run.begin * sliding.stride + tap * sliding.dilation - sliding.padding;
    auto outputs_before = [&](std::int64_t step) {
      if (step <= first) return std::int64_t{0};
      return step > first + (run.size() - 1) * sliding.stride ? run.size()
                                                              : divide_up(step - first, sliding.stride);
    };
    const Range outputs{outputs_before(0), outputs_before(x_width)};
    return {outputs, outputs.size() > 0 ? first + outputs.begin * sliding.stride : 0};
  }

  // Calls `visit(row, steps, count, real)` on each run's part of each row of windows, and the steps of x that
  // its `real` outputs meet. Channel goes after channel, which keeps short runs from roaming over the tile.
  template <class Visit>
  WEFT_INLINE void for_each_window_row(std::int64_t group, Range channels, const Visit& visit) const {
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
      const TapOverlap* overlap = overlaps_.data();
      for (const ColumnRun& run : runs_) {
        T* line = problem_.x.template line<T>(run.sequence, group * ins_ + channel);
        T* row = windows_.data() + channel * taps_ * pitch_ + run.column;
        for (std::int64_t tap = 0; tap < taps_; ++tap, row += pitch_, ++overlap) {
          visit(row, line + overlap->step, run.count, overlap->outputs);
        }
      }
    }
  }

  Strided<T> gathered_windows(std::int64_t group) const {
    const std::int64_t stride = problem_.sliding.stride;
    auto gather_row = [=](T* row, const T* from, std::int64_t count, Range real) WEFT_INLINE_LAMBDA {
      clear_line(row, real.begin);
      read_line(row + real.begin, from, real.size(), stride);
      clear_line(row + real.end, count - real.end);
    };
    for_each_window_row(group, {0, ins_}, gather_row);
    return {windows_.data(), pitch_};
  }

  void spread_windows(std::int64_t group, Range channels) const {
    const std::int64_t stride = problem_.sliding.stride;
    for_each_window_row(group, channels,
                        [=](const T* row, T* to, std::int64_t /*count*/, Range real)
                            WEFT_INLINE_LAMBDA { add_strided(to, row + real.begin, real.size(), stride); });
  }

  void read_outputs(std::int64_t group) const {
    for (const ColumnRun run : runs_) {
      for (std::int64_t out = 0; out < outs_; ++out) {
        const T* from = problem_.y.template line<T>(run.sequence, group * outs_ + out) + run.step;
        read_line(outputs_.data() + out * pitch_ + run.column, from, run.count);
      }
    }
  }

  void write_outputs(std::int64_t group) const {
    const T* biases = static_cast<const T*>(problem_.bias);
    for (const ColumnRun run : runs_) {
      for (std::int64_t out = 0; out < outs_; ++out) {
        const Lanes<T> bias = biases != nullptr ? biases[group * outs_ + out] : 0;
        const T* from = outputs_.data() + out * pitch_ + run.column;
        T* to = problem_.y.template line<T>(run.sequence, group * outs_ + out) + run.step;
        for (const Part<T> part : Parts<T>{run.count}) part.store(to, load(from + part.offset) + bias);
      }
    }
  }

  const Convolution& problem_;
  std::int64_t taps_;
  std::int64_t ins_;  // the channels of one group
  std::int64_t outs_;
  std::int64_t depth_;
  Range positions_;  // of the outputs
  std::int64_t width_;
  std::int64_t pitch_;
  Scratch<T> windows_;  // [depth, pitch]
  Scratch<T> outputs_;  // [outs, pitch]
  Scratch<ColumnRun> runs_room_;
  std::span<ColumnRun> runs_;     // of the current tile
  Scratch<TapOverlap> overlaps_;  // [runs, taps]
};

// Windows overlap, so threads share x out by whole sequences, or by channels where those are few.
template <class T>
void write_x(const Convolution& problem, std::int64_t task, std::int64_t tasks) {
  const Signal& x = problem.x;
  const bool by_sequence = x.sequences >= 4 * tasks || x.sequences % tasks == 0;
  const Range sequences = by_sequence ? share(x.sequences, task, tasks) : Range{0, x.sequences};
  const Range channels = by_sequence ? Range{0, x.channels} : share(x.channels, task, tasks);
  for (std::int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
      std::fill_n(x.line<T>(sequence, channel), x.steps(sequence), 0);
    }
  }
  const Range positions{problem.y.start(sequences.begin), problem.y.start(sequences.end)};
  if (positions.size() > 0 && channels.size() > 0) Tiles<T>(problem, positions).add_to_x(channels);
}

template <class T>
void convolve(Convolution problem) {
  // Windows of one pixel need no rows, which would only cut the runs short.
  if (problem.sliding == Sliding{} && problem.vertical == Sliding{}) problem.x.height = problem.y.height = 1;
  constexpr std::int64_t least_positions = 32;
  const std::int64_t positions = problem.y.positions();
  const std::int64_t weights = problem.y.channels * problem.x.channels / problem.groups * problem.taps();
  const std::int64_t tasks =
      std::min(task_count(positions * (weights / 8 + 1)), divide_up(positions, least_positions));
  // Each thread sums the weight's gradient over its own outputs.
  const bool sums_apart = problem.wanted == ConvolutionFactor::weight && tasks > 1;
  const Scratch<T> partials(sums_apart ? (tasks - 1) * weights : 0);
  T* weight = static_cast<T*>(problem.weight);
  run_tasks(tasks, [&](std::int64_t task) {
    const FlushSubnormals flush;
    if (problem.wanted == ConvolutionFactor::x) return write_x<T>(problem, task, tasks);
    Tiles<T> tiles(problem, share(positions, task, tasks));
    if (problem.wanted == ConvolutionFactor::y) return tiles.write_y();
    tiles.write_weight(task == 0 ? weight : partials.data() + (task - 1) * weights);
  });
  if (!sums_apart) return;
  parallel_for(weights, tasks, [&](Range range) {
    for (std::int64_t other = 0; other < tasks - 1; ++other) {
      add_strided(weight + range.begin, partials.data() + other * weights + range.begin, range.size());
    }
  });
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::convolution(const Convolution& problem) {
  if (convolve_depthwise(problem)) return true;
  with_float_type(problem.dtype, [&]<class T>(T) { convolve<T>(problem); });
  return true;
}

}  // namespace weft::detail::cpu::WEFT_TARGET

// Depthwise convolution, a stretch of one channel at a time and with vectors along time. A stride is met by
// computing every output and keeping some, or by spacing the gradient out with zeros. A padded image is one
// long line, on which the rows of a filter lie a row apart.
#include "ops/cpu/vector/depthwise.hpp"

#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector/lanes.hpp"
#include "ops/cpu/vector_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// One sequence's steps in one channel, as if they lay `spacing` apart among zeros.
template <class T>
struct Line {
  T* data;
  std::int64_t steps;
  std::int64_t spacing = 1;

  WEFT_INLINE std::int64_t steps_before(std::int64_t place) const {
    return std::max<std::int64_t>(spacing > 1 ? divide_up(place, spacing) : place, 0);
  }

  // Copies `count` places from `first`, and zeros after them to the end of a vector.
  WEFT_INLINE void stage(T* to, std::int64_t first, std::int64_t count) const {
    const std::int64_t begin = steps_before(first);
    const std::int64_t end = std::min(steps, steps_before(first + count));
    if (spacing == 1 && begin < end && begin - first <= lane_count<T> &&
        first + count - end <= lane_count<T>) {
      store(to, 0);  // a call to `memset` would take as long as a short line's arithmetic
      store(to + end - first, 0);
      store(to + end - first + lane_count<T>, 0);
    } else {
      std::fill_n(to, round_up(count, lane_count<T>), 0);
    }
    if (spacing > 1) {
      for (std::int64_t i = begin; i < end; ++i) to[i * spacing - first] = data[i];
      return;
    }
    for (const Part<T> part : Parts<T>{end - begin})
      store(to + begin - first + part.offset, part.load(data + begin));
  }
};

template <class T>
struct Filter {
  const T* weights;
  std::int64_t direction;  // 1, or -1 for weights that are read backwards
  std::int64_t taps;
  std::int64_t dilation;
  T bias = 0;
  std::int64_t rows = 1;  // each of `taps` weights
  std::int64_t row_step = 0;

  // out[i] = bias + the sum over k of weights[k] * in[i + k * dilation]. Reads whole blocks of vectors.
  template <int Vectors = 8>
  WEFT_INLINE void apply(T* out, const T* in, std::int64_t count) const {
    constexpr std::int64_t block = Vectors * lane_count<T>;
    for (; count > (Vectors > 2 ? block / 2 : 0); count -= block, in += block, out += block) {
      std::array<Lanes<T>, Vectors> sums;
#pragma GCC unroll 8
      for (Lanes<T>& sum : sums) sum = bias;
      for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t k = 0; k < taps; ++k) {
          const Lanes<T> weight = weights[(row * taps + k) * direction];
          const T* seen = in + row * row_step + k * dilation;
#pragma GCC unroll 8
          for (int v = 0; v < Vectors; ++v)
            sums[v] = mul_add(weight, load(seen + v * lane_count<T>), sums[v]);
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        if (v * lane_count<T> < count)
          Part<T>{v * lane_count<T>, count - v * lane_count<T>}.store(out, sums[v]);
      }
    }
    if constexpr (Vectors > 2) apply<Vectors / 2>(out, in, count);
  }
};

// Adds to each tap's vector in `totals` the products of `grad` with what the tap meets.
template <class T, int Taps = 8>
WEFT_INLINE void correlate(T* totals, const T* in, const T* grad, std::int64_t count, std::int64_t taps,
                           std::int64_t dilation) {
  for (; taps >= Taps; taps -= Taps, in += Taps * dilation, totals += Taps * lane_count<T>) {
    std::array<Lanes<T>, Taps> sums;
#pragma GCC unroll 8
    for (Lanes<T>& sum : sums) sum = 0;
    for (std::int64_t i = 0; i < count; i += lane_count<T>) {
      const Lanes<T> factor = load(grad + i);
#pragma GCC unroll 8
      for (int k = 0; k < Taps; ++k) sums[k] = mul_add(factor, load(in + i + k * dilation), sums[k]);
    }
#pragma GCC unroll 8
    for (int k = 0; k < Taps; ++k)
      store(totals + k * lane_count<T>, load(totals + k * lane_count<T>) + sums[k]);
  }
  if constexpr (Taps > 1) correlate<T, Taps - 1>(totals, in, grad, count, taps, dilation);
}

// One thread's work on sequences.
template <class T>
class Depthwise {
 public:
  explicit Depthwise(const Convolution& problem)
      : problem_(problem),
        sliding_(problem.sliding),
        stretch_(round_up(std::max<std::int64_t>(sliding_.span(), 1024), sliding_.stride * slack)),
        staged_(stretch_ + sliding_.span() + slack),
        results_(stretch_ + slack),
        totals_(problem.wanted == ConvolutionFactor::weight ? sliding_.taps * lane_count<T> : 0) {}

  // Writes y or x, line after line as they lie in memory.
  void filter_lines(Range channels) const {
    const std::int64_t sequences = problem_.x.sequences;
    const bool is_packed = problem_.x.offsets != nullptr;
    for (std::int64_t outer = 0; outer < (is_packed ? channels.size() : sequences); ++outer) {
      for (std::int64_t inner = 0; inner < (is_packed ? sequences : channels.size()); ++inner) {
        filter_line(is_packed ? inner : outer, channels.begin + (is_packed ? outer : inner));
      }
    }
  }

  void write_weights(Range channels) const {
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
      std::fill_n(totals_.data(), sliding_.taps * lane_count<T>, 0);
      for (std::int64_t sequence = 0; sequence < problem_.x.sequences; ++sequence) {
        add_to_totals(input_line(sequence, channel), output_line(sequence, channel));
      }
      T* weights = static_cast<T*>(problem_.weight) + channel * sliding_.taps;
      for (std::int64_t k = 0; k < sliding_.taps; ++k)
        weights[k] = sum_of(load(totals_.data() + k * lane_count<T>));
    }
  }

 private:
  static constexpr std::int64_t slack = 8 * lane_count<T>;  // for the ends of whole blocks

  static std::int64_t places(Line<T> line) { return (line.steps - 1) * line.spacing + 1; }

  WEFT_INLINE Line<T> input_line(std::int64_t sequence, std::int64_t channel) const {
    return {problem_.x.template line<T>(sequence, channel), problem_.x.steps(sequence)};
  }
  WEFT_INLINE Line<T> output_line(std::int64_t sequence, std::int64_t channel) const {
    return {problem_.y.template line<T>(sequence, channel), problem_.y.steps(sequence), sliding_.stride};
  }

  WEFT_INLINE void filter_line(std::int64_t sequence, std::int64_t channel) const {
    const T* weights = static_cast<T*>(problem_.weight) + channel * sliding_.taps;
    const Line<T> x = input_line(sequence, channel);
    const Line<T> y = output_line(sequence, channel);
    if (problem_.wanted == ConvolutionFactor::y) {
      const T bias = problem_.bias != nullptr ? static_cast<const T*>(problem_.bias)[channel] : 0;
      filter({weights, 1, sliding_.taps, sliding_.dilation, bias}, x, sliding_.padding, y);
    } else {
      filter({weights + sliding_.taps - 1, -1, sliding_.taps, sliding_.dilation}, y,
             sliding_.span() - 1 - sliding_.padding, x);
    }
  }

  WEFT_INLINE void filter(Filter<T> taps, Line<T> in, std::int64_t padding, Line<T> out) const {
    for (std::int64_t first = 0; first < places(out); first += stretch_) {
      const std::int64_t count = std::min(stretch_, places(out) - first);
      in.stage(staged_.data(), first - padding, count + sliding_.span() - 1);
      if (out.spacing == 1) {
        taps.apply(out.data + first, staged_.data(), count);
      } else {
        taps.apply(results_.data(), staged_.data(), round_up(count, lane_count<T>));
        kernels().copy(patch_at(out.data + out.steps_before(first), 0, 1),
                       patch_at(results_.data(), 0, out.spacing), {1, out.steps_before(count)});
      }
    }
  }

  WEFT_INLINE void add_to_totals(Line<T> in, Line<T> grad) const {
    for (std::int64_t first = 0; first < places(grad); first += stretch_) {
      const std::int64_t count = std::min(stretch_, places(grad) - first);
      const std::int64_t reach = count + sliding_.span() - 1;
      in.stage(staged_.data(), first - sliding_.padding, reach);
      store(staged_.data() + reach, 0);
      grad.stage(results_.data(), first, count);
      correlate(totals_.data(), staged_.data(), results_.data(), count, sliding_.taps, sliding_.dilation);
    }
  }

  const Convolution& problem_;
  Sliding sliding_;
  std::int64_t stretch_;
  Scratch<T> staged_;
  Scratch<T> results_;
  Scratch<T> totals_;
};

// The rows or columns of an image with its padding, as far as any window reaches.
std::int64_t padded_size(const Sliding& sliding, std::int64_t inputs, std::int64_t outputs) {
  return std::max(sliding.padding + inputs, (outputs - 1) * sliding.stride + sliding.span());
}

PatchSize canvas_of(const Convolution& problem) {
  return {padded_size(problem.vertical, problem.x.height, problem.y.height),
          padded_size(problem.sliding, problem.x.width(0), problem.y.width(0))};
}

// One thread's work on images. A channel of x and one of y each lie on a canvas of zeros, an output at the
// place of its window's first tap.
template <class T>
class DepthwiseImages {
 public:
  explicit DepthwiseImages(const Convolution& problem)
      : problem_(problem),
        pitch_(canvas_of(problem).width),
        row_step_(problem.vertical.taps > 1 ? problem.vertical.dilation * pitch_ : 0),
        reach_((problem.vertical.taps - 1) * row_step_ + problem.sliding.span() - 1),
        size_(canvas_of(problem).rows * pitch_ + 8 * lane_count<T>),
        canvases_(2 * size_ + reach_),
        x_canvas_(canvases_.data()),
        x_(patch_at(x_canvas_ + problem.vertical.padding * pitch_ + problem.sliding.padding, pitch_, 1)),
        y_(patch_at(x_canvas_ + size_ + reach_, problem.vertical.stride * pitch_, problem.sliding.stride)) {
    std::fill_n(canvases_.data(), 2 * size_ + reach_, 0);
  }

  void filter_lines(Range channels) const {
    const Sliding& sliding = problem_.sliding;
    for (std::int64_t image = 0; image < problem_.x.sequences; ++image) {
      for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
        Filter<T> filter{weights(channel),       1,        sliding.taps, sliding.dilation, 0,
                         problem_.vertical.taps, row_step_};
        if (problem_.wanted == ConvolutionFactor::y) {
          if (problem_.bias != nullptr) filter.bias = static_cast<const T*>(problem_.bias)[channel];
          stage(x_, problem_.x, image, channel);
          filter.apply(y_.row<T>(0), x_canvas_, places(y_, problem_.y));
          unstage(y_, problem_.y, image, channel);
        } else {
          filter.weights += problem_.taps() - 1;
          filter.direction = -1;
          stage(y_, problem_.y, image, channel);
          filter.apply(x_.row<T>(0), y_.row<T>(0) + (x_.row<T>(0) - x_canvas_) - reach_,
                       places(x_, problem_.x));
          unstage(x_, problem_.x, image, channel);
        }
      }
    }
  }

  void write_weights(Range channels) const {
    const Sliding& sliding = problem_.sliding;
    const Scratch<T> totals(problem_.taps() * lane_count<T>);
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
      std::fill_n(totals.data(), problem_.taps() * lane_count<T>, 0);
      for (std::int64_t image = 0; image < problem_.x.sequences; ++image) {
        stage(x_, problem_.x, image, channel);
        stage(y_, problem_.y, image, channel);
        for (std::int64_t row = 0; row < problem_.vertical.taps; ++row) {
          correlate(&totals[row * sliding.taps * lane_count<T>], x_canvas_ + row * row_step_, y_.row<T>(0),
                    places(y_, problem_.y), sliding.taps, sliding.dilation);
        }
      }
      for (std::int64_t k = 0; k < problem_.taps(); ++k)
        weights(channel)[k] = sum_of(load(&totals[k * lane_count<T>]));
    }
  }

 private:
  T* weights(std::int64_t channel) const {
    return static_cast<T*>(problem_.weight) + channel * problem_.taps();
  }

  // From the first pixel to the last, in whole vectors.
  static std::int64_t places(const Patch& pixels, const Signal& signal) {
    const std::int64_t last = (signal.height - 1) * pixels.row_stride + (signal.width(0) - 1) * pixels.stride;
    return round_up(last + 1, lane_count<T>);
  }
  static void stage(const Patch& to, const Signal& from, std::int64_t image, std::int64_t channel) {
    kernels().copy(to, patch_at(from.line<T>(image, channel), from.width(0), 1),
                   {from.height, from.width(0)});
  }
  static void unstage(const Patch& from, const Signal& to, std::int64_t image, std::int64_t channel) {
    kernels().copy(patch_at(to.line<T>(image, channel), to.width(0), 1), from, {to.height, to.width(0)});
  }

  const Convolution& problem_;
  std::int64_t pitch_;
  std::int64_t row_step_;  // from one row of a filter to the next
  std::int64_t reach_;     // from a window's first tap to its last
  std::int64_t size_;      // of a canvas, with room for the ends of whole blocks
  Scratch<T> canvases_;    // x's, then `reach_` zeros, then y's
  T* x_canvas_;
  Patch x_;  // where the pixels lie
  Patch y_;
};

// Whether not too many of the places that are filtered are padding, or are passed over by a stride.
bool wastes_little(const Convolution& problem, bool has_rows) {
  const Sliding& sliding = problem.sliding;
  if (has_rows) {
    const PatchSize canvas = canvas_of(problem);
    const std::int64_t most = 16 * problem.y.length + 256;
    const bool steps_within = sliding.stride <= canvas.width && problem.vertical.stride <= canvas.rows;
    return steps_within && canvas.rows <= most / canvas.width;
  }
  return sliding.stride <= (sliding.dilation == 1 ? std::min<std::int64_t>(sliding.taps, 4) : 1) &&
         sliding.span() / sliding.taps <= 16 + problem.y.positions() / problem.y.sequences;
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool convolve_depthwise(const Convolution& problem) {
  const bool is_depthwise = problem.x.channels == problem.groups && problem.y.channels == problem.groups;
  const bool has_rows = problem.x.height > 1 || problem.vertical != Sliding{};
  if (!is_depthwise || !wastes_little(problem, has_rows)) return false;
  with_float_type(problem.dtype, [&]<class T>(T) {
    parallel_for(problem.groups, problem.y.positions() * (1 + problem.taps() / 4), [&](Range channels) {
      const FlushSubnormals flush;
      auto run = [&](const auto& work) {
        if (problem.wanted == ConvolutionFactor::weight) return work.write_weights(channels);
        work.filter_lines(channels);
      };
      if (has_rows) return run(DepthwiseImages<T>(problem));
      run(Depthwise<T>(problem));
    });
  });
  return true;
}

}  // namespace weft::detail::cpu::WEFT_TARGET

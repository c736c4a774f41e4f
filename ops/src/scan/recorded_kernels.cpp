// The fused kernels that a trace can repeat. Each entry lists the problem's arrays as views, and makes the
// problem again from the views of a real step.
#include "engine/src/memory/pool.hpp"
#include "ops/kernels/attention.hpp"
#include "ops/kernels/convolution.hpp"
#include "ops/kernels/sequences.hpp"
#include "ops/src/scan/recorder.hpp"

#include <algorithm>

namespace weft::detail::loops {
namespace {

View lines(const void* data, Rows rows) {
  return contiguous_view(data, rows.dtype, {rows.count, rows.width});
}
View one_line(const void* data, Rows rows) { return contiguous_view(data, rows.dtype, {rows.width}); }
Rows rows_of(const View& view) { return {view.dtype, view.shape[0], view.shape[1]}; }

// A kernel that mixes the steps of a sequence can be repeated only if each row is made of whole sequences.
bool fills_rows(std::int64_t sequences, std::int64_t rows) { return sequences > 0 && sequences % rows == 0; }

bool is_repeatable(const LinearScan& problem, std::int64_t rows) {
  return problem.offsets == nullptr && fills_rows(problem.sequences, rows);
}

View of_all_steps(const void* data, const LinearScan& problem) {
  return contiguous_view(data, problem.dtype,
                         {problem.sequences, problem.tokens / problem.sequences, problem.width});
}

View of_one_step(const void* data, const LinearScan& problem) {
  return contiguous_view(data, problem.dtype, {problem.sequences, 1, problem.width});
}

// The views are h, a, b and the initial state.
LinearScan with_arrays(LinearScan problem, const View* views) {
  problem.sequences = views[0].shape[0];
  problem.tokens = problem.sequences * views[0].shape[1];
  problem.h = views[0].data;
  problem.a = views[1].data;
  problem.b = views[2].data;
  problem.initial = views[3].data;
  return problem;
}

// Dropout is left out, as the backward pass would not know each step's stream.
bool is_repeatable(const Attention& problem, std::int64_t rows) {
  const std::int64_t sequences = std::ssize(problem.key_lengths);
  const bool is_dense = problem.query_offsets.back() == sequences * problem.max_queries &&
                        std::ranges::count(problem.key_lengths, problem.max_keys) == sequences;
  const bool has_tables =
      !problem.key_rows.empty() || !problem.bias_rows.empty() || !problem.bias_columns.empty();
  return fills_rows(sequences, rows) && is_dense && !has_tables && problem.key_bias == nullptr &&
         problem.dropout == 0;
}

// [sequences, tokens, heads, width]
View heads_of(const Attention& problem, HeadRows rows, std::int64_t tokens, std::int64_t heads,
              std::int64_t width) {
  return strided(rows.data, problem.dtype, {std::ssize(problem.key_lengths), tokens, heads, width},
                 {tokens * rows.stride, rows.stride, width, 1});
}

HeadRows head_rows(const View& view) { return {view.data, view.strides[1]}; }

View for_each_query(const Attention& problem, const void* data, std::int64_t width) {
  return heads_of(problem, {const_cast<void*>(data), problem.heads * width}, problem.max_queries,
                  problem.heads, width);
}

void append_heads(pool::Vector<View>& views, const Attention& problem, HeadRows query, HeadRows key,
                  HeadRows value) {
  views.push_back(heads_of(problem, query, problem.max_queries, problem.heads, problem.key_width));
  views.push_back(heads_of(problem, key, problem.max_keys, problem.key_heads, problem.key_width));
  views.push_back(heads_of(problem, value, problem.max_keys, problem.key_heads, problem.value_width));
}

// The context, the statistics, the query, the key, the value and the bias.
void append_arrays(pool::Vector<View>& views, const Attention& problem) {
  views.push_back(for_each_query(problem, problem.context, problem.value_width));
  views.push_back(for_each_query(problem, problem.statistics, 2));
  append_heads(views, problem, problem.query, problem.key, problem.value);
  views.push_back(problem.bias != nullptr ? *problem.bias : View{});
}

// `numbers` gets what the problem's spans point to.
Attention with_arrays(Attention problem, const View* views, pool::Vector<std::int64_t>& numbers) {
  const std::int64_t sequences = views[0].shape[0];
  numbers.reserve(3 * sequences + 1);
  auto evenly_spaced = [&](std::int64_t count, std::int64_t first, std::int64_t step) {
    for (std::int64_t i = 0; i < count; ++i) numbers.push_back(first + i * step);
    return std::span(numbers).last(count);
  };
  problem.query_offsets = evenly_spaced(sequences + 1, 0, problem.max_queries);
  problem.key_starts = evenly_spaced(sequences, 0, problem.max_keys);
  problem.key_lengths = evenly_spaced(sequences, problem.max_keys, 0);
  problem.context = views[0].data;
  problem.statistics = views[1].data;
  problem.query = head_rows(views[2]);
  problem.key = head_rows(views[3]);
  problem.value = head_rows(views[4]);
  problem.bias = views[5].data != nullptr ? &views[5] : nullptr;
  return problem;
}

}  // namespace

bool Recorder::softmax(Rows rows, bool log, void* output, const void* input) {
  auto kernel = [&cpu = cpu_, log](const View* views) {
    cpu.fused()->softmax(rows_of(views[0]), log, views[0].data, views[1].data);
  };
  add({.name = "softmax",
       .settings = settings_of(log),
       .views = {lines(output, rows), lines(input, rows)},
       .kernel = kernel,
       .mixed_axes = bits(1)});
  return true;
}

void Recorder::softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                                const void* output) {
  auto kernel = [&cpu = cpu_, log](const View* views) {
    cpu.fused()->softmax_backward(rows_of(views[0]), log, views[0].data, views[1].data, views[2].data);
  };
  add({.name = "softmax_backward",
       .settings = settings_of(log),
       .views = {lines(grad_input, rows), lines(grad_output, rows), lines(output, rows)},
       .kernel = kernel,
       .mixed_axes = bits(1),
       .linear_in = {bits(1)}});
}

bool Recorder::norm(const Norm& norm, void* output) {
  const Rows rows = norm.rows;
  auto kernel = [&cpu = cpu_, centered = norm.centered, eps = norm.eps](const View* views) {
    cpu.fused()->norm(
        {rows_of(views[0]), centered, eps, views[2].data, views[3].data, views[4].data, views[1].data},
        views[0].data);
  };
  add({.name = "norm",
       .settings = settings_of(norm.centered, norm.eps),
       .views = {lines(output, rows), lines(norm.statistics, {rows.dtype, rows.count, 2}),
                 lines(norm.input, rows), one_line(norm.weight, rows), one_line(norm.bias, rows)},
       .kernel = kernel,
       .outputs = 2,
       .mixed_axes = bits(1)});
  return true;
}

// As two calls, since the parameters' gradients are sums over rows and the input's is not.
void Recorder::norm_backward(const Norm& norm, const NormGradients& gradients) {
  const Rows rows = norm.rows;
  auto part = [&](const View& first, const View& second, bool is_for_input) {
    auto kernel = [&cpu = cpu_, norm, gradients, is_for_input](const View* views) {
      const NormGradients wanted =
          is_for_input
              ? NormGradients{views[2].data, views[0].data, nullptr, nullptr, gradients.adds_to_input}
              : NormGradients{views[2].data, nullptr, views[0].data, views[1].data};
      cpu.fused()->norm_backward(
          {rows_of(views[2]), norm.centered, norm.eps, views[3].data, views[5].data, nullptr, views[4].data},
          wanted);
    };
    add({.name = "norm_backward",
         .settings = settings_of(norm.centered, norm.eps),
         .views = {first, second, lines(gradients.output, rows), lines(norm.input, rows),
                   lines(norm.statistics, {rows.dtype, rows.count, 2}), one_line(norm.weight, rows)},
         .kernel = kernel,
         .outputs = 2,
         .adds = is_for_input && gradients.adds_to_input,
         .mixed_axes = bits(1),
         .may_sum_rows = !is_for_input,
         .linear_in = {bits(2)}});
  };
  if (gradients.weight != nullptr || gradients.bias != nullptr) {
    part(one_line(gradients.weight, rows), one_line(gradients.bias, rows), false);
  }
  if (gradients.input != nullptr) part(lines(gradients.input, rows), View{}, true);
}

bool Recorder::convolution(const Convolution& problem) {
  if (problem.x.offsets != nullptr || !fills_rows(problem.x.sequences, recording_.rows)) return false;
  auto signal = [&](const Signal& own) {
    return contiguous_view(own.data, problem.dtype, {own.sequences, own.channels * own.length});
  };
  const std::int64_t weights = problem.y.channels * problem.x.channels / problem.groups * problem.taps();
  pool::Vector<View> views{signal(problem.x), contiguous_view(problem.weight, problem.dtype, {weights}),
                           signal(problem.y),
                           contiguous_view(problem.bias, problem.dtype, {problem.y.channels})};
  const auto wanted = static_cast<std::size_t>(problem.wanted);
  std::swap(views[0], views[wanted]);  // as the output comes first

  auto kernel = [&cpu = cpu_, problem, wanted](const View* given) {
    std::array factors{given, given + 1, given + 2};
    std::swap(factors[0], factors[wanted]);
    Convolution own = problem;
    own.x.sequences = own.y.sequences = factors[0]->shape[0];
    own.x.data = factors[0]->data;
    own.weight = factors[1]->data;
    own.y.data = factors[2]->data;
    own.bias = given[3].data;
    cpu.fused()->convolution(own);
  };
  const Sliding& along = problem.sliding;
  const Sliding& down = problem.vertical;
  add({.name = "convolution",
       .settings = settings_of(along.stride, along.dilation, along.padding, problem.groups, down.taps,
                               down.stride, down.dilation, down.padding, problem.x.height),
       .views = std::move(views),
       .kernel = kernel,
       .mixed_axes = bits(1),
       .may_sum_rows = problem.wanted == ConvolutionFactor::weight,
       .linear_in = {bits(1, 3), bits(2, 3)}});
  return true;
}

bool Recorder::linear_scan(const LinearScan& problem) {
  if (!is_repeatable(problem, recording_.rows)) return false;
  add({.name = "linear_scan",
       .settings = settings_of(problem.reverse),
       .views = {of_all_steps(problem.h, problem), of_all_steps(problem.a, problem),
                 of_all_steps(problem.b, problem), of_one_step(problem.initial, problem)},
       .kernel = [&cpu = cpu_,
                  problem](const View* views) { cpu.fused()->linear_scan(with_arrays(problem, views)); },
       .mixed_axes = bits(2),
       .linear_in = {bits(2, 3)}});
  return true;
}

void Recorder::linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) {
  if (!is_repeatable(problem, recording_.rows)) end("cannot be repeated on other rows");
  add({.name = "linear_scan_backward",
       .settings = settings_of(problem.reverse),
       .views = {of_all_steps(gradients.a, problem), of_all_steps(gradients.b, problem),
                 of_one_step(gradients.initial, problem), of_all_steps(gradients.h, problem),
                 of_all_steps(problem.h, problem), of_all_steps(problem.a, problem), View{},
                 of_one_step(problem.initial, problem)},
       .kernel =
           [&cpu = cpu_, problem](const View* views) {
             cpu.fused()->linear_scan_backward(with_arrays(problem, views + 4),
                                               {views[3].data, views[0].data, views[1].data, views[2].data});
           },
       .outputs = 3,
       .mixed_axes = bits(2),
       .linear_in = {bits(3)}});
}

bool Recorder::attention(const Attention& problem) {
  // Keys that all rows share would leave a gradient for each token, to be summed after the loop.
  auto is_shared = [&](HeadRows rows) { return recording_.find(rows.data) == no_buffer; };
  if (!is_repeatable(problem, recording_.rows) || is_shared(problem.key) || is_shared(problem.value)) {
    return false;
  }
  pool::Vector<View> views;
  append_arrays(views, problem);
  auto kernel = [&cpu = cpu_, problem](const View* given) {
    pool::Vector<std::int64_t> numbers;
    cpu.fused()->attention(with_arrays(problem, given, numbers));
  };
  add({.name = "attention",
       .settings = settings_of(problem.scale, problem.causal, problem.window),
       .views = std::move(views),
       .kernel = kernel,
       .outputs = 2,
       .mixed_axes = bits(1, 2, 3)});
  return true;
}

void Recorder::attention_backward(const Attention& problem, const AttentionGradients& gradients) {
  if (!is_repeatable(problem, recording_.rows)) end("cannot be repeated on other rows");
  pool::Vector<View> views;
  append_heads(views, problem, gradients.query, gradients.key, gradients.value);
  views.push_back(contiguous_view(gradients.bias, problem.dtype,
                                  {views[0].shape[0], problem.heads, problem.max_queries, problem.max_keys}));
  views.push_back(for_each_query(problem, gradients.context, problem.value_width));
  append_arrays(views, problem);
  auto kernel = [&cpu = cpu_, problem](const View* given) {
    pool::Vector<std::int64_t> numbers;
    cpu.fused()->attention_backward(
        with_arrays(problem, given + 5, numbers),
        {given[4].data, head_rows(given[0]), head_rows(given[1]), head_rows(given[2]), given[3].data});
  };
  add({.name = "attention_backward",
       .settings = settings_of(problem.scale, problem.causal, problem.window),
       .views = std::move(views),
       .kernel = kernel,
       .outputs = 4,
       .mixed_axes = bits(1, 2, 3),
       .linear_in = {bits(4)}});
}

}  // namespace weft::detail::loops

// From each sequence's tokens to one row, and back.
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/packed_sequence.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/sequence/layout.hpp"
#include "ops/src/tensor/shapes.hpp"
#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

Tensor plain_sum(const PackedSequence& packed) {
  const bool is_real = is_floating_point(packed.data().dtype());
  // Tokens are added one by one, which float32 would round badly.
  const Tensor data = to(packed.data(), is_real ? DType::float64 : DType::int64);
  const Tensor none = filled(with_size(data.shape(), 0, packed.size()), 0, data.dtype(), data.device());
  const Tensor totals =
      index_add(none, 0, table_on(data.device(), packed.layout(), LayoutTable::owners), data);
  return is_real ? to(totals, packed.data().dtype()) : totals;
}

// The tensors are contiguous.
SequencePooling pooling_problem(Pooling kind, const SequenceLayout& layout, const Tensor& rows,
                                const Tensor& tokens) {
  return {.kind = kind,
          .dtype = rows.dtype(),
          .sequences = sequences_on(rows.device(), layout),
          .width = rows.numel() / layout.size(),
          .input = data_of(tokens),
          .output = data_of(rows)};
}

// Undefined where the kernel declines.
Tensor pooled_by(FusedKernels& kernels, Pooling kind, const SequenceLayout& layout, const Tensor& tokens) {
  if (!is_floating_point(tokens.dtype()) || tokens.numel() == 0) return {};
  Tensor rows = allocate_like(tokens, with_size(tokens.shape(), 0, layout.size()));
  if (!kernels.pool_sequences(pooling_problem(kind, layout, rows, compact(tokens)))) return {};
  return rows;
}

struct FusedMax {
  SequenceLayout layout;
  Saved peaks{};

  Tensor twin(const Tensor& tokens) const {
    if (layout.size() == 0) return tokens;
    std::vector<Tensor> sequences = unpack_sequence({tokens, layout});
    for (Tensor& sequence : sequences) sequence = amax(sequence, 0);
    return stack(sequences);
  }

  Tensor forward(FusedKernels& kernels, const Tensor& tokens) {
    Tensor rows = pooled_by(kernels, Pooling::max, layout, tokens);
    if (rows.defined()) peaks = Saved(rows.detach());
    return rows;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& tokens) const {
    Tensor gradient = allocate_like(*tokens);
    kernels.pool_sequences_backward(pooling_problem(Pooling::max, layout, *peaks, compact(*tokens)),
                                    data_of(gradient), data_of(compact(back.grad())));
    back.give(0, std::move(gradient));
  }
};

}  // namespace

Tensor sum(const PackedSequence& packed) {
  const Op op("sum");
  const SequenceLayout& layout = packed.layout();
  FusedKernels* kernels = fused_kernels(packed.data());
  Tensor totals = kernels != nullptr ? pooled_by(*kernels, Pooling::sum, layout, packed.data()) : Tensor();
  if (!totals.defined()) return plain_sum(packed);
  return record(std::move(totals), {packed.data()},
                [layout](Backward& back) { back.give(0, expand_steps(back.grad(), layout).data()); });
}

Tensor mean(const PackedSequence& packed) {
  const Op op("mean");
  check_floating(packed.data(), "the data");
  Shape column{packed.size()};
  while (column.size() < packed.data().dim()) column.push_back(1);
  const Tensor lengths = table_on(packed.data().device(), packed.layout(), LayoutTable::lengths);
  return sum(packed) / reshape(lengths, column);
}

Tensor max(const PackedSequence& packed) {
  const Op op("max");
  check_none_empty(packed.layout());
  return run_fused(FusedMax{packed.layout()}, packed.data());
}

PackedSequence expand_steps(const Tensor& rows, const SequenceLayout& layout) {
  const Op op("expand_steps");
  check(rows.dim() > 0 && rows.size(0) == layout.size(),
        "expected rows of shape [{}, ...], one for each sequence, but got {}", layout.size(), rows.shape());
  Tensor tokens = index_select(rows.detach(), 0, table_on(rows.device(), layout, LayoutTable::owners));
  auto derivative = [layout](Backward& back) { back.give(0, sum(PackedSequence(back.grad(), layout))); };
  return {record(std::move(tokens), {rows}, std::move(derivative)), layout};
}

PackedSequence softmax(const PackedSequence& packed) {
  const Op op("softmax");
  check_floating(packed.data(), "the data");
  std::vector<std::int64_t> lengths = packed.lengths();
  // An empty sequence has no largest token, and needs none.
  const SequenceLayout layout = std::erase(lengths, 0) > 0 ? SequenceLayout(lengths) : packed.layout();
  const PackedSequence peaks = expand_steps(max(PackedSequence(packed.data().detach(), layout)), layout);
  const PackedSequence powers(exp(packed.data() - peaks.data()), layout);
  return packed.with_data(powers.data() / expand_steps(sum(powers), layout).data());
}

}  // namespace weft

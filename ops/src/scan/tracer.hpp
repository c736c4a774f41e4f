#pragma once

#include "ops/kernels/fused_kernels.hpp"
#include "ops/src/scan/trace.hpp"

namespace weft::detail::loops {

inline View packed(const void* data, DType dtype, const Shape& shape) {
  View view = strided(data, dtype, shape, contiguous_strides(shape));
  view.contiguous = true;
  return view;
}

// Stands in for the CPU backend on this thread until the end of its scope, and enters each call into a trace.
// Fused ops that it has no entry for run their twins, which are traced in turn.
class Tracer final : public Backend, FusedKernels {
 public:
  explicit Tracer(Trace& trace);
  ~Tracer() override;

  // Even if the step caught what was thrown.
  bool has_failed() const { return has_failed_; }

  std::string name() const override { return cpu_.name(); }

  Block allocate(std::size_t bytes) override;
  void release(Block block) noexcept override;
  void note_owner(Storage& storage) override { trace_.note_owner(storage); }
  void empty_cache() override {}
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* /*host*/, const void* /*device*/, std::size_t /*bytes*/) override { synchronize(); }
  // The host is about to look at values, which dummy rows do not have.
  void synchronize() override;

  void copy(const View& out, const View& in) override;
  void accumulate(const View& out, const View& in) override;
  void map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) override;
  void reduce(Fold fold, const View& out, const View& in, std::int64_t dim) override;
  void arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) override;
  void cumsum(DType dtype, Extent extent, void* out, const void* in) override;
  void argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
               const void* in) override;
  void gather(const Indexing& indexing) override;
  void scatter(const Indexing& indexing, bool add) override;
  void iota(const View& out, Scalar first, Scalar step) override;
  void random(const Draw& draw, const View& out) override;
  void matmul(const Product& product) override;
  void check_later(const View& conditions, const std::string& message) override;

  FusedKernels* fused() override { return this; }
  bool softmax(Rows rows, bool log, void* output, const void* input) override;
  void softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                        const void* output) override;
  bool norm(const Norm& norm, void* output) override;
  void norm_backward(const Norm& norm, const NormGradients& gradients) override;
  bool convolution(const Convolution& problem) override;
  bool linear_scan(const LinearScan& problem) override;
  void linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) override;
  bool attention(const Attention& problem) override;
  void attention_backward(const Attention& problem, const AttentionGradients& gradients) override;

 private:
  class Pause;

  void add(KernelCall call);
  View lasting(const View& in);

  Backend& cpu_;
  Trace& trace_;
  RandomScope dummy_generator_;
  RandomState next_draw_;
  bool has_failed_ = false;
};

}  // namespace weft::detail::loops

#pragma once

#include "engine/src/tensor/op.hpp"
#include "ops/kernels/fused_kernels.hpp"
#include "ops/src/scan/recording.hpp"

namespace weft::detail::loops {

// On real rows each kernel also runs. Dummy rows hold no values, so nothing runs on them.
enum class RowValues : bool { dummy, real };

// Stands in for the CPU backend on this thread until the end of its scope, and enters each call into a
// recording. Fused ops that it has no entry for run their twins, which are recorded in turn.
class Recorder final : public Tracer, FusedKernels {
 public:
  Recorder(Recording& recording, RowValues values);

  // Ends the recording with these tensors, of which some may be undefined.
  void add_results(const std::vector<Tensor>& results, Caller caller);

  Backend& in_place_of(Backend& backend) noexcept override;
  void end(const char* reason) override;
  void check_at_each_step(const View& conditions, const std::string& message) override;
  void note_saved(const Tensor& x) override;

  std::string name() const override { return cpu_.name(); }

  Block allocate(std::size_t bytes) override;
  void release(Block block) noexcept override;
  void empty_cache() override {}
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void synchronize() override {}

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
  void add(KernelCall call);
  void note_obstacle(const char* reason) noexcept;

  Backend& cpu_;
  Recording& recording_;
  RowValues values_;
  ScopedValue<Tracer*> installed_;
};

template <class... Values>
decltype(KernelCall::settings) settings_of(Values... values) {
  return {static_cast<double>(values)...};
}

// What the views of a call named "product" stand for.
Product recorded_product(const View* views, bool accumulate);

}  // namespace weft::detail::loops

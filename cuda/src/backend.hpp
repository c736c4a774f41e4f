// The backend of one GPU. Each family of entries is defined in the file named above it.
#pragma once

#include "cuda/src/tables.hpp"
#include "ops/kernels/fused_kernels.hpp"

struct cublasContext;

namespace weft::detail::cuda {

class CudaBackend final : public Backend, public FusedKernels {
 public:
  // devices.cpp
  explicit CudaBackend(int device) : stream_(device), blas_(open_blas(stream_)) {}
  std::string name() const override;
  FusedKernels* fused() override { return this; }

  Block allocate(std::size_t bytes) override { return stream_.allocate(bytes); }
  void release(Block block) noexcept override { stream_.release(block); }
  void empty_cache() override {
    tables_.clear();
    stream_.empty_cache();
  }
  void upload(void* device, const void* host, std::size_t bytes) override {
    stream_.upload(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    stream_.download(host, device, bytes);
  }
  void synchronize() override { stream_.synchronize(); }

  // elementwise.cu
  void copy(const View& out, const View& in) override;
  void accumulate(const View& out, const View& in) override;
  void map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) override;
  void iota(const View& out, Scalar first, Scalar step) override;
  void random(const Draw& draw, const View& out) override;

  // reductions.cu
  void reduce(Fold fold, const View& out, const View& in, std::int64_t dim) override;
  void arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) override;
  void cumsum(DType dtype, Extent extent, void* out, const void* in) override;

  // indexing.cu
  void argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
               const void* in) override;
  void gather(const Indexing& indexing) override;
  void scatter(const Indexing& indexing, bool add) override;

  // products.cpp
  void matmul(const Product& product) override;

  // linear_tail.cu
  bool product_with_tail(const Product& product, const LinearTail& tail) override;
  void tail_backward(const LinearTail& tail, const LinearTailGradients& gradients) override;

  // rows.cu
  bool softmax(Rows rows, bool log, void* output, const void* input) override;
  void softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                        const void* output) override;
  bool norm(const Norm& norm, void* output) override;
  void norm_backward(const Norm& norm, const NormGradients& gradients) override;
  bool cross_entropy(const CrossEntropy& problem, void* loss) override;
  void cross_entropy_backward(const CrossEntropy& problem, void* grad_logits, const void* grad_loss) override;

  // recurrence.cu
  bool recurrence(const Recurrence& layer, const RecurrenceResults& results) override;
  void recurrence_backward(const Recurrence& layer, const RecurrenceGradients& gradients) override;

  // linear_scan.cu
  bool linear_scan(const LinearScan& problem) override;
  void linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) override;

  // sequence_losses.cu
  bool ctc(const Ctc& problem) override;
  bool crf(const Crf& problem, void* log_likelihoods) override;
  void crf_backward(const Crf& problem, const CrfGradients& gradients) override;

  // rotary.cu
  bool rotary(const Rotary& problem, void* output) override;

  // attention.cu
  bool attention(const Attention& problem) override;
  void attention_backward(const Attention& problem, const AttentionGradients& gradients) override;

  // optimizers.cu
  bool sgd(DType dtype, const SgdStep& step, std::span<const ParameterSlot> slots) override;
  bool adam(DType dtype, const AdamStep& step, std::span<const ParameterSlot> slots) override;
  bool rmsprop(DType dtype, const RmspropStep& step, std::span<const ParameterSlot> slots) override;
  bool clip_gradients(DType dtype, double max_norm, std::span<const ParameterSlot> slots,
                      void* norm) override;

 private:
  static cublasContext* open_blas(const Stream& stream);
  // Adds the bias and an `addend` that is laid out like the output, or null. May decline.
  bool matmul_and_add(const Product& product, const void* addend);

  Stream stream_;
  Tables tables_{stream_};
  cublasContext* blas_;
  // cuBLASLt's, for the partial sums of a product that it spreads over the multiprocessors.
  std::int64_t workspace_bytes_ = std::int64_t{stream_.multiprocessors()} * (32 << 10);
  Scratch<std::byte> workspace_{stream_, workspace_bytes_};
  std::mutex blas_mutex_;  // a product may be several kernels that share a workspace
};

}  // namespace weft::detail::cuda

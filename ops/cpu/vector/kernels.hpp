#pragma once

#include "ops/cpu/vector_kernels.hpp"
#include "ops/kernels/recurrence.hpp"

namespace weft::detail::cpu::WEFT_TARGET {

class Kernels final : public VectorKernels {
 public:
  LineKernel line_kernel(FormulaId formula, DType dtype) override;
  void copy(const Patch& out, const Patch& in, PatchSize size) override;
  void fold_rows(Fold fold, Rows rows, std::int64_t stride, void* out, const void* in) override;
  void fold_columns(Fold fold, Rows rows, std::int64_t stride, void* out, const void* in) override;
  void draw(const Draw& draw, DType dtype, std::int64_t first, std::int64_t count, void* out) override;
  void matmul(const Product& product) override;

  std::int64_t prepacked_size(const Product& product) override;
  void prepack(const Product& product, void* prepacked) override;
  void prepacked_product(const Product& product, const void* prepacked) override;
  void product_with(const Product& product, const Epilogue& epilogue) override;
  void add_products(const ProductSum& problem) override;
  bool softmax(Rows rows, bool log, void* output, const void* input) override;
  void softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                        const void* output) override;
  bool cross_entropy(const CrossEntropy& problem, void* loss) override;
  void cross_entropy_backward(const CrossEntropy& problem, void* grad_logits, const void* grad_loss) override;
  bool norm(const Norm& norm, void* output) override;
  void norm_backward(const Norm& norm, const NormGradients& gradients) override;
  bool convolution(const Convolution& problem) override;
  bool recurrence(const Recurrence& layer, const RecurrenceResults& results) override;
  void recurrence_backward(const Recurrence& layer, const RecurrenceGradients& gradients) override;
  bool linear_scan(const LinearScan& problem) override;
  void linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) override;
  bool attention(const Attention& problem) override;
  void attention_backward(const Attention& problem, const AttentionGradients& gradients) override;
  bool rotary(const Rotary& problem, void* output) override;
  bool pool_sequences(const SequencePooling& problem) override;
  void pool_sequences_backward(const SequencePooling& problem, void* grad_input,
                               const void* grad_output) override;
  bool ctc(const Ctc& problem) override;
  bool crf(const Crf& problem, void* log_likelihoods) override;
  void crf_backward(const Crf& problem, const CrfGradients& gradients) override;
  bool crf_decode(const Crf& problem, std::int64_t* best_tags) override;
  bool sgd(DType dtype, const SgdStep& step, std::span<const ParameterSlot> slots) override;
  bool adam(DType dtype, const AdamStep& step, std::span<const ParameterSlot> slots) override;
  bool rmsprop(DType dtype, const RmspropStep& step, std::span<const ParameterSlot> slots) override;
  bool clip_gradients(DType dtype, double max_norm, std::span<const ParameterSlot> slots,
                      void* norm) override;
};

// lone_sequence.cpp: the time loop of one sequence without gradients, as in a stream.
bool is_lone_sequence(const Recurrence& layer);
void run_lone_sequence(const Recurrence& layer, const RecurrenceResults& results);

}  // namespace weft::detail::cpu::WEFT_TARGET

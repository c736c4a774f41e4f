// The optional half of a backend. Each kernel computes what its plain twin in `ops/src/` defines, on
// contiguous float32 or float64 arrays. The other headers of this folder describe the problems.
//
// A backend may decline any one problem: it writes nothing and gives false, and the twin runs. A backward
// kernel is called only where its forward one accepted, so it cannot decline, and by default it refuses.
// Gradients are written, unless the problem asks to add; a null one is not wanted.
#pragma once

#include "ops/kernels/rows.hpp"

namespace weft::detail {

struct Convolution;
struct LinearTail;
struct LinearTailGradients;
struct Recurrence;
struct RecurrenceResults;
struct RecurrenceGradients;
struct LinearScan;
struct LinearScanGradients;
struct Attention;
struct AttentionGradients;
struct Rotary;
struct SequencePooling;
struct Ctc;
struct Crf;
struct CrfGradients;
struct ParameterSlot;
struct SgdStep;
struct AdamStep;
struct RmspropStep;
struct Squares;
struct Triangle;

// out = a * b + addend * scale, where `out` is contiguous. The products are summed over any dims that it is
// broadcast along, and then `addend` is `out`. Along the last dim that is longer than 1, the addend and one
// of a and b have a stride of 1, and the others 1 or 0.
struct ProductSum {
  const View& out;
  const View& a;
  const View& b;
  const View& addend;
  const View* scale = nullptr;  // only where nothing is summed
  bool zero_wins = false;       // a 0 in `a` gives 0, whatever `b` holds
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

class FusedKernels {
 public:
  FusedKernels() = default;
  FusedKernels(const FusedKernels&) = delete;
  FusedKernels& operator=(const FusedKernels&) = delete;
  virtual ~FusedKernels() = default;

  // These need a batch of 1. A b that many products share can be prepacked, in `prepacked_size` elements;
  // a size of 0 declines.
  virtual std::int64_t prepacked_size(const Product& product) { return 0; }
  virtual void prepack(const Product& product, void* prepacked) { refuse_missing("prepack"); }
  virtual void prepacked_product(const Product& product, const void* prepacked) {
    refuse_missing("prepacked_product");
  }
  virtual bool product_with_tail(const Product& product, const LinearTail& tail) { return false; }
  virtual void tail_backward(const LinearTail& tail, const LinearTailGradients& gradients) {
    refuse_missing("tail_backward");
  }

  // Only a trace asks for this, and only of the CPU.
  virtual void add_products(const ProductSum& problem) { refuse_missing("add_products"); }

  virtual bool softmax(Rows rows, bool log, void* output, const void* input) { return false; }
  virtual void softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                                const void* output) {
    refuse_missing("softmax_backward");
  }

  virtual bool norm(const Norm& norm, void* output) { return false; }
  virtual void norm_backward(const Norm& norm, const NormGradients& gradients) {
    refuse_missing("norm_backward");
  }

  // The loss and its gradient are [count] without reduction, and one number otherwise.
  virtual bool cross_entropy(const CrossEntropy& problem, void* loss) { return false; }
  virtual void cross_entropy_backward(const CrossEntropy& problem, void* grad_logits, const void* grad_loss) {
    refuse_missing("cross_entropy_backward");
  }

  virtual bool convolution(const Convolution& problem) { return false; }

  virtual bool recurrence(const Recurrence& layer, const RecurrenceResults& results) { return false; }
  virtual void recurrence_backward(const Recurrence& layer, const RecurrenceGradients& gradients) {
    refuse_missing("recurrence_backward");
  }

  virtual bool linear_scan(const LinearScan& problem) { return false; }
  virtual void linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) {
    refuse_missing("linear_scan_backward");
  }

  virtual bool attention(const Attention& problem) { return false; }
  virtual void attention_backward(const Attention& problem, const AttentionGradients& gradients) {
    refuse_missing("attention_backward");
  }
  virtual bool rotary(const Rotary& problem, void* output) { return false; }

  virtual bool pool_sequences(const SequencePooling& problem) { return false; }
  virtual void pool_sequences_backward(const SequencePooling& problem, void* grad_input,
                                       const void* grad_output) {
    refuse_missing("pool_sequences_backward");
  }

  virtual bool ctc(const Ctc& problem) { return false; }

  virtual bool crf(const Crf& problem, void* log_likelihoods) { return false; }
  virtual void crf_backward(const Crf& problem, const CrfGradients& gradients) {
    refuse_missing("crf_backward");
  }
  virtual bool crf_decode(const Crf& problem, std::int64_t* best_tags) { return false; }

  // These three work in place. `cholesky` leaves L in each lower triangle, with NaN on its diagonal if there
  // is none. `lu` takes and leaves transposed matrices, and gives each row's origin and each permutation's
  // sign. `substitute` overwrites b [count, size, columns] with the solutions.
  virtual bool cholesky(const Squares& a) { return false; }
  virtual bool lu(const Squares& a, std::int64_t* rows, std::int64_t* signs) { return false; }
  virtual bool substitute(const Squares& a, const Triangle& triangle, void* b, std::int64_t columns) {
    return false;
  }

  virtual bool sgd(DType dtype, const SgdStep& step, std::span<const ParameterSlot> slots) { return false; }
  virtual bool adam(DType dtype, const AdamStep& step, std::span<const ParameterSlot> slots) { return false; }
  virtual bool rmsprop(DType dtype, const RmspropStep& step, std::span<const ParameterSlot> slots) {
    return false;
  }
  // Writes the gradients' joint 2-norm to `norm`, and scales them by min(1, max_norm / (norm + 1e-6)).
  virtual bool clip_gradients(DType dtype, double max_norm, std::span<const ParameterSlot> slots,
                              void* norm) {
    return false;
  }

 private:
  [[noreturn]] static void refuse_missing(const char* kernel);
};

#pragma GCC diagnostic pop

}  // namespace weft::detail

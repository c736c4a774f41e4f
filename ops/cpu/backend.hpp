#pragma once

#include "engine/src/tensor/backend.hpp"
#include "engine/src/tensor/op.hpp"
#include "ops/cpu/vector_kernels.hpp"

namespace weft::detail::cpu {

// Strides, dtypes and threads are handled here, and the inner loops by the vector kernels.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(VectorKernels& vector) : vector_(vector) {}

  std::string name() const override { return "cpu"; }

  Block allocate(std::size_t bytes) override;
  void release(Block block) noexcept override;
  void empty_cache() override;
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

  void run_side_by_side(std::int64_t count, const Task& task) override;

  FusedKernels* fused() override { return &vector_; }

 private:
  VectorKernels& vector_;
};

}  // namespace weft::detail::cpu

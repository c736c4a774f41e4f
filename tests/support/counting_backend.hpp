// A second device that needs no hardware. It hands its work to the CPU, counts the elements that it writes,
// and has no fused kernels.
#pragma once

#include <weft/cpu.hpp>

#include "engine/src/tensor/backend.hpp"

namespace weft::test {

class CountingBackend final : public detail::Backend {
  using View = detail::View;
  using Extent = detail::Extent;

 public:
  std::int64_t written = 0;
  std::int64_t live_blocks = 0;

  std::string name() const override { return "counting"; }

  detail::Block allocate(std::size_t bytes) override {
    const detail::Block block = cpu_.allocate(bytes);
    ++live_blocks;
    return block;
  }
  void release(detail::Block block) noexcept override {
    --live_blocks;
    cpu_.release(block);
  }
  void empty_cache() override { cpu_.empty_cache(); }
  void upload(void* device, const void* host, std::size_t bytes) override {
    cpu_.upload(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    cpu_.download(host, device, bytes);
  }
  void synchronize() override {}

  void copy(const View& out, const View& in) override { writing(out.numel).copy(out, in); }
  void accumulate(const View& out, const View& in) override { writing(out.numel).accumulate(out, in); }
  void map(detail::FormulaId formula, DType dtype, const View& out,
           std::span<const View* const> inputs) override {
    writing(out.numel).map(formula, dtype, out, inputs);
  }
  void reduce(detail::Fold fold, const View& out, const View& in, std::int64_t dim) override {
    writing(out.numel).reduce(fold, out, in, dim);
  }
  void arg_reduce(detail::Fold fold, const View& out, const View& in, std::int64_t dim) override {
    writing(out.numel).arg_reduce(fold, out, in, dim);
  }
  void cumsum(DType dtype, Extent extent, void* out, const void* in) override {
    writing(extent.outer * extent.size * extent.inner).cumsum(dtype, extent, out, in);
  }
  void argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
               const void* in) override {
    writing(extent.outer * count * extent.inner).argsort(dtype, extent, descending, count, out, in);
  }
  void gather(const detail::Indexing& indexing) override { writing(indexing.dense.numel).gather(indexing); }
  void scatter(const detail::Indexing& indexing, bool add) override {
    writing(indexing.dense.numel).scatter(indexing, add);
  }
  void iota(const View& out, Scalar first, Scalar step) override {
    writing(out.numel).iota(out, first, step);
  }
  void random(const detail::Draw& draw, const View& out) override { writing(out.numel).random(draw, out); }
  void matmul(const detail::Product& product) override {
    writing(product.batch * product.rows * product.columns).matmul(product);
  }

 private:
  Backend& writing(std::int64_t elements) {
    written += elements;
    return cpu_;
  }

  Backend& cpu_ = cpu_device().backend();
};

}  // namespace weft::test

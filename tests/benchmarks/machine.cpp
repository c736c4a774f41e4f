// What the machine can do: its peak, and bare matrix products.
#include <weft/cpu.hpp>
#include <weft/creation.hpp>

#include "engine/src/memory/storage.hpp"
#include "ops/cpu/vector_kernels.hpp"
#include "tests/benchmarks/workloads.hpp"

#include <cblas.h>

#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/benchmarks/machine.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

// Twelve independent chains keep every multiply-add unit busy. Returns the operations done.
double multiply_add(std::int64_t rounds) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int chains = 12;
  const hn::CappedTag<float, 16> tag;
  const auto factor = hn::Set(tag, 0.5F);
  auto a = hn::Set(tag, 1), b = hn::Set(tag, 2), c = hn::Set(tag, 3), d = hn::Set(tag, 4);
  auto e = hn::Set(tag, 5), f = hn::Set(tag, 6), g = hn::Set(tag, 7), h = hn::Set(tag, 8);
  auto i = hn::Set(tag, 9), j = hn::Set(tag, 10), k = hn::Set(tag, 11), l = hn::Set(tag, 12);
  auto advance = [&](auto&... chain) { ((chain = hn::MulAdd(chain, factor, factor)), ...); };
  auto total = [&](auto... chain) { return (hn::GetLane(chain) + ...); };
  for (std::int64_t round = 0; round < rounds; ++round) advance(a, b, c, d, e, f, g, h, i, j, k, l);
  const double settled = total(a, b, c, d, e, f, g, h, i, j, k, l) / chains;  // 1, which no compiler can know
  return settled * 2.0 * chains * static_cast<double>(rounds * hn::Lanes(tag));
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(multiply_add);

double fma_peak() {
  double operations = 0;
  const auto start = std::chrono::steady_clock::now();
#pragma omp parallel num_threads(weft::num_threads()) reduction(+ : operations)
  operations += HWY_DYNAMIC_DISPATCH(multiply_add)(30'000'000);
  return operations / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Step product_step(const Spec& spec) {
  using namespace weft;
  using namespace weft::detail;
  const auto n = static_cast<blasint>(spec.width);
  const DType dtype = spec.name.ends_with("64") ? DType::float64 : DType::float32;
  const Tensor a = randn({n, n}, {.dtype = dtype});
  const Tensor out = zeros_like(a);
  return [=, blas = spec.name.starts_with("product_blas")](std::int64_t /*step*/) {
    const Matrix matrix{data_of(a), n};
    if (!blas) {
      auto& kernels = static_cast<cpu::VectorKernels&>(*backend_of(a).fused());
      kernels.matmul({dtype, 1, n, n, n, matrix, matrix, {data_of(out), n}});
    } else if (dtype == DType::float32) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a.data<float>(), n, a.data<float>(),
                  n, 0, view_of(out).as<float>(), n);
    } else {
      cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a.data<double>(), n,
                  a.data<double>(), n, 0, view_of(out).as<double>(), n);
    }
  };
}

}  // namespace bench
#endif

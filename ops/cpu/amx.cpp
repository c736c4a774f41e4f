// In assembly, as g++'s intrinsics do not tell the optimizer which memory a tile reads.
#include "ops/cpu/amx.hpp"

#include <array>

namespace weft::detail::cpu::amx {

#if defined(__x86_64__)

namespace {

constexpr std::int64_t tile_depth = 16;
constexpr std::int64_t bytes(std::int64_t elements) { return elements * 4; }

// Tiles 0 to 3 hold a panel's sums, tile 4 a piece of a, and tiles 5 to 7 pieces of b.
void shape_tiles(std::uint8_t rows, std::uint8_t depth) {
  const auto row_of_a = static_cast<std::uint16_t>(bytes(depth));
  const struct {
    std::array<std::uint8_t, 16> header;
    std::array<std::uint16_t, 16> row_bytes;
    std::array<std::uint8_t, 16> rows;
  } shapes{{1}, {64, 64, 64, 64, row_of_a, 64, 64, 64}, {rows, rows, rows, rows, rows, depth, depth, depth}};
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

void start_sums(const float* addend, std::int64_t stride) {
  static constexpr std::array<float, panel_width> zeros{};
  asm volatile(
      "tileloadd (%0,%1), %%tmm0\n"
      "tileloadd 64(%0,%1), %%tmm1\n"
      "tileloadd 128(%0,%1), %%tmm2\n"
      "tileloadd 192(%0,%1), %%tmm3\n"
      :
      : "r"(addend != nullptr ? addend : zeros.data()), "r"(addend != nullptr ? bytes(stride) : 0)
      : "memory");
}

void add_terms(const float* a, std::int64_t a_stride, const float* b) {
  asm volatile(
      "tileloadd (%0,%1), %%tmm4\n"
      "tileloadd (%2,%3), %%tmm5\n"
      "tdpbf16ps %%tmm5, %%tmm4, %%tmm0\n"
      "tileloadd 64(%2,%3), %%tmm6\n"
      "tdpbf16ps %%tmm6, %%tmm4, %%tmm1\n"
      "tileloadd 128(%2,%3), %%tmm7\n"
      "tdpbf16ps %%tmm7, %%tmm4, %%tmm2\n"
      "tileloadd 192(%2,%3), %%tmm5\n"
      "tdpbf16ps %%tmm5, %%tmm4, %%tmm3\n"
      :
      : "r"(a), "r"(bytes(a_stride)), "r"(b), "r"(bytes(panel_width))
      : "memory");
}

void store_sums(const Product& product, std::int64_t left) {
  asm volatile(
      "tilestored %%tmm0, (%0,%1)\n"
      "tilestored %%tmm1, 64(%0,%1)\n"
      "tilestored %%tmm2, 128(%0,%1)\n"
      "tilestored %%tmm3, 192(%0,%1)\n"
      :
      : "r"(product.out + left), "r"(bytes(product.out_stride))
      : "memory");
}

// Sums over the depth from `begin` to `end`, which `step` divides.
void multiply_depth_range(const Product& product, std::int64_t begin, std::int64_t end, std::int64_t step) {
  shape_tiles(static_cast<std::uint8_t>(product.rows), static_cast<std::uint8_t>(step));
  for (std::int64_t panel = 0; panel < product.panels; ++panel) {
    const std::int64_t left = panel * panel_width;
    start_sums(product.addend != nullptr ? product.addend + left : nullptr, product.addend_stride);
    for (std::int64_t k = begin; k < end; k += step) {
      add_terms(product.a + k, product.a_stride, product.b + panel * product.panel_stride + k * panel_width);
    }
    store_sums(product, left);
  }
}

}  // namespace

void multiply(Product product) {
  const std::int64_t rest = product.depth % tile_depth;
  multiply_depth_range(product, 0, product.depth - rest, tile_depth);
  product.addend = product.out;
  product.addend_stride = product.out_stride;
  if (rest > 0) multiply_depth_range(product, product.depth - rest, product.depth, rest);
  asm volatile("tilerelease");  // or each switch of threads would save the tiles
}

#endif

}  // namespace weft::detail::cpu::amx

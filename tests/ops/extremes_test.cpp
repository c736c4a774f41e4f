#include "tests/ops/extremes.hpp"

#include "ops/src/twin.hpp"
#include "tests/support/counting_backend.hpp"

using namespace weft;
using namespace weft::test;

TEST_CASE("norms and deviations of huge values do not overflow") {
  check_norms_of_huge_values(cpu_device());
  static CountingBackend backend;
  check_norms_of_huge_values(Device(backend));
  const detail::PlainTwins plain;
  check_norms_of_huge_values(cpu_device());
}

TEST_CASE("losses and logaddexp take their limits at infinities") {
  check_losses_at_infinities(cpu_device());
}

TEST_CASE("a borrowed index that turns bad before backward is refused") {
  check_indices_changed_before_backward(cpu_device());
}

TEST_CASE("class weights that change before backward are refused") {
  const Tensor logits = zeros({2, 3}, {.requires_grad = true});
  const Tensor weight = ones({3});
  const Tensor loss = cross_entropy(logits, tensor({0, 1}), {.weight = weight});
  mul_(weight, 2);
  const bool create_graph = GENERATE(false, true);
  CHECK_THROWS_WITH(grad(loss, {logits}, {.create_graph = create_graph}), mentions("changed in place"));
}

TEST_CASE("a negative or NaN eps is refused") {
  for (const double eps : {-1e-5, std::nan("")}) {
    CHECK_THROWS_WITH(layer_norm(ones({2}), {2}, {.eps = eps}), mentions("layer_norm: expected an eps"));
    CHECK_THROWS_WITH(rms_norm(ones({2}), {2}, {.eps = eps}), mentions("rms_norm: expected an eps"));
  }
}

TEST_CASE("ops on huge empty tensors are quick") {
  for (const Shape& shape : {Shape{1LL << 40, 0}, Shape{0, 1LL << 40}}) {
    const Tensor x = zeros(shape, {.requires_grad = true});
    for (const std::int64_t dim : {0, 1}) {
      for (const Tensor& y :
           {sort(x, {.dim = dim}).values, cumsum(x, dim), cumprod(x, dim), logcumsumexp(x, dim), flip(x, dim),
            roll(x, 1, dim), softmax(x, dim), tril(x), x * 2, pad(x, {0, 0})}) {
        CHECK(grad(sum(y), {x}, {.retain_graph = true})[0].shape() == shape);
      }
      CHECK(topk(x, 0, {.dim = dim}).values.numel() == 0);
    }
    CHECK(prod(x).item<float>() == 1);
    CHECK(norm(x).item<float>() == 0);
    CHECK(masked_select(x, x > 0).numel() == 0);
  }
}

TEST_CASE("products, attention and pooling of huge empty tensors are quick, or refused") {
  constexpr std::int64_t huge = 1LL << 40;
  const Tensor matrices = zeros({huge, 0, 0}, {.requires_grad = true});
  CHECK(grad(sum(matmul(matrices, matrices)), {matrices})[0].shape() == matrices.shape());
  const Tensor integers = zeros({0, huge}, {.dtype = DType::int64});
  CHECK(matmul(integers, transpose(integers, 0, 1)).shape() == Shape{0, 0});

  const Tensor heads = zeros({1, huge, 0, 4}, {.requires_grad = true});
  CHECK(grad(sum(scaled_dot_product_attention(heads, heads, heads)), {heads})[0].shape() == heads.shape());
  const Tensor batch = zeros({huge, 1, 0, 4});
  CHECK_THROWS_WITH(scaled_dot_product_attention(batch, batch, batch), mentions("sequences, but got"));
  CHECK_THROWS_WITH(PaddingMask(zeros({huge, 0}, {.dtype = DType::boolean})), mentions("sequences, but got"));

  CHECK(max_pool1d(zeros({0, 1, huge}), 2).shape() == Shape{0, 1, huge / 2});
  CHECK(avg_pool1d(zeros({0, 1, huge}), 2, {.ceil_mode = true}).shape() == Shape{0, 1, huge / 2});
}

TEST_CASE("scores with the classes last are told where the classes belong") {
  const Tensor scores = zeros({2, 5, 3});
  const Tensor target = zeros({2, 5}, {.dtype = DType::int64});
  CHECK_THROWS_WITH(cross_entropy(scores, target), mentions("classes in dim 1") && mentions("[2, 5, 3]"));
  CHECK_THROWS_WITH(nll_loss(scores, target), mentions("classes in dim 1"));
}

TEST_CASE("whole powers have pow's values at the edges") {
  const std::vector<float> bases{0.F, -0.F, 1e-20F, -1.5F, 7.3F, 1e12F, -1e30F, INFINITY, -INFINITY, NAN};
  for (int exponent = -6; exponent <= 6; ++exponent) {
    const std::vector<float> powers = pow(from_vector(bases), exponent).to_vector<float>();
    for (std::size_t i = 0; i < bases.size(); ++i) {
      const float exact = std::pow(bases[i], static_cast<float>(exponent));
      CAPTURE(bases[i], exponent, powers[i]);
      CHECK((std::isnan(exact) ? std::isnan(powers[i])
                               : powers[i] == exact || std::abs(powers[i] - exact) < 5e-7 * std::abs(exact)));
    }
  }
}

TEST_CASE("slopes keep their digits where the value has rounded to -1") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const bool create_graph = GENERATE(false, true);
  const Tensor x = tensor({-40.0, -20.0, -10.0}, {.dtype = dtype, .requires_grad = true});
  for (const Tensor& y : {expm1(x), elu(x)}) {
    CHECK(allclose(grad(sum(y), {x}, {.create_graph = create_graph})[0], exp(x), {.rtol = 1e-6, .atol = 0}));
  }
}

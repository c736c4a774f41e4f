// What each op's derivative holds on to: nothing of a borrowed buffer, and nothing that gets in the way of
// `+=`.
#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/in_place.hpp>
#include <weft/random.hpp>

#include "engine/src/memory/storage.hpp"
#include "tests/ops/table/checks.hpp"
#include "tests/support/close.hpp"

using namespace weft;
using namespace weft::table;
using Tensors = std::vector<Tensor>;

namespace {

Tensor borrowed_from(const Tensor& x) {
  if (x.dtype() == DType::boolean) return borrow(x.mutable_data<bool>(), x.shape());
  if (x.dtype() == DType::int64) return borrow(x.mutable_data<std::int64_t>(), x.shape());
  return borrow(x.mutable_data<float>(), x.shape());
}

// A sample's result, from inputs that own their memory or that borrow `buffers`.
struct Forward {
  Forward(const Row& row, const Sample& sample, bool borrows) {
    Call call{{}, sample.dims, sample.numbers, {.dtype = DType::float32, .device = cpu_device()}};
    for (const Input& input : sample.inputs) {
      Tensor x = make(input, DType::float32, cpu_device(), call.tensors.size());
      if (borrows && x.defined()) x = borrowed_from(buffers.emplace_back(x));
      if (input.kind == Input::Kind::variable) variables.push_back(x.requires_grad_());
      call.tensors.push_back(x);
    }
    manual_seed(7);
    result = row.run(call);
    for (const Tensor& x : call.tensors) {
      is_view = is_view || (x.defined() && x.impl().storage.get() == result.impl().storage.get());
    }
  }

  Tensors gradients() const {
    const Tensor start = make(real(result.shape()), result.dtype(), cpu_device(), 99);
    return grad(result, variables, {.grad_outputs = {start}, .allow_unused = true});
  }

  Tensors buffers;
  Tensors variables;
  Tensor result;
  bool is_view = false;
};

}  // namespace

TEST_CASE("no gradient depends on what a borrowed buffer holds after the forward pass") {
  for (const Row& row : all_rows()) {
    for (const Sample& sample : row.samples) {
      const Forward owning(row, sample, false);
      if (!owning.result.requires_grad() || owning.variables.empty()) continue;
      const Forward borrowing(row, sample, true);
      for (const Tensor& buffer : borrowing.buffers) zero_(buffer);
      const Tensors expected = owning.gradients();
      const Tensors actual = borrowing.gradients();
      INFO(row.name);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        if (expected[i].defined()) CHECK(test::distance(actual[i], expected[i]) < 1e-4);
      }
    }
  }
}

TEST_CASE("the result of any op but a view takes a recorded +=") {
  for (const Row& row : all_rows()) {
    for (const Sample& sample : row.samples) {
      Forward forward(row, sample, false);
      if (forward.result.is_leaf() || forward.is_view) continue;
      INFO(row.name);
      CHECK_NOTHROW(forward.result += 1);
    }
  }
}

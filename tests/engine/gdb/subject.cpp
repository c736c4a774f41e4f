// Stops with some tensors in scope, for gdb to print.
#include <weft/creation.hpp>
#include <weft/views.hpp>

#include <csignal>

using namespace weft;

int main() {
  const Tensor matrix = tensor({{1.0, 2.5}, {3.0, 4.0}}, {.requires_grad = true});
  const Tensor columns = transpose(matrix.detach(), 0, 1);
  const Tensor flags = tensor({true, false});
  const Tensor counts = arange(1000);
  const Tensor none;
  [[maybe_unused]] const Shape& shape = matrix.shape();
  return std::raise(SIGTRAP);
}

// Tensors as text, in PyTorch's manner.
#include <weft/tensor.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

namespace weft {

using namespace detail;

namespace {

constexpr std::int64_t most_shown_in_full = 1000;
constexpr std::int64_t edge_items = 3;
constexpr std::size_t line_width = 80;
constexpr std::string_view opening = "tensor(";

// Copies both ends of each dimension, from `dim` on, in which `to` is the shorter.
void copy_edges(const Tensor& to, const Tensor& from, std::int64_t dim) {
  if (dim == to.dim()) return backend_of(to).copy(view_of(to), view_of(from));
  if (to.size(dim) == from.size(dim)) return copy_edges(to, from, dim + 1);
  for (const bool last : {false, true}) {
    auto edge = [&](const Tensor& x) {
      Shape shape = x.shape();
      shape[dim] = edge_items;
      return alias(x, shape, x.strides(), last ? (x.size(dim) - edge_items) * x.stride(dim) : 0);
    };
    copy_edges(edge(to), edge(from), dim + 1);
  }
}

Tensor edges_of(const Tensor& x) {
  Shape shape;
  for (const std::int64_t size : x.shape()) shape.push_back(std::min(size, 2 * edge_items));
  Tensor edges = allocate_like(x, shape);
  copy_edges(edges, x, 0);
  return edges;
}

// One notation for all values, so that they line up.
const char* notation_for(const std::vector<double>& values) {
  double smallest = INFINITY;
  double largest = 0;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
    whole = whole && value == std::floor(value);
  }
  if (largest > 1e8 || smallest < 1e-4) return "{:.4e}";
  return whole ? "{:.0f}." : "{:.4f}";
}

std::vector<std::string> element_texts(const Tensor& x) {
  std::vector<std::string> words;
  if (is_floating_point(x.dtype())) {
    const std::vector<double> values = x.to_vector<double>();
    const char* notation = notation_for(values);
    for (const double value : values) {
      if (std::isnan(value)) {
        words.emplace_back("nan");
      } else {
        words.push_back(fmt::format(fmt::runtime(std::isinf(value) ? "{}" : notation), value));
      }
    }
  } else {
    for (const std::int64_t value : x.to_vector<std::int64_t>()) {
      words.push_back(x.dtype() == DType::boolean ? fmt::format("{}", value != 0) : std::to_string(value));
    }
  }
  return words;
}

class Printer {
 public:
  explicit Printer(const Tensor& x) : full_(x.shape()) {
    const Tensor shown = x.numel() > most_shown_in_full ? edges_of(x) : x;
    shown_ = shown.shape();
    words_ = element_texts(shown);
    for (const std::string& word : words_) width_ = std::max(width_, word.size());
  }

  std::string print(std::int64_t dim) {
    if (dim == shown_.size()) return fmt::format("{:>{}}", words_[next_++], width_);
    const std::size_t indent = opening.size() + dim + 1;
    const std::int64_t deeper = shown_.size() - 1 - dim;
    const auto per_line = static_cast<std::int64_t>((line_width - indent) / (width_ + 2));

    std::string text = "[";
    for (std::int64_t i = 0; i < shown_[dim]; ++i) {
      const std::int64_t breaks = deeper == 0 && i % per_line == 0 ? 1 : deeper;
      const std::string gap = breaks == 0 ? ", " : "," + std::string(breaks, '\n') + std::string(indent, ' ');
      if (i == edge_items && shown_[dim] < full_[dim]) text += gap + "...";
      if (i > 0) text += gap;
      text += print(dim + 1);
    }
    return text + "]";
  }

 private:
  Shape full_;
  Shape shown_;
  std::vector<std::string> words_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  std::string text(opening);
  if (!tensor.defined()) return text + "undefined)";
  const bool empty = tensor.numel() == 0;
  text += empty ? "[]" : Printer(tensor).print(0);
  if (empty || tensor.numel() > most_shown_in_full) text += fmt::format(", shape={}", tensor.shape());
  if (empty || tensor.dtype() == DType::float64) text += fmt::format(", dtype={}", tensor.dtype());
  if (to_string(tensor.device()) != "cpu") text += fmt::format(", device={}", tensor.device());
  if (tensor.requires_grad()) text += ", requires_grad=true";
  return text + ")";
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }

}  // namespace weft

// Operands are joined two at a time, each pair by one batched matrix product.
#include <weft/einsum.hpp>

#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>
#include <weft/matrices.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace weft {

using namespace detail;

namespace {

// A character for each dim. The dims under `...` take the last of these digits, so that they align at the
// end.
using Labels = std::string;
constexpr std::string_view unnamed = "01234567";
constexpr std::string_view ellipsis = "...";
static_assert(unnamed.size() == max_dims);

bool has(std::string_view labels, char label) { return labels.find(label) != Labels::npos; }

Labels among(Labels labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Subscripts with their `...`, if any, spelled out as `count` dims.
Labels spelled_out(const Labels& subscripts, std::int64_t count) {
  const std::size_t at = subscripts.find(ellipsis);
  Labels letters = subscripts;
  if (at != Labels::npos) letters.erase(at, ellipsis.size());
  check(std::ranges::all_of(letters, is_letter), "expected letters and at most one '...', but got '{}'",
        subscripts);
  if (at != Labels::npos) letters.insert(at, unnamed.substr(max_dims - std::max<std::int64_t>(count, 0)));
  return letters;
}

struct Term {
  Tensor values;
  Labels labels;

  Dims dims_of(const Labels& some) const {
    Dims dims;
    for (const char label : some) dims.push_back(static_cast<std::int64_t>(labels.find(label)));
    return dims;
  }

  Term summed_but_for(const Labels& kept) const {
    const Labels gone = without(labels, kept);
    return gone.empty() ? *this : Term{sum(values, dims_of(gone)), among(labels, kept)};
  }
};

class Contraction {
 public:
  // Takes the diagonal of a repeated label. Dims of size 1 are dropped, which is all that broadcasting needs.
  void add(const Labels& subscripts, Tensor values) {
    Labels labels = spelled_out(subscripts, values.dim() - std::ranges::count_if(subscripts, is_letter));
    check(std::ssize(labels) == values.dim(),
          "expected subscripts for the shape {} of operand {}, but got '{}'", values.shape(), terms_.size(),
          subscripts);
    all_labels_ += labels;
    for (std::int64_t first = 0; first < values.dim();) {
      const char label = labels[first];
      const auto last = static_cast<std::int64_t>(labels.rfind(label));
      check(values.size(first) == values.size(last),
            "expected one size for the repeated '{}', but got {} and {}", label, values.size(first),
            values.size(last));
      if (first == last) {
        ++first;
        continue;
      }
      values = diagonal(values, {.dim1 = first, .dim2 = last});
      labels.erase(last, 1).erase(first, 1).push_back(label);
    }

    Term term{squeeze(values), {}};
    for (std::int64_t dim = 0; dim < values.dim(); ++dim) {
      std::int64_t& size = sizes_.try_emplace(labels[dim], 1).first->second;
      if (values.size(dim) == 1) continue;
      check(size == 1 || size == values.size(dim),
            "expected sizes that broadcast for '{}', but got {} and {}",
            is_letter(labels[dim]) ? labels.substr(dim, 1) : Labels(ellipsis), size, values.size(dim));
      size = values.size(dim);
      term.labels += labels[dim];
    }
    terms_.push_back(std::move(term));
  }

  Labels implied_output() const {
    Labels output;
    for (const auto& [label, size] : sizes_) {
      if (!is_letter(label) || std::ranges::count(all_labels_, label) == 1) output += label;
    }
    return output;
  }

  Labels given_output(const Labels& subscripts) const {
    Labels output = spelled_out(subscripts, std::ssize(among(Labels(unnamed), all_labels_)));
    for (const char label : output) {
      check(has(all_labels_, label) && std::ranges::count(output, label) == 1,
            "expected each letter of the result once, and from an operand, but got '{}' in '{}'", label,
            subscripts);
    }
    return output;
  }

  Tensor run(const Labels& output) {
    while (terms_.size() > 1) {
      const auto [first, second] = cheapest_pair(output);
      terms_[first] = joined(terms_[first], terms_[second], needed_besides(first, second, output));
      terms_.erase(terms_.begin() + second);
    }
    const Term result = terms_[0].summed_but_for(output);
    const Tensor ordered = permute(result.values, result.dims_of(among(output, result.labels)));
    return reshape(contiguous(ordered), shape_of(output));
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  Labels needed_besides(std::int64_t first, std::int64_t second, Labels needed) const {
    for (std::int64_t i = 0; i < std::ssize(terms_); ++i) {
      if (i != first && i != second) needed += terms_[i].labels;
    }
    return needed;
  }

  // The two whose product is smallest, so that a chain makes no huge intermediate.
  std::pair<std::int64_t, std::int64_t> cheapest_pair(const Labels& output) const {
    std::pair<std::int64_t, std::int64_t> cheapest{0, 1};
    double least = INFINITY;
    for (std::int64_t second = 1; second < std::ssize(terms_); ++second) {
      for (std::int64_t first = 0; first < second; ++first) {
        const Labels both = terms_[first].labels + without(terms_[second].labels, terms_[first].labels);
        double elements = 1;
        for (const char label : among(both, needed_besides(first, second, output))) {
          elements *= static_cast<double>(sizes_.at(label));
        }
        if (elements < least) cheapest = {first, second};
        least = std::min(least, elements);
      }
    }
    return cheapest;
  }

  // With one dim for each group of labels.
  Tensor grouped(const Term& term, const Labels& batch, const Labels& rows, const Labels& columns) const {
    return reshape(permute(term.values, term.dims_of(batch + rows + columns)),
                   {shape_of(batch).numel(), shape_of(rows).numel(), shape_of(columns).numel()});
  }

  Term joined(const Term& first, const Term& second, const Labels& needed) const {
    Term a = first.summed_but_for(needed + second.labels);
    Term b = second.summed_but_for(needed + first.labels);
    // A first dim that is also the result's stays first, which saves two transposes in "ij,bj->bi".
    if (!needed.empty() && b.labels.starts_with(needed[0]) && !has(a.labels, needed[0])) std::swap(a, b);
    const Labels shared = among(a.labels, b.labels);
    const Labels batch = among(shared, needed);
    const Labels depth = without(shared, needed);
    const Labels rows = without(a.labels, shared);
    const Labels columns = without(b.labels, shared);

    const Tensor right = grouped(b, batch, depth, columns);
    // Rows that come before the batch in the result, as in "bhi,hij->bhj", are left there.
    if (!batch.empty() && !depth.empty() && !rows.empty() && needed.starts_with(rows[0])) {
      const Labels labels = rows + batch + columns;
      return {reshape(matmul(unsqueeze(grouped(a, rows, batch, depth), 2), right), shape_of(labels)), labels};
    }
    const Tensor left = grouped(a, batch, rows, depth);
    Tensor product;
    if (depth.empty()) {
      product = left * right;
    } else if (rows.empty() && columns.empty()) {
      product = sum(squeeze(left, 1) * squeeze(right, 2), 1);  // quicker than many 1 x 1 products
    } else {
      product = matmul(left, right);
    }
    const Labels labels = batch + rows + columns;
    return {reshape(product, shape_of(labels)), labels};
  }

  std::vector<Term> terms_;
  Labels all_labels_;
  std::map<char, std::int64_t> sizes_;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  const Op op("einsum");
  constexpr std::size_t most_operands = 64;
  check(operands.size() <= most_operands, "expected at most {} operands, but got {}", most_operands,
        operands.size());
  const Labels text = without(Labels(equation), " ");
  const std::size_t arrow = text.find("->");
  const Labels inputs = text.substr(0, arrow);
  check(std::ranges::count(inputs, ',') + 1 == std::ssize(operands),
        "expected {} operands for '{}', but got {}", std::ranges::count(inputs, ',') + 1, equation,
        operands.size());
  DType dtype = DType::int64;
  for (const Tensor& operand : operands) dtype = promote(dtype, operand.dtype());

  Contraction contraction;
  std::size_t start = 0;
  for (const Tensor& operand : operands) {
    const std::size_t comma = inputs.find(',', start);
    contraction.add(inputs.substr(start, comma - start), to(operand, dtype));
    start = comma + 1;
  }
  return contraction.run(arrow == Labels::npos ? contraction.implied_output()
                                               : contraction.given_output(text.substr(arrow + 2)));
}

}  // namespace weft

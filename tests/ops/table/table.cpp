#include "tests/ops/table/table.hpp"

#include <weft/joining.hpp>
#include <weft/views.hpp>

namespace weft::table {

using Kind = Input::Kind;

Input real(const Shape& shape, double low, double high) { return {Kind::variable, shape, low, high}; }
Input positive(const Shape& shape) { return real(shape, 0.3, 3); }

Input listed(const Shape& shape, std::vector<double> values) {
  return {.kind = Kind::variable, .shape = shape, .values = std::move(values)};
}

Input constant(Input input) {
  input.kind = Kind::constant;
  return input;
}

Input indices(const Shape& shape, std::int64_t bound) {
  return {Kind::index, shape, 0, static_cast<double>(bound)};
}

Input listed_indices(const Shape& shape, std::vector<double> values) {
  return {.kind = Kind::index, .shape = shape, .values = std::move(values)};
}

Input mask(const Shape& shape) { return {Kind::mask, shape, 0, 2}; }
Input none() { return {}; }

std::vector<std::int64_t> Call::integers(std::size_t first) const {
  std::vector<std::int64_t> result;
  for (std::size_t position = first; position < numbers.size(); ++position)
    result.push_back(integer(position));
  return result;
}

Tensor joined(const std::vector<Tensor>& results) {
  std::vector<Tensor> flat;
  flat.reserve(results.size());
  for (const Tensor& result : results) flat.push_back(flatten(result));
  return cat(flat);
}

const Rows& all_rows() {
  static const Rows rows = [] {
    Rows all;
    for (const auto family :
         {creation_rows, elementwise_rows, arithmetic_rows, shape_rows, reduction_rows, indexing_rows,
          layer_rows, update_rows, sequence_rows, attention_rows, packed_rows, scan_rows, recurrent_rows,
          signal_rows, linalg_rows, spectra_rows}) {
      for (Row& row : family()) all.push_back(std::move(row));
    }
    return all;
  }();
  return rows;
}

}  // namespace weft::table

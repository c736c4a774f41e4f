// The op table. A row says how to call an op and on what; checks.hpp derives the tests from that.
#pragma once

#include <weft/creation.hpp>
#include <weft/masks.hpp>
#include <weft/packed_sequence.hpp>

#include <string>
#include <vector>

namespace weft::table {

// A recipe for one tensor, so that every run gets its own.
struct Input {
  enum class Kind : std::uint8_t { variable, constant, index, mask, none };

  Kind kind = Kind::none;  // variables and constants take the dtype under test; variables get gradients
  Shape shape{};
  double low = 0;  // the values are drawn from [low, high) ...
  double high = 0;
  std::vector<double> values{};  // ... unless they are listed

  bool operator==(const Input&) const = default;
};

Input real(const Shape& shape, double low = -2, double high = 2);
Input positive(const Shape& shape);
Input listed(const Shape& shape, std::vector<double> values);
Input constant(Input input);
Input indices(const Shape& shape, std::int64_t bound);
Input listed_indices(const Shape& shape, std::vector<double> values);
Input mask(const Shape& shape);
Input none();

struct Sample {
  std::vector<Input> inputs{};
  Dims dims{};                    // the arguments that are dims of the first input
  std::vector<double> numbers{};  // any other arguments
};

// A sample, made real.
struct Call {
  std::vector<Tensor> tensors;
  Dims dims;
  std::vector<double> numbers;
  TensorOptions options;  // the dtype and device under test

  const Tensor& operator[](std::size_t input) const { return tensors.at(input); }
  double number(std::size_t position) const { return numbers.at(position); }
  std::int64_t integer(std::size_t position) const { return static_cast<std::int64_t>(number(position)); }
  bool flag(std::size_t position) const { return number(position) != 0; }
  std::vector<std::int64_t> integers(std::size_t first = 0) const;
  template <class Enum>
  Enum choice(std::size_t position) const {
    return static_cast<Enum>(integer(position));
  }
};

// A sample that must be refused, and some words of the message.
struct Refusal {
  Sample sample;
  const char* words;
};

enum class Dtypes : std::uint8_t { floats, numbers, all };

// An op may have several rows, as when it has several overloads.
struct Row {
  const char* name;
  Tensor (*run)(const Call&);
  std::vector<Sample> samples;
  Dtypes dtypes = Dtypes::floats;
  std::vector<Refusal> refusals{};
  bool adds_dim = false;        // dims wrap against the result's rank
  bool draws_by_dtype = false;  // float32 and float64 draw different random numbers
  bool mixes_devices = false;
};

using Rows = std::vector<Row>;

// Several results as one.
Tensor joined(const std::vector<Tensor>& results);

// The call's numbers are the lengths.
inline PackedSequence packed(const Call& c, std::size_t input = 0) { return {c[input], c.integers()}; }

// Two sequences of four places, one padded on the left and in between.
inline PaddingMask gappy_mask(const Call& c) {
  return PaddingMask(
      tensor({{false, false, false, false}, {true, false, true, false}}, {.device = c.options.device}));
}

Rows creation_rows();
Rows elementwise_rows();
Rows arithmetic_rows();
Rows shape_rows();
Rows reduction_rows();
Rows indexing_rows();
Rows layer_rows();
Rows update_rows();
Rows sequence_rows();
Rows attention_rows();
Rows packed_rows();
Rows scan_rows();
Rows recurrent_rows();
Rows signal_rows();
Rows linalg_rows();
Rows spectra_rows();

const Rows& all_rows();

}  // namespace weft::table

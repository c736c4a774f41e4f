// A batch of sequences of unequal length as one value. B sequences hold N tokens, the longest T of them.
#pragma once

#include <weft/elementwise.hpp>
#include <weft/tensor.hpp>

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// <windows.h> has macros of these names.
#pragma push_macro("max")
#undef max

namespace weft {

namespace detail {
class LazyTables;
}

/// The most tokens that one sequence can have.
inline constexpr std::int64_t max_sequence_length = std::int64_t{1} << 28;

/// Where each sequence lies among the tokens. It never changes, and its copies share their tables.
class SequenceLayout {
 public:
  /// Lengths come in any order, and may be 0.
  explicit SequenceLayout(std::vector<std::int64_t> lengths);

  std::int64_t size() const { return static_cast<std::int64_t>(lengths().size()); }            ///< B
  std::int64_t tokens() const { return offsets().back(); }                                     ///< N
  std::int64_t max_length() const { return size() > 0 ? lengths()[sorted_indices()[0]] : 0; }  ///< T

  /// [B]: the number of tokens in each sequence.
  const std::vector<std::int64_t>& lengths() const& { return tables_->lengths; }
  /// [B + 1]: each sequence's first token, then N.
  const std::vector<std::int64_t>& offsets() const& { return tables_->offsets; }
  /// [B]: the sequences by falling length; equal ones keep their order.
  const std::vector<std::int64_t>& sorted_indices() const& { return tables_->sorted_indices; }
  /// [T]: how many sequences reach each step.
  const std::vector<std::int64_t>& batch_sizes() const&;

  /// A temporary gives copies, since references would outlive it.
  std::vector<std::int64_t> lengths() const&& { return lengths(); }
  std::vector<std::int64_t> offsets() const&& { return offsets(); }
  std::vector<std::int64_t> sorted_indices() const&& { return sorted_indices(); }
  std::vector<std::int64_t> batch_sizes() const&& { return batch_sizes(); }

  bool operator==(const SequenceLayout& other) const {
    return tables_ == other.tables_ || lengths() == other.lengths();
  }

  /// For Weft's own use.
  detail::LazyTables& lazy_tables() const { return *tables_->lazy; }

 private:
  struct Tables {
    std::vector<std::int64_t> lengths;
    std::vector<std::int64_t> offsets;
    std::vector<std::int64_t> sorted_indices;
    std::shared_ptr<detail::LazyTables> lazy;
  };

  std::shared_ptr<const Tables> tables_;
};

/// All tokens of a batch, one sequence after another in the caller's order, with no padding.
class PackedSequence {
 public:
  /// `data` is [N, ...], and the lengths add up to N.
  PackedSequence(Tensor data, std::vector<std::int64_t> lengths);
  PackedSequence(Tensor data, SequenceLayout layout);

  /// The inverse of `time_major`.
  static PackedSequence from_time_major(const Tensor& data, const SequenceLayout& layout);

  /// All the tokens, [N, ...].
  const Tensor& data() const& { return data_; }
  /// The lengths, without the tokens.
  const SequenceLayout& layout() const& { return layout_; }

  /// A view of one sequence, [length, ...]. A negative index counts from the end.
  Tensor operator[](StrictInt index) const;

  /// The same sequences with other values, [N, ...]: `x.with_data(relu(x.data()))`.
  [[nodiscard]] PackedSequence with_data(Tensor data) const { return {std::move(data), layout_}; }

  /// The number of sequences.
  std::int64_t size() const { return layout_.size(); }
  /// Those of `layout()`.
  const std::vector<std::int64_t>& lengths() const& { return layout_.lengths(); }
  const std::vector<std::int64_t>& sorted_indices() const& { return layout_.sorted_indices(); }
  const std::vector<std::int64_t>& batch_sizes() const& { return layout_.batch_sizes(); }

  /// A temporary gives copies, since references would outlive it. The tensor's copy shares its elements.
  Tensor data() const&& { return data_; }
  SequenceLayout layout() const&& { return layout_; }
  std::vector<std::int64_t> lengths() const&& { return lengths(); }
  std::vector<std::int64_t> sorted_indices() const&& { return sorted_indices(); }
  std::vector<std::int64_t> batch_sizes() const&& { return batch_sizes(); }

  /// [N, ...] in PyTorch's order: step after step, the longest sequence first in each.
  Tensor time_major() const;

 private:
  SequenceLayout layout_;
  Tensor data_;
};

/// An argument that may be a dense tensor or a packed batch. Like `string_view`, it only refers to it.
class SequenceOperand {
 public:
  SequenceOperand(const Tensor& dense) : data_(&dense) {}
  SequenceOperand(const PackedSequence& packed) : data_(&packed.data()), layout_(&packed.layout()) {}

  const Tensor& data() const { return *data_; }
  /// Null for a dense tensor.
  const SequenceLayout* layout() const { return layout_; }

 private:
  const Tensor* data_;
  const SequenceLayout* layout_ = nullptr;
};

/// Joins sequences [length, ...] that agree in dtype and trailing dims.
[[nodiscard]] PackedSequence pack_sequence(const std::vector<Tensor>& sequences);

/// A view of each sequence.
[[nodiscard]] std::vector<Tensor> unpack_sequence(const PackedSequence& packed);

/// Whether padding goes after a sequence or before it.
enum class PaddingSide : std::uint8_t { right, left };

struct PadSequenceOptions {
  bool batch_first = false;                       ///< the padded tensor is [B, T, ...], not [T, B, ...]
  Scalar padding_value = 0;                       ///< what fills the padding
  PaddingSide padding_side = PaddingSide::right;  ///< `right` or `left`
};

/// Stacks sequences [length, ...] into [T, B, ...], or [B, T, ...] when `batch_first`.
[[nodiscard]] Tensor pad_sequence(const std::vector<Tensor>& sequences,
                                  const PadSequenceOptions& options = {});

struct PackOptions {
  bool batch_first = false;
};

/// A view of each sequence of a batch that is padded on the right.
[[nodiscard]] std::vector<Tensor> unpad_sequence(const Tensor& padded,
                                                 const std::vector<std::int64_t>& lengths,
                                                 const PackOptions& options = {});

/// Keeps the first `lengths[b]` steps of each sequence of a padded batch. `<weft/masks.hpp>` packs by a mask.
[[nodiscard]] PackedSequence pack_padded_sequence(const Tensor& padded,
                                                  const std::vector<std::int64_t>& lengths,
                                                  const PackOptions& options = {});

struct PadPackedOptions {
  bool batch_first = false;
  Scalar padding_value = 0;
  std::optional<std::int64_t> total_length{};  ///< the length to pad to; defaults to T
};

/// What `pad_packed_sequence` gives.
struct PaddedSequence {
  Tensor padded;                      ///< [T, B, ...] or [B, T, ...]
  std::vector<std::int64_t> lengths;  ///< [B]
};

/// Pads on the right, to [T, B, ...] or [B, T, ...].
PaddedSequence pad_packed_sequence(const PackedSequence& packed, const PadPackedOptions& options = {});

/// Each sequence's first or last token, [B, ...]. Both refuse an empty sequence.
[[nodiscard]] Tensor first_step(const PackedSequence& packed);
[[nodiscard]] Tensor last_step(const PackedSequence& packed);

/// The sum, mean or maximum of each sequence's tokens, [B, ...]. An empty sequence has sum 0 and mean NaN,
/// and `max` refuses it.
[[nodiscard]] Tensor sum(const PackedSequence& packed);
[[nodiscard]] Tensor mean(const PackedSequence& packed);
[[nodiscard]] Tensor max(const PackedSequence& packed);

/// Each sequence from its last token to its first.
[[nodiscard]] PackedSequence reverse(const PackedSequence& packed);

/// Python's `start:end:step` of each sequence: negative positions count from its end, and both are clamped.
[[nodiscard]] PackedSequence slice_steps(const PackedSequence& packed, StrictInt start,
                                         StrictInt end = INT64_MAX, StrictInt step = 1);

/// Joins sequence b of every batch, end to end. The batches agree in B and in trailing dims; dtypes promote.
[[nodiscard]] PackedSequence cat_steps(const std::vector<PackedSequence>& batches);

/// The sequences that `indices` names, in that order and as often. A negative index counts from the end.
[[nodiscard]] PackedSequence select_sequences(const PackedSequence& packed,
                                              const std::vector<std::int64_t>& indices);

/// Repeats row b of [B, ...] at every step of sequence b.
[[nodiscard]] PackedSequence expand_steps(const Tensor& rows, const SequenceLayout& layout);

/// The softmax over each sequence's tokens, for each feature alone.
[[nodiscard]] PackedSequence softmax(const PackedSequence& packed);

namespace detail {

template <class T>
concept Packed = std::derived_from<T, PackedSequence>;

// A packed batch, and another one, a tensor or a number, in either order.
template <class A, class B>
concept PackedOperands = (Packed<A> && (Packed<B> || std::convertible_to<const B&, Operand>)) ||
                         (Packed<B> && std::convertible_to<const A&, Operand>);

using BinaryOp = Tensor (*)(Operand, Operand);
PackedSequence on_tokens(const char* name, BinaryOp op, const PackedSequence& a, const PackedSequence& b);
PackedSequence on_tokens(const char* name, BinaryOp op, const PackedSequence& a, Operand b);
PackedSequence on_tokens(const char* name, BinaryOp op, Operand a, const PackedSequence& b);

}  // namespace detail

/// Token by token. Two batches need equal lengths, and their tokens broadcast; a tensor broadcasts to
/// `data()`.
template <class A, detail::PackedOperands<A> B>
[[nodiscard]] PackedSequence operator+(const A& a, const B& b) {
  return detail::on_tokens("add", add, a, b);
}
template <class A, detail::PackedOperands<A> B>
[[nodiscard]] PackedSequence operator-(const A& a, const B& b) {
  return detail::on_tokens("sub", sub, a, b);
}
template <class A, detail::PackedOperands<A> B>
[[nodiscard]] PackedSequence operator*(const A& a, const B& b) {
  return detail::on_tokens("mul", mul, a, b);
}
template <class A, detail::PackedOperands<A> B>
[[nodiscard]] PackedSequence operator/(const A& a, const B& b) {
  return detail::on_tokens("div", div, a, b);
}

/// Negates every token.
template <detail::Packed A>
[[nodiscard]] PackedSequence operator-(const A& a) {
  return a.with_data(-a.data());
}

/// The lengths, and the sequences one by one; a long batch is abridged.
std::string to_string(const PackedSequence& packed);
std::ostream& operator<<(std::ostream& out, const PackedSequence& packed);

/// Lengths print as a `Shape` does.
std::string to_string(const std::vector<std::int64_t>& lengths);
std::ostream& operator<<(std::ostream& out, const std::vector<std::int64_t>& lengths);

}  // namespace weft

#pragma pop_macro("max")

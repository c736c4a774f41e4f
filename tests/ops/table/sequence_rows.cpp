// Packed sequences and attention.
#include <weft/attention.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// The inputs are query, key, value and a bias; the numbers are is_causal, dropout_p and whether keys are
// padded.
Tensor attend(const Call& c) {
  return scaled_dot_product_attention(
      c[0], c[1], c[2],
      {.attn_mask = c[3].defined() ? AttentionMask::from_bias(c[3]) : AttentionMask(),
       .dropout_p = c.number(1),
       .is_causal = c.flag(0),
       .key_padding_mask = c.flag(2) ? gappy_mask(c) : PaddingMask()});
}

}  // namespace

Rows sequence_rows() {
  using enum Dtypes;
  const Input tokens = real({6, 2});
  const std::vector<Sample> filled{{{tokens}, {}, {2, 3, 1}}, {{real({4})}, {}, {4}}};
  const std::vector<Sample> batches{filled[0], filled[1], {{tokens}, {}, {0, 4, 2}}};
  const std::vector<Refusal> empty_sequence{{{{tokens}, {}, {6, 0}}, "1"}};
  const std::vector<Sample> lists{{{real({2, 2}), real({3, 2}), real({1, 2})}}, {{real({2}), real({0})}}};
  const std::vector<Refusal> bad_lists{{{{real({2, 2}), real({2, 3})}}, "sequence 1"}, {{}, "sequence"}};
  const std::vector<Sample> padded{{{real({3, 3, 2})}, {}, {2, 3, 1}}, {{real({3, 3})}, {}, {0, 2, 1}}};
  const std::vector<Refusal> bad_lengths{{{{real({3, 3})}, {}, {1, 2}}, "lengths"},
                                         {{{real({3, 3})}, {}, {1, 4, 1}}, "4"},
                                         {{{real({3, 3})}, {}, {1, -1, 1}}, "-1"}};
  const Input query = real({2, 2, 3, 2});
  const Input key = real({2, 2, 4, 2});
  const Input heads = real({5, 2, 3});
  return {
      {"pack_sequence", [](const Call& c) { return pack_sequence(c.tensors).data(); }, lists, all, bad_lists},
      {"unpack_sequence", [](const Call& c) { return joined(unpack_sequence(packed(c))); }, batches, all},
      {"pad_sequence", [](const Call& c) { return pad_sequence(c.tensors); }, lists, all, bad_lists},
      {"pad_sequence", [](const Call& c) { return pad_sequence(c.tensors, {true, 1, PaddingSide::left}); },
       lists, all},
      {"unpad_sequence", [](const Call& c) { return joined(unpad_sequence(c[0], c.integers())); }, padded,
       all, bad_lengths},
      {"pack_padded_sequence", [](const Call& c) { return pack_padded_sequence(c[0], c.integers()).data(); },
       padded, all, bad_lengths},
      {"pack_padded_sequence",
       [](const Call& c) {
         return pack_padded_sequence(c[0], gappy_mask(c), {.batch_first = c.flag(0)}).data();
       },
       {{{real({2, 4, 3})}, {}, {1}}, {{real({4, 2})}, {}, {0}}},
       all},
      {"pad_packed_sequence", [](const Call& c) { return pad_packed_sequence(packed(c)).padded; }, batches,
       all},
      {"pad_packed_sequence",
       [](const Call& c) { return pad_packed_sequence(packed(c), {true, 1, 5}).padded; },
       batches,
       all,
       {{{{tokens}, {}, {6}}, "total_length"}}},
      {"last_step", [](const Call& c) { return last_step(packed(c)); }, filled, all, empty_sequence},
      {"sum", [](const Call& c) { return sum(packed(c)); }, batches, numbers},
      {"mean", [](const Call& c) { return mean(packed(c)); }, filled},
      {"max", [](const Call& c) { return max(packed(c)); }, filled, numbers, empty_sequence},
      {"reverse", [](const Call& c) { return reverse(packed(c)).time_major(); }, batches, all},
      {"scaled_dot_product_attention",
       attend,
       {{{query, key, key, none()}, {}, {0, 0, 0}},
        {{query, key, real({2, 2, 4, 1}), real({3, 4})}, {}, {1, 0, 1}},
        {{query, real({2, 1, 4, 2}), real({2, 1, 4, 2}), real({2, 2, 3, 4})}, {}, {0, 0.3, 0}},
        {{real({2, 4, 3}), real({2, 4, 3}), real({2, 4, 3}), none()}, {}, {1, 0.3, 1}},
        {{real({3, 2}), real({2, 2}), real({2, 19}), none()}, {}, {1, 0, 0}},
        {{real({3, 2}), real({0, 2}), real({0, 2}), none()}, {}, {0, 0, 0}}},
       floats,
       {{{{query, key, query, none()}, {}, {0, 0, 0}}, "[2, 2, 3, 2]"},
        {{{query, key, key, real({4, 3})}, {}, {1, 0, 0}}, "[4, 3]"}}},
      {"scaled_dot_product_attention",
       [](const Call& c) {
         const AttentionOptions options{.dropout_p = 0.2, .is_causal = true, .scale = 0.7};
         return scaled_dot_product_attention(packed(c, 0), packed(c, 1), packed(c, 2), options).data();
       },
       {{{heads, heads, heads}, {}, {2, 0, 3}}, {{tokens, tokens, tokens}, {}, {5, 1}}}},
  };
}

}  // namespace weft::table

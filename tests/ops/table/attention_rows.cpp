// The options and relatives of attention.
#include <weft/attention.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// The inputs are query, key, value and a bias; the numbers are is_causal, the window and whether all is
// padded.
Tensor attend_in_groups(const Call& c) {
  const PaddingMask padding = c.flag(2) ? gappy_mask(c) : PaddingMask();
  return scaled_dot_product_attention(
      c[0], c[1], c[2],
      {.attn_mask = c[3].defined() ? AttentionMask::from_bias(c[3]) : AttentionMask(),
       .dropout_p = 0.2,
       .is_causal = c.flag(0),
       .key_padding_mask = padding,
       .enable_gqa = true,
       .window = c.integer(1),
       .query_padding_mask = padding});
}

// The numbers are the two sequences' queries, then the rows of their three and two keys.
Tensor attend_by_index(const Call& c) {
  return indexed_attention({c[0], {c.integer(0), c.integer(1)}}, c[1], c[2], c.integers(2),
                           SequenceLayout({3, 2}), {.is_causal = true, .enable_gqa = true})
      .data();
}

}  // namespace

Rows attention_rows() {
  const Input query = real({2, 4, 4, 2});
  const Input key = real({2, 2, 4, 2});
  const Input table = real({4, 1, 3});
  return {
      {"scaled_dot_product_attention",
       attend_in_groups,
       {{{query, key, key, none()}, {}, {0, 2, 0}},
        {{key, real({2, 1, 4, 2}), real({2, 1, 4, 3}), constant(real({4, 4}))}, {}, {1, 2, 1}},
        {{key, key, key, real({4, 4})}, {}, {0, 9, 1}}},
       Dtypes::floats,
       {{{{query, key, key, none()}, {}, {0, 0, 0}}, "window"},
        {{{real({2, 3, 4, 2}), key, key, none()}, {}, {0, 1, 0}}, "divisor"}}},
      {"self_attention",
       [](const Call& c) {
         return self_attention({c[0], c.integers()}, {.dropout_p = 0.2, .is_causal = true}).data();
       },
       {{{real({5, 3, 2, 2})}, {}, {2, 0, 3}}},
       Dtypes::floats,
       {{{{real({5, 2, 2, 2})}, {}, {5}}, "[tokens, 3, H, E]"}}},
      {"indexed_attention",
       attend_by_index,
       {{{real({3, 2, 3}), table, table}, {}, {2, 1, 3, 0, 2, 3, 1}},
        {{constant(real({2, 2, 3})), constant(table), constant(table)}, {}, {1, 1, 3, 0, 2, 3, 1}},
        {{constant(real({3, 2, 3})), constant(table), constant(table)}, {}, {2, 1, 3, 0, 2, 3, 1}}},
       Dtypes::floats,
       {{{{real({2, 2, 3}), table, table}, {}, {1, 1, 3, 0, 2, 4, 1}}, "4 rows"},
        {{{real({2, 2, 3}), table, table}, {}, {1, 1, 3, 0}}, "5 key_rows"}}},
      {"rotary_positions",
       [](const Call& c) {
         return rotary_positions({c[0], {2, 0, 3}}, {.base = 50, .offsets = c.integers()}).data();
       },
       {{{real({5, 2, 4})}}, {{real({5, 18})}, {}, {1000, 7, -1}}},
       Dtypes::floats,
       {{{{real({5, 3})}}, "even"}, {{{real({5, 2})}, {}, {1}}, "3 offsets"}}},
      {"pad_by_mask",
       [](const Call& c) {
         return pad_by_mask({c[0], c.integers(1)}, gappy_mask(c), {.batch_first = c.flag(0)});
       },
       {{{real({6, 3})}, {}, {1, 4, 2}}, {{real({6})}, {}, {0, 4, 2}}},
       Dtypes::all,
       {{{{real({6})}, {}, {0, 3, 3}}, "lengths"}}},
  };
}

}  // namespace weft::table

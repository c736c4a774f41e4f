#include <weft/attention.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/nn/positions.hpp>
#include <weft/views.hpp>

#include "nn/src/layers/arrangement.hpp"
#include "nn/src/layers/layer_support.hpp"

#include <algorithm>

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

// The first position of each of `count` sequences.
std::vector<std::int64_t> checked_offsets(const PositionsCallOptions& options, std::int64_t count) {
  check(options.cache == nullptr || options.offsets.empty(), "expected a cache or offsets, but got both");
  check(options.cache == nullptr || !options.cache->is_in_mid_step(),
        "expected a cache between two steps, but some layers have added this step's tokens; read "
        "cache.lengths() before the first layer, and pass them as offsets");
  std::vector<std::int64_t> offsets = options.cache != nullptr ? options.cache->lengths() : options.offsets;
  if (offsets.empty()) offsets.resize(count);
  check(std::ssize(offsets) == count, "expected the {} {} sequences, but got {}",
        options.cache != nullptr ? "cache's" : "offsets'", offsets.size(), count);
  for (const std::int64_t offset : offsets) {
    check(offset >= 0 && offset <= std::int64_t{1} << 52, "expected offsets between 0 and 2^52, but got {}",
          offset);
  }
  return offsets;
}

// Where each token stands in its sequence.
std::vector<std::int64_t> positions_of(const SequenceLayout& layout, const PositionsCallOptions& options) {
  const std::vector<std::int64_t> offsets = checked_offsets(options, layout.size());
  std::vector<std::int64_t> positions;
  positions.reserve(layout.tokens());
  for (std::int64_t b = 0; b < layout.size(); ++b) {
    for (std::int64_t step = 0; step < layout.lengths()[b]; ++step) positions.push_back(offsets[b] + step);
  }
  return positions;
}

// [N, width]: the sine and the cosine of each of a token's angles.
Tensor sines_and_cosines(std::vector<std::int64_t> positions, std::int64_t width, double base,
                         const Tensor& like) {
  // Sequences share most positions, so each is worked out once. Far ones need float64 angles.
  std::vector<std::int64_t> distinct = positions;
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  for (std::int64_t& place : positions) place = std::ranges::lower_bound(distinct, place) - distinct.begin();

  const Tensor evens = arange(0, width, 2, {.dtype = DType::float64, .device = like.device()});
  const Tensor angles = unsqueeze(indices_on(like.device(), distinct), 1) / pow(base, evens / width);
  const Tensor table = narrow(flatten(stack({sin(angles), cos(angles)}, 2), 1), 1, 0, width);
  return embedding(indices_on(like.device(), positions), to(table, like.dtype()));
}

void check_input(const Tensor& x, std::int64_t width) {
  check_floating(x, "the input");
  check(x.size(-1) == width, "expected input of width {}, but got shape {}", width, x.shape());
}

}  // namespace

SinusoidalPositions::SinusoidalPositions(StrictInt embed_dim, const WavePositionsOptions& options)
    : embed_dim_(embed_dim), options_(options) {
  const Op op("SinusoidalPositions");
  check(embed_dim > 0, "expected a positive embed_dim, but got {}", embed_dim);
  check_base(options.base);
}

Tensor SinusoidalPositions::run(SequenceOperand x, const PositionsCallOptions& options) const {
  const Op op("SinusoidalPositions");
  const Arrangement tokens(x, "input", options_.batch_first, options.key_padding_mask);
  check_input(x.data(), embed_dim_);
  return x.data() + tokens.unpack(sines_and_cosines(positions_of(tokens.layout(), options), embed_dim_,
                                                    options_.base, x.data()));
}

Tensor SinusoidalPositions::operator()(const Tensor& x, const PositionsCallOptions& options) const {
  return run(x, options);
}

PackedSequence SinusoidalPositions::operator()(const PackedSequence& x,
                                               const PositionsCallOptions& options) const {
  return x.with_data(run(x, options));
}

LearnedPositions::LearnedPositions(StrictInt max_length, StrictInt embed_dim,
                                   const LearnedPositionsOptions& options)
    : options_(options) {
  const Op op("LearnedPositions");
  check(max_length > 0 && embed_dim > 0, "expected a positive max_length and embed_dim, but got {} and {}",
        max_length, embed_dim);
  weight = zero_parameter({max_length, embed_dim});
  if (!SkipInit::is_active()) init::normal_(weight);
  remember_shapes(*this);
}

Tensor LearnedPositions::run(SequenceOperand x, const PositionsCallOptions& options) const {
  const LayerOp op("LearnedPositions", *this);
  check_like(weight, x.data(), "weight");
  const Arrangement tokens(x, "input", options_.batch_first, options.key_padding_mask);
  check_input(x.data(), weight.size(-1));
  const std::vector<std::int64_t> positions = positions_of(tokens.layout(), options);
  const std::int64_t length = positions.empty() ? 0 : std::ranges::max(positions) + 1;
  check(length <= weight.size(0), "expected sequences of at most max_length {} tokens, but got one of {}",
        weight.size(0), length);
  return x.data() + tokens.unpack(embedding(indices_on(weight.device(), positions), weight));
}

Tensor LearnedPositions::operator()(const Tensor& x, const PositionsCallOptions& options) const {
  return run(x, options);
}

PackedSequence LearnedPositions::operator()(const PackedSequence& x,
                                            const PositionsCallOptions& options) const {
  return x.with_data(run(x, options));
}

RotaryPositions::RotaryPositions(StrictInt head_dim, const WavePositionsOptions& options)
    : head_dim_(head_dim), options_(options) {
  const Op op("RotaryPositions");
  check_rotary(head_dim, options.base);
}

Tensor RotaryPositions::run(SequenceOperand x, const PositionsCallOptions& options) const {
  const Op op("RotaryPositions");
  if (x.layout() != nullptr && x.data().dim() == 3) {
    check_input(x.data(), head_dim_);
    return reshape(run(PackedSequence(flatten(x.data(), 1), *x.layout()), options), x.data().shape());
  }
  const Arrangement tokens(x, "input", options_.batch_first, options.key_padding_mask);
  const std::int64_t width = x.data().size(-1);
  check(width % head_dim_ == 0, "expected input whose width is a multiple of {}, but got shape {}", head_dim_,
        x.data().shape());
  const PackedSequence heads = tokens.pack(unflatten(x.data(), -1, {width / head_dim_, head_dim_}));
  const RotaryOptions at{.base = options_.base, .offsets = checked_offsets(options, heads.size())};
  return tokens.unpack(flatten(rotary_positions(heads, at).data(), 1));
}

Tensor RotaryPositions::operator()(const Tensor& x, const PositionsCallOptions& options) const {
  return run(x, options);
}

PackedSequence RotaryPositions::operator()(const PackedSequence& x,
                                           const PositionsCallOptions& options) const {
  return x.with_data(run(x, options));
}

}  // namespace weft::nn

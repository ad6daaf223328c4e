// Context.attention: arrays [..., heads, tokens, width] that broadcast as PyTorch's do, as strides for the plan.
#include "tftune/attention.hpp"

#include <algorithm>

#include "operand.hpp"
#include "tftune/matmul.hpp"

namespace tftune::python {
namespace {

/// Axes are counted from the end. The batch's come after these.
constexpr size_t width_axis = 0, token_axis = 1, head_axis = 2, first_batch_axis = 3;

/// The plan takes causality as a mask. One for this many queries serves each such block of them, so that its memory
/// does not grow with the square of a prompt.
constexpr int64_t causal_block = 512;

int64_t extent_at(const Extents& shape, size_t axis) { return axis < shape.size() ? shape.rbegin()[axis] : 1; }

/// An array of rows, with the name of their type.
class Rows {
 public:
  Rows(const char* name, const Operand& array, std::string type) : array(array), type(std::move(type)) {
    const auto& [shape, strides] = array.layout();
    int64_t dense = 1;
    for (size_t axis = 0; axis < shape.size(); dense *= extent(axis++))
      strides_.push_back(
          extent(axis) == 1 ? 0 : array.element_bytes() * (strides.empty() ? dense : strides.rbegin()[axis]));
    const bool gaps = extent(width_axis) > 1 && stride(width_axis) != array.element_bytes();
    if (gaps || std::ranges::any_of(strides_, [](int64_t bytes) { return bytes < 0; })) {
      refuse(
          "attention: {} is used in place, so it needs a contiguous last axis and no negative stride; got the strides "
          "{}",
          name, array.array().attr("strides"));
    }
  }

  int64_t extent(size_t axis) const { return extent_at(array.shape(), axis); }

  /// In bytes, and 0 along an axis that is broadcast.
  int64_t stride(size_t axis) const { return axis < strides_.size() ? strides_[axis] : 0; }

  AttentionStrides strides(size_t sequence_axis) const {
    return {stride(token_axis), stride(head_axis), stride(sequence_axis)};
  }

  /// The numbers in a row. A quantised one comes as its bytes.
  int64_t width() const {
    if (array.element_bytes() > 1) return extent(width_axis);
    const int64_t block = weights_bytes(type, 32);
    if (extent(width_axis) % block != 0)
      refuse("attention: a row of {} is made of blocks of {} bytes; got {}", type, block, extent(width_axis));
    return extent(width_axis) / block * 32;
  }

  /// The memory from one token on, in the part with this index when `parts` are counted through.
  std::span<std::byte> from(const Extents& parts, int64_t index, int64_t token = 0) const {
    int64_t offset = token * stride(token_axis);
    for (size_t axis = 0; axis < parts.size(); index /= parts[axis++]) offset += index % parts[axis] * stride(axis);
    return array.bytes().empty() ? array.bytes() : array.bytes().subspan(offset);
  }

  const Operand array;
  const std::string type;

 private:
  Extents strides_;
};

Extents attention_shape(const Rows& q, const Rows& k, const Rows& v, const Rows& mask) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    refuse("attention: {}; got q {}, k {} and v {}", rule, as_tuple(q.array.shape()), as_tuple(k.array.shape()),
           as_tuple(v.array.shape()));
  };
  const auto [least_rank, rank] = std::minmax({q.array.shape().size(), k.array.shape().size(), v.array.shape().size()});
  require(least_rank >= 2, "q, k and v must be [..., heads, tokens, width], or [tokens, width]");
  require(q.width() == k.width(), "q and k must have the same width");
  require(k.extent(token_axis) == v.extent(token_axis), "k and v must have the same number of tokens");
  const auto [fewer, kv_heads] = std::minmax({k.extent(head_axis), v.extent(head_axis)});
  require(fewer > 0 && (fewer == 1 || fewer == kv_heads) && q.extent(head_axis) % kv_heads == 0,
          "k and v must have the same number of heads, which divides that of q");
  Extents shape(rank, 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    int64_t& extent = shape.rbegin()[axis] = axis == width_axis ? v.width() : q.extent(axis);
    for (const Rows* cache : {&k, &v}) {
      if (axis < first_batch_axis || cache->extent(axis) == 1) continue;
      require(extent == 1 || extent == cache->extent(axis), "the axes before the heads must broadcast");
      extent = cache->extent(axis);
    }
  }
  Extents logits = shape;
  logits.back() = k.extent(token_axis);
  for (size_t axis = 0; axis < mask.array.shape().size(); ++axis) {
    if (axis >= rank ||
        (mask.extent(axis) != extent_at(logits, axis) && (axis == width_axis || mask.extent(axis) != 1)))
      refuse("attention: mask must broadcast to {}; got {}", as_tuple(logits), as_tuple(mask.array.shape()));
  }
  return shape;
}

/// In f16. The last query sees all keys, and each other sees one less than the next.
std::vector<uint16_t> causal_mask(int64_t queries, int64_t keys) {
  constexpr uint16_t minus_infinity = 0xFC00;
  std::vector<uint16_t> mask(queries * keys);
  for (int64_t query = 0; query < queries; ++query)
    std::fill_n(mask.rend() - (query + 1) * keys, std::min(keys, queries - 1 - query), minus_infinity);
  return mask;
}

/// `types` are those of q, k, v and the mask. There is no mask if it is `causal`. Slopes and sinks are dense.
nb::object run_attention(const Context& context, nb::handle q_array, nb::handle k_array, nb::handle v_array,
                         const OptionalArray& mask_array, const std::vector<std::string>& types, bool causal,
                         std::optional<float> scale, float soft_cap, const OptionalArray& slopes_array,
                         const OptionalArray& sinks_array, const OptionalArray& out_array, const Config& config) {
  const Rows q("q", Operand(q_array), types.at(0)), k("k", Operand(k_array), types.at(1));
  const Rows v("v", Operand(v_array), types.at(2)), mask("mask", Operand(mask_array), types.at(3));
  const Operand slopes(slopes_array), sinks(sinks_array);
  const Extents shape = attention_shape(q, k, v, mask);
  const Rows y("out", Operand(out_array).or_new(shape, q.array), q.type);
  if (y.array.shape() != shape)
    refuse("attention: out must have the shape {}; got {}", as_tuple(shape), as_tuple(y.array.shape()));
  for (const auto& [name, values] : {std::pair{"slopes", &slopes}, {"sinks", &sinks}}) {
    if (values->given() && values->shape() != Extents{q.extent(head_axis)})
      refuse("attention: {} must have the shape ({},); got {}", name, q.extent(head_axis), as_tuple(values->shape()));
  }
  if (product_of(shape) == 0) return y.array.array();

  // The batch's longest axis gives a call its sequences. The others need not have one stride, and get a call each.
  Extents parts(shape.rbegin(), shape.rend());
  parts.resize(std::max(shape.size(), first_batch_axis + 1), 1);
  std::fill_n(parts.begin(), first_batch_axis, 1);
  const size_t sequence_axis = std::max_element(parts.begin() + first_batch_axis, parts.end()) - parts.begin();
  const int64_t queries = q.extent(token_axis), keys = k.extent(token_axis);
  const bool triangle = causal && queries > 1;
  const int64_t block = triangle ? std::min(queries, causal_block) : queries;
  AttentionDescription description{.heads = q.extent(head_axis),
                                   .kv_heads = std::max(k.extent(head_axis), v.extent(head_axis)),
                                   .head = q.width(),
                                   .value_head = v.width(),
                                   .sequences = std::exchange(parts[sequence_axis], 1),
                                   .cache = k.type,
                                   .value_cache = v.type,
                                   .dtype = q.type,
                                   .mask = triangle ? "f16" : mask.type,
                                   .mask_per_head = mask.stride(head_axis) != 0};
  without_gil([&] {
    const std::vector<uint16_t> hidden = causal_mask(triangle ? block : 0, keys);
    for (int64_t first = 0; first < queries; first += block) {
      description.queries = std::min(block, queries - first);
      description.keys = std::max<int64_t>(keys - (queries - first - description.queries), 0);
      const AttentionPlan plan = AttentionPlan::cached(context, description, {.config = config});
      for (int64_t part = 0; part < product_of(parts); ++part) {
        AttentionArrays arrays{.q = q.from(parts, part, first),
                               .k = k.from(parts, part),
                               .v = v.from(parts, part),
                               .y = y.from(parts, part, first),
                               .keys = description.keys,
                               .mask = mask.from(parts, part),
                               .q_strides = q.strides(sequence_axis),
                               .k_strides = k.strides(sequence_axis),
                               .v_strides = v.strides(sequence_axis),
                               .y_strides = y.strides(sequence_axis),
                               .mask_strides = mask.strides(sequence_axis),
                               .scale = scale,
                               .soft_cap = soft_cap,
                               .slopes = slopes.as<float>(),
                               .sinks = sinks.as<float>()};
        if (triangle) {
          arrays.mask = std::span(hidden).last((description.queries - 1) * keys + description.keys);
          arrays.mask_strides->token = keys * sizeof(uint16_t);
        }
        plan.run(arrays);
      }
    }
  });
  return y.array.array();
}

}  // namespace

void bind_attention(nb::module_& module) {
  module.def("attention", run_attention);
  module.def("cache_types", cache_types);
}

}  // namespace tftune::python

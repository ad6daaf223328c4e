#include "ops/attention/call.hpp"

#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "base/memory.hpp"

namespace tftune {
namespace {

CacheType float_type(const std::string& name, const char* what) {
  static const std::vector<std::string> names(cache_types().begin(), cache_types().begin() + 3);
  return static_cast<CacheType>(index_among(names, lower_case(name), what));
}

/// How many rows an operand has along each axis, and the bytes of one.
struct RowCounts {
  int64_t sequences, tokens, heads, bytes;

  AttentionStrides dense() const { return {heads * bytes, bytes, tokens * heads * bytes}; }
  std::array<std::pair<int64_t, int64_t>, 3> axes(const AttentionStrides& strides) const {
    return {{{strides.token, tokens}, {strides.head, heads}, {strides.sequence, sequences}}};
  }
};

template <class Byte>
void attach(const char* name, AttentionOperand<Byte>& operand, std::span<Byte> bytes, const RowCounts& rows,
            const AttentionStrides& strides) {
  operand.data = bytes.data();
  operand.strides = strides;
  __int128_t needed = rows.bytes;
  for (const auto& [stride, count] : rows.axes(strides)) {
    if (stride < 0) reject("attention: the strides of {} must not be negative; got {}", name, stride);
    needed += __int128_t{stride} * (count - 1);
  }
  if (rows.tokens > 0 && rows.bytes > 0 && needed > std::ssize(bytes))
    reject("attention: {} needs {} bytes; got {}", name, needed, bytes.size());
}

void require_own_places(const RowCounts& rows, const AttentionStrides& strides) {
  auto axes = rows.axes(strides);
  std::ranges::sort(axes);
  int64_t span = rows.bytes;
  for (const auto& [stride, count] : axes) {
    if (count > 1 && stride < span) reject("attention: with these strides, rows of y overlap");
    span += stride * (count - 1);
  }
}

const float* for_each_head(const char* name, std::span<const float> numbers, int64_t heads) {
  if (!numbers.empty() && std::ssize(numbers) != heads)
    reject("attention: {} must have one number for each of {} heads; got {}", name, heads, numbers.size());
  return numbers.empty() ? nullptr : numbers.data();
}

/// Returns the tokens of the cache.
int64_t attach_rows(AttentionCall& call, int64_t sequences, const AttentionArrays& arrays) {
  if (arrays.rows.empty()) return call.keys;
  if (std::ssize(arrays.rows) != sequences * call.keys)
    reject("attention: rows must have {} x {} entries; got {}", sequences, call.keys, arrays.rows.size());
  int32_t last = -1;
  for (const int32_t row : arrays.rows) last = std::max(last, row);
  if (last >= arrays.cache_rows || arrays.cache_rows > INT32_MAX)
    reject("attention: rows must be below cache_rows, and that below 2^31; got {} and {}", last, arrays.cache_rows);
  call.rows = arrays.rows.data();
  return arrays.cache_rows;
}

void attach_mask(AttentionCall& call, const AttentionDescription& description, const AttentionArrays& arrays) {
  if (description.mask.empty()) {
    if (!arrays.mask.bytes.empty()) reject("attention: got a mask, but the description names no type for it");
    if (!arrays.slopes.empty()) reject("attention: slopes multiply the mask, and there is none");
    return;
  }
  const RowCounts rows{description.sequences, call.queries, call.map.heads, row_bytes(call.mask.type, call.keys)};
  checked_elements(std::array{rows.sequences, rows.tokens, rows.heads, call.keys}, "attention: the mask");
  const AttentionStrides dense{rows.bytes, rows.tokens * rows.bytes, rows.heads * rows.tokens * rows.bytes};
  attach("the mask", call.mask, arrays.mask.bytes, rows, arrays.mask_strides.value_or(dense));
  if (call.map.heads == 1) call.mask.strides.head = 0;
  call.slopes = for_each_head("slopes", arrays.slopes, call.heads);
  for (const float slope : arrays.slopes) {
    if (!(slope > 0 && std::isfinite(slope))) reject("attention: slopes must be positive and finite; got {}", slope);
  }
}

}  // namespace

Problem attention_problem(const AttentionDescription& description) {
  const auto& [queries, keys, heads, kv_heads, head, value_head, sequences, cache, value_cache, dtype, mask, per_head] =
      description;
  if (value_head == 1) reject("attention: value_head must be a multiple of 8; got 1");
  return {.shape = {{"queries", {queries}},
                    {"keys", {keys}},
                    {"heads", {heads}},
                    {"kv_heads", {kv_heads != 0 ? kv_heads : heads}},
                    {"head", {head}},
                    {"value_head", {value_head != 0 ? value_head : head}},
                    {"sequences", {sequences}}},
          .attributes = {{"cache", lower_case(cache)},
                         {"value_cache", value_cache.empty() ? "same" : lower_case(value_cache)}}};
}

AttentionCall attention_outline(const AttentionDescription& description, const Choice& choice) {
  const AttentionDescription sizes = attention_description(choice.problem);
  AttentionCall call{};
  call.q.type = call.y.type = float_type(description.dtype, "attention: dtype");
  call.k.type = cache_type(sizes.cache);
  call.v.type = cache_type(sizes.value_cache);
  if (!description.mask.empty()) call.mask.type = float_type(description.mask, "attention: the type of the mask");
  call.queries = sizes.queries;
  call.heads = sizes.heads;
  call.group = sizes.heads / sizes.kv_heads;
  call.head = sizes.head;
  call.value_head = sizes.value_head;
  call.tile = int_knob(choice.config, "tile");
  if (method_of(choice.config)->method == AttentionMethod::amx)
    call.tile = std::min(call.tile, float_lanes(Isa::avx512) * most_tile_vectors(AttentionMethod::amx));
  call.key_block = int_knob(choice.config, "key_block");
  call.map.heads = description.mask_per_head && !description.mask.empty() ? sizes.heads : 1;
  return call;
}

AttentionCall checked_call(AttentionCall call, const AttentionDescription& description, const AttentionArrays& arrays) {
  call.keys = arrays.keys;
  if (call.keys < 0 || call.keys > INT32_MAX) reject("attention: keys must be from 0 to 2^31 - 1; got {}", call.keys);
  if (call.keys == 0 && !arrays.k.bytes.empty() && !arrays.k_strides && arrays.cache_rows == 0)
    reject("attention: k has {} bytes, but keys is 0", arrays.k.bytes.size());
  const int64_t sequences = description.sequences, tokens = attach_rows(call, sequences, arrays);
  checked_elements(std::array{sequences, tokens, call.heads / call.group, max_head_width}, "attention: the cache");

  const RowCounts q{sequences, call.queries, call.heads, row_bytes(call.q.type, call.head)};
  const RowCounts y{sequences, call.queries, call.heads, row_bytes(call.y.type, call.value_head)};
  attach("q", call.q, arrays.q.bytes, q, arrays.q_strides.value_or(q.dense()));
  attach("y", call.y, arrays.y.bytes, y, arrays.y_strides.value_or(y.dense()));
  require_own_places(y, call.y.strides);
  const auto attach_cache = [&](const char* name, auto& operand, const HostInput& input, int64_t width,
                                const std::optional<AttentionStrides>& strides) {
    const RowCounts rows{sequences, tokens, call.heads / call.group, row_bytes(operand.type, width)};
    AttentionStrides dense = rows.dense();
    if (call.rows != nullptr) dense.sequence = 0;
    // An empty cache may have a null address, to which nothing may be added.
    attach(name, operand, input.bytes, rows, tokens == 0 ? AttentionStrides{} : strides.value_or(dense));
  };
  attach_cache("k", call.k, arrays.k, call.head, arrays.k_strides);
  attach_cache("v", call.v, arrays.v, call.value_head, arrays.v_strides);
  attach_mask(call, description, arrays);
  for (const HostInput& input : {arrays.q, arrays.k, arrays.v, arrays.mask}) {
    if (overlap(input.bytes, arrays.y.bytes)) reject("attention: y overlaps an input");
  }
  call.sinks = for_each_head("sinks", arrays.sinks, call.heads);

  const double scale = arrays.scale.value_or(1 / std::sqrt(call.head)), cap = arrays.soft_cap;
  if (!std::isfinite(scale)) reject("attention: the scale must be finite; got {}", scale);
  if (!(cap >= 0 && std::isfinite(cap))) reject("attention: soft_cap must be finite, and not negative; got {}", cap);
  call.scale = static_cast<float>(cap != 0 ? scale / cap : scale * std::numbers::log2e);
  call.soft_cap = static_cast<float>(cap * std::numbers::log2e);
  return call;
}

}  // namespace tftune

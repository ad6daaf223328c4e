// FLASH_ATTN_EXT as an attention plan, on the host's cache where it lies.
#include "tftune/attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>

#include "bindings/ggml/table.hpp"

namespace tftune::ggml {
namespace {

/// The axes of Q, K and V are the width, the tokens, the heads and the sequences. The mask has the keys as its width.
struct AttentionNode {
  explicit AttentionNode(const Tensor& node) : y(node) {}

  float parameter(int index) const { return std::bit_cast<float>(y.parameters[index]); }

  const Tensor& y;
  const Tensor &q = *y.sources[0], &k = *y.sources[1], &v = *y.sources[2];
  const Tensor *mask = y.sources[3], *sinks = y.sources[4], *rows = y.sources[5];
  int64_t queries = q.extents[1], heads = q.extents[2], sequences = q.extents[3], kv_heads = k.extents[2];
  int64_t keys = rows != nullptr ? rows->extents[0] : k.extents[1];
  bool mask_per_head = mask != nullptr && mask->extents[2] > 1;
  float scale = parameter(0), max_bias = parameter(1), soft_cap = parameter(2);
};

bool is_understood(const Host& host, const AttentionNode& node) {
  // Parameter 3 is the precision of the sums: the default, f32 or bf16, all of which fp32 meets. Parameter 4 is a
  // bound on the keys that the mask shows to a query, which changes no result.
  const int32_t precision = node.y.parameters[3];
  constexpr float most_bias = 64;  // The least slope is 2^-max_bias, and must not round to 0.
  return (precision == 0 || precision == 10 || precision == 15) &&
         has_at_most(node.y, host.lists_cache_rows ? 6 : 5, host.bounds_seen_keys ? 5 : 4) &&
         std::isfinite(node.scale) && std::isfinite(node.soft_cap) && node.soft_cap >= 0 && node.max_bias <= most_bias;
}

bool has_attention_kernel(const Host& host, const AttentionNode& node) {
  const auto is_cache = [&](const Tensor& cache) {
    return std::ranges::count(cache_types(), std::string_view(host.type_name(cache.type))) > 0 &&
           cache.extents[0] % 8 == 0 && cache.extents[0] <= max_head_width;
  };
  return is_cache(node.k) && is_cache(node.v) && node.q.type == f32_type &&
         (node.mask == nullptr || node.mask->type == f16_type) &&
         (node.sinks == nullptr || node.sinks->type == f32_type) &&
         (node.rows == nullptr || node.rows->type == i32_type);
}

/// ggml also repeats a mask of a few heads or sequences in a cycle, and lets K and V have different numbers of heads.
bool has_attention_layout(const Host& host, const AttentionNode& node) {
  const auto has_rows = [&](const Tensor& tensor) {
    return tensor.strides[0] == static_cast<int64_t>(host.block_bytes(tensor.type)) &&
           std::ranges::min(tensor.extents) > 0 && std::ranges::min(tensor.strides) >= 0 &&
           (tensor.extents[3] == 1 || tensor.extents[3] == node.sequences);
  };
  const auto is_absent_or_dense = [&](const Tensor* list, const std::array<int64_t, 4>& extents) {
    return list == nullptr || (std::ranges::equal(list->extents, extents) && host.is_contiguous(list));
  };
  const Tensor* const mask = node.mask;
  return has_rows(node.q) && has_rows(node.k) && has_rows(node.v) && node.keys > 0 &&
         node.v.extents[1] == node.k.extents[1] && node.v.extents[2] == node.kv_heads &&
         node.heads % node.kv_heads == 0 && is_absent_or_dense(node.sinks, {node.heads, 1, 1, 1}) &&
         is_absent_or_dense(node.rows, {node.keys, node.sequences, 1, 1}) &&
         (mask == nullptr || (has_rows(*mask) && mask->extents[0] >= node.keys && mask->extents[1] >= node.queries &&
                              (!node.mask_per_head || mask->extents[2] == node.heads)));
}

/// The kernel for few rows needs widths that 16 divides, and so few rows do not repay converting the cache for tiles.
bool is_faster_in_ggml(const AttentionNode& node) {
  return (node.k.extents[0] % 16 != 0 || node.v.extents[0] % 16 != 0) && node.queries * node.heads / node.kv_heads < 16;
}

/// True only once. All threads ask at every node, so they must not write to the flag after that.
bool is_first_time(std::atomic<bool>& seen) { return !seen && !seen.exchange(true); }

bool serves_attention(const Host& host, const Tensor& op) {
  const AttentionNode node(op);
  const auto leave = [&](std::atomic<bool>& said, const char* reason) {
    if (is_first_time(said)) {
      say(fmt::format("left attention with keys of {} {} and values of {} {} to ggml: {}", node.k.extents[0],
                      host.type_name(node.k.type), node.v.extents[0], host.type_name(node.v.type), reason));
    }
    return false;
  };
  static std::array<std::atomic<bool>, 4> said;
  if (!is_understood(host, node)) return leave(said[0], "it has an input or a setting that tftune does not know");
  if (!has_attention_kernel(host, node)) return leave(said[1], "tftune has no kernel");
  if (!has_attention_layout(host, node)) return leave(said[2], "tftune does not read this layout");
  if (is_faster_in_ggml(node)) return leave(said[3], "ggml is faster for few queries");
  return true;
}

const AttentionPlan& attention_plan(const Host& host, const Context& context, const AttentionNode& node, int threads) {
  const int64_t rung = AttentionPlan::rung_of(node.keys), head = node.k.extents[0], value_head = node.v.extents[0];
  const bool masked = node.mask != nullptr;
  const std::array<int64_t, 12> key{node.queries, rung,       node.heads,         node.kv_heads,
                                    head,         value_head, node.sequences,     node.k.type,
                                    node.v.type,  masked,     node.mask_per_head, threads};
  return plan_of_thread(key, [&] {
    const AttentionDescription description{.queries = node.queries,
                                           .keys = rung,
                                           .heads = node.heads,
                                           .kv_heads = node.kv_heads,
                                           .head = head,
                                           .value_head = value_head,
                                           .sequences = node.sequences,
                                           .cache = host.type_name(node.k.type),
                                           .value_cache = host.type_name(node.v.type),
                                           .mask = masked ? "f16" : "",
                                           .mask_per_head = node.mask_per_head};
    return AttentionPlan::cached(context, description, {.threads = threads});
  });
}

/// ALiBi's slopes fall from head to head, to 2^-max_bias at the last power of two. Further heads lie in between.
std::span<const float> slopes_of(const AttentionNode& node) {
  if (node.max_bias <= 0 || node.mask == nullptr) return {};
  thread_local std::vector<float> slopes;
  slopes.resize(node.heads);
  const auto first_heads = static_cast<int64_t>(std::bit_floor(slopes.size()));
  for (int64_t head = 0; head < node.heads; ++head) {
    const float steps = head < first_heads ? head + 1.0F : head - first_heads + 0.5F;
    slopes[head] = std::exp2(-node.max_bias * steps / first_heads);
  }
  return slopes;
}

/// An axis of one element serves all heads or sequences.
std::optional<AttentionStrides> attention_strides(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  const auto along = [&](int axis) { return tensor->extents[axis] > 1 ? tensor->strides[axis] : 0; };
  return AttentionStrides{.token = along(1), .head = along(2), .sequence = along(3)};
}

int64_t attention_scratch_bytes(const Host& host, const Context& context, const Tensor& op, int threads) {
  const AttentionNode node(op);
  return attention_plan(host, context, node, threads).scratch_bytes(node.keys);
}

/// ggml has a barrier after each node, so the inputs are ready and the scratch is free.
void run_attention(const Host& host, const Context& context, const Tensor& op, const LentThread& thread) {
  static std::atomic<bool> said;
  if (thread.index == 0 && is_first_time(said)) say("serving attention");
  const AttentionNode node(op);
  const auto for_threads = [&](int threads) -> auto& { return attention_plan(host, context, node, threads); };
  const AttentionArrays arrays{.q = values_in<std::byte>(host, &node.q),
                               .k = values_in<std::byte>(host, &node.k),
                               .v = values_in<std::byte>(host, &node.v),
                               .y = std::span(op.data, host.bytes(&op)),
                               .keys = node.keys,
                               .mask = values_in<std::byte>(host, node.mask),
                               .q_strides = attention_strides(&node.q),
                               .k_strides = attention_strides(&node.k),
                               .v_strides = attention_strides(&node.v),
                               .mask_strides = attention_strides(node.mask),
                               .scale = node.scale,
                               .soft_cap = node.soft_cap,
                               .slopes = slopes_of(node),
                               .sinks = values_in<float>(host, node.sinks),
                               .rows = values_in<int32_t>(host, node.rows),
                               .cache_rows = node.rows != nullptr ? node.k.extents[1] : 0};
  plan_that_fits(thread, for_threads, node.keys).run(arrays, thread);
}

}  // namespace

extern const OpRow flash_attn_ext_row{"FLASH_ATTN_EXT", false, serves_attention, attention_scratch_bytes,
                                      run_attention};

}  // namespace tftune::ggml

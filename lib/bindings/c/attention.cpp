// tftune.h: attention.
#include "boundary.hpp"

namespace tftune::c {
namespace {

std::optional<AttentionStrides> strides_of(const tftune_attention_strides* strides) {
  if (strides == nullptr) return std::nullopt;
  return AttentionStrides{strides->token, strides->head, strides->sequence};
}

const AttentionPlan& attention_plan(const tftune_plan* plan) {
  return plan_of<AttentionPlan>(plan, "tftune_attention_create");
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

tftune_status tftune_attention_create(const tftune_context* context, const tftune_attention* attention,
                                      const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const tftune_attention& given = required(attention, "attention");
    AttentionDescription description{given.queries,  given.keys, given.heads,
                                     given.kv_heads, given.head, given.value_head};
    if (given.sequences != 0) description.sequences = given.sequences;
    if (given.cache != nullptr) description.cache = given.cache;
    if (given.value_cache != nullptr) description.value_cache = given.value_cache;
    if (given.dtype != nullptr) description.dtype = given.dtype;
    if (given.mask != nullptr) description.mask = given.mask;
    description.mask_per_head = given.mask_per_head;
    return AttentionPlan(context_of(context), description, options_of(options));
  });
}

tftune_status tftune_attention_scratch_bytes(const tftune_plan* plan, int64_t keys, int64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = attention_plan(plan).scratch_bytes(keys); });
}

tftune_status tftune_attention_run(const tftune_plan* plan, const tftune_attention_arrays* arrays,
                                   const tftune_lent_thread* thread) {
  return guarded([&] {
    const tftune_attention_arrays& given = required(arrays, "arrays");
    attention_plan(plan).run({.q = span_of(given.q),
                              .k = span_of(given.k),
                              .v = span_of(given.v),
                              .y = span_of(given.y),
                              .keys = given.keys,
                              .mask = span_of(given.mask),
                              .q_strides = strides_of(given.q_strides),
                              .k_strides = strides_of(given.k_strides),
                              .v_strides = strides_of(given.v_strides),
                              .y_strides = strides_of(given.y_strides),
                              .mask_strides = strides_of(given.mask_strides),
                              .scale = given.scale != 0 ? std::optional(given.scale) : std::nullopt,
                              .soft_cap = given.soft_cap,
                              .slopes = span_of(given.slopes),
                              .sinks = span_of(given.sinks),
                              .rows = span_of(given.rows, given.row_count),
                              .cache_rows = given.cache_rows},
                             thread_of(thread));
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c

// Cuts attention into pieces, and runs them on a team.
#include <bit>

#include "base/float_mode.hpp"
#include "base/team.hpp"
#include "machine/amx.hpp"
#include "ops/attention/call.hpp"
#include "ops/list.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {

struct AttentionPlan::Impl {
  Impl(Isa isa, AttentionDescription given, Choice chosen)
      : description(std::move(given)),
        choice(std::move(chosen)),
        kernel(with_isa(isa,
                        [this]<Isa one>() { return direct ? direct_attention<one>() : tiled_attention<one>(method); })),
        steps(with_isa(isa, []<Isa one>() { return attention_steps<one>(); })) {}

  /// Sets the call's parts, and gives it the scratch that all threads share. Returns the threads' own.
  std::byte* lay_out(AttentionCall& call, ScratchCarver& memory) const {
    call.parts = std::clamp<int64_t>(call.granules(), 1, key_parts);
    const int64_t rows = description.sequences * call.queries, mask_rows = maps_mask ? rows * call.map.heads : 0;
    call.map.visible = memory.take<uint32_t>(mask_rows * call.granules());
    call.map.biased = memory.take<bool>(mask_rows);
    call.partials =
        memory.take<float>(call.parts > 1 ? rows * call.heads * call.parts * partial_floats(call.value_head) : 0);
    return memory.take<std::byte>(threads * thread_bytes);
  }

  /// The last queries of a head come first, since under a causal mask they take the longest.
  AttentionPiece piece(const AttentionCall& call, int64_t index) const {
    const auto take = [&index](int64_t count) { return std::exchange(index, index / count) % count; };
    const int64_t query = (query_blocks - 1 - take(query_blocks)) * query_block;
    const int64_t part = take(call.parts), head = take(head_blocks) * head_block;
    return {index,
            {head, std::min(head + head_block, kv_heads)},
            {query, std::min(query + query_block, call.queries)},
            even_part(call.granules(), call.parts, part),
            part};
  }

  const AttentionDescription description;
  const Choice choice;
  const CallCounter calls{choice.problem};
  const AttentionMethod method = method_of(choice.config)->method;
  const bool direct = method == AttentionMethod::direct;
  const bool maps_mask = !direct && !description.mask.empty();
  const AttentionKernel kernel;
  const AttentionSteps steps;
  const AttentionCall outline = attention_outline(description, choice);
  const int threads = static_cast<int>(int_knob(choice.config, "threads"));
  const int64_t key_parts = int_knob(choice.config, "key_parts");
  const int64_t kv_heads = outline.heads / outline.group;
  const int64_t head_block = direct ? std::min(int_knob(choice.config, "head_block"), kv_heads) : 1;
  const int64_t query_block = std::min(
      {int_knob(choice.config, "query_block"), outline.queries, divide_up(most_piece_rows, head_block* outline.group)});
  const int64_t head_blocks = divide_up(kv_heads, head_block), query_blocks = divide_up(outline.queries, query_block);
  const int64_t thread_bytes = round_up(kernel.scratch_bytes(outline, query_block, head_block), Team::alignment);
};

AttentionPlan::AttentionPlan(const Context& context, const AttentionDescription& description,
                             const PlanOptions& options) {
  Choice choice = profile_of(context).choose(attention_op(), attention_problem(description), options);
  if (method_of(choice.config)->method == AttentionMethod::amx) ask_for_amx(context, attention_op(), choice);
  impl_ = std::make_shared<Impl>(kernel_isa(context), description, std::move(choice));
}

int64_t AttentionPlan::rung_of(int64_t keys) {
  const auto bounded = static_cast<uint64_t>(std::clamp<int64_t>(keys, 256, int64_t{1} << 30));
  return static_cast<int64_t>(std::bit_ceil((2 * bounded + 2) / 3));
}

AttentionPlan AttentionPlan::cached(const Context& context, const AttentionDescription& description,
                                    const PlanOptions& options) {
  const auto& [queries, keys, heads, kv_heads, head, value_head, sequences, cache, value_cache, dtype, mask, per_head] =
      description;
  const int64_t rung = rung_of(keys);
  const PlanKey key("attention", queries, rung, heads, kv_heads, head, value_head, sequences, cache, value_cache, dtype,
                    mask, per_head, options);
  const auto make = [&] {
    AttentionDescription on_rung = description;
    on_rung.keys = rung;
    return AttentionPlan(context, on_rung, options);
  };
  return cached_plan(context, key, make, [](const AttentionPlan&) { return sizeof(Impl); });
}

int64_t AttentionPlan::scratch_bytes(int64_t keys) const {
  AttentionCall call = impl_->outline;
  call.keys = std::clamp<int64_t>(keys, 0, INT32_MAX);
  ScratchCarver counter(nullptr);
  impl_->lay_out(call, counter);
  return Team::scratch_bytes(impl_->threads, counter.bytes());
}

void AttentionPlan::run(const AttentionArrays& arrays, const LentThread& thread) const {
  const Impl& plan = *impl_;
  const FlushDenormals own_mode;  // The scale is rounded here.
  AttentionCall call = checked_call(plan.outline, plan.description, arrays);
  const Team team("attention", thread, scratch_bytes(call.keys));
  if (team.leads()) plan.calls.count();
  ScratchCarver memory(team.scratch());
  std::byte* const own_scratch = plan.lay_out(call, memory);
  const int64_t sequences = plan.description.sequences;

  if (plan.maps_mask && call.keys > 0) {
    constexpr int64_t line = cache_line_bytes / sizeof *call.map.visible;
    const int64_t lines = divide_up(call.queries, line);
    team.share(plan.threads, sequences * call.map.heads * lines, [&](Team::Member& member) {
      for (int64_t index = member.next(); index >= 0; index = member.next()) {
        const int64_t plane = index / lines, query = index % lines * line;
        plan.steps.map_mask(call, plane / call.map.heads, plane % call.map.heads,
                            {query, std::min(query + line, call.queries)});
      }
    });
    team.wait();
  }
  if (call.keys == 0) call.mask.data = nullptr;

  team.share(plan.threads, sequences * plan.head_blocks * call.parts * plan.query_blocks, [&](Team::Member& member) {
    const FlushDenormals mode;
    std::optional<AmxShape> shape;
    if (plan.method == AttentionMethod::amx) shape.emplace();
    for (int64_t index = member.next(); index >= 0; index = member.next())
      plan.kernel.run(call, plan.piece(call, index), own_scratch + member.index * plan.thread_bytes);
  });
  if (call.parts == 1) return;

  team.wait();
  const int64_t rows = sequences * call.queries, cuts = std::min(divide_up(plan.threads, rows), call.heads);
  team.share(plan.threads, rows * cuts, [&](Team::Member& member) {
    const FlushDenormals mode;
    for (int64_t index = member.next(); index >= 0; index = member.next()) {
      const int64_t row = index / cuts;
      plan.steps.join(call, row / call.queries, row % call.queries, even_part(call.heads, cuts, index % cuts));
    }
  });
}

const Choice& AttentionPlan::choice() const { return impl_->choice; }

}  // namespace tftune

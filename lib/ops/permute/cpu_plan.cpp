#include "ops/permute/problem.hpp"
#include "ops/permute/schedule.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

/// A run that starts within a cache line cannot stream its first and last lines, so only a long run gains.
constexpr int64_t least_unaligned_run_bytes = kibi;

PermuteKnobs permute_knobs_of(const Config& config) {
  const std::string& stores = text_knob(config, "stores");
  return {.block_bytes = int_knob(config, "block_bytes"),
          .run_bytes = int_knob(config, "run_bytes"),
          .stores = stores == "direct"   ? PermuteStores::direct
                    : stores == "staged" ? PermuteStores::staged
                                         : PermuteStores::streaming,
          .prefetch = int_knob(config, "prefetch") != 0,
          .threads = static_cast<int>(int_knob(config, "threads"))};
}

}  // namespace

struct PermutePlan::Impl {
  Impl(const Context& context, int bytes, const PlanOptions& options, PermuteShape checked)
      : shape(std::move(checked.source.shape)),
        walk(std::move(checked.walk)),
        element_bytes(bytes),
        choice(profile_of(context).choose(permute_op(), checked.problem, options)) {
    if (walk.elements() == 0) return;
    const PermuteKernels& kernels = *with_isa(kernel_isa(context), []<Isa isa>() { return &permute_kernels<isa>(); });
    PermuteKnobs knobs = permute_knobs_of(choice.config);
    schedules.emplace_back(walk, bytes, knobs, kernels);
    if (knobs.stores == PermuteStores::streaming && knobs.run_bytes < least_unaligned_run_bytes) {
      knobs.run_bytes = least_unaligned_run_bytes;
      schedules.emplace_back(walk, bytes, knobs, kernels);
    }
  }

  std::vector<int64_t> shape;
  Walk walk;
  int element_bytes;
  Choice choice;
  CallCounter calls{choice.problem};
  /// The first is for an output that starts on a cache line, the last for any other. An empty tensor has none.
  std::vector<PermuteSchedule> schedules;
};

PermutePlan::PermutePlan(const Context& context, const PermuteDescription& description, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(context, description.element_bytes, options, PermuteShape(description))) {}

PermutePlan PermutePlan::cached(const Context& context, const PermuteDescription& description,
                                const PlanOptions& options) {
  return cached_plan(
      context, PlanKey("permute", description.element_bytes, description.in, description.axes, options),
      [&] { return PermutePlan(context, description, options); },
      [](const PermutePlan& plan) {
        const Impl& impl = *plan.impl_;
        int64_t bytes = sizeof(Impl) + heap_bytes(impl.shape) + heap_bytes(impl.walk.axes) + heap_bytes(impl.schedules);
        for (const PermuteSchedule& schedule : impl.schedules) bytes += schedule.heap_bytes();
        return bytes;
      });
}

void PermutePlan::run(HostInput in, HostOutput out, const LentThread& thread) const {
  const Impl& plan = *impl_;
  check_operands("permute", plan.walk, plan.element_bytes,
                 std::array{OperandMemory{"out", reinterpret_cast<uintptr_t>(out.bytes.data()), std::ssize(out.bytes)},
                            OperandMemory{"in", reinterpret_cast<uintptr_t>(in.bytes.data()), std::ssize(in.bytes)}});
  const Team team("permute", thread, scratch_bytes());
  if (team.leads()) plan.calls.count();
  // check_operands allows `in` and `out` to be the same tensor only if no element moves.
  if (plan.schedules.empty() || in.bytes.data() == out.bytes.data()) return;
  const bool aligned = reinterpret_cast<uintptr_t>(out.bytes.data()) % cache_line_bytes == 0;
  (aligned ? plan.schedules.front() : plan.schedules.back()).run(team, in.bytes.data(), out.bytes.data());
}

int64_t PermutePlan::scratch_bytes() const {
  const auto& schedules = impl_->schedules;
  return schedules.empty() ? 0 : std::max(schedules.front().scratch_bytes(), schedules.back().scratch_bytes());
}

const std::vector<int64_t>& PermutePlan::shape() const { return impl_->shape; }
const Choice& PermutePlan::choice() const { return impl_->choice; }

}  // namespace tftune

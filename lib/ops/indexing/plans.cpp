// The public plans that wrap a WindowMover: they find its config and check the caller's memory.
#include "base/fail.hpp"
#include "base/memory.hpp"
#include "ops/indexing/mover.hpp"
#include "ops/indexing/problem.hpp"
#include "problem/walk.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {

/// One tensor of a call, as its plan expects it.
class IndexingOperand {
 public:
  IndexingOperand(const char* name, const TensorLayout& layout, DType dtype)
      : name_(name), bytes_(span_bytes(layout, dtype)), alignment_(size_of(dtype)) {}

  /// The part of the caller's memory that the tensor spans.
  std::span<const std::byte> within(const Choice& choice, std::span<const std::byte> memory) const {
    if (std::ssize(memory) < bytes_) {
      reject("{}: {} must have at least {} bytes; got {}", choice.problem.op, name_, bytes_, memory.size());
    }
    if (bytes_ > 0 && (reinterpret_cast<uintptr_t>(memory.data()) & (alignment_ - 1)) != 0) {
      reject("{}: {} must be aligned to {} bytes", choice.problem.op, name_, alignment_);
    }
    return memory.first(bytes_);
  }

  /// As within(), for an input that must lie apart from the output.
  const std::byte* apart(const Choice& choice, HostInput input, std::span<const std::byte> out) const {
    if (overlap(within(choice, input.bytes), out)) reject("{}: out must not overlap {}", choice.problem.op, name_);
    return input.bytes.data();
  }

 private:
  const char* name_;
  int64_t bytes_;
  uintptr_t alignment_;
};

/// Which op a plan is for. Only gather and scatter have a distribution.
struct IndexingKind {
  const Op& op;
  std::optional<IndexDistribution> distribution{};
};

/// A mover, with the config that the profile has for it.
struct ChosenMover {
  ChosenMover(const Context& context, const IndexingKind& kind, const Windows& windows, const PlanOptions& options)
      : ChosenMover(context, kind, windows, Nest(windows), options) {}

  ChosenMover(const Context& context, const IndexingKind& kind, const Windows& windows, Nest nest,
              const PlanOptions& options)
      : choice(profile_of(context).choose(
            kind.op,
            kind.distribution ? lookup_problem(windows, nest, *kind.distribution) : slice_problem(windows, nest),
            options)),
        mover(std::move(nest), windows, kernel_isa(context), choice.config) {}

  Choice choice;
  WindowMover mover;
};

/// A gather or a dynamic slice.
struct ReadingPlan : ChosenMover {
  ReadingPlan(const Context& context, const IndexingKind& kind, const Windows& windows, const PlanOptions& options)
      : ChosenMover(context, kind, windows, options),
        operand("operand", windows.table, windows.dtype),
        indices(kind.distribution ? "indices" : "starts", windows.indices, windows.index_dtype),
        out("out", windows.slices, windows.dtype),
        shape(windows.slices.shape) {}

  void run(HostInput from, HostInput at, HostOutput to, const LentThread& thread) const {
    const auto written = out.within(choice, to.bytes);
    const Team team(choice.problem.op, thread, mover.scratch_bytes());
    mover.run(team, {operand.apart(choice, from, written), indices.apart(choice, at, written), written.data()});
    if (team.leads()) calls.count();
  }

  int64_t bytes() const { return sizeof(*this) + mover.heap_bytes() + heap_bytes(shape); }

  CallCounter calls{choice.problem};
  IndexingOperand operand;
  IndexingOperand indices;
  IndexingOperand out;
  std::vector<int64_t> shape;
};

/// A scatter or a dynamic update. Out of place, the operand is first copied as one slice.
struct WritingPlan : ChosenMover {
  WritingPlan(const Context& context, const IndexingKind& kind, const Windows& windows, const TensorLayout& source,
              const PlanOptions& options)
      : ChosenMover(context, kind, windows, options),
        copy(ChosenMover(
                 context, {dynamic_slice_op()},
                 windows_of(DynamicSliceDescription{
                     .dtype = windows.dtype, .operand = source, .slice_sizes = source.shape, .out = windows.table}),
                 {.threads = options.config.contains("threads") ? static_cast<int>(int_knob(choice.config, "threads"))
                                                                : options.threads,
                  .cache = options.cache})
                 .mover),
        operand("operand", source, windows.dtype),
        indices(kind.distribution ? "indices" : "starts", windows.indices, windows.index_dtype),
        updates(kind.distribution ? "updates" : "update", windows.slices, windows.dtype),
        out("out", windows.table, windows.dtype) {
    for (size_t axis = 0; axis < source.shape.size(); ++axis) {
      same_layout &= source.shape[axis] <= 1 || source.strides[axis] == windows.table.strides[axis];
    }
  }

  void run(HostInput from, HostInput at, HostInput with, HostOutput to, const LentThread& thread) const {
    const auto written = out.within(choice, to.bytes);
    const WindowMover::Operands operands{written.data(), indices.apart(choice, at, written),
                                         updates.apart(choice, with, written)};
    const auto source = operand.within(choice, from.bytes);
    const Team team(choice.problem.op, thread, scratch_bytes());
    if (!same_layout || source.data() != written.data()) {
      if (overlap(source, written)) reject("{}: out overlaps operand without being the same tensor", choice.problem.op);
      copy.run(team, {source.data(), nullptr, written.data()});
      team.wait();
    }
    mover.run(team, operands);
    if (team.leads()) calls.count();
  }

  int64_t scratch_bytes() const { return std::max(copy.scratch_bytes(), mover.scratch_bytes()); }
  int64_t bytes() const { return sizeof(*this) + mover.heap_bytes() + copy.heap_bytes(); }

  WindowMover copy;  ///< Its window fills the operand, so it reads no starts.
  CallCounter calls{choice.problem};
  IndexingOperand operand;
  IndexingOperand indices;
  IndexingOperand updates;
  IndexingOperand out;
  bool same_layout = true;
};

namespace {

template <class Impl, class Description>
std::shared_ptr<const Impl> make_indexing_plan(const Context& context, const IndexingKind& kind,
                                               const Description& description, const PlanOptions& options) {
  const Windows windows = in_context(kind.op.spec().name, [&] { return windows_of(description); });
  if constexpr (std::is_base_of_v<WritingPlan, Impl>) {
    return std::make_shared<Impl>(context, kind, windows, checked_layout(description.operand, "operand"), options);
  } else {
    return std::make_shared<Impl>(context, kind, windows, options);
  }
}

}  // namespace

struct GatherPlan::Impl : ReadingPlan {
  using ReadingPlan::ReadingPlan;
};

GatherPlan::GatherPlan(const Context& context, const GatherDescription& description, const PlanOptions& options)
    : impl_(make_indexing_plan<Impl>(context, {gather_op(), description.distribution}, description, options)) {}

GatherPlan GatherPlan::cached(const Context& context, const GatherDescription& description,
                              const PlanOptions& options) {
  const auto& [dtype, index_dtype, operand, indices, offset, collapsed, batching, indices_batching, map, vector_dim,
               sizes, out, distribution] = description;
  return cached_plan(
      context,
      PlanKey("gather", dtype, index_dtype, operand, indices, offset, collapsed, batching, indices_batching, map,
              vector_dim, sizes, out, distribution, options),
      [&] { return GatherPlan(context, description, options); },
      [](const GatherPlan& plan) { return plan.impl_->bytes(); });
}

void GatherPlan::run(HostInput operand, HostInput indices, HostOutput out, const LentThread& thread) const {
  impl_->run(operand, indices, out, thread);
}
const std::vector<int64_t>& GatherPlan::shape() const { return impl_->shape; }
int64_t GatherPlan::scratch_bytes() const { return impl_->mover.scratch_bytes(); }
const Choice& GatherPlan::choice() const { return impl_->choice; }

struct ScatterPlan::Impl : WritingPlan {
  using WritingPlan::WritingPlan;
};

ScatterPlan::ScatterPlan(const Context& context, const ScatterDescription& description, const PlanOptions& options)
    : impl_(make_indexing_plan<Impl>(context, {scatter_op(), description.distribution}, description, options)) {}

ScatterPlan ScatterPlan::cached(const Context& context, const ScatterDescription& description,
                                const PlanOptions& options) {
  const auto& [combiner, dtype, index_dtype, operand, indices, updates, window, inserted, batching, indices_batching,
               map, vector_dim, clamp, out, distribution] = description;
  return cached_plan(
      context,
      PlanKey("scatter", combiner, dtype, index_dtype, operand, indices, updates, window, inserted, batching,
              indices_batching, map, vector_dim, clamp, out, distribution, options),
      [&] { return ScatterPlan(context, description, options); },
      [](const ScatterPlan& plan) { return plan.impl_->bytes(); });
}

void ScatterPlan::run(HostInput operand, HostInput indices, HostInput updates, HostOutput out,
                      const LentThread& thread) const {
  impl_->run(operand, indices, updates, out, thread);
}
int64_t ScatterPlan::scratch_bytes() const { return impl_->scratch_bytes(); }
const Choice& ScatterPlan::choice() const { return impl_->choice; }

struct DynamicSlicePlan::Impl : ReadingPlan {
  using ReadingPlan::ReadingPlan;
};

DynamicSlicePlan::DynamicSlicePlan(const Context& context, const DynamicSliceDescription& description,
                                   const PlanOptions& options)
    : impl_(make_indexing_plan<Impl>(context, {dynamic_slice_op()}, description, options)) {}

DynamicSlicePlan DynamicSlicePlan::cached(const Context& context, const DynamicSliceDescription& description,
                                          const PlanOptions& options) {
  const auto& [dtype, index_dtype, operand, sizes, out] = description;
  return cached_plan(
      context, PlanKey("dynamic_slice", dtype, index_dtype, operand, sizes, out, options),
      [&] { return DynamicSlicePlan(context, description, options); },
      [](const DynamicSlicePlan& plan) { return plan.impl_->bytes(); });
}

void DynamicSlicePlan::run(HostInput operand, HostInput starts, HostOutput out, const LentThread& thread) const {
  impl_->run(operand, starts, out, thread);
}
int64_t DynamicSlicePlan::scratch_bytes() const { return impl_->mover.scratch_bytes(); }
const Choice& DynamicSlicePlan::choice() const { return impl_->choice; }

struct DynamicUpdateSlicePlan::Impl : WritingPlan {
  using WritingPlan::WritingPlan;
};

DynamicUpdateSlicePlan::DynamicUpdateSlicePlan(const Context& context, const DynamicUpdateSliceDescription& description,
                                               const PlanOptions& options)
    : impl_(make_indexing_plan<Impl>(context, {dynamic_update_slice_op()}, description, options)) {}

DynamicUpdateSlicePlan DynamicUpdateSlicePlan::cached(const Context& context,
                                                      const DynamicUpdateSliceDescription& description,
                                                      const PlanOptions& options) {
  const auto& [dtype, index_dtype, operand, update, out] = description;
  return cached_plan(
      context, PlanKey("dynamic_update_slice", dtype, index_dtype, operand, update, out, options),
      [&] { return DynamicUpdateSlicePlan(context, description, options); },
      [](const DynamicUpdateSlicePlan& plan) { return plan.impl_->bytes(); });
}

void DynamicUpdateSlicePlan::run(HostInput operand, HostInput update, HostInput starts, HostOutput out,
                                 const LentThread& thread) const {
  impl_->run(operand, starts, update, out, thread);
}
int64_t DynamicUpdateSlicePlan::scratch_bytes() const { return impl_->scratch_bytes(); }
const Choice& DynamicUpdateSlicePlan::choice() const { return impl_->choice; }

}  // namespace tftune

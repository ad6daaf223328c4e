// gather, scatter, dynamic_slice and dynamic_update_slice on the CPU, with the semantics and the attribute names of
// StableHLO. Negative indices do not wrap, and no index value reads or writes out of bounds.
//
// Data has any DType and indices any integer one. Every operand may have any strides, holds at least its layout, and is
// aligned to its elements. Plans are immutable and safe to share between threads. The result has the same bits for
// every config and thread count.
#pragma once

#include <memory>
#include <optional>

#include "tftune/context.hpp"
#include "tftune/tensor.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// How indices spread over the operand. A hint that selects the profile's entry; it never affects the result.
enum class IndexDistribution {
  uniform,
  zipf,  ///< A few values are frequent, as tokens are.
};

/// Integers wrap. Floating-point min and max return NaN if either operand is NaN, and take -0 as less than +0.
enum class Combiner { add, mul, min, max, replace };

std::string to_string(Combiner combiner);

/// The inverse of to_string. Throws, listing the combiners, for another name.
Combiner parse_combiner(std::string_view name);

struct GatherDescription {
  DType dtype = DType::f32;
  DType index_dtype = DType::i64;
  TensorLayout operand{};
  TensorLayout indices{};
  std::vector<int64_t> offset_dims{};
  std::vector<int64_t> collapsed_slice_dims{};
  std::vector<int64_t> operand_batching_dims{};
  std::vector<int64_t> start_indices_batching_dims{};
  std::vector<int64_t> start_index_map{};
  int64_t index_vector_dim = 0;  ///< The rank of `indices` says that each index is a vector of one.
  std::vector<int64_t> slice_sizes{};
  std::optional<TensorLayout> out{};  ///< Unset: dense.
  IndexDistribution distribution = IndexDistribution::uniform;
};

/// Copies a slice of the operand for each index vector. Starts are clamped so that the slice lies within the operand.
class GatherPlan {
 public:
  GatherPlan(const Context& context, const GatherDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static GatherPlan cached(const Context& context, const GatherDescription& description,
                           const PlanOptions& options = {});

  /// `out` must not overlap an input.
  void run(HostInput operand, HostInput indices, HostOutput out, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  /// The shape of `out`.
  const std::vector<int64_t>& shape() const;
  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

struct ScatterDescription {
  Combiner combiner = Combiner::add;
  DType dtype = DType::f32;
  DType index_dtype = DType::i64;
  TensorLayout operand{};
  TensorLayout indices{};
  TensorLayout updates{};
  std::vector<int64_t> update_window_dims{};
  std::vector<int64_t> inserted_window_dims{};
  std::vector<int64_t> input_batching_dims{};
  std::vector<int64_t> scatter_indices_batching_dims{};
  std::vector<int64_t> scatter_dims_to_operand_dims{};
  int64_t index_vector_dim = 0;  ///< The rank of `indices` says that each index is a vector of one.
  /// False skips each element that falls outside the operand. True moves its window inside, as gather does.
  bool clamp = false;
  std::optional<TensorLayout> out{};  ///< Unset: the operand's layout.
  IndexDistribution distribution = IndexDistribution::uniform;
};

/// Combines a window of updates into the operand for each index vector, in the row-major order of those vectors.
class ScatterPlan {
 public:
  ScatterPlan(const Context& context, const ScatterDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static ScatterPlan cached(const Context& context, const ScatterDescription& description,
                            const PlanOptions& options = {});

  /// `out` may be the operand with the same layout, which works in place and touches only the windows. Any other
  /// overlap with an input throws.
  void run(HostInput operand, HostInput indices, HostInput updates, HostOutput out,
           const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

struct DynamicSliceDescription {
  DType dtype = DType::f32;
  DType index_dtype = DType::i64;
  TensorLayout operand{};
  std::vector<int64_t> slice_sizes{};
  std::optional<TensorLayout> out{};  ///< Unset: dense.
};

/// Copies one slice. Its starts are clamped so that it lies within the operand.
class DynamicSlicePlan {
 public:
  DynamicSlicePlan(const Context& context, const DynamicSliceDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static DynamicSlicePlan cached(const Context& context, const DynamicSliceDescription& description,
                                 const PlanOptions& options = {});

  /// `starts` has an index for each axis of the operand. `out` must not overlap an input.
  void run(HostInput operand, HostInput starts, HostOutput out, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

struct DynamicUpdateSliceDescription {
  DType dtype = DType::f32;
  DType index_dtype = DType::i64;
  TensorLayout operand{};
  TensorLayout update{};
  std::optional<TensorLayout> out{};  ///< Unset: the operand's layout.
};

/// Replaces one slice. Its starts are clamped so that it lies within the operand.
class DynamicUpdateSlicePlan {
 public:
  DynamicUpdateSlicePlan(const Context& context, const DynamicUpdateSliceDescription& description,
                         const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static DynamicUpdateSlicePlan cached(const Context& context, const DynamicUpdateSliceDescription& description,
                                       const PlanOptions& options = {});

  /// `starts` has an index for each axis of the operand. `out` is as for ScatterPlan::run.
  void run(HostInput operand, HostInput update, HostInput starts, HostOutput out,
           const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// The one-call forms.
inline void gather(const Context& context, const GatherDescription& description, HostInput operand, HostInput indices,
                   HostOutput out) {
  GatherPlan::cached(context, description).run(operand, indices, out);
}
inline void scatter(const Context& context, const ScatterDescription& description, HostInput operand, HostInput indices,
                    HostInput updates, HostOutput out) {
  ScatterPlan::cached(context, description).run(operand, indices, updates, out);
}
inline void dynamic_slice(const Context& context, const DynamicSliceDescription& description, HostInput operand,
                          HostInput starts, HostOutput out) {
  DynamicSlicePlan::cached(context, description).run(operand, starts, out);
}
inline void dynamic_update_slice(const Context& context, const DynamicUpdateSliceDescription& description,
                                 HostInput operand, HostInput update, HostInput starts, HostOutput out) {
  DynamicUpdateSlicePlan::cached(context, description).run(operand, update, starts, out);
}

}  // namespace tftune
#pragma GCC visibility pop

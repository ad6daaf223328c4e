// out = function(a, b), element by element, with NumPy's broadcasting, on the CPU or on a GPU.
//
// Integers wrap. Their division rounds towards zero, x / 0 has all bits set, and the lowest value / -1 is itself.
// To a negative power they give 0, except that 1 and -1 give 1 or -1. Floating-point pow has C's special cases, and
// min and max return NaN if either operand is NaN. docs/reference/gpu.md gives the accuracy.
#pragma once

#include <memory>
#include <optional>

#include "tftune/gpu.hpp"
#include "tftune/tensor.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// prelu is a < 0 ? a * b : a.
enum class BinaryFunction { add, sub, mul, div, pow, prelu, min, max };

std::string to_string(BinaryFunction function);

/// The inverse of to_string. Throws, listing the functions, for another name.
BinaryFunction parse_binary_function(std::string_view name);

struct BinaryDescription {
  BinaryFunction function = BinaryFunction::add;
  DType dtype = DType::f32;
  TensorLayout a{};
  TensorLayout b{};
  /// Unset: dense, in the shape that a and b broadcast to. If set, both must broadcast to it.
  std::optional<TensorLayout> out{};
};

/// On the CPU. Immutable and safe to share between threads.
class BinaryPlan {
 public:
  BinaryPlan(const Context& context, const BinaryDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static BinaryPlan cached(const Context& context, const BinaryDescription& description,
                           const PlanOptions& options = {});

  /// Each operand holds at least its layout and is aligned to its elements. `out` may be an input with the same
  /// layout, which works in place; any other overlap with an input throws.
  void run(HostInput a, HostInput b, HostOutput out, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  /// The shape of `out`.
  const std::vector<int64_t>& shape() const;
  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// On a GPU. Immutable and safe to share between threads.
class GpuBinaryPlan {
 public:
  /// Throws ErrorKind::unavailable for a type that the device lacks.
  GpuBinaryPlan(const Gpu& gpu, const BinaryDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static GpuBinaryPlan cached(const Gpu& gpu, const BinaryDescription& description, const PlanOptions& options = {});

  /// The operands follow the rules of BinaryPlan::run.
  void record(GpuCommands& commands, const GpuBuffer& a, const GpuBuffer& b, const GpuBuffer& out) const;

  /// The shape of `out`.
  const std::vector<int64_t>& shape() const;
  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// The one-call forms.
inline void binary(const Context& context, const BinaryDescription& description, HostInput a, HostInput b,
                   HostOutput out) {
  BinaryPlan::cached(context, description).run(a, b, out);
}
inline void binary(const Gpu& gpu, GpuCommands& commands, const BinaryDescription& description, const GpuBuffer& a,
                   const GpuBuffer& b, const GpuBuffer& out) {
  GpuBinaryPlan::cached(gpu, description).record(commands, a, b, out);
}

}  // namespace tftune
#pragma GCC visibility pop

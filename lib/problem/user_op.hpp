// A user's own kernel as an Op, so that profiles, look-up and the tuner treat it as they treat a built-in one.
#pragma once

#include "problem/op.hpp"
#include "tftune/user_kernel.hpp"

namespace tftune {

constexpr std::string_view user_op_prefix = "user:";

/// The knobs of such an op mean nothing to tftune, not even one that is named "threads".
inline bool is_user_op(std::string_view op) { return op.starts_with(user_op_prefix); }

class UserOp : public Op {
 public:
  /// Throws if the declaration is not sound. The op takes shapes with the dimensions of `shape`. The kernel must
  /// outlive it.
  UserOp(const UserKernel& kernel, const Shape& shape);

  /// A problem of this op, not yet canonical.
  Problem problem(const Shape& shape, const std::string& device, int threads = 0) const;

  /// Breaks the constraint only if no config was found that keeps it.
  Config default_config(const Machine& machine, const Problem& problem) const override;

  std::optional<std::string> why_illegal(const Machine& machine, const Problem& problem, const Config& defaults,
                                         const Config& config) const override;

  const UserKernel& kernel() const { return kernel_; }

  bool keeps_constraint(const Config& config, const Shape& shape) const {
    return !kernel_.constraint || kernel_.constraint(config, shape);
  }

 private:
  const UserKernel& kernel_;
};

}  // namespace tftune

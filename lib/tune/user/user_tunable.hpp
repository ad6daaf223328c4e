// What specs, callbacks and llama.cpp's settings have in common as Tunables. tftune knows their knobs, and nothing of
// what they compute.
#pragma once

#include "problem/user_op.hpp"
#include "tune/search/search.hpp"

namespace tftune {

/// Where a sample is a whole run of a program, racing with fewer than this many would reach too few configs.
constexpr double fewest_runs_to_race = 500;

/// Of two entries with such revisions, a merge keeps the one that was stored later.
inline int hashed_revision(uint64_t hash) { return static_cast<int>(hash % INT32_MAX) + 1; }

class UserTunable : public UserOp, public Tunable {
 public:
  /// `checked` says whether the user gave a way to check the output.
  UserTunable(const UserKernel& kernel, const Shape& shape, bool checked) : UserOp(kernel, shape), checked_(checked) {}

  const Op& op() const override { return *this; }

  std::vector<Knob> space(const Machine& /*machine*/, const Problem& /*problem*/) const override {
    std::vector<Knob> knobs;
    for (const auto& [name, values] : kernel().knobs) knobs.push_back({name, values});
    return knobs;
  }

  /// The space has only declared values, so just the constraint is left to test.
  bool allows(const Machine& /*machine*/, const Problem& problem, const Config& /*defaults*/,
              const Config& config) const override {
    return keeps_constraint(config, problem.shape);
  }

  void annotate(const Machine& /*machine*/, const Problem& /*problem*/, Sampler& /*sampler*/,
                Evidence& evidence) const override {
    evidence.unchecked = !checked_;
  }

 private:
  bool checked_;
};

}  // namespace tftune

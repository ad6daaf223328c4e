// The Op of a product with packed weights, which matmul and gemm_q1 share.
#pragma once

#include "ops/matmul/formats.hpp"
#include "problem/op.hpp"

namespace tftune {

/// gemm_q1's problems name no format.
inline const Format& format_of(const Problem& problem) {
  const auto named = problem.attributes.find("weights");
  return require_format(named == problem.attributes.end() ? "q1_0" : named->second);
}

/// gemm_q1 gives the same bits with every config, so it has neither AMX nor parts of k.
inline bool keeps_bits(const Problem& problem) { return !problem.attributes.contains("weights"); }

/// A problem has the knobs that both its format and the op's spec have.
class PackedProductOp : public Op {
 public:
  using Op::Op;

  Config default_config(const Machine& machine, const Problem& problem) const override;
  CacheState usual_cache(const Problem& /*problem*/) const override { return CacheState::cold; }

 private:
  void normalize(Problem& problem) const override;
  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override;
};

}  // namespace tftune

// What the tunables of matmul and gemm_q1 share.
#pragma once

#include "ops/matmul/op.hpp"
#include "ops/product/tune/space.hpp"

namespace tftune {

/// A mixture's problem has m tokens, each of which goes to all its experts.
class PackedProductTrial : public Trial {
 public:
  PackedProductTrial(Context trial_context, const Problem& trial_problem);

  Timer prepare(const Config& config) override;
  std::optional<std::string> check(const Config& config) override;
  std::vector<Timer> bandwidth_probes() override;

 protected:
  /// Runs the product on one of the packed copies of the weights.
  using Run = std::function<void(int64_t copy)>;
  virtual Run plan(const Config& config) = 0;

  const Context context;
  const Problem problem;
  const Format& format = format_of(problem);
  const MatmulDescription description;
  const std::vector<std::byte> blocks;
  const int64_t copies;

  std::span<std::byte> x() const { return {x_.as<std::byte>(), static_cast<size_t>(x_.bytes())}; }
  std::span<std::byte> y() const { return {y_.as<std::byte>(), static_cast<size_t>(y_.bytes())}; }

 private:
  Buffer x_, y_, probed_;
  Rotation rotation_;
};

class PackedProductTunable : public Tunable {
 public:
  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override;
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override;
  Work work(const Problem& problem) const override;
  double peak_over_fma(const Problem& problem, const Config& config) const override;
  double footprint_bytes(const Machine& machine, const Problem& problem) const override;
  Problem slice(const Problem& problem, double fraction) const override;
  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> parts) const override;
};

}  // namespace tftune

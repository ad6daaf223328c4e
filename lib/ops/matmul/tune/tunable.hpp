// The buffers, timer and check of a trial of matmul, apart from the code that multiplies, which may be a peer's.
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

}  // namespace tftune

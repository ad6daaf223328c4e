// Runs, times and checks a kernel through the callbacks of a TuneRequest, in the caller's process.
#pragma once

#include "tune/measure/cuda_timer.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {

/// Whatever a callback throws becomes a CandidateFailure, but for Cancelled and the loss of the GPU.
class CallbackTrial final : public Trial {
 public:
  /// The request must outlive the trial. The problem is canonical.
  CallbackTrial(const TuneRequest& request, const Problem& problem);

  Timer prepare(const Config& config) override;

  /// The threads are the caller's, so they are left as they are.
  Sampling sampling(const Config& config, int threads) override;

  std::optional<std::string> check(const Config& config) override;
  bool timed_by_device() const override { return cuda_.has_value(); }

  /// Safe on any thread, if the callback is.
  void build(const Config& config) override;

  /// How often `run` or `measure` has been called.
  int64_t calls() const { return calls_; }

  /// What makes the times less than they should be, for people; empty if nothing does.
  std::string warning() const;

 private:
  double guarded(const Config& config, const std::function<double()>& callback);

  const TuneRequest& request_;
  std::optional<CudaTimer> cuda_;
  int64_t calls_ = 0;
};

}  // namespace tftune

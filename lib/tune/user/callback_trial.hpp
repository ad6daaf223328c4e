// Runs, times and checks a kernel through the callbacks of a TuneRequest, in the caller's process.
#pragma once

#include <cmath>

#include "base/fail.hpp"
#include "tune/measure/cuda_timer.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {

/// Whatever a callback throws becomes a CandidateFailure, but for Cancelled and the loss of the GPU.
class CallbackTrial final : public Trial {
 public:
  /// The request must outlive the trial. The problem is canonical.
  CallbackTrial(const TuneRequest& request, const Problem& problem) : request_(request) {
    if (!request.run || !is_cuda(problem.device)) return;
    cuda_.emplace(std::stoi(split(problem.device, ':').back()), request.stream, problem.cache == CacheState::cold);
  }

  Timer prepare(const Config& config) override {
    const auto run = [this, config] {
      ++calls_;
      request_.run(config);
    };
    std::function<void()> setup;
    if (request_.setup) setup = [this, config] { request_.setup(config); };
    if (!cuda_) {
      if (!setup) return wall_timer(run);
      return one_by_one(most_single_calls, [setup, timer = wall_timer(run)] {
        setup();
        return timer(1);
      });
    }
    // The first launch loads the kernel, which waits for the GPU.
    if (setup) setup();
    run();
    CudaTimer::synchronise();
    Timer timer = [=, this](int64_t calls) { return cuda_->time(calls, run, setup); };
    if (!setup && request_.cache != CacheState::cold) return timer;
    return one_by_one(most_single_cuda_calls, [timer] { return timer(1); });
  }

  /// The threads are the caller's, so they are left as they are.
  Sampling sampling(const Config& config, int /*threads*/) override {
    return [this, config, batches = Sampling()](double seconds) mutable {
      const double cost = guarded(config, [&] {
        if (request_.measure) {
          if (request_.setup) request_.setup(config);
          ++calls_;
          return request_.measure(config);
        }
        if (!batches) batches = in_batches(prepare(config));
        return cuda_ ? batches(seconds) : watched(batches, seconds);
      });
      if (!std::isfinite(cost)) throw CandidateFailure(config, fmt::format("its cost is {}", cost));
      return cost;
    };
  }

  std::optional<std::string> check(const Config& config) override {
    const auto passes = [&] {
      if (request_.setup) request_.setup(config);
      const bool right = request_.check(config);
      if (cuda_) CudaTimer::synchronise();
      return right;
    };
    if (request_.check && guarded(config, passes) == 0) return "";
    return std::nullopt;
  }

  bool timed_by_device() const override { return cuda_.has_value(); }

  /// Safe on any thread, if the callback is.
  void build(const Config& config) override {
    try {
      request_.build(config);
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception& error) {
      throw CandidateFailure(config, fmt::format("the build failed: {}", error.what()), Fault::build);
    }
  }

  /// How often `run` or `measure` has been called.
  int64_t calls() const { return calls_; }

  /// What makes the times less than they should be, for people; empty if nothing does.
  std::string warning() const {
    if (!cuda_ || !cuda_->launch_waits()) return "";
    return "`run` waits for the GPU, so its times include the launch; let it return once the kernel is launched";
  }

 private:
  /// What comes before each call may take far longer than the call, so a sample has no more calls than this.
  static constexpr int64_t most_single_calls = 16;

  /// A GPU's clock is steadier than the host's, and this many calls with their flushes take about a millisecond.
  static constexpr int64_t most_single_cuda_calls = 5;

  static Timer one_by_one(int64_t most_calls, std::function<double()> time_call) {
    return [most_calls, time_call = std::move(time_call)](int64_t calls) {
      const int64_t made = std::min(calls, most_calls);
      double ns = 0;
      for (int64_t call = 0; call < made; ++call) ns += time_call();
      return ns / made * calls;
    };
  }

  static double watched(const Sampling& batches, double seconds) {
    const ProgramWatch watch;
    const double before = waited_seconds();
    const double ns = batches(seconds);
    watch.finish(waited_seconds() - before);
    return ns;
  }

  double guarded(const Config& config, const std::function<double()>& callback) {
    try {
      return callback();
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception& error) {
      const char* const next = request_.output.empty() ? "With an output, the next run would go on without that config"
                                                       : "The next run goes on without that config";
      if (cuda_) in_context(fmt::format("{} faulted the GPU. {}", to_string(config), next), CudaTimer::synchronise);
      throw CandidateFailure(config, error.what());
    }
  }

  const TuneRequest& request_;
  std::optional<CudaTimer> cuda_;
  int64_t calls_ = 0;
};

}  // namespace tftune

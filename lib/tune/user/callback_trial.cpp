#include "tune/user/callback_trial.hpp"

#include <cmath>

#include "base/fail.hpp"

namespace tftune {
namespace {

/// What comes before each call may take far longer than the call, so a sample has no more calls than this.
constexpr int64_t most_single_calls = 16;

/// A GPU's clock is steadier than the host's, and this many calls with their flushes take about a millisecond.
constexpr int64_t most_single_cuda_calls = 5;

Timer one_by_one(int64_t most_calls, std::function<double()> time_call) {
  return [most_calls, time_call = std::move(time_call)](int64_t calls) {
    const int64_t made = std::min(calls, most_calls);
    double ns = 0;
    for (int64_t call = 0; call < made; ++call) ns += time_call();
    return ns / made * calls;
  };
}

double watched(const Sampling& batches, double seconds) {
  const ProgramWatch watch;
  const double before = waited_seconds();
  const double ns = batches(seconds);
  watch.finish(waited_seconds() - before);
  return ns;
}

}  // namespace

CallbackTrial::CallbackTrial(const TuneRequest& request, const Problem& problem) : request_(request) {
  if (!request.run || !is_cuda(problem.device)) return;
  cuda_.emplace(std::stoi(split(problem.device, ':').back()), request.stream, problem.cache == CacheState::cold);
}

Timer CallbackTrial::prepare(const Config& config) {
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

Sampling CallbackTrial::sampling(const Config& config, int /*threads*/) {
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

std::optional<std::string> CallbackTrial::check(const Config& config) {
  const auto passes = [&] {
    if (request_.setup) request_.setup(config);
    const bool right = request_.check(config);
    if (cuda_) CudaTimer::synchronise();
    return right;
  };
  if (request_.check && guarded(config, passes) == 0) return "";
  return std::nullopt;
}

void CallbackTrial::build(const Config& config) {
  try {
    request_.build(config);
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& error) {
    throw CandidateFailure(config, fmt::format("the build failed: {}", error.what()), Fault::build);
  }
}

double CallbackTrial::guarded(const Config& config, const std::function<double()>& callback) {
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

std::string CallbackTrial::warning() const {
  if (!cuda_ || !cuda_->launch_waits()) return "";
  return "`run` waits for the GPU, so its times include the launch; let it return once the kernel is launched";
}

}  // namespace tftune

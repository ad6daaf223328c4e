#include "tune/measure/trial.hpp"

#include <cmath>

#include "base/threads.hpp"
#include "machine/cpu.hpp"
#include "tune/measure/placement.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {

Sampling in_batches(Timer timer) {
  return [timer = std::move(timer), call_ns = 0.0](double seconds) mutable {
    const auto time_calls = [&](double span) {
      const auto calls = static_cast<int64_t>(std::max(span * 1e9 / std::max(call_ns, 10.0), 1.0));
      return std::max(timer(calls), 1.0) / calls;
    };
    // The untimed call wakes the threads and leaves the caches as this config leaves them, not as the last one did.
    const double first_ns = timer(1);
    if (call_ns == 0) {
      call_ns = first_ns;
      if (first_ns < seconds * 1e9 / 4) call_ns = time_calls(seconds / 4);
    }
    return call_ns = time_calls(seconds);
  };
}

Sampling Trial::sampling(const Config& config, int threads) {
  if (config.contains("threads")) threads = static_cast<int>(int_knob(config, "threads"));
  return [threads, batches = in_batches(prepare(config))](double seconds) {
    settle_threads(threads);
    return watch_threads(threads, [&] { return batches(seconds); });
  };
}

double TrialSampler::sample(const Config& config, double seconds) {
  ++samples_;
  auto prepared = prepared_.find(config);
  if (prepared == prepared_.end()) {
    // A search never returns to most configs, and a prepared one may hold GPU pipelines.
    if (prepared_.size() >= 256) prepared_.clear();
    prepared = prepared_.emplace(config, trial_->sampling(config, threads_)).first;
  }
  return prepared->second(seconds);
}

void TrialSampler::check(const Config& config) {
  if (const auto fault = trial_->check(config)) throw CandidateFailure::wrong_result(config, *fault);
}

int64_t rotation_copies(const CpuInfo& cpu, const Problem& problem, double bytes) {
  if (problem.cache == CacheState::hot) return 1;
  // A machine that reports no outer cache, as some VMs do, still has one.
  const double cached = std::max(total_cache_bytes(cpu), 32 * mebi);
  return static_cast<int64_t>(std::ceil(2 * cached / std::max(bytes, 4096.0)));
}

float random_value(int64_t index, uint32_t seed, float low, float high) {
  uint32_t bits = static_cast<uint32_t>(index) * 0x9E3779B1U + seed * 0x7F4A7C15U;
  bits = (bits ^ (bits >> 15)) * 0x2C1B3C6DU;
  bits ^= bits >> 13;
  return low + (high - low) * static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
}

void fill_random(std::span<float> values, uint32_t seed, float low, float high, int threads) {
  parallel_parts(std::ssize(values) < 16 * kibi ? 1 : threads, std::ssize(values), [&](Range range) {
    for (int64_t index = range.begin; index < range.end; ++index) values[index] = random_value(index, seed, low, high);
  });
}

std::vector<int64_t> sample_indices(int64_t size, int64_t most) {
  std::vector<int64_t> indices(std::min(size, most));
  std::iota(indices.begin(), indices.end(), 0);
  if (size <= most) return indices;
  const int64_t edge = most / 4;
  std::mt19937_64 random(size);
  for (int64_t place = edge; place < most; ++place) {
    indices[place] = place < most - edge ? static_cast<int64_t>(random() % size) : size - (most - place);
  }
  std::ranges::sort(indices);
  return indices;
}

}  // namespace tftune

#include "tune/tunable.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "core/threads.hpp"
#include "machine/cpu.hpp"

namespace tftune {

const Tunable& require_tunable(std::string_view op) {
  const Op* wanted = &require_op(op);
  return **std::ranges::find_if(all_tunables(), [&](const Tunable* tunable) { return &tunable->op() == wanted; });
}

Knob threads_knob(const Machine& machine, const Problem& problem) {
  const std::vector<int> counts = thread_candidates(machine.cpu, problem.threads);
  return {"threads", {counts.begin(), counts.end()}};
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
  parallel(std::ssize(values) < 16 * kibi ? 1 : threads, [&](int thread, int team) {
    const Range range = even_part(std::ssize(values), team, thread);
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

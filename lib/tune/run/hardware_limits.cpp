#include "tune/run/hardware_limits.hpp"

#include <algorithm>
#include <set>

#include "base/memory.hpp"
#include "machine/cpu.hpp"
#include "machine/limits.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {
namespace {

/// The median time of the fastest probe.
double fastest_ns(const std::vector<Timer>& probes) {
  double fastest = INFINITY;
  for (const Timer& probe : probes) {
    probe(1);
    const auto calls = static_cast<int64_t>(std::clamp(2e6 / probe(1), 1.0, 1e4));
    std::vector<double> times(5);
    for (double& time : times) time = probe(calls) / calls;
    fastest = std::min(fastest, median(times));
  }
  return fastest;
}

double read_gigabytes_per_second(const Context& context, int threads, int64_t bytes) {
  const Buffer buffer(bytes);
  zero(buffer, threads);
  return bytes / fastest_ns(read_probes(context, threads, bytes, [&] { return buffer.as<std::byte>(); }));
}

void measure_cpu_limits(const Context& context, int threads, std::vector<MeasuredLimit>& limits) {
  const CpuInfo& cpu = context.cpu();
  limits.push_back({"FMA peak", "cpu", threads, 1e9 / fastest_ns({fma_probe(context, threads, 1e9)}), "GFLOP/s"});
  // A team's fork and join would take longer than reading L1 or L2, so those are for one thread only.
  for (int level = threads == 1 ? 1 : 3; cache_bytes(cpu, level) > 0; ++level) {
    limits.push_back({fmt::format("L{} read", level), "cpu", threads,
                      read_gigabytes_per_second(context, threads, cache_bytes(cpu, level) / 2), "GB/s"});
  }
  const int64_t bytes = std::min(uncached_bytes(cpu), available_memory_bytes() / 2);
  limits.push_back({"memory read", "cpu", threads, read_gigabytes_per_second(context, threads, bytes), "GB/s"});
}

/// An elementwise op's probes copy as many bytes as it moves: three operands, each far larger than a GPU's L2.
void measure_gpu_limits(const Context& context, const GpuInfo& gpu, std::vector<MeasuredLimit>& limits) {
  const Tunable& tunable = require_tunable("binary");
  const int64_t elements = std::min(64 * mebi, gpu.memory_bytes / 64);
  const Problem problem = tunable.op().canonical({.device = device_name(gpu), .shape = {{"n", {elements}}}});
  const auto trial = tunable.open(context, problem, {});
  limits.push_back({"memory copy, read plus written", problem.device, 1,
                    tunable.work(problem).bytes / fastest_ns(trial->bandwidth_probes()), "GB/s"});
}

}  // namespace

std::vector<MeasuredLimit> measure_limits(const Context& context) {
  std::vector<MeasuredLimit> limits;
  for (const int threads : std::set{1, context.threads()}) measure_cpu_limits(context, threads, limits);
  for (const GpuInfo& gpu : context.gpus()) {
    if (!gpu.software && gpu.unusable.empty()) measure_gpu_limits(context, gpu, limits);
  }
  return limits;
}

}  // namespace tftune

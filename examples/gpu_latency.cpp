// What a caller waits for, beside what the device spends: recording, submitting and waiting for a list of f32 adds.
// Usage: example-gpu-latency [DEVICE], where DEVICE is "gpu" (the default) or "gpu:N".
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "tftune/binary.hpp"
#include "tftune/error.hpp"

namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void print_latency(const tftune::Gpu& gpu, int64_t elements, int adds) {
  using namespace tftune;
  using Clock = std::chrono::steady_clock;
  const GpuBinaryPlan plan(gpu, {.a = {{elements}}, .b = {{elements}}});
  const GpuBuffer a(gpu, 4 * elements);
  const GpuBuffer b(gpu, 4 * elements);
  const GpuBuffer sum(gpu, 4 * elements);
  GpuCommands commands(gpu);
  commands.fill(a, 0x3f800000);
  commands.fill(b, 0x3f800000);
  commands.run();

  std::vector<double> wall_us;
  std::vector<double> device_us;
  for (const auto end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end || wall_us.empty();) {
    const auto start = Clock::now();
    commands.reset();
    for (int add = 0; add < adds; ++add) plan.record(commands, a, b, sum);
    commands.run();
    wall_us.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count() / adds);
    device_us.push_back(commands.device_nanoseconds().value_or(0) / 1e3 / adds);
  }
  std::printf("%10lld %5d %10.2f %10.2f\n", static_cast<long long>(elements), adds, median(wall_us), median(device_us));
}

}  // namespace

int main(int argc, char** argv) try {
  const tftune::Gpu gpu(tftune::default_context(), argc > 1 ? argv[1] : "gpu");
  std::printf("%10s %5s %10s %10s\n", "elements", "adds", "wall us", "device us");
  for (const int64_t elements : {1 << 12, 1 << 20, 1 << 26}) {
    if (gpu.info().software && elements > 1 << 20) break;
    for (const int adds : {1, 100}) print_latency(gpu, elements, adds);
  }
} catch (const tftune::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

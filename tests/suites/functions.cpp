// Benchmarks for testing which functions the gate names. With CHANGED defined it is the candidate.
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
#include <string>
#include <thread>

namespace {

#ifdef CHANGED
constexpr int factor = 8;
#else
constexpr int factor = 1;
#endif

std::array<char, 1 << 18> bytes;

/// A macro, so that the loop is no function of its own in the debug information.
#define SPIN(steps) \
  for (unsigned step = 0, value = 1; step < (steps); ++step) benchmark::DoNotOptimize(value = value * value + step)

[[gnu::noinline]] void steady() { SPIN(20000); }
[[gnu::noinline]] void set_up() { SPIN(20000000); }
[[gnu::noinline]] void copy() {
  for (int time = 0; time < factor * factor; ++time) {
    size_t size = bytes.size() / 4;
    benchmark::DoNotOptimize(size);
    std::memmove(bytes.data(), bytes.data() + size, size);
  }
}

template <class Long, int Steps>
[[gnu::noinline]] void grows() {
  SPIN(Steps);
}

[[gnu::always_inline]] inline void hidden() { SPIN(10000 * factor); }

void plain(benchmark::State& state) {
  [[maybe_unused]] static const bool once = (set_up(), true);
  while (state.KeepRunning()) {
    steady();
    grows<std::map<std::string, std::string>, 10000 * factor>();
  }
}

void inlined(benchmark::State& state) {
  while (state.KeepRunning()) {
    steady();
    hidden();
  }
}

void copies(benchmark::State& state) {
  while (state.KeepRunning()) {
    steady();
    copy();
  }
}

void sleeps(benchmark::State& state) {
  while (state.KeepRunning()) {
    steady();
    if (factor > 1) usleep(2000);
  }
}

void reads(benchmark::State& state) {
  static const int zeros = open("/dev/zero", O_RDONLY);
  while (state.KeepRunning()) {
    steady();
    for (int time = 1; time < factor * factor; ++time)
      benchmark::DoNotOptimize(read(zeros, bytes.data(), bytes.size()));
  }
}

void paused(benchmark::State& state) {
  while (state.KeepRunning()) {
    state.PauseTiming();
    for (int time = 0; time < 3; ++time) steady();
    state.ResumeTiming();
    grows<int, 10000 * factor>();
  }
}

/// Its times are made up, since a busy machine may have no CPU to spare.
void threads(benchmark::State& state) {
  while (state.KeepRunning()) {
    std::array<std::jthread, factor == 1 ? 6 : 1> team;
    for (std::jthread& thread : team) thread = std::jthread(set_up);
    state.SetIterationTime(factor == 1 ? 0.1 : 0.18);
  }
}

}  // namespace

BENCHMARK(plain);
BENCHMARK(inlined);
BENCHMARK(copies);
BENCHMARK(sleeps);
BENCHMARK(reads);
BENCHMARK(paused);
BENCHMARK(threads)->UseManualTime();
BENCHMARK_MAIN();

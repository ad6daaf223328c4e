// A Google Benchmark suite for testing the gate. With CHANGED in its environment it is the candidate.
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace {

const bool changed = std::getenv("CHANGED") != nullptr;

void compute(int steps = 100000) {
  for (int step = 0; step < steps; ++step) benchmark::DoNotOptimize(step);
}

template <class Body>
auto* add(const char* name, Body body) {
  return benchmark::RegisterBenchmark(name, [body](benchmark::State& state) {
    while (state.KeepRunning()) body(state);
  });
}

/// Its time is made up, so that no load changes it.
auto* add_fixed(const char* name, double seconds) {
  return add(name,
             [seconds](benchmark::State& state) {
               state.SetIterationTime(seconds);
               state.counters["rate"] = NAN;
             })
      ->UseManualTime();
}

void add_verdicts() {
  add_fixed("v/same<int[2]> (a+b)", 2e-3)->Unit(changed ? benchmark::kMillisecond : benchmark::kNanosecond);
  add_fixed("v/slower", changed ? 1.85e-3 : 1e-3)->Repetitions(2)->ReportAggregatesOnly();
  add_fixed("v/faster", changed ? 1e-3 : 2e-3);
  add_fixed(changed ? "v/young" : "v/old", 1e-3);
  add("v/fails", [](benchmark::State& state) { changed ? state.SkipWithError("bad sum") : compute(); });
  add("v/crashes", [](benchmark::State& /*state*/) { changed ? std::abort() : compute(); });
  add("v/broken", [](benchmark::State& state) { state.SkipWithError("no device"); });
}

void add_oddities() {
  for (int index = 0; index < 150; ++index)
    add_fixed(("many/" + std::to_string(index)).c_str(), changed && index == 120 ? 2 : 1);
  add("many/crashes", [](benchmark::State& state) {
    if (changed) std::abort();
    state.SetIterationTime(1);
  })->UseManualTime();
  add_fixed("twin/a", 1e-3);
  add_fixed("twin/a", changed ? 1e-2 : 1e-3);
  add_fixed("twin/b", 1e-3);
  add("paused", [](benchmark::State& state) {
    usleep(2000);
    state.SetIterationTime(changed ? 1e-7 : 1e-2);
  })->UseManualTime();
}

void add_schedules() {
  add("busy", [](benchmark::State& /*state*/) { compute(changed ? 400000 : 100000); });
  add("sleeps", [](benchmark::State& /*state*/) {
    compute();
    if (changed) usleep(2000);
  })->Iterations(10);
  add("blocks", [](benchmark::State& /*state*/) {
    compute();
    if (changed) pclose(popen("sleep 0.005", "r"));
  })->Iterations(10);
  add("threads", [](benchmark::State& /*state*/) {
    if (changed) return compute(4000000);
    std::thread other([] { compute(2000000); });
    compute(2000000);
    other.join();
  })->UseRealTime();
  add("grows", [](benchmark::State& /*state*/) {
    static std::vector<char> table(changed ? 1 << 28 : 1 << 16, 1);
    static uint64_t place = 1;
    for (int step = 0; step < 10000; ++step) place = place * 6364136223846793005U + table[(place >> 20) % table.size()];
  })->Iterations(20);
  add("file", [](benchmark::State& state) {
    const int file = open("shared", O_RDWR | O_CREAT | O_TRUNC, 0666);
    const pid_t own = getpid();
    pid_t found = 0;
    const bool written = write(file, &own, sizeof own) > 0;
    compute();
    if (!written || pread(file, &found, sizeof found, 0) <= 0 || found != own) state.SkipWithError("overwritten");
    close(file);
  });
  add("port", [](benchmark::State& state) {
    static const bool bound = [] {
      const sockaddr_un address{AF_UNIX, "\0tftune-gate-test"};
      sockaddr_un own = address;
      std::snprintf(own.sun_path + 20, 20, "%s", std::getenv("PORT"));
      return bind(socket(AF_UNIX, SOCK_STREAM, 0), reinterpret_cast<const sockaddr*>(&own), sizeof own) == 0;
    }();
    bound ? compute(1000000) : state.SkipWithError("the address is in use");
  })->Iterations(100);
}

}  // namespace

int main(int argc, char** argv) {
  std::printf("[%d] Starting up\n", getpid());
  if (const char* const one = std::getenv("ONE")) {
    add_fixed(one, changed && one == std::string("slower") ? 2e-3 : 1e-3);
  } else {
    add_verdicts();
    add_oddities();
    add_schedules();
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}

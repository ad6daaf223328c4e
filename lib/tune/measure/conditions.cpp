#include "tune/measure/conditions.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "base/file.hpp"
#include "base/threads.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {
namespace {

LoadReading read_load() {
  static const LoadCounters counters;
  return counters.read();
}

double total_stolen(const LoadReading& reading) {
  return std::accumulate(reading.stolen_seconds.begin(), reading.stolen_seconds.end(), 0.0);
}

/// The time in which the CPUs were not idle, stolen time included.
double wanted_seconds(const LoadReading& before, const LoadReading& after, double seconds) {
  return static_cast<double>(after.stolen_seconds.size()) * seconds - (after.idle_seconds - before.idle_seconds);
}

/// Of this process and the children that it has reaped.
double own_cpu_seconds() {
  double seconds = 0;
  for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage usage{};
    getrusage(who, &usage);
    for (const timeval& time : {usage.ru_utime, usage.ru_stime}) seconds += time.tv_sec + 1e-6 * time.tv_usec;
  }
  return seconds;
}

}  // namespace

Waits& total_waits() {
  thread_local Waits total;
  return total;
}

void add_waits(const Waits& waits) {
  total_waits().sampled_seconds += waits.sampled_seconds;
  total_waits().waited_seconds += waits.waited_seconds;
  total_waits().others_seconds += waits.others_seconds;
}

double waited_seconds(pid_t process) {
  const std::string file = process == 0 ? "/proc/thread-self/schedstat" : fmt::format("/proc/{}/schedstat", process);
  const Descriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  char text[80] = {};  // Nanoseconds running, nanoseconds waiting, and time slices.
  const char* const second = read(input.get(), text, sizeof text - 1) > 0 ? std::strchr(text, ' ') : nullptr;
  return second == nullptr ? 0 : 1e-9 * static_cast<double>(std::strtoull(second, nullptr, 10));
}

double watch_threads(int threads, const std::function<double()>& sample) {
  // A kernel that uses fewer threads ends the others. Those that replace them have no mark, and do not count.
  thread_local double mark = HUGE_VAL;
  parallel(threads, [](int /*thread*/, int /*team*/) { mark = waited_seconds(); });
  const double start = steady_seconds();
  const double result = sample();
  std::vector<double> waits(threads);
  parallel(threads, [&](int thread, int /*team*/) { waits[thread] = std::max(waited_seconds() - mark, 0.0); });
  const double longest = std::ranges::max(waits);
  add_waits({steady_seconds() - start, longest, longest});
  return result;
}

ProgramWatch::ProgramWatch() : reading_(read_load()), started_(steady_seconds()), own_seconds_(own_cpu_seconds()) {}

void ProgramWatch::finish(double waited_seconds) const {
  const double seconds = steady_seconds() - started_;
  const double own = own_cpu_seconds() - own_seconds_;
  const LoadReading now = read_load();
  // The system's pressure covers the program's other threads, and the children of a shell.
  add_waits({seconds, std::max(waited_seconds, now.pressure_seconds - reading_.pressure_seconds),
             wanted_seconds(reading_, now, seconds) - (total_stolen(now) - total_stolen(reading_)) - own});
}

Conditions conditions_between(const LoadReading& before, const LoadReading& after, double seconds, const Waits& waits) {
  const auto share = [](double part, double whole) { return whole > 0 ? std::clamp(part / whole, 0.0, 1.0) : 0; };
  double steal =
      share(total_stolen(after) - total_stolen(before), std::max(wanted_seconds(before, after, seconds), seconds));
  // One stolen CPU of many stalls a whole team. Its counter moves in ticks, of which the first may be a rounding.
  constexpr double tick_seconds = 0.01;
  for (size_t cpu = 0; cpu < std::min(before.stolen_seconds.size(), after.stolen_seconds.size()); ++cpu)
    steal = std::max(steal, share(after.stolen_seconds[cpu] - before.stolen_seconds[cpu] - tick_seconds, seconds));
  return {.steal = steal,
          .waiting = share(std::min(waits.waited_seconds, waits.others_seconds), waits.sampled_seconds),
          .throttled = share(after.throttled_seconds - before.throttled_seconds, seconds)};
}

LoadMeter::LoadMeter() : reading_(read_load()), waits_(total_waits()), time_(steady_seconds()) {}

Conditions LoadMeter::take() {
  const LoadMeter before = std::exchange(*this, LoadMeter());
  return conditions_between(
      before.reading_, reading_, time_ - before.time_,
      {waits_.sampled_seconds - before.waits_.sampled_seconds, waits_.waited_seconds - before.waits_.waited_seconds,
       waits_.others_seconds - before.waits_.others_seconds});
}

Conditions mean(const std::vector<Conditions>& all) {
  Conditions result;
  for (const Conditions& one : all) {
    for (const auto cause : {&Conditions::steal, &Conditions::waiting, &Conditions::throttled})
      result.*cause += one.*cause / static_cast<double>(all.size());
  }
  return result;
}

bool under_load_by_environment() {
  const char* const value = std::getenv("TFTUNE_UNDER_LOAD");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace tftune

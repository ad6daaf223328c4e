// Any program. Each name under which it prints a time is a benchmark; without one, the whole process is.
#include "base/fail.hpp"
#include "gate/harness/harness.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

Readings readings_of(const CommandResult& result) {
  Readings readings;
  const auto shown = [](const std::string& name) { return name.empty() ? "own time" : name; };
  for (const auto& [name, printed] : result.printed_ns) readings[shown(name)].ns = median(printed);
  for (const auto& [name, fault] : result.bad_times) readings[shown(name)] = {Reading::State::unreadable, fault};
  return readings;
}

class ProcessHarness final : public Harness {
 public:
  using Harness::Harness;

  /// This run also fills the page cache. Its times do not count.
  std::vector<std::string> list() override {
    start_seconds = INFINITY;
    const CommandResult result = program_.hides_suite ? program_.run() : probe();
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    std::vector<std::string> names;
    for (const auto& reading : readings_of(result)) names.push_back(reading.first);
    if (!names.empty()) return names;
    if (const std::vector<std::string_view> titles = suites_that_ran(result); !titles.empty()) {
      const auto kind = std::ranges::find(harness_kinds(), titles.front(), &HarnessKind::title);
      if (kind != harness_kinds().end()) throw HiddenSuite(*kind);
      refuse(fmt::format("uses {}, which runs for a set time", titles.front()));
    }
    // The first run may have been slow for cold caches, so a second one must agree.
    if (program_.side == baseline_side && ends_by_the_clock(result) &&
        ends_by_the_clock(program_.run({.unwatched = true})))
      refuse("runs for a set time: with a fifth of its CPU time, it ends about as soon");
    usual_waits_ = shell_waits(program_);
    return {whole_process};
  }

  Readings run(std::span<const std::string> /*names*/, double /*seconds*/, std::string& failure) override {
    const CommandResult result = program_.run();
    failure = result.failure;
    if (!failure.empty()) return {};
    Readings readings = readings_of(result);
    Reading whole{.ns = program_.terms.by_cpu_time() ? result.cpu_ns : result.wall_ns, .peak_bytes = result.peak_bytes};
    if (readings.empty()) whole.usage = usage_of(result, usual_waits_);
    readings.try_emplace(whole_process, whole);
    return readings;
  }

 private:
  /// A run in which frameworks give themselves away before they time anything. The program's own times go first.
  CommandResult probe() {
    Environment environment;
    std::map<std::filesystem::path, const HarnessKind*> signs;
    for (const HarnessKind* kind : harness_kinds()) {
      if (kind->probe == nullptr) continue;
      const std::filesystem::path file = program_.scratch(fmt::format("{}.sign", kind->name));
      signs[file] = kind;
      environment.merge(kind->probe(file));
    }
    CommandResult result = program_.run({.environment = environment});
    for (const auto& [file, kind] : signs) {
      if (!std::filesystem::exists(file)) continue;
      if (result.printed_ns.empty()) throw HiddenSuite(kind);
      return program_.run();
    }
    return result;
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    reject(
        "{} {}. The time of its process would not show a slowdown. Have it print a line "
        "`tftune-time-ns: NAME NANOSECONDS` for each benchmark, or do a fixed amount of work",
        side_name(program_.side), reason);
  }

  /// A program with fixed work takes as much CPU time when it is stalled, and five times as long.
  bool ends_by_the_clock(const CommandResult& usual) {
    constexpr double least_cpu_ns = 2e7;  // Enough for several stalls.
    if (usual.cpu_ns < least_cpu_ns || usual.cpu_ns < usual.wall_ns / 10) return false;
    // On a busy machine it had only a share of a CPU, and must now get a fifth of that.
    const double factor = 5 / std::min(usual.cpu_ns / usual.wall_ns, 1.0) - 1;
    const CommandResult stalled =
        program_.run({.unwatched = true, .stall_factor = factor, .stalled_seconds = 3e-9 * usual.wall_ns});
    return stalled.failure.empty() && stalled.cpu_ns < usual.cpu_ns / 2;
  }

  int64_t usual_waits_ = 0;
};

}  // namespace

const HarnessKind process_harness{"process", "program", "", 0, make_harness<ProcessHarness>};

}  // namespace tftune

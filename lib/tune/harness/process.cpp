// Any program. Each name under which it prints a time is a benchmark; without one, the whole process is.
#include "base/fail.hpp"
#include "tune/harness/harness.hpp"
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
    const CommandResult result = program_.run();
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    std::vector<std::string> names;
    for (const auto& reading : readings_of(result)) names.push_back(reading.first);
    if (!names.empty()) return names;
    usual_waits_ = shell_waits(program_);
    return {whole_process};
  }

  Readings run(std::span<const std::string> /*names*/, Clock clock, double /*seconds*/, std::string& failure) override {
    const CommandResult result = program_.run();
    failure = result.failure;
    if (!failure.empty()) return {};
    Readings readings = readings_of(result);
    Reading whole{.ns = clock == Clock::cpu ? result.cpu_ns : result.wall_ns, .peak_bytes = result.peak_bytes};
    if (readings.empty()) whole.usage = usage_of(result, usual_waits_);
    readings.try_emplace(whole_process, whole);
    return readings;
  }

 private:
  int64_t usual_waits_ = 0;
};

}  // namespace

const HarnessKind process_harness{
    "process",
    "program",
    [](const LastCommand& /*command*/) { return true; },
    "",
    0.025,
    [](Program& program) -> std::unique_ptr<Harness> { return std::make_unique<ProcessHarness>(program); }};

}  // namespace tftune

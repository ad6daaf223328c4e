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
    const CommandResult result = program_.run();
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    std::vector<std::string> names;
    for (const auto& reading : readings_of(result)) names.push_back(reading.first);
    if (!names.empty()) return names;
    for (const HarnessKind* kind : harness_kinds()) {
      if (kind->output_mark.empty() || (result.output + result.errors).find(kind->output_mark) == std::string::npos)
        continue;
      note = fmt::format(
          "this looks like a {} suite, and is timed as one process, which hides how fast its benchmarks are; "
          "if the command passes added arguments on to the suite, use --harness {}",
          kind->title, kind->name);
    }
    usual_waits_ = shell_waits(program_);
    return {whole_process};
  }

  Readings run(std::span<const std::string> /*names*/, Clock clock, std::string& failure) override {
    const CommandResult result = program_.run();
    failure = result.failure;
    if (!failure.empty()) return {};
    Readings readings = readings_of(result);
    Reading whole{.ns = clock == Clock::cpu ? result.cpu_ns : result.wall_ns, .peak_bytes = result.peak_bytes};
    if (readings.empty()) whole.usage = usage_of(result, usual_waits_);
    readings.try_emplace(whole_process, whole);
    return readings;
  }

  bool shares_runs() const override { return true; }

 private:
  int64_t usual_waits_ = 0;
};

}  // namespace

const HarnessKind process_harness{
    "process", "program", [](const LastCommand& /*command*/) { return true; }, "",
    [](Program& program) -> std::unique_ptr<Harness> { return std::make_unique<ProcessHarness>(program); }};

}  // namespace tftune

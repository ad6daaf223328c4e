// Google Benchmark. Each benchmark runs in a process of its own, which writes its result to a JSON file.
#include "base/fail.hpp"
#include "tune/harness/harness.hpp"

namespace tftune {
namespace {

constexpr std::string_view gbench_mark = "Run on (";

/// Long enough for two programs on one CPU to take several turns each.
constexpr double shortest_gbench_seconds = 0.025;

/// A counter that is not finite is written as a word that JSON lacks.
Json parse_gbench_report(std::string text) {
  for (const std::string_view word : {"\": NaN", "\": -NaN", "\": Infinity", "\": -Infinity"}) {
    for (size_t at = 0; (at = text.find(word, at)) != std::string::npos;) text.replace(at, word.size(), "\": null");
  }
  return Json::parse(text, nullptr, false);
}

class GoogleBenchmark final : public Harness {
 public:
  using Harness::Harness;

  std::vector<std::string> list() override {
    CommandResult result;
    start_seconds = INFINITY;
    for (int attempt = 0; attempt < 2; ++attempt) {
      result = program_.run({"--benchmark_list_tests=true", "--benchmark_format=console"});
      if (!result.failure.empty()) throw ListingFailed(result.failure);
      if (result.errors.find(gbench_mark) != std::string::npos)
        reject("the {} ran its benchmarks when asked to list them; it must pass its arguments on", program_.side);
      usual_waits_ = std::min(usual_waits_, result.waits);
      start_seconds = std::min(start_seconds, 1e-9 * result.wall_ns);
    }
    usual_waits_ = std::max(usual_waits_, shell_waits(program_));
    seconds_ = std::max(shortest_gbench_seconds, start_seconds / 2);
    // What the program itself prints as it starts is no name.
    const std::vector<std::string> own = split(
        program_.run({"--benchmark_list_tests=true", "--benchmark_format=console", "--benchmark_filter=^$"}).output,
        '\n');
    std::vector<std::string> names = split(result.output, '\n');
    std::erase_if(names, [&](const std::string& name) { return name.empty() || std::ranges::count(own, name) > 0; });
    return names;
  }

  Readings run(std::span<const std::string> names, Clock clock, double /*seconds*/, std::string& failure) override {
    const std::string& name = names.front();
    const std::filesystem::path file = program_.scratch("report.json");
    // Versions since 1.8 prefer the time with a unit, and those before take none.
    const CommandResult result =
        program_.run({fmt::format("--benchmark_filter=^{}$", regex_literal(name)),
                      fmt::format("--benchmark_min_time={:.3f}", seconds_), "--benchmark_repetitions=1",
                      "--benchmark_out_format=json", "--benchmark_out=" + file.string()});
    failure = result.failure;
    if (!failure.empty() || !std::filesystem::exists(file)) return {};
    const std::string text = read_file(file, gibi);
    const Json report = parse_gbench_report(text);
    if (text.empty()) return {};
    Reading reading;
    try {
      reading = reading_of(array_at(report, "benchmarks"), result, name);
    } catch (const Error& error) {
      reading = {Reading::State::unreadable, fmt::format("its report is not sound: {}", error.what())};
    }
    if (reading.usage) {
      reading.usage->written_bytes -= std::ssize(text);
      if (clock == Clock::cpu) reading.ns = reading.usage->cpu_ns;
    }
    reading.peak_bytes = result.peak_bytes;
    return {{name, reading}};
  }

 private:
  /// A benchmark that sets its own repetitions has a row for each, or only their aggregates.
  Reading reading_of(const Json& rows, const CommandResult& result, const std::string& name) const {
    static const std::map<std::string, double> units{{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    if (rows.empty()) reject("it has no result");
    const auto mean = std::ranges::find_if(
        rows, [](const Json& row) { return row.contains("aggregate_name") && row["aggregate_name"] == "mean"; });
    const Json& row = mean != rows.end() ? *mean : rows.front();
    if (row.contains("error_message")) return {Reading::State::failed, text_at(row, "error_message")};
    if (row.contains("skip_message")) return {Reading::State::skipped, text_at(row, "skip_message")};
    const auto unit = units.find(text_at(row, "time_unit"));
    if (unit == units.end()) reject("it has the unit '{}'", text_at(row, "time_unit"));
    Usage usage = usage_of(result, usual_waits_);
    usage.wall_ns = unit->second * number_at(row, "real_time");
    usage.cpu_ns = unit->second * number_at(row, "cpu_time");
    usage.parallel |= row.contains("threads") && row["threads"] > 1;
    if (name.find("/manual_time") != std::string::npos) return {.ns = usage.wall_ns};
    return {.ns = usage.wall_ns, .usage = usage};
  }

  int64_t usual_waits_ = INT32_MAX;
  double seconds_ = 0;
};

}  // namespace

const HarnessKind gbench_harness{
    "gbench", "Google Benchmark",
    // A static build has the flag's description, and a dynamic one the library's function.
    [](const LastCommand& command) {
      return starts_executable_with(command, {"[--benchmark_list_tests={true|false}]",
                                              "_ZN9benchmark22RunSpecifiedBenchmarks", "libbenchmark_main.so"});
    },
    gbench_mark, 0.025,
    [](Program& program) -> std::unique_ptr<Harness> { return std::make_unique<GoogleBenchmark>(program); }};

}  // namespace tftune

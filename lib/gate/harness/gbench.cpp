// Google Benchmark. It takes each flag from the environment too, so its programs may be several, and behind a script.
#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>
#include <future>
#include <sstream>

#include "base/fail.hpp"
#include "gate/harness/harness.hpp"

namespace tftune {
namespace {

constexpr std::string_view gbench_mark = "Run on (";

/// What the programs that `run` starts write to `path`. In a plain file, each would overwrite the one before.
std::string written_to_pipe(const std::filesystem::path& path, const std::function<void()>& run) {
  if (mkfifo(path.c_str(), 0600) != 0) fail_on_file("make", path);
  std::future<std::string> text;  // It ends once the descriptor below is closed.
  {
    const Descriptor writer(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!writer.valid()) fail_on_file("open", path);
    text = std::async(std::launch::async, [pipe = std::ifstream(path)]() mutable {
      return std::string(std::istreambuf_iterator<char>(pipe), {});
    });
    run();
  }
  return text.get();
}

/// The rows of one report after another, by benchmark.
std::map<std::string, std::vector<Json>> gbench_rows(std::string text) {
  // A counter that is not finite is written as a word that JSON lacks.
  for (const std::string_view word : {"\": NaN", "\": -NaN", "\": Infinity", "\": -Infinity"})
    text = replaced(text, word, "\": null");
  std::map<std::string, std::vector<Json>> rows;
  constexpr std::string_view report_end = "\n}\n";
  for (size_t start = 0, end = 0; (end = text.find(report_end, start)) != std::string::npos; start = end) {
    end += report_end.size();
    const Json report = parse_json(std::string_view(text).substr(start, end - start));
    for (const Json& row : array_at(report, "benchmarks"))
      rows[text_at(row, row.contains("run_name") ? "run_name" : "name")].push_back(row);
  }
  return rows;
}

/// Takes out of a listing the line that is most like one that the program prints by itself, perhaps with another time.
void erase_own_line(std::vector<std::string>& listing, const std::string& own) {
  const auto letters = [](std::string line) {
    std::erase_if(line, [](unsigned char letter) { return std::isdigit(letter) != 0; });
    return line;
  };
  const std::string wanted = letters(own);
  const auto likeness = [&](const std::string& line) {
    const std::string found = letters(line);
    return std::pair(found == wanted, std::ranges::mismatch(wanted, found).in1 - wanted.begin());
  };
  const auto best = std::ranges::max_element(listing, {}, likeness);
  if (best != listing.end() && 2 * likeness(*best).second >= std::ssize(wanted)) listing.erase(best);
}

class GoogleBenchmark final : public Harness {
 public:
  using Harness::Harness;

  std::vector<std::string> list() override {
    const std::filesystem::path file = program_.scratch("unused.json");
    const auto start = [&](const Environment& flags) {
      CommandResult result = run_with(flags, file, 0);
      if (!result.failure.empty()) throw ListingFailed(result.failure);
      usual_waits_ = std::min(usual_waits_, result.waits);
      start_seconds = std::min(start_seconds, 1e-9 * result.wall_ns);
      return result;
    };
    start_seconds = INFINITY;
    std::vector<std::string> names = split(start({{"LIST_TESTS", "true"}}).output, '\n');
    const CommandResult idle = start({{"FILTER", "^$"}});
    const bool written = std::filesystem::exists(file);
    if ((idle.output + idle.errors).find(gbench_mark) != std::string::npos ||
        (written && std::filesystem::file_size(file) > 0))
      refuse_hidden_suite(gbench_harness, "it runs benchmarks that the gate did not ask for");
    if (!written) refuse_hidden_suite(gbench_harness, "it does not write its results where the gate asks");
    refuse_suites_beside(program_, suites_that_ran(idle));
    usual_waits_ = std::max(usual_waits_, shell_waits(program_));
    std::erase(names, "");
    for (const std::string& line : split(idle.output, '\n')) {
      if (!line.empty()) erase_own_line(names, line);
    }
    return names;
  }

  Readings run(std::span<const std::string> names, double seconds, std::string& failure) override {
    std::vector<std::string> literals(names.size());
    std::ranges::transform(names, literals.begin(), regex_literal);
    const std::filesystem::path pipe = program_.scratch("report");
    CommandResult result;
    const std::string text = written_to_pipe(pipe, [&] {
      result = run_with({{"FILTER", fmt::format("^({})$", fmt::join(literals, "|"))}}, pipe, seconds);
    });
    failure = result.failure;
    if (!failure.empty()) return {};
    result.written_bytes -= std::ssize(text);
    Readings readings;
    try {
      const auto rows = gbench_rows(text);
      for (const std::string& name : names) {
        if (!rows.contains(name)) continue;
        Reading& reading = readings[name] = reading_of(rows.at(name), result, name);
        if (reading.usage && program_.terms.by_cpu_time()) reading.ns = reading.usage->cpu_ns;
        reading.peak_bytes = result.peak_bytes;
      }
    } catch (const Error& error) {
      failure = fmt::format("its report is not sound: {}", error.what());
    }
    return readings;
  }

 private:
  /// The flags are named in capitals. As arguments they override the user's own.
  CommandResult run_with(Environment flags, const std::filesystem::path& report, double seconds) {
    // Versions since 1.8 prefer the time with a unit, and those before take none.
    flags.insert({{"MIN_TIME", fmt::format("{:.9f}", seconds)},
                  {"REPETITIONS", "1"},
                  {"FORMAT", "console"},
                  {"OUT_FORMAT", "json"},
                  {"OUT", report}});
    std::vector<std::string> arguments;
    Environment environment;
    for (const auto& [name, value] : flags) {
      environment["BENCHMARK_" + name] = value;
      if (!program_.hides_suite) arguments.push_back(fmt::format("--benchmark_{}={}", lower_case(name), value));
    }
    return program_.run({.arguments = arguments, .environment = environment});
  }

  /// A benchmark that sets its own repetitions has a row for each, or only their aggregates.
  Reading reading_of(const std::vector<Json>& rows, const CommandResult& result, const std::string& name) const {
    static const std::map<std::string, double> units{{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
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
};

}  // namespace

const HarnessKind gbench_harness{
    .name = "gbench",
    .title = "Google Benchmark",
    .output_mark = gbench_mark,
    .sample_seconds = 0.025,  // Long enough for two programs on one CPU to take several turns each.
    .make = make_harness<GoogleBenchmark>,
    // A static build has the flag's description, and a dynamic one the library's function.
    .executable_marks = {"[--benchmark_list_tests={true|false}]", "_ZN9benchmark22RunSpecifiedBenchmarks",
                         "libbenchmark_main.so"},
    .probe = [](const std::filesystem::path& file) {
      return Environment{{"BENCHMARK_LIST_TESTS", "true"}, {"BENCHMARK_OUT", file}};
    }};

}  // namespace tftune

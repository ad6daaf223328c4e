// Catch2, versions 2 and 3. It has only a wall clock, no list of benchmarks, and selects only whole test cases.
#include <charconv>

#include "base/fail.hpp"
#include "gate/harness/executables.hpp"

namespace tftune {
namespace {

constexpr std::string_view catch2_flag = "--benchmark-no-analysis";

/// Further specs narrow the last of the user's, unless a comma comes first. So this one ends it with no match.
constexpr std::string_view no_test_case = "[tftune-none]";

constexpr int all_skipped_exit_code = 4;

struct CatchBenchmark {
  std::string name;
  double ns = 0;
  double sample_seconds = 0;
};

struct CatchCase {
  std::string name;
  std::vector<CatchBenchmark> benchmarks{};
  std::optional<Reading> outcome{};  ///< If it failed or skipped.
};

std::string xml_text(std::string text) {
  for (const auto& [entity, letter] : {std::pair{"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&amp;", "&"}})
    text = replaced(text, entity, letter);
  return std::string(trim(text));
}

std::string xml_attribute(const std::string& tag, std::string_view name) {
  const std::string opening = fmt::format(" {}=\"", name);
  if (tag.find(opening) == std::string::npos) return "";
  const size_t start = tag.find(opening) + opening.size();
  return xml_text(tag.substr(start, tag.find('"', start) - start));
}

double xml_number(const std::string& tag, std::string_view name) {
  const std::string text = xml_attribute(tag, name);
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// The test cases that ended. Catch2 escapes every '<' that starts no tag.
std::vector<CatchCase> parse_catch_report(const std::string& report) {
  std::vector<CatchCase> cases;
  CatchCase current;
  std::vector<std::string> path;
  std::map<std::string, int> uses;
  std::string reason;
  for (const std::string& tag : split(report, '<')) {
    const std::string element = tag.substr(0, tag.find_first_of(" >"));
    if (element == "TestCase") {
      current = {xml_attribute(tag, "name")};
      path = {current.name};
      reason.clear();
    } else if (element == "Section") {
      path.push_back(xml_attribute(tag, "name"));
    } else if (element == "/Section" && !path.empty()) {
      path.pop_back();
    } else if (element == "BenchmarkResults") {
      // A generator, or a section that follows, runs the same BENCHMARK again.
      std::string name = fmt::format("{}/{}", fmt::join(path, "/"), xml_attribute(tag, "name"));
      if (const int use = ++uses[name]; use > 1) name += fmt::format(" #{}", use);
      current.benchmarks.push_back({name, 0, 1e-9 * xml_number(tag, "iterations")});
    } else if (element == "mean" && !current.benchmarks.empty()) {
      current.benchmarks.back().ns = xml_number(tag, "value");
      current.benchmarks.back().sample_seconds *= current.benchmarks.back().ns;
    } else if (element == "failed") {
      current.outcome = {Reading::State::failed, xml_attribute(tag, "message")};
    } else if (std::set<std::string_view>{"Exception", "Failure", "FatalErrorCondition", "Original", "Skip"}.contains(
                   element)) {
      reason = xml_text(tag.substr(tag.find('>') + 1));
      if (element == "Skip" && !current.outcome) current.outcome = {Reading::State::skipped, reason};
    } else if (element == "OverallResult") {
      if (xml_attribute(tag, "success") != "true" &&
          (!current.outcome || current.outcome->state != Reading::State::failed))
        current.outcome = {Reading::State::failed, reason};
      cases.push_back(current);
    }
  }
  return cases;
}

class Catch2 final : public SuiteExecutable {
 public:
  using SuiteExecutable::SuiteExecutable;

  std::vector<std::string> list() override {
    if (invocation_.file.empty()) check_script();
    std::string failure;
    std::vector<std::string> names;
    bool explained = false;
    for (const CatchCase& test : run_cases("", 1, 0, failure)) {
      const bool failed = test.outcome && test.outcome->state == Reading::State::failed;
      // It may have failed before its benchmarks.
      if (failed && test.benchmarks.empty())
        throw ListingFailed(fmt::format("in {}: {}", test.name, test.outcome->note));
      explained |= failed;
      runs_tests = true;
      for (const CatchBenchmark& benchmark : test.benchmarks) {
        names.push_back(benchmark.name);
        case_of_[benchmark.name] = test.name;
      }
    }
    if (!failure.empty() && (!explained || crashed_)) throw ListingFailed(failure);
    if (names.empty()) return names;
    for (const CatchCase& test : run_cases(std::string(no_test_case), 1, 0, failure)) unavoidable_.insert(test.name);
    start_seconds = 1;  // Each process first spends about this long on measuring its clock.
    return names;
  }

  Readings run(std::span<const std::string> names, double seconds, std::string& failure) override {
    std::set<std::string> wanted = unavoidable_;
    for (const std::string& name : names) wanted.insert(case_of_.at(name));
    std::string spec(no_test_case);
    double round_seconds = 1e-6;
    for (const std::string& test : wanted) {
      spec += ",\"";
      for (const char letter : test) spec += std::string(std::strchr("\\,\"", letter) != nullptr ? "\\" : "") + letter;
      spec += '"';
      round_seconds += round_seconds_[test];
    }
    // All the benchmarks of a process take the same number of samples, so they share the time.
    const auto count = std::ranges::count_if(case_of_, [&](const auto& one) { return wanted.contains(one.second); });
    const auto samples = static_cast<int64_t>(std::ceil(static_cast<double>(count) * seconds / round_seconds));
    Readings readings;
    for (const CatchCase& test : run_cases(spec, std::clamp<int64_t>(samples, 1, 100000), seconds / 10, failure)) {
      const bool failed = test.outcome && test.outcome->state == Reading::State::failed;
      for (const std::string& name : names) {
        if (test.outcome && case_of_.at(name) == test.name) readings[name] = *test.outcome;
      }
      for (const CatchBenchmark& benchmark : test.benchmarks) {
        if (!failed) readings[benchmark.name] = {.ns = benchmark.ns};
      }
    }
    return readings;
  }

 private:
  /// A second executable would overwrite the first one's report.
  void check_script() {
    const CommandResult result = program_.run({.arguments = {"--libidentify"}});
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    const std::vector<std::string> lines = split(result.output, '\n');
    if (std::ranges::count_if(lines, [](const std::string& line) { return line.starts_with("framework:"); }) != 1 ||
        result.output.find(catch2_harness.output_mark) != std::string::npos)
      throw ListingFailed("it does not pass its arguments on to one Catch2 executable");
  }

  /// An empty spec leaves the user's choice of test cases.
  std::vector<CatchCase> run_cases(const std::string& spec, int64_t samples, double warmup_seconds,
                                   std::string& failure) {
    std::set<std::string> replaced{
        "abortx", "benchmark-samples", "benchmark-warmup-time", "o", "out", "r", "reporter", "w", "warn", "x"};
    if (!spec.empty()) replaced.insert({"shard-count", "shard-index"});
    std::vector<std::string> arguments =
        arguments_without(replaced, {"a", "abort", "benchmark-no-analysis", "s", "success"});
    const std::filesystem::path file = program_.scratch("report.xml");
    arguments.insert(arguments.end(),
                     {"--reporter", "xml", "--out", file, std::string(catch2_flag), "--benchmark-samples",
                      std::to_string(samples), "--benchmark-warmup-time", fmt::format("{:.0f}", 1e3 * warmup_seconds)});
    if (!spec.empty()) arguments.push_back(spec);
    const CommandResult result = start(arguments);
    const std::string report = std::filesystem::exists(file) ? read_file(file, gibi) : "";
    crashed_ = report.find("<FatalErrorCondition") != std::string::npos || report.find("</Catch") == std::string::npos;
    failure =
        result.exit_code == all_skipped_exit_code && report.find("<Skip") != std::string::npos ? "" : result.failure;
    std::vector<CatchCase> cases = parse_catch_report(report);
    for (const CatchCase& test : cases) {
      double& sum = round_seconds_[test.name] = 0;
      for (const CatchBenchmark& benchmark : test.benchmarks) sum += std::max(benchmark.sample_seconds, 1e-5);
    }
    if (crashed_ && !failure.empty() && !cases.empty() && cases.back().outcome)
      failure = fmt::format("in {}: {}", cases.back().name, cases.back().outcome->note);
    return cases;
  }

  std::map<std::string, std::string> case_of_;
  std::map<std::string, double> round_seconds_;  ///< What one sample of each of a test case's benchmarks takes.
  std::set<std::string> unavoidable_;            ///< Selected by a spec of the user's that ends in a comma.
  bool crashed_ = false;                         ///< The last run did not reach all its test cases.
};

std::unique_ptr<Harness> make_catch2(Program& program) {
  return executables_harness(program, {&catch2_harness, open_executable<Catch2>});
}

}  // namespace

const HarnessKind catch2_harness{.name = "catch2",
                                 .title = "Catch2",
                                 .output_mark = "benchmark name     ",
                                 .sample_seconds = 0.1,
                                 .make = make_catch2,
                                 // A static build has the flag, and a dynamic one the library's name.
                                 .executable_marks = {catch2_flag, "libCatch2"}};

}  // namespace tftune

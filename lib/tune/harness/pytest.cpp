// pytest-benchmark. pytest loads the plug-in of pytest_plugin.py, which selects the tests and reports on each.
#include <fstream>

#include "base/fail.hpp"
#include "tune/harness/harness.hpp"

namespace tftune {
namespace {

constexpr const char* pytest_plugin =
#include "pytest_plugin.inc"
    ;

constexpr int no_tests_exit_code = 5;

class PytestBenchmark final : public Harness {
 public:
  explicit PytestBenchmark(Program& program) : Harness(program), text_(program.command.text) {
    const std::filesystem::path file = program.scratch("tftune_gate_plugin.py");
    std::ofstream(file) << pytest_plugin;
    const std::string inherited = variable_in(program.command.environment, "PYTHONPATH");
    environment_ = {{"TFTUNE_PYTEST_FOLDER", file.parent_path()},
                    {"PYTHONPATH", file.parent_path().string() + (inherited.empty() ? "" : ":" + inherited)}};
    // A command that sets the path itself must keep the plug-in on it.
    constexpr std::string_view assignment = "PYTHONPATH=";
    for (size_t at = 0; (at = text_.find(assignment, at)) != std::string::npos;)
      text_.insert(at += assignment.size(), "${TFTUNE_PYTEST_FOLDER}:");
  }

  std::vector<std::string> list() override {
    start_seconds = INFINITY;
    std::vector<std::string> names;
    const CommandResult result =
        ask(nullptr, {"--collect-only"}, [&](const Json& line) { names.push_back(text_at(line, "name")); });
    if (!result.failure.empty() && result.exit_code != no_tests_exit_code) throw ListingFailed(result.failure);
    return names;
  }

  Readings run(std::span<const std::string> names, Clock clock, double /*seconds*/, std::string& failure) override {
    std::vector<std::string> arguments{"--benchmark-only", "--benchmark-enable", "--benchmark-max-time=0.05",
                                       "--benchmark-min-time=0.0005", "--benchmark-min-rounds=2"};
    if (clock == Clock::cpu) arguments.emplace_back("--benchmark-timer=time.process_time");
    Readings readings;
    const CommandResult result = ask(std::vector(names.begin(), names.end()), arguments,
                                     [&](const Json& line) { readings[text_at(line, "name")] = reading_of(line); });
    for (auto& reading : readings) reading.second.peak_bytes = result.peak_bytes;
    failure = result.failure;
    return readings;
  }

 private:
  static Reading reading_of(const Json& line) {
    if (line.contains("skipped")) return {Reading::State::skipped, text_at(line, "skipped")};
    if (line.contains("failed")) return {Reading::State::failed, text_at(line, "failed")};
    Reading reading{.ns = number_at(line, "ns")};
    if (line.contains("cpu_ns")) {
      const double wall_ns = number_at(line, "wall_ns");
      const double cpu_ns = number_at(line, "cpu_ns");
      reading.usage = {wall_ns, cpu_ns, line["parallel"] == true, integer_at(line, "waits"),
                       integer_at(line, "written")};
    }
    return reading;
  }

  /// The plug-in runs the tests of these names, or with null lists them all. It writes a line of JSON for each.
  CommandResult ask(const Json& names, std::vector<std::string> arguments,
                    const std::function<void(const Json&)>& take) {
    std::ofstream(program_.scratch("request.json"))
        << dump({{"names", names}, {"tree", program_.command.tree.string()}});
    const std::filesystem::path file = program_.scratch("report.jsonl");
    arguments.insert(arguments.end(),
                     {"-p", "tftune_gate_plugin", "-o", "cache_dir=" + (file.parent_path() / "cache").string()});
    CommandResult result = program_.run_instead(text_, arguments, environment_);
    std::ifstream report(file);
    for (std::string text; std::getline(report, text);) {
      take(parse_json(text));
    }
    return result;
  }

  std::string text_;
  Environment environment_;
};

}  // namespace

const HarnessKind pytest_harness{
    "pytest",
    "pytest-benchmark",
    [](const LastCommand& command) {
      return std::ranges::any_of(command.words, [](const std::string& word) {
        const std::string name = std::filesystem::path(word).filename();
        return name == "pytest" || name == "pytest-3" || name == "py.test";
      });
    },
    "OPS: Operations Per Second",
    0.025,
    [](Program& program) -> std::unique_ptr<Harness> { return std::make_unique<PytestBenchmark>(program); }};

}  // namespace tftune

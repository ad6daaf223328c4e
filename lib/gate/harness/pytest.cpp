// pytest-benchmark and pytest-codspeed. The environment has pytest load the plug-in of pytest_plugin.py, which selects
// the tests and reports on each.
#include <fstream>

#include "base/fail.hpp"
#include "gate/harness/harness.hpp"

namespace tftune {
namespace {

constexpr const char* pytest_plugin =
#include "pytest_plugin.inc"
    ;

class PytestBenchmark final : public Harness {
 public:
  explicit PytestBenchmark(Program& program) : Harness(program) {
    const std::filesystem::path file = program.scratch("tftune_gate_plugin.py");
    std::ofstream(file) << pytest_plugin;
    const std::filesystem::path folder = file.parent_path();
    environment_ = {{"TFTUNE_PYTEST_FOLDER", folder}, {"CODSPEED_PROFILE_FOLDER", folder}};
    environment_.insert(program.command.environment.begin(), program.command.environment.end());
    search_first(environment_, "PYTHONPATH", folder);
    search_first(environment_, "PYTEST_PLUGINS", file.stem(), ',');
    search_first(environment_, "PYTEST_ADDOPTS", "-o cache_dir=" + shell_word((folder / "cache").native()), ' ');
    // A command that sets the path itself must keep the plug-in on it.
    text_ = replaced(program.command.text, "PYTHONPATH=", "PYTHONPATH=${TFTUNE_PYTEST_FOLDER}:");
  }

  std::vector<std::string> list() override {
    std::vector<std::string> names;
    runs_tests = true;
    const CommandResult result = ask({{"names", nullptr}}, [&](const Json& line) {
      if (line.contains("unselected")) runs_tests = false;
      if (line.contains("name")) names.push_back(text_at(line, "name"));
    });
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    if (!names.empty()) refuse_suites_beside(program_, suites_that_ran(result));
    start_seconds = 1e-9 * result.wall_ns;
    return names;
  }

  Readings run(std::span<const std::string> names, double seconds, std::string& failure) override {
    Readings readings;
    const CommandResult result = ask({{"names", std::vector(names.begin(), names.end())},
                                      {"seconds", seconds},
                                      {"cpu", program_.terms.by_cpu_time()}},
                                     [&](const Json& line) { readings[text_at(line, "name")] = reading_of(line); });
    for (auto& reading : readings) reading.second.peak_bytes = result.peak_bytes;
    failure = result.failure;
    return readings;
  }

 private:
  static Reading reading_of(const Json& line) {
    if (line.contains("foreign")) {
      reject("the `benchmark` fixture of {} is a {}; the gate needs that of pytest-benchmark or pytest-codspeed",
             text_at(line, "name"), text_at(line, "foreign"));
    }
    if (line.contains("skipped")) return {Reading::State::skipped, text_at(line, "skipped")};
    if (line.contains("failed")) return {Reading::State::failed, text_at(line, "failed")};
    if (!line.contains("ns")) return {Reading::State::unreadable, "it does not call its benchmark fixture"};
    Reading reading{.ns = number_at(line, "ns")};
    if (line.contains("cpu_ns")) {
      const double wall_ns = number_at(line, "wall_ns");
      const double cpu_ns = number_at(line, "cpu_ns");
      reading.usage = {wall_ns, cpu_ns, line["parallel"] == true, integer_at(line, "waits"),
                       integer_at(line, "written")};
    }
    return reading;
  }

  /// The plug-in runs the tests of the request's names, or with null lists them all. It writes a line of JSON for each.
  CommandResult ask(const Json& request, const std::function<void(const Json&)>& take) {
    std::ofstream(program_.scratch("request.json")) << dump(request);
    const std::filesystem::path file = program_.scratch("report.jsonl");
    CommandResult result = program_.run({.text = text_, .environment = environment_});
    std::ifstream report(file);
    for (std::string text; std::getline(report, text);) take(parse_json(text));
    return result;
  }

  std::string text_;
  Environment environment_;
};

Environment probe_pytest(const std::filesystem::path& file) {
  return {{"PYTEST_ADDOPTS", "--collect-only -p no:cacheprovider --junitxml=" + shell_word(file.native())}};
}

}  // namespace

const HarnessKind pytest_harness{.name = "pytest",
                                 .title = "pytest",
                                 .output_mark = "OPS: Operations Per Second",
                                 .sample_seconds = 0.05,
                                 .make = make_harness<PytestBenchmark>,
                                 .programs = {"pytest", "pytest-3", "py.test"},
                                 .probe = probe_pytest,
                                 .name_start = "test",
                                 .name_separator = "::"};

}  // namespace tftune

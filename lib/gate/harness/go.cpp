// Go's package testing: `go test -bench`, or the executable of `go test -c`. It has only a wall clock.
#include <charconv>

#include "base/fail.hpp"
#include "gate/harness/executables.hpp"

namespace tftune {
namespace {

struct GoBenchmark {
  std::string package, name;
  std::optional<Reading> reading{};  ///< Nothing if it only has sub-benchmarks, or never ended.
  std::string log{};                 ///< Its last line.
};

/// Reads the output of -test.v, which names each benchmark on a line of its own as it starts.
class GoOutput {
 public:
  explicit GoOutput(const std::string& output) {
    for (const std::string& line : split(output, '\n')) add(line);
  }

  std::vector<GoBenchmark> benchmarks;
  bool ended = false;

 private:
  /// What a benchmark prints without a newline comes before Go's own text, on the same line.
  void add(const std::string& line) {
    const std::vector<std::string> fields = split(line, '\t');
    const auto result = std::ranges::adjacent_find(fields, [](const std::string& name, const std::string& count) {
      return !name_in(name).empty() && !count.empty() && count.find_first_not_of("0123456789") == std::string::npos;
    });
    const std::string name = name_in(line);
    if (line == "PASS" || line == "FAIL") {
      ended = true;
    } else if (line.starts_with("pkg: ")) {
      package_ = line.substr(5);
    } else if (result != fields.end()) {
      add_result(name_in(*result), fields);
    } else if (line.ends_with("--- FAIL: " + name)) {
      end(name, Reading::State::failed);
    } else if (line.ends_with("--- SKIP: " + name)) {
      end(name, Reading::State::skipped);
    } else if (!name.empty() && line.find(".go:") == std::string::npos) {
      benchmarks.push_back({package_, name});
    } else if (!benchmarks.empty() && !line.empty()) {
      benchmarks.back().log = line;
    }
  }

  /// The benchmark's name that the text ends in, if any.
  static std::string name_in(const std::string& text) {
    return text.substr(std::min(text.find("Benchmark", text.find_last_of(" \t") + 1), text.size()));
  }

  /// A result's name ends in GOMAXPROCS unless that is 1.
  GoBenchmark* started(const std::string& name) {
    const size_t dash = name.find_last_not_of("0123456789");
    const std::string bare = dash < name.size() && name[dash] == '-' ? name.substr(0, dash) : name;
    const auto found = std::find_if(benchmarks.rbegin(), benchmarks.rend(),
                                    [&](const GoBenchmark& one) { return one.name == name || one.name == bare; });
    return found != benchmarks.rend() ? &*found : nullptr;
  }

  /// A time that belongs to no benchmark, or a second one, is kept too, so that none is passed over in silence.
  void add_result(const std::string& name, const std::vector<std::string>& fields) {
    Reading reading{Reading::State::unreadable, "it reports no ns/op"};
    for (const std::string& field : fields) {
      if (field.ends_with(" ns/op")) {
        reading = {};
        std::from_chars(field.data(), field.data() + field.size(), reading.ns);
      }
    }
    GoBenchmark* const benchmark = started(name);
    if (benchmark != nullptr && !(benchmark->reading && benchmark->reading->state == Reading::State::timed)) {
      benchmark->reading = reading;
    } else if (reading.state == Reading::State::timed) {
      benchmarks.push_back({package_, benchmark != nullptr ? benchmark->name : name, reading});
    }
  }

  /// A benchmark fails with any of its sub-benchmarks. If it fails by itself, those that it ran fail with it.
  void end(const std::string& name, Reading::State state) {
    GoBenchmark* const benchmark = started(name);
    if (benchmark == nullptr) return;
    const Reading reading{state, benchmarks.back().log.empty() ? "it gave no reason" : benchmarks.back().log};
    std::vector<GoBenchmark*> parts;
    for (GoBenchmark& later : std::span(benchmark, &benchmarks.back() + 1)) {
      if (later.reading && later.name.starts_with(benchmark->name + "/")) parts.push_back(&later);
    }
    if (parts.empty()) benchmark->reading = reading;
    const auto failed = [](const GoBenchmark* part) { return part->reading->state == Reading::State::failed; };
    if (state != Reading::State::failed || std::ranges::any_of(parts, failed)) return;
    for (GoBenchmark* part : parts) part->reading = reading;
  }

  std::string package_;
};

/// Go matches each part of a name between slashes by itself.
std::string go_pattern(const std::string& name) {
  return fmt::format("^{}$", fmt::join(split(regex_literal(name), '/'), "$/^"));
}

class GoTest final : public SuiteExecutable {
 public:
  using SuiteExecutable::SuiteExecutable;

  /// Only a run shows the sub-benchmarks.
  std::vector<std::string> list() override {
    std::vector<std::string> cpus{""};
    const std::vector<std::string>& own = invocation_.arguments;
    for (size_t at = 0; at < own.size(); ++at) {
      const std::vector<std::string> flag = split(own[at] + "=" + (at + 1 < own.size() ? own[at + 1] : ""), '=');
      if (flag.size() > 1 && (flag[0] == "-test.cpu" || flag[0] == "--test.cpu")) cpus = split(flag[1], ',');
    }
    runs_tests = arguments_without({"test.bench"}, {}).size() == own.size();
    std::vector<std::string> names;
    for (const std::string& cpu : cpus) {
      const CommandResult result = start_with("", "1x", cpu);
      const GoOutput output(result.output);
      bool explained = false;
      for (const GoBenchmark& benchmark : output.benchmarks) {
        if (!benchmark.reading) continue;
        explained |= output.ended && benchmark.reading->state == Reading::State::failed;
        names.push_back(full_name(benchmark) + (cpus.size() > 1 ? "-" + cpu : ""));
        listed_[names.back()] = {benchmark, cpu};
      }
      if (!result.failure.empty() && !explained) throw ListingFailed(failure_of(result, output));
    }
    if (names.empty()) return names;
    const CommandResult idle = start_with("^$", "1x", "");
    if (!idle.failure.empty()) throw ListingFailed(idle.failure);
    if (idle.output.find(go_harness.output_mark) != std::string::npos)
      throw ListingFailed("it ran its benchmarks when asked to run none");
    start_seconds = 1e-9 * idle.wall_ns;
    return names;
  }

  Readings run(std::span<const std::string> names, double seconds, std::string& failure) override {
    // The first pattern that matches a name decides, so one that is the start of another must come before it.
    std::map<std::string, std::set<std::string>> patterns;
    for (const std::string& name : names) patterns[listed_.at(name).cpu].insert(go_pattern(listed_.at(name).go.name));
    std::map<std::pair<std::string, std::string>, Reading> found;
    for (const auto& [cpu, filter] : patterns) {
      const CommandResult result = start_with(fmt::format("{}", fmt::join(filter, "|")),
                                              seconds > 0 ? fmt::format("{:.6f}s", seconds) : "1x", cpu);
      const GoOutput output(result.output);
      if (!result.failure.empty()) failure = failure_of(result, output);
      for (const GoBenchmark& benchmark : output.benchmarks) {
        if (!benchmark.reading) continue;
        // While a panic ends the process, Go may still print an empty result for its benchmark.
        const bool empty = benchmark.reading->state == Reading::State::unreadable ||
                           (benchmark.reading->state == Reading::State::timed && !(benchmark.reading->ns > 0));
        if (!empty || result.failure.empty()) found[{full_name(benchmark), cpu}] = *benchmark.reading;
      }
    }
    Readings readings;
    for (const std::string& name : names) {
      const auto& [benchmark, cpu] = listed_.at(name);
      if (const auto reading = found.find({full_name(benchmark), cpu}); reading != found.end())
        readings[name] = reading->second;
    }
    return readings;
  }

 private:
  struct Listed {
    GoBenchmark go;
    std::string cpu;  ///< For -test.cpu; empty for the default.
  };

  static std::string full_name(const GoBenchmark& benchmark) {
    return benchmark.package.empty() ? benchmark.name : benchmark.package + "." + benchmark.name;
  }

  /// The last lines after a panic are of a stack, and do not say what happened.
  static std::string failure_of(const CommandResult& result, const GoOutput& output) {
    std::string failure = result.failure;
    for (const std::string& line : split(result.errors, '\n')) {
      if (line.starts_with("panic: ") || line.starts_with("fatal error: ")) failure = line;
    }
    return output.ended || output.benchmarks.empty() ? failure
                                                     : fmt::format("in {}: {}", output.benchmarks.back().name, failure);
  }

  /// An empty filter leaves the user's. Tests are not run, and no profile is written.
  CommandResult start_with(const std::string& filter, const std::string& time, const std::string& cpu) {
    std::set<std::string> replaced{"test.benchtime",   "test.blockprofile", "test.count", "test.coverprofile",
                                   "test.cpu",         "test.cpuprofile",   "test.fuzz",  "test.gocoverdir",
                                   "test.memprofile",  "test.mutexprofile", "test.run",   "test.shuffle",
                                   "test.testlogfile", "test.trace"};
    // Go reads no flag after the first argument that is none, so ours come first.
    std::vector<std::string> arguments{"-test.run=^$", "-test.v=true", "-test.count=1", "-test.benchtime=" + time};
    if (!cpu.empty()) arguments.push_back("-test.cpu=" + cpu);
    if (!filter.empty()) {
      arguments.push_back("-test.bench=" + filter);
      replaced.insert("test.bench");
    }
    std::ranges::copy(arguments_without(replaced, {"test.failfast", "test.v"}), std::back_inserter(arguments));
    return start(arguments);
  }

  std::map<std::string, Listed> listed_;
};

std::unique_ptr<Harness> make_go(Program& program) {
  // `go test` would leave out the symbols and inlined functions, which a profiler needs. A flag in this variable can
  // hold no space, and the variable hides what `go env -w` has stored.
  const char* const hook =
      R"sh(GOFLAGS="-ldflags=all='-s=false''-w=false' -exec=$TFTUNE_RUNNER ${GOFLAGS:-$(go env GOFLAGS 2> /dev/null)}"
export GOFLAGS)sh";
  return executables_harness(program, {.kind = &go_harness,
                                       .open = open_executable<GoTest>,
                                       .hook = hook,
                                       .timing_flag = "-test.bench",
                                       .deletes_executables = true});
}

}  // namespace

const HarnessKind go_harness{.name = "go",
                             .title = "Go",
                             .output_mark = " ns/op",
                             .sample_seconds = 0.03,
                             .make = make_go,
                             .tool = "go",
                             .subcommand = "test",
                             .executable_marks = {"test.benchtime"},
                             .name_start = "Benchmark",
                             .name_separator = "."};

}  // namespace tftune

// Criterion, for Rust: `cargo bench`, or a benchmark's executable. It has only a wall clock.
#include <sys/utsname.h>

#include <numeric>

#include "base/fail.hpp"
#include "gate/harness/executables.hpp"

namespace tftune {
namespace {

constexpr std::string_view criterion_mark = "This executable is a Criterion.rs benchmark.";
constexpr std::string_view libtest_mark = "RUST_TEST_NOCAPTURE";

double sum_at(const Json& sample, const char* key) {
  const Json& numbers = array_at(sample, key);
  return std::accumulate(numbers.begin(), numbers.end(), 0.0,
                         [](double sum, const Json& one) { return sum + (one.is_number() ? one.get<double>() : NAN); });
}

/// A filter sees a benchmark's id. The list has its title, which is the start of a long id and three dots, and ends in
/// a number if an earlier title is the same.
std::string criterion_pattern(std::string_view title) {
  const size_t digits = title.find_last_not_of("0123456789") + 1;
  const std::string_view id = title.substr(0, digits).ends_with(" #") ? title.substr(0, digits - 2) : title;
  if (id.size() >= 100 && id.ends_with("...")) return "^ *" + regex_literal(id.substr(0, id.size() - 3));
  return fmt::format("^ *{}({})? *$", regex_literal(id), title.substr(id.size()));
}

/// An executable that `cargo bench` starts, whatever its harness.
class BenchTarget : public SuiteExecutable {
 public:
  BenchTarget(Program& program, Invocation invocation) : SuiteExecutable(program, std::move(invocation)) {
    label = label.substr(0, label.rfind('-'));  // Cargo adds a hash, which differs between the sides.
    if (invocation_.environment.contains("CARGO_PKG_NAME"))
      label = invocation_.environment.at("CARGO_PKG_NAME") + "/" + label;
  }

 protected:
  /// The benchmarks that the user's filter selects. Without --bench, an executable only tests them.
  std::vector<std::string> listed() {
    std::vector<std::string> arguments =
        arguments_without({"b",
                           "baseline",
                           "baseline-lenient",
                           "c",
                           "color",
                           "colour",
                           "confidence-level",
                           "format",
                           "load-baseline",
                           "measurement-time",
                           "noise-threshold",
                           "nresamples",
                           "output-format",
                           "plotting-backend",
                           "profile-time",
                           "s",
                           "sample-size",
                           "save-baseline",
                           "significance-level",
                           "warm-up-time"},
                          {"bench", "discard-baseline", "n", "noplot", "q", "quick", "quiet", "v", "verbose"});
    arguments.insert(arguments.begin(), {"--bench", "--list"});
    const CommandResult result = start_aside(arguments);
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    if ((result.output + result.errors).find(criterion_harness.output_mark) != std::string::npos)
      throw ListingFailed("it ran its benchmarks when asked to list them");
    start_seconds = 1e-9 * result.wall_ns;
    std::vector<std::string> names;
    for (const std::string& line : split(result.output, '\n')) {
      if (line.ends_with(": bench") || line.ends_with(": benchmark"))
        names.emplace_back(trim(line.substr(0, line.rfind(':'))));
    }
    return names;
  }

  /// The results go to an empty folder, so the user's own stay as they are.
  CommandResult start_aside(const std::vector<std::string>& arguments) {
    home_ = program_.scratch("criterion");
    return start(arguments, {{"CRITERION_HOME", home_}});
  }

  std::filesystem::path home_;
};

/// Its benchmarks cannot be timed, but are listed, so that the gate does not pass without them.
class OtherBenchTarget final : public BenchTarget {
 public:
  using BenchTarget::BenchTarget;

  /// Every library and program has Rust's own harness, which mostly holds only tests.
  std::vector<std::string> list() override {
    return is_executable_with(invocation_.file, {libtest_mark}) ? listed() : std::vector{label};
  }

  Readings run(std::span<const std::string> names, double /*seconds*/, std::string& /*failure*/) override {
    Readings readings;
    for (const std::string& name : names) {
      readings[name] = {Reading::State::unreadable,
                        fmt::format("the target {} does not use Criterion; name the others with --bench", label)};
    }
    return readings;
  }
};

class CriterionTarget final : public BenchTarget {
 public:
  using BenchTarget::BenchTarget;

  std::vector<std::string> list() override {
    std::vector<std::string> names = listed();
    // Before version 0.4, times are whole seconds.
    whole_seconds_ = !names.empty() && !start_aside({"--bench", "--list", "--warm-up-time", "0.5"}).failure.empty();
    return names;
  }

  Readings run(std::span<const std::string> names, double seconds, std::string& failure) override {
    std::vector<std::string> patterns(names.size());
    std::ranges::transform(names, patterns.begin(), criterion_pattern);
    if (whole_seconds_ && !program_.terms.launcher.empty()) {
      // A profiler needs no times, but does need a run that shows only the start-up.
      const std::string mode = seconds > 0 ? fmt::format("--profile-time={}", std::ceil(seconds)) : "--test";
      failure = start_aside({"--bench", patterns.front(), mode}).failure;
      return {};
    }
    const auto time = [&](double wanted) { return whole_seconds_ ? "1" : fmt::format("{:.6f}", wanted + 1e-6); };
    const CommandResult result =
        start_aside({"--bench", fmt::format("{}", fmt::join(patterns, "|")), "--warm-up-time", time(seconds / 4),
                     "--measurement-time", time(seconds), "--sample-size", "10", "--nresamples", "10", "--noplot"});
    failure = result.failure;
    Readings readings;
    std::error_code none;
    for (const auto& file : std::filesystem::recursive_directory_iterator(home_, none)) {
      if (!file.path().native().ends_with("/new/benchmark.json")) continue;
      const Json sample = read_json(file.path().parent_path() / "sample.json", gibi);
      const std::string title(trim(text_at(read_json(file, gibi), "title")));
      readings[title].ns = sum_at(sample, "times") / sum_at(sample, "iters");
    }
    return readings;
  }

 private:
  bool whole_seconds_ = false;
};

std::unique_ptr<SuiteExecutable> open_bench_target(Program& program, Invocation invocation) {
  const bool ours = invocation.file.empty() || is_executable_with(invocation.file, {criterion_mark});
  return (ours ? open_executable<CriterionTarget> : open_executable<OtherBenchTarget>)(program, std::move(invocation));
}

/// Each names the program through which cargo starts this machine's executables.
std::vector<std::string> cargo_runner_variables() {
  utsname system{};
  uname(&system);
  std::string machine = system.machine;
  for (char& letter : machine) letter = static_cast<char>(std::toupper(letter));
  std::vector<std::string> names;
  for (const char* rest : {"UNKNOWN_LINUX_GNU", "UNKNOWN_LINUX_MUSL", "ALPINE_LINUX_MUSL"})
    names.push_back(fmt::format("CARGO_TARGET_{}_{}_RUNNER", machine, rest));
  return names;
}

std::unique_ptr<Harness> make_criterion(Program& program) {
  // CRITERION_HOME guards the user's results from an executable that escapes the runner.
  const std::string hook = fmt::format(R"(export CRITERION_HOME="$tftune_records/criterion" {}="$TFTUNE_RUNNER")",
                                       fmt::join(cargo_runner_variables(), R"(="$TFTUNE_RUNNER" )"));
  return executables_harness(program, {&criterion_harness, open_bench_target, hook, "--bench"});
}

Environment probe_criterion(const std::filesystem::path& file) {
  const std::string script = fmt::format(
      R"(case " $* " in *" --bench "*) grep -qF '{}' "$1" && exec mkdir -p "$CRITERION_HOME"; esac; exec "$@")",
      criterion_mark);
  Environment environment{{"CRITERION_HOME", file}, {"TFTUNE_CARGO_PROBE", script}};
  // Cargo splits a runner at its spaces.
  for (const std::string& name : cargo_runner_variables())
    environment[name] = R"(/bin/sh -c eval${IFS}"$TFTUNE_CARGO_PROBE" sh)";
  return environment;
}

}  // namespace

const HarnessKind criterion_harness{.name = "criterion",
                                    .title = "Criterion",
                                    .output_mark = ": Warming up for ",
                                    .sample_seconds = 0.05,
                                    .make = make_criterion,
                                    .tool = "cargo",
                                    .subcommand = "bench",
                                    .executable_marks = {criterion_mark},
                                    .probe = probe_criterion};

}  // namespace tftune

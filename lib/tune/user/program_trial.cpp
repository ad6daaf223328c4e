#include "tune/user/program_trial.hpp"

#include <fstream>
#include <set>

#include "base/fail.hpp"
#include "tune/measure/contained.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/measure/team.hpp"
#include "tune/user/spec.hpp"

namespace tftune {
namespace {

/// Past this many, the build that was used longest ago is removed.
constexpr size_t most_kept_builds = 64;

/// Without a timeout in the spec, a command may take this long until one of its kind has succeeded...
constexpr double first_timeout_seconds = 600;
/// ...and from then on a floor plus that many times the longest so far. A run that much slower is no loss. The best
/// config may well take the longest to build, so builds and checks have a higher floor.
constexpr double timeout_factor = 20;
constexpr double run_floor_seconds = 5;
constexpr double other_floor_seconds = 120;

class ProgramTrial final : public Trial {
 public:
  ProgramTrial(const Json& recipe, Problem problem)
      : spec_(text_at(recipe, "spec")),
        problem_(std::move(problem)),
        folder_(text_from_bytes(recipe.at("folder"))),
        scratch_(text_from_bytes(recipe.at("scratch"))) {
    settle_team(1);  // The worker's own threads must not spin beside the program.
  }

  Timer prepare(const Config& config) override {
    return [this, config](int64_t calls) {
      const std::string built = build(config);
      double ns = 0;
      for (int64_t call = 0; call < calls; ++call) ns += time_of(config, execute(spec_.run, config, built, Fault::run));
      return ns;
    };
  }

  /// The program runs first, so that the check may read what it wrote.
  std::optional<std::string> check(const Config& config) override {
    prepare(config)(1);
    if (!spec_.check.empty()) execute(spec_.check, config, build(config), Fault::wrong_result);
    return std::nullopt;
  }

  /// A sample is one run, since a run warms nothing up for the next.
  Sampling sampling(const Config& config, int /*threads*/) override {
    return [run = prepare(config)](double /*seconds*/) {
      settle_team(1);
      return run(1);
    };
  }

 private:
  /// `fault` is what a failure of this command means.
  CommandResult execute(const CommandPattern& pattern, const Config& config, const std::string& built, Fault fault) {
    const std::string stage = fault == Fault::build ? "build" : fault == Fault::run ? "run" : "check";
    double& longest = longest_seconds_[fault];
    const double floor = fault == Fault::run ? run_floor_seconds : other_floor_seconds;
    const double timeout = longest > 0 ? floor + timeout_factor * longest : first_timeout_seconds;
    const Waits before = total_waits();
    CommandResult result;
    try {
      result = run_contained(spec_.expand(pattern, problem_, config, built), folder_,
                             spec_.timeout_seconds.value_or(timeout));
    } catch (const Error& error) {
      result.failure = error.what();
    }
    if (fault != Fault::run) total_waits() = before;  // Only runs are timed.
    if (result.exit_code == spec_.illegal_exit_code)
      throw CandidateFailure(config, fmt::format("illegal, says the {}: {}", stage, result.failure), Fault::illegal);
    if (result.timed_out) result.failure += "; 'timeout_seconds' in the spec sets the limit";
    if (result.failure.empty() && fault == Fault::run) {
      if (result.left_processes && result.printed_ns.empty()) result.failure = left_processes_message;
      if (!result.bad_times.empty()) result.failure = result.bad_times.begin()->second;
    }
    if (!result.failure.empty()) {
      throw CandidateFailure(config, fmt::format("the {} failed: {}", stage, result.failure),
                             result.timed_out ? Fault::timeout : fault);
    }
    longest = std::max(longest, result.wall_ns / 1e9);
    return result;
  }

  /// The sum over the names of the median that the program printed for each; else how long it ran.
  double time_of(const Config& config, const CommandResult& result) {
    std::vector<std::string> names;
    double printed_ns = 0;
    for (const auto& [name, times] : result.printed_ns) {
      names.push_back(name);
      printed_ns += median(times);
    }
    // A run that leaves a part out must not pass for a fast one.
    if (names != time_names_.value_or(names))
      throw CandidateFailure(config, "the run did not print the same tftune-time-ns lines as those before it");
    time_names_ = names;
    return names.empty() ? result.wall_ns : printed_ns;
  }

  /// Returns the folder that {dir} stands for. Configs with the same build command share it. What is built is noted on
  /// disk, where every worker sees it.
  std::string build(const Config& config) {
    const std::string name = fmt::format("{:016x}", stable_hash(dump(spec_.expand(spec_.build, problem_, config, ""))));
    const std::filesystem::path folder = scratch_ / name;
    const std::filesystem::path finished = scratch_ / (name + ".built");
    if (!std::filesystem::exists(finished)) {
      // A build that writes outside {dir} replaces the one before it.
      keep_builds(spec_.builds_apart() ? most_kept_builds - 1 : 0);
      std::filesystem::create_directory(folder);
      if (!spec_.build.empty()) execute(spec_.build, config, folder, Fault::build);
    }
    std::ofstream(finished) << name;
    return folder;
  }

  /// Removes all but the most recently used, and what failed builds left.
  void keep_builds(size_t most) const {
    std::multimap<std::filesystem::file_time_type, std::filesystem::path, std::greater<>> by_use;
    for (const auto& entry : std::filesystem::directory_iterator(scratch_)) {
      if (entry.path().extension() == ".built") by_use.emplace(entry.last_write_time(), entry.path());
    }
    std::set<std::filesystem::path> kept;
    for (const auto& [time, note] : by_use) {
      if (kept.size() < most) kept.insert(note.stem());
    }
    for (const auto& entry : std::filesystem::directory_iterator(scratch_)) {
      if (!kept.contains(entry.path().stem())) std::filesystem::remove_all(entry.path());
    }
  }

  ProgramSpec spec_;
  Problem problem_;
  std::filesystem::path folder_, scratch_;
  std::map<Fault, double> longest_seconds_;
  std::optional<std::vector<std::string>> time_names_;
};

}  // namespace

std::unique_ptr<Trial> open_program_trial(const Json& recipe, const Problem& problem) {
  return std::make_unique<ProgramTrial>(recipe, problem);
}

}  // namespace tftune

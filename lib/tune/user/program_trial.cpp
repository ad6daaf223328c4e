#include "tune/user/program_trial.hpp"

#include <unistd.h>

#include <cmath>

#include "base/fail.hpp"
#include "machine/limits.hpp"
#include "tune/cache/kept_builds.hpp"
#include "tune/measure/contained.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/placement.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/user/spec.hpp"

namespace tftune {
namespace {

/// Without a timeout in the spec, a command may take this long until one of its kind has succeeded...
constexpr double first_timeout_seconds = 600;
/// ...and from then on a floor plus that many times the longest so far. A run that much slower is no loss. The best
/// config may well take the longest to build, so builds and checks have a higher floor.
constexpr double timeout_factor = 20;
constexpr double run_floor_seconds = 5;
constexpr double other_floor_seconds = 120;

/// The configs of a batch are proposed without each other's results, so a batch should be no larger than it need be.
/// With this many jobs for each run that a build lasts, building takes a fifth of the time.
constexpr double jobs_for_each_run = 4;
constexpr double most_fitting_jobs = 16;

/// Another config's build may need more memory, and only the largest process of a build is seen.
constexpr double build_memory_margin = 4;

/// Whether a watched build was seen to write, and only to these folders. Of a build that a daemon carries out, as in a
/// container, nothing is seen.
bool writes_only_to(const CommandResult& build, const std::filesystem::path& own,
                    const std::filesystem::path& temporary) {
  const auto count_in = [&](const std::filesystem::path& folder) {
    const std::string start = std::filesystem::weakly_canonical(folder).native() + "/";
    return std::ranges::count_if(build.written, [&](const std::string& file) { return file.starts_with(start); });
  };
  return count_in(own) > 0 && count_in(own) + count_in(temporary) == std::ssize(build.written);
}

class ProgramTrial final : public Trial {
 public:
  ProgramTrial(const Context& context, const Json& recipe, Problem problem)
      : context_(context),
        spec_(text_at(recipe, "spec")),
        problem_(std::move(problem)),
        folder_(text_from_bytes(recipe.at("folder"))),
        shelf_(recipe.at("builds")),
        // A build may be for the machine that it runs on, and machines may share a cache.
        inputs_{recipe.at("inputs"), context.cpu().model, context.cpu().isa, problem_.device} {
    settle_threads(1);  // The worker's own threads must not spin beside the program.
    if (!recipe.contains("temporary")) return;
    temporary_ = std::filesystem::path(text_from_bytes(recipe["temporary"])) / std::to_string(getpid());
    std::filesystem::create_directory(temporary_);
  }

  Timer prepare(const Config& config) override {
    return [this, config](int64_t calls) {
      const BuildShelf::Build program = built(config);
      double ns = 0;
      for (int64_t call = 0; call < calls; ++call) ns += run(config, program);
      return ns;
    };
  }

  /// The program runs first, so that the check may read what it wrote. A config that is checked now is likely to be
  /// checked in the next run too, which had better make that build along with its others.
  std::optional<std::string> check(const Config& config) override {
    const BuildShelf::Build program = built(config, true);
    program.expire();
    run(config, program);
    if (!spec_.check.empty()) execute(spec_.check, config, program.folder, Fault::wrong_result);
    return std::nullopt;
  }

  void build(const Config& config) override { built(config); }

  /// Builds that share a file would spoil each other, and one config would be timed as another.
  size_t fitting_jobs(const Config& config) override {
    CommandResult build;
    const BuildShelf::Build program = built(config, true, &build);
    if (!writes_only_to(build, program.folder, temporary_)) return 1;
    const double cpus_each = std::max(std::round(build.cpu_ns / build.wall_ns), 1.0);
    const double bytes_each = build_memory_margin * cpus_each * build.peak_bytes;
    const double run_ns = wall_timer([&] { run(config, program); })(1);
    const double jobs = std::min({most_threads(read_cgroup_limits()) / cpus_each, available_memory_bytes() / bytes_each,
                                  std::ceil(jobs_for_each_run * build.wall_ns / run_ns), most_fitting_jobs});
    return static_cast<size_t>(std::max(jobs, 1.0));
  }

  /// They read as many bytes as the spec says that a run moves. Past the caches, the time grows with the bytes.
  std::vector<Timer> bandwidth_probes() override {
    const double bytes = spec_.work(problem_.shape).bytes;
    if (bytes == 0 || on_gpu(problem_)) return {};
    const auto most = static_cast<double>(uncached_bytes(context_.cpu()));
    const auto probed = static_cast<int64_t>(std::clamp<double>(bytes, 4 * kibi, most));
    const auto buffer = std::make_shared<Buffer>(probed);
    zero(*buffer, problem_.threads);
    std::vector<Timer> probes =
        read_probes(context_, problem_.threads, probed, [=] { return buffer->as<std::byte>(); });
    for (Timer& probe : probes) probe = [=](int64_t calls) { return probe(calls) * bytes / probed; };
    return probes;
  }

  /// A sample is one run, since a run warms nothing up for the next.
  Sampling sampling(const Config& config, int /*threads*/) override {
    return [timer = prepare(config)](double /*seconds*/) {
      settle_threads(1);
      return timer(1);
    };
  }

 private:
  /// A program that failed is not kept, since its fault may be mended where no hash sees it.
  double run(const Config& config, const BuildShelf::Build& program) {
    try {
      return time_of(config, execute(spec_.run, config, program.folder, Fault::run));
    } catch (const CandidateFailure&) {
      program.expire();
      throw;
    }
  }

  /// `fault` is what a failure of this command means.
  CommandResult execute(const CommandPattern& pattern, const Config& config, const std::string& dir, Fault fault,
                        bool watch = false) {
    const std::string stage = fault == Fault::build ? "build" : fault == Fault::run ? "run" : "check";
    double& longest = longest_seconds_[fault];
    const double floor = fault == Fault::run ? run_floor_seconds : other_floor_seconds;
    const double timeout = longest > 0 ? floor + timeout_factor * longest : first_timeout_seconds;
    const Waits before = total_waits();
    CommandResult result;
    try {
      Environment environment = spec_.environment(problem_, config, dir, fault == Fault::build);
      if (fault == Fault::build && !temporary_.empty()) environment.emplace("TMPDIR", temporary_);
      result = run_contained(spec_.expand(pattern, problem_, config, dir),
                             {.folder = folder_,
                              .timeout_seconds = spec_.timeout_seconds.value_or(timeout),
                              .environment = environment,
                              .watch_files = watch});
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

  /// Configs whose builds have the same command and variables share one. If one has to be made, `watched` gets what it
  /// did.
  BuildShelf::Build built(const Config& config, bool in_this_run = false, CommandResult* watched = nullptr) {
    const Json key{inputs_, spec_.expand(spec_.build, problem_, config, "{dir}"),
                   spec_.environment(problem_, config, "{dir}", true)};
    return shelf_.get(dump(key), in_this_run, [&](const std::filesystem::path& folder) {
      // A build that writes outside {dir} replaces the one before it.
      if (!spec_.builds_apart()) shelf_.clear();
      if (spec_.build.empty()) return;
      const CommandResult result = execute(spec_.build, config, folder, Fault::build, watched != nullptr);
      if (watched != nullptr) *watched = result;
    });
  }

  Context context_;
  ProgramSpec spec_;
  Problem problem_;
  std::filesystem::path folder_;
  std::filesystem::path temporary_;  ///< This worker's own, for builds that may run beside others.
  BuildShelf shelf_;
  Json inputs_;
  std::map<Fault, double> longest_seconds_;
  std::optional<std::vector<std::string>> time_names_;
};

}  // namespace

std::unique_ptr<Trial> open_program_trial(const Context& context, const Json& recipe, const Problem& problem) {
  return std::make_unique<ProgramTrial>(context, recipe, problem);
}

}  // namespace tftune

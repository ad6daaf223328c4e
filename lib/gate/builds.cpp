// Two builds of tftune, each in a worker of its own, on shared inputs and outputs.
//
// They always take turns. Workers alternate every millisecond already, and report only wall time, whose ratio scattered
// over ten times as much when both sampled at once.
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "gate/worker_pairing.hpp"
#include "problem/json.hpp"
#include "tune/run/benchmark.hpp"
#include "tune/worker/worker.hpp"

namespace tftune {
namespace {

/// Asks a build's worker for its ops, standard problems and configs.
class BuildInfoClient {
 public:
  BuildInfoClient(const WorkerOptions& options, std::string profile) : workers_(options), profile_(std::move(profile)) {
    const std::string& program = options.command.front();
    Json hello;
    try {
      hello = greet();
    } catch (const Error& error) {
      reject("{} does not answer as a build of tftune ({}); --baseline-cmd compares other programs", program,
             error.what());
    }
    const std::string build = fmt::format("{} (tftune {})", program, text_at(hello, "version"));
    if (hello["protocols"] != Json::array({worker_protocol})) {
      reject(
          "{} and this build (tftune {}) have different worker protocols, so they cannot be timed side by side; save "
          "the baseline's times with `bench --json`, and gate with --baseline",
          build, version());
    }
    if (hello.value("profile", "").empty() != profile_.empty())
      reject("{} does not confirm that it has read {}, and may run its defaults; leave --profile out", build, profile_);
    ops_ = array_at(hello, "ops").get<std::vector<std::string>>();
  }

  bool has_op(const std::string& op) const { return std::ranges::count(ops_, op) > 0; }

  /// Its standard problems among those selected. Nothing if it refuses the selectors.
  std::optional<std::vector<Problem>> suite(Selection selection, std::set<std::string>& notes) {
    if (std::erase_if(selection.ops, [&](const std::string& op) { return !has_op(op); }) > 0 && selection.ops.empty()) {
      return std::vector<Problem>{};
    }
    const auto reply = ask({{"suite",
                             {{"ops", selection.ops},
                              {"dtype", selection.dtype},
                              {"attributes", selection.attributes},
                              {"device", selection.device},
                              {"threads", selection.threads},
                              {"cache", selection.cache ? to_string(*selection.cache) : ""}}}});
    if (!reply) return std::nullopt;
    for (const Json& note : array_at(*reply, "notes")) notes.insert(note.get<std::string>());
    std::vector<Problem> problems;
    std::ranges::transform(array_at(*reply, "problems"), std::back_inserter(problems), problem_from);
    return problems;
  }

  /// Nothing if it does not know the problem.
  std::optional<Config> choose(const Problem& problem) {
    const auto reply = ask({{"choose", problem_json(problem)}});
    return reply ? std::optional(config_from(object_at(*reply, "config"))) : std::nullopt;
  }

  const std::string& last_refusal() const { return last_refusal_; }

 private:
  static constexpr double patience_seconds = 20;

  Json greet() { return workers_.request({{"hello", true}, {"profile", profile_}}, patience_seconds); }

  std::optional<Json> ask(const Json& request) {
    try {
      return workers_.request(request, patience_seconds);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_input) throw;
      last_refusal_ = error.what();
      greet();  // A refusal ends the worker.
      return std::nullopt;
    }
  }

  WorkerPool workers_;
  std::string profile_;
  std::vector<std::string> ops_;
  std::string last_refusal_;
};

class BuildPairing final : public WorkerPairing {
 public:
  explicit BuildPairing(const GateSetting& setting)
      : WorkerPairing(setting), options_{request_.workers, request_.workers} {
    options_[baseline_side].command.front() = request_.baseline_exe;
    if (!request_.exe.empty()) options_[candidate_side].command.front() = request_.exe;
    BuildInfoClient baseline(options_[baseline_side], request_.profile);
    BuildInfoClient candidate(options_[candidate_side], request_.profile);
    if (brings_problems(request_.selection)) {
      const Workload workload = selected_workload();
      for (const Job& job : workload.jobs) {
        add_job(job, benchmarked_problem(devices_.machine_for(job.problem), workload, job),
                baseline.choose(job.problem), candidate.choose(job.problem));
      }
    } else {
      add_suites(baseline, candidate);
    }
  }

  void start_pass() override {
    workers_ = {};
    shared_memory_ = Descriptor(memfd_create("tftune-gate", MFD_CLOEXEC));
    if (!shared_memory_.valid()) fail(ErrorKind::system, "cannot make shared memory: {}", std::strerror(errno));
    for (const GateSide side : baseline_first) {
      options_[side].shared_memory = shared_memory_.get();
      workers_[side] = new_workers(options_[side]);
    }
  }

  Round measure_block(size_t subject) override {
    Contest& contest = contests_[subject];
    const double opened = now();
    Json shared = Json::object();
    // The candidate's check must not depend on the baseline's.
    for (const GateSide side : contest.checked ? random_order() : candidate_first) {
      // Each build is checked on its own inputs, before the other build overwrites them.
      on_behalf_of(side, [&] {
        workers_[side]->open(contest.job, contest.sides[side].problem, contest.expected_call_seconds, &shared);
        if (!contest.checked) workers_[side]->check(contest.sides[side].config);
      });
      workers_[side]->pause();
    }
    contest.checked = true;
    for (const auto& workers : workers_) workers->start_on(sched_getcpu());
    return take_rounds(contest, opened, [&](GateSide side) {
      const double ns = workers_[side]->sample(contest.sides[side].config, usual_sample_seconds);
      workers_[side]->pause();
      return ns;
    });
  }

  Attribution attribute(size_t subject, const Round& times) override {
    const Contest& contest = contests_[subject];
    if (on_gpu(contest.sides[candidate_side].problem)) return {};
    workers_ = {};
    const auto run = [&](GateSide side, const std::vector<std::string>& launcher, double seconds) {
      WorkerOptions options = options_.at(side);
      // Behind the launcher, /proc/self would be a shell.
      options.command.front() = replaced(options.command.front(), "/proc/self/", fmt::format("/proc/{}/", getpid()));
      options.command.insert(options.command.begin(), launcher.begin(), launcher.end());
      const auto workers = new_workers(options);
      workers->open(contest.job, contest.sides.at(side).problem, contest.expected_call_seconds);
      workers->sample(contest.sides.at(side).config, seconds);
      return std::string();
    };
    return where_time_went({.run = run, .deadline = deadline, .workers = request_.workers}, times);
  }

 private:
  static Subject subject_for(const Problem& problem, bool in_baseline, bool in_candidate) {
    if (!in_candidate) return {subject_name(problem), Verdict::missing, "only the baseline has it"};
    if (!in_baseline) return {subject_name(problem), Verdict::added, "the baseline does not have it"};
    return {subject_name(problem)};
  }

  void add_job(const Job& job, const Problem& timed, const std::optional<Config>& baseline,
               const std::optional<Config>& candidate) {
    add(subject_for(job.problem, baseline.has_value(), candidate.has_value()), job, timed, baseline.value_or(Config{}),
        candidate.value_or(Config{}), 2);
  }

  /// A few problems with such slow calls would take as much of the budget as all the others.
  bool too_slow_by_default(const Problem& problem) const {
    constexpr double longest_call_seconds = 5e-3;
    if (!request_.selection.ops.empty() || find_op(problem.op) == nullptr) return false;
    return estimated_seconds(devices_.machine_for(problem), require_tunable(problem.op), problem) >
           longest_call_seconds;
  }

  void add_suites(BuildInfoClient& baseline, BuildInfoClient& candidate) {
    for (const std::string& op : request_.selection.ops) {
      if (!baseline.has_op(op) && !candidate.has_op(op)) reject("neither build has an op '{}'; see `tftune ops`", op);
    }
    const auto old_suite = baseline.suite(request_.selection, notes_);
    const auto new_suite = candidate.suite(request_.selection, notes_);
    if (!old_suite && !new_suite) reject("{}", candidate.last_refusal());
    // By name, since a build may have gained an attribute that the other lacks.
    std::map<std::string, Problem> old_problems;
    for (const Problem& problem : old_suite.value_or(std::vector<Problem>{})) {
      old_problems[subject_name(problem)] = problem;
    }
    for (const Problem& problem : new_suite.value_or(std::vector<Problem>{})) {
      const auto old_problem = old_problems.extract(subject_name(problem));
      const auto old_config = old_problem ? baseline.choose(old_problem.mapped()) : std::nullopt;
      const auto new_config = candidate.choose(problem);
      if (old_config && new_config && too_slow_by_default(problem)) {
        notes_.insert("the slowest standard problems are timed only when --op names their op");
        continue;
      }
      add(subject_for(problem, old_config.has_value(), new_config.has_value()));
      if (old_config && new_config) {
        contests_.back().sides = {Contender{old_problem.mapped(), *old_config}, Contender{problem, *new_config}};
      }
    }
    for (const auto& named : old_problems) add(subject_for(named.second, true, false));
  }

  std::array<WorkerOptions, 2> options_;
  Descriptor shared_memory_;
  std::array<std::unique_ptr<WorkerPool>, 2> workers_;
};

}  // namespace

std::unique_ptr<Pairing> pair_builds(const GateSetting& setting) { return std::make_unique<BuildPairing>(setting); }

}  // namespace tftune

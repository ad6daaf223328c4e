#include "tune/worker/worker.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/fail.hpp"
#include "problem/json.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"
#include "tune/measure/contained.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/placement.hpp"
#include "tune/measure/process.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/shared_operands.hpp"
#include "tune/workload/selection.hpp"

namespace tftune {
namespace {

class Worker {
 public:
  explicit Worker(const TrialOpener& open_trial) : open_trial_(open_trial) {}

  Json answer(const Json& request) {
    if (request.contains("hello")) return greet(text_at(request, "profile"));
    if (request.contains("suite")) return suite(request["suite"]);
    if (request.contains("choose")) return choose(problem_from(request["choose"]));
    if (request.contains("open")) return open(request);
    if (request.contains("close")) return close();
    if (request.contains("run")) return run(request);
    if (!sampler_) reject("the worker has no problem open for {}", dump(request));
    if (request.contains("cpu")) move_to_cpu(request["cpu"]);
    if (request.contains("sample")) {
      return {{"ns", sampler_->sample(config_from(request["sample"]), number_at(request, "seconds"))}};
    }
    if (request.contains("build")) {
      sampler_->trial().build(config_from(request["build"]));
      return Json::object();
    }
    if (request.contains("jobs")) return {{"jobs", sampler_->trial().fitting_jobs(config_from(request["jobs"]))}};
    if (request.contains("probes")) return {{"probes", probes().size() - 1}};
    if (request.contains("probe")) {
      const Sampling& probe = probes().at(request["probe"].get<int>());
      settle_threads(budget_);
      return {{"ns", watch_threads(budget_, [&] { return probe(number_at(request, "seconds")); })}};
    }
    if (!request.contains("check")) reject("the worker does not know the request {}", dump(request));
    const auto fault = sampler_->trial().check(config_from(request["check"]));
    return fault ? Json{{"fault", *fault}} : Json::object();
  }

 private:
  /// A named profile must be read: on its defaults, this build would make the other side of a gate look faster.
  Json greet(const std::string& profile) {
    library_.emplace(ContextOptions{.use_profile = profile.empty()});
    if (!profile.empty()) profile_of(*library_).load({.profile = profile}, true);
    Json reply{{"protocols", Json::array({worker_protocol})}, {"version", version()}, {"profile", profile}};
    for (const Op* op : all_ops()) reply["ops"].push_back(op->spec().name);
    return reply;
  }

  Json suite(const Json& selectors) {
    Selection selection{.ops = selectors.at("ops"),
                        .dtype = selectors.at("dtype"),
                        .attributes = selectors.at("attributes"),
                        .device = selectors.at("device"),
                        .threads = selectors.at("threads")};
    const std::string& cache = text_at(selectors, "cache");
    if (!cache.empty()) selection.cache = cache == "cold" ? CacheState::cold : CacheState::hot;
    const Workload workload = select_workload(devices_of(library_.value()), selection, false);
    Json reply{{"notes", workload.notes}};
    for (const Job& job : workload.jobs) reply["problems"].push_back(problem_json(job.problem));
    return reply;
  }

  Json choose(const Problem& problem) {
    const Choice choice =
        profile_of(library_.value()).choose(require_op(problem.op), problem, plan_options(problem, {}));
    return {{"config", config_json(choice.config)}};
  }

  static Json run(const Json& request) {
    std::vector<std::string> arguments;
    for (const Json& argument : request["run"]) arguments.push_back(text_from_bytes(argument));
    auto options = request["options"].get<CommandOptions>();
    options.folder = text_from_bytes(request["folder"]);
    options.input_file = text_from_bytes(request["input_file"]);
    options.output_file = text_from_bytes(request["output_file"]);
    for (const auto& [name, value] : request["environment"].items()) options.environment[name] = text_from_bytes(value);
    const CommandResult result = run_contained(arguments, options);
    return {{"exit_code", result.exit_code.value_or(-1)}, {"result", result}};
  }

  Json close() {
    probes_.clear();
    sampler_.reset();
    shared_.reset();
    return Json::object();
  }

  Json open(const Json& request) {
    close();
    const Problem problem = problem_from(request["open"]);
    budget_ = problem.threads;
    settle_threads(budget_);
    if (request.contains("shared")) shared_.emplace(shared_memory_descriptor, request["shared"]);
    const SharedOperands::InUse in_use(shared_ ? &*shared_ : nullptr);
    sampler_.emplace(open_trial_(context_, problem, request), budget_);
    return shared_ ? Json{{"shared", shared_->table()}} : Json::object();
  }

  std::map<int, Sampling>& probes() {
    if (!probes_.empty()) return probes_;
    for (Timer& probe : sampler_->trial().bandwidth_probes())
      probes_.emplace(probes_.size(), in_batches(std::move(probe)));
    probes_.emplace(fma_probe_index, in_batches(fma_probe(context_, budget_, 1e9)));
    return probes_;
  }

  const TrialOpener& open_trial_;
  Context context_{{.use_profile = false}};
  int budget_ = 1;
  std::optional<Context> library_;  ///< With the profile that "hello" named.
  std::optional<SharedOperands> shared_;
  std::optional<TrialSampler> sampler_;
  std::map<int, Sampling> probes_;
};

}  // namespace

void serve_worker(const TrialOpener& open_trial) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGTTOU, SIG_IGN);  // Its process group is in the terminal's background.
  stop_recording();               // A trial's calls are not an application's.
  Worker worker(open_trial);
  LineReader requests;
  while (requests.fill(STDIN_FILENO)) {
    while (const auto request = requests.take()) {
      Json reply;
      try {
        total_waits() = {};
        reply = worker.answer(parse_json(*request));
        if (const Waits& waits = total_waits(); waits.sampled_seconds > 0)
          reply["waits"] = {waits.sampled_seconds, waits.waited_seconds, waits.others_seconds};
      } catch (const CandidateFailure& failure) {
        reply = {{"failure", failure.what()}, {"kind", failure.fault}};
      } catch (const Error& error) {
        reply = {{"error", error.what()}, {"kind", error.kind()}};
      } catch (const std::bad_alloc&) {
        reply = {{"error", "out of memory"}, {"kind", ErrorKind::out_of_memory}};
      } catch (const std::exception& error) {
        reply = {{"error", error.what()}, {"kind", ErrorKind::system}};
      }
      send_line(STDIN_FILENO, dump(reply));
    }
  }
}

}  // namespace tftune

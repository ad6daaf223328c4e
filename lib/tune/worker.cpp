#include "tune/worker.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "core/fail.hpp"
#include "core/json.hpp"
#include "tune/catalog.hpp"
#include "tune/limit.hpp"
#include "tune/process.hpp"
#include "tune/sampler.hpp"
#include "tune/shared_operands.hpp"
#include "tune/spec/program_trial.hpp"
#include "tune/stopwatch.hpp"
#include "tune/team.hpp"

namespace tftune {
namespace {

class Worker {
 public:
  explicit Worker(const TrialOpener& open_trial) : open_trial_(open_trial) {}

  Json answer(const Json& request) {
    if (auto reply = catalog_.answer(request)) return *reply;
    if (request.contains("open")) return open(request);
    if (request.contains("close")) return close();
    if (!trial_) reject("the worker has no problem open for {}", dump(request));
    if (request.contains("cpu")) move_to_cpu(request["cpu"]);
    if (request.contains("sample")) {
      return {{"ns", sample(config_from(request["sample"]), number_at(request, "seconds"))}};
    }
    if (request.contains("probes")) return {{"probes", probes().size() - 1}};
    if (request.contains("probe")) {
      Stopwatch& probe = probes().at(request["probe"].get<int>());
      settle_team(budget_);
      return {{"ns", probe.sample(number_at(request, "seconds"))}};
    }
    if (!request.contains("check")) reject("the worker does not know the request {}", dump(request));
    const auto fault = trial_->check(config_from(request["check"]));
    return fault ? Json{{"fault", *fault}} : Json::object();
  }

 private:
  Json close() {
    candidates_.clear();
    probes_.clear();
    trial_.reset();
    shared_.reset();
    return Json::object();
  }

  Json open(const Json& request) {
    close();
    const Problem problem = problem_from(request["open"]);
    budget_ = problem.threads;
    runs_program_ = request.contains("spec");
    if (runs_program_) {
      trial_ = open_program_trial(request["spec"], problem);
      return Json::object();
    }
    settle_team(budget_);
    if (request.contains("shared")) shared_.emplace(shared_memory_descriptor, request["shared"]);
    const SharedOperands::InUse in_use(shared_ ? &*shared_ : nullptr);
    trial_ = open_trial_(context_, problem, request.at("parts").get<std::vector<int64_t>>());
    return shared_ ? Json{{"shared", shared_->table()}} : Json::object();
  }

  std::map<int, Stopwatch>& probes() {
    if (!probes_.empty()) return probes_;
    for (Timer& probe : trial_->bandwidth_probes()) probes_.emplace(probes_.size(), std::move(probe));
    probes_.emplace(fma_probe_index, fma_probe(context_, budget_, 1e9));
    return probes_;
  }

  double sample(const Config& config, double seconds) {
    if (runs_program_) {
      settle_team(1);
      return trial_->prepare(config)(1);  // A run of a program warms nothing up for the next.
    }
    auto candidate = candidates_.find(config);
    if (candidate == candidates_.end()) {
      // A search never returns to most configs, and a prepared one may hold pipelines.
      if (candidates_.size() >= 256) candidates_.clear();
      candidate = candidates_.emplace(config, trial_->prepare(config)).first;
    }
    settle_team(config.contains("threads") ? static_cast<int>(int_knob(config, "threads")) : budget_);
    return candidate->second.sample(seconds);
  }

  const TrialOpener& open_trial_;
  Context context_{{.use_profile = false}};
  int budget_ = 1;
  bool runs_program_ = false;
  Catalog catalog_;
  std::optional<SharedOperands> shared_;
  std::unique_ptr<Trial> trial_;
  std::map<Config, Stopwatch> candidates_;
  std::map<int, Stopwatch> probes_;
};

}  // namespace

std::unique_ptr<Trial> open_built_in(const Context& context, const Problem& problem, std::span<const int64_t> parts) {
  return require_tunable(problem.op).open(context, problem, parts);
}

void serve_worker(const TrialOpener& open_trial) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGTTOU, SIG_IGN);  // Its process group is in the terminal's background.
  unsetenv("TFTUNE_RECORD");      // A trial's calls are not an application's.
  Worker worker(open_trial);
  LineReader requests;
  while (requests.fill(STDIN_FILENO)) {
    while (const auto request = requests.take()) {
      Json reply;
      try {
        reply = worker.answer(parse_json(*request));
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

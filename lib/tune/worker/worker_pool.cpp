#include "tune/worker/worker_pool.hpp"

#include <cmath>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "problem/json.hpp"
#include "tune/worker/worker.hpp"

namespace tftune {
namespace {

/// Filling tens of gigabytes on one thread takes minutes.
constexpr double open_patience_seconds = 900;

}  // namespace

void WorkerPool::open(const Job& job, const Problem& timed, double expected_call_seconds, Json* shared) {
  open_request_ = trial_request(job, timed);
  if (shared != nullptr) open_request_["shared"] = *shared;
  opened_ = false;
  timed_by_device_ = on_gpu(timed) && !open_request_.contains("spec");
  const bool waits_for_ever = job.tunable != nullptr && job.tunable->sampling_rules().own_timeouts;
  longest_request_seconds_ = waits_for_ever ? INFINITY : expected_call_seconds;
  const Json reply = ready();
  if (shared != nullptr) *shared = object_at(reply, "shared");
}

Json WorkerPool::ready() {
  if (opened_) return {};
  Json reply = request(open_request_, open_patience_seconds);
  opened_ = true;
  return reply;
}

void WorkerPool::pause() {
  if (workers_[current_]) workers_[current_]->pause();
}

Json WorkerPool::request(const Json& request, double patience_seconds) {
  std::unique_ptr<ChildProcess>& worker = workers_[current_];
  if (!worker) worker = std::make_unique<ChildProcess>(options_.command, options_.shared_memory);
  worker->resume();
  const auto line = worker->ask(dump(request), std::min(stop_at_, now() + patience_seconds), options_.interrupted);
  Json reply = line ? parse_json(*line) : Json();
  if (reply.contains("waits")) add_waits({reply["waits"].at(0), reply["waits"].at(1), reply["waits"].at(2)});
  if (line && !reply.contains("error")) return reply;

  // After any failure the worker's state, especially its GPU's, cannot be trusted.
  const std::string death = worker->end();
  worker.reset();
  opened_ = false;
  if (line) throw Error(reply["kind"].get<ErrorKind>(), reply["error"]);
  if (options_.interrupted != nullptr && *options_.interrupted) throw Stopped(true);
  if (!death.empty()) fail(ErrorKind::system, "the worker crashed ({})", death);
  if (now() >= stop_at_) throw Stopped(false);
  fail(ErrorKind::system, "the worker hung for {:.3g} s", patience_seconds);
}

CommandResult WorkerPool::run(const std::vector<std::string>& arguments, const CommandOptions& options) {
  Json about{{"run", Json::array()},
             {"folder", bytes_json(options.folder.native())},
             {"options", options},
             {"environment", Json::object()},
             {"input_file", bytes_json(options.input_file.native())},
             {"output_file", bytes_json(options.output_file.native())}};
  for (const std::string& argument : arguments) about["run"].push_back(bytes_json(argument));
  for (const auto& [name, value] : options.environment) about["environment"][name] = bytes_json(value);
  const Json reply = request(about, options.timeout_seconds + open_patience_seconds);
  auto result = reply["result"].get<CommandResult>();
  if (reply["exit_code"] >= 0) result.exit_code = reply["exit_code"].get<int>();
  if (!options.output_file.empty()) result.output = read_file(options.output_file, gibi);
  return result;
}

Json WorkerPool::ask_about(const Config& config, Json about) {
  ready();
  about.update(placement_);
  try {
    const double start = now();
    Json reply = request(about, options_.patience_seconds + 50 * longest_request_seconds_);
    if (about.contains("sample")) longest_request_seconds_ = std::max(longest_request_seconds_, now() - start);
    if (reply.contains("failure")) throw CandidateFailure(config, reply["failure"], reply["kind"]);
    return reply;
  } catch (const Error& error) {
    throw CandidateFailure(config, error.what());
  }
}

double WorkerPool::sample(const Config& config, double seconds) {
  return ask_about(config, {{"sample", config_json(config)}, {"seconds", seconds}})["ns"];
}

void WorkerPool::build(const Config& config) { ask_about(config, {{"build", config_json(config)}}); }

size_t WorkerPool::fitting_jobs(const Config& config) {
  return ask_about(config, {{"jobs", config_json(config)}})["jobs"];
}

void WorkerPool::check(const Config& config) {
  const Json reply = ask_about(config, {{"check", config_json(config)}});
  if (reply.contains("fault")) throw CandidateFailure::wrong_result(config, text_at(reply, "fault"));
}

int WorkerPool::bandwidth_probes() {
  ready();
  return request({{"probes", true}}, open_patience_seconds)["probes"];
}

double WorkerPool::probe(int index) {
  ready();
  Json about{{"probe", index}, {"seconds", usual_sample_seconds}};
  about.update(placement_);
  return request(about, open_patience_seconds)["ns"];
}

void WorkerPool::refresh() {
  if (workers_[current_]) request({{"close", true}}, open_patience_seconds);
  pause();
  current_ = (current_ + 1) % workers_.size();
  opened_ = false;
  ready();
}

}  // namespace tftune

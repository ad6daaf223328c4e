// The Sampler that real runs use: a few workers, of which one at a time has the problem open and the rest are stopped.
#pragma once

#include <array>
#include <limits>
#include <memory>

#include "tune/measure/command.hpp"
#include "tune/measure/process.hpp"
#include "tune/workload/job.hpp"

namespace tftune {

struct WorkerOptions {
  std::vector<std::string> command;  ///< Starts a process that calls serve_worker.
  /// Set by a signal handler. The request in flight then ends with Stopped.
  const std::atomic<bool>* interrupted = nullptr;
  /// A config is taken to hang after this long plus 50 times the longest request so far. It covers compiling a shader.
  double patience_seconds = 5;
  int shared_memory = -1;   ///< The file that holds shared operands, if any.
  bool under_load = false;  ///< As Sampler::under_load.
};

class WorkerPool final : public Sampler {
 public:
  explicit WorkerPool(WorkerOptions options) : options_(std::move(options)) { under_load = options_.under_load; }

  void stop_at(double deadline) override { stop_at_ = deadline; }

  /// Opens `timed`, the job's problem or a slice of it. `expected_call_seconds` lengthens the timeout for a problem
  /// that is known to be slow. Throws Error if the buffers cannot be made. With `shared`, a table as for
  /// SharedOperands, inputs and outputs lie in the shared memory, and the table gains those that it lacked.
  void open(const Job& job, const Problem& timed, double expected_call_seconds, Json* shared = nullptr);

  /// Sends a request that needs no open problem. Throws Error for a refusal, a crash or a hang.
  Json request(const Json& request, double patience_seconds);

  /// As run_contained, so nothing of the command is left even if this process is killed. With an output
  /// file, the result's `output` is that file's text.
  CommandResult run(const std::vector<std::string>& arguments, const CommandOptions& options);

  /// Stops the current worker until the next request.
  void pause();

  /// Later samples and probes start on this CPU.
  void start_on(int cpu) { placement_ = {{"cpu", cpu}}; }

  /// As those of Trial.
  void build(const Config& config);
  size_t fitting_jobs(const Config& config);

  double sample(const Config& config, double seconds) override;
  void check(const Config& config) override;
  void refresh() override;
  double now() override { return steady_seconds(); }
  std::optional<Conditions> take_conditions() override {
    return timed_by_device_ ? std::nullopt : std::optional(meter_.take());
  }

  int bandwidth_probes();

  /// As sample(), for a bandwidth probe or fma_probe_index.
  double probe(int index);

 private:
  /// Opens the problem in the current worker, if that is still to do, and returns its reply.
  Json ready();
  Json ask_about(const Config& config, Json about);

  WorkerOptions options_;
  double stop_at_ = std::numeric_limits<double>::infinity();
  /// Kept from problem to problem, since starting a GPU's driver takes half a second.
  std::array<std::unique_ptr<ChildProcess>, 4> workers_;
  size_t current_ = 0;
  Json open_request_;
  bool opened_ = false;
  bool timed_by_device_ = false;
  LoadMeter meter_;
  Json placement_ = Json::object();
  double longest_request_seconds_ = 0;
};

}  // namespace tftune

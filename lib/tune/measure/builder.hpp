// Builds configs ahead of their samples, several at a time.
#pragma once

#include <atomic>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <set>
#include <thread>

#include "tune/measure/sampler.hpp"

namespace tftune {

constexpr int most_jobs = 1024;

struct BuildOptions {
  /// Throws CandidateFailure. `slot` is below `jobs`, and is the same for all calls on one thread. Once `unwanted` is
  /// set, the build may give up with Stopped.
  std::function<void(const Config& config, size_t slot, const std::atomic<bool>& unwanted)> build;
  size_t jobs = 1;              ///< With 1, a config is built on the caller's thread when it is first needed.
  bool beside_samples = false;  ///< Samples are timed by a GPU, so builds go on meanwhile. Otherwise they take turns.
  double stop_at = INFINITY;    ///< On the steady clock. A wait for a build then ends with Stopped.
  const std::atomic<bool>* interrupted = nullptr;  ///< Once it is set, too.
};

/// For use by one thread.
class Builder {
 public:
  explicit Builder(BuildOptions options) : options_(std::move(options)) {}
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const BuildOptions& options() const { return options_; }

  /// Does nothing if the config has been started before.
  void start(const Config& config);

  /// Whether its build has been started, and was not abandoned.
  bool started(const Config& config);

  /// Whether finish() would not wait for another thread.
  bool ready(const Config& config);

  /// Returns when a build ends, or after a moment.
  void wait();

  /// Returns when the config may be sampled, and throws what its build threw. Builds of other configs that hold the
  /// sample up are abandoned once `worth_waiting` says so.
  void finish(const Config& config, const std::function<bool()>& worth_waiting);

  /// Ends the builds that have not ended, and waits for those that cannot be cut off. They may be started again.
  void abandon();

  /// The mean time of a build so far.
  double usual_seconds();

 private:
  void serve(size_t slot);
  void build(const Config& config, size_t slot);

  BuildOptions options_;
  std::atomic<bool> unwanted_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Config> queue_;
  std::set<Config> unfinished_;
  std::map<Config, std::exception_ptr> finished_;
  double seconds_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tftune

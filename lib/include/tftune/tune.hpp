// Tunes a kernel of the user's own, with the search and the profile that the built-in ops have. Link tftune::tune.
#pragma once

#include <exception>

#include "tftune/user_kernel.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// Why a config could not win.
enum class Fault { none, illegal, build, run, timeout, wrong_result };

struct Evaluation {
  Config config;
  double cost = 0;  ///< What `measure` returned, or nanoseconds a call; 0 after a fault.
  Fault fault = Fault::none;
  std::string reason{};  ///< The fault, for people.
};

/// Thrown by a callback to end the search: tune() stores nothing and rethrows it.
struct Cancelled : std::exception {
  const char* what() const noexcept override { return "the search was cancelled"; }
};

/// Callbacks run on the caller's thread, but for `build` with several jobs. Any std::exception but Cancelled from
/// `measure`, `run`, `check`, `build` or `setup` fails only that config. Every other exception, and any from the
/// constraint or `on_evaluation`, ends the search.
struct TuneRequest {
  Shape shape{};

  /// Exactly one of these two. `measure` returns a finite cost, of which less is better; profiles show it as
  /// nanoseconds. `run` makes one call of the kernel and waits for it, and tftune does the timing. It is called
  /// thousands of times, so a kernel that changes its inputs needs a `setup`. On a device "cuda:N", it launches the
  /// kernel and does not wait.
  std::function<double(const Config&)> measure{};
  std::function<void(const Config&)> run{};

  /// Runs the kernel on outputs prefilled with wrong values, and says whether the result is right. No config wins
  /// without passing this check. If it is unset, the entry is marked unchecked.
  std::function<bool(const Config&)> check{};

  /// The most calls of `measure`, or the most configs for `run`. Confirming a winner that will be stored may exceed
  /// this. 0 means no limit if `budget_seconds` is set, and 200 otherwise.
  int64_t max_evaluations = 0;
  double budget_seconds = 0;  ///< 0 is no limit. A callback is never cut off.
  uint64_t seed = 0;          ///< The same seed and the same costs give the same search.

  /// The profile that gets the entry, and whose nearest entry the search starts from. A later search with the same
  /// output and revision goes on where this one stopped. Empty stores nothing.
  std::filesystem::path output{};
  std::string device = "cpu";  ///< The hardware that the entry is for: "cpu", "gpu", "gpu:N" or "cuda:N".
  int threads = 0;             ///< The thread budget that the entry is for; 0 is all that the process may use.

  std::function<void(const Evaluation&)> on_evaluation{};  ///< Called with each config's result once it is known.

  /// With `run`, a result that was timed on a disturbed machine is not stored. Set this if that load is the
  /// deployment's own. TFTUNE_UNDER_LOAD=1 in the environment does the same.
  bool under_load = false;

  /// Neither is timed. `build` compiles a config, once, before any other callback gets it. `setup` comes before each
  /// call of `run`, `measure` and `check`, to restore what the kernel changes.
  std::function<void(const Config&)> build{};
  std::function<void(const Config&)> setup{};
  int jobs = 1;  ///< How many calls of `build` run at once. None runs during a sample, unless a GPU times it.

  /// For `run` on a device "cuda:N": whether L2 is flushed before each call, and the cudaStream_t that it launches on.
  CacheState cache = CacheState::hot;
  void* stream = nullptr;

  bool fresh = false;  ///< Discards the evaluations of earlier searches.

  /// A hash of the code that is timed. Costs that earlier searches found under the same hash are not measured again,
  /// whatever their knobs' values and revision were. Without it, budget that no new config needs measures them again.
  std::string source_hash{};
};

struct TuneReport {
  Config best;
  double cost = 0;
  double default_cost = 0;          ///< Of the default or, if that failed, of the first config that worked.
  bool exhaustive = false;          ///< Every legal config was tried.
  bool timed = false;               ///< Costs are nanoseconds, from `run`.
  std::vector<Evaluation> history;  ///< Each config once, in the order in which they were tried.
  std::string disturbance{};        ///< What disturbed the timing of `run`, for people; empty if nothing did.
  bool doubtful = false;            ///< It was disturbed without `under_load`, so nothing was stored.
  int64_t remembered = 0;           ///< So many of the history's configs were known from earlier searches.
  int64_t calls = 0;                ///< Of `run` or `measure`.
  double building_seconds = 0;      ///< Spent waiting for `build`.
  double measuring_seconds = 0;     ///< Spent on samples and checks.
  std::string warning{};            ///< What else makes the times doubtful, for people; empty if nothing does.
};

/// Tries every legal config if the budget allows, and else those that a model of the costs so far favours. Under noise
/// the best few are measured again, and the default is kept unless one of them clearly beats it.
/// Throws Error for a bad request or an unwritable profile before it runs anything, and if no config works.
/// If a config faults a CUDA device, the Error is ErrorKind::device_lost, and the next searches skip that config.
TuneReport tune(const UserKernel& kernel, const TuneRequest& request);

/// The history as JSON in T4, the open autotuning results format, version 1.0.0.
std::string to_t4(const TuneReport& report);

}  // namespace tftune
#pragma GCC visibility pop

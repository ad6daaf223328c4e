// Notices when the machine keeps a measurement from its CPUs. docs/reference/method.md gives the rules.
#pragma once

#include <sys/types.h>

#include "machine/limits.hpp"
#include "profile/profile.hpp"

namespace tftune {

struct Waits {
  double sampled_seconds = 0;
  double waited_seconds = 0;  ///< For a CPU, during those samples.
  /// CPU time that went to other work meanwhile. Waiting beyond this is the measured program's own doing.
  double others_seconds = 0;
};

/// The running total for the samples that this thread has taken, or has had a worker take. A reader takes
/// differences, as of the kernel's counters.
Waits& total_waits();
void add_waits(const Waits& waits);

/// Runs one sample of a kernel on a team of OpenMP threads, and counts the longest wait among them, since a parallel
/// region lasts as long as its slowest thread.
double watch_threads(int threads, const std::function<double()>& sample);

/// Counts the waits of a user's program or callback, whose threads tftune does not know.
class ProgramWatch {
 public:
  ProgramWatch();

  /// `waited_seconds` is what its main thread waited. A child process must have been reaped.
  void finish(double waited_seconds) const;

 private:
  LoadReading reading_;
  double started_, own_seconds_;
};

/// How long a process's main thread has waited for a CPU in all, or with 0 the calling thread.
double waited_seconds(pid_t process = 0);

/// The conditions between two readings that lie `seconds` apart, during which samples had these waits.
Conditions conditions_between(const LoadReading& before, const LoadReading& after, double seconds, const Waits& waits);

class LoadMeter {
 public:
  LoadMeter();

  /// The conditions since the last call, or since the meter was made.
  Conditions take();

 private:
  LoadReading reading_;
  Waits waits_;
  double time_;
};

Conditions mean(const std::vector<Conditions>& all);

/// Whether TFTUNE_UNDER_LOAD is 1.
bool under_load_by_environment();

}  // namespace tftune

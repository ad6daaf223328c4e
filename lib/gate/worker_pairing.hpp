// What the pairings that time kernels in workers have in common.
#pragma once

#include "gate/pairings.hpp"
#include "runtime/context.hpp"

namespace tftune {

/// What one side runs for one subject.
struct Contender {
  Problem problem{};  ///< As it is timed, which may be a slice.
  Config config{};
};

struct Contest {
  std::array<Contender, 2> sides{};
  Job job{};  ///< Without a tunable if only another build knows the op.
  double expected_call_seconds = 0;
  bool checked = false;
};

/// A problem as the gate names it.
std::string subject_name(const Problem& problem);

/// Whether the selectors keep a stored problem, whose device is of the kind "cpu" or "gpu".
bool narrows_to(const Selection& selection, const Problem& problem, const std::string& kind);

class WorkerPairing : public Pairing {
 protected:
  explicit WorkerPairing(const GateSetting& setting) : request_(setting.request), context_(setting.context) {
    deadline = setting.deadline;
  }

  /// `timed` is the job's problem or a slice. The subject is unmeasured if `copies` of its buffers do not fit in
  /// memory.
  void add(Subject subject, const Job& job, const Problem& timed, const Config& baseline, const Config& candidate,
           int copies = 1);
  void add(Subject subject, Contest contest = {});

  /// The selectors' jobs. What they leave out is listed as notes.
  Workload selected_workload();

  /// Workers that stop at the deadline.
  std::unique_ptr<WorkerPool> new_workers(const WorkerOptions& options) const;

  /// Each side's best time(side) in a block whose setting up began at `opened`. The minimum is used because other load
  /// can only lengthen a sample (the mean of 1 ms of calls), and on a busy machine lengthens most of them.
  Round take_rounds(const Contest& contest, double opened, const std::function<double(GateSide)>& time);

  /// Runs `step`. If it fails, that settles the subject: wrong for the candidate, unmeasured for the baseline.
  static void on_behalf_of(GateSide side, const std::function<void()>& step);

  const GateRequest& request_;
  const Context& context_;
  const Devices& devices_ = devices_of(context_);
  std::vector<Contest> contests_;  ///< One for each subject.

 private:
  std::map<std::string, double> free_bytes_;  ///< By device. Asking for each of thousands of subjects takes seconds.
};

}  // namespace tftune

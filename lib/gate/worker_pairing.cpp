#include "gate/worker_pairing.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "problem/text.hpp"

namespace tftune {

bool brings_problems(const Selection& selection) {
  return !selection.shapes.empty() || !selection.model.empty() || !selection.recording.empty() ||
         !selection.spec.empty();
}

std::string subject_name(const Problem& problem) { return short_name(problem) + " " + place_of(problem); }

bool narrows_to(const Selection& selection, const Problem& problem, const std::string& kind) {
  const auto allows = [](const auto& list, const auto& value) {
    return list.empty() || std::ranges::count(list, value) > 0;
  };
  return allows(selection.ops, problem.op) && (kind == "gpu" || allows(selection.threads, problem.threads)) &&
         (selection.device.empty() || (selection.device == "cpu") == (kind == "cpu")) &&
         (selection.dtype.empty() || selection.dtype == problem.dtype) &&
         selection.cache.value_or(problem.cache) == problem.cache &&
         std::ranges::includes(problem.attributes, selection.attributes);
}

void WorkerPairing::add(Subject subject, const Job& job, const Problem& timed, const Config& baseline,
                        const Config& candidate, int copies) {
  const Machine& machine = devices_.machine_for(timed);
  const double needed = copies * job.tunable->footprint_bytes(machine, timed);
  if (!free_bytes_.contains(timed.device)) free_bytes_[timed.device] = memory_allowance(machine, timed);
  if (const double free = free_bytes_[timed.device]; !subject.verdict && needed > free) {
    subject.verdict = Verdict::unmeasured;
    subject.note = fmt::format("it needs {} of memory, and {} is free", format_bytes(needed), format_bytes(free));
  }
  if (!subject.verdict && timed.shape != job.problem.shape)
    add_remark(subject.note, "timed on the slice " + format_shape(timed.shape));
  add(std::move(subject), {.sides = {Contender{timed, baseline}, Contender{timed, candidate}},
                           .job = job,
                           .expected_call_seconds = estimated_seconds(machine, *job.tunable, timed)});
}

void WorkerPairing::add(Subject subject, Contest contest) {
  subjects_.push_back(std::move(subject));
  contests_.push_back(std::move(contest));
}

Workload WorkerPairing::selected_workload() {
  Workload workload = select_workload(devices_, request_.selection);
  notes_.insert(workload.notes.begin(), workload.notes.end());
  return workload;
}

std::unique_ptr<WorkerPool> WorkerPairing::new_workers(const WorkerOptions& options) const {
  auto workers = std::make_unique<WorkerPool>(options);
  workers->stop_at(deadline);
  return workers;
}

Round WorkerPairing::take_rounds(const Contest& contest, double opened, const std::function<double(GateSide)>& time) {
  std::array best{HUGE_VAL, HUGE_VAL};
  // A block that took long to set up is worth more rounds.
  const Conditions conditions = alternate(std::max(usual_block_seconds, (now() - opened) / 2), [&](SideOrder order) {
    for (const GateSide side : order) on_behalf_of(side, [&] { best[side] = std::min(best[side], time(side)); });
  });
  return {best[baseline_side], best[candidate_side],
          on_gpu(contest.sides[candidate_side].problem) ? Conditions{} : conditions};
}

void WorkerPairing::on_behalf_of(GateSide side, const std::function<void()>& step) {
  const auto settled = [&](const std::string& cause) {
    return side == candidate_side ? Settled(Verdict::wrong, cause)
                                  : Settled(Verdict::unmeasured, "the baseline failed: " + cause);
  };
  try {
    step();
  } catch (const CandidateFailure& failure) {
    throw settled(failure.what());
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory || error.kind() == ErrorKind::unavailable) throw;
    throw settled(error.what());
  }
}

}  // namespace tftune

// Two profiles: the configs that they give on this machine, wherever those differ.
#include <algorithm>

#include "core/fail.hpp"
#include "core/state.hpp"
#include "profile/lookup.hpp"
#include "tune/benchmark.hpp"
#include "tune/gate/worker_pairing.hpp"

namespace tftune {
namespace {

/// An entry that only one of the profiles has, or whose config differs between them.
struct ChangedEntry {
  const Hardware* hardware;
  const Entry* before;
  const Entry* after;
};

std::vector<ChangedEntry> changed_entries(const Profile& baseline, const Profile& candidate) {
  std::map<std::pair<Hardware, Problem>, ChangedEntry> entries;
  for (const auto& [profile, side] :
       {std::pair{&baseline, &ChangedEntry::before}, std::pair{&candidate, &ChangedEntry::after}}) {
    for (const Section& section : profile->sections) {
      for (const Entry& entry : section.entries) {
        ChangedEntry& change = entries[{section.hardware, entry.problem}];
        change.hardware = &section.hardware;
        change.*side = &entry;
      }
    }
  }
  std::vector<ChangedEntry> changes;
  for (const auto& [key, change] : entries) {
    if (change.before == nullptr || change.after == nullptr || change.before->config != change.after->config) {
      changes.push_back(change);
    }
  }
  return changes;
}

class ProfilePairing final : public WorkerPairing {
 public:
  ProfilePairing(const GateSetting& setting, const Profile& baseline, const Profile& candidate)
      : WorkerPairing(setting), state_(setting.context.state()) {
    const bool selected = brings_problems(setting.selection);
    const Workload workload = selected ? selected_workload() : Workload{.jobs = {}, .notes = {}, .weighted = true};
    for (const Job& job : workload.jobs) add_job(workload, job, baseline, candidate);
    std::ranges::for_each(setting.selection.ops, require_op);

    for (const ChangedEntry& change : changed_entries(baseline, candidate)) {
      Problem problem = (change.after != nullptr ? change.after : change.before)->problem;
      if (!narrows_to(setting.selection, problem, change.hardware->kind)) continue;
      const std::string obstacle = place(problem, change, baseline, candidate, selected);
      if (!obstacle.empty()) {
        if (change.hardware->kind == "gpu") problem.device = "gpu";
        add({fmt::format("{} on {}", subject_name(problem), to_string(*change.hardware)), Verdict::unmeasured,
             obstacle});
      } else if (!selected) {
        add_job(workload, {.tunable = &require_tunable(problem.op), .problem = problem}, baseline, candidate);
      }
    }
  }

  void start_pass() override { workers_ = new_workers(setting_.workers); }

  Round measure_block(size_t subject) override {
    Contest& contest = contests_[subject];
    const double opened = now();
    workers_->open(contest.sides[candidate_side].problem, contest.parts, contest.expected_call_seconds);
    for (const GateSide side : {candidate_side, baseline_side}) {
      if (!contest.checked) on_behalf_of(side, [&] { workers_->check(contest.sides[side].config); });
    }
    contest.checked = true;
    return take_rounds(
        opened, [&](GateSide side) { return workers_->sample(contest.sides[side].config, usual_sample_seconds); });
  }

 private:
  /// Gives the problem a device of this machine, or says why the change cannot be measured here. With problems
  /// `selected`, only the hardware matters: those problems stand for the entries.
  std::string place(Problem& problem, const ChangedEntry& change, const Profile& baseline, const Profile& candidate,
                    bool selected) {
    std::optional<std::string> device;
    if (match(*change.hardware, hardware_of(state_.cpu_machine.cpu)) != Match::none) device = "cpu";
    if (change.hardware->kind == "gpu") {
      for (const GpuInfo& gpu : state_.machine_with_gpus().gpus) {
        if (!device && match(*change.hardware, hardware_of(gpu)) != Match::none)
          device = fmt::format("gpu:{}", gpu.index);
      }
    }
    if (!device) return "this machine has no such hardware";
    if (selected) return "";
    problem.device = *device;
    const Op* op = find_op(problem.op);
    if (op == nullptr) return "not a built-in op; if a spec describes it, name that with --spec";
    if (problem.threads > state_.threads) return fmt::format("this process may use only {} threads", state_.threads);
    try {
      problem = op->canonical(problem);
    } catch (const Error& error) {
      return error.what();
    }
    const Machine& machine = state_.machine_for(problem);
    const Lookup after = look_up(candidate, machine, *op, problem);
    const Entry* const before = look_up(baseline, machine, *op, problem).entry;
    const bool serves = (after.entry != nullptr && after.entry == change.after) ||
                        (before != nullptr && before == change.before) || !after.fault.empty();
    return serves ? "" : "another device's entry serves this machine";
  }

  void add_job(const Workload& workload, const Job& job, const Profile& baseline, const Profile& candidate) {
    Subject subject{subject_name(job.problem)};
    if (!named_.insert(subject.name).second) return;
    const Machine& machine = state_.machine_for(job.problem);
    const Lookup before = look_up(baseline, machine, job.tunable->op(), job.problem);
    const Lookup after = look_up(candidate, machine, job.tunable->op(), job.problem);
    if (!after.fault.empty() && after.fault != before.fault) return add({subject.name, Verdict::wrong, after.fault});
    if (before.choice.config == after.choice.config) {
      return add({subject.name, Verdict::pass, "both profiles give the same config"});
    }
    try {
      add(subject, job, benchmarked_problem(machine, workload, job), before.choice.config, after.choice.config);
    } catch (const Error& error) {
      add({subject.name, Verdict::unmeasured, error.what()});
    }
  }

  Context::State& state_;
  std::set<std::string> named_;
  std::unique_ptr<WorkerPool> workers_;
};

}  // namespace

std::unique_ptr<Pairing> pair_profiles(const GateSetting& setting, const Profile& baseline, const Profile& candidate) {
  return std::make_unique<ProfilePairing>(setting, baseline, candidate);
}

}  // namespace tftune

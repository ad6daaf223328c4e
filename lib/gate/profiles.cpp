// Two profiles: the configs that they give on this machine, wherever those differ.
#include <algorithm>
#include <future>

#include "base/fail.hpp"
#include "gate/worker_pairing.hpp"
#include "problem/user_op.hpp"
#include "profile/difference.hpp"
#include "profile/format.hpp"
#include "profile/lookup.hpp"
#include "tune/llama/settings.hpp"
#include "tune/run/benchmark.hpp"

namespace tftune {
namespace {

/// A file, read once: into a ProfileDocument for comparing, and into a Profile for looking up configs.
struct GatedProfile {
  explicit GatedProfile(const std::filesystem::path& file) {
    document.add(read_profile_json(file, {}, [&](Section section) { profile.sections.push_back(std::move(section)); }));
  }

  ProfileDocument document;
  Profile profile;
};

class ProfilePairing final : public WorkerPairing {
 public:
  explicit ProfilePairing(const GateSetting& setting)
      : WorkerPairing(setting), selected_(brings_problems(request_.selection)) {
    // Reading takes of the budget.
    auto other = std::async(std::launch::async, [&] { return GatedProfile(request_.baseline_profile); });
    GatedProfile after(request_.profile);
    GatedProfile before = other.get();
    baseline_ = std::move(before.profile);
    candidate_ = std::move(after.profile);
    if (selected_) workload_ = selected_workload();
    for (const Job& job : workload_.jobs) add_job(job);
    std::ranges::for_each(request_.selection.ops, require_op);

    int64_t unread = 0;
    for (const DeviceDifference& device : difference(before.document, after.document).devices) {
      if (!device.device->hardware)
        notes_.insert("left out: changes to a kind of device that this release does not know");
      for (const EntryDifference& change : device.entries) {
        if (change.change == Change::updated) continue;
        if (now() >= deadline) ++unread;
        if (unread == 0) add_change(*device.device->hardware, change.after != nullptr ? *change.after : *change.before);
      }
    }
    if (unread > 0) add({counted(unread, "further change"), Verdict::unmeasured, "the budget ended first"});
  }

  void start_pass() override { workers_ = new_workers(request_.workers); }

  Round measure_block(size_t subject) override {
    Contest& contest = contests_[subject];
    const double opened = now();
    workers_->open(contest.job, contest.sides[candidate_side].problem, contest.expected_call_seconds);
    for (const GateSide side : candidate_first) {
      if (!contest.checked) on_behalf_of(side, [&] { workers_->check(contest.sides[side].config); });
    }
    contest.checked = true;
    return take_rounds(contest, opened, [&](GateSide side) {
      return workers_->sample(contest.sides[side].config, usual_sample_seconds);
    });
  }

 private:
  /// They act on the model as its kernels' configs do, but no worker can time them.
  bool changes_models_settings(const Hardware& hardware, const Problem& problem) const {
    return llama::is_for_settings(problem) && !workload_.gguf.empty() &&
           match(hardware, hardware_of(devices_.cpu())) != Match::none &&
           (problem.shape.contains("model_bytes") || problem.shape == llama::shape_of(read_gguf(workload_.gguf)));
  }

  void add_change(const Hardware& hardware, const Json& entry) {
    Problem problem;
    try {
      problem = entry_from(entry).problem;
    } catch (const Error&) {
      notes_.insert("left out: changes to entries of an op that this release does not know");
      return;
    }
    if (!narrows_to(request_.selection, problem, hardware.kind)) return;
    if (changes_models_settings(hardware, problem)) {
      return add({subject_name(problem), Verdict::unmeasured,
                  "llama.cpp's settings changed; compare them with `tftune bench --with`, or gate a --cmd that runs "
                  "llama-bench under `tftune run`"});
    }
    bool elsewhere = true;
    if (const std::string obstacle = place(problem, hardware, elsewhere); !obstacle.empty()) {
      if (hardware.kind == "gpu") problem.device = "gpu";
      add({.name = fmt::format("{} on {}", subject_name(problem), to_string(hardware)),
           .verdict = Verdict::unmeasured,
           .note = obstacle,
           .elsewhere = elsewhere});
    } else if (!selected_) {
      add_job({.tunable = &require_tunable(problem.op), .problem = problem});
    }
  }

  /// Gives a changed entry's problem a device of this machine, or says why it cannot be measured here. If the selectors
  /// bring problems, those are timed in place of the entries, and only the hardware matters. `elsewhere` is cleared if
  /// the entry serves this machine all the same.
  std::string place(Problem& problem, const Hardware& hardware, bool& elsewhere) {
    const Problem stored = problem;
    std::optional<std::string> device;
    if (match(hardware, hardware_of(devices_.cpu())) != Match::none) device = "cpu";
    if (hardware.kind == "gpu") {
      const auto take = [&](const std::vector<GpuInfo>& gpus, const auto& name_of) {
        for (const GpuInfo& gpu : gpus) {
          if (!device && match(hardware, hardware_of(gpu)) != Match::none) device = name_of(gpu);
        }
      };
      take(devices_.machine(true).gpus, device_name);
      if (is_user_op(problem.op)) take(devices_.machine(true).cuda_gpus, cuda_device_name);
    }
    if (!device) return "this machine has no such hardware";
    if (selected_) return "";
    problem.device = *device;
    const Op* op = find_op(problem.op);
    elsewhere = op != nullptr;
    if (op == nullptr) return "not a built-in op; name its spec with --spec, or a program that runs it with --cmd";
    if (problem.threads > devices_.most_threads)
      return fmt::format("this process may use only {} threads", devices_.most_threads);
    try {
      problem = op->canonical(problem);
    } catch (const Error& error) {
      return error.what();
    }
    const Machine& machine = devices_.machine_for(problem);
    const auto uses_entry = [&](const Lookup& found) {
      return found.entry != nullptr && found.entry->problem == stored &&
             match(*found.hardware, hardware) == Match::exact;
    };
    const Lookup after = look_up(candidate_, machine, *op, problem);
    const bool serves =
        uses_entry(after) || !after.fault.empty() || uses_entry(look_up(baseline_, machine, *op, problem));
    return serves ? "" : "another device's entry serves this machine";
  }

  void add_job(const Job& job) {
    Subject subject{subject_name(job.problem)};
    if (!named_.insert(subject.name).second) return;
    const Machine& machine = devices_.machine_for(job.problem);
    const Lookup before = look_up(baseline_, machine, job.tunable->op(), job.problem);
    const Lookup after = look_up(candidate_, machine, job.tunable->op(), job.problem);
    if (workload_.weighted) subject.group = job.group;
    const auto settle = [&](Verdict verdict, const std::string& note) {
      std::tie(subject.verdict, subject.note) = std::pair(verdict, note);
    };
    if (!after.fault.empty() && after.fault != before.fault) {
      settle(Verdict::wrong, after.fault);
    } else if (before.choice.config == after.choice.config) {
      settle(Verdict::pass, "both profiles give the same config");
    }
    if (subject.verdict && subject.group.empty()) return add(subject);
    try {
      const Problem timed = benchmarked_problem(machine, workload_, job);
      subject.calls = job.count * whole_over_slice({.problem = job.problem, .evidence = {.slice = timed.shape}});
      add(subject, job, timed, before.choice.config, after.choice.config);
    } catch (const Error& error) {
      if (subject.verdict != Verdict::wrong) settle(Verdict::unmeasured, error.what());
      add(subject);
    }
  }

  bool selected_;
  Profile baseline_, candidate_;
  Workload workload_{.jobs = {}, .notes = {}, .weighted = true};
  std::set<std::string> named_;
  std::unique_ptr<WorkerPool> workers_;
};

}  // namespace

std::unique_ptr<Pairing> pair_profiles(const GateSetting& setting) { return std::make_unique<ProfilePairing>(setting); }

}  // namespace tftune

// Saved results as the baseline. The old build's time today is estimated as the calibration kernel's time today,
// multiplied by the saved ratio of the benchmark's time to the calibration kernel's.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "gate/worker_pairing.hpp"
#include "problem/json.hpp"
#include "profile/format.hpp"
#include "profile/lookup.hpp"
#include "profile/migration.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/run/benchmark.hpp"
#include "tune/worker/worker.hpp"

namespace tftune {
namespace {

constexpr int64_t max_results_bytes = 64 * mebi;

/// The machine's state affects a kernel and its calibration kernel differently. Over an hour on a busy VM, their ratio
/// moved by 5% at the median. So an interval is widened by this much, by the saved ratio's own uncertainty, and by the
/// calibration kernel's drift. Then 0.2% of that hour's pairs of runs looked like a regression.
constexpr double least_allowance = 0.02;

struct SavedResult {
  Problem problem;
  Problem timed;
  std::vector<int64_t> parts;
  Hardware hardware;
  int64_t revision = 0;
  Calibration calibration;
  double median_ns = 0;
  std::vector<double> drifts{};  ///< The calibration kernel's time now over then, as logarithms.
};

double positive_at(const Json& object, const std::string& key) {
  const double value = number_at(object, key);
  if (!(value > 0)) reject("\"{}\" must be above zero; got {}", key, value);
  return value;
}

SavedResult saved_result_from(const Json& json) {
  const Json& calibration = object_at(json, "calibration");
  SavedResult saved{.problem = problem_from(json),
                    .timed = problem_from(json),
                    .parts = {},
                    .hardware = hardware_from(object_at(json, "hardware")),
                    .revision = integer_at(calibration, "revision"),
                    .calibration = {static_cast<int>(integer_at(calibration, "probe", fma_probe_index, 100)),
                                    positive_at(calibration, "ns"), std::abs(number_at(calibration, "uncertainty"))},
                    .median_ns = positive_at(json, "median_ns")};
  if (json.contains("slice_of")) saved.problem.shape = shape_from(json["slice_of"]);
  if (json.contains("parts")) saved.parts = shape_from({{"parts", json["parts"]}}).at("parts");
  return saved;
}

class ResultPairing final : public WorkerPairing {
 public:
  explicit ResultPairing(const GateSetting& setting) : WorkerPairing(setting) {
    const std::string& file = request_.baseline_results;
    Json json = read_json(file, max_results_bytes);
    in_context(file, [&] { migrate_results(json); });
    in_context(file + " is not what `tftune bench --json` writes", [&] { read(json); });
    if (const std::string cause = why_foreign(json); !cause.empty()) {
      for (const SavedResult& saved : saved_) add({subject_name(saved.problem), Verdict::unmeasured, cause});
      return;
    }

    std::map<std::string, Job> selected;
    const bool has_problems = brings_problems(request_.selection);
    if (has_problems) {
      for (const Job& job : selected_workload().jobs) selected[subject_name(job.problem)] = job;
    }
    for (const SavedResult& saved : saved_) {
      const auto job = selected.find(subject_name(saved.problem));
      if (has_problems && job == selected.end()) {
        add({subject_name(saved.problem), Verdict::missing, "the selectors no longer give it"});
      } else {
        add_saved(saved, has_problems ? job->second : Job{});
      }
    }
    // Only now, since a migration can leave several results for one problem.
    for (const SavedResult& saved : saved_) selected.erase(subject_name(saved.problem));
    for (const auto& named : selected) add({named.first, Verdict::added, "the saved results do not have it"});
  }

  void start_pass() override { workers_ = new_workers(request_.workers); }

  Round measure_block(size_t subject) override {
    Contest& contest = contests_[subject];
    SavedResult& saved = saved_[subject];
    const Contender& candidate = contest.sides[candidate_side];
    const double opened = now();
    on_behalf_of(candidate_side, [&] {
      workers_->open(contest.job, candidate.problem, contest.expected_call_seconds);
      if (!std::exchange(contest.checked, true)) workers_->check(candidate.config);
    });
    const Round best = take_rounds(contest, opened, [&](GateSide side) {
      if (side == candidate_side) return workers_->sample(candidate.config, usual_sample_seconds);
      return saved.median_ns * workers_->probe(saved.calibration.probe) / saved.calibration.ns;
    });
    saved.drifts.push_back(std::log(best.baseline_ns / saved.median_ns));
    return best;
  }

  double allowance(size_t subject) const override {
    const SavedResult& saved = saved_[subject];
    return least_allowance + saved.calibration.uncertainty + std::abs(median(saved.drifts));
  }

 private:
  void read(const Json& json) {
    integer_at(json, "format");
    text_at(object_at(object_at(json, "machine"), "cpu"), "model");
    const Json& results = array_at(json, "results");
    for (size_t index = 0; index < results.size(); ++index) {
      SavedResult saved =
          in_context(fmt::format("result {}", index + 1), [&] { return saved_result_from(results[index]); });
      if (!narrows_to(request_.selection, saved.problem, saved.hardware.kind)) continue;
      saved_.push_back(std::move(saved));
      if (conditions_in(results[index]).value_or(Conditions{}).disturbed())
        notes_.insert(
            "some of the baseline's results were saved on a disturbed machine; save them again when it is quiet");
    }
    if (saved_.empty()) reject("it has no result{}", results.empty() ? "" : " that matches the selectors");
  }

  /// Why the saved results cannot be compared on this machine; empty if they can.
  std::string why_foreign(const Json& json) {
    const std::string& model = text_at(json["machine"]["cpu"], "model");
    if (model != devices_.cpu().model) {
      return fmt::format("saved on other hardware: {}; this is {}", model, devices_.cpu().model);
    }
    for (const SavedResult& saved : saved_) {
      std::optional<Hardware> present;
      try {
        present = hardware_of(devices_.machine_for(saved.problem), saved.problem);
      } catch (const Error&) {
        return fmt::format("saved on other hardware: {}; this machine has no {}", to_string(saved.hardware),
                           saved.problem.device);
      }
      if (match(saved.hardware, *present) != Match::exact) {
        return fmt::format("saved on other hardware: {}; this is {}", dump(hardware_json(saved.hardware)),
                           dump(hardware_json(*present)));
      }
      if (saved.problem.threads > devices_.most_threads) {
        return fmt::format("saved with {} threads, and this process may use {}", saved.problem.threads,
                           devices_.most_threads);
      }
      if (saved.revision != calibration_revision)
        return "saved with other calibration kernels; save the baseline again";
    }
    return "";
  }

  void add_saved(const SavedResult& saved, Job job) {
    const std::string name = subject_name(saved.problem);
    try {
      if (job.tunable == nullptr) job.tunable = &require_tunable(saved.problem.op);
      const Choice choice =
          profile_of(context_).choose(job.tunable->op(), saved.problem, plan_options(saved.problem, {}));
      std::tie(job.problem, job.parts) = std::tie(choice.problem, saved.parts);
      add({name}, job, job.tunable->op().canonical(saved.timed), {}, choice.config);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_input) throw;
      add({name, Verdict::missing, error.what()});
    }
  }

  std::vector<SavedResult> saved_;  ///< These are the first subjects.
  std::unique_ptr<WorkerPool> workers_;
};

}  // namespace

std::unique_ptr<Pairing> pair_results(const GateSetting& setting) { return std::make_unique<ResultPairing>(setting); }

}  // namespace tftune

#include "render/outcomes.hpp"

#include "problem/json.hpp"
#include "problem/text.hpp"
#include "profile/format.hpp"
#include "render/benchmarks.hpp"
#include "render/machine.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

struct Gain {
  std::string group;
  double speedup;
  int64_t measured;
  size_t problems;
};

/// A gain for each group that has a result, in the order of the jobs.
std::vector<Gain> gains_of(const Workload& workload, const TuneResult& result) {
  std::vector<Gain> gains;
  std::set<std::string> seen;
  for (const Job& job : workload.jobs) {
    if (!workload.weighted || !seen.insert(job.group).second) continue;
    std::vector<Outcome> members;
    std::ranges::copy_if(result.outcomes, std::back_inserter(members),
                         [&](const Outcome& outcome) { return outcome.job.group == job.group; });
    const auto measured = std::ranges::count_if(members, &Outcome::has_entry);
    if (measured > 0) gains.push_back({job.group, overall_speedup(members), measured, members.size()});
  }
  return gains;
}

/// Groups and unweighted problems each count once, so their speed-ups combine as a geometric mean.
double mean_speedup(const Workload& workload, const TuneResult& result) {
  std::vector<double> logs;
  for (const Gain& gain : gains_of(workload, result)) logs.push_back(std::log(gain.speedup));
  for (const Outcome& outcome : result.outcomes) {
    if (!workload.weighted && outcome.has_entry()) logs.push_back(-std::log(outcome.entry.evidence.ratio.estimate));
  }
  return logs.empty() ? 1 : std::exp(std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(logs.size()));
}

std::vector<std::string> outcome_row(const Devices& devices, const Outcome& outcome) {
  const Problem& problem = outcome.job.problem;
  const Evidence& evidence = outcome.entry.evidence;
  if (!outcome.has_entry()) {
    return {short_name(problem), place_of(problem), "", "",
            outcome.status == Status::failed ? "failed" : "not reached"};
  }
  const Config defaults = outcome.job.tunable->op().default_config(devices.machine_for(problem), problem);
  const bool tuned = outcome.status == Status::tuned;
  return {short_name(problem) + (evidence.slice.empty() ? "" : " *"),
          place_of(problem),
          format_duration(evidence.default_ns),
          format_duration(evidence.tuned_ns),
          tuned ? format_speedup(evidence.ratio) : "default kept",
          std::to_string(outcome.history.size()),
          to_string(changed_knobs(outcome.entry.config, defaults))};
}

std::string closing_lines(const Workload& workload, const TuneResult& result, const std::filesystem::path& profile) {
  const auto& outcomes = result.outcomes;
  std::string text;
  for (const Gain& gain : gains_of(workload, result)) {
    text += fmt::format("{}: {:.2f}x as fast as the defaults{}\n", gain.group, gain.speedup,
                        gain.measured < static_cast<int64_t>(gain.problems)
                            ? fmt::format(" ({} of {} problems measured)", gain.measured, gain.problems)
                            : "");
  }
  if (const auto resumed = std::ranges::count_if(outcomes, &Outcome::resumed); resumed > 0) {
    text += fmt::format("Resumed: {} of {} problems were finished by an earlier run.\n", resumed, outcomes.size());
  }
  if (result.interrupted) {
    text += "Interrupted: the same command resumes.\n";
  } else if (const auto left = std::ranges::count(outcomes, Status::unreached, &Outcome::status); left > 0) {
    text +=
        fmt::format("The budget did not reach {} of {} problems; a larger --budget would.\n", left, outcomes.size());
  }
  const auto entries = std::ranges::count_if(outcomes, &Outcome::has_entry);
  if (entries == 0) return text + fmt::format("Nothing was written to {}.\n", profile.string());
  return text +
         fmt::format("{} of {} problems got faster in {:.0f} s; the geometric mean gain is {:.2f}x.\nProfile: {}\n",
                     std::ranges::count(outcomes, Status::tuned, &Outcome::status), outcomes.size(), result.seconds,
                     mean_speedup(workload, result), profile.string());
}

}  // namespace

std::string plan_text(const Machine& machine, const Workload& workload, double budget_seconds) {
  const std::vector<double> shares = budget_shares(machine, workload.jobs);
  Table table({"problem", "on", ">count", ">budget", ""});
  for (size_t index = 0; index < shares.size(); ++index) {
    const Job& job = workload.jobs[index];
    table.add({short_name(job.problem), place_of(job.problem), std::to_string(job.count),
               fmt::format("{:.1f} s", shares[index] * budget_seconds), workload.weighted ? job.group : ""});
  }
  return table.text();
}

Json plan_json(const Machine& machine, const Workload& workload, double budget_seconds) {
  const std::vector<double> shares = budget_shares(machine, workload.jobs);
  Json problems = Json::array();
  for (size_t index = 0; index < shares.size(); ++index) {
    problems.push_back(problem_json(workload.jobs[index].problem));
    problems.back().update({{"count", workload.jobs[index].count}, {"budget_seconds", shares[index] * budget_seconds}});
  }
  return {{"problems", problems}, {"notes", workload.notes}};
}

std::string outcomes_text(const Devices& devices, const Workload& workload, const TuneResult& result,
                          const std::filesystem::path& profile) {
  Table table({"problem", "on", ">default", ">tuned", "speed-up (95%)", ">tried", "changed"});
  std::vector<Problem> problems;
  std::string slices;
  for (const Outcome& outcome : result.outcomes) {
    table.add(outcome_row(devices, outcome));
    problems.push_back(outcome.job.problem);
    if (const Shape& slice = outcome.entry.evidence.slice; !slice.empty()) {
      slices += fmt::format("* {} is too large for the budget or the memory; the times are of the slice {}\n",
                            format_shape(outcome.job.problem.shape), format_shape(slice));
    }
  }
  return table.text() + slices + gpu_legend(devices, problems) + "\n" + closing_lines(workload, result, profile);
}

Json outcomes_json(const Machine& machine, const Workload& workload, const TuneResult& result,
                   const std::filesystem::path& profile) {
  Json json{{"format", 1},
            {"machine", machine_json(machine)},
            {"results", Json::array()},
            {"profile", profile.string()},
            {"seconds", result.seconds},
            {"interrupted", result.interrupted},
            {"notes", workload.notes},
            {"speedup", mean_speedup(workload, result)},
            {"gains", Json::array()}};
  for (const Outcome& outcome : result.outcomes) {
    Json row = problem_json(outcome.job.problem);
    row.update(
        {{"count", outcome.job.count},
         {"status", std::array{"tuned", "default", "unreached", "failed"}.at(static_cast<size_t>(outcome.status))},
         {"resumed", outcome.resumed},
         {"tried", outcome.history.size()},
         {"failures", failures_json(outcome.history.failures())}});
    if (outcome.has_entry()) {
      row["config"] = config_json(outcome.entry.config);
      row.update(entry_json(outcome.entry)["evidence"]);
    }
    if (outcome.status == Status::failed) row["error"] = outcome.error;
    json["results"].push_back(std::move(row));
  }
  for (const Gain& gain : gains_of(workload, result)) {
    json["gains"].push_back(
        {{"group", gain.group}, {"speedup", gain.speedup}, {"measured", gain.measured}, {"problems", gain.problems}});
  }
  return json;
}

}  // namespace tftune::app

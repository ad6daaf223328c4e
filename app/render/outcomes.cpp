#include "render/outcomes.hpp"

#include "problem/json.hpp"
#include "problem/text.hpp"
#include "profile/format.hpp"
#include "profile/migration.hpp"
#include "render/benchmarks.hpp"
#include "render/machine.hpp"
#include "render/terminal.hpp"
#include "tune/workload/representatives.hpp"

namespace tftune::app {
namespace {

/// So few rows take no more room than the line that would count them.
constexpr int64_t most_unfolded_rows = 3;

constexpr std::array status_names{"tuned", "default", "tie", "nearest", "disturbed", "unreached", "failed"};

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
    if (!workload.weighted && outcome.has_entry()) logs.push_back(-std::log(outcome.counted_ratio()));
  }
  return logs.empty() ? 1 : std::exp(std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(logs.size()));
}

int64_t count_of(const TuneResult& result, Status status) {
  return std::ranges::count(result.outcomes, status, &Outcome::status);
}

std::vector<std::string> outcome_row(const Devices& devices, const Outcome& outcome) {
  const Problem& problem = outcome.job.problem;
  const Evidence& evidence = outcome.entry.evidence;
  if (!outcome.has_entry()) {
    return {short_name(problem), place_of(problem), "", "",
            outcome.status == Status::served      ? "near an entry"
            : outcome.status == Status::unreached ? "not reached"
                                                  : status_names.at(static_cast<size_t>(outcome.status))};
  }
  const Config defaults = outcome.job.tunable->op().default_config(devices.machine_for(problem), problem);
  return {short_name(problem) + (evidence.slice.empty() ? "" : " *"),
          place_of(problem),
          evidence.baseline.empty() ? format_duration(evidence.default_ns * whole_over_slice(outcome.entry)) : "",
          format_duration(evidence.tuned_ns * whole_over_slice(outcome.entry)),
          format_outcome(evidence),
          std::to_string(outcome.history.size()),
          to_string(changed_knobs(outcome.entry.config, defaults))};
}

/// Counts the problems that have no row.
std::string folded_line(const std::map<Status, int64_t>& folded) {
  static const std::map<Status, const char*> meanings{{Status::kept_default, "kept the default"},
                                                      {Status::tie, "tied with it"},
                                                      {Status::served, "near one that was tuned"},
                                                      {Status::disturbed, "disturbed"},
                                                      {Status::unreached, "not reached"}};
  std::vector<std::string> parts;
  parts.reserve(folded.size());
  for (const auto& [status, count] : folded) parts.push_back(fmt::format("{} {}", count, meanings.at(status)));
  return parts.empty() ? "" : fmt::format("Other problems: {}. --all lists them.\n", fmt::join(parts, ", "));
}

Spent total_spent(const TuneResult& result) {
  Spent total;
  for (const Outcome& outcome : result.outcomes) {
    total.building_seconds += outcome.spent.building_seconds;
    total.measuring_seconds += outcome.spent.measuring_seconds;
    total.remembered += outcome.spent.remembered;
  }
  return total;
}

/// For a spec: where the budget went, and what came from earlier runs.
std::string spec_lines(const TuneResult& result) {
  const Spent spent = total_spent(result);
  std::string text;
  if (spent.building_seconds > 0) {
    text += fmt::format("Building took {:.1f} s of the budget, and measuring {:.1f} s.\n", spent.building_seconds,
                        spent.measuring_seconds);
  }
  if (spent.remembered > 0) {
    text += fmt::format("Went on from {} of earlier runs.\n",
                        counted(static_cast<int64_t>(spent.remembered), "evaluation"));
  }
  return text;
}

/// Whether builds took most of a spec's time, and left some of its configs untried.
bool held_up_by_builds(const Outcome& outcome) {
  return !outcome.exhaustive && outcome.spent.building_seconds > outcome.spent.measuring_seconds;
}

std::string next_step(const Workload& workload, const TuneResult& result, const std::filesystem::path& profile) {
  if (result.interrupted) return "the same command resumes";
  if (count_of(result, Status::failed) > 0) return "mend what failed, named above, and tune again";
  if (count_of(result, Status::disturbed) > 0)
    return "tune again when the machine is quiet, or with --under-load if this load is the deployment's own";
  if (std::ranges::any_of(result.outcomes, held_up_by_builds))
    return "the same command goes on with the configs that are left, and more --jobs build them sooner if builds share "
           "no file";
  if (count_of(result, Status::unreached) > 0) return "tune again with a larger --budget";
  const bool is_found = profile == usual_profile_path();
  if (!workload.server.empty()) {
    return fmt::format("run `tftune run {}-- {}`",
                       is_found ? "" : fmt::format("--profile {} ", shell_word(profile.native())), workload.server);
  }
  return is_found ? "run your program; the library finds this profile by itself"
                  : fmt::format("run your program with TFTUNE_PROFILE={}", shell_word(profile.native()));
}

std::string closing_lines(const Workload& workload, const TuneResult& result, const std::filesystem::path& profile) {
  const auto& outcomes = result.outcomes;
  std::string text;
  for (const Gain& gain : gains_of(workload, result)) {
    text +=
        fmt::format("{}: {:.2f}x as fast as the defaults{}\n", gain.group, gain.speedup,
                    gain.measured < static_cast<int64_t>(gain.problems)
                        ? fmt::format(" (estimated from the {} of {} problems measured)", gain.measured, gain.problems)
                        : "");
  }
  if (const auto resumed = std::ranges::count_if(outcomes, &Outcome::resumed); resumed > 0) {
    text += fmt::format("Resumed: {} of {} problems were finished by an earlier run.\n", resumed, outcomes.size());
  }
  text += spec_lines(result);
  if (result.interrupted) {
    text += "Interrupted.\n";
  } else if (const auto left = count_of(result, Status::unreached); left > 0) {
    text += fmt::format("The budget did not reach {} of {} problems.\n", left, outcomes.size());
  }
  if (const std::string warning = tune_warning(result); !warning.empty()) text += warning + "\n";
  if (std::ranges::none_of(outcomes, &Outcome::has_entry)) {
    text += fmt::format("Nothing was written to {}.\n", profile.string());
  } else {
    const auto faster = [](const Outcome& outcome) { return outcome.has_entry() && outcome.counted_ratio() < 1; };
    text +=
        fmt::format("{} of {} problems got faster in {:.0f} s; the geometric mean gain is {:.2f}x.\nProfile: {}\n",
                    std::ranges::count_if(outcomes, faster), std::ssize(outcomes) - count_of(result, Status::served),
                    result.seconds, mean_speedup(workload, result), profile.string());
  }
  return text + fmt::format("Next: {}.\n", next_step(workload, result, profile));
}

/// To a hundredth, and an integer if it is whole.
Json count_json(const Job& job) {
  const double count = std::round(100 * job.count) / 100;
  return job.count == std::floor(job.count) ? Json(std::llround(job.count)) : Json(count);
}

/// Each job's part of the budget; 0 for one that a representative stands for.
std::vector<double> planned_seconds(const Machine& machine, const Workload& workload, double budget_seconds) {
  std::vector<double> seconds = budget_shares(machine, workload.jobs);
  if (!Representatives::needed(workload, budget_seconds)) {
    for (double& share : seconds) share *= budget_seconds;
    return seconds;
  }
  const Representatives representatives(workload.jobs, seconds, budget_seconds);
  const double slot = std::min(representatives.slot_seconds(), budget_seconds);
  std::ranges::fill(seconds, 0);
  for (const size_t job : representatives.planned(static_cast<size_t>(budget_seconds / slot))) seconds[job] = slot;
  return seconds;
}

}  // namespace

std::string plan_text(const Machine& machine, const Workload& workload, double budget_seconds, bool all) {
  const std::vector<double> seconds = planned_seconds(machine, workload, budget_seconds);
  Table table({"problem", "on", ">count", ">budget", ""});
  for (size_t index = 0; index < seconds.size(); ++index) {
    const Job& job = workload.jobs[index];
    if (seconds[index] == 0 && !all) continue;
    table.add({short_name(job.problem), place_of(job.problem), dump(count_json(job)),
               fmt::format("{:.1f} s", seconds[index]), workload.weighted ? job.group : ""});
  }
  const auto others = std::ranges::count(seconds, 0);
  if (others == 0 || all) return table.text();
  return table.text() + fmt::format(
                            "These stand for {} more. The later choices will follow what the earlier ones show. --all "
                            "lists every problem.\n",
                            others);
}

Json plan_json(const Machine& machine, const Workload& workload, double budget_seconds) {
  const std::vector<double> seconds = planned_seconds(machine, workload, budget_seconds);
  Json problems = Json::array();
  for (size_t index = 0; index < seconds.size(); ++index) {
    problems.push_back(problem_json(workload.jobs[index].problem));
    problems.back().update({{"count", count_json(workload.jobs[index])}, {"budget_seconds", seconds[index]}});
  }
  return {{"problems", problems}, {"notes", workload.notes}};
}

std::string tune_warning(const TuneResult& result) {
  std::vector<Conditions> withheld;
  std::vector<Conditions> stored;
  for (const Outcome& outcome : result.outcomes) {
    const Conditions conditions = outcome.entry.evidence.conditions.value_or(Conditions{});
    if (conditions.disturbed()) (outcome.has_entry() ? stored : withheld).push_back(conditions);
  }
  if (!withheld.empty()) {
    return fmt::format("The machine was disturbed: {}. Nothing was stored for {}.", to_string(mean(withheld)),
                       counted(withheld.size(), "problem"));
  }
  if (stored.empty()) return "";
  return fmt::format("The machine was disturbed: {}. The evidence for {} records that.", to_string(mean(stored)),
                     counted(stored.size(), "problem"));
}

std::string outcomes_text(const Devices& devices, const Workload& workload, const TuneResult& result,
                          const std::filesystem::path& profile, bool all) {
  const auto is_news = [](const Outcome& one) { return one.status == Status::tuned || one.status == Status::failed; };
  all |= std::ssize(result.outcomes) - std::ranges::count_if(result.outcomes, is_news) <= most_unfolded_rows;
  Table table({"problem", "on", ">default", ">tuned", "speed-up (95%)", ">tried", "changed"});
  std::map<Status, int64_t> folded;
  std::vector<Problem> problems;
  std::string slices;
  for (const Outcome& outcome : result.outcomes) {
    if (!all && !is_news(outcome)) {
      ++folded[outcome.status];
      continue;
    }
    table.add(outcome_row(devices, outcome));
    problems.push_back(outcome.job.problem);
    if (const Shape& slice = outcome.entry.evidence.slice; !slice.empty() && (all || slices.empty())) {
      slices += all ? fmt::format(
                          "* {} is too large for the budget or the memory; its times are scaled up from the slice {}\n",
                          format_shape(outcome.job.problem.shape), format_shape(slice))
                    : "* Too large for the budget or the memory; its times are scaled up from a slice.\n";
    }
  }
  return (problems.empty() ? "" : table.text()) + slices + gpu_legend(devices, problems) + folded_line(folded) + "\n" +
         closing_lines(workload, result, profile);
}

Json outcomes_json(const Machine& machine, const Workload& workload, const TuneResult& result,
                   const std::filesystem::path& profile) {
  Json json{{"format", stored_format},
            {"machine", machine_json(machine)},
            {"results", Json::array()},
            {"profile", profile.string()},
            {"seconds", result.seconds},
            {"building_seconds", total_spent(result).building_seconds},
            {"jobs", result.jobs},
            {"measuring_seconds", total_spent(result).measuring_seconds},
            {"interrupted", result.interrupted},
            {"notes", workload.notes},
            {"warning", tune_warning(result)},
            {"speedup", mean_speedup(workload, result)},
            {"gains", Json::array()}};
  for (const Outcome& outcome : result.outcomes) {
    Json row = problem_json(outcome.job.problem);
    row.update({{"count", count_json(outcome.job)},
                {"status", status_names.at(static_cast<size_t>(outcome.status))},
                {"resumed", outcome.resumed},
                {"tried", outcome.history.size()},
                {"remembered", outcome.spent.remembered},
                {"failures", failures_json(outcome.history.failures())}});
    if (outcome.has_entry()) {
      row["config"] = config_json(outcome.entry.config);
      row.update(entry_json(outcome.entry)["evidence"]);
    }
    if (outcome.status == Status::disturbed) row["conditions"] = entry_json(outcome.entry)["evidence"]["conditions"];
    if (!outcome.error.empty()) row["error"] = outcome.error;
    json["results"].push_back(std::move(row));
  }
  for (const Gain& gain : gains_of(workload, result)) {
    json["gains"].push_back(
        {{"group", gain.group}, {"speedup", gain.speedup}, {"measured", gain.measured}, {"problems", gain.problems}});
  }
  return json;
}

}  // namespace tftune::app

#include "render/gate.hpp"

#include <cmath>

#include "problem/text.hpp"
#include "profile/format.hpp"
#include "profile/migration.hpp"
#include "render/machine.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// The smallest relative change that the interval can distinguish from no change.
double resolution(const Ratio& ratio) { return std::max(ratio.high / ratio.estimate, ratio.estimate / ratio.low) - 1; }

Json finding_json(const Finding& finding) {
  Json json{{"name", finding.name},
            {"verdict", to_string(finding.verdict)},
            {"threshold", finding.threshold},
            {"blocks", finding.blocks.size()},
            {"note", finding.note}};
  const Ratio ratio = finding.ratio.value_or(Ratio{});
  const Round times = finding.ratio ? typical_times(finding) : Round{};
  for (const auto& [key, value] : {std::pair{"ratio", ratio.estimate},
                                   {"ratio_low", ratio.low},
                                   {"ratio_high", ratio.high},
                                   {"resolution", resolution(ratio)}}) {
    // A pass without timing means that both sides have the same config.
    json[key] = finding.ratio || finding.verdict == Verdict::pass ? Json(value) : Json();
  }
  if (finding.ratio) json["conditions"] = conditions_json(finding.conditions);
  const bool memory = finding.metric == Metric::memory;
  for (const auto& [side, value] : {std::pair{"baseline", times.baseline_ns}, {"median", times.candidate_ns}}) {
    json[fmt::format("{}_ns", side)] = finding.ratio && !memory ? Json(value) : Json();
    json[fmt::format("{}_bytes", side)] = finding.ratio && memory ? Json(value) : Json();
  }
  json["metric"] = memory ? "memory" : "time";
  json["improved"] = finding.improved();
  if (finding.ratio && !memory) json["schedule"] = finding.together() ? "together" : "turns";
  if (!finding.schedule_note.empty()) json["schedule_note"] = finding.schedule_note;
  if (finding.more_seconds > 0 && std::isfinite(finding.more_seconds)) json["more_seconds"] = finding.more_seconds;
  if (!finding.first_bad_commit.empty()) json["first_bad_commit"] = finding.first_bad_commit;
  for (const GrownFunction& function : finding.attribution.functions) {
    json["functions"].push_back(
        {{"name", function.name}, {"baseline_ns", function.baseline_ns}, {"median_ns", function.candidate_ns}});
  }
  if (!finding.attribution.note.empty()) json["functions_note"] = finding.attribution.note;
  return json;
}

/// How much more budget would decide the inconclusive benchmarks.
std::string budget_advice(const GateReport& report) {
  double more = 0;
  for (const Finding& finding : report.result.findings) more += finding.more_seconds;
  if (more == 0) return " A longer --budget would let it measure more.";
  if (std::isinf(more)) return "";
  // Another run starts anew, and may be less lucky. Two digits are more than the estimate is good for.
  const double total = std::ceil(report.seconds + std::max(more, report.seconds / 2));
  const double unit = std::pow(10, std::max(std::floor(std::log10(total)) - 1, 0.0));
  return fmt::format(" A --budget of about {:.0f}s would decide {}.", std::ceil(total / unit) * unit,
                     report.result.verdict == Verdict::regression ? "the rest" : "it");
}

std::string schedule_sentence(const GateReport& report) {
  std::array<int, 2> counts{};
  for (const Finding& finding : report.result.findings)
    counts[finding.together() ? 1 : 0] += finding.ratio && finding.metric == Metric::time ? 1 : 0;
  if (report.harness.empty() || counts[0] + counts[1] == 0) return "";
  if (counts[1] == 0) return " The two sides ran in turns.";
  return fmt::format(
      " The two sides ran together on one CPU{}.",
      counts[0] == 0 ? "" : fmt::format(" for {}, and in turns for {}", counted(counts[1], "benchmark"), counts[0]));
}

}  // namespace

std::string format_change(double ratio) { return fmt::format("{:+.1f}%", 100 * (ratio - 1)); }

std::array<std::string, 4> measured_cells(const Finding& finding) {
  if (!finding.ratio) return {};
  const Round times = typical_times(finding);
  const auto format = finding.metric == Metric::memory ? format_bytes : format_duration;
  return {format(times.baseline_ns), format(times.candidate_ns), format_change(finding.ratio->estimate),
          format_change(finding.ratio->low) + " to " + format_change(finding.ratio->high)};
}

std::string net_effect_line(const Finding& net) {
  if (!net.ratio) return fmt::format("Net effect on {}: unknown, since {}.", net.name, net.note);
  const auto cells = measured_cells(net);
  return fmt::format("Net effect on {}: {} in time ({}), from {} to {}.", net.name, cells[2], cells[3], cells[0],
                     cells[1]);
}

std::string shown_verdict(const Finding& finding) {
  return !finding.improved() ? to_string(finding.verdict) : finding.metric == Metric::memory ? "smaller" : "faster";
}

std::string shown_note(const Finding& finding, const GateReport& report) {
  std::vector<std::string> parts;
  if (finding.threshold != report.rules.threshold)
    parts.push_back(fmt::format("its threshold is {:g}%", 100 * finding.threshold));
  if (!finding.schedule_note.empty())
    parts.push_back((finding.together() ? "" : "in turns, since ") + finding.schedule_note);
  if (!finding.note.empty()) parts.push_back(finding.note);
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string shown_growth(const GrownFunction& function) {
  return fmt::format("+{} ({} to {})", format_duration(function.candidate_ns - function.baseline_ns),
                     format_duration(function.baseline_ns), format_duration(function.candidate_ns));
}

std::vector<const Finding*> by_concern(const GateResult& result) {
  std::vector<const Finding*> sorted;
  sorted.reserve(result.findings.size());
  for (const Finding& finding : result.findings) sorted.push_back(&finding);
  std::ranges::stable_sort(sorted, {}, [](const Finding* one) {
    const double ratio = one->ratio.value_or(Ratio{}).estimate;
    return std::tuple(!fails(one->verdict), !one->uncompared(), one->verdict == Verdict::pass, one->verdict,
                      !one->improved(), one->improved() ? ratio : -ratio);
  });
  return sorted;
}

std::string gate_warning(const GateReport& report) {
  std::vector<Conditions> disturbed;
  for (const Finding& finding : report.result.findings) {
    if (finding.conditions.disturbed()) disturbed.push_back(finding.conditions);
  }
  if (disturbed.empty()) return "";
  return fmt::format(
      "The machine was disturbed while {} measured: {}. A loss of parallelism may not show under such load.",
      counted(disturbed.size(), "benchmark") + (disturbed.size() == 1 ? " was" : " were"), to_string(mean(disturbed)));
}

std::string gate_summary(const GateReport& report) {
  const GateResult& result = report.result;
  if (result.findings.empty()) return "pass: no entry's config changed.";
  std::map<std::pair<Verdict, std::string>, int> counts;
  double coarsest = 0;
  for (const Finding& finding : result.findings) {
    ++counts[{finding.verdict, shown_verdict(finding)}];
    coarsest = std::max(coarsest, resolution(finding.ratio.value_or(Ratio{})));
  }
  std::vector<std::string> tally;
  tally.reserve(counts.size());
  for (const auto& [verdict, count] : counts) tally.push_back(fmt::format("{} {}", count, verdict.second));
  std::string text = fmt::format("{}: {}, at a threshold of {:g}%, in {:.1f} s.", to_string(result.verdict),
                                 fmt::join(tally, ", "), 100 * report.rules.threshold, report.seconds);
  const auto any = [&](Verdict verdict) { return counts.contains({verdict, to_string(verdict)}); };
  const auto uncompared = std::ranges::count_if(result.findings, &Finding::uncompared);
  if (!result.comparable)
    text += uncompared == 0 ? " Nothing could be compared."
                            : fmt::format(" {} could not be compared.", counted(uncompared, "benchmark"));
  text += schedule_sentence(report);
  if (report.mode == "results" && coarsest > 0) {
    text += fmt::format(" These saved results resolve a change of {:.1f}% or more in every benchmark.", 100 * coarsest);
  }
  if (any(Verdict::inconclusive)) text += budget_advice(report);
  if (any(Verdict::missing) || (uncompared > 0 && any(Verdict::unmeasured) && result.findings.size() > 1))
    text += " --allow-missing NAME excuses a benchmark that is gone or cannot be compared.";
  if (any(Verdict::regression) && report.mode == "base")
    text += fmt::format(" If a regression is intended, add a line \"{}: NAME\" to a commit's message.", accept_trailer);
  if (const std::string warning = gate_warning(report); !warning.empty()) text += " " + warning;
  return text;
}

Json gate_json(const GateReport& report) {
  Json results = Json::array();
  for (const Finding& finding : report.result.findings) results.push_back(finding_json(finding));
  Json effects = Json::array();
  for (const Finding& net : report.net_effects) {
    const Json all = finding_json(net);
    Json& effect = effects.emplace_back();
    for (const char* key : {"name", "note", "ratio", "ratio_low", "ratio_high", "baseline_ns", "median_ns"})
      effect[key] = all[key];
  }
  return {{"format", stored_format},
          {"net_effects", effects},
          {"verdict", to_string(report.result.verdict)},
          {"comparable", report.result.comparable},
          {"mode", report.mode},
          {"harness", report.harness.empty() ? Json() : Json(report.harness)},
          {"threshold", report.rules.threshold},
          {"confidence", gate_confidence},
          {"seconds", report.seconds},
          {"machine", machine_json(report.machine)},
          {"baseline", report.baseline},
          {"candidate", report.candidate},
          {"warning", gate_warning(report)},
          {"results", results}};
}

}  // namespace tftune::app

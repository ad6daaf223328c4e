#include "render/gate.hpp"

#include <cmath>

#include "problem/text.hpp"
#include "profile/format.hpp"
#include "render/machine.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// The smallest relative change that the interval can distinguish from no change.
double resolution(const Ratio& ratio) { return std::max(ratio.high / ratio.estimate, ratio.estimate / ratio.low) - 1; }

Json finding_json(const Finding& finding) {
  Json json{{"name", finding.name},
            {"verdict", to_string(finding.verdict)},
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
  // Rounded up to two digits, which is more than the estimate is good for.
  const double total = std::ceil(report.seconds + more);
  const double unit = std::pow(10, std::max(std::floor(std::log10(total)) - 1, 0.0));
  return fmt::format(" A --budget of about {:.0f}s would decide it.", std::ceil(total / unit) * unit);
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

std::string shown_verdict(const Finding& finding) {
  return !finding.improved() ? to_string(finding.verdict) : finding.metric == Metric::memory ? "smaller" : "faster";
}

std::string shown_note(const Finding& finding) {
  if (finding.schedule_note.empty()) return finding.note;
  return fmt::format("{}{}{}{}", finding.together() ? "" : "in turns, since ", finding.schedule_note,
                     finding.note.empty() ? "" : "; ", finding.note);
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
                                 fmt::join(tally, ", "), 100 * report.threshold, report.seconds);
  const auto any = [&](Verdict verdict) { return counts.contains({verdict, to_string(verdict)}); };
  if (!result.comparable)
    return text + " Nothing could be compared." + (any(Verdict::inconclusive) ? budget_advice(report) : "");
  text += schedule_sentence(report);
  if (report.mode == "results" && coarsest > 0) {
    text += fmt::format(" These saved results resolve a change of {:.1f}% or more in every benchmark.", 100 * coarsest);
  }
  if (result.verdict == Verdict::inconclusive) text += budget_advice(report);
  if (any(Verdict::missing)) text += " --allow-missing NAME accepts a rename.";
  if (const std::string warning = gate_warning(report); !warning.empty()) text += " " + warning;
  return text;
}

std::string gate_text(const GateReport& report) {
  Table table({"benchmark", ">baseline", ">candidate", ">change", "95% interval", "verdict", ""});
  for (const Finding& finding : report.result.findings) {
    const auto cells = measured_cells(finding);
    table.add({finding.name, cells[0], cells[1], cells[2], cells[3], shown_verdict(finding), shown_note(finding)});
  }
  return (report.result.findings.empty() ? "" : table.text()) + gate_summary(report) + "\n";
}

Json gate_json(const GateReport& report) {
  Json results = Json::array();
  for (const Finding& finding : report.result.findings) results.push_back(finding_json(finding));
  return {{"format", 1},
          {"verdict", to_string(report.result.verdict)},
          {"comparable", report.result.comparable},
          {"mode", report.mode},
          {"harness", report.harness.empty() ? Json() : Json(report.harness)},
          {"threshold", report.threshold},
          {"confidence", gate_confidence},
          {"seconds", report.seconds},
          {"machine", machine_json(report.machine)},
          {"baseline", report.baseline},
          {"candidate", report.candidate},
          {"warning", gate_warning(report)},
          {"results", results}};
}

}  // namespace tftune::app

#include "render/gate.hpp"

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
  json["baseline_ns"] = finding.ratio ? Json(times.baseline_ns) : Json();
  json["median_ns"] = finding.ratio ? Json(times.candidate_ns) : Json();
  return json;
}

}  // namespace

std::string format_change(double ratio) { return fmt::format("{:+.1f}%", 100 * (ratio - 1)); }

std::array<std::string, 4> measured_cells(const Finding& finding) {
  if (!finding.ratio) return {};
  const Round times = typical_times(finding);
  return {format_duration(times.baseline_ns), format_duration(times.candidate_ns),
          format_change(finding.ratio->estimate),
          format_change(finding.ratio->low) + " to " + format_change(finding.ratio->high)};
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
  std::map<Verdict, int> counts;
  double coarsest = 0;
  for (const Finding& finding : result.findings) {
    ++counts[finding.verdict];
    coarsest = std::max(coarsest, resolution(finding.ratio.value_or(Ratio{})));
  }
  std::vector<std::string> tally;
  tally.reserve(counts.size());
  for (const auto& [verdict, count] : counts) tally.push_back(fmt::format("{} {}", count, to_string(verdict)));
  std::string text = fmt::format("{}: {}, at a threshold of {:g}%, in {:.1f} s.", to_string(result.verdict),
                                 fmt::join(tally, ", "), 100 * report.threshold, report.seconds);
  if (!result.comparable) return text + " Nothing could be compared.";
  if (report.mode == "results" && coarsest > 0) {
    text += fmt::format(" These saved results resolve a change of {:.1f}% or more in every benchmark.", 100 * coarsest);
  } else if (result.verdict == Verdict::inconclusive) {
    text += " A longer --budget narrows the intervals.";
  }
  if (counts.contains(Verdict::missing)) text += " --allow-missing NAME accepts a rename.";
  if (const std::string warning = gate_warning(report); !warning.empty()) text += " " + warning;
  return text;
}

std::string gate_text(const GateReport& report) {
  Table table({"benchmark", ">baseline", ">candidate", ">change", "95% interval", "verdict", ""});
  for (const Finding& finding : report.result.findings) {
    const auto cells = measured_cells(finding);
    const std::string verdict = to_string(finding.verdict);
    table.add({finding.name, cells[0], cells[1], cells[2], cells[3], verdict, finding.note});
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

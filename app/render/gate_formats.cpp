// A gate's result in the formats that CI systems and other benchmark tools read.
#include <algorithm>

#include "base/text.hpp"
#include "render/gate.hpp"
#include "tftune/context.hpp"

namespace tftune::app {
namespace {

/// GitHub shows a mebibyte of a step's summary at most.
constexpr size_t most_markdown_rows = 300;

/// Valid UTF-8 without control characters, and without U+FFFE and U+FFFF, which XML forbids.
std::string printable(const std::string& text) {
  std::string valid = Json::parse(dump(text));
  std::ranges::replace_if(
      valid, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  for (const char* forbidden : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) valid = replaced(valid, forbidden, "\xEF\xBF\xBD");
  return valid;
}

/// Escapes, as character references, every character that is special in XML, HTML or Markdown.
std::string inert(const std::string& text) {
  constexpr std::string_view active = "&<>\"'\\`*_[]|~$@#!:";
  std::string result;
  for (const char letter : printable(text)) {
    result += active.find(letter) == active.npos ? std::string(1, letter) : fmt::format("&#{};", int{letter});
  }
  return result;
}

/// Within a code element GitHub makes no link of an address, a user's name or an issue's number.
std::string markdown_code(const std::string& text) { return text.empty() ? "" : "<code>" + inert(text) + "</code>"; }

std::string markdown_attributions(std::span<const Finding* const> findings) {
  std::string text;
  std::set<std::string> notes;
  for (const Finding* finding : findings) {
    const auto& [functions, note] = finding->attribution;
    if (!functions.empty()) text += fmt::format("- {}\n", markdown_code(finding->name));
    for (const GrownFunction& function : functions)
      text += fmt::format("  - {} in {}\n", shown_growth(function), markdown_code(function.name));
    if (!note.empty() && notes.insert(note).second)
      text += fmt::format("{} {}\n", functions.empty() ? "- " + markdown_code(finding->name) + ":" : "  -",
                          markdown_code(note));
  }
  return text.empty() ? "" : "\n#### Where the time went\n\n" + text;
}

std::string gate_markdown(const GateReport& report) {
  std::string text = fmt::format("### Performance gate: {}\n\n{}\n\nBaseline {}, candidate {}, on {}.\n",
                                 to_string(report.result.verdict), gate_summary(report), markdown_code(report.baseline),
                                 markdown_code(report.candidate), markdown_code(report.machine.cpu.model));
  for (const Finding& net : report.net_effects)
    text += fmt::format("\n{}\n", net.ratio ? net_effect_line(net) : markdown_code(net_effect_line(net)));
  const std::vector<const Finding*> findings = by_concern(report.result);
  if (findings.empty()) return text;
  text += "\n| Benchmark | Baseline | Candidate | Change | 95% interval | Verdict | Note |\n";
  text += "|---|--:|--:|--:|---|---|---|\n";
  const auto rows = std::span(findings).first(std::min(findings.size(), most_markdown_rows));
  for (const Finding* finding : rows) {
    text += fmt::format("| {0} | {1} | {2}{3}{2} | {4} |\n", markdown_code(finding->name),
                        fmt::join(measured_cells(*finding), " | "), fails(finding->verdict) ? "**" : "",
                        shown_verdict(*finding), markdown_code(shown_note(*finding, report)));
  }
  if (rows.size() < findings.size()) text += fmt::format("\nAnd {} more.\n", findings.size() - rows.size());
  return text + markdown_attributions(rows);
}

std::string described(const Finding& finding) {
  const auto cells = measured_cells(finding);
  std::string text = shown_verdict(finding);
  if (finding.ratio) text += fmt::format(": {} to {}, {} ({})", cells[0], cells[1], cells[2], cells[3]);
  return finding.note.empty() ? text : text + "; " + finding.note;
}

std::string gate_junit(const GateReport& report) {
  std::map<std::string, int> counts;
  std::string cases;
  for (const Finding& finding : report.result.findings) {
    const std::string element = fails(finding.verdict)             ? "failure"
                                : finding.verdict == Verdict::pass ? "system-out"
                                                                   : "skipped";
    ++counts[element];
    const std::string message = inert(described(finding));
    cases += fmt::format("    <testcase classname=\"tftune.gate\" name=\"{}\" time=\"0\">\n      <{}{}>{}</{}>\n",
                         inert(finding.name), element, element == "system-out" ? "" : " message=\"" + message + "\"",
                         message, element);
    cases += "    </testcase>\n";
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"tftune gate\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" time=\"{:.3f}\">\n"
      "{}  </testsuite>\n</testsuites>\n",
      report.result.findings.size(), counts["failure"], counts["skipped"], report.seconds, cases);
}

/// An apostrophe keeps a spreadsheet from taking text for a formula.
std::string csv_cell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : dump(value);
  const std::string text = printable(value);
  std::string cell = text.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string gate_csv(const GateReport& report) {
  const std::vector<std::string> columns{"name",       "verdict",        "ratio",       "ratio_low",
                                         "ratio_high", "baseline_ns",    "median_ns",   "blocks",
                                         "note",       "baseline_bytes", "median_bytes"};
  std::string text = fmt::format("{}\r\n", fmt::join(columns, ","));
  const Json json = gate_json(report);
  for (const Json& result : json["results"]) {
    for (const std::string& column : columns)
      text += csv_cell(result[column]) + (column == columns.back() ? "\r\n" : ",");
  }
  return text;
}

/// One side, with a repetition for each block. Only one time is measured, so it stands for both of the format's times.
std::string google_benchmark(const GateReport& report, const std::string& program, double Round::*side) {
  Json runs = Json::array();
  for (const Finding& finding : report.result.findings) {
    if (finding.metric != Metric::time) continue;
    for (size_t block = 0; block < finding.blocks.size(); ++block) {
      runs.push_back({{"name", finding.name},
                      {"run_name", finding.name},
                      {"run_type", "iteration"},
                      {"repetitions", finding.blocks.size()},
                      {"repetition_index", block},
                      {"iterations", 1},
                      {"real_time", finding.blocks[block].*side},
                      {"cpu_time", finding.blocks[block].*side},
                      {"time_unit", "ns"}});
    }
  }
  const Json context{{"executable", program}, {"num_cpus", report.machine.cpu.logical_cpus}, {"tftune", version()}};
  return dump({{"context", context}, {"benchmarks", runs}}, 2) + "\n";
}

std::string smaller_is_better(const GateReport& report) {
  Json entries = Json::array();
  for (const Finding& finding : report.result.findings) {
    if (!finding.ratio) continue;
    const Round times = typical_times(finding);
    const double margin = times.baseline_ns * (finding.ratio->high - finding.ratio->low) / 2;
    entries.push_back({{"name", finding.name},
                       {"unit", finding.metric == Metric::time ? "ns" : "bytes"},
                       {"value", times.candidate_ns},
                       {"range", fmt::format("+/- {:.1f}", margin)},
                       {"extra", described(finding)}});
  }
  return dump(entries, 2) + "\n";
}

}  // namespace

const std::vector<GateFormat>& gate_formats() {
  static const std::vector<GateFormat> formats{
      {"json", [](const GateReport& report) { return dump(gate_json(report), 2) + "\n"; }},
      {"markdown", gate_markdown},
      {"junit", gate_junit},
      {"csv", gate_csv},
      {"gbench",
       [](const GateReport& report) { return google_benchmark(report, report.candidate, &Round::candidate_ns); }},
      {"gbench-baseline",
       [](const GateReport& report) { return google_benchmark(report, report.baseline, &Round::baseline_ns); }},
      {"customSmallerIsBetter", smaller_is_better}};
  return formats;
}

}  // namespace tftune::app

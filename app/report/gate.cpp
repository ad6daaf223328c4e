// A gate's verdict, and each benchmark's change with its interval.
#include <algorithm>
#include <cmath>
#include <span>

#include "base/text.hpp"
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

/// In the order in which rows are listed.
enum class Concern { bad, unsure, good, neutral };

Concern concern_of(const std::string& verdict) {
  if (verdict == "regression" || verdict == "wrong" || verdict == "missing") return Concern::bad;
  if (verdict == "inconclusive" || verdict == "unmeasured") return Concern::unsure;
  return verdict == "pass" || verdict == "faster" || verdict == "smaller" ? Concern::good : Concern::neutral;
}

const char* verdict_style(const std::string& verdict) {
  return std::array{"bad", "unsure", "good", "neutral"}.at(static_cast<size_t>(concern_of(verdict)));
}

std::string change_tick(double factor) {
  if (factor == 1) return "0";
  return factor >= 2 || factor <= 0.5 ? figure_text(factor) + "×"
                                      : fmt::format("{}{:.3g}%", factor < 1 ? "−" : "+", std::abs(100 * (factor - 1)));
}

Html gate_row(const GateRow& row, const Scale& scale) {
  const Ratio& ratio = row.ratio;
  const auto end = [](double factor) { return factor > 0 ? change_text(factor) : "?"; };
  const Html change = ratio.estimate > 0 ? html("<b>{}</b><small>{} to {}</small>", change_text(ratio.estimate),
                                                end(ratio.low), end(ratio.high))
                                         : Html{};
  const std::string times = row.baseline_ns > 0 && row.candidate_ns > 0
                                ? time_text(row.baseline_ns) + " → " + time_text(row.candidate_ns)
                                : "";
  return html(
      R"(<tr class="{}"><td class="name">{}{}</td><td class="bar">{}</td><td class="figure">{}</td><td class="times">{}</td><td class="end">{}</td></tr>
)",
      verdict_style(row.verdict), row.name, unless_empty("<small>{}</small>", row.note),
      interval_bar(scale, ratio, row.threshold > 0 ? 1 + row.threshold : 0), change, times,
      unless_empty("<span class=\"badge\">{}</span>", row.verdict));
}

/// Rows that go under a benchmark's own. A bar is the function's part of the benchmark's added time.
Html function_rows(const GateRow& row) {
  constexpr size_t most_functions = 10;
  const auto time = [](double ns) { return ns > 0 ? time_text(ns) : "0"; };
  const double added_ns = row.candidate_ns - row.baseline_ns;
  Html rows;
  const std::span functions(row.attribution.functions);
  for (const GrownFunction& function : functions.first(std::min(functions.size(), most_functions))) {
    const double grown_ns = function.candidate_ns - function.baseline_ns;
    const double percent = added_ns > 0 ? 100 * std::clamp(grown_ns / added_ns, 0.0, 1.0) : 0;
    rows += html(
        R"(<tr class="function {}"><td class="name" colspan="2"><code>{}</code></td><td class="figure">{}{}</td><td class="times">{} → {}</td><td class="end">{}</td></tr>
)",
        verdict_style(row.verdict), function.name, grown_ns < 0 ? "−" : "+", time(std::abs(grown_ns)),
        time(function.baseline_ns), time(function.candidate_ns),
        percent > 0
            ? html(R"(<span class="meter" title="{0:.0f}% of the added time"><i style="width:{0:.0f}%"></i></span>)",
                   percent)
            : Html{});
  }
  rows += unless_empty(R"(<tr class="function"><td class="name" colspan="5"><small>{}</small></td></tr>)",
                       row.attribution.note);
  return rows;
}

std::string gate_summary(const GateRun& gate) {
  std::map<std::pair<Concern, std::string>, size_t> counts;
  for (const GateRow& row : gate.rows) {
    if (!row.verdict.empty()) ++counts[{concern_of(row.verdict), row.verdict}];
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [verdict, count] : counts)
    parts.push_back(verdict.second == "regression"
                        ? counted(count, verdict.second)
                        : fmt::format("{} {}", count, verdict.second == "pass" ? "passed" : verdict.second));
  return counted(gate.rows.size(), "benchmark") +
         (gate.seconds > 0 ? fmt::format(" in {} s", figure_text(gate.seconds)) : "") +
         (parts.empty() ? "" : fmt::format(": {}", fmt::join(parts, ", ")));
}

}  // namespace

Html gate_part(const GateRun& gate, size_t most_rows) {
  std::vector<GateRow> rows = gate.rows;
  std::ranges::stable_sort(rows, {},
                           [](const GateRow& row) { return std::pair(concern_of(row.verdict), -row.ratio.estimate); });
  const size_t left_out = rows.size() - std::min(rows.size(), most_rows);
  rows.resize(rows.size() - left_out);
  std::vector<double> factors{1 + 1.5 * gate.threshold, 1 / (1 + gate.threshold)};
  for (const GateRow& row : rows) {
    hold_interval(factors, row.ratio);
    factors.push_back(1 + row.threshold);
  }
  const Scale scale = Scale::factors(factors, change_tick);
  Html body;
  for (const GateRow& row : rows) body += html("{}{}", gate_row(row, scale), function_rows(row));

  std::string method = "Change from the baseline to the candidate";
  if (gate.confidence > 0) method += fmt::format(", with intervals at {:.3g}% confidence", 100 * gate.confidence);
  if (gate.threshold > 0)
    method += fmt::format(". The dashed line is the threshold, {:.3g}% slower{}", 100 * gate.threshold,
                          std::ranges::count(rows, gate.threshold, &GateRow::threshold) < std::ssize(rows)
                              ? ", or a benchmark's own"
                              : "");
  if (std::ranges::any_of(rows, [](const GateRow& row) { return !row.attribution.functions.empty(); }))
    method += ". Under a regression are the functions whose time grew, with their part of the added time";
  if (left_out > 0) method += fmt::format(". {} lower-priority benchmarks are not shown", left_out);
  return html(R"(<div class="card"><div class="verdict {}"><b>{}</b><span>{}</span></div>
<dl class="sides">{}{}<dt>From</dt><dd><code>{}</code></dd></dl>
<table class="intervals"><thead><tr><th class="name">Benchmark</th><th class="bar">{}</th><th class="figure">Change</th><th class="times">Baseline → candidate</th><th class="end">Verdict</th></tr></thead>
<tbody>{}</tbody></table><p class="note">{}.</p></div>
)",
              verdict_style(gate.verdict), gate.verdict, gate_summary(gate),
              unless_empty("<dt>Baseline</dt><dd><code>{}</code></dd>", gate.baseline),
              unless_empty("<dt>Candidate</dt><dd><code>{}</code></dd>", gate.candidate), gate.file,
              interval_axis(scale), body, method);
}

}  // namespace tftune::app::report

// A gate's result for a terminal.
#include <sstream>

#include "render/gate.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// Of each verdict but the failures, which are all shown.
constexpr int most_rows_of_a_verdict = 20;

/// A note that several rows have stands once, after the table. Any other stands under its row.
std::vector<std::string> footnotes_of(const std::vector<const Finding*>& rows, const GateReport& report) {
  std::vector<std::string> notes;
  for (const Finding* row : rows) notes.insert(notes.end(), {shown_note(*row, report), row->attribution.note});
  std::map<std::string, int> uses;
  for (const std::string& note : notes) ++uses[note];
  std::vector<std::string> footnotes;
  for (const std::string& note : notes) {
    if (!note.empty() && std::exchange(uses[note], 0) > 1) footnotes.push_back(note);
  }
  return footnotes;
}

}  // namespace

std::string gate_text(const GateReport& report, size_t width) {
  std::vector<const Finding*> rows = by_concern(report.result);
  std::map<std::string, int> counts;
  const size_t left_out = std::erase_if(rows, [&](const Finding* row) {
    return !fails(row->verdict) && ++counts[shown_verdict(*row)] > most_rows_of_a_verdict;
  });
  const std::vector<std::string> footnotes = footnotes_of(rows, report);
  const auto mark = [&](const std::string& note) {
    const auto found = std::ranges::find(footnotes, note);
    return found == footnotes.end() ? "" : fmt::format(" [{}]", found - footnotes.begin() + 1);
  };
  const auto under_row = [&](const std::string& note) { return mark(note).empty() ? wrapped(note, width, 4) : ""; };
  // A name that is longer than `room` gets a line of its own.
  const auto table_with = [&](size_t room) {
    Table table({"benchmark", ">baseline", ">candidate", ">change", "95% interval", "verdict"});
    for (const Finding* row : rows) {
      const auto cells = measured_cells(*row);
      const std::string verdict = shown_verdict(*row) + mark(shown_note(*row, report));
      table.add({row->name.size() > room ? "" : row->name, cells[0], cells[1], cells[2], cells[3],
                 verdict + mark(row->attribution.note)});
    }
    return std::istringstream(table.text());
  };
  size_t figures = 0;
  std::string line;
  for (auto bare = table_with(0); std::getline(bare, line);) figures = std::max(figures, line.size());
  const size_t room = std::max(width, figures) - figures + std::string_view("benchmark").size();

  auto table = table_with(room);
  std::getline(table, line);
  std::string text;
  for (const Finding& net : report.net_effects) text += wrapped(net_effect_line(net), width);
  if (!text.empty()) text += "\n";
  if (!rows.empty()) text += line + "\n";
  for (const Finding* row : rows) {
    if (row->name.size() > room) text += wrapped(row->name, width);
    std::getline(table, line);
    text += line + "\n" + under_row(shown_note(*row, report));
    for (const GrownFunction& function : row->attribution.functions)
      text += wrapped(fmt::format("{} in {}", shown_growth(function), function.name), width, 4);
    text += under_row(row->attribution.note);
  }
  if (left_out > 0) text += wrapped(fmt::format("And {} more, which --json and --out list.", left_out), width);
  for (const std::string& note : footnotes) text += wrapped(fmt::format("{} {}", trim(mark(note)), note), width);
  return text + wrapped(gate_summary(report), width);
}

}  // namespace tftune::app

// A gate's result for a terminal.
#include <sstream>

#include "render/gate.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// Of each verdict but the failures, which are all shown.
constexpr int most_rows_of_a_verdict = 20;

/// What stands under a row. A note that several rows have stands once, after the table.
class GateNotes {
 public:
  explicit GateNotes(size_t width) : width_(width) {}

  void count(const std::string& note) { uses_[note] += note.empty() ? 0 : 1; }

  /// The footnote's mark, if it is one.
  std::string mark(const std::string& note) {
    if (uses_[note] < 2) return "";
    if (std::ranges::count(footnotes_, note) == 0) footnotes_.push_back(note);
    return fmt::format(" [{}]", 1 + std::ranges::find(footnotes_, note) - footnotes_.begin());
  }

  std::string under_row(const std::string& note) { return uses_[note] == 1 ? wrapped(note, width_, 4) : ""; }

  std::string after_table() const {
    std::string text;
    for (size_t index = 0; index < footnotes_.size(); ++index)
      text += wrapped(fmt::format("[{}] {}", index + 1, footnotes_[index]), width_);
    return text;
  }

 private:
  size_t width_;
  std::map<std::string, int> uses_;
  std::vector<std::string> footnotes_;
};

}  // namespace

std::string gate_text(const GateReport& report, size_t width) {
  std::vector<const Finding*> rows = by_concern(report.result);
  std::map<std::string, int> counts;
  const size_t left_out = std::erase_if(rows, [&](const Finding* row) {
    return !fails(row->verdict) && ++counts[shown_verdict(*row)] > most_rows_of_a_verdict;
  });
  GateNotes notes(width);
  for (const Finding* row : rows) {
    notes.count(shown_note(*row, report));
    notes.count(row->attribution.note);
  }
  // A name that is longer than `room` gets a line of its own.
  const auto table_with = [&](size_t room) {
    Table table({"benchmark", ">baseline", ">candidate", ">change", "95% interval", "verdict"});
    for (const Finding* row : rows) {
      const auto cells = measured_cells(*row);
      const std::string verdict = shown_verdict(*row) + notes.mark(shown_note(*row, report));
      table.add({row->name.size() > room ? "" : row->name, cells[0], cells[1], cells[2], cells[3],
                 verdict + notes.mark(row->attribution.note)});
    }
    return std::istringstream(table.text());
  };
  size_t figures = 0;
  std::string line;
  for (auto bare = table_with(0); std::getline(bare, line);) figures = std::max(figures, line.size());
  const size_t room = std::max(width, figures) - figures + std::string_view("benchmark").size();

  auto table = table_with(room);
  std::getline(table, line);
  std::string text = rows.empty() ? "" : line + "\n";
  for (const Finding* row : rows) {
    if (row->name.size() > room) text += wrapped(row->name, width);
    std::getline(table, line);
    text += line + "\n" + notes.under_row(shown_note(*row, report));
    for (const GrownFunction& function : row->attribution.functions)
      text += wrapped(fmt::format("{} in {}", shown_growth(function), function.name), width, 4);
    text += notes.under_row(row->attribution.note);
  }
  if (left_out > 0) text += wrapped(fmt::format("And {} more, which --json and --out list.", left_out), width);
  return text + notes.after_table() + wrapped(gate_summary(report), width);
}

}  // namespace tftune::app

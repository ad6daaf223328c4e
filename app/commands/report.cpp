#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "commands/output.hpp"
#include "render/terminal.hpp"
#include "report/parts.hpp"

namespace tftune::app {
namespace {

struct ReportArguments {
  std::vector<std::string> files;
  std::string output = "report.html";
  std::string title = "tftune report";
};

Exit write_report(const ReportArguments& arguments) {
  const std::filesystem::path output = arguments.output;
  if (lower_case(output.extension().string()) == ".json")
    reject("-o names the page to write, such as report.html; got {}", arguments.output);
  check_output("-o", output, {arguments.files.begin(), arguments.files.end()});
  write_output(output, report::page(report::read_input(arguments.files), arguments.title));
  warn(fmt::format("wrote {}", arguments.output));
  return Exit::success;
}

}  // namespace

void add_report(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<ReportArguments>();
  CLI::App* parser = app.add_subcommand("report", "Draw results and profiles on one self-contained HTML page");
  parser->add_option("file", arguments->files, "Profiles, and what bench, tune, gate and detect print with --json")
      ->required()
      ->check(not_empty());
  add_value(*parser, "-o,--output", arguments->output, "FILE", "Default: report.html");
  add_value(*parser, "--title", arguments->title, "TEXT", "The page's heading");
  commands.push_back({parser, [arguments] { return write_report(*arguments); }});
}

}  // namespace tftune::app

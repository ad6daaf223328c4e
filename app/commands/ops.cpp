#include "base/text.hpp"
#include "commands/commands.hpp"
#include "problem/op.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

struct OpsArguments {
  std::string op;
  bool json = false;
};

std::string op_text(const OpSpec& op) {
  Table table({"", "", ""});
  const auto add = [&](std::string kind, const auto& specs, const auto& meaning) {
    for (const auto& spec : specs) table.add({std::exchange(kind, ""), spec.name, meaning(spec)});
  };
  add("  shape", op.dimensions, [](const DimensionSpec& spec) {
    const bool says_its_default = spec.meaning.find("default") != std::string::npos;
    return spec.optional && !says_its_default ? spec.meaning + " (default 1)" : spec.meaning;
  });
  add("  attributes", op.attributes, [](const AttributeSpec& spec) {
    return spec.values.empty() ? spec.meaning : fmt::format("{}: {}", fmt::join(spec.values, "|"), spec.meaning);
  });
  add("  knobs", op.knobs, [](const KnobSpec& spec) { return spec.meaning; });
  return fmt::format("{}: {}\n  on {}; {}{}", op.name, op.summary, fmt::join(op.devices, ", "),
                     fmt::join(op.dtypes, ", "), table.text());
}

Json op_json(const OpSpec& op) {
  Json json{{"name", op.name},       {"revision", op.revision}, {"summary", op.summary},
            {"devices", op.devices}, {"dtypes", op.dtypes},     {"attributes", Json::array()}};
  for (const auto& spec : op.dimensions) json["dimensions"].push_back({{"name", spec.name}, {"meaning", spec.meaning}});
  for (const auto& spec : op.attributes)
    json["attributes"].push_back({{"name", spec.name}, {"meaning", spec.meaning}, {"values", spec.values}});
  for (const auto& spec : op.knobs) json["knobs"].push_back({{"name", spec.name}, {"meaning", spec.meaning}});
  return json;
}

Exit list_ops(const OpsArguments& arguments) {
  std::vector<const Op*> ops(all_ops().begin(), all_ops().end());
  if (!arguments.op.empty()) ops = {&require_op(lower_case(arguments.op))};
  Json json;
  for (const Op* op : ops) {
    json["ops"].push_back(op_json(op->spec()));
    if (!arguments.json) print((op == ops.front() ? "" : "\n") + op_text(op->spec()));
  }
  if (arguments.json) print_json(json);
  return Exit::success;
}

}  // namespace

void add_ops(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<OpsArguments>();
  CLI::App* parser = app.add_subcommand("ops", "List what can be tuned: dimensions, attributes and knobs");
  parser->add_option("op", arguments->op, "Only this op")->type_name("OP");
  parser->add_flag("--json", arguments->json, "Print JSON");
  commands.push_back({parser, [arguments] { return list_ops(*arguments); }});
}

}  // namespace tftune::app

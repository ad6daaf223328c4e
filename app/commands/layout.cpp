#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "render/networks.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

struct LayoutArguments {
  std::string network;
  std::string threads;
  std::string profile;
  std::string budget = "4s";
  bool json = false;
};

Exit layout_command(const LayoutArguments& arguments) {
  const double seconds = parse_seconds(arguments.budget);
  const int64_t threads = arguments.threads.empty() ? 0 : parse_count(arguments.threads, "--threads");
  const Network network = read_network(arguments.network);
  const Context context = context_with(arguments.profile, static_cast<int>(std::min<int64_t>(threads, INT32_MAX)));
  if (threads > context.threads()) warn("this process may use only " + std::to_string(context.threads()) + " threads");

  StatusLine status;
  status.show("timing the ops of " + arguments.network, "");
  const NetworkPlan plan = plan_network(context, network, seconds);
  status.clear();
  for (const std::string& note : plan.notes) warn(note);
  for (const std::string& fault : plan.faults) warn(fault);
  arguments.json ? print_json(network_plan_json(network, plan)) : print(network_plan_text(network, plan));
  return plan.faults.empty() ? Exit::success : Exit::failed_check;
}

}  // namespace

void add_layout(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<LayoutArguments>();
  CLI::App* parser = app.add_subcommand("layout", "Plan the memory layouts of a chain of ops, and time the plan");
  add_value(*parser, "network", arguments->network, "NETWORK.json", "The chain; examples/networks has two")->required();
  add_value(*parser, "--threads", arguments->threads, "N", "Default: all that this process may use");
  add_value(*parser, "--profile", arguments->profile, "FILE", "For tftune's own kernels; default: the library's");
  parser->add_option("--budget", arguments->budget, "How long to measure; default: 4s")->type_name("TIME");
  parser->add_flag("--json", arguments->json, "Print JSON");
  commands.push_back({parser, [arguments] { return layout_command(*arguments); }});
}

}  // namespace tftune::app

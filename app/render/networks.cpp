#include "render/networks.hpp"

#include <algorithm>

#include "problem/json.hpp"
#include "problem/text.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

std::string network_op_label(const NetworkOp& op) {
  const LayerDescription layer = layer_of(op.problem);
  std::string label = (op.name.empty() ? "" : op.name + ": ") + to_string(layer.op);
  if (!layer.function.empty()) label += " " + layer.function;
  if (op.problem.attributes.contains("pad")) label += fmt::format(" {0}x{0}", layer.kernel);
  for (const char* setting : {"stride", "groups", "heads"}) {
    if (op.problem.shape.contains(setting)) label += fmt::format(" {}={}", setting, dimension(op.problem, setting));
  }
  return label;
}

std::string network_ops_table(const Network& network, const NetworkPlan& plan) {
  std::vector<std::string> layouts;
  for (const char* layout : {"NCHW", "NHWC", "CHWN", "nChw8c", "nChw16c", "BSF", "SBF"}) {
    const auto has_it = [&](const auto& costs) { return costs.contains(layout); };
    if (std::ranges::any_of(plan.costs.layers, has_it)) layouts.emplace_back(layout);
  }
  std::vector<std::string> headings{">#", "op", "output"};
  for (const std::string& layout : layouts) headings.push_back(">" + layout);
  headings.insert(headings.end(), {"plan", ">time"});
  Table table(headings);
  const TimedChain& planned = plan.chains.front();
  auto conversion = planned.conversions.begin();
  for (size_t index = 0; index <= network.ops.size(); ++index) {
    if (conversion != planned.conversions.end() && conversion->before == index) {
      std::vector<std::string> row{"", "convert from " + conversion->from};
      row.resize(3 + layouts.size());
      row.insert(row.end(), {conversion->to, format_duration(conversion->predicted_ns)});
      table.add(row);
      ++conversion;
    }
    if (index == network.ops.size()) break;
    const auto& costs = plan.costs.layers[index];
    std::vector<std::string> row{std::to_string(index + 1), network_op_label(network.ops[index]),
                                 fmt::format("{}", fmt::join(output_dims(layer_of(network.ops[index].problem)), "x"))};
    for (const std::string& layout : layouts) {
      row.push_back(costs.contains(layout) ? format_duration(costs.at(layout)) : "-");
    }
    row.insert(row.end(), {planned.layouts[index], format_duration(costs.at(planned.layouts[index]))});
    table.add(row);
  }
  return table.text();
}

}  // namespace

std::string network_plan_text(const Network& network, const NetworkPlan& plan) {
  Table chains({"layouts", ">conversions", ">predicted", ">measured", "the plan's speed-up (95%)"});
  for (const TimedChain& chain : plan.chains) {
    const bool is_plan = chain.layouts == plan.chains.front().layouts;
    chains.add({chain.name, std::to_string(chain.conversions.size()), format_duration(chain.predicted_ns),
                format_duration(chain.measured_ns),
                &chain == &plan.chains.front() ? "-"
                : is_plan                      ? "this is the plan"
                                               : format_speedup(chain.ratio)});
  }
  return fmt::format("{}\n{}\nOn {}, with kernels from {}. The input is {}; the output is {}.\n",
                     network_ops_table(network, plan), chains.text(), counted(plan.threads, "thread"),
                     fmt::join(plan.kernels, " and "), network.input_layout,
                     network.output_layout.empty() ? "left as it lies" : network.output_layout);
}

Json network_plan_json(const Network& network, const NetworkPlan& plan) {
  Json ops = Json::array();
  for (size_t index = 0; index < network.ops.size(); ++index) {
    const auto& [name, problem] = network.ops[index];
    ops.push_back({{"name", name},
                   {"shape", shape_json(problem.shape)},
                   {"attributes", problem.attributes},
                   {"layout", plan.chains.front().layouts[index]},
                   {"times_ns", plan.costs.layers[index]}});
  }
  Json chains = Json::array();
  for (const TimedChain& chain : plan.chains) {
    Json conversions = Json::array();
    for (const auto& [before, from, to, predicted_ns] : chain.conversions) {
      conversions.push_back({{"before", before}, {"from", from}, {"to", to}, {"predicted_ns", predicted_ns}});
    }
    chains.push_back({{"name", chain.name},
                      {"layouts", chain.layouts},
                      {"conversions", conversions},
                      {"predicted_ns", chain.predicted_ns},
                      {"measured_ns", chain.measured_ns},
                      {"ratio", chain.ratio.estimate},
                      {"ratio_low", chain.ratio.low},
                      {"ratio_high", chain.ratio.high}});
  }
  return {{"threads", plan.threads}, {"kernels", plan.kernels}, {"ops", ops}, {"plans", chains}};
}

}  // namespace tftune::app

#include "render/benchmarks.hpp"

#include "problem/json.hpp"
#include "problem/text.hpp"
#include "problem/user_op.hpp"
#include "profile/format.hpp"
#include "profile/lookup.hpp"
#include "profile/migration.hpp"
#include "render/machine.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

bool compute_bound(const Benchmark& result) { return result.compute_limit_ns > result.bandwidth_limit_ns; }

std::string format_rate(const Benchmark& result) {
  if (result.work.bytes == 0 && result.work.flops == 0) return "";
  const bool flops = compute_bound(result) || result.work.bytes < result.work.flops / 8;
  const double rate = (flops ? result.work.flops : result.work.bytes) / result.median_ns;
  return fmt::format("{:.{}f} {}", rate, rate < 100 ? 1 : 0, flops ? "GFLOP/s" : "GB/s");
}

std::string sweep_text(const Benchmark& result) {
  constexpr double bar_width = 30;
  Table table({">speed", "", ">time", "differs in"});
  for (const Ranked& ranked : result.sweep) {
    const auto bar =
        static_cast<size_t>(std::lround(bar_width * result.sweep.front().relative_time / ranked.relative_time));
    const bool chosen = ranked.config == result.choice.config;
    const std::string changes = chosen ? "(chosen)" : to_string(changed_knobs(ranked.config, result.choice.config));
    table.add({fmt::format("{:.2f}x", 1 / ranked.relative_time), std::string(std::max<size_t>(bar, 1), '#'),
               format_duration(result.median_ns * ranked.relative_time),
               changes + (ranked.config == result.defaults ? " (default)" : "")});
  }
  for (const Evaluation& failure : result.failures) {
    table.add(
        {"failed", "", "", to_string(changed_knobs(failure.config, result.choice.config)) + ": " + failure.reason});
  }
  return fmt::format("\n{} on {}, against {}\n{}", short_name(result.timed), place_of(result.timed),
                     to_string(result.choice.config), table.text());
}

std::string advice_text(const std::vector<Benchmark>& results, bool all) {
  std::vector<const Benchmark*> advised;
  for (const Benchmark& result : results) {
    if (!result.advice.empty()) advised.push_back(&result);
  }
  std::string text;
  if (!all && advised.size() > 1) {
    text = fmt::format("--all gives advice on {} more.\n", advised.size() - 1);
    advised = {std::ranges::min(advised, {}, &Benchmark::fraction_of_limit)};
  }
  std::string lines;
  for (const Benchmark* result : advised) {
    for (const std::string& advice : result->advice)
      lines += fmt::format("{}: {}\n", short_name(result->timed), advice);
  }
  return lines + text;
}

std::string result_and_next_step(const std::vector<Benchmark>& results) {
  if (const std::string warning = bench_warning(results); !warning.empty())
    return warning + "\nNext: measure again when the machine is quiet.\n";
  std::vector<double> percents;
  int64_t untuned = 0;
  for (const Benchmark& result : results) {
    if (result.fraction_of_limit > 0) percents.push_back(100 * result.fraction_of_limit);
    untuned += result.choice.source == Source::built_in ? 1 : 0;
  }
  std::string text;
  if (percents.size() > 1) {
    text = fmt::format("{} problems ran at {:.0f}% to {:.0f}% of the hardware's limit.\n", percents.size(),
                       std::ranges::min(percents), std::ranges::max(percents));
  }
  if (untuned == 0) return text + "Next: save these results with --json, as a baseline for `tftune gate`.\n";
  return text +
         fmt::format("Next: `tftune tune` with the same selectors searches for faster configs; {} ran the default.\n",
                     counted(untuned, "problem"));
}

}  // namespace

std::string gpu_legend(const Devices& devices, const std::vector<Problem>& problems) {
  std::set<std::string> lines;
  for (const Problem& problem : problems) {
    if (!on_gpu(problem)) continue;
    const GpuInfo& gpu = gpu_of(devices.machine(true), problem);
    const char* const remark = gpu.software             ? ", a software device: its times say nothing of a GPU's"
                               : is_user_op(problem.op) ? ""
                                                        : ", timed by its own timestamps";
    lines.insert(fmt::format("{} is {}{}\n", problem.device, gpu.name, remark));
  }
  return fmt::format("{}", fmt::join(lines, ""));
}

std::string bench_warning(const std::vector<Benchmark>& results) {
  const auto doubtful = [](const Benchmark& result) { return !why_doubtful(result).empty(); };
  const auto first = std::ranges::find_if(results, doubtful);
  if (first == results.end()) return "";
  return fmt::format("{} of {} cannot be trusted. For {}, {}.", std::ranges::count_if(results, doubtful),
                     counted(results.size(), "result"), short_name(first->timed), why_doubtful(*first));
}

std::string benchmarks_text(const Devices& devices, const std::vector<Benchmark>& results, bool all) {
  Table table({"problem", "on", ">time", ">spread", ">rate", ">of limit", "", ">default", "speed-up (95%)", "source",
               "config"});
  std::vector<Problem> problems;
  std::string details;
  for (const Benchmark& result : results) {
    const bool is_default = result.choice.config == result.defaults;
    const bool has_limit = result.fraction_of_limit > 0;
    problems.push_back(result.timed);
    table.add({short_name(result.timed) + (why_doubtful(result).empty() ? "" : " (doubtful)"), place_of(result.timed),
               format_duration(result.median_ns), fmt::format("{:.1f}%", 100 * result.spread()), format_rate(result),
               has_limit ? fmt::format("{:.0f}%", 100 * result.fraction_of_limit) : "",
               !has_limit              ? ""
               : compute_bound(result) ? "compute"
                                       : "bandwidth",
               format_duration(result.default_median_ns), is_default ? "-" : format_speedup(result.ratio_to_default),
               to_string(result.choice.source), to_string(result.choice.config)});
    if (result.timed.shape != result.choice.problem.shape) {
      details +=
          fmt::format("{} is a slice of {}\n", short_name(result.timed), format_shape(result.choice.problem.shape));
    }
  }
  details += advice_text(results, all) + gpu_legend(devices, problems);
  for (const Benchmark& result : results) details += result.sweep.empty() ? "" : sweep_text(result);
  return table.text() + details + "\n" + result_and_next_step(results);
}

Json failures_json(const std::vector<Evaluation>& failures) {
  Json json = Json::array();
  for (const Evaluation& failure : failures)
    json.push_back({{"config", config_json(failure.config)}, {"reason", failure.reason}});
  return json;
}

Json benchmarks_json(const Devices& devices, const std::vector<Benchmark>& results) {
  Json list = Json::array();
  for (const Benchmark& result : results) {
    const Machine& machine = devices.machine_for(result.timed);
    Json json = problem_json(result.timed);
    json.update({{"hardware", hardware_json(hardware_of(machine, result.timed))},
                 {"software", on_gpu(result.timed) && gpu_of(machine, result.timed).software},
                 {"config", config_json(result.choice.config)},
                 {"default_config", config_json(result.defaults)},
                 {"source", to_string(result.choice.source)},
                 {"samples", result.samples},
                 {"median_ns", result.median_ns},
                 {"lower_quartile_ns", result.lower_quartile_ns},
                 {"upper_quartile_ns", result.upper_quartile_ns},
                 {"default_median_ns", result.default_median_ns},
                 {"ratio", result.ratio_to_default.estimate},
                 {"ratio_low", result.ratio_to_default.low},
                 {"ratio_high", result.ratio_to_default.high},
                 {"bytes", result.work.bytes},
                 {"flops", result.work.flops},
                 {"bandwidth_limit_ns", result.bandwidth_limit_ns},
                 {"compute_limit_ns", result.compute_limit_ns},
                 {"fraction_of_limit", result.fraction_of_limit},
                 {"calibration",
                  {{"revision", calibration_revision},
                   {"probe", result.calibration.probe},
                   {"ns", result.calibration.ns},
                   {"uncertainty", result.calibration.uncertainty}}}});
    if (result.conditions) json["conditions"] = conditions_json(*result.conditions);
    if (const std::string doubt = why_doubtful(result); !doubt.empty()) json["warning"] = doubt;
    if (!result.parts.empty()) json["parts"] = result.parts;
    if (result.timed.shape != result.choice.problem.shape) json["slice_of"] = shape_json(result.choice.problem.shape);
    for (const Ranked& ranked : result.sweep) {
      json["sweep"].push_back(
          {{"config", config_json(ranked.config)}, {"median_ns", ranked.median_ns}, {"ratio", ranked.relative_time}});
    }
    if (!result.advice.empty()) json["advice"] = result.advice;
    if (!result.failures.empty()) json["failures"] = failures_json(result.failures);
    list.push_back(std::move(json));
  }
  const bool gpus = std::ranges::any_of(results, [](const Benchmark& result) { return on_gpu(result.timed); });
  const Machine& machine = devices.machine(gpus);
  return {{"format", stored_format},
          {"machine", machine_json(machine)},
          {"warning", bench_warning(results)},
          {"results", list}};
}

}  // namespace tftune::app

#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "commands/output.hpp"
#include "commands/with.hpp"
#include "render/benchmarks.hpp"
#include "render/llama.hpp"
#include "render/terminal.hpp"
#include "runtime/context.hpp"
#include "tune/llama/kernels.hpp"

namespace tftune::app {
namespace {

struct BenchArguments {
  Selectors selectors;
  T4File t4;
  WithLlama with;
  std::string profile;
  std::string config;
  std::string budget = "60s";
  bool sweep = false;
  bool under_load = false;
  bool all = false;
  bool json = false;
};

/// With several ops, each takes the knobs that it has.
std::vector<Choice> choose_configs(const Context& context, const Workload& workload, const Config& typed) {
  const bool only_op =
      std::ranges::count(workload.jobs, workload.jobs.front().tunable, &Job::tunable) == std::ssize(workload.jobs);
  std::vector<Choice> choices;
  Config unused = typed;
  for (const Job& job : workload.jobs) {
    const Op& op = job.tunable->op();
    const Config defaults = op.default_config(devices_of(context).machine_for(job.problem), job.problem);
    Config config = typed;
    if (!only_op) std::erase_if(config, [&](const auto& knob) { return !defaults.contains(knob.first); });
    for (const auto& knob : config) unused.erase(knob.first);
    choices.push_back(profile_of(context).choose(op, job.problem, plan_options(job.problem, config)));
  }
  if (!unused.empty()) reject("no selected op has a knob '{}'; `tftune ops` lists them", unused.begin()->first);
  return choices;
}

std::vector<Evaluation> swept(const Benchmark& result) {
  std::vector<Evaluation> all;
  for (const Ranked& ranked : result.sweep) all.push_back({ranked.config, result.median_ns * ranked.relative_time});
  all.insert(all.end(), result.failures.begin(), result.failures.end());
  return all;
}

Exit bench_with(const BenchArguments& arguments, const Selection& selection) {
  const double seconds = parse_seconds(arguments.budget);
  if (!selection.ops.empty() || !selection.batches.empty())
    reject("--with times the whole model, so it cannot go with --op or --batch; give llama-bench's own -p after --");
  const Context context = context_with(arguments.profile);
  const Workload workload = llama::select_kernels(devices_of(context), selection);
  Environment plugin = WithLlama::plugin();
  if (!arguments.profile.empty()) plugin["TFTUNE_PROFILE"] = std::filesystem::absolute(arguments.profile);
  StatusLine status;
  status.show("llama-bench as it comes", "");
  const llama::Bench bench(arguments.with.request(selection, workload, start_measuring().interrupted));
  const llama::Gain gain = llama::compare(bench, plugin, context, seconds, std::bind_front(&StatusLine::show, &status));
  status.clear();
  Json json = benchmarks_json(devices_of(context), {});
  json["tokens_per_second"] = llama_gain_json(gain);
  arguments.json ? print_json(json) : print(llama_gain_text(gain));
  return Exit::success;
}

Exit bench(const BenchArguments& arguments) {
  const Selection selection = arguments.selectors.parse();
  if (arguments.with.is_given()) return bench_with(arguments, selection);
  const Config typed = arguments.config.empty() ? Config{} : parse_config(arguments.config, !selection.spec.empty());
  const Context context = context_with(arguments.profile);
  const Devices& devices = devices_of(context);
  const Workload workload = select_workload(devices, selection);
  const std::vector<Choice> choices = choose_configs(context, workload, typed);
  for (const std::string& note : workload.notes) warn(note);
  arguments.t4.check(choices.size(), arguments.profile);

  WorkerPool workers(start_measuring(arguments.under_load));
  const double seconds = std::clamp(3.0 / static_cast<double>(choices.size()), 0.3, 1.5);
  std::vector<Benchmark> results;
  Exit exit = Exit::success;
  StatusLine status;
  for (size_t index = 0; index < choices.size() && exit != Exit::interrupted; ++index) {
    const Job& job = workload.jobs[index];
    const Machine& machine = devices.machine_for(job.problem);
    status.show(fmt::format("[{}/{}] {}", index + 1, choices.size(), short_name(job.problem)), "");
    try {
      const Problem timed = benchmarked_problem(machine, workload, job);
      results.push_back(benchmark(workers, machine, job, timed, choices[index], seconds));
      results.back().advice = job.tunable->advice(context, choices[index]);
      if (arguments.sweep) add_sweep(workers, machine, job, 2 * seconds, results.back());
    } catch (const CandidateFailure& failure) {
      warn(fmt::format("{} with {}: {}", to_string(job.problem), to_string(failure.config), failure.what()));
      exit = std::max(exit, Exit::failed_check);
    } catch (const Error& error) {
      warn(fmt::format("{}: {}", to_string(job.problem), error.what()));
      exit = Exit::machine_failed;
    } catch (const Stopped&) {
      exit = Exit::interrupted;
    }
  }
  status.clear();
  if (!results.empty()) arguments.t4.write(swept(results.front()));
  if (arguments.json) {
    if (const std::string warning = bench_warning(results); !warning.empty()) warn(warning);
    print_json(benchmarks_json(devices, results));
  } else if (!results.empty()) {
    print(benchmarks_text(devices, results, arguments.all));
  }
  return exit;
}

}  // namespace

void add_bench(CLI::App& app, Commands& commands, const std::vector<std::string>& words) {
  const auto arguments = std::make_shared<BenchArguments>();
  CLI::App* parser =
      app.add_subcommand("bench", "Time what the library would run, beside the default and the hardware's limit");
  arguments->selectors.add_to(*parser);
  add_value(*parser, "--profile", arguments->profile, "FILE", "Default: the one that the library would find");
  CLI::Option* config =
      add_value(*parser, "--config", arguments->config, "K=V,...", "Knobs that replace the looked-up ones");
  CLI::Option* sweep = parser->add_flag("--sweep", arguments->sweep, "Also rank the configs around the chosen one");
  arguments->t4.add_to(*parser)->needs(sweep);
  CLI::Option* with =
      arguments->with.add_to(*parser, "For a GGUF: compare llama.cpp alone, tftune's defaults and the profile", words);
  with->excludes(config, sweep);
  add_value(*parser, "--budget", arguments->budget, "TIME", "For --with: about how long to take; default: 60s")
      ->needs(with);
  add_under_load(*parser, arguments->under_load);
  parser->add_flag("--all", arguments->all,
                   "Give advice on every problem, not only on the one farthest from its limit");
  parser->add_flag("--json", arguments->json, "Print JSON");
  commands.push_back({parser, [arguments] { return bench(*arguments); }});
}

}  // namespace tftune::app

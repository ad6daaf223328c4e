#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "commands/output.hpp"
#include "commands/with.hpp"
#include "problem/text.hpp"
#include "profile/store.hpp"
#include "render/llama.hpp"
#include "render/outcomes.hpp"
#include "render/terminal.hpp"
#include "tune/cache/folders.hpp"
#include "tune/llama/kernels.hpp"
#include "tune/llama/tuning.hpp"
#include "tune/workload/job.hpp"

namespace tftune::app {
namespace {

struct TuneArguments {
  Selectors selectors;
  T4File t4;
  std::string budget;
  WithLlama with;
  std::string output;
  std::string shard;
  std::string jobs;
  bool fresh = false;
  bool under_load = false;
  bool all = false;
  bool dry_run = false;
  bool json = false;
};

std::filesystem::path usual_profile_to_write() {
  std::filesystem::path file = usual_profile_path();
  if (file.empty()) reject("neither XDG_CONFIG_HOME nor HOME is set; name the profile with -o");
  std::error_code refused;
  std::filesystem::create_directories(std::filesystem::absolute(file).parent_path(), refused);
  if (refused) reject("cannot make {}: {}; name the profile with -o", file.parent_path().string(), refused.message());
  return file;
}

Shard parse_shard(const std::string& text) {
  const std::vector<std::string> parts = split(text, '/');
  if (parts.size() != 2) reject("--shard takes I/N, as in 2/8; got '{}'", text);
  const Shard shard{parse_count(parts[0], "--shard: I"), parse_count(parts[1], "--shard: N")};
  if (shard.number > shard.count) reject("--shard: I must be from 1 to N; got '{}'", text);
  return shard;
}

size_t parse_jobs(const std::string& text, const Selection& selection) {
  if (selection.spec.empty()) reject("--jobs is for the builds of a spec; name one with --spec");
  const int64_t jobs = parse_count(text, "--jobs");
  if (jobs > most_jobs) reject("--jobs is past the limit of {}", most_jobs);
  return jobs;
}

void add_spec_notes(const TuneOptions& options, Workload& workload) {
  if (workload.jobs.empty() || !workload.jobs.front().tunable->history_key()) return;
  if (options.jobs > 1 && !workload.jobs.front().tunable->sampling_rules().builds_ahead)
    workload.notes.emplace_back("--jobs does nothing, since the spec has no build that writes to {dir}");
  if (cache_folder("history").empty())
    workload.notes.emplace_back(
        "nothing is kept for the next run, since neither XDG_CACHE_HOME nor ~/.cache can be written");
}

void keep_shard(const Machine& machine, Shard shard, Workload& workload) {
  const size_t problems = workload.jobs.size();
  workload.jobs = jobs_of_shard(machine, workload.jobs, shard);
  workload.weighted = false;  // A shard has only some of a batch's problems, so it cannot give the batch's gain.
  workload.notes.push_back(
      fmt::format("shard {}/{} has {} of {} problems", shard.number, shard.count, workload.jobs.size(), problems));
}

Exit exit_of(const TuneResult& result) {
  if (result.interrupted) return Exit::interrupted;
  if (std::ranges::any_of(result.outcomes, &Outcome::bad_input)) return Exit::bad_input;
  if (std::ranges::count(result.outcomes, Status::failed, &Outcome::status) > 0) return Exit::machine_failed;
  return std::ranges::any_of(result.outcomes, &Outcome::has_entry) ? Exit::success : Exit::inconclusive;
}

llama::Tuned tune_with(const WithLlama& with, const Selection& selection, const Devices& devices, Workload& workload,
                       TuneOptions options, StatusLine& status) {
  const Environment plugin = WithLlama::plugin();
  status.show("llama-bench as it comes", "");
  const llama::Bench bench(with.request(selection, workload, options.workers.interrupted));
  options.started = steady_seconds();
  const size_t old_notes = workload.notes.size();
  llama::Tuned tuned =
      llama::tune(bench, plugin, devices, selection, workload, options, std::bind_front(&StatusLine::show, &status));
  status.clear();
  std::ranges::for_each(std::span(workload.notes).subspan(old_notes), warn);
  if (tuned.result.outcomes.empty()) throw Stopped(true);
  return tuned;
}

Exit tune_command(const TuneArguments& arguments) {
  const bool with_llama = arguments.with.is_given();
  const std::string budget = !arguments.budget.empty() ? arguments.budget : with_llama ? "5m" : "60s";
  TuneOptions options{.budget_seconds = parse_seconds(budget), .fresh = arguments.fresh};
  const Devices devices;
  const bool sharded = !arguments.shard.empty();
  const Shard shard = sharded ? parse_shard(arguments.shard) : Shard();
  Selection selection = arguments.selectors.parse();
  selection.kept_builds = arguments.fresh ? KeptBuilds::new_ones : KeptBuilds::all;
  if (!arguments.jobs.empty()) options.jobs = parse_jobs(arguments.jobs, selection);
  if (with_llama && sharded) reject("--with cannot go with --shard");
  // Nodes differ in how much memory is free, and all shards must list the same problems, so skip the memory check.
  Workload workload =
      with_llama ? llama::select_kernels(devices, selection) : select_workload(devices, selection, !sharded);
  if (with_llama && arguments.dry_run)
    workload.notes.emplace_back(
        "the rest of the budget is for llama.cpp's settings; beside a GPU, only what llama-bench runs on the CPU is "
        "tuned");
  const Machine& machine = devices.machine(std::ranges::any_of(workload.jobs, on_gpu, &Job::problem));
  if (sharded) keep_shard(machine, shard, workload);
  add_spec_notes(options, workload);
  for (const std::string& note : workload.notes) warn(note);
  if (arguments.dry_run) {
    const double seconds = options.budget_seconds * (with_llama ? llama::kernels_share : 1);
    arguments.json ? print_json(plan_json(machine, workload, seconds))
                   : print(plan_text(machine, workload, seconds, arguments.all));
    return Exit::success;
  }

  StatusLine status;
  options.profile = arguments.output.empty() ? usual_profile_to_write() : std::filesystem::path(arguments.output);
  if (workload.jobs.empty()) {
    // An empty shard still leaves a profile, so that every shard's file can be merged.
    store(options.profile, {});
    if (arguments.json) print_json(outcomes_json(machine, workload, {}, options.profile));
    return Exit::success;
  }
  options.workers = start_measuring(arguments.under_load);
  arguments.t4.check(workload.jobs.size(), options.profile);
  options.on_progress = [&](const Progress& progress) {
    const std::string tried = progress.tried > 0 ? fmt::format(", {} configs tried", progress.tried) : "";
    status.show(fmt::format("[{}/{}] {} on {}", progress.finished_jobs + 1, progress.planned_jobs,
                            short_name(progress.job.problem), place_of(progress.job.problem)),
                fmt::format("{:.0f} s left{}", std::max(progress.seconds_left, 0.0), tried));
  };
  const auto [result, gain] = with_llama ? tune_with(arguments.with, selection, devices, workload, options, status)
                                         : llama::Tuned{tune(machine, workload, options)};
  status.clear();
  arguments.t4.write(result.outcomes.front().history.all());
  for (const Outcome& outcome : result.outcomes) {
    for (const Evaluation& failure : outcome.history.failures()) {
      warn(fmt::format("{}: skipped {}: {}", short_name(outcome.job.problem), to_string(failure.config),
                       failure.reason));
    }
    if (outcome.status == Status::failed) warn(fmt::format("{}: {}", short_name(outcome.job.problem), outcome.error));
  }
  if (const std::string warning = tune_warning(result); arguments.json && !warning.empty()) warn(warning);
  if (arguments.json) {
    Json json = outcomes_json(machine, workload, result, options.profile);
    if (gain) json["tokens_per_second"] = llama_gain_json(*gain);
    print_json(json);
  } else {
    print(outcomes_text(devices, workload, result, options.profile, arguments.all) +
          (gain ? "\n" + llama_gain_text(*gain) : ""));
  }
  return exit_of(result);
}

}  // namespace

void add_tune(CLI::App& app, Commands& commands, const std::vector<std::string>& words) {
  const auto arguments = std::make_shared<TuneArguments>();
  CLI::App* parser = app.add_subcommand("tune", "Search for faster configs, and add them to a profile");
  arguments->selectors.add_to(*parser);
  parser->add_option("--budget", arguments->budget, "How long to take in all; default: 60s, or 5m for --with")
      ->type_name("TIME")
      ->check(not_empty());
  arguments->with.add_to(*parser, "For a GGUF: tune llama.cpp's own settings too, and measure the gain", words);
  add_value(*parser, "-o,--output", arguments->output, "FILE",
            "Default: the one that the library reads, $TFTUNE_PROFILE or ~/.config/tftune/profile.json");
  add_value(*parser, "--shard", arguments->shard, "I/N",
            "Spend the budget on part I, from 1, of N parts of equal cost");
  add_value(*parser, "-j,--jobs", arguments->jobs, "N",
            "A spec's builds at once; default: what fits, if they share no file");
  parser->add_flag("--fresh", arguments->fresh, "Discard a spec's builds and evaluations from earlier runs");
  add_under_load(*parser, arguments->under_load);
  parser->add_flag("--all", arguments->all, "List every problem, not only those that changed or need attention");
  parser->add_flag("--dry-run", arguments->dry_run, "List the problems and stop");
  arguments->t4.add_to(*parser);
  parser->add_flag("--json", arguments->json, "Print JSON");
  commands.push_back({parser, [arguments] { return tune_command(*arguments); }});
}

}  // namespace tftune::app

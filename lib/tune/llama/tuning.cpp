#include "tune/llama/tuning.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tune/llama/kernels.hpp"
#include "tune/llama/survey.hpp"
#include "tune/llama/tunable.hpp"

namespace tftune::llama {
namespace {

/// The search gets at least two fifths of its time, in which it must time the default and one other config.
constexpr double least_settings_runs = 6;

/// What runs the set-up that was measured.
std::string server_command(const Bench& bench) {
  CommandLine words{"llama-server", "-m", bench.request().model};
  if (bench.request().context > 0) words.insert(words.end(), {"-c", std::to_string(bench.request().context)});
  if (const auto* const devices = bench.options().find({"dev", "device"}))
    words.insert(words.end(), {"--device", replaced(devices->value, "/", ",")});
  auto fixed = fixed_settings(bench.options());
  fixed.erase("offload_batch");  // It is in the user's environment.
  // An older server has a switch for each mode that an older llama-bench has.
  if (fixed.contains("load_mode") && !bench.program().has_flag("--load-mode")) {
    const std::string mode = fixed["load_mode"].back();
    fixed["load_mode"] = {mode == "none" ? "--no-mmap" : mode == "dio" ? "--direct-io" : "--mmap"};
  }
  for (const CommandLine& more : {bench.setup().flags, flags_of(fixed)})
    words.insert(words.end(), more.begin(), more.end());
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

class Tuning {
 public:
  Tuning(const Bench& bench, const Environment& plugin, const Devices& devices, const Selection& selection,
         Workload& workload, TuneOptions options, const StepListener& on_step)
      : bench_(bench),
        plugin_(plugin),
        devices_(devices),
        selection_(selection),
        workload_(workload),
        options_(std::move(options)),
        on_step_(on_step) {}

  Tuned run() {
    try {
      workload_.jobs.clear();
      workload_.server = server_command(bench_);
      on_step_("what runs on the CPU", "");
      observed_ = observe_kernels(bench_, plugin_);
      tune_kernels({bench_.threads()}, kernels_share * seconds_);
      const Outcome settings = tune_settings();
      if (settings.status == Status::failed) return tuned_;
      // Entries are for one number of threads.
      std::set<int64_t> threads;
      for (const char* knob : {"threads", "threads_batch"}) {
        if (settings.has_entry() && settings.entry.config.contains(knob))
          threads.insert(int_knob(settings.entry.config, knob));
      }
      std::erase_if(threads, [&](int64_t count) { return usable(count) == usable(bench_.threads()); });
      if (!threads.empty()) tune_kernels(threads, kernels_share * seconds_ / 2);
      const Context context({.profile = options_.profile, .use_profile = std::filesystem::exists(options_.profile)});
      tuned_.gain = compare(bench_, with_profile(), context, start_ + seconds_ - steady_seconds(), on_step_);
    } catch (const Stopped&) {
      tuned_.result.interrupted = true;
    }
    return tuned_;
  }

 private:
  int usable(int64_t threads) const { return devices_.budget_for(static_cast<int>(threads)); }

  Environment with_profile() const {
    Environment environment = plugin_;
    if (std::filesystem::exists(options_.profile))
      environment["TFTUNE_PROFILE"] = std::filesystem::absolute(options_.profile);
    return environment;
  }

  void tune_part(const Workload& part, double seconds) {
    options_.started = steady_seconds();
    options_.budget_seconds = seconds;
    TuneResult result = tftune::tune(devices_.machine(false), part, options_);
    workload_.jobs.insert(workload_.jobs.end(), part.jobs.begin(), part.jobs.end());
    result.outcomes.insert(result.outcomes.begin(), tuned_.result.outcomes.begin(), tuned_.result.outcomes.end());
    result.seconds = steady_seconds() - start_;
    tuned_.result = std::move(result);
    if (tuned_.result.interrupted) throw Stopped(true);
  }

  void tune_kernels(const std::set<int64_t>& threads, double seconds) {
    Workload kernels = kernels_as_run(devices_, selection_, bench_, observed_, threads);
    for (Job& job : kernels.jobs) {
      if (!workload_.jobs.empty())
        job.group = fmt::format("{}, {}", split(job.group, ',').front(), counted(job.problem.threads, "thread"));
    }
    options_.longest_confirm_seconds = TuneOptions().longest_confirm_seconds;
    if (!kernels.jobs.empty()) tune_part(kernels, seconds);
  }

  Outcome tune_settings() {
    Config surveyed;
    if (!bench_.setup().gpus.empty()) {
      on_step_("llama.cpp's settings for the GPU", "");
      const bool has_cpu_weights = std::ranges::count(observed_, "matmul", &Problem::op) > 0;
      surveyed = survey_gpu(bench_, with_profile(), has_cpu_weights, workload_.notes);
    }
    options_.longest_confirm_seconds = seconds_;
    tune_part({.jobs = {settings_job(bench_, with_profile(), devices_, surveyed)}},
              std::max(start_ + (1 - kernels_share) * seconds_ - steady_seconds(),
                       least_settings_runs * bench_.seconds_for(bench_.tests_for(surveyed))));
    return tuned_.result.outcomes.back();
  }

  const Bench& bench_;
  const Environment& plugin_;
  const Devices& devices_;
  const Selection& selection_;
  Workload& workload_;
  TuneOptions options_;
  const StepListener& on_step_;
  const double start_ = options_.started, seconds_ = options_.budget_seconds;
  std::vector<Problem> observed_;
  Tuned tuned_;
};

}  // namespace

Tuned tune(const Bench& bench, const Environment& plugin, const Devices& devices, const Selection& selection,
           Workload& workload, TuneOptions options, const StepListener& on_step) {
  return Tuning(bench, plugin, devices, selection, workload, std::move(options), on_step).run();
}

}  // namespace tftune::llama

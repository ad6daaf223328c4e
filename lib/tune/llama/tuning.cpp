#include "tune/llama/tuning.hpp"

#include "base/fail.hpp"
#include "tune/llama/tunable.hpp"

namespace tftune::llama {

Workload select_kernels(const Devices& devices, Selection selection) {
  if (selection.model.empty()) reject("--with needs a GGUF model; name one with --model");
  if (!selection.threads.empty() || selection.purpose == "training" || selection.device.starts_with("gpu"))
    reject("--with cannot go with --threads, --for training or a GPU");
  selection.purpose = "inference";
  if (selection.ops.empty()) selection.ops = {"matmul", "attention"};  // The plug-in runs no other.
  Workload workload = select_workload(devices, selection);
  if (workload.gguf.empty()) reject("--with needs a GGUF model, and {} is not one", selection.model.string());
  return workload;
}

Cache cache_of(const Selection& selection) {
  const auto type = [&](const char* attribute, const std::string& otherwise) {
    const auto found = selection.attributes.find(attribute);
    return found == selection.attributes.end() || found->second == "same" ? otherwise : found->second;
  };
  const std::string key_type = type("cache", Cache().key_type);
  return {selection.context, key_type, type("value_cache", key_type)};
}

Tuned tune(const Bench& bench, const Environment& plugin, const Devices& devices, Workload& workload,
           TuneOptions options, const RoundListener& on_round) {
  const auto with_tftune = [&] {
    Environment environment = plugin;
    if (std::filesystem::exists(options.profile))
      environment["TFTUNE_PROFILE"] = std::filesystem::absolute(options.profile);
    return environment;
  };
  const double seconds = options.budget_seconds;
  options.budget_seconds = seconds * kernels_share;
  Tuned tuned{tftune::tune(devices.machine(false), workload, options)};
  TuneResult& result = tuned.result;
  if (result.interrupted) return tuned;

  options.budget_seconds = seconds * (1 - kernels_share);
  options.longest_confirm_seconds = seconds;
  workload.jobs.push_back(settings_job(bench, with_tftune(), devices));
  const std::vector<Outcome> kernels = std::move(result.outcomes);
  result = tftune::tune(devices.machine(false), {.jobs = {workload.jobs.back()}}, options);
  result.outcomes.insert(result.outcomes.begin(), kernels.begin(), kernels.end());
  const Outcome& settings = result.outcomes.back();
  if (result.interrupted || settings.status == Status::failed) return tuned;

  const Side with{settings.has_entry() ? settings.entry.config : bench.defaults(), with_tftune()};
  try {
    tuned.gain = compare(bench, {Side{bench.defaults()}, with}, options.started + seconds - steady_seconds(), on_round);
  } catch (const Stopped&) {
    result.interrupted = true;
  }
  return tuned;
}

}  // namespace tftune::llama

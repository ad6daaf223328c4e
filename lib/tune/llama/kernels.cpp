#include "tune/llama/kernels.hpp"

#include "base/fail.hpp"
#include "runtime/recording.hpp"
#include "tune/user/scratch_folder.hpp"

namespace tftune::llama {
namespace {

bool is_same_layer(const Problem& one, const Problem& other) {
  return one.op == other.op &&
         (one.op != "matmul" || (one.attributes.at("weights") == other.attributes.at("weights") &&
                                 one.shape.at("n") == other.shape.at("n") && one.shape.at("k") == other.shape.at("k")));
}

}  // namespace

Workload select_kernels(const Devices& devices, Selection selection) {
  if (selection.model.empty()) reject("--with needs a GGUF model; name one with --model");
  if (selection.purpose == "training" || selection.device.starts_with("gpu") || !selection.recording.empty())
    reject("--with cannot go with --workload, --for training or --device gpu");
  selection.purpose = "inference";
  if (selection.ops.empty()) selection.ops = {"matmul", "attention"};  // The others are not tuned for a model.
  Workload workload = select_workload(devices, selection);
  if (workload.gguf.empty()) reject("--with needs a GGUF model, and {} is not one", selection.model.string());
  return workload;
}

std::vector<Problem> observe_kernels(const Bench& bench, Environment environment) {
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "calls";
  environment["TFTUNE_RECORD"] = file;
  bench.time({{}, environment}, {.prompts = {}, .generated = 1});
  std::vector<Problem> problems;
  if (!std::filesystem::exists(file) || std::filesystem::is_empty(file)) return problems;
  for (const auto& call : read_recording(file).counts) problems.push_back(call.first);
  return problems;
}

Workload kernels_as_run(const Devices& devices, Selection selection, const Bench& bench,
                        const std::vector<Problem>& observed, const std::set<int64_t>& threads) {
  const bool has_gpu = !bench.setup().gpus.empty();
  if (has_gpu && selection.batches.empty()) selection.batches = {1, 4, 16, 64};
  for (const int64_t count : threads) selection.threads.push_back(devices.budget_for(static_cast<int>(count)));
  Workload workload = select_kernels(devices, selection);
  for (const Job& predicted : std::exchange(workload.jobs, {})) {
    std::set<Problem> problems;
    for (const Problem& seen : observed) {
      if (!is_same_layer(predicted.problem, seen)) continue;
      Problem problem = predicted.problem;
      for (const char* name : {"storage", "cache", "value_cache"}) {
        if (selection.attributes.contains(name)) continue;
        problem.attributes.erase(name);
        if (seen.attributes.contains(name)) problem.attributes[name] = seen.attributes.at(name);
      }
      problems.insert(predicted.tunable->op().canonical(problem));
    }
    if (problems.empty() && !has_gpu) problems.insert(predicted.problem);
    for (const Problem& problem : problems) {
      if (std::ranges::count(workload.jobs, problem, &Job::problem) > 0) continue;
      workload.jobs.emplace_back(predicted).problem = problem;
    }
  }
  return workload;
}

}  // namespace tftune::llama

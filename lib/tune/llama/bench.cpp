#include "tune/llama/bench.hpp"

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "tune/llama/settings.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune::llama {
namespace {

/// A prompt that takes this long is not changed by a warm-up, which would take as long again.
constexpr double long_prompt_ns = 2e9;

/// A run hangs if it takes that many times as long as the first, and this long besides.
constexpr double hang_factor = 20;
constexpr double hang_seconds = 60;

}  // namespace

CommandLine Cache::flags() const {
  CommandLine flags;
  if (depth > 0) flags = {"-d", std::to_string(depth)};
  if (key_type != "f16" || value_type != "f16") flags.insert(flags.end(), {"-ctk", key_type, "-ctv", value_type});
  return flags;
}

Bench::Bench(std::string program, std::filesystem::path model, Cache cache, const std::atomic<bool>* interrupted)
    : program_(std::move(program)), model_(std::move(model)), cache_(std::move(cache)), interrupted_(interrupted) {
  if (const std::string gpu = gpu_of({program_}); !gpu.empty())
    reject("{} would offload to {}, and --with tunes runs on the CPU; hide the GPU from it", program_, gpu);
  const double start = steady_seconds();
  const Times first = time({default_settings(0)});
  if (!first.remarks.empty())
    reject("llama-bench cannot be timed without the plug-in; take that out of LD_PRELOAD and GGML_BACKEND_PATH");
  timeout_seconds_ = hang_seconds + hang_factor * (steady_seconds() - start);
  defaults_ = default_settings(first.threads);
  // Filling the cache is a warm-up, and some versions fill it again for each repetition.
  if (first.prompt_ns < long_prompt_ns && cache_.depth == 0)
    repetitions_ = {
        "-r", std::to_string(std::clamp<int64_t>(std::llround(1e9 / (first.prompt_ns + first.generation_ns)), 1, 5))};
}

/// llama-bench has a single thread count, so it runs twice if the two differ.
Times Bench::time(const Side& side, double deadline) const {
  Times times;
  const bool together = side.settings.at("threads") == side.settings.at("threads_batch");
  if (!together) run(side, prompt_tokens, 0, deadline, times);
  run(side, together ? prompt_tokens : 0, generated_tokens, deadline, times);
  return times;
}

void Bench::run(Side side, int prompt, int generated, double deadline, Times& times) const {
  if (generated == 0) side.settings["threads"] = side.settings.at("threads_batch");
  side.settings.erase("threads_batch");
  if (int_knob(side.settings, "threads") == 0) side.settings.erase("threads");
  // llama-server turns flash attention on by itself, although some versions of llama-bench do not.
  CommandLine command{program_, "-m", model_, "-fa", "1", "-o", "json"};
  command.insert(command.end(), {"-p", std::to_string(prompt), "-n", std::to_string(generated)});
  for (const CommandLine& more : {repetitions_, cache_.flags(), flags_of(side.settings)})
    command.insert(command.end(), more.begin(), more.end());
  const CommandResult result =
      run_command(command, {.timeout_seconds = std::min(timeout_seconds_, deadline - steady_seconds()),
                            .interrupted = interrupted_,
                            .keep_output = true,
                            .environment = side.environment});
  if (result.timed_out && steady_seconds() >= deadline) throw Stopped(false);
  if (!result.failure.empty()) reject("llama-bench failed: {}", result.failure);
  in_context("what llama-bench printed for -o json", [&] {
    const Json tests = parse_json(result.output);
    for (const Json& test : tests) {
      (integer_at(test, "n_gen") > 0 ? times.generation_ns : times.prompt_ns) = number_at(test, "avg_ns");
      times.threads = integer_at(test, "n_threads", 1, INT16_MAX);
    }
    if ((prompt > 0 && times.prompt_ns <= 0) || (generated > 0 && times.generation_ns <= 0))
      reject("a time is missing");
  });
  constexpr std::string_view own = "tftune: ";
  std::vector<std::string> said;
  for (const std::string& line : split(result.errors, '\n')) {
    if (line.starts_with(own)) said.push_back(line.substr(own.size()));
  }
  if (!said.empty()) times.remarks = fmt::format("{}", fmt::join(said, "; "));
}

}  // namespace tftune::llama

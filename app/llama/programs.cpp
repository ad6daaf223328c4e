#include "llama/programs.hpp"

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "tune/measure/command.hpp"

namespace tftune::app {
namespace {

/// A large model on a slow disk takes long to load, and the user can interrupt.
constexpr double bench_timeout_seconds = 3600;

void run_bench(CommandLine command, const std::string& threads, int prompt, int generated,
               const std::atomic<bool>* interrupted, LlamaTimes& times) {
  command.insert(command.end(), {"-o", "json", "-p", std::to_string(prompt), "-n", std::to_string(generated)});
  if (!threads.empty()) command.insert(command.end(), {"-t", threads});
  const CommandResult result =
      run_command(command, {.timeout_seconds = bench_timeout_seconds, .interrupted = interrupted, .keep_output = true});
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
  for (const std::string& line : split(result.errors, '\n')) {
    if (line.starts_with(own)) times.remarks = line.substr(own.size());
  }
}

}  // namespace

LlamaTimes time_llama(const CommandLine& bench, const std::string& threads, const std::string& prompt_threads,
                      const std::atomic<bool>* interrupted) {
  LlamaTimes times;
  const bool together = threads == prompt_threads;
  if (!together) run_bench(bench, prompt_threads, prompt_tokens, 0, interrupted, times);
  run_bench(bench, threads, together ? prompt_tokens : 0, generated_tokens, interrupted, times);
  return times;
}

std::string gpu_of(CommandLine program) {
  program.emplace_back("--list-devices");
  // Each device is a line like "CUDA0: NAME (80000 MiB, 79000 MiB free)". BLAS is listed too, with no memory.
  for (const std::string& line :
       split(run_command(program, {.timeout_seconds = 60, .keep_output = true}).output, '\n')) {
    if (line.ends_with(" MiB free)") && !line.ends_with("(0 MiB, 0 MiB free)")) return split(line, ':').front();
  }
  return "";
}

}  // namespace tftune::app

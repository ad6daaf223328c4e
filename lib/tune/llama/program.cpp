#include "tune/llama/program.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tune/measure/command.hpp"

namespace tftune::llama {

CommandLine program_of(const CommandLine& command) {
  const std::string name = std::filesystem::path(command.front()).filename();
  const auto is_one_of = [](const std::string& word, const CommandLine& words) {
    return std::ranges::count(words, word) > 0;
  };
  if (name == "llama" && command.size() > 1 &&
      is_one_of(command[1], {"serve", "cli", "completion", "perplexity", "bench"}))
    return {command[0], command[1]};
  if (is_one_of(name, {"llama-server", "llama-cli", "llama-completion", "llama-perplexity", "llama-bench"}))
    return {command[0]};
  return {};
}

const std::string& Program::answer(const std::string& flag) const {
  if (!answers_.contains(flag)) {
    CommandLine command = words_;
    command.push_back(flag);
    const CommandResult result = run_command(command, {.timeout_seconds = 60, .keep_output = true});
    answers_[flag] = result.output + result.errors;  // A router's child keeps its output for the router.
  }
  return answers_[flag];
}

std::vector<Gpu> Program::gpus(const Options& options) const {
  const std::string named = lower_case(options.value_of({"dev", "device"}, "auto"));
  const std::vector<std::string> names = split(replaced(named, "/", ","), ',');
  std::vector<Gpu> gpus;
  if (named == "none") return gpus;
  // Each device is a line like "CUDA0: NAME (80000 MiB, 79000 MiB free)". BLAS is listed too, with no memory.
  for (const std::string& line : split(answer("--list-devices"), '\n')) {
    const size_t colon = line.find(':'), memory = line.rfind(" (");
    if (!line.ends_with(" MiB free)") || line.ends_with("(0 MiB, 0 MiB free)") || memory <= colon) continue;
    const Gpu gpu{line.substr(0, colon), std::string(trim(line.substr(colon + 1, memory - colon))),
                  std::strtoll(line.c_str() + line.rfind(',') + 1, nullptr, 10)};
    if (named == "auto" || std::ranges::count(names, lower_case(gpu.name)) > 0) gpus.push_back(gpu);
  }
  return gpus;
}

bool Program::has_flag(const std::string& flag) const { return answer("--help").find(flag + " ") != std::string::npos; }

}  // namespace tftune::llama

#include "tune/llama/options.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "profile/profile.hpp"
#include "tune/measure/command.hpp"

namespace tftune::llama {
namespace {

constexpr std::string_view variable_prefix = "LLAMA_ARG_";

/// The options of ordinary text generation. Each also stands for the longer names that start with it and a hyphen, and
/// for those with "no-" in front.
constexpr std::string_view plain_options =
    // The model and its memory.
    "model lora mlock mmap mmp lm load-mode dio direct-io repack numa fit ngl gpu-layers n-gpu-layers dev device c ctx "
    "b batch np parallel n-parallel cb cont-batching fa flash-attn ctk ctv cache cram kvu kv swa context-shift keep "
    "rope yarn warmup offline "
    // Threads.
    "t tb threads C Cr Cb Crb cpu prio poll "
    // Prompts and sampling.
    "p prompt n-prompt f file sys system-prompt n predict n-predict n-gen cnv conversation st single-turn i "
    "interactive jinja chat-template rea reasoning s seed temp temperature top min-p repeat presence-penalty "
    "frequency-penalty dry xtc mirostat samplers grammar j json-schema ignore-eos "
    // Serving, measuring and logging.
    "host port a alias api ssl to timeout metrics props slots endpoint webui ui path r repetitions d n-depth o output "
    "chunks progress v verbose lv verbosity log color perf display-prompt simple-io";

std::string option_name(std::string_view word) {
  std::string name(word.substr(std::min(word.find_first_not_of('-'), word.size())));
  if (word.starts_with(variable_prefix)) name = lower_case(word.substr(variable_prefix.size()));
  std::ranges::replace(name, '_', '-');
  return name == "m" ? "model" : name;
}

bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

}  // namespace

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

std::string gpu_of(CommandLine program) {
  program.emplace_back("--list-devices");
  // Each device is a line like "CUDA0: NAME (80000 MiB, 79000 MiB free)". BLAS is listed too, with no memory.
  for (const std::string& line :
       split(run_command(program, {.timeout_seconds = 60, .keep_output = true}).output, '\n')) {
    if (line.ends_with(" MiB free)") && !line.ends_with("(0 MiB, 0 MiB free)")) return split(line, ':').front();
  }
  return "";
}

/// Each source overrides the one before.
Options::Options(const CommandLine& command) {
  const auto assign = [&](std::string_view line) {
    const size_t equals = line.find('=');
    if (equals != line.npos) set(trim(line.substr(0, equals)), trim(line.substr(equals + 1)));
  };
  for (const auto& folder : {std::filesystem::path("/etc"), user_folder("XDG_CONFIG_HOME", ".config").parent_path()}) {
    std::ifstream file(folder / "llama.cpp/config.ini");
    for (std::string line; std::getline(file, line);) assign(line.substr(0, line.find_first_of(";#")));
  }
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with(variable_prefix)) assign(*variable);
  }
  for (size_t at = 1; at < command.size(); ++at) {
    if (!is_flag(command[at])) continue;
    set(command[at], at + 1 < command.size() ? command[at + 1] : "");
    if (option_name(command[at]) == "model") ++models_in_command_;
  }
}

void Options::set(std::string_view spelling, std::string_view value) {
  options_[option_name(spelling)] = {std::string(spelling), std::string(value)};
}

std::string Options::first_of(const std::vector<std::string>& names) const {
  const auto found = std::ranges::find_if(names, [&](const std::string& name) { return options_.contains(name); });
  return found == names.end() ? "" : options_.at(*found).spelling;
}

bool Options::is_zero(const std::vector<std::string>& names) const {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return options_.contains(name) && options_.at(name).value == "0"; });
}

std::string Options::needs_whole_batches() const {
  const std::vector<std::string> plain = split(plain_options, ' ');
  for (const auto& [name, option] : options_) {
    const std::string words = name.substr(name.starts_with("no-") ? 3 : 0) + "-";
    const bool second_model = name.starts_with("model-");
    if (second_model ||
        std::ranges::none_of(plain, [&](const std::string& one) { return words.starts_with(one + "-"); }))
      return option.spelling;
  }
  return "";
}

std::filesystem::path Options::model() const {
  const std::string source = first_of({"hf", "hfr", "hf-repo", "mu", "model-url", "dr", "docker-repo"});
  if (!source.empty()) reject("llama.cpp finds the model of {} itself; name its file with -m", source);
  if (!options_.contains("model")) reject("the command names no model's file with -m");
  std::filesystem::path file = options_.at("model").value;
  std::error_code absent;
  if (models_in_command_ > 1 || !std::filesystem::is_regular_file(file, absent))
    reject("{} does not name one file", options_.at("model").spelling);
  return file;
}

}  // namespace tftune::llama

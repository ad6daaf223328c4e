#include "llama/settings.hpp"

#include <unistd.h>

#include <fstream>

#include "base/text.hpp"
#include "problem/text.hpp"
#include "profile/store.hpp"
#include "render/terminal.hpp"
#include "tftune/user_kernel.hpp"

namespace tftune::app {
namespace {

struct Setting {
  const char* knob;
  const char* flag;
  /// The user's options that take its place, or that it could break.
  std::vector<std::string> overruled_by;
};

std::vector<Setting> llama_settings() {
  return {{"threads", "-t", {"t", "threads", "C", "cpu-mask", "Cr", "cpu-range"}},
          // Without -tb, prompts use the threads of -t.
          {"threads_batch",
           "-tb",
           {"t", "threads", "tb", "threads-batch", "C", "cpu-mask", "Cr", "cpu-range", "Cb", "cpu-mask-batch", "Crb",
            "cpu-range-batch"}},
          // A text to embed and an image must each fit in one micro-batch.
          {"ubatch_size",
           "-ub",
           {"ub", "ubatch", "ubatch-size", "embd", "embedding", "embeddings", "rerank", "reranking", "mm", "mmproj"}},
          // A quantised V cache needs flash attention.
          {"flash_attn", "-fa", {"fa", "flash-attn", "ctv", "cache-type-v"}},
          {"poll", "--poll", {"poll"}}};
}

/// One spelling for "--flash_attn", "flash-attn" and "LLAMA_ARG_FLASH_ATTN".
std::string option_name(std::string_view word) {
  constexpr std::string_view variable = "LLAMA_ARG_";
  word = trim(word);
  std::string name(word.substr(std::min(word.find_first_not_of('-'), word.size())));
  if (word.starts_with(variable)) name = lower_case(word.substr(variable.size()));
  std::ranges::replace(name, '_', '-');
  return name;
}

/// What the user has set in llama.cpp's files, its variables and the command, each of which overrides the one before.
std::map<std::string, std::string> users_options(const CommandLine& command) {
  std::map<std::string, std::string> options;
  const auto assign = [&](std::string_view line) {
    const size_t equals = line.find('=');
    if (equals != line.npos) options[option_name(line.substr(0, equals))] = trim(line.substr(equals + 1));
  };
  for (const auto& folder : {std::filesystem::path("/etc"), user_folder("XDG_CONFIG_HOME", ".config").parent_path()}) {
    std::ifstream file(folder / "llama.cpp/config.ini");
    for (std::string line; std::getline(file, line);) assign(line);
  }
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("LLAMA_ARG_")) assign(*variable);
  }
  for (size_t at = 1; at < command.size(); ++at) {
    if (!command[at].starts_with('-')) continue;
    const std::string name = option_name(command[at]);
    options[name == "m" ? "model" : name] = at + 1 < command.size() ? command[at + 1] : "";
  }
  return options;
}

/// The words that start one of the programs that take the settings; none for any other command.
CommandLine llama_program(const CommandLine& command) {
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

/// llama-bench has one thread count for prompts and for generation.
void merge_thread_counts(Config& config, std::map<std::string, std::string>& options) {
  const auto skips = [&](const char* flag, const char* word) { return options[flag] == "0" || options[word] == "0"; };
  if (skips("n", "n-gen")) config["threads"] = config["threads_batch"];
  if (!skips("p", "n-prompt") && config["threads"] != config["threads_batch"]) config.erase("threads");
  config.erase("threads_batch");
}

}  // namespace

Shape llama_shape(const std::filesystem::path& model) {
  return {{"model_bytes", {std::max<int64_t>(static_cast<int64_t>(std::filesystem::file_size(model)), 1)}}};
}

CommandLine llama_flags(const Config& config) {
  CommandLine flags;
  for (const Setting& setting : llama_settings()) {
    if (config.contains(setting.knob)) flags.insert(flags.end(), {setting.flag, to_string(config.at(setting.knob))});
  }
  return flags;
}

std::filesystem::path model_of(const CommandLine& command) {
  const std::filesystem::path model = users_options(command)["model"];
  std::error_code absent;
  return std::filesystem::is_regular_file(model, absent) ? model : "";
}

void add_llama_settings(const Context& context, CommandLine& command) {
  const std::filesystem::path model = model_of(command);
  if (model.empty()) return;
  Choice stored = look_up(context, {.name = llama_kernel_name}, llama_shape(model));
  if (stored.source == Source::built_in) return;
  if (stored.source != Source::exact)
    return warn("the profile's settings for llama.cpp are not used, since they are for another model or other CPUs");
  const CommandLine program = llama_program(command);
  if (program.empty())
    return warn(fmt::format("{} does not get the profile's settings for llama.cpp", command.front()));

  std::map<std::string, std::string> options = users_options(command);
  if (program.back().ends_with("bench")) merge_thread_counts(stored.config, options);
  for (const Setting& setting : llama_settings()) {
    if (std::ranges::any_of(setting.overruled_by, [&](const std::string& name) { return options.contains(name); }))
      stored.config.erase(setting.knob);
  }
  const CommandLine flags = llama_flags(stored.config);
  if (flags.empty()) return;
  if (options.contains("rpc") || !gpu_of(program).empty())
    return warn("the profile's settings for llama.cpp are not used, since this run may offload to a GPU");
  warn(fmt::format("added {} from the profile", fmt::join(flags, " ")));
  command.insert(command.end(), flags.begin(), flags.end());
}

}  // namespace tftune::app

#include "tune/llama/options.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "profile/profile.hpp"
#include "tune/workload/model_stores.hpp"

namespace tftune::llama {
namespace {

constexpr std::string_view variable_prefix = "LLAMA_ARG_";

/// The options of ordinary text generation. Each also stands for the longer names that start with it and a hyphen, and
/// for those with "no-" in front.
constexpr std::string_view plain_options =
    // The model and its memory.
    "model lora mlock mmap mmp lm load-mode dio direct-io repack numa fit ngl gpu-layers n-gpu-layers dev device c ctx "
    "b batch np parallel n-parallel cb cont-batching fa flash-attn ctk ctv cache cram kvu kv swa context-shift keep "
    "rope yarn warmup offline hf hfr hff hft models "
    // Where the weights go.
    "cmoe ncmoe n-cpu ncffn ot override-tensor sm split-mode ts tensor-split mg main-gpu fitt fitc kvo nkvo nopo "
    "op-offload nr ndio ub ubatch GGML_OP_OFFLOAD_MIN_BATCH "
    // Threads.
    "t tb threads C Cr Cb Crb cpu prio poll "
    // Prompts and sampling.
    "p prompt n-prompt f file sys system-prompt n predict n-predict n-gen cnv conversation st single-turn i "
    "interactive jinja chat-template rea reasoning s seed temp temperature top min-p repeat presence-penalty "
    "frequency-penalty dry xtc mirostat samplers grammar j json-schema ignore-eos "
    // Serving, measuring and logging.
    "host port a alias api ssl to timeout metrics props slots endpoint webui ui path r repetitions d n-depth o output "
    "chunks progress v verbose lv verbosity log color perf display-prompt simple-io";

const Names hub_names{"hf", "hfr", "hf-repo"}, download_names{"mu", "model-url", "dr", "docker-repo"};

std::string option_name(std::string_view word) {
  if (word == offload_variable) return offload_variable;
  std::string name(word.substr(std::min(word.find_first_not_of('-'), word.size())));
  if (word.starts_with(variable_prefix)) name = lower_case(word.substr(variable_prefix.size()));
  std::ranges::replace(name, '_', '-');
  return name == "m" ? "model" : name == "ot" ? "override-tensor" : name;
}

bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

}  // namespace

/// Each source overrides the one before.
Options::Options(const CommandLine& flags, bool of_llama_bench) {
  const auto assign = [&](std::string_view line) {
    const size_t equals = line.find('=');
    if (equals != line.npos) set(trim(line.substr(0, equals)), trim(line.substr(equals + 1)));
  };
  for (const auto& folder : {std::filesystem::path("/etc"), user_folder("XDG_CONFIG_HOME", ".config").parent_path()}) {
    std::ifstream file(folder / "llama.cpp/config.ini");
    for (std::string line; !of_llama_bench && std::getline(file, line);)
      assign(line.substr(0, line.find_first_of(";#")));
  }
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (text.starts_with(offload_variable) || (!of_llama_bench && text.starts_with(variable_prefix))) assign(text);
  }
  for (size_t at = 0; at < flags.size(); ++at) {
    if (!is_flag(flags[at])) continue;
    set(flags[at], at + 1 < flags.size() && !is_flag(flags[at + 1]) ? flags[at + 1] : "");
    if (option_name(flags[at]) == "model") ++models_in_command_;
  }
}

void Options::set(std::string_view spelling, std::string_view value) {
  const std::string name = option_name(spelling);
  Option& option = options_[name];
  const std::string kept = name == "override-tensor" && !option.value.empty() ? option.value + "," : "";
  option = {name, std::string(spelling), kept + std::string(value), ++settings_};
}

bool Options::Option::is_off() const {
  return std::ranges::count(Names{"0", "off", "false", "disabled"}, lower_case(value)) > 0;
}

const Options::Option* Options::find(const Names& names) const {
  const Option* last = nullptr;
  for (const std::string& name : names) {
    const auto found = options_.find(name);
    if (found != options_.end() && (last == nullptr || found->second.order > last->order)) last = &found->second;
  }
  return last;
}

std::string Options::value_of(const Names& names, const std::string& otherwise) const {
  const Option* const option = find(names);
  return option != nullptr ? option->value : otherwise;
}

bool Options::is_on(const Names& names, const Names& opposites, bool otherwise) const {
  Names all = names;
  all.insert(all.end(), opposites.begin(), opposites.end());
  const Option* const option = find(all);
  return option == nullptr ? otherwise : option->is_off() == (std::ranges::count(opposites, option->name) > 0);
}

int64_t Options::number_of(const Names& names, int64_t otherwise) const {
  std::optional<int64_t> largest;
  for (const std::string& text : split(value_of(names), ',')) {
    if (int64_t number = 0; std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc())
      largest = std::max(largest.value_or(number), number);
  }
  return largest.value_or(otherwise);
}

std::string Options::needs_whole_batches() const {
  const std::vector<std::string> plain = split(plain_options, ' ');
  for (const auto& [name, option] : options_) {
    const std::string words = name.substr(name.starts_with("no-") ? 3 : 0) + "-";
    const bool second_model = name.starts_with("model-") || name.ends_with("-draft") || name.starts_with("hf-repo-");
    if (second_model ||
        std::ranges::none_of(plain, [&](const std::string& one) { return words.starts_with(one + "-"); }))
      return option.spelling;
  }
  const Option* const repository = find(hub_names);
  const auto cached = repository != nullptr ? hub_model(repository->value, value_of({"hff", "hf-file"})) : std::nullopt;
  return cached && cached->has_companions ? "the other files of " + repository->spelling : "";
}

bool Options::names_model() const {
  return find({"model"}) != nullptr || find(hub_names) != nullptr || find(download_names) != nullptr;
}

std::filesystem::path Options::model() const {
  if (const Option* const source = find(download_names))
    reject("llama.cpp finds the model of {} itself; name its file with -m", source->spelling);
  if (const Option* const repository = find(hub_names)) {
    const auto cached = hub_model(repository->value, value_of({"hff", "hf-file"}));
    if (!cached) reject("llama.cpp has yet to download {}", repository->value);
    return cached->file;
  }
  if (!names_model()) reject("the command names no model's file with -m");
  std::filesystem::path file = options_.at("model").value;
  std::error_code absent;
  if (models_in_command_ > 1 || !std::filesystem::is_regular_file(file, absent))
    reject("{} {} does not name one file that exists", options_.at("model").spelling, file.string());
  return file;
}

}  // namespace tftune::llama

#include "tune/llama/setup.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.hpp"

namespace tftune::llama {
namespace {

/// The last of an option's names is the one that is stored.
struct ValueOption {
  Names names;
  const char* usual;
  bool needs_gpu = true;
};

struct Switch {
  Names names, opposites;  ///< It is on by default.
  bool needs_gpu = true;
};

const Names layer_names{"ngl", "gpu-layers", "n-gpu-layers"}, expert_names{"ncmoe", "n-cpu-moe"},
    all_expert_names{"cmoe", "cpu-moe"}, dense_names{"ncffn", "n-cpu-ffn"}, override_names{"ot", "override-tensor"},
    share_names{"ts", "tensor-split"};

std::vector<ValueOption> value_options() {
  return {{dense_names, "0"},
          {override_names, ""},
          {share_names, "0"},
          {{"sm", "split-mode"}, "layer"},
          {{"mg", "main-gpu"}, "0"},
          {{"fitt", "fit-target"}, "1024"},
          {{"moe-cache-mib"}, "0"},
          {{"rpc"}, "", false},
          {{"ctk", "cache-type-k"}, "f16", false},
          {{"ctv", "cache-type-v"}, "f16", false},
          {{"numa"}, "", false}};
}

const Switch op_offload{{"op-offload"}, {"nopo", "no-op-offload"}};

std::vector<Switch> switches() {
  return {{{"kvo", "kv-offload"}, {"nkvo", "no-kv-offload"}},
          op_offload,
          {{}, {"no-host"}},
          {{"repack"}, {"nr", "no-repack"}, false}};
}

int64_t stated_number(const Checkpoint& model, const std::string& key) {
  const auto found = model.numbers.find(key);
  return found == model.numbers.end() || found->second.empty() ? 0 : found->second.front();
}

/// Any number past the model's layers means all of them. For the GPU, the output layer is one more.
CommandLine layer_flags(const Options& options, const Checkpoint& model) {
  const int64_t stated = stated_number(model, "block_count"), layers = stated > 0 ? stated : INT32_MAX;
  CommandLine flags;
  if (const int64_t on_gpu = options.number_of(layer_names, -1); on_gpu >= 0 && on_gpu <= layers)
    flags = {"--n-gpu-layers", std::to_string(on_gpu)};
  if (const int64_t on_cpu = options.number_of(expert_names, 0);
      on_cpu >= layers || options.is_on(all_expert_names, {}, false)) {
    flags.emplace_back("--cpu-moe");
  } else if (on_cpu > 0) {
    flags.insert(flags.end(), {"--n-cpu-moe", std::to_string(on_cpu)});
  }
  return flags;
}

}  // namespace

Setup::Setup(const Program& program, const Options& options, const Checkpoint& model) : gpus(program.gpus(options)) {
  if (!gpus.empty()) flags = layer_flags(options, model);
  for (const auto& [names, usual, needs_gpu] : value_options()) {
    // llama-bench keeps the comma for its lists of tests.
    const std::string value = replaced(replaced(options.value_of(names, usual), ";", ","), "/", ",");
    if (value != usual && (!needs_gpu || !gpus.empty())) flags.insert(flags.end(), {"--" + names.back(), value});
  }
  for (const auto& [names, opposites, needs_gpu] : switches()) {
    if (!options.is_on(names, opposites, true) && (!needs_gpu || !gpus.empty()))
      flags.push_back("--" + opposites.back());
  }
  if (!options.is_on({"fa", "flash-attn"}, {}, true)) flags.insert(flags.end(), {"--flash-attn", "off"});
}

std::map<std::string, std::string> Setup::attributes(const CommandLine& fixed) const {
  std::vector<std::string> devices, words;
  std::ranges::transform(gpus, std::back_inserter(devices),
                         [](const Gpu& gpu) { return fmt::format("{} ({})", gpu.name, gpu.description); });
  for (const CommandLine* some : {&flags, &fixed}) std::ranges::transform(*some, std::back_inserter(words), shell_word);
  std::map<std::string, std::string> attributes;
  if (!devices.empty()) attributes["gpu"] = fmt::format("{}", fmt::join(devices, " and "));
  if (!words.empty()) attributes["flags"] = fmt::format("{}", fmt::join(words, " "));
  return attributes;
}

std::string setup_in_words(const std::map<std::string, std::string>& attributes) {
  return fmt::format("on {} with {}", attributes.contains("gpu") ? attributes.at("gpu") : "the CPU",
                     attributes.contains("flags") ? attributes.at("flags") : "the default flags");
}

bool places_weights(const Options& options) {
  return std::ranges::any_of(std::array{layer_names, expert_names, dense_names, override_names, share_names},
                             [&](const Names& names) { return options.find(names) != nullptr; });
}

bool offloads_products(const Options& options) { return options.is_on(op_offload.names, op_offload.opposites, true); }

int64_t trained_context(const Checkpoint& model) { return stated_number(model, "context_length"); }

}  // namespace tftune::llama

#include "tune/llama/stored.hpp"

#include <sys/resource.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "problem/text.hpp"
#include "runtime/context.hpp"
#include "tune/llama/memory.hpp"
#include "tune/llama/setup.hpp"

namespace tftune::llama {
namespace {

using Reasons = std::map<std::string, std::string>;

std::vector<Entry> stored_entries(const Context& context) {
  std::vector<Entry> entries;
  for (const auto loaded = profile_of(context).current(); const Section& section : loaded->profile.sections) {
    std::ranges::copy_if(section.entries, std::back_inserter(entries), is_for_settings, &Entry::problem);
  }
  return entries;
}

Stored unused(const std::string& reason, bool is_harmless = false) {
  return {.account = "the profile's settings for llama.cpp are not used: " + reason, .applies = is_harmless};
}

/// On the CPU, nothing is lost unless tuning has found a gain for this model.
Stored mismatch(const Context& context, const Options& options, const Checkpoint& model, const Setup& setup) {
  const auto in_words = [](const std::map<std::string, std::string>& attributes, int threads, int others) {
    return setup_in_words(attributes) + (threads == others ? "" : fmt::format(" and {}", counted(threads, "CPU")));
  };
  const Shape shape = shape_of(model);
  std::set<std::string> others;
  bool is_harmless = setup.gpus.empty();
  int threads = context.threads();
  for (const Entry& entry : stored_entries(context)) {
    if (entry.problem.shape != shape) continue;
    others.insert(in_words(entry.problem.attributes, entry.problem.threads, context.threads()));
    if (entry.problem.threads != context.threads()) threads = entry.problem.threads;
    is_harmless &= !entry.evidence.ratio.is_gain();
  }
  if (others.empty()) return unused("they are for another model", is_harmless);
  return unused(fmt::format("they were measured {}, and this run is {}", fmt::join(others, " or "),
                            in_words(setup.attributes(flags_of(fixed_settings(options))), context.threads(), threads)),
                is_harmless);
}

/// An entry that was tuned with some of the user's own settings fixed comes before one that was tuned with fewer.
std::optional<Config> find_entry(const Context& context, const Options& options, const Checkpoint& model,
                                 const Setup& setup) {
  const Shape shape = shape_of(model);
  const auto fixed = fixed_settings(options);
  for (int subset = (1 << fixed.size()) - 1; subset >= 0; --subset) {
    auto some = fixed;
    std::erase_if(some, [&, bit = 0](const auto& /*setting*/) mutable { return (subset >> bit++ & 1) == 0; });
    const Choice stored =
        look_up(context, {.name = kernel_name, .attributes = setup.attributes(flags_of(some))}, shape);
    if (stored.source == Source::exact) return stored.config;
  }
  // An entry may also know its model by the size of the file, which says nothing of a model in several. It was tuned on
  // the CPU, and records no flags.
  if (model.files == 1 && setup.gpus.empty() && options.find({"rpc"}) == nullptr) {
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(options.model()));
    const Choice stored = look_up(context, {.name = kernel_name}, {{"model_bytes", {bytes}}});
    if (stored.source == Source::exact) return stored.config;
  }
  return std::nullopt;
}

/// Each thread takes addresses for a stack and a heap.
bool has_address_limit() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  });
}

/// An encoder's input must fit in one micro-batch.
bool has_encoder(const Checkpoint& model) {
  return model.facts.task == ModelTask::features ||
         std::ranges::any_of(model.tensors, [](const StoredTensor& tensor) { return tensor.name.starts_with("enc."); });
}

/// Why the user's command rules each of these knobs out.
Reasons objections(const Options& options, const Checkpoint& model) {
  // Turning it off stops a run with a quantised V cache, and takes memory in proportion to the context.
  Reasons reasons{{"flash_attn", "llama.cpp decides"}};
  if (has_encoder(model)) reasons["ubatch_size"] = "the model may need other ones";
  if (const std::string option = options.needs_whole_batches(); !option.empty())
    reasons["ubatch_size"] = option + " may need other ones";
  for (const auto& [knob, flag] : fixed_settings(options)) reasons[knob] = "you set " + flag.front();
  return reasons;
}

int64_t context_of(const Program& program, const Options& options, const Checkpoint& model) {
  if (program.is_bench()) return options.number_of({"d", "n-depth"}, 0);
  const int64_t tokens = options.number_of({"c", "ctx-size"}, 0);
  return tokens > 0 ? tokens : trained_context(model);
}

/// Where the GPU overtakes the CPU depends on how fast each gets at the weights.
bool moves_crossover(const Config& config, const Options& options, const Reasons& reasons) {
  const auto fixed = fixed_settings(options);
  return std::ranges::any_of(std::array{"load_mode", "threads_batch"}, [&](const char* knob) {
    if (!config.contains(knob) || !reasons.contains(knob)) return false;
    const std::string measured = to_string(config.at(knob));
    return !fixed.contains(knob) || fixed.at(knob).back() != (measured == "auto" ? "mmap" : measured);
  });
}

void merge_thread_counts(Config& config, const Options& options, Reasons& reasons) {
  const auto for_prompts = config.extract("threads_batch");
  if (for_prompts.empty()) return;
  if (options.value_of({"n", "n-gen"}) == "0") config["threads"] = for_prompts.mapped();
  if (options.value_of({"p", "n-prompt"}) != "0" &&
      std::ranges::count(config, Config::value_type("threads", for_prompts.mapped())) == 0)
    reasons.try_emplace("threads", "prompts need another number");
}

Stored choose_settings(const Context& context, const Program& program, const Options& options,
                       bool has_one_thread_count) {
  const Checkpoint model = read_gguf(options.model());
  const Setup setup(program, options, model);
  const std::optional<Config> found = find_entry(context, options, model, setup);
  if (!found) return mismatch(context, options, model, setup);
  Stored stored{.config = *found};
  if (has_address_limit()) reject("they may need more memory than ulimit allows");

  Config& config = stored.config;
  Reasons reasons = objections(options, model);
  for (const auto& shortage :
       shortages(config, setup.gpus, context_of(program, options, model), places_weights(options))) {
    if (reasons.insert(shortage).second) stored.applies = false;
  }
  if (moves_crossover(config, options, reasons))
    reasons.try_emplace("offload_batch", "it was measured with another load mode or other threads");
  if (has_one_thread_count) merge_thread_counts(config, options, reasons);
  std::string left_out;
  for (const auto& [knob, reason] : reasons) {
    if (config.erase(knob) > 0) left_out += fmt::format("; left out {}: {}", knob, reason);
  }
  stored.additions = additions_for(config, program, options);
  CommandLine words = stored.additions.flags;
  for (const auto& [name, value] : stored.additions.environment) words.push_back(fmt::format("{}={}", name, value));
  stored.account =
      fmt::format("added {} from the profile{}{}", fmt::join(words.empty() ? CommandLine{"nothing"} : words, " "),
                  costs_in_words(config, setup.gpus), left_out);
  return stored;
}

}  // namespace

bool has_settings(const Context& context) { return !stored_entries(context).empty(); }

Stored stored_settings(const Context& context, const Program& program, const Options& options,
                       bool has_one_thread_count) {
  try {
    return has_settings(context) ? choose_settings(context, program, options, has_one_thread_count) : Stored{};
  } catch (const Error& error) {
    return unused(error.what());
  }
}

}  // namespace tftune::llama

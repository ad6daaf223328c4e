#include "tune/llama/stored.hpp"

#include <sys/resource.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "problem/text.hpp"
#include "problem/user_op.hpp"
#include "runtime/context.hpp"
#include "tune/llama/memory.hpp"
#include "tune/llama/setup.hpp"

namespace tftune::llama {
namespace {

using Reasons = std::map<std::string, std::string>;

std::vector<Problem> stored_problems(const Context& context) {
  const std::string op = std::string(user_op_prefix) + kernel_name;
  std::vector<Problem> problems;
  for (const auto loaded = profile_of(context).current(); const Section& section : loaded->profile.sections) {
    for (const Entry& entry : section.entries) {
      if (entry.problem.op == op) problems.push_back(entry.problem);
    }
  }
  return problems;
}

/// An entry that was tuned with some of the user's own settings fixed comes before one that was tuned with fewer.
Config find_entry(const Context& context, const Options& options, const Checkpoint& model, const Setup& setup) {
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
  if (model.files == 1 && setup.gpus.empty() && !setup.is_remote) {
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(options.model()));
    const Choice stored = look_up(context, {.name = kernel_name}, {{"model_bytes", {bytes}}});
    if (stored.source == Source::exact) return stored.config;
  }
  std::set<std::string> others;
  for (const Problem& problem : stored_problems(context)) {
    if (problem.shape == shape && problem.threads == context.threads())
      others.insert(setup_in_words(problem.attributes));
  }
  if (others.empty()) reject("they are for another model or other CPUs");
  reject("they were measured {}, and this run is {}", fmt::join(others, " and "),
         setup_in_words(setup.attributes(flags_of(fixed))));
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

/// Throws, with the reason, if none of the settings applies.
Stored choose_settings(const Context& context, const Program& program, const Options& options,
                       bool has_one_thread_count) {
  const Checkpoint model = read_gguf(options.model());
  const Setup setup(program, options, model);
  Stored stored{.config = find_entry(context, options, model, setup)};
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

bool has_settings(const Context& context) { return !stored_problems(context).empty(); }

Stored stored_settings(const Context& context, const Program& program, const Options& options,
                       bool has_one_thread_count) {
  try {
    return has_settings(context) ? choose_settings(context, program, options, has_one_thread_count) : Stored{};
  } catch (const Error& error) {
    return {.account = fmt::format("the profile's settings for llama.cpp are not used: {}", error.what()),
            .applies = false};
  }
}

}  // namespace tftune::llama

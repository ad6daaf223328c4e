#include "tune/llama/settings.hpp"

#include <sys/resource.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "problem/text.hpp"
#include "problem/user_op.hpp"
#include "runtime/context.hpp"
#include "tune/cache/folders.hpp"

namespace tftune::llama {
namespace {

constexpr const char* kernel_name = "llama.cpp";

struct Setting {
  const char* knob;
  const char* flag;
  /// The user's options that take its place.
  std::vector<std::string> overruled_by;
  /// What is tried, and llama-server's default. A number of threads has neither, as those depend on the machine.
  std::vector<int64_t> values{};
  int64_t usual = 0;
};

std::vector<Setting> all_settings() {
  return {{"threads", "-t", {"t", "threads", "C", "cpu-mask", "Cr", "cpu-range"}},
          // Without -tb, prompts use the threads of -t.
          {"threads_batch",
           "-tb",
           {"t", "threads", "tb", "threads-batch", "C", "cpu-mask", "Cr", "cpu-range", "Cb", "cpu-mask-batch", "Crb",
            "cpu-range-batch"}},
          {"ubatch_size", "-ub", {"ub", "ubatch", "ubatch-size"}, {128, 256, 512}, 512},
          {"poll", "--poll", {"poll"}, {0, 50, 100}, 50}};
}

bool has_settings(const Context& context) {
  const std::string op = std::string(user_op_prefix) + kernel_name;
  const auto loaded = profile_of(context).current();
  return std::ranges::any_of(loaded->profile.sections, [&](const Section& section) {
    return std::ranges::any_of(section.entries, [&](const Entry& entry) { return entry.problem.op == op; });
  });
}

Config stored_settings(const Context& context, const std::filesystem::path& file, const Checkpoint& model) {
  std::vector<Shape> names{shape_of(model)};
  // An entry may also know its model by the size of the file, which says nothing of a model in several.
  if (model.files == 1) names.push_back({{"model_bytes", {static_cast<int64_t>(std::filesystem::file_size(file))}}});
  for (const Shape& name : names) {
    const Choice stored = look_up(context, {.name = kernel_name}, name);
    if (stored.source == Source::exact) return stored.config;
  }
  reject("they are for another model or other CPUs");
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

/// Why each of the knobs that must not be passed on is left out.
std::map<std::string, std::string> objections(const Options& options, const Checkpoint& model) {
  // Turning it off stops a run with a quantised V cache, and takes memory in proportion to the context.
  std::map<std::string, std::string> reasons{{"flash_attn", "llama.cpp decides"}};
  if (has_encoder(model)) reasons["ubatch_size"] = "the model may need larger ones";
  if (const std::string option = options.needs_whole_batches(); !option.empty())
    reasons["ubatch_size"] = option + " may need larger ones";
  for (const Setting& setting : all_settings()) {
    if (const std::string option = options.first_of(setting.overruled_by); !option.empty())
      reasons[setting.knob] = "you set " + option;
  }
  return reasons;
}

/// llama-bench has one thread count for prompts and for generation.
void merge_thread_counts(Config& config, const Options& options, std::map<std::string, std::string>& reasons) {
  const auto for_prompts = config.extract("threads_batch");
  if (for_prompts.empty()) return;
  if (options.is_zero({"n", "n-gen"})) config["threads"] = for_prompts.mapped();
  if (!options.is_zero({"p", "n-prompt"}) &&
      std::ranges::count(config, Config::value_type("threads", for_prompts.mapped())) == 0)
    reasons.try_emplace("threads", "prompts need another number");
}

/// Throws, with the reason, if none of the settings applies.
std::string apply_settings(const Context& context, CommandLine& command) {
  const CommandLine program = program_of(command);
  if (program.empty()) reject("{} is not one of the programs that take them", command.front());
  const Options options(command);
  const Checkpoint model = read_gguf(options.model());
  Config config = stored_settings(context, options.model(), model);
  if (has_address_limit()) reject("they may need more memory than ulimit allows");

  std::map<std::string, std::string> reasons = objections(options, model);
  if (program.back().ends_with("bench")) merge_thread_counts(config, options, reasons);
  std::string left_out;
  for (const auto& [knob, reason] : reasons) {
    if (config.erase(knob) > 0) left_out += fmt::format("; left out {}: {}", knob, reason);
  }
  const CommandLine flags = flags_of(config);
  if (!flags.empty() && (!options.first_of({"rpc"}).empty() || !gpu_of(program).empty()))
    reject("this run may offload to a GPU");
  command.insert(command.end(), flags.begin(), flags.end());
  return fmt::format("added {} from the profile{}", fmt::join(flags.empty() ? CommandLine{"nothing"} : flags, " "),
                     left_out);
}

}  // namespace

Config default_settings(int64_t threads) {
  Config config;
  for (const Setting& setting : all_settings()) config[setting.knob] = setting.values.empty() ? threads : setting.usual;
  return config;
}

UserKernel settings_kernel(const Config& defaults, const std::set<int64_t>& threads) {
  UserKernel kernel{.name = kernel_name, .defaults = defaults};
  for (Setting& setting : all_settings()) {
    if (setting.values.empty()) setting.values.assign(threads.begin(), threads.end());
    kernel.knobs[setting.knob].assign(setting.values.begin(), setting.values.end());
  }
  return kernel;
}

Shape shape_of(const Checkpoint& model) {
  std::multiset<std::string> tensors;
  for (const StoredTensor& tensor : model.tensors)
    tensors.insert(fmt::format("{} {} {}", tensor.name, lower_case(tensor.type.name), fmt::join(tensor.shape, "x")));
  constexpr uint64_t largest_hash = uint64_t{1} << 28;  // Stored in profiles, so it cannot change.
  const uint64_t hash = stable_hash(fmt::format("{}", fmt::join(tensors, "\n"))) % largest_hash + 1;
  return {{"tensors", {std::max<int64_t>(std::ssize(tensors), 1)}}, {"tensor_hash", {static_cast<int64_t>(hash)}}};
}

CommandLine flags_of(const Config& config) {
  CommandLine flags;
  for (const Setting& setting : all_settings()) {
    if (config.contains(setting.knob)) flags.insert(flags.end(), {setting.flag, to_string(config.at(setting.knob))});
  }
  return flags;
}

std::string add_settings(const Context& context, CommandLine& command) {
  try {
    return has_settings(context) ? apply_settings(context, command) : "";
  } catch (const Error& error) {
    return fmt::format("the profile's settings for llama.cpp are not used: {}", error.what());
  }
}

}  // namespace tftune::llama

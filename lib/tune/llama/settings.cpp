#include "tune/llama/settings.hpp"

#include "base/text.hpp"
#include "problem/op.hpp"
#include "problem/text.hpp"
#include "problem/user_op.hpp"
#include "tune/cache/folders.hpp"

namespace tftune::llama {
namespace {

struct Setting {
  const char* knob;
  const char* flag;
  Names names;
  Names also_overruled_by{};
};

std::vector<Setting> plain_settings() {
  return {{"threads", "-t", {"t", "threads"}, {"C", "cpu-mask", "Cr", "cpu-range"}},
          {"threads_batch", "-tb", {"tb", "threads-batch"}, {"Cb", "cpu-mask-batch", "Crb", "cpu-range-batch"}},
          {"ubatch_size", "-ub", {"ub", "ubatch", "ubatch-size"}},
          {"poll", "--poll", {"poll"}}};
}

/// Empty if the options name none. Older versions have a switch for each part of it.
std::string load_mode_of(const Options& options) {
  if (const auto* const mode = options.find({"lm", "load-mode"})) return mode->value;
  if (options.is_on({"dio", "direct-io"}, {"ndio", "no-direct-io"}, false)) return "dio";
  if (!options.is_on({"mmp", "mmap"}, {"no-mmap"}, true)) return "none";
  return options.is_on({"mlock"}, {}, false) ? "mmap+mlock" : options.find({"mmp", "mmap"}) != nullptr ? "mmap" : "";
}

}  // namespace

bool is_for_settings(const Problem& problem) { return problem.op == std::string(user_op_prefix) + kernel_name; }

Config default_settings(int64_t threads, bool has_gpu) {
  Config config{{"threads", threads}, {"threads_batch", threads}, {"ubatch_size", usual_ubatch}, {"poll", 50}};
  if (has_gpu) config.insert({{"load_mode", "auto"}, {"offload_batch", usual_offload_batch}});
  return config;
}

std::map<std::string, CommandLine> fixed_settings(const Options& options) {
  std::map<std::string, CommandLine> fixed;
  for (const Setting& setting : plain_settings()) {
    if (const auto* const other = options.find(setting.also_overruled_by))
      fixed[setting.knob] = {other->spelling, other->value};
    if (const auto* const own = options.find(setting.names)) fixed[setting.knob] = {setting.flag, own->value};
  }
  // Without -tb, prompts use the threads of -t.
  if (fixed.contains("threads")) fixed.try_emplace("threads_batch", fixed["threads"]);
  if (const std::string mode = load_mode_of(options); !mode.empty()) fixed["load_mode"] = {"-lm", mode};
  if (const auto* const rows = options.find({offload_variable})) fixed["offload_batch"] = {rows->name, rows->value};
  return fixed;
}

CommandLine flags_of(const std::map<std::string, CommandLine>& fixed) {
  std::set<CommandLine> distinct;
  for (const auto& setting : fixed) distinct.insert(setting.second);
  CommandLine flags;
  for (const CommandLine& words : distinct) flags.insert(flags.end(), words.begin(), words.end());
  return flags;
}

Shape shape_of(const Checkpoint& model) {
  std::multiset<std::string> tensors;
  for (const StoredTensor& tensor : model.tensors)
    tensors.insert(fmt::format("{} {} {}", tensor.name, lower_case(tensor.type.name), fmt::join(tensor.shape, "x")));
  constexpr uint64_t largest_hash = uint64_t{1} << 28;  // Stored in profiles, so it cannot change.
  const uint64_t hash = stable_hash(fmt::format("{}", fmt::join(tensors, "\n"))) % largest_hash + 1;
  return {{"tensors", {std::max<int64_t>(std::ssize(tensors), 1)}}, {"tensor_hash", {static_cast<int64_t>(hash)}}};
}

Additions additions_for(const Config& config, const Program& program, const Options& options) {
  constexpr int64_t usual_batch = 2048;
  const auto text_of = [&](const char* knob) { return config.contains(knob) ? to_string(config.at(knob)) : ""; };
  Additions additions;
  const auto add = [&](const CommandLine& words) {
    additions.flags.insert(additions.flags.end(), words.begin(), words.end());
  };
  for (const Setting& setting : plain_settings()) {
    if (config.contains(setting.knob)) add({setting.flag, text_of(setting.knob)});
  }
  // No micro-batch is larger than a batch.
  if (config.contains("ubatch_size") && int_knob(config, "ubatch_size") > usual_batch &&
      options.find({"b", "batch", "batch-size"}) == nullptr)
    add({"-b", text_of("ubatch_size")});
  if (text_of("load_mode") == "none") {
    add(program.has_flag("--load-mode") ? CommandLine{"-lm", "none"}
        : program.is_bench()            ? CommandLine{"-mmp", "0"}
                                        : CommandLine{"--no-mmap"});
  }
  if (config.contains("offload_batch") && int_knob(config, "offload_batch") != usual_offload_batch)
    additions.environment[offload_variable] = text_of("offload_batch");
  return additions;
}

}  // namespace tftune::llama

#include "llama/trials.hpp"

#include <set>

#include "base/fail.hpp"
#include "llama/settings.hpp"
#include "problem/json.hpp"
#include "problem/text.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/confirm.hpp"
#include "tune/user/spec.hpp"
#include "tune/user/spec_tunable.hpp"

namespace tftune::app {
namespace {

constexpr const char* this_program = "/proc/self/exe";

/// A prompt that takes this long is not changed by a warm-up, which would take as long again.
constexpr double long_prompt_ns = 2e9;

constexpr size_t most_rounds = 20;

/// time_llama() sets the threads.
CommandLine with_flags(CommandLine command, Config settings) {
  settings.erase("threads");
  settings.erase("threads_batch");
  std::ranges::copy(llama_flags(settings), std::back_inserter(command));
  return command;
}

}  // namespace

LlamaTrials::LlamaTrials(std::string bench, std::filesystem::path model, std::filesystem::path profile,
                         const std::atomic<bool>* interrupted)
    : bench_(std::move(bench)), model_(std::move(model)), profile_(std::move(profile)), interrupted_(interrupted) {
  if (const std::string gpu = gpu_of({bench_}); !gpu.empty())
    reject("{} would offload to {}, and --with tunes runs on the CPU; hide the GPU from it", bench_, gpu);
  const LlamaTimes first = time_llama(with_flags(command(false), defaults()), "", "", interrupted_);
  if (!first.remarks.empty())
    reject("llama-bench cannot be timed without the plug-in; take that out of LD_PRELOAD and GGML_BACKEND_PATH");
  default_threads_ = first.threads;
  if (first.prompt_ns < long_prompt_ns)
    repetitions_ = {
        "-r", std::to_string(std::clamp<int64_t>(std::llround(1e9 / (first.prompt_ns + first.generation_ns)), 1, 5))};
}

Config LlamaTrials::defaults() const {
  return {{"threads", default_threads_}, {"threads_batch", default_threads_}, {"ubatch_size", 512}, {"poll", 50}};
}

CommandLine LlamaTrials::command(bool with_tftune) const {
  // llama-server turns flash attention on by itself, although some versions of llama-bench do not.
  CommandLine words{bench_, "-m", model_, "-fa", "1"};
  words.insert(words.end(), repetitions_.begin(), repetitions_.end());
  if (with_tftune) words.insert(words.begin(), {this_program, "run", "--"});
  if (with_tftune && std::filesystem::exists(profile_)) words.insert(words.begin() + 2, {"--profile", profile_});
  return words;
}

LlamaTimes LlamaTrials::time(bool with_tftune, const Config& settings) const {
  return time_llama(with_flags(command(with_tftune), settings), to_string(settings.at("threads")),
                    to_string(settings.at("threads_batch")), interrupted_);
}

Job LlamaTrials::settings_job(const Devices& devices) const {
  const int64_t usual = devices.threads;
  const std::set<int64_t> threads{default_threads_, devices.budget_for(INT32_MAX), usual, (3 * usual + 3) / 4,
                                  (usual + 1) / 2};
  CommandLine run{this_program, llama_timer_name, "{threads}", "{threads_batch}", "--"};
  std::ranges::transform(command(true), std::back_inserter(run), literal_argument);
  Config placeholders = defaults();
  for (auto& [knob, value] : placeholders) value = "{" + knob + "}";
  const Json spec{
      {"name", llama_kernel_name},
      {"knobs",
       {{"threads", threads}, {"threads_batch", threads}, {"ubatch_size", {128, 256, 512}}, {"poll", {0, 50, 100}}}},
      {"default", config_json(defaults())},
      {"run", with_flags(run, placeholders)}};
  auto [tunable, problem] =
      parse_spec(dump(spec), "llama.cpp's settings", {llama_shape(read_gguf(model_))}, "cpu").front();
  problem.threads = devices.threads;
  return {.tunable = tunable.get(), .problem = problem, .group = "llama.cpp's settings", .owner = tunable};
}

LlamaGain LlamaTrials::compare(const Config& settings, double seconds,
                               const std::function<void(size_t done, size_t rounds)>& on_round) const {
  PairedSamples samples;
  LlamaGain gain{.prompt = {}, .generation = {}, .rounds = least_blocks, .conditions = {}, .remarks = {}};
  LoadMeter meter;
  const double start = steady_seconds();
  for (size_t round = 0; round < gain.rounds; ++round) {
    on_round(round, gain.rounds);
    std::array<LlamaTimes, 2> times;
    for (const size_t side : {round % 2, 1 - round % 2})
      times[side] = time(side == 1, side == 1 ? settings : defaults());
    gain.remarks = times[1].remarks;
    // Each round is a block, since it has processes of its own. Over the last side, a ratio is a time.
    samples.start_block();
    samples.add_round({times[0].prompt_ns / prompt_tokens, times[1].prompt_ns / prompt_tokens,
                       times[0].generation_ns / generated_tokens, times[1].generation_ns / generated_tokens, 1});
    if (round == 0)
      gain.rounds =
          static_cast<size_t>(std::clamp<double>(seconds / (steady_seconds() - start), least_blocks, most_rounds));
  }
  gain.prompt = {samples.ratio(0, 4), samples.ratio(1, 4), samples.ratio(1, 0)};
  gain.generation = {samples.ratio(2, 4), samples.ratio(3, 4), samples.ratio(3, 2)};
  gain.conditions = meter.take();
  return gain;
}

}  // namespace tftune::app

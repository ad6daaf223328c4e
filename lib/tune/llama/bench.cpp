#include "tune/llama/bench.hpp"

#include <numeric>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "problem/op.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/user/scratch_folder.hpp"

namespace tftune::llama {
namespace {

constexpr int64_t usual_prompt = 512, usual_generated = 32;

/// Beside a GPU, a prompt of 16 tokens stays on the CPU by default, and one of 64 goes to the GPU.
constexpr std::array<int64_t, 2> short_prompts{16, 64};

/// It shows most of what larger micro-batches gain, and a longer one would slow every run without them.
constexpr int64_t long_prompt = 2048;

/// On the CPU, a prompt that takes this long is not changed by a warm-up, which would take as long again.
constexpr double long_prompt_seconds = 2;

/// A run hangs if it takes that many times as long as expected, and this long besides. A large model on a slow disk
/// takes long to load at first.
constexpr double hang_factor = 20, hang_seconds = 60, first_hang_seconds = 3600;

constexpr int64_t most_log_bytes = 256 * mebi;

const Names prompt_names{"p", "n-prompt"}, generated_names{"n", "n-gen"}, repetition_names{"r", "repetitions"};

/// Checks the user's flags, and adds what tftune passes for the model and the context.
Options options_of(const BenchRequest& request) {
  if (const CommandLine known = program_of({request.program}); !known.empty() && !known.back().ends_with("bench"))
    reject("--with takes llama-bench, which lies beside {}", request.program);
  const Options typed(request.flags, true);
  for (const auto& [names, advice] : std::map<Names, const char*>{
           {{"model", "hf", "hfr", "hf-repo", "hff", "hf-file"}, "name the model with --model"},
           {{"d", "n-depth", "c", "ctx-size"}, "give the context with --context"},
           {{"pg", "o", "output", "h", "help", "list-devices", "version"},
            "tftune chooses the tests and reads the output"}}) {
    if (const auto* const option = typed.find(names)) reject("{} cannot follow --; {}", option->spelling, advice);
  }
  CommandLine flags{"-m", request.model, "-d", std::to_string(request.context)};
  flags.insert(flags.end(), request.flags.begin(), request.flags.end());
  return {flags, true};
}

/// Takes the option out of the flags, since llama-bench would run a second one's tests too.
std::vector<int64_t> take_counts(CommandLine& flags, const Options& options, const Names& names, int64_t usual) {
  const auto* const option = options.find(names);
  if (option == nullptr) return {usual};
  std::vector<int64_t> counts;
  for (const std::string& text : split(option->value, ',')) {
    if (text.empty() || text.size() > 7 || text.find_first_not_of("0123456789") != std::string::npos)
      reject("{} takes whole numbers, such as 512; got '{}'", option->spelling, option->value);
    if (std::stoll(text) > 0 && std::ranges::count(counts, std::stoll(text)) == 0) counts.push_back(std::stoll(text));
  }
  if (counts.size() > 1 && names != prompt_names) reject("{} takes one number here", option->spelling);
  const auto place = std::ranges::find(flags, option->spelling);
  flags.erase(place, place + 2);
  return counts;
}

std::string as_list(const std::vector<int64_t>& counts) {
  return counts.empty() ? "0" : fmt::format("{}", fmt::join(counts, ","));
}

int64_t sum_of(const std::vector<int64_t>& counts) { return std::accumulate(counts.begin(), counts.end(), int64_t{0}); }

void read_times(const std::string& output, const Tests& tests, Times& times) {
  const size_t before = times.ns.size();
  for (const Json& result : parse_json(output)) {
    const bool generates = integer_at(result, "n_gen") > 0;
    if (generates ? tests.generated == 0 : tests.prompts.empty()) continue;
    // The result need not say what all the tests have in common.
    const auto among = [&](const std::vector<int64_t>& asked, const char* key) {
      return asked.size() == 1 ? asked.front() : integer_at(result, key);
    };
    const Test test{among(tests.depths, "n_depth"), generates,
                    generates ? tests.generated : among(tests.prompts, "n_prompt")};
    if (number_at(result, "avg_ns") <= 0) reject("a time is missing");
    if (!times.ns.emplace(test, number_at(result, "avg_ns")).second)
      reject("a test ran twice, so the flags after -- name several set-ups; give each flag one value");
    times.threads = integer_at(result, "n_threads", 1, INT16_MAX);
  }
  if (times.ns.size() - before != (tests.prompts.size() + (tests.generated > 0 ? 1 : 0)) * tests.depths.size())
    reject("it does not have the tests that were asked for");
}

}  // namespace

Bench::Bench(BenchRequest request) : request_(std::move(request)), options_(options_of(request_)) {
  CommandLine& flags = request_.flags;
  users_tests_ = {take_counts(flags, options_, prompt_names, usual_prompt),
                  sum_of(take_counts(flags, options_, generated_names, usual_generated)),
                  {request_.context}};
  if (users_tests_.prompts.empty() && users_tests_.generated == 0) reject("-p 0 and -n 0 leave nothing to measure");
  const int64_t typed_repetitions = sum_of(take_counts(flags, options_, repetition_names, 0));
  // llama-server does both by itself, although llama-bench does not, or not in every version.
  if (options_.find({"fa", "flash-attn"}) == nullptr) flags.insert(flags.end(), {"-fa", "1"});
  const bool has_gpu = !setup_.gpus.empty();
  if (has_gpu && !places_weights(options_) && program_.has_flag("--fit-target")) {
    if (options_.find({"fitt", "fit-target"}) == nullptr)
      flags.insert(flags.end(), {"-fitt", std::to_string(spare_gpu_mib)});
    if (options_.find({"fitc", "fit-ctx"}) == nullptr)
      flags.insert(flags.end(), {"-fitc", std::to_string(std::max<int64_t>(request_.context, 4096))});
  }

  const double start = steady_seconds();
  warms_up_ = has_gpu;
  const Times first = time({}, users_tests_);
  if (!first.remarks.empty())
    reject("llama-bench cannot be timed without the plug-in; take that out of LD_PRELOAD and GGML_BACKEND_PATH");
  first_seconds_ = steady_seconds() - start;
  threads_ = first.threads;
  defaults_ = default_settings(threads_, has_gpu);
  for (const auto& setting : fixed_settings(options_)) defaults_.erase(setting.first);

  double prompt_seconds = 0, seconds = 0;
  for (const auto& [test, ns] : first.ns) (test.generates ? seconds : prompt_seconds) += ns / 1e9;
  prompt_token_seconds_ = prompt_seconds / static_cast<double>(std::max<int64_t>(sum_of(users_tests_.prompts), 1));
  warms_up_ |= prompt_seconds < long_prompt_seconds;
  // Some versions fill the cache again for each repetition.
  if (request_.context == 0) repetitions_ = std::clamp<int64_t>(std::llround(1 / (prompt_seconds + seconds)), 1, 5);
  if (typed_repetitions > 0) repetitions_ = typed_repetitions;
}

Tests Bench::tests_for(const Config& settings) const {
  Tests tests = users_tests_;
  const auto add = [&](int64_t tokens) {
    if (std::ranges::count(tests.prompts, tokens) == 0) tests.prompts.push_back(tokens);
  };
  if (!setup_.gpus.empty() && options_.find(prompt_names) == nullptr) std::ranges::for_each(short_prompts, add);
  if (settings.contains("ubatch_size") && int_knob(settings, "ubatch_size") > usual_ubatch && !tests.prompts.empty())
    add(std::min(int_knob(settings, "ubatch_size"), long_prompt));
  return tests;
}

double Bench::seconds_for(const Tests& tests) const {
  const int64_t runs = std::max(repetitions_, tests.least_repetitions) + 1;
  const int64_t tokens = sum_of(tests.prompts) * runs * std::ssize(tests.depths) + sum_of(tests.depths) -
                         sum_of(users_tests_.prompts) - request_.context;
  return first_seconds_ + prompt_token_seconds_ * static_cast<double>(std::max<int64_t>(tokens, 0));
}

/// llama-bench has a single thread count, so it runs twice if the two differ.
Times Bench::time(const Side& side, const Tests& tests, double deadline) const {
  Times times;
  Side prompting = side, generating = side;
  generating.settings.erase("threads_batch");
  if (const auto threads = prompting.settings.extract("threads_batch"))
    prompting.settings["threads"] = threads.mapped();
  Tests rest = tests;
  if (prompting.settings != generating.settings && !tests.prompts.empty()) {
    run(prompting, {std::exchange(rest.prompts, {}), 0, tests.depths, tests.least_repetitions}, deadline, times);
    if (rest.generated == 0) return times;
  }
  run(generating, rest, deadline, times);
  return times;
}

CommandLine Bench::command_for(const Config& settings, const Tests& tests, Environment& environment) const {
  CommandLine command{request_.program, "-m", request_.model, "-o", "json"};
  command.insert(command.end(), {"-p", as_list(tests.prompts), "-n", std::to_string(tests.generated)});
  if (sum_of(tests.depths) > 0) command.insert(command.end(), {"-d", as_list(tests.depths)});  // Old versions lack it.
  Additions additions = additions_for(settings, program_, options_);
  environment.merge(additions.environment);
  for (const CommandLine& more : {request_.flags, additions.flags})
    command.insert(command.end(), more.begin(), more.end());
  return command;
}

void Bench::run(Side side, const Tests& tests, double deadline, Times& times) const {
  CommandLine command = command_for(side.settings, tests, side.environment);
  command.insert(command.end(), {"-r", std::to_string(std::max(repetitions_, tests.least_repetitions))});
  if (!warms_up_) command.emplace_back("--no-warmup");
  const double hang = first_seconds_ > 0 ? hang_seconds + hang_factor * seconds_for(tests) : first_hang_seconds;
  const CommandResult result = run_command(command, {.timeout_seconds = std::min(hang, deadline - steady_seconds()),
                                                     .interrupted = request_.interrupted,
                                                     .keep_output = true,
                                                     .environment = side.environment});
  if (result.timed_out && steady_seconds() >= deadline) throw Stopped(false);
  if (result.failure.find("invalid parameter") != std::string::npos)
    reject(
        "llama-bench failed: {}. It spells some of llama-server's flags differently, such as -ncmoe 999 for --cpu-moe, "
        "and lacks others; see its --help",
        result.failure);
  if (!result.failure.empty()) reject("llama-bench failed: {}", result.failure);
  in_context("what llama-bench printed for -o json", [&] { read_times(result.output, tests, times); });
  times.peak_bytes = std::max(times.peak_bytes, result.peak_bytes);
  constexpr std::string_view own = "tftune: ";
  std::vector<std::string> said;
  for (const std::string& line : split(result.errors, '\n')) {
    if (line.starts_with(own) && std::ranges::count(said, line.substr(own.size())) == 0)
      said.push_back(line.substr(own.size()));
  }
  if (!said.empty()) times.remarks = fmt::format("{}", fmt::join(said, "; "));
}

int64_t Bench::ubatch_of(const Config& settings) const {
  return settings.contains("ubatch_size") ? int_knob(settings, "ubatch_size")
                                          : options_.number_of({"ub", "ubatch-size"}, usual_ubatch);
}

Buffers Bench::buffers(int64_t ubatch, int64_t tokens) const {
  const Config settings = defaults_.contains("ubatch_size") ? Config{{"ubatch_size", ubatch}} : Config{};
  Environment environment;
  CommandLine command = command_for(settings, {{ubatch}, 0, {std::max<int64_t>(tokens - ubatch, 0)}}, environment);
  command.insert(command.end(), {"-r", "0", "--no-warmup", "-v"});
  // With --fit, the log is longer than what run_command() keeps of it.
  command.insert(command.begin(), {"sh", "-c", "exec \"$@\" 2>&1", "sh"});
  const ScratchFolder folder;
  const CommandResult result = run_command(command, {.timeout_seconds = hang_seconds + hang_factor * first_seconds_,
                                                     .interrupted = request_.interrupted,
                                                     .output_file = folder.path() / "log"});
  if (!result.failure.empty()) reject("llama-bench cannot set up a context of {} tokens", tokens);
  return {read_file(folder.path() / "log", most_log_bytes), setup_.gpus};
}

}  // namespace tftune::llama

// Runs llama-bench on one model with the user's flags, and reads what it prints.
#pragma once

#include <cmath>

#include "tune/llama/memory.hpp"
#include "tune/llama/settings.hpp"
#include "tune/llama/setup.hpp"

namespace tftune::llama {

/// One way to run llama.cpp. The variables say whether the plug-in is there, and with which profile.
struct Side {
  Config settings;
  Environment environment{};
};

struct Test {
  int64_t depth;  ///< The tokens that are in the context already.
  bool generates;
  int64_t tokens;

  auto operator<=>(const Test&) const = default;  // NOLINT(modernize-use-nullptr): misreads the implied "< 0"
};

/// Each prompt and the generation, at each depth.
struct Tests {
  std::vector<int64_t> prompts;
  int64_t generated = 0;
  std::vector<int64_t> depths{0};
  int64_t least_repetitions = 1;
};

struct Times {
  std::map<Test, double> ns;
  int64_t threads = 0;  ///< Of the last test.
  int64_t peak_bytes = 0;
  std::string remarks;  ///< What the plug-in said, if it was there.
};

/// The options of `--with`.
struct BenchRequest {
  std::string program;
  std::filesystem::path model;
  CommandLine flags;
  int64_t context = 0;
  const std::atomic<bool>* interrupted = nullptr;  ///< Once it is set, every run throws Stopped.
};

class Bench {
 public:
  /// Runs the program once, and throws unless that works.
  explicit Bench(BenchRequest request);

  const BenchRequest& request() const { return request_; }
  const Program& program() const { return program_; }
  const Options& options() const { return options_; }
  const Checkpoint& model() const { return model_; }
  const Setup& setup() const { return setup_; }

  /// Of the profile's entry for this set-up.
  std::map<std::string, std::string> attributes() const {
    return setup_.attributes(flags_of(fixed_settings(options_)));
  }

  /// The settings of llama.cpp as it comes, without those that the user's flags fix.
  const Config& defaults() const { return defaults_; }

  /// That llama.cpp runs on, given the user's flags.
  int64_t threads() const { return threads_; }

  /// What shows the effect of these settings, at the user's context. The user's first prompt comes first.
  Tests tests_for(const Config& settings) const;

  /// About how long a run of the tests takes without tftune.
  double seconds_for(const Tests& tests) const;

  /// Throws Error if the program fails or hangs, and Stopped at the deadline, which is on the steady clock.
  Times time(const Side& side, const Tests& tests, double deadline = INFINITY) const;

  /// That of the settings, or else of the user's flags.
  int64_t ubatch_of(const Config& settings) const;

  /// Sets up a context of that many tokens, and runs nothing. Throws Error if that fails.
  Buffers buffers(int64_t ubatch, int64_t tokens) const;

 private:
  CommandLine command_for(const Config& settings, const Tests& tests, Environment& environment) const;
  void run(Side side, const Tests& tests, double deadline, Times& times) const;

  BenchRequest request_;
  Program program_{{request_.program}, true};
  Options options_;
  Checkpoint model_ = read_gguf(request_.model);
  Setup setup_{program_, options_, model_};
  Tests users_tests_;
  Config defaults_;
  int64_t threads_ = 0, repetitions_ = 1;
  bool warms_up_ = false;
  double first_seconds_ = 0, prompt_token_seconds_ = 0;
};

}  // namespace tftune::llama

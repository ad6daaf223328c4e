// What `tune --with` does with llama-bench: it makes a spec of llama.cpp's settings, and measures the gain in the end.
#pragma once

#include <filesystem>

#include "llama/programs.hpp"
#include "profile/profile.hpp"
#include "runtime/devices.hpp"
#include "tune/workload/job.hpp"

namespace tftune::app {

/// The hidden command that the spec runs: NAME THREADS PROMPT_THREADS -- LLAMA_BENCH...
constexpr const char* llama_timer_name = "time-llama";

struct LlamaSpeed {
  Ratio without_ns, with_ns;  ///< For one token, with 95% intervals.
  Ratio ratio;                ///< With over without.
};

struct LlamaGain {
  LlamaSpeed prompt, generation;
  size_t rounds;
  Conditions conditions;
  std::string remarks;  ///< The plug-in's.
};

class LlamaTrials {
 public:
  /// Runs llama-bench once, and throws unless it runs the model on the CPU. Any method throws Stopped on an interrupt.
  LlamaTrials(std::string bench, std::filesystem::path model, std::filesystem::path profile,
              const std::atomic<bool>* interrupted);

  /// The settings, measured with the plug-in and the profile in place.
  Job settings_job(const Devices& devices) const;

  /// llama.cpp's defaults.
  Config defaults() const;

  /// Interleaves llama.cpp as it comes with llama.cpp under `tftune run`, for about that long.
  LlamaGain compare(const Config& settings, double seconds,
                    const std::function<void(size_t done, size_t rounds)>& on_round) const;

 private:
  CommandLine command(bool with_tftune) const;
  LlamaTimes time(bool with_tftune, const Config& settings) const;

  std::string bench_;
  std::filesystem::path model_, profile_;
  const std::atomic<bool>* interrupted_;
  CommandLine repetitions_{"-r", "1", "--no-warmup"};
  int64_t default_threads_ = 0;
};

}  // namespace tftune::app

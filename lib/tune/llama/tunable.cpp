#include "tune/llama/tunable.hpp"

#include "base/text.hpp"
#include "tftune/error.hpp"
#include "tune/cache/folders.hpp"
#include "tune/llama/settings.hpp"
#include "tune/user/user_tunable.hpp"

namespace tftune::llama {
namespace {

double cost_of(const Times& times, const Tests& tests) {
  const double kinds = tests.prompts.empty() || tests.generated == 0 ? 1 : 2;
  double cost = 1;
  for (const auto& [test, ns] : times.ns)
    cost *= std::pow(ns, 1 / kinds / static_cast<double>(test.generates ? 1 : tests.prompts.size()));
  return cost;
}

class SettingsTrial final : public Trial {
 public:
  SettingsTrial(const Bench& bench, const Tests& tests, const Environment& environment, double& sample_seconds)
      : bench_(bench), tests_(tests), environment_(environment), sample_seconds_(sample_seconds) {}

  /// llama-bench repeats and averages by itself, so one run stands for all the calls.
  Timer prepare(const Config& config) override {
    return [this, config](int64_t calls) {
      try {
        const double start = steady_seconds();
        const Times times = bench_.time({config, environment_}, tests_, deadline_);
        sample_seconds_ = steady_seconds() - start;
        return cost_of(times, tests_) * static_cast<double>(calls);
      } catch (const Error& error) {
        throw CandidateFailure(config, error.what());
      }
    };
  }

  Sampling sampling(const Config& config, int /*threads*/) override {
    return [timer = prepare(config)](double /*seconds*/) { return timer(1); };
  }

  /// llama-bench shows no output, so the entry is marked unchecked.
  std::optional<std::string> check(const Config& /*config*/) override { return std::nullopt; }

  void stop_at(double deadline) override { deadline_ = deadline; }

 private:
  const Bench& bench_;
  const Tests& tests_;
  const Environment& environment_;
  double& sample_seconds_;
  double deadline_ = INFINITY;
};

class SettingsTunable final : public UserTunable {
 public:
  SettingsTunable(std::unique_ptr<UserKernel> kernel, const Shape& shape, Bench bench, Environment environment,
                  Config surveyed)
      : UserTunable(*kernel, shape, false),
        owned_kernel_(std::move(kernel)),
        bench_(std::move(bench)),
        environment_(std::move(environment)),
        surveyed_(std::move(surveyed)) {}

  std::optional<Config> incumbent() const override {
    if (surveyed_.empty()) return std::nullopt;
    Config config = surveyed_;
    config.insert(kernel().defaults.begin(), kernel().defaults.end());
    return config;
  }

  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& /*problem*/,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<SettingsTrial>(bench_, tests_, environment_, sample_seconds_);
  }

  SamplingRules sampling_rules() const override {
    return {.rounds = 1, .fewest_samples_to_race = fewest_runs_to_race, .own_timeouts = true, .in_process = true};
  }

  std::optional<HistoryKey> history_key() const override { return HistoryKey{"", std::to_string(spec().revision)}; }

  double try_default(const Search& search) const override {
    find_working_default(search);
    return sample_seconds_;
  }

 private:
  std::unique_ptr<UserKernel> owned_kernel_;
  Bench bench_;
  Environment environment_;
  Config surveyed_;
  Tests tests_ = bench_.tests_for(surveyed_);
  /// Of the latest sample. That is more than its cost, since llama-bench loads the model and repeats its tests.
  mutable double sample_seconds_ = 0;
};

/// Only the knobs that the user's flags leave free.
UserKernel settings_kernel(const Bench& bench, const Devices& devices, const Config& surveyed) {
  const int64_t usual = devices.threads;
  const std::set<int64_t> threads{bench.threads(), devices.most_threads, usual, (3 * usual + 3) / 4, (usual + 1) / 2};
  std::map<std::string, std::set<Config::mapped_type>> values{{"threads", {threads.begin(), threads.end()}},
                                                              {"threads_batch", {threads.begin(), threads.end()}},
                                                              {"poll", {0, 100}}};
  if (bench.setup().gpus.empty()) values["ubatch_size"] = {128, 256};
  UserKernel kernel{.name = kernel_name, .defaults = bench.defaults(), .attributes = bench.attributes()};
  // The knobs that record a need of memory are 0 by default.
  for (const auto& [knob, value] : surveyed) {
    kernel.defaults.try_emplace(knob, 0);
    values[knob] = {value};
  }
  for (const auto& [knob, value] : kernel.defaults) {
    values[knob].insert(value);
    kernel.knobs[knob].assign(values[knob].begin(), values[knob].end());
  }
  kernel.constraint = [surveyed, defaults = kernel.defaults](const Config& config, const Shape& /*shape*/) {
    return config == defaults || std::ranges::includes(config, surveyed);
  };
  const BenchRequest& request = bench.request();
  const Tests tests = bench.tests_for(surveyed);
  kernel.revision = hashed_revision(stable_hash(fmt::format(
      "{}{}{}{} {} {} {}", file_stamp(find_program(request.program, {})), file_stamp(request.model), version(),
      fmt::join(request.flags, " "), request.context, fmt::join(tests.prompts, ","), tests.generated)));
  return kernel;
}

}  // namespace

Job settings_job(const Bench& bench, const Environment& environment, const Devices& devices, const Config& surveyed) {
  const Shape shape = shape_of(bench.model());
  const auto tunable = std::make_shared<SettingsTunable>(
      std::make_unique<UserKernel>(settings_kernel(bench, devices, surveyed)), shape, bench, environment, surveyed);
  return {.tunable = tunable.get(),
          .problem = tunable->canonical(tunable->problem(shape, "cpu", devices.threads)),
          .group = "llama.cpp's settings",
          .owner = tunable};
}

}  // namespace tftune::llama

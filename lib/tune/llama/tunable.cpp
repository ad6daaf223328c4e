#include "tune/llama/tunable.hpp"

#include "base/text.hpp"
#include "tftune/error.hpp"
#include "tune/cache/folders.hpp"
#include "tune/llama/settings.hpp"
#include "tune/user/user_tunable.hpp"

namespace tftune::llama {
namespace {

class SettingsTrial final : public Trial {
 public:
  SettingsTrial(const Bench& bench, const Environment& environment, double& sample_seconds)
      : bench_(bench), environment_(environment), sample_seconds_(sample_seconds) {}

  /// llama-bench repeats and averages by itself, so one run stands for all the calls.
  Timer prepare(const Config& config) override {
    return [this, config](int64_t calls) {
      try {
        const double start = steady_seconds();
        const Times times = bench_.time({config, environment_}, deadline_);
        sample_seconds_ = steady_seconds() - start;
        return (times.prompt_ns + times.generation_ns) * calls;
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
  const Environment& environment_;
  double& sample_seconds_;
  double deadline_ = INFINITY;
};

class SettingsTunable final : public UserTunable {
 public:
  SettingsTunable(std::unique_ptr<UserKernel> kernel, const Shape& shape, Bench bench, Environment environment)
      : UserTunable(*kernel, shape, false),
        owned_kernel_(std::move(kernel)),
        bench_(std::move(bench)),
        environment_(std::move(environment)) {}

  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& /*problem*/,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<SettingsTrial>(bench_, environment_, sample_seconds_);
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
  /// Of the latest sample. That is more than its cost, since llama-bench loads the model and repeats its tests.
  mutable double sample_seconds_ = 0;
};

}  // namespace

Job settings_job(const Bench& bench, const Environment& environment, const Devices& devices) {
  const int64_t usual = devices.threads;
  auto kernel = std::make_unique<UserKernel>(settings_kernel(
      bench.defaults(),
      {int_knob(bench.defaults(), "threads"), devices.most_threads, usual, (3 * usual + 3) / 4, (usual + 1) / 2}));
  kernel->revision = hashed_revision(
      stable_hash(fmt::format("{}{}{}{}", file_stamp(find_program(bench.program(), {})), file_stamp(bench.model()),
                              version(), fmt::join(bench.cache().flags(), " "))));
  const Shape shape = shape_of(read_gguf(bench.model()));
  const auto tunable = std::make_shared<SettingsTunable>(std::move(kernel), shape, bench, environment);
  return {.tunable = tunable.get(),
          .problem = tunable->canonical(tunable->problem(shape, "cpu", devices.threads)),
          .group = "llama.cpp's settings",
          .owner = tunable};
}

}  // namespace tftune::llama

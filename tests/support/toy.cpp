#include "support/toy.hpp"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/fail.hpp"
#include "ops/product/tune/space.hpp"

namespace tftune::test {
namespace {

class ToyTrial final : public Trial {
 public:
  explicit ToyTrial(Problem problem) : problem_(std::move(problem)) {}

  Timer prepare(const Config& config) override {
    const std::string& kernel = text_knob(config, "kernel");
    std::ofstream(problem_.attributes["log"], std::ios::app) << output_.size() << " " << kernel << "\n";
    return [this, kernel](int64_t calls) { return calls * run(kernel); };
  }

  std::optional<std::string> check(const Config& config) override {
    std::ranges::fill(output_, NAN);
    run(text_knob(config, "kernel"));
    return find_poison(output_, std::ssize(output_));
  }

  std::vector<Timer> bandwidth_probes() override {
    return {[](int64_t calls) { return 50.0 * calls; }, [](int64_t calls) { return 35.0 * calls; }};
  }

 private:
  double run(const std::string& kernel) {
    if (kernel == "crashes") _exit(11);
    if (kernel == "hangs") pause();
    if (kernel == "loses_device") fail(ErrorKind::device_lost, "the device was lost");
    if (kernel == "kills_tuner") kill(getppid(), SIGKILL);
    std::fill(output_.begin(), output_.end() - (kernel == "skips_tail" ? 1 : 0), 1);
    if (kernel == "local") return output_.size() >= 500 && output_.size() <= 2000 ? 70 : 190;
    if (kernel == "not_at_ten") return output_.size() == 10 ? 190 : 70;
    if (kernel == "for_slices") return problem_.cache == CacheState::cold ? 70 : 190;
    if (kernel == "fleeting") return std::filesystem::exists(problem_.attributes["log"] + ".later") ? 190 : 70;
    return kernel == "skips_tail" ? 10 : kernel == "good" ? 70 : 100;
  }

  Problem problem_;
  std::vector<float> output_ = std::vector<float>(dimension(problem_, "n"));
};

class Toy final : public Op, public Tunable {
 public:
  Toy()
      : Op({.name = "toy",
            .summary = "",
            .devices = {"cpu"},
            .dtypes = {"f32"},
            .dimensions = {{"n", ""}},
            .attributes = {{"kernels", "", {}}, {"log", "", {}}, {"heavy", "", {}}},
            .knobs = {}}) {}

  Config default_config(const Machine& /*machine*/, const Problem& /*problem*/) const override {
    return {{"kernel", "plain"}};
  }

  const Op& op() const override { return *this; }
  std::vector<Knob> space(const Machine& /*machine*/, const Problem& problem) const override {
    const auto kernels = split(problem.attributes.at("kernels"), ' ');
    return {{"kernel", {kernels.begin(), kernels.end()}}};
  }
  /// All kernels, so that they are tried in the order given.
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    const std::vector<Knob> knobs = space(machine, problem);
    std::vector<Config> configs;
    for (const auto& kernel : knobs.front().values) configs.push_back({{"kernel", kernel}});
    return configs;
  }
  Work work(const Problem& problem) const override {
    return {.bytes = (problem.attributes.contains("heavy") ? 1e6 : 4.0) * dimension(problem, "n")};
  }
  Problem slice(const Problem& problem, double fraction) const override {
    Problem part = problem;
    part.shape["n"] = {static_cast<int64_t>(fraction * dimension(problem, "n"))};
    part.cache = CacheState::cold;
    return part;
  }
  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<ToyTrial>(problem);
  }
};

}  // namespace

const Tunable& toy_tunable() {
  static const Toy toy;
  return toy;
}

}  // namespace tftune::test

// A build of tftune's worker in which one benchmark takes a tenth longer, for measuring the gate.
// TFTUNE_SLOWED holds that benchmark's name.
#include <cstdlib>

#include "gate/worker_pairing.hpp"
#include "tune/worker/worker.hpp"

namespace tftune {
namespace {

class SlowedTrial final : public Trial {
 public:
  explicit SlowedTrial(std::unique_ptr<Trial> trial) : trial_(std::move(trial)) {}

  Timer prepare(const Config& config) override {
    return [timer = trial_->prepare(config)](int64_t calls) {
      const double start = steady_seconds();
      const double end = start + 1.1e-9 * timer(calls);
      while (steady_seconds() < end) {
      }
      return (steady_seconds() - start) * 1e9;
    };
  }

  std::optional<std::string> check(const Config& config) override { return trial_->check(config); }
  std::vector<Timer> bandwidth_probes() override { return trial_->bandwidth_probes(); }

 private:
  std::unique_ptr<Trial> trial_;
};

}  // namespace
}  // namespace tftune

// NOLINTNEXTLINE(bugprone-exception-escape): the gate reports a worker's death
int main() {
  using namespace tftune;
  serve_worker([](const Context& context, const Problem& problem, const Json& request) -> std::unique_ptr<Trial> {
    auto trial = open_requested_trial(context, problem, request);
    const char* const slowed = std::getenv("TFTUNE_SLOWED");
    if (slowed == nullptr || slowed != subject_name(problem)) return trial;
    return std::make_unique<SlowedTrial>(std::move(trial));
  });
}

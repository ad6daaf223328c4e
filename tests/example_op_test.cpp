// The shortest complete op, to copy when adding one: y = 2 * x, with its thread count as the only knob. Each part says
// in which file a real op keeps it.
#include <cmath>

#include "base/team.hpp"
#include "runtime/recording.hpp"
#include "support/common.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::test {
namespace {

// lib/ops/twice/op.cpp
class TwiceOp final : public Op {
 public:
  TwiceOp()
      : Op({.name = "twice",
            .summary = "Doubles an array",
            .devices = {"cpu"},
            .dtypes = {"f32"},
            .dimensions = {{"n", "elements"}},
            .attributes = {},
            .knobs = {{"threads", "threads to use"}}}) {}

  Config default_config(const Machine& /*machine*/, const Problem& problem) const override {
    return {{"threads", dimension(problem, "n") < 65536 ? 1 : problem.threads}};
  }
};

const Op& twice_op() {
  static const TwiceOp op;
  return op;
}

// lib/ops/twice/plan.cpp, declared in lib/include/tftune/twice.hpp
class TwicePlan {
 public:
  TwicePlan(const Context& context, int64_t n, const PlanOptions& options = {})
      : choice_(profile_of(context).choose(twice_op(), {.shape = {{"n", {n}}}}, options)), n_(n) {}

  void run(const float* x, float* y, const LentThread& thread = own_threads) const {
    const Team team("twice", thread, scratch_bytes());
    if (team.leads()) calls_.count();
    team.share(threads_, threads_, [&](Team::Member& member) {
      for (int64_t piece = 0; (piece = member.next()) >= 0;) {
        const Range part = even_part(n_, threads_, piece);
        for (int64_t i = part.begin; i < part.end; ++i) y[i] = 2 * x[i];
      }
    });
  }

  int64_t scratch_bytes() const { return Team::scratch_bytes(threads_, 0); }
  const Choice& choice() const { return choice_; }

 private:
  Choice choice_;
  int64_t n_;
  int threads_ = static_cast<int>(int_knob(choice_.config, "threads"));
  CallCounter calls_{choice_.problem};
};

// lib/ops/twice/tune/tunable.cpp
class TwiceTrial final : public Trial {
 public:
  TwiceTrial(Context context, Problem problem) : context_(std::move(context)), problem_(std::move(problem)) {
    fill_random(x_, 1);
  }

  Timer prepare(const Config& config) override {
    const TwicePlan plan(context_, std::ssize(x_), plan_options(problem_, config));
    return wall_timer([this, plan] { plan.run(x_.data(), y_.data()); });
  }

  std::optional<std::string> check(const Config& config) override {
    std::ranges::fill(y_, NAN);
    prepare(config)(1);
    if (std::ranges::equal(x_, y_, [](float x, float y) { return y == x + x; })) return std::nullopt;
    return "y is not twice x";
  }

 private:
  Context context_;
  Problem problem_;
  std::vector<float> x_ = std::vector<float>(dimension(problem_, "n"));
  std::vector<float> y_ = x_;
};

class TwiceTunable final : public Tunable {
 public:
  const Op& op() const override { return twice_op(); }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    return {threads_knob(machine, problem)};
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<TwiceTrial>(context, problem);
  }
};

}  // namespace

TEST_SUITE("example_op") {
  TEST_CASE("every config is right, and a plan takes its config from the profile") {
    const Context context = context_for(Isa::portable);
    const Problem problem = TwicePlan(context, 1001).choice().problem;
    const TwiceTunable tunable;
    const std::vector<Knob> knobs = tunable.space(devices_of(context).machine(false), problem);
    REQUIRE(knobs.front().values.size() > 1);
    for (const auto& threads : knobs.front().values) {
      CHECK(tunable.open(context, problem, {})->check({{"threads", threads}}).value_or("") == "");
    }

    const Entry entry{.problem = problem, .config = {{"threads", 2}}, .revision = 1};
    profile_of(context).replace({{{{hardware_of(context.cpu()), {entry}}}}});
    CHECK(TwicePlan(context, 1001).choice().config == entry.config);
  }
}

}  // namespace tftune::test

// Walks ops.def: whatever an op offers the tuner must be legal, right and timeable, on every ISA.
#include <algorithm>

#include "core/state.hpp"
#include "support/common.hpp"
#include "support/spaces.hpp"

namespace tftune::test {

TEST_SUITE("every_op") {
  TEST_CASE("a slice of any CPU problem is a valid problem of no more work, which the whole's default can run") {
    const Machine& machine = context_per_isa().back().state().cpu_machine;
    for (const Tunable* tunable : all_tunables()) {
      const Op& op = tunable->op();
      if (std::ranges::count(op.spec().devices, "cpu") == 0) continue;
      for (const Problem& standard : tunable->standard_problems(machine, {.threads = 2}, Suite::tune)) {
        const Problem whole = op.canonical(standard);
        INFO(to_string(whole));
        for (const double fraction : {0.3, 1e-9}) {
          const Problem part = op.canonical(tunable->slice(whole, fraction));
          CHECK(tunable->work(part).bytes <= tunable->work(whole).bytes);
          CHECK(op.why_illegal(machine, part, op.default_config(machine, whole)).value_or("") == "");
        }
      }
    }
  }
  TEST_CASE("every config of every CPU op matches the op's reference on every ISA") {
    for (const Tunable* tunable : all_tunables()) {
      if (std::ranges::count(tunable->op().spec().devices, "cpu") == 0) continue;
      for (const Context& context : context_per_isa()) {
        for (Problem problem : tunable->test_problems("cpu")) {
          problem.device = "cpu";
          problem.threads = context.threads();
          problem = tunable->op().canonical(problem);
          const auto trial = tunable->open(context, problem, {});
          const auto configs = covering_configs(*tunable, context.state().cpu_machine, problem, 6);
          REQUIRE_FALSE(configs.empty());
          for (const Config& config : configs) {
            INFO(to_string(context.state().isa), ": ", to_string(problem), " ", to_string(config));
            CHECK(trial->check(config).value_or("") == "");
          }
          CHECK(trial->prepare(configs.front())(2) > 0);
          for (const Timer& probe : trial->bandwidth_probes()) CHECK(probe(1) > 0);
        }
      }
    }
  }
}

}  // namespace tftune::test

// Walks ops/list.hpp: whatever an op offers the tuner on a GPU must be legal, right and timeable.
#include <algorithm>

#include "runtime/context.hpp"
#include "support/gpu.hpp"
#include "support/problems.hpp"
#include "support/spaces.hpp"

namespace tftune::test {

TEST_SUITE("gpu_every_op") {
  GPU_TEST_CASE("every config of every GPU op matches the op's reference") {
    const Context& context = test_gpu().context();
    for (const Tunable* tunable : all_tunables()) {
      if (!tunable->op().runs_on("gpu")) continue;
      for (Problem problem : small_problems(tunable->op().spec().name, "gpu")) {
        problem.device = test_gpu_name();
        problem = tunable->op().canonical(problem);
        CHECK(tunable->op().canonical(problem) == problem);
        const auto trial = tunable->open(context, problem, {});
        const auto configs = covering_configs(*tunable, devices_of(context).machine(true), problem, 3);
        REQUIRE_FALSE(configs.empty());
        for (const Config& config : configs) {
          INFO(to_string(problem), " ", to_string(config));
          CHECK(trial->check(config).value_or("") == "");
        }
        CHECK(trial->prepare(configs.front())(2) > 0);
        for (const Timer& probe : trial->bandwidth_probes()) CHECK(probe(1) > 0);
      }
    }
  }
}

}  // namespace tftune::test

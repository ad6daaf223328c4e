#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

#include "support/toy.hpp"
#include "tune/worker/worker.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): an exception outside a test case should end the run
int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "toy-worker") {
    tftune::serve_worker([](const auto& context, const auto& problem, const auto& /*request*/) {
      return tftune::test::toy_tunable().open(context, problem, {});
    });
    return 0;
  }
  // No test may see the profile of whoever runs it.
  unsetenv("TFTUNE_PROFILE");
  setenv("XDG_CONFIG_HOME", "/nonexistent", 1);
  return doctest::Context(argc, argv).run();
}

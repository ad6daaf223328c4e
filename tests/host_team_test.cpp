#include <doctest/doctest.h>

#include <array>

#include "base/threads.hpp"

namespace tftune::test {

TEST_SUITE("host_team") {
  TEST_CASE("a region keeps the host's size, and the body sees only the team that it asked for") {
    std::array<int, 5> teams{};
    int started = 0;
    const auto run = [&] {
      teams = {};
      parallel(2, [&](int thread, int team) {
        teams[thread] = team;
        if (thread == 0) started = omp_get_num_threads();
      });
      CHECK(teams == std::array{2, 2, 0, 0, 0});
    };
    {
      const HostTeam host(5);
      run();
      CHECK(started == 5);
    }
    run();
    CHECK(started == 2);
  }
}

}  // namespace tftune::test

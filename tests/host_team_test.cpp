#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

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

  TEST_CASE("parent and child both have their threads after a fork") {
    const auto team_size = [] {
      int size = 0;
      parallel(3, [&](int thread, int team) {
        if (thread == 0) size = team;
      });
      return size;
    };
    CHECK(team_size() == 3);
    const pid_t pid = fork();
    if (pid == 0) {
      alarm(60);
      omp_set_num_threads(2);  // Not so by default on one CPU.
      _exit(team_size());
    }
    int status = -1;
    waitpid(pid, &status, 0);
    CHECK(WEXITSTATUS(status) == 3);
    CHECK(team_size() == 3);
  }
}

}  // namespace tftune::test

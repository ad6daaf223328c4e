// A Catch2 suite for testing the gate. With CHANGED in its environment it is the candidate. Catch2 takes no made-up
// times, so the benchmarks sleep, and those that change do so by far more than any noise.
#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_ENABLE_BENCHMARKING
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#endif
#include <unistd.h>

namespace {
const bool changed = std::getenv("CHANGED") != nullptr;
}

TEST_CASE("plain", "[plain]") { CHECK((!changed || std::getenv("BROKEN") == nullptr)); }

TEST_CASE("~odd, \"name\" <a&b> [c] \\d", "[!benchmark][timed]") {
  SECTION("first") {
    std::puts("<TestCase name=\"a log line\">");
    BENCHMARK("same") { return usleep(5000); };
  }
  SECTION("second") {
    BENCHMARK("slower") { return usleep(changed ? 200000 : 1000); };
  }
}

TEST_CASE("repeats", "[!benchmark][timed]") {
  const int micros = GENERATE(2000, 4000);
  BENCHMARK("sleep") { return usleep(micros); };
}

TEST_CASE("fails", "[!benchmark][failing]") {
  BENCHMARK("sum") { return usleep(1000); };
  if (changed) FAIL("bad sum");
}

TEST_CASE("throws", "[!benchmark][failing]") {
  BENCHMARK("sum") { return changed ? throw std::runtime_error("bad index") : usleep(1000); };
}

// A Catch2 suite for testing the gate. With CHANGED in its environment it is the candidate. Its clock is made up,
// which also spares each run the second in which Catch2 measures a real one.
#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_ENABLE_BENCHMARKING
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#endif
#include <ctime>

namespace {
const bool changed = std::getenv("CHANGED") != nullptr;
long now_micros = 0;
long take(long micros) { return now_micros += micros; }
}  // namespace

extern "C" int clock_gettime(clockid_t /*clock*/, timespec* time) noexcept {
  take(10);
  *time = {now_micros / 1000000, now_micros % 1000000 * 1000};
  return 0;
}

TEST_CASE("plain", "[plain]") { CHECK((!changed || std::getenv("BROKEN") == nullptr)); }

TEST_CASE("~odd, \"name\" <a&b> [c] \\d", "[!benchmark][timed]") {
  SECTION("first") {
    std::puts("<TestCase name=\"a log line\">");
    BENCHMARK("same") { return take(5000); };
  }
  SECTION("second") {
    BENCHMARK("slower") { return take(changed ? 1850 : 1000); };
  }
}

TEST_CASE("repeats", "[!benchmark][timed]") {
  const int micros = GENERATE(2000, 4000);
  BENCHMARK("sleep") { return take(micros); };
}

TEST_CASE("fails", "[!benchmark][failing]") {
  BENCHMARK("sum") { return take(1000); };
  if (changed) FAIL("bad sum");
}

TEST_CASE("throws", "[!benchmark][failing]") {
  BENCHMARK("sum") { return changed ? throw std::runtime_error("bad index") : take(1000); };
}

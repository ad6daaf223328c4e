// When the two sides of a gate may run together, on made-up readings; and what the gate makes of a shell command.
#include "gate/schedule.hpp"

#include "support/common.hpp"

namespace tftune::test {
namespace {

Reading busy_for(double ns, int64_t peak_bytes = 4 * mebi) {
  return {.ns = ns, .usage = Usage{.wall_ns = ns, .cpu_ns = ns}, .peak_bytes = peak_bytes};
}

Reading with_usage(Usage usage) { return {.ns = usage.wall_ns, .usage = usage, .peak_bytes = 4 * mebi}; }

Scheduler after_turns(const ReadingPair& readings, Schedule asked = Schedule::automatic) {
  Scheduler scheduler(asked, 0.02, 32 * mebi);
  CHECK(!scheduler.wants_together());
  scheduler.add_turns(readings);
  return scheduler;
}

TEST_SUITE("schedule") {
  TEST_CASE("busy sides go together, also where other work lengthened their wall time") {
    for (const Reading& reading : {busy_for(103), with_usage({.wall_ns = 105, .cpu_ns = 100}),
                                   with_usage({.wall_ns = 100.1, .cpu_ns = 100, .waits = 2})}) {
      Scheduler scheduler = after_turns({busy_for(100), reading});
      CHECK(scheduler.wants_together());
      CHECK(scheduler.add_together({busy_for(100), busy_for(103)}));
      CHECK(scheduler.note().empty());
    }
    CHECK(!after_turns({busy_for(100), busy_for(100)}, Schedule::turns).wants_together());
  }

  TEST_CASE("what CPU time cannot see keeps the sides in turns, on either side, and is named") {
    const std::vector<std::pair<Reading, std::string>> cases{
        {with_usage({.wall_ns = 101, .cpu_ns = 100, .waits = 1}), "waits"},
        {with_usage({.wall_ns = 100, .cpu_ns = 100, .parallel = true}), "several CPUs"},
        {with_usage({.wall_ns = 100, .cpu_ns = 100, .written_bytes = 1}), "writes to a file"},
        {busy_for(100, 40 * mebi), "out of the cache"}};
    for (const auto& [reading, reason] : cases) {
      for (const ReadingPair& readings : {ReadingPair{reading, busy_for(100)}, ReadingPair{busy_for(100), reading}}) {
        CHECK(!after_turns(readings).wants_together());
        CHECK(after_turns(readings).note().find(reason) != std::string::npos);
        CHECK(after_turns(readings, Schedule::together).wants_together());
        CHECK(after_turns(readings, Schedule::together).note().starts_with("CPU time may hide"));
      }
    }
    CHECK(!after_turns({Reading{.ns = 1}, Reading{.ns = 1}}, Schedule::together).wants_together());
  }

  TEST_CASE("a slowdown that shows only alone, as when a working set has outgrown a cache, ends running together") {
    const ReadingPair alone{busy_for(100), busy_for(150)};
    Scheduler scheduler = after_turns(alone);
    int rounds = 0;
    for (; scheduler.wants_together() && rounds < 20; ++rounds) {
      CHECK(!scheduler.add_together({busy_for(150), busy_for(150)}));
      scheduler.add_turns(alone);
    }
    CHECK(rounds < 8);
    CHECK(scheduler.note().find("change each other's times") != std::string::npos);
  }

  TEST_CASE("one noisy round in turns does not") {
    Scheduler scheduler = after_turns({busy_for(100), busy_for(150)});
    CHECK(!scheduler.add_together({busy_for(100), busy_for(100)}));
    scheduler.add_turns({busy_for(120), busy_for(100)});
    CHECK(scheduler.add_together({busy_for(100), busy_for(100)}));
  }

  TEST_CASE("what spoils a shared run is not held against a benchmark before it has run alone") {
    const Reading writes = with_usage({.wall_ns = 100, .cpu_ns = 100, .written_bytes = 1, .of_process = true});
    Scheduler scheduler(Schedule::automatic, 0.02, 32 * mebi);
    scheduler.add_turns({writes, writes}, true);
    CHECK((scheduler.needs_own_run() && !scheduler.wants_together()));
    scheduler.add_turns({busy_for(100), busy_for(100)});
    CHECK((!scheduler.needs_own_run() && scheduler.wants_together()));
    scheduler.fail_together(true);
    scheduler.add_turns({busy_for(100), busy_for(100)}, true);
    CHECK((scheduler.needs_own_run() && scheduler.wants_together()));
    scheduler.fail_together(false);
    CHECK(!scheduler.wants_together());
  }

  TEST_CASE("the last command is the one that added arguments would reach") {
    using Words = std::vector<std::string>;
    const LastCommand last({R"(make; cd 'a b' && A=1 ./run "x; y" \& '' a#b )", "top"});
    CHECK(last.words == Words{"A=1", "./run", "x; y", "&", "", "a#b"});
    CHECK(last.folder == "top/a b");
    const LastCommand continued({"a&&\\\n b\\\nc ''#"});
    CHECK(continued.words == Words{"bc", "#"});
    CHECK(continued.all_words.at(1).start == 6);
    for (const char* text : {"./run | jq", "./run > out", "./run &", "./run # why", "./run;", "./run || true"})
      CHECK(LastCommand({text}).words.empty());
  }
}

}  // namespace
}  // namespace tftune::test

#include "gate/listing.hpp"

#include "base/fail.hpp"

namespace tftune {
namespace {

/// False if neither side has a benchmark.
bool list_as(const HarnessKind& kind, bool hidden, CommandSides& sides, Listing& listing) {
  listing.kind = &kind;
  for (const GateSide side : baseline_first) {
    const CommandSide* const baseline = side == candidate_side ? &sides[baseline_side] : nullptr;
    sides[side].program.hides_suite = hidden;
    // A suite may build as it lists, so only a plain program's first run has a tight limit.
    const bool tight = side == candidate_side && &kind == &process_harness;
    try {
      listing.names[side] =
          sides[side].list(kind, baseline, tight ? candidate_patience(sides) : baseline_patience_seconds);
    } catch (const ListingFailed& failure) {
      throw side_failed(side, failure.what());
    }
  }
  return !listing.names[0].empty() || !listing.names[1].empty();
}

}  // namespace

void list_benchmarks(CommandSides& sides, const HarnessKind* asked, Listing& listing) {
  if (asked != nullptr && asked != &process_harness) {
    if (!list_as(*asked, false, sides, listing)) reject("the {} suite lists no benchmark", asked->title);
    return;
  }
  // A command may only look like a suite, as `make pytest` does, or run tests that are no benchmarks.
  std::map<const HarnessKind*, std::string> obstacles;
  const auto is_suite = [&](const HarnessKind* kind, bool hidden) {
    if (asked != nullptr) obstacles[kind] = "--harness process forbids it";
    if (obstacles.contains(kind)) return false;
    try {
      if (list_as(*kind, hidden, sides, listing)) return true;
      if (!sides[1].runs_tests())
        reject("the {} suite lists no benchmark; check its filter, or add --harness process to time it as a whole",
               kind->title);
      obstacles[kind] = "it lists no benchmark";
    } catch (const Settled& settled) {
      if (settled.verdict != Verdict::unmeasured) throw;
      obstacles[kind] = settled.what();
    }
    listing.note = fmt::format("the whole process is timed, since it is no {} suite: {}", kind->title, obstacles[kind]);
    return false;
  };
  const HarnessKind* const seen = &kind_shown_by(LastCommand(sides[1].program.command));
  if (seen != &process_harness && asked == nullptr && is_suite(seen, false)) return;
  // Once a framework has shown itself, the program is not probed again.
  for (bool hidden = seen != &process_harness;; hidden = true) {
    try {
      list_as(process_harness, hidden, sides, listing);
      return;
    } catch (const HiddenSuite& found) {
      if (is_suite(found.kind, true)) return listing.note.clear();
      if (hidden) refuse_hidden_suite(*found.kind, obstacles.at(found.kind));
    }
  }
}

}  // namespace tftune

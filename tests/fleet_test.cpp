// Merging and comparing profiles, and splitting a workload into shards.
#include <numeric>
#include <random>

#include "problem/op.hpp"
#include "profile/difference.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "tune/workload/job.hpp"

namespace tftune::test {
namespace {

Hardware fleet_cpu(int number) {
  return {.kind = "cpu",
          .name = fmt::format("CPU {}", number),
          .microarchitecture = fmt::format("V-{}", number),
          .isa = "portable"};
}

ProfileDocument document_of(const std::vector<Json>& profiles) {
  ProfileDocument document;
  for (const Json& profile : profiles) document.add(profile);
  return document;
}

Json merged(const std::vector<Json>& profiles) { return document_of(profiles).release(); }

/// Few values for each part, so that files meet often, and tie often.
Json random_fleet_profile(std::mt19937& random) {
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  const auto stranger = [&] { return Json::array({1, "text", {{"a", 1}}, {{"a", 2}, {"b", 3}}, {1, 2}})[pick(5)]; };
  Json profile{{"format", 1}, {"devices", Json::array()}, {"note", stranger()}};
  for (int sections = pick(3); sections >= 0; --sections) {
    std::vector<Entry> entries(pick(5));
    for (Entry& entry : entries) {
      entry = marked_entry(gemm_problem(1 + pick(2)), 8 << pick(2));
      entry.revision = pick(2);
      entry.evidence.ratio.high = pick(2) == 0 ? 0.9 : 0.85;
    }
    const Hardware gpu{.kind = "gpu", .name = fmt::format("Spelling {}", pick(2)), .vendor_id = 1};
    Json section = profile_json(entries, pick(3) == 0 ? gpu : fleet_cpu(pick(2)))["devices"][0];
    for (Json& entry : section["entries"]) entry["note"] = stranger();
    section["entries"].push_back({{"problem", {{"op", "warp"}}}, {"config", stranger()}});
    profile["devices"].push_back(section);
  }
  if (pick(2) == 0) profile["devices"].push_back({{"hardware", {{"kind", "npu"}}}, {"programs", stranger()}});
  return profile;
}

}  // namespace

TEST_SUITE("fleet") {
  TEST_CASE("a merge does not depend on order, grouping or repetition") {
    std::mt19937 random(5);
    for (int trial = 0; trial < 60; ++trial) {
      const Json a = random_fleet_profile(random);
      const Json b = random_fleet_profile(random);
      const Json c = random_fleet_profile(random);
      const std::string whole = profile_text(merged({a, b, c}));
      CHECK(profile_text(merged({c, a, b, a})) == whole);
      CHECK(profile_text(merged({merged({b, c}), a})) == whole);
      CHECK(profile_text(merged({b, merged({c, a}), parse_json(whole)})) == whole);
      CHECK(parse_json(profile_text(parse_json(whole), true)) == parse_json(whole));
    }
  }

  TEST_CASE("a conflict goes to the revision, then the driver, then the check, then the surer gain") {
    const std::vector<std::function<void(Entry&)>> merits{
        [](Entry& entry) { entry.revision = 2; }, [](Entry& entry) { entry.driver = "Driver 580.10"; },
        [](Entry& entry) { entry.evidence.unchecked = false; }, [](Entry& entry) { entry.evidence.ratio.high = 0.81; },
        [](Entry& entry) { entry.evidence.ratio.estimate = 0.76; }};
    for (size_t decisive = 0; decisive < merits.size(); ++decisive) {
      Entry winner = marked_entry(gemm_problem(8), 16);
      winner.driver = "Driver 580.9";
      winner.evidence.unchecked = true;
      Entry loser = winner;
      loser.config["kc"] = 24;
      merits[decisive](winner);
      for (size_t lesser = decisive + 1; lesser < merits.size(); ++lesser) merits[lesser](loser);
      ProfileDocument document = document_of({profile_json({loser}), profile_json({winner})});
      CHECK(document.conflicts().size() == 1);
      CHECK(document.release() == profile_json({winner}));
    }
  }

  TEST_CASE("of two hashed revisions the one stored last is kept, and within one the better evidence") {
    const auto stored = [](int revision, int64_t kc, double ratio_high, int64_t time) {
      Entry entry = marked_entry({.op = "user:k", .dtype = "any", .threads = 1}, kc);
      entry.revision = revision;
      entry.evidence.ratio.high = ratio_high;
      Json profile = profile_json({entry});
      if (time > 0) profile["devices"][0]["entries"][0][stored_at_key] = time;
      return profile;
    };
    const auto check_kept = [](const Json& winner, std::vector<Json> all) {
      all.push_back(winner);
      std::ranges::sort(all);
      do {
        CHECK(merged(all) == winner);
      } while (std::ranges::next_permutation(all).found);
    };
    constexpr int low = 100'000'000;
    constexpr int high = 900'000'000;
    check_kept(stored(low, 8, 0.9, 2), {stored(high, 16, 0.8, 1), stored(high + 1, 24, 0.7, 0)});
    check_kept(stored(high, 8, 0.9, 2), {stored(low, 16, 0.8, 1)});
    check_kept(stored(low, 8, 0.8, 1), {stored(high, 16, 0.7, 2), stored(low, 24, 0.9, 3)});
    check_kept(stored(low, 8, 0.8, 0), {stored(high, 16, 0.9, 0)});
    check_kept(stored(2, 8, 0.9, 1), {stored(1, 16, 0.8, 2)});
  }

  TEST_CASE("an earlier profile fills gaps, and wins no conflict") {
    Entry lucky = marked_entry(gemm_problem(8), 24);
    lucky.evidence.ratio = {0.1, 0.1, 0.1};
    const Entry fresh = marked_entry(gemm_problem(8), 16);
    const Entry other = marked_entry(gemm_problem(64), 32);
    ProfileDocument document = document_of({profile_json({fresh}, fleet_cpu(1))});
    CHECK(document.fill_from(
              document_of({profile_json({lucky, other}, fleet_cpu(1)), profile_json({lucky}, fleet_cpu(2))})) == 2);
    CHECK(document.release() ==
          merged({profile_json({fresh, other}, fleet_cpu(1)), profile_json({lucky}, fleet_cpu(2))}));
  }

  TEST_CASE("a difference tells a new config from new evidence, and ignores order and spelling") {
    const auto entry = [](int64_t m, int64_t kc = 16) { return marked_entry(gemm_problem(m), kc); };
    Entry measured_again = entry(3);
    measured_again.evidence.tuned_ns = 700;
    Json after = profile_json({entry(5), entry(4), measured_again, entry(2, 24)});
    after["devices"][0]["entries"][1]["problem"]["op"] = "GEMM";
    const ProfileDocument one = document_of({profile_json({entry(1), entry(2), entry(3), entry(4)})});
    const ProfileDocument other = document_of({after});
    const DeviceDifference found = difference(one, other).devices.at(0);
    std::string changes;
    for (const EntryDifference& changed : found.entries) changes += to_string(changed.change) + " ";
    CHECK(changes == "removed changed updated added ");
    CHECK(found.same_entries == 1);
    CHECK(difference(other, other).empty());
  }

  TEST_CASE("a context keeps only its own machine's entries of a fleet's") {
    std::vector<Json> profiles{profile_json({marked_entry(gemm_problem(8), 16)})};
    for (int number = 0; number < 99; ++number)
      profiles.push_back(profile_json({marked_entry(gemm_problem(8), 24)}, fleet_cpu(number)));
    const Folder folder;
    const Context context({.profile = folder.write("fleet.json", profile_text(merged(profiles))), .strict = true});
    CHECK_HAS(context.summary(), "with 1 entries for this CPU");
    CHECK(int_knob(context.choose(gemm_problem(8)).config, "kc") == 16);
  }

  TEST_CASE("shards hold each job once, and none costs more than the least plus one job") {
    std::mt19937 random(7);
    const Machine machine{.cpu = detect_cpu()};
    for (const int64_t count : {1, 2, 3, 7, 50}) {
      std::vector<Job> jobs;
      for (int64_t m = 1; m <= 30; ++m) {
        jobs.push_back({.tunable = &require_tunable("gemm"),
                        .problem = gemm_problem(m * m),
                        .count = 1 + static_cast<double>(random() % 40),
                        .group = std::to_string(random() % 3)});
      }
      std::multiset<Problem> seen;
      std::vector<double> costs;
      for (int64_t number = 1; number <= count; ++number) {
        const std::vector<Job> own = jobs_of_shard(machine, jobs, {number, count});
        double& cost = costs.emplace_back();
        for (const Job& job : own) {
          seen.insert(job.problem);
          cost += job.share;
        }
        if (!own.empty()) CHECK(budget_shares(machine, own).back() == doctest::Approx(own.back().share / cost));
      }
      CHECK(seen.size() == jobs.size());
      for (const Job& job : jobs) CHECK(seen.count(job.problem) == 1);
      CHECK(std::accumulate(costs.begin(), costs.end(), 0.0) == doctest::Approx(1));
      CHECK(std::ranges::max(costs) <= std::ranges::min(costs) + std::ranges::max(budget_shares(machine, jobs)) + 1e-6);
    }
  }
}

}  // namespace tftune::test

// Each step between formats. tests/cli/test_released.py opens the files that releases wrote.
#include "profile/migration.hpp"

#include "machine/isa.hpp"
#include "profile/audit.hpp"
#include "profile/document.hpp"
#include "profile/lookup.hpp"
#include "profile/store.hpp"
#include "runtime/recording.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"

namespace tftune::test {
namespace {

Hardware xeon() {
  return {.kind = "cpu",
          .name = "Xeon",
          .architecture = "x86_64",
          .microarchitecture = "GenuineIntel-6-207",
          .isa = "avx512",
          .l1_bytes = 48 * kibi,
          .l2_bytes = 2 * mebi,
          .physical_cores = 1,
          .logical_cpus = 1};
}

Problem one_bit_problem(int64_t m) {
  return {.op = "matmul",
          .shape = {{"m", {m}}, {"n", {64}}, {"k", {512}}},
          .attributes = {{"weights", "q1_0"}},
          .threads = 1,
          .cache = CacheState::cold};
}

Entry gemm_q1_entry(int64_t m) {
  Entry entry = marked_entry(one_bit_problem(m), 384);
  entry.problem.op = "gemm_q1";
  entry.problem.attributes.clear();
  entry.config["microkernel"] = "vnni_2x128";
  entry.evidence.ratio = {0.5, 0.4, 0.6};
  return entry;
}

std::string format_1_text(const std::vector<Entry>& entries) {
  Json profile = profile_json(entries, xeon());
  profile["format"] = 1;
  return dump(profile);
}

Machine xeon_machine(bool amx) {
  Machine machine = machine_of(xeon());
  if (!amx) std::erase(machine.cpu.isa, "amx_tile");
  return machine;
}

Choice one_bit_choice(const Profile& profile, int64_t m, bool amx = false) {
  return look_up(profile, xeon_machine(amx), require_op("matmul"), one_bit_problem(m)).choice;
}

}  // namespace

TEST_SUITE("migration") {
  TEST_CASE("1 to 2: an entry of gemm_q1 becomes matmul's, with all that it had, and only once") {
    const Entry old = reaching(gemm_q1_entry(8), 4, 9);
    Entry expected = old;
    expected.problem = one_bit_problem(8);
    expected.config["k_parts"] = 1;
    expected.evidence.without = "amx_tile";
    Json json = entry_json(old);
    json["problem"]["op"] = " GEMM_Q1";
    for (int pass = 0; pass < 2; ++pass) {
      migrate_record(json);
      CHECK(json == entry_json(expected));
    }
    const Profile profile = parse_profile(format_1_text({old}));
    CHECK(entry_json(profile.sections.at(0).entries.at(0)) == json);
    CHECK(one_bit_choice(profile, 8).source == Source::exact);
    CHECK(one_bit_choice(profile, 9).source == Source::nearest);
    CHECK(one_bit_choice(profile, 10).source == Source::built_in);
  }

  TEST_CASE("1 to 2: every config of a result gets the new knob, and other results stay") {
    Json file = parse_json(R"({"format": 1, "results": [
        {"op": "gemm_q1", "attributes": {}, "config": {}, "default_config": {}, "sweep": [{"config": {"mc": 8}}]},
        {"op": "gemm", "attributes": {}, "config": {}}, {"name": "gemm_q1"}]})");
    Json expected = file;
    expected["results"][0] = parse_json(R"({"op": "matmul", "attributes": {"weights": "q1_0"},
        "config": {"k_parts": 1}, "default_config": {"k_parts": 1}, "sweep": [{"config": {"k_parts": 1, "mc": 8}}]})");
    migrate_results(file);
    CHECK(file == expected);
  }

  TEST_CASE("a malformed record is left for its reader to refuse") {
    for (const char* text : {"null", "[1]", R"({"problem": 3})", R"({"op": 3})"}) {
      Json record = parse_json(text);
      migrate_record(record);
      CHECK(record == parse_json(text));
    }
    Json profile = parse_json(format_1_text({gemm_q1_entry(8)}));
    profile["devices"][0]["entries"][0].merge_patch({{"problem", {{"attributes", 3}}}, {"config", 3}, {"evidence", 3}});
    CHECK_REJECTS(parse_profile(dump(profile)), "entry 1: 'attributes' must be an object");
  }

  TEST_CASE("1 to 2: an entry of gemm_q1 does not displace a default that uses AMX") {
    const Profile profile = parse_profile(format_1_text({gemm_q1_entry(2), gemm_q1_entry(64)}));
    const Choice many_rows = one_bit_choice(profile, 64, true);
    CHECK(many_rows.source == Source::built_in);
    CHECK_HAS(text_knob(many_rows.config, "microkernel"), "amx_");
    CHECK(one_bit_choice(profile, 2, true).source == Source::exact);
    CHECK(one_bit_choice(profile, 64, false).source == Source::exact);
    for (const bool amx : {false, true}) {
      for (const int64_t m : {64, 100})
        CHECK(covers(profile, xeon_machine(amx), require_op("matmul"), one_bit_problem(m)) == !amx);
    }
  }

  TEST_CASE("1 to 2: in a merge, an entry of gemm_q1 still beats one from a busier machine") {
    Entry busy = marked_entry(one_bit_problem(8), 256);
    busy.evidence.default_ns *= 8;
    const Folder folder;
    ProfileDocument merged;
    merged.add_file(folder.write("both.json", format_1_text({gemm_q1_entry(8), busy})));
    CHECK(merged.release()["devices"][0]["entries"][0]["evidence"].contains("without"));
  }

  TEST_CASE("1 to 2: matmul's own entry wins over gemm_q1's, in a look-up and a merge, and tuning replaces both") {
    const Entry own = marked_entry(one_bit_problem(8), 256);
    const Folder folder;
    for (const auto& entries : {std::vector{gemm_q1_entry(8), own}, std::vector{own, gemm_q1_entry(8)}}) {
      const auto file = folder.write("both.json", format_1_text(entries));
      CHECK(int_knob(one_bit_choice(read_profile(file), 8).config, "kc") == 256);
      ProfileDocument merged;
      merged.add_file(file);
      CHECK(merged.release() == profile_json({own}, xeon()));
      const Entry later = marked_entry(one_bit_problem(8), 128);
      store(file, {{{xeon(), {later}}}});
      CHECK(read_json(file, mebi) == profile_json({later}, xeon()));
    }
  }

  TEST_CASE("storing into an earlier format migrates and sorts the entries of every device") {
    const Folder folder;
    const auto file =
        folder.write("old.json", format_1_text({gemm_q1_entry(8), marked_entry(one_bit_problem(2), 256)}));
    Hardware other = xeon();
    other.name = "Zeta";
    other.microarchitecture = "Zeta-1-1";
    store(file, {{{other, {marked_entry(gemm_problem(8), 40)}}}});
    const Json stored = read_json(file, mebi);
    CHECK(stored["format"] == stored_format);
    const Json& entries = stored["devices"][0]["entries"];
    REQUIRE(entries.size() == 2);
    CHECK(entries[0]["problem"]["shape"]["m"] == 2);
    CHECK(entries[1]["problem"]["op"] == "matmul");
  }

  TEST_CASE("the lines of a recording add up, whichever release wrote them") {
    const std::string rest = R"("dtype":"f32","shape":{"m":8,"n":64,"k":512},"threads":1,"cache":"cold"}})";
    const std::string old = R"({"count":3,"problem":{"op":"gemm_q1","attributes":{},)" + rest + "\n";
    const auto line = [&](int format) {
      return fmt::format(R"({{"count":4,"format":{},"problem":{{"op":"matmul","attributes":{{"weights":"q1_0"}},{})",
                         format, rest + "\n");
    };
    const Folder folder;
    const Recording recording = read_recording(folder.write("calls.jsonl", old + line(2) + old));
    CHECK(recording.counts.size() == 1);
    CHECK(recording.counts.at(one_bit_problem(8)) == 10);
    CHECK_REJECTS(read_recording(folder.write("later.jsonl", old + line(stored_format + 1))), "upgrade tftune");
  }
}

}  // namespace tftune::test

// Which config a context gives a problem, and what it says when a profile is bad.
#include "profile/lookup.hpp"

#include <random>

#include "problem/user_op.hpp"
#include "profile/document.hpp"
#include "profile/store.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "tftune/gemm.hpp"

namespace tftune::test {
namespace {

struct Listening {
  explicit Listening(const std::string& text, bool strict = false)
      : context({.profile_text = text, .strict = strict, .on_warning = [this](const std::string& warning) {
                   warnings.push_back(warning);
                 }}) {}
  std::vector<std::string> warnings;
  Context context;
};

/// On a machine of eight cores, whatever this one has.
Choice choice_among(const std::vector<Entry>& entries, const Problem& problem) {
  Machine machine{detect_cpu()};
  machine.cpu.physical_cores = machine.cpu.logical_cpus = 8;
  return look_up({{{hardware_of(machine.cpu), entries}}}, machine, require_op("gemm"), problem).choice;
}

}  // namespace

TEST_SUITE("lookup") {
  TEST_CASE("an entry serves its own problem, and other shapes only as far as it was found to reach") {
    const std::vector entries{reaching(marked_entry(gemm_problem(4), 24), 2, 7),
                              reaching(marked_entry(gemm_problem(8), 40), 8, 21)};
    CHECK(choice_among(entries, gemm_problem(8)).source == Source::exact);
    CHECK(int_knob(choice_among(entries, gemm_problem(7)).config, "kc") == 24);
    CHECK(choice_among(entries, gemm_problem(21)).source == Source::nearest);
    for (const int64_t m : {1, 22}) {
      CHECK(choice_among(entries, gemm_problem(m)).config == choice_among({}, gemm_problem(m)).config);
      CHECK_HAS(choice_among(entries, gemm_problem(m)).reason, "is not known to help here");
    }
    CHECK_HAS(choice_among(entries, gemm_problem(2048)).reason, "within 4x");
    const std::function<void(Problem&)> edits[]{[](Problem& other) { other.attributes["b"] = "transposed"; },
                                                [](Problem& other) { other.cache = CacheState::cold; },
                                                [](Problem& other) { other.shape["n"] = {257}; }};
    for (const auto& edit : edits) {
      Problem other = gemm_problem(8);
      edit(other);
      CHECK(choice_among(entries, other).source == Source::built_in);
    }
  }

  TEST_CASE("an entry without a reach, as earlier releases wrote, serves no other shape, and nor does a stale one") {
    Entry stale = reaching(marked_entry(gemm_problem(8), 40), 4, 16);
    stale.revision = 0;
    for (const Entry& entry : {marked_entry(gemm_problem(8), 40), stale}) {
      CHECK(choice_among({entry}, gemm_problem(8)).source == Source::exact);
      CHECK(choice_among({entry}, gemm_problem(9)).source == Source::built_in);
    }
  }

  TEST_CASE("a reach is stored, and goes when the entry is replaced") {
    const Folder folder;
    const auto file = folder.path() / "profile.json";
    const Entry entry = marked_entry(gemm_problem(8), 40);
    for (const auto& [stored, source] :
         {std::pair(reaching(entry, 4, 16), Source::nearest), {entry, Source::built_in}}) {
      store(file, {{{hardware_of(detect_cpu()), {stored}}}});
      CHECK(Context({.profile = file}).choose(gemm_problem(9)).source == source);
    }
  }

  TEST_CASE("a user's kernel serves other sizes as far as its sure gain would pay for the difference") {
    const UserKernel kernel{.name = "blur", .knobs = {{"tile", {8, 16}}}};
    const UserOp op(kernel, {{"n", {1}}, {"m", {1}}});
    const Machine machine{detect_cpu()};
    const auto problem = [&](int64_t m, int64_t n, int threads) {
      return op.problem({{"m", {m}}, {"n", {n}}}, "cpu", threads);
    };
    const Entry entry{.problem = problem(100, 100, 4), .config = {{"tile", 16}}, .evidence = {4, 10, {0.4, 0.3, 0.5}}};
    const auto served = [&](const Problem& asked) {
      return look_up({{{hardware_of(machine.cpu), {entry}}}}, machine, op, asked).choice.config == entry.config;
    };
    for (const Problem& asked : {problem(100, 200, 4), problem(50, 100, 4), problem(140, 72, 4), problem(100, 100, 2)})
      CHECK(served(asked));
    for (const Problem& asked : {problem(100, 201, 4), problem(150, 150, 4), problem(100, 100, 1)})
      CHECK_FALSE(served(asked));
  }

  TEST_CASE("an entry serves another thread budget only if that has the same default, and room for its threads") {
    Entry entry = marked_entry(gemm_problem(512, 16), 40);
    entry.config["threads"] = 4;
    CHECK(choice_among({entry}, gemm_problem(512, 8)).source == Source::nearest);
    CHECK(choice_among({entry}, gemm_problem(512, 6)).source == Source::built_in);
    entry.config["threads"] = 16;
    CHECK(choice_among({entry}, gemm_problem(512, 8)).source == Source::built_in);
  }

  TEST_CASE("a neighbour's block is scaled, so that the threads get as many each as where it won") {
    const Machine machine{detect_cpu()};
    const Op& adam = require_op("adam");
    const auto step = [&](int64_t n) { return adam.canonical({.shape = {{"n", {n}}}, .threads = 2}); };
    const Entry entry{.problem = step(32768), .config = {{"block", 16384}, {"threads", 2}}};
    for (const int64_t n : {16384, 20000, 50000, 100000}) {
      const Config config = adapt(machine, adam, entry, step(n), adam.default_config(machine, step(n)));
      CHECK(int_knob(config, "block") == round_up(n / 2, 16));
    }
  }

  TEST_CASE("a neighbour passes on what tuning changed, and the other knobs follow this shape") {
    Machine machine{detect_cpu()};
    machine.cpu.physical_cores = machine.cpu.logical_cpus = 8;
    const auto small = [](int64_t side) {
      Problem problem = gemm_problem(1, 8);
      problem.shape["n"] = problem.shape["k"] = {side};
      return problem;
    };
    Entry entry = marked_entry(small(200), 40);
    entry.config.merge(require_op("gemm").default_config(machine, entry.problem));
    Config expected = require_op("gemm").default_config(machine, small(800));
    REQUIRE(expected["threads"] != entry.config["threads"]);
    expected["kc"] = 40;
    CHECK(nearest_config({{{hardware_of(machine.cpu), {entry}}}}, machine, require_op("gemm"), small(800)) == expected);
    CHECK(choice_among({entry}, small(200)).config == entry.config);
  }

  TEST_CASE("a neighbour's split of the rows is passed on only where the default splits them alike") {
    Machine machine{detect_cpu()};
    machine.cpu.physical_cores = machine.cpu.logical_cpus = 16;
    const auto weights = [](int64_t m) {
      Problem problem = gemm_problem(m, 16);
      problem.shape["n"] = problem.shape["k"] = {2048};
      problem.attributes["b"] = "packed";
      problem.cache = CacheState::cold;
      return problem;
    };
    const Op& op = require_op("gemm");
    const Entry entry{.problem = weights(64), .config = {{"split", "n"}, {"kc", 48}}};
    for (const auto& [m, split] : {std::pair(80, "n"), std::pair(200, "m4")}) {
      const Config config = adapt(machine, op, entry, weights(m), op.default_config(machine, weights(m)));
      CHECK(text_knob(config, "split") == split);
      CHECK(int_knob(config, "kc") == 48);
    }
  }

  TEST_CASE("a one-row tile is not passed on to three rows") {
    const Machine machine{detect_cpu()};
    const Op& op = require_op("gemm");
    const auto weights = [](int64_t m, int64_t n) {
      Problem problem = gemm_problem(m, 1);
      problem.shape["n"] = problem.shape["k"] = {n};
      problem.attributes["b"] = "packed";
      return problem;
    };
    const std::string tile = fmt::format("1x{}", 8 * float_lanes(kernel_isa(machine.cpu)));
    const Entry entry{.problem = weights(1, 1024), .config = {{"microkernel", tile}}};
    const auto tile_for = [&](const Problem& problem) {
      return text_knob(adapt(machine, op, entry, problem, op.default_config(machine, problem)), "microkernel");
    };
    CHECK(tile_for(weights(1, 2048)) == tile);
    CHECK(tile_for(weights(3, 1024)) != tile);
  }

  TEST_CASE("the index finds the entry that a scan of all entries finds") {
    std::mt19937 random(3);
    const auto drawn = [&] {
      Problem problem = gemm_problem(1, 1 << random() % 3);
      for (auto& [name, extents] : problem.shape) extents = {int64_t(1 + random() % 3) << random() % 9};
      return problem;
    };
    std::vector<Entry> entries;
    while (entries.size() < 200) entries.push_back(marked_entry(drawn(), 4112 + 16 * std::ssize(entries)));
    const Machine machine{detect_cpu()};
    const Profile profile{{{hardware_of(machine.cpu), entries}}};
    for (int round = 0; round < 300; ++round) {
      const Problem asked = drawn();
      const auto distance = [&](const Entry& entry) {
        double sum = std::abs(std::log2(1.0 * entry.problem.threads / asked.threads));
        for (const char* name : {"m", "n", "k"}) {
          const double ratio = 1.0 * dimension(entry.problem, name) / dimension(asked, name);
          sum += ratio > 4 || ratio < 0.25 ? 1000 : std::abs(std::log2(ratio));
        }
        return sum;
      };
      const double least = distance(std::ranges::min(entries, {}, distance));
      const auto found = nearest_config(profile, machine, require_op("gemm"), asked);
      REQUIRE(found.has_value() == (least < 1000));
      if (found) CHECK(distance(entries.at((int_knob(*found, "kc") - 4112) / 16)) == doctest::Approx(least));
    }
  }

  TEST_CASE("packed weights are cold, whatever hot entry there is") {
    Entry hot = marked_entry(gemm_problem(8), 24);
    hot.problem.attributes["b"] = "packed";
    Entry cold = reaching(marked_entry(hot.problem, 40), 8, 30);
    cold.problem.shape["m"] = {30};
    cold.problem.cache = CacheState::cold;
    for (const std::vector<Entry>& entries : {std::vector{hot, cold}, std::vector{hot}}) {
      const Listening listening(dump(profile_json(entries)));
      const Choice choice =
          GemmPlan(listening.context, {.m = 8, .n = 256, .k = 256, .b = MatrixForm::packed}, {.threads = 1}).choice();
      CHECK(choice.problem.cache == CacheState::cold);
      CHECK(choice.source == (entries.size() == 2 ? Source::nearest : Source::built_in));
      CHECK((int_knob(choice.config, "kc") == 40) == (entries.size() == 2));
    }
  }

  TEST_CASE("an entry that omits attributes, or spells out a batch of one, serves and is replaced like any other") {
    Entry sparse = marked_entry(gemm_problem(8), 24);
    sparse.problem.attributes.clear();
    sparse.problem.shape["batch"] = {1};
    const Folder folder;
    const auto file = folder.write("profile.json", dump(profile_json({sparse})));
    CHECK(Context({.profile = file}).choose(gemm_problem(8)).source == Source::exact);
    store(file, {{{hardware_of(detect_cpu()), {marked_entry(gemm_problem(8), 40)}}}});
    CHECK(read_profile(file).sections.at(0).entries.size() == 1);
    CHECK(int_knob(Context({.profile = file}).choose(gemm_problem(8)).config, "kc") == 40);
  }

  TEST_CASE("models of a GPU that share a device id are similar, and keep their own entries") {
    const auto card = [](const char* name) {
      return hardware_of(GpuInfo{.name = name, .vendor_id = 1, .device_id = 2});
    };
    CHECK(match(card("Card 7900 XT"), card("CARD 7900 XT (Driver Name)")) == Match::exact);
    CHECK(match(card("Card 7900 XT"), card("Card 7900 XTX")) == Match::similar);
    const Folder folder;
    const Entry entry{.problem = {.op = "binary", .shape = {{"dims", {64}}}, .threads = 1}};
    for (const char* name : {"Card 7900 XT", "Card 7900 XTX"})
      store(folder.path() / "gpus.json", {{{card(name), {entry}}}});
    ProfileDocument merged;
    merged.add_file(folder.path() / "gpus.json");
    CHECK(merged.devices().size() == 2);
  }

  TEST_CASE("an illegal stored config gives way to the next entry or the default, with one warning") {
    for (const Config& edit :
         {Config{{"kc", 0}}, Config{{"mc", -6}}, Config{{"nc", INT64_MAX}}, Config{{"microkernel", "dot_1x8"}},
          Config{{"microkernel", 3}}, Config{{"threads", 0}}, Config{{"threads", "all"}}, Config{{"new", 1}}}) {
      INFO(to_string(edit));
      Entry entry = marked_entry(gemm_problem(8), 40);
      entry.config = edit;
      CHECK(int_knob(choice_among({entry, reaching(marked_entry(gemm_problem(4), 24), 4, 8)}, gemm_problem(8)).config,
                     "kc") == 24);
      const Listening listening(dump(profile_json({entry})));
      std::vector<float> ones(256 * 256, 1);
      std::vector<float> c(8 * 256);
      for (int call = 0; call < 2; ++call)
        GemmPlan(listening.context, {.m = 8, .n = 256, .k = 256}, {.threads = 1}).run(ones, ones, c);
      CHECK(c.back() == 256);
      CHECK(listening.warnings.size() == 1);
      CHECK_REJECTS(Listening(dump(profile_json({entry})), true).context.choose(gemm_problem(8)), "not usable");
    }
  }

  TEST_CASE("each field of the hardware decides between exact, similar and foreign") {
    for (const auto& [field, serves] : {std::pair("name", true),
                                        {"l3_bytes", true},
                                        {"physical_cores", true},
                                        {"logical_cpus", true},
                                        {"architecture", false},
                                        {"microarchitecture", false},
                                        {"isa", false},
                                        {"l1_bytes", false},
                                        {"l2_bytes", false}}) {
      const std::string name = field;
      INFO(name);
      Machine machine{detect_cpu()};
      machine.cpu.microarchitecture = "Vendor-1-2";
      Json profile = profile_json({marked_entry(gemm_problem(8), 40)}, hardware_of(machine.cpu));
      Json& value = profile["devices"][0]["hardware"][field];
      value = value.is_string() ? Json("other") : Json(value.get<int64_t>() + 1);
      int warnings = 0;
      const Context context(
          {.profile_text = dump(profile), .machine = machine, .on_warning = [&](const std::string&) { ++warnings; }});
      const Choice choice = context.choose(gemm_problem(8));
      CHECK(choice.source == (serves ? Source::exact : Source::built_in));
      CHECK((choice.reason.find("similar") != std::string::npos) == serves);
      CHECK(warnings == (serves ? 0 : 1));
    }
  }

  TEST_CASE("a new revision or driver makes only the entries that it touches stale, and they still serve") {
    Entry old = marked_entry(gemm_problem(8), 40);
    old.revision = 0;
    const std::vector entries{old, marked_entry(gemm_problem(512), 24)};
    CHECK(choice_among(entries, gemm_problem(8)).source == Source::exact);
    CHECK_HAS(choice_among(entries, gemm_problem(8)).reason, "stale: tuned for revision 0");
    CHECK(choice_among(entries, gemm_problem(8)).stale == Staleness::revision);
    CHECK(choice_among(entries, gemm_problem(512)).stale == Staleness::none);
    old.evidence.ratio = {};
    CHECK(choice_among({old}, gemm_problem(8)).config == choice_among({}, gemm_problem(8)).config);

    GpuInfo gpu{.name = "Card",
                .vendor_id = 1,
                .device_id = 2,
                .driver = "new",
                .max_workgroup_threads = 1024,
                .shared_memory_bytes = 49152};
    const Op& binary = require_op("binary");
    const Problem add = binary.canonical({.device = "gpu:0", .shape = {{"n", {4096}}}});
    const Profile profile{
        {{hardware_of(gpu), {{.problem = add, .revision = binary.spec().revision, .driver = "old"}}}}};
    CHECK_HAS(look_up(profile, {detect_cpu(), {gpu}}, binary, add).choice.reason, "stale: tuned with driver old");
    CHECK(look_up(profile, {detect_cpu(), {gpu}}, binary, add).choice.stale == Staleness::driver);
    gpu.device_id = 3;
    CHECK(look_up(profile, {detect_cpu(), {gpu}}, binary, add).choice.source == Source::built_in);
  }

  TEST_CASE("a call's own knobs go over the profile's") {
    const Listening listening(dump(profile_json({marked_entry(gemm_problem(8), 40)})));
    const Choice choice =
        GemmPlan(listening.context, {.m = 8, .n = 256, .k = 256}, {.config = {{"mc", 7}}, .threads = 1}).choice();
    CHECK(choice.source == Source::overridden);
    CHECK(int_knob(choice.config, "mc") == 7);
    CHECK(int_knob(choice.config, "kc") == 40);
  }

  TEST_CASE("a bad profile gives defaults and one warning, or an error in strict mode") {
    const Listening listening("{\"format\": 1, \"devices\": [");
    CHECK(listening.warnings.size() == 1);
    CHECK(listening.context.choose(gemm_problem(8)).source == Source::built_in);
    CHECK_REJECTS(Listening("[]", true), "not a tftune profile");
    CHECK_HAS(Context({.profile = "/nonexistent.json"}).choose(gemm_problem(8)).reason, "/nonexistent.json");
    CHECK_REJECTS(Context({.profile = "/nonexistent.json", .strict = true}), "No such file");
  }

  TEST_CASE("a profile is found by path, else by TFTUNE_PROFILE, else in the user's folder") {
    const Folder folder;
    const auto write = [&](const char* name, int64_t kc) {
      return folder.write(name, dump(profile_json({marked_entry(gemm_problem(8), kc)})));
    };
    const auto found = [](const ContextOptions& options) {
      return int_knob(Context(options).choose(gemm_problem(8)).config, "kc");
    };
    write("tftune/profile.json", 24);
    setenv("XDG_CONFIG_HOME", folder.path().c_str(), 1);
    CHECK(found({}) == 24);
    setenv("TFTUNE_PROFILE", write("named.json", 40).c_str(), 1);
    CHECK(found({}) == 40);
    CHECK(usual_profile_path() == folder.path() / "named.json");
    CHECK(found({.profile = write("given.json", 56)}) == 56);
    CHECK(Context({.use_profile = false}).choose(gemm_problem(8)).source == Source::built_in);
    unsetenv("TFTUNE_PROFILE");
    setenv("XDG_CONFIG_HOME", "/nonexistent", 1);
  }

  TEST_CASE("the default context is one, with the default options") {
    CHECK(&default_context() == &default_context());
    CHECK(default_context().threads() == Context().threads());
  }

  TEST_CASE("the library answers where threads pay from the profile's entries") {
    const auto entry = [](const char* op, int64_t m, int64_t n, int64_t threads) {
      Problem problem{.shape = {{"m", {m}}, {"n", {n}}, {"k", {1024}}}, .threads = 2, .cache = CacheState::cold};
      if (std::string_view(op) == "gemm") problem.attributes["b"] = "packed";
      if (std::string_view(op) == "matmul") problem.attributes["weights"] = "q1_0";
      return Entry{.problem = require_op(op).canonical(problem), .config = {{"threads", threads}}, .revision = 1};
    };
    const Listening listening(
        dump(profile_json({entry("gemm", 1, 4, 2), entry("gemm", 1, 8192, 1), entry("matmul", 64, 8, 2)})));
    devices_of(listening.context).threads = 2;
    CHECK(should_parallelize_gemv(listening.context, 4, 1024));
    CHECK_FALSE(should_parallelize_gemv(listening.context, 8192, 1024));
    CHECK(should_parallelize_gemm(listening.context, 64, 8, 1024, "q1_0"));
    CHECK_FALSE(should_parallelize_gemv(listening.context, 8, 1024, "q1_0"));
    CHECK(should_parallelize_gemm(listening.context, 64, 8, 1024, "Q1_0"));
    CHECK_REJECTS(should_parallelize_gemv(listening.context, 8, 1024, "q1"), "q1_0");
  }
}

}  // namespace tftune::test

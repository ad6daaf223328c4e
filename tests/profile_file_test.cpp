// Reading and writing profile files.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <clocale>
#include <csignal>

#include "problem/op.hpp"
#include "profile/store.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"

namespace tftune::test {
namespace {

namespace fs = std::filesystem;

const Hardware some_cpu{.kind = "cpu", .name = "Some CPU", .microarchitecture = "Vendor-1-2", .isa = "portable"};

void store_entry(const fs::path& file, int64_t m, int64_t kc = 40) {
  store(file, {{{some_cpu, {marked_entry(gemm_problem(m), kc)}}}});
}

/// The child's exit code is 1 if `body` throws.
pid_t in_child(const std::function<void()>& body) {
  const pid_t pid = fork();
  if (pid != 0) return pid;
  try {
    body();
  } catch (const Error& error) {
    _exit(error.kind() == ErrorKind::system ? 4 : 1);
  }
  _exit(0);
}

int exit_code_of(pid_t pid) {
  int status = 0;
  waitpid(pid, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace

TEST_SUITE("profile_file") {
  TEST_CASE("the committed format 1 file opens whole") {
    const Profile profile = read_profile(TFTUNE_FIXTURES "/format-1.json");
    REQUIRE(profile.sections.size() == 2);
    Json document = read_json(TFTUNE_FIXTURES "/format-1.json", mebi);
    // A problem is read in its canonical form: with the attributes that it omits, and with contiguous axes joined.
    Json& sparse = document["devices"][1]["entries"][0]["problem"];
    sparse["attributes"].update({{"a", "contiguous"}, {"b", "contiguous"}});
    sparse["shape"]["dims"] = 8192 * 8192;
    for (size_t index = 0; index < 2; ++index) {
      const Section& section = profile.sections[index];
      CHECK(profile_json(section.entries, section.hardware)["devices"][0] == document["devices"][index]);
    }
  }

  TEST_CASE("the file is the same whatever the order of storing, and an entry replaces its own predecessor") {
    const Folder folder;
    for (const int64_t m : {8, 64, 512}) store_entry(folder.path() / "up.json", m);
    store_entry(folder.path() / "down.json", 64, 24);
    for (const int64_t m : {512, 64, 8}) store_entry(folder.path() / "down.json", m);
    CHECK(file_text(folder.path() / "up.json") == file_text(folder.path() / "down.json"));
    CHECK(dimension(read_profile(folder.path() / "up.json").sections[0].entries[2].problem, "m") == 512);
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
  }

  TEST_CASE("fields, ops and devices of a later release survive a rewrite") {
    Json document = profile_json({marked_entry(gemm_problem(8), 24)}, some_cpu);
    const Json new_entry{{"problem", {{"op", "warp"}, {"shape", "round"}}}, {"config", {{"factor", 9.5}}}};
    const Json new_device{{"hardware", {{"kind", "npu"}}}, {"programs", {1, 2}}};
    document["comment"] = "kept";
    document["devices"][0]["owner"] = "kept";
    document["devices"][0]["entries"][0]["note"] = "kept";
    document["devices"][0]["entries"].push_back(new_entry);
    document["devices"].push_back(new_device);
    const Folder folder;
    const fs::path file = folder.write("profile.json", dump(document));
    store_entry(file, 8, 40);
    document["devices"][0]["entries"][0]["config"]["kc"] = 40;
    CHECK(read_json(file, mebi) == document);
  }

  TEST_CASE("a byte order mark, CRLF and blank lines change nothing") {
    std::string text = "\xEF\xBB\xBF\r\n";
    for (const char letter : dump(profile_json({marked_entry(gemm_problem(8), 40)}, some_cpu), 2)) {
      text += letter == '\n' ? "\r\n\r\n" : std::string(1, letter);
    }
    CHECK(int_knob(parse_profile(text).sections.at(0).entries.at(0).config, "kc") == 40);
  }

  TEST_CASE("an entry with names in capitals and numbers with a point is the same entry") {
    Json document = profile_json({marked_entry(gemm_problem(8), 24)}, some_cpu);
    document["devices"][0]["entries"][0]["problem"].merge_patch(
        {{"op", "GEMM"}, {"cache", "Hot "}, {"attributes", {{"a", " PLAIN"}}}, {"shape", {{"m", 8.0}}}});
    document["devices"][0]["hardware"]["kind"] = "CPU";
    const Folder folder;
    const fs::path file = folder.write("typed.json", dump(document));
    CHECK((read_profile(file).sections.at(0).entries.at(0).problem == gemm_problem(8)));
    store_entry(file, 8);
    CHECK(read_profile(file).sections.at(0).entries.size() == 1);
  }

  TEST_CASE("no truncation of a profile loads, and none is overwritten") {
    const std::string whole = dump(profile_json({marked_entry(gemm_problem(8), 40)}, some_cpu));
    const Folder folder;
    for (size_t length = 1; length < whole.size(); ++length) {
      const fs::path file = folder.write("cut.json", whole.substr(0, length));
      CHECK_REJECTS(store_entry(file, 1), "is left as it is");
      CHECK(fs::file_size(file) == length);
    }
  }

  TEST_CASE("a fault is named with its place") {
    const Json good = profile_json({marked_entry(gemm_problem(8), 40)}, some_cpu);
    const auto edited = [&](const char* pointer, const Json& value) {
      Json document = good;
      document[Json::json_pointer(pointer)] = value;
      return parse_profile(dump(document));
    };
    CHECK_REJECTS(edited("/format", stored_format + 1), "upgrade tftune");
    CHECK_REJECTS(edited("/format", "1"), "'format' must be a whole number");
    CHECK_REJECTS(edited("/devices", good["devices"][0]), "'devices' must be a list");
    CHECK_REJECTS(edited("/devices/0", 7), "list of objects");
    CHECK_REJECTS(edited("/devices/0/entries/0/problem/shape/m", 0),
                  "device 1: entry 1: 'm' must be a whole number of at least 1");
    CHECK_REJECTS(edited("/devices/0/entries/0/config/kc", UINT64_MAX), "'kc' must be a whole number");
    CHECK_REJECTS(edited("/devices/0/entries/0/evidence", nullptr), "'evidence' must be an object");
    CHECK_REJECTS(parse_profile(R"({"format": 1, "format": 1})"), "appears twice");
    CHECK_REJECTS(parse_profile(std::string(10 * mebi, '[')), "nested deeper than the limit of 64");
    const Folder folder;
    fs::resize_file(folder.write("huge.json", ""), max_profile_bytes + 1);
    CHECK_REJECTS(read_profile(folder.path() / "huge.json"), "larger than the limit of 256 MiB");
  }

  TEST_CASE("eight writers, one of them killed, lose no entry") {
    const Folder folder;
    const fs::path file = folder.path() / "shared.json";
    const pid_t victim = in_child([&] {
      for (;;) store_entry(file, 1000);
    });
    std::vector<pid_t> writers(7);
    for (int writer = 0; writer < 7; ++writer) {
      writers[writer] = in_child([&] {
        for (int turn = 1; turn <= 4; ++turn) store_entry(file, 10 * writer + turn);
      });
    }
    while (!fs::exists(file)) usleep(1000);
    kill(victim, SIGKILL);
    exit_code_of(victim);
    for (const pid_t writer : writers) CHECK(exit_code_of(writer) == 0);
    store_entry(file, 1000);
    CHECK(read_profile(file).sections.at(0).entries.size() == 7 * 4 + 1);
  }

  TEST_CASE("a disk that takes no more leaves the profile whole") {
    const Folder folder;
    const fs::path file = folder.path() / "profile.json";
    store_entry(file, 8);
    const std::string before = file_text(file);
    const pid_t writer = in_child([&] {
      const rlimit limit{before.size(), before.size()};
      std::signal(SIGXFSZ, SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &limit);
      store_entry(file, 64);
    });
    CHECK(exit_code_of(writer) == 4);
    CHECK(file_text(file) == before);
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  }

  TEST_CASE("a rewrite keeps a symbolic link and the file's mode") {
    const Folder folder;
    const fs::path real = folder.write("real.json", "");
    fs::permissions(real, fs::perms::owner_read | fs::perms::owner_write);
    fs::create_symlink("real.json", folder.path() / "link.json");
    store_entry(folder.path() / "link.json", 8);
    CHECK(fs::is_symlink(folder.path() / "link.json"));
    CHECK(fs::status(real).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    CHECK(read_profile(real).sections.size() == 1);
    CHECK_REJECTS(read_to_update(folder.path()), "not a regular file");
    CHECK_REJECTS(read_to_update(folder.path() / "no/profile.json"), "No such file");
  }

  TEST_CASE("a host with a decimal comma reads and writes the same profile") {
    const Folder folder;
    store_entry(folder.path() / "point.json", 4096);
    REQUIRE(std::system(fmt::format("localedef -i de_DE -f ISO-8859-1 '{}/de_DE'", folder.path().string()).c_str()) ==
            0);
    setenv("LOCPATH", folder.path().c_str(), 1);
    const pid_t host = in_child([&] {
      std::locale::global(std::locale("de_DE"));
      if (*std::localeconv()->decimal_point != ',') _exit(2);
      store(folder.path() / "comma.json", read_profile(folder.path() / "point.json"));
    });
    unsetenv("LOCPATH");
    REQUIRE(exit_code_of(host) == 0);
    CHECK(file_text(folder.path() / "comma.json") == file_text(folder.path() / "point.json"));
  }
}

}  // namespace tftune::test

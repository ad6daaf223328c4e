
#include <sched.h>

#include <set>

#include "base/json.hpp"
#include "machine/affinity.hpp"
#include "machine/cpu.hpp"
#include "machine/limits.hpp"
#include "support/common.hpp"
#include "support/data.hpp"
#include "support/problems.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::test {
namespace {

/// Every CPU op's default for its standard and test problems, with each kernel ISA.
void check_defaults_are_legal(CpuInfo cpu) {
  for (const Isa isa : {Isa::portable, Isa::neon, Isa::avx2, Isa::avx512}) {
    cpu.isa = required_extensions(isa);
    const Machine machine{cpu};
    for (const Tunable* tunable : all_tunables()) {
      const Op& op = tunable->op();
      if (!op.runs_on("cpu")) continue;
      std::vector<Problem> problems = tunable->standard_problems(machine, {.threads = cpu.usable_threads});
      std::ranges::copy(small_problems(tunable->op().spec().name, "cpu"), std::back_inserter(problems));
      for (Problem problem : problems) {
        problem.threads = cpu.usable_threads;
        problem = op.canonical(problem);
        INFO(to_string(problem));
        const Config defaults = op.default_config(machine, problem);
        CHECK(op.why_illegal(machine, problem, defaults, defaults).value_or("") == "");
      }
    }
  }
}

std::string xml_object(const std::string& type, unsigned cpus, const std::string& attributes,
                       const std::string& children) {
  return fmt::format(
      R"(<object type="{0}" cpuset="{1:#x}" complete_cpuset="{1:#x}" nodeset="0x1" complete_nodeset="0x1" {2}>{3}</object>)",
      type, cpus, attributes, children);
}

std::string xml_cache(int level, int64_t bytes, unsigned cpus, const std::string& children) {
  return xml_object(fmt::format("L{}Cache", level), cpus,
                    fmt::format(R"(cache_size="{}" depth="{}" cache_linesize="64" cache_type="0")", bytes, level),
                    children);
}

std::string xml_core(std::initializer_list<int> cpus) {
  unsigned mask = 0;
  std::string threads;
  for (const int cpu : cpus) {
    mask |= 1U << cpu;
    threads += xml_object("PU", 1U << cpu, fmt::format(R"(os_index="{}")", cpu), "");
  }
  return xml_object("Core", mask, "", threads);
}

std::string xml_machine(unsigned cpus, const std::string& children, const std::string& kinds = "") {
  const std::string allowed = fmt::format(R"(os_index="0" allowed_cpuset="{:#x}" allowed_nodeset="0x1")", cpus);
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n" +
         xml_object("Machine", cpus, allowed, xml_object("NUMANode", cpus, R"(os_index="0")", "") + children) + kinds +
         "\n</topology>\n";
}

CpuInfo topology_of(const std::string& xml) { return read_topology(Folder().write("machine.xml", xml)); }

}  // namespace

TEST_SUITE("machine") {
  TEST_CASE("needs outside data: real machines' topologies give hwloc's figures and legal defaults" *
            needs(!test_data().empty())) {
    const Json all = read_json(test_data() / "topologies/expected.json", mebi);
    REQUIRE(all.size() >= 12);
    for (const auto& item : all.items()) {
      INFO(item.key());
      const Json& expected = item.value();
      const CpuInfo cpu = read_topology(test_data() / "topologies" / item.key());
      CHECK(cpu.packages == std::max(1, expected["packages_with_cpus"].get<int>()));
      CHECK(cpu.numa_nodes == expected["numa_nodes_with_cpus"]);
      CHECK(cpu.physical_cores == expected["physical_cores"]);
      CHECK(cpu.logical_cpus == expected["logical_cpus"]);
      if (expected["cpu_kinds"] > 1)
        CHECK(cpu.core_kinds.front().logical_cpus == expected["logical_cpus_per_kind"].back());
      for (const auto& level : expected["data_caches"].items()) {
        std::set<int64_t> sizes;
        int count = 0;
        for (const CacheInfo& cache : cpu.caches) {
          if (level.key() != fmt::format("L{}", cache.level)) continue;
          sizes.insert(cache.size_bytes);
          count += cache.count;
          CHECK(level.value()["line_sizes_bytes"][0] == (cache.assumed ? 0 : cache.line_bytes));
        }
        CHECK(count == level.value()["count_with_cpus"]);
        CHECK(sizes == level.value()["sizes_bytes"].get<std::set<int64_t>>());
      }
      check_defaults_are_legal(cpu);
    }
  }

  TEST_CASE("a machine without caches gets assumed ones, which say so") {
    const CpuInfo cpu = topology_of(xml_machine(0x3, xml_core({0}) + xml_core({1})));
    REQUIRE(cpu.caches.size() == 2);
    CHECK(cpu.caches[0].assumed);
    CHECK(cache_bytes(cpu, 2) > cache_bytes(cpu, 1));
    CHECK_HAS(describe(cpu), "assumed");
    check_defaults_are_legal(cpu);
  }

  TEST_CASE("an L4 counts towards what cold data must pass, and a size of zero is replaced") {
    const CpuInfo cpu = topology_of(
        xml_machine(0x1, xml_cache(4, 128 * mebi, 0x1, xml_cache(3, 0, 0x1, xml_cache(2, mebi, 0x1, xml_core({0}))))));
    CHECK(cache_bytes(cpu, 4) == 128 * mebi);
    CHECK(cache_bytes(cpu, 3) > 0);
    CHECK(rotation_copies(cpu, {.cache = CacheState::cold}, mebi) > 2 * 128);
    check_defaults_are_legal(cpu);
  }

  TEST_CASE("on a hybrid CPU the fast cores and all cores are both candidates") {
    const std::string fast = xml_core({0, 1}) + xml_core({2, 3}) + xml_core({4, 5});
    const std::string slow = xml_core({6}) + xml_core({7}) + xml_core({8}) + xml_core({9});
    const CpuInfo cpu = topology_of(xml_machine(
        0x3FF, fast + slow,
        R"(<cpukind cpuset="0x3f" forced_efficiency="1"></cpukind><cpukind cpuset="0x3c0" forced_efficiency="0"></cpukind>)"));
    CHECK(thread_candidates(cpu, 10) == std::vector{1, 2, 3, 4, 6, 7, 8, 10});
    CHECK(thread_candidates(cpu, 2) == std::vector{1, 2});
  }

  TEST_CASE("a topology file may have a byte order mark and CRLF; anything else is refused") {
    std::string xml = "\xEF\xBB\xBF" + xml_machine(0x3, xml_core({0, 1}));
    for (size_t at = 0; (at = xml.find('\n', at)) != std::string::npos; at += 2) xml.insert(at, "\r");
    CHECK(topology_of(xml).logical_cpus == 2);
    CHECK_REJECTS(topology_of(xml.substr(0, xml.size() / 2)), "not a whole hwloc topology");
    CHECK_REJECTS(topology_of(""), "not a whole hwloc topology");
    CHECK_REJECTS(read_topology("/nonexistent.xml"), "No such file");
  }

  TEST_CASE("cgroup v2: the tightest limit among the group and its parents counts") {
    const Folder root;
    root.write("proc/self/cgroup", "0::/pod/app\n");
    root.write("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
    root.write("proc/meminfo", "MemTotal: 9000000 kB\nMemAvailable:    8000000 kB\n");
    root.write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/pod/app/memory.max", "max\n");
    CHECK_FALSE(read_cgroup_limits(root.path()).cpus);
    CHECK(available_memory_bytes(root.path()) == 8000000 * kibi);

    root.write("sys/fs/cgroup/pod/cpu.max", "75000 50000\n");
    root.write("sys/fs/cgroup/pod/memory.max", "1000\n");
    root.write("sys/fs/cgroup/pod/memory.current", "600\n");
    root.write("sys/fs/cgroup/pod/memory.stat", "anon 500\ninactive_file 70\nactive_file 30\n");
    const CgroupLimits limits = read_cgroup_limits(root.path());
    CHECK(limits.cpus == 1.5);
    CHECK(limits.period_seconds == doctest::Approx(0.05));
    CHECK(allowed_threads(limits) == 1);
    CHECK(available_memory_bytes(root.path()) == 500);
    root.write("sys/fs/cgroup/pod/memory.high", "800\n");
    CHECK(available_memory_bytes(root.path()) == 300);
  }

  TEST_CASE("OMP_NUM_THREADS is the thread budget unless the caller asks for another") {
    const int most = Devices().most_threads;
    setenv("OMP_NUM_THREADS", "1,4", 1);
    const Context usual({.use_profile = false});
    const Context asked({.use_profile = false, .threads = most});
    unsetenv("OMP_NUM_THREADS");
    CHECK(usual.threads() == 1);
    CHECK(asked.threads() == most);
    CHECK(usual.choose({.op = "adam", .shape = {{"n", {64}}}, .threads = most}).problem.threads == most);
  }

  TEST_CASE("a bound thread gets its CPUs back, even if hwloc is told of another machine") {
    const auto cpus_by_linux = [] {
      cpu_set_t mask[8]{};
      sched_getaffinity(0, sizeof mask, mask);
      std::set<int> cpus;
      for (int cpu = 0; cpu < 8 * CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET_S(cpu, sizeof mask, mask)) cpus.insert(cpu);
      }
      return cpus;
    };
    const std::set<int> all = cpus_by_linux();
    const int last = *all.rbegin();
    setenv("HWLOC_SYNTHETIC", "pu:1", 1);
    CHECK(std::ranges::includes(allowed_cpus(), all));
    {
      const BoundThread bound([&](int cpu) { return cpu >= last; });
      CHECK(cpus_by_linux() == std::set{last});
      CHECK(sched_getcpu() == last);
    }
    unsetenv("HWLOC_SYNTHETIC");
    CHECK(cpus_by_linux() == all);
    const BoundThread nowhere([](int /*cpu*/) { return false; });
    CHECK(cpus_by_linux() == all);
  }

  TEST_CASE("cgroup v1 in a container, whose own group is mounted as the root") {
    const Folder root;
    root.write("proc/self/cgroup", "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n0::/\n");
    root.write("proc/self/mountinfo",
               "1 0 0:1 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
               "2 0 0:2 /docker/a /sys/fs/cgroup/cpu,cpuacct ro master:1 - cgroup cgroup rw,cpu,cpuacct\n"
               "3 0 0:3 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK_FALSE(read_cgroup_limits(root.path()).cpus);
    CHECK_FALSE(read_cgroup_limits(root.path()).memory_bytes);

    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
    CHECK(read_cgroup_limits(root.path()).cpus == 0.2);
    CHECK(read_cgroup_limits(root.path()).memory_bytes == 4096);
    CHECK(allowed_threads(read_cgroup_limits(root.path())) == 1);
  }

  TEST_CASE("a hand-built machine is completed, and held to this process's ISA and threads") {
    const CpuInfo host = detect_cpu();
    const Context context({.use_profile = false,
                           .machine = Machine{{.model = "Imagined",
                                               .isa = {"avx2", "fma", "f16c", "bmi2", "asimd", "quantum"},
                                               .physical_cores = 4096,
                                               .usable_threads = 4096,
                                               .caches = {{.level = 1, .size_bytes = 1}}}}});
    CHECK(context.threads() == host.usable_threads);
    CHECK_FALSE(has_extension(context.cpu(), "quantum"));
    CHECK_HAS(context.summary(), "Imagined");
    CHECK_HAS(context.summary(), "GEMV: threads pay from");
    check_defaults_are_legal(context.cpu());
  }

  TEST_CASE("a cold trial rotates through more than the last-level cache, and a hot one does not") {
    CpuInfo cpu{.caches = {{.level = 3, .size_bytes = 200 * mebi, .count = 2}}};
    complete(cpu);
    for (const char* op : {"gemm", "matmul", "adam"}) {
      const Tunable& tunable = require_tunable(op);
      Problem problem = tunable.standard_problems({cpu}, {.threads = 1}).front();
      problem.cache = CacheState::hot;
      CHECK(tunable.footprint_bytes({cpu}, tunable.op().canonical(problem)) < 20 * mebi);
      problem.cache = CacheState::cold;
      CHECK(tunable.footprint_bytes({cpu}, tunable.op().canonical(problem)) > 2 * 400 * mebi);
    }
  }
}

}  // namespace tftune::test

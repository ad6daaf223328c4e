// A program written against tftune 0.1.0. It uses all of the C++ runtime but vulkan.hpp, and must build and pass
// unchanged with every later release. It exits with 77 if everything passed but there was no Vulkan device.
//
// Each struct is filled both by name and by position, so that a field that moves is noticed.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tftune/adam.hpp"
#include "tftune/binary.hpp"
#include "tftune/context.hpp"
#include "tftune/error.hpp"
#include "tftune/gemm.hpp"
#include "tftune/gemm_q1.hpp"
#include "tftune/gpu.hpp"
#include "tftune/indexing.hpp"
#include "tftune/layout.hpp"
#include "tftune/machine.hpp"
#include "tftune/permute.hpp"
#include "tftune/problem.hpp"
#include "tftune/tensor.hpp"
#include "tftune/user_kernel.hpp"

#define CHECK(...) require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define CHECK_THROWS(kind, ...) \
  require(throws(tftune::ErrorKind::kind, [&] { static_cast<void>(__VA_ARGS__); }), #__VA_ARGS__ " throws", __LINE__)

#ifdef __SANITIZE_ADDRESS__
// Mesa's software device loses some of its own memory.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp.so\n";
}
#endif

namespace {

namespace fs = std::filesystem;
namespace tf = tftune;
using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;
using Longs = std::vector<int64_t>;

void require(bool holds, const char* what, int line) {
  if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + what);
}

template <class Call>
bool throws(tf::ErrorKind kind, const Call& call) {
  try {
    call();
  } catch (const tf::Error& error) {
    return error.kind() == kind && *error.what() != '\0';
  }
  return false;
}

/// A temporary folder, which also stands in for the user's own settings and caches.
struct Scratch {
  Scratch() {
    std::string name = fs::temp_directory_path() / "tftune-released-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    folder = name;
    for (const char* variable : {"XDG_CONFIG_HOME", "XDG_CACHE_HOME"}) setenv(variable, name.c_str(), 1);
    for (const char* variable : {"TFTUNE_PROFILE", "TFTUNE_RECORD"}) unsetenv(variable);
    setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  fs::path write(const fs::path& name, const std::string& text) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text;
    return folder / name;
  }
  fs::path folder;
};

/// Small whole numbers, whose sums and products are exact in any order.
Floats pattern(int64_t count, int seed) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i * 7 + seed * 3 + i / 5) % 11 - 5);
  return values;
}

template <class Value>
std::vector<Value> counting(size_t count) {
  std::vector<Value> values(count);
  std::iota(values.begin(), values.end(), Value{0});
  return values;
}

bool near(const Floats& got, const Floats& expected, double tolerance = 1e-5) {
  return std::ranges::equal(got, expected, [&](double one, double other) {
    return std::abs(one - other) <= tolerance * (1 + std::abs(other));
  });
}

tf::PlanOptions one_thread() { return {.config = {{"threads", 1}}}; }

bool is_overridden(const tf::Choice& choice, const std::string& op) {
  return choice.problem.op == op && choice.source == tf::Source::overridden &&
         std::get<int64_t>(choice.config.at("threads")) == 1;
}

void errors() {
  static_assert(std::is_base_of_v<std::runtime_error, tf::Error>);
  const std::set kinds{tf::ErrorKind::invalid_input, tf::ErrorKind::out_of_memory, tf::ErrorKind::unavailable,
                       tf::ErrorKind::device_lost, tf::ErrorKind::system};
  CHECK(kinds.size() == 5);
  for (const tf::ErrorKind kind : kinds) {
    const tf::Error error(kind, "message");
    static_assert(noexcept(error.kind()));
    CHECK(error.kind() == kind && std::string(error.what()) == "message");
  }
}

void tensors() {
  const std::tuple<tf::DType, std::string, int> types[] = {{tf::DType::f32, "f32", 4}, {tf::DType::f64, "f64", 8},
                                                           {tf::DType::i32, "i32", 4}, {tf::DType::i64, "i64", 8},
                                                           {tf::DType::u32, "u32", 4}, {tf::DType::u64, "u64", 8}};
  for (const auto& [dtype, name, size] : types) {
    CHECK(tf::to_string(dtype) == name && tf::parse_dtype(name) == dtype && tf::size_of(dtype) == size);
  }
  CHECK_THROWS(invalid_input, tf::parse_dtype("no such type"));
  static_assert(tf::max_tensor_rank >= 8);

  for (const tf::TensorLayout& layout : {tf::TensorLayout{{2, 3}, {1, 2}}, {.shape = {2, 3}, .strides = {1, 2}}}) {
    CHECK(layout.shape == Longs{2, 3} && layout.strides == Longs{1, 2});
  }

  static_assert(tf::PlainArray<Floats> && tf::PlainArray<std::span<const int>> && tf::PlainArray<double[2]>);
  static_assert(!tf::PlainArray<std::set<int>> && !tf::PlainArray<std::vector<std::string>>);
  double values[3] = {};
  const tf::HostInput input = values;
  const tf::HostOutput output = std::span(values).first(2);
  const std::span<const std::byte> read = input.bytes;
  const std::span<std::byte> written = output.bytes;
  CHECK(read.size() == 24 && written.size() == 16 && read.data() == written.data());
}

void problems() {
  const tf::Shape shape{{"m", {8}}, {"n", {4}}, {"k", {2}}};
  const tf::Problem named{.op = "gemm",
                          .device = "gpu:1",
                          .dtype = "f64",
                          .shape = shape,
                          .attributes = {{"b", "packed"}},
                          .threads = 3,
                          .cache = tf::CacheState::cold};
  const tf::Problem placed{"gemm", "gpu:1", "f64", shape, {{"b", "packed"}}, 3, tf::CacheState::cold};
  tf::Problem larger = named;
  larger.threads = 4;
  CHECK(named == placed && named != larger && named < larger && std::is_gt(larger <=> named));
  const tf::Problem blank;
  CHECK(blank.device == "cpu" && blank.dtype == "f32" && blank.threads == 0 && blank.cache == tf::CacheState::hot);

  static_assert(std::is_same_v<tf::Shape, std::map<std::string, Longs>>);
  static_assert(std::is_same_v<tf::Config, std::map<std::string, std::variant<int64_t, std::string>>>);
  const tf::Config config{{"tile", 16}, {"order", "rows"}};
  for (const tf::Choice& choice :
       {tf::Choice{named, config, tf::Source::nearest, "why"},
        {.problem = named, .config = config, .source = tf::Source::nearest, .reason = "why"}}) {
    CHECK(choice.problem == named && choice.config == config && choice.source == tf::Source::nearest);
    CHECK(choice.reason == "why" && tf::to_string(choice).find("gemm") != std::string::npos);
  }
  CHECK(tf::to_string(named).find("gemm") != std::string::npos);
  CHECK(tf::to_string(config).find("tile=16") != std::string::npos);
  CHECK(tf::to_string(tf::Source::exact) == "exact" && tf::to_string(tf::Source::nearest) == "nearest");
  CHECK(tf::to_string(tf::Source::built_in) == "default" && tf::to_string(tf::Source::overridden) == "override");
}

void machine_structs() {
  for (const tf::CacheInfo& cache :
       {tf::CacheInfo{2, 1024, 128, 3, 4, true},
        {.level = 2, .size_bytes = 1024, .line_bytes = 128, .count = 3, .shared_by_cpus = 4, .assumed = true}}) {
    CHECK(cache.level == 2 && cache.size_bytes == 1024 && cache.line_bytes == 128 && cache.count == 3);
    CHECK(cache.shared_by_cpus == 4 && cache.assumed);
  }
  for (const tf::CoreKind& kind : {tf::CoreKind{4, 8}, {.physical_cores = 4, .logical_cpus = 8}}) {
    CHECK(kind.physical_cores == 4 && kind.logical_cpus == 8);
  }

  const tf::CpuInfo cpu{"arch", "model", "micro", {"fma"}, 2, 3, 4, 8, 6, 6.5, 1000, {{4, 8}}, {{1, 512}}};
  CHECK(cpu.architecture == "arch" && cpu.model == "model" && cpu.microarchitecture == "micro");
  CHECK(cpu.isa.at(0) == "fma" && cpu.packages == 2 && cpu.numa_nodes == 3 && cpu.physical_cores == 4);
  CHECK(cpu.logical_cpus == 8 && cpu.usable_threads == 6 && cpu.quota_cpus == 6.5 && cpu.memory_bytes == 1000);
  CHECK(cpu.core_kinds.at(0).logical_cpus == 8 && cpu.caches.at(0).size_bytes == 512);

  const tf::GpuInfo placed{1, "name", "discrete", true, 2, 3,  "driver", "1.2", "why", 4,
                           5, 6,      7,          8,    9, 10, true,     false, true};
  const tf::GpuInfo named{.index = 1,
                          .name = "name",
                          .type = "discrete",
                          .software = true,
                          .vendor_id = 2,
                          .device_id = 3,
                          .driver = "driver",
                          .api_version = "1.2",
                          .unusable = "why",
                          .memory_bytes = 4,
                          .max_allocation_bytes = 5,
                          .subgroup_size = 6,
                          .max_workgroup_threads = 7,
                          .max_workgroups = 8,
                          .shared_memory_bytes = 9,
                          .compute_units = 10,
                          .float64 = true,
                          .int64 = false,
                          .matrix_units = true};
  for (const tf::Machine& machine : {tf::Machine{cpu, {placed}}, {.cpu = cpu, .gpus = {named}}}) {
    const tf::GpuInfo& gpu = machine.gpus.at(0);
    CHECK(machine.cpu.model == "model" && gpu.index == 1 && gpu.name == "name" && gpu.type == "discrete");
    CHECK(gpu.software && gpu.vendor_id == 2 && gpu.device_id == 3 && gpu.driver == "driver");
    CHECK(gpu.api_version == "1.2" && gpu.unusable == "why" && gpu.memory_bytes == 4 && gpu.max_allocation_bytes == 5);
    CHECK(gpu.subgroup_size == 6 && gpu.max_workgroup_threads == 7 && gpu.max_workgroups == 8);
    CHECK(gpu.shared_memory_bytes == 9 && gpu.compute_units == 10 && gpu.float64 && !gpu.int64 && gpu.matrix_units);
  }
}

void detection(const Scratch& scratch) {
  const tf::CpuInfo cpu = tf::detect_cpu();
  CHECK(!cpu.architecture.empty() && cpu.physical_cores >= 1 && cpu.logical_cpus >= cpu.physical_cores);
  CHECK(cpu.usable_threads >= 1 && cpu.usable_threads <= cpu.logical_cpus && cpu.caches.at(0).level == 1);

  const tf::CpuInfo read = tf::read_topology(scratch.write("topology.xml", R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x3" nodeset="0x1"
 complete_nodeset="0x1" allowed_nodeset="0x1">
<info name="CPUModel" value="Imagined"/>
<object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"
 local_memory="1073741824"/>
<object type="L1Cache" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" cache_size="49152"
 depth="1" cache_linesize="64" cache_type="1">
<object type="Core" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
</object>
</object>
</object>
</topology>
)"));
  CHECK(read.model == "Imagined" && read.physical_cores == 1 && read.logical_cpus == 2);
  CHECK(read.caches.at(0).size_bytes == 49152 && read.caches.at(0).shared_by_cpus == 2 && !read.caches.at(0).assumed);
  CHECK_THROWS(invalid_input, tf::read_topology(scratch.write("bad.xml", "no topology")));
}

/// It names no instruction set, so the profile below fits it on any real machine.
tf::Machine imagined_machine() {
  return {.cpu = {.architecture = "imagined",
                  .model = "Imagined",
                  .microarchitecture = "Imagined-1",
                  .isa = {},
                  .packages = 1,
                  .numa_nodes = 1,
                  .physical_cores = 1,
                  .logical_cpus = 1,
                  .usable_threads = 1,
                  .quota_cpus = 0,
                  .memory_bytes = int64_t{1} << 30,
                  .core_kinds = {{1, 1}},
                  .caches = {{1, 32768}, {2, 1048576}, {3, 8388608}}}};
}

constexpr const char* imagined_profile = R"({"format": 1, "devices": [{
  "hardware": {"kind": "cpu", "name": "Imagined", "architecture": "imagined", "microarchitecture": "Imagined-1",
               "isa": "portable", "l1_bytes": 32768, "l2_bytes": 1048576, "l3_bytes": 8388608,
               "physical_cores": 1, "logical_cpus": 1},
  "entries": [
    {"problem": {"op": "adam", "dtype": "f32", "shape": {"n": 4096}, "attributes": {"state": "caller"},
                 "threads": 1, "cache": "hot"},
     "config": {"block": 528, "prefetch": 8, "threads": 1, "unroll": 4}, "revision": 1,
     "evidence": {"tuned_ns": 8, "default_ns": 10, "ratio": 0.8, "ratio_low": 0.7, "ratio_high": 0.9}},
    {"problem": {"op": "layout", "dtype": "f32", "shape": {"dims": [2, 16, 8, 8]}, "attributes": {"op": "batch_norm"},
                 "threads": 1, "cache": "hot"},
     "config": {"layout": "NHWC"}, "revision": 1,
     "evidence": {"tuned_ns": 5, "default_ns": 10, "ratio": 0.5, "ratio_low": 0.4, "ratio_high": 0.6,
                  "kernels": "oneDNN 2.6.3", "speeds": {"NCHW": 1, "NHWC": 2}}},
    {"problem": {"op": "user:blur", "dtype": "any", "shape": {"n": 1024}, "attributes": {},
                 "threads": 1, "cache": "hot"},
     "config": {"tile": 32, "order": "columns"}, "revision": 2,
     "evidence": {"tuned_ns": 8, "default_ns": 10, "ratio": 0.8, "ratio_low": 0.7, "ratio_high": 0.9}}]}]})";

tf::Context profiled_context() {
  return tf::Context({.profile_text = imagined_profile, .strict = true, .machine = imagined_machine()});
}

bool has_profile(const tf::Context& context) {
  const tf::Choice choice = context.choose({.op = "adam", .shape = {{"n", {4096}}}});
  return choice.source == tf::Source::exact && std::get<int64_t>(choice.config.at("block")) == 528;
}

void contexts(const Scratch& scratch) {
  int major = -1;
  int minor = -1;
  CHECK(std::sscanf(tf::version(), "%d.%d.", &major, &minor) == 2 && std::pair(major, minor) >= std::pair(0, 1));
  const tf::Context plain;
  CHECK(plain.threads() == plain.cpu().usable_threads && !plain.summary().empty());
  CHECK(&tf::default_context() == &tf::default_context() && tf::default_context().threads() == plain.threads());

  const fs::path file = scratch.write("profile.json", imagined_profile);
  const tf::Machine machine = imagined_machine();
  int warnings = 0;
  const auto warn = [&](const std::string& message) { warnings += message.empty() ? 0 : 1; };
  const tf::ContextOptions placed{file, std::nullopt, true, false, 1, machine, warn, {5, 1 << 20}};
  const tf::ContextOptions named{.profile = {},
                                 .profile_text = imagined_profile,
                                 .use_profile = true,
                                 .strict = false,
                                 .threads = 1,
                                 .machine = machine,
                                 .on_warning = warn,
                                 .plan_cache = {.entries = 5, .bytes = 1 << 20}};
  for (const tf::ContextOptions& options : {placed, named}) {
    const tf::Context context(options);
    CHECK(has_profile(context) && context.threads() == 1 && context.cpu().model == "Imagined");
    CHECK(context.plan_cache_limits().entries == 5 && context.plan_cache_limits().bytes == 1 << 20);
    CHECK(context.choose({.op = "adam", .shape = {{"n", {5000}}}}).source == tf::Source::built_in);
    CHECK(context.choose({.op = "adam", .shape = {{"n", {16}}}}).source == tf::Source::built_in);
    CHECK(tf::AdamPlan(context, 4096).choice().source == tf::Source::exact);
    CHECK_THROWS(invalid_input, context.choose({.op = "no such op"}));

    warnings = 0;
    CHECK(!context.load_profile_text("no profile") && warnings > 0 && has_profile(context));
    CHECK(context.load_profile_text(R"({"format": 1, "devices": []})") && !has_profile(context));
    CHECK(!context.load_profile(scratch.folder / "absent.json") && context.load_profile(file) && has_profile(context));
  }
  CHECK(!has_profile(tf::Context({.profile = file, .use_profile = false, .machine = machine})));
  CHECK(!has_profile(tf::Context({.profile_text = "no profile", .machine = machine})));
  CHECK_THROWS(invalid_input, tf::Context({.profile_text = "no profile", .strict = true}));
  CHECK_THROWS(invalid_input, tf::Context({.profile = file, .strict = true}));

  setenv("TFTUNE_PROFILE", file.c_str(), 1);
  CHECK(has_profile(tf::Context({.machine = machine})));
  unsetenv("TFTUNE_PROFILE");
  CHECK(!has_profile(tf::Context({.machine = machine})));
  const fs::path users = scratch.write("tftune/profile.json", imagined_profile);
  CHECK(has_profile(tf::Context({.machine = machine})));
  fs::remove(users);
}

void plan_cache() {
  const tf::PlanCacheStatistics placed{1, 2, 3, 4, 5, 6};
  const tf::PlanCacheStatistics named{
      .entries = 1, .retained_bytes = 2, .hits = 3, .misses = 4, .evictions = 5, .clears = 6};
  for (const tf::PlanCacheStatistics& one : {placed, named}) {
    CHECK(one.entries == 1 && one.retained_bytes == 2 && one.hits == 3 && one.misses == 4 && one.evictions == 5);
    CHECK(one.clears == 6);
  }

  const tf::Context context({.use_profile = false});
  for (const int64_t size : {16, 32, 16}) CHECK(tf::AdamPlan::cached(context, size).choice().problem.op == "adam");
  const tf::PlanCacheStatistics filled = context.plan_cache_statistics();
  CHECK(filled.entries == 2 && filled.retained_bytes > 0 && filled.hits == 1 && filled.misses == 2);
  context.set_plan_cache_limits(tf::PlanCacheLimits{1, 1 << 20});
  CHECK(context.plan_cache_statistics().entries == 1 && context.plan_cache_statistics().evictions == 1);
  context.clear_plan_cache();
  CHECK(context.plan_cache_statistics().entries == 0 && context.plan_cache_statistics().clears == filled.clears + 1);
}

void plan_options(const tf::Context& context) {
  const tf::Config config{{"threads", 1}, {"split", "n"}};
  for (const tf::PlanOptions& options : {tf::PlanOptions{config, 1, tf::CacheState::cold},
                                         {.config = config, .threads = 1, .cache = tf::CacheState::cold}}) {
    const tf::Choice choice = tf::GemmPlan(context, {4, 4, 4}, options).choice();
    CHECK(is_overridden(choice, "gemm") && std::get<std::string>(choice.config.at("split")) == "n");
    CHECK(choice.problem.threads == 1 && choice.problem.cache == tf::CacheState::cold);
  }
  CHECK_THROWS(invalid_input, tf::GemmPlan(context, {4, 4, 4}, {.config = {{"no_such_knob", 1}}}));
}

void user_kernels() {
  const tf::Context context = profiled_context();
  const auto fits = [](const tf::Config& config, const tf::Shape& shape) {
    return !shape.contains("n") || shape.at("n").at(0) % std::get<int64_t>(config.at("tile")) == 0;
  };
  const tf::UserKernel placed{"blur", {{"tile", {8, 16, 32}}, {"order", {"rows", "columns"}}}, {{"tile", 16}}, fits, 2};
  const tf::UserKernel named{
      .name = "blur", .knobs = placed.knobs, .defaults = placed.defaults, .constraint = fits, .revision = 2};
  const tf::Config stored{{"tile", 32}, {"order", "columns"}};
  const tf::Config defaults{{"tile", 16}, {"order", "rows"}};
  for (const tf::UserKernel& kernel : {placed, named}) {
    const tf::Choice own = tf::look_up(context, kernel, {{"n", {1024}}}, "cpu");
    CHECK(kernel.revision == 2 && own.problem.op == "user:blur" && own.source == tf::Source::exact &&
          own.config == stored);
    CHECK(tf::look_up(context, kernel, {{"n", {1088}}}).source == tf::Source::nearest);
    CHECK(tf::look_up(context, kernel, {{"n", {1040}}}).config == defaults);
    CHECK(tf::look_up(context, kernel).source == tf::Source::built_in);
  }
  CHECK(tf::look_up(context, {.name = "blur"}, {{"n", {1000}}}).config == stored);
  CHECK(tf::look_up(context, {.name = "other"}).config.empty());
}

/// Updates `c` as the header's formula says. Every distance in the description must be given.
Floats product(const tf::GemmDescription& d, const Floats& a, const Floats& b, Floats c,
               const tf::GemmScaling& scaling) {
  for (int64_t item = 0; item < d.batch; ++item) {
    for (int64_t row = 0; row < d.m; ++row) {
      for (int64_t column = 0; column < d.n; ++column) {
        float sum = 0;
        for (int64_t i = 0; i < d.k; ++i) {
          const int64_t in_a = d.a == tf::MatrixForm::plain ? row * d.lda + i : i * d.lda + row;
          const int64_t in_b = d.b == tf::MatrixForm::plain ? i * d.ldb + column : column * d.ldb + i;
          sum += a.at(item * d.stride_a.value_or(0) + in_a) * b.at(item * d.stride_b.value_or(0) + in_b);
        }
        float& out = c.at(item * d.stride_c.value_or(0) + row * d.ldc + column);
        out = scaling.alpha * sum + scaling.beta * out + (scaling.bias.empty() ? 0 : scaling.bias[column]);
      }
    }
  }
  return c;
}

void products(const tf::Context& context) {
  const Floats a = pattern(200, 1);
  const Floats b = pattern(200, 2);
  const Floats start = pattern(200, 3);
  const Floats bias = pattern(5, 4);
  const tf::GemmDescription named{.m = 3,
                                  .n = 5,
                                  .k = 7,
                                  .a = tf::MatrixForm::transposed,
                                  .b = tf::MatrixForm::plain,
                                  .lda = 4,
                                  .ldb = 6,
                                  .ldc = 8,
                                  .batch = 2,
                                  .stride_a = 30,
                                  .stride_b = 50,
                                  .stride_c = 40};
  const tf::GemmDescription placed{3, 5, 7, tf::MatrixForm::transposed, tf::MatrixForm::plain, 4, 6, 8, 2, 30, 50, 40};
  const tf::GemmScaling scaling{.alpha = 2, .beta = -1, .bias = bias};
  const Floats expected = product(named, a, b, start, scaling);

  Floats c = start;
  const tf::GemmPlan plan(context, named, one_thread());
  plan.run(a, b, c, scaling);
  CHECK(c == expected && is_overridden(plan.choice(), "gemm"));
  c = start;
  tf::GemmPlan::cached(context, placed, one_thread()).run(a, b, c, {2, -1, bias});
  CHECK(c == expected);
  c = start;
  tf::gemm(context, placed, a, b, c, scaling);
  CHECK(c == expected);

  const tf::GemmDescription linear{
      .m = 3, .n = 5, .k = 7, .b = tf::MatrixForm::transposed, .lda = 7, .ldb = 7, .ldc = 5};
  const Floats unscaled = product(linear, a, b, start, {});
  c = start;
  tf::GemmPlan(context, {.m = 3, .n = 5, .k = 7, .b = tf::MatrixForm::transposed}).run(a, b, c);
  CHECK(c == unscaled);
  c = start;
  tf::gemm(context, linear, a, b, c);
  CHECK(c == unscaled);

  const tf::GemmDescription packed{.m = 3, .n = 5, .k = 7, .b = tf::MatrixForm::packed};
  const tf::PackedMatrix weights(context, b, 5, 7, tf::MatrixForm::transposed);
  CHECK(weights.n() == 5 && weights.k() == 7 && weights.bytes() > 0);
  c = start;
  tf::GemmPlan::cached(context, packed).run(a, weights, c);
  CHECK(c == unscaled);
  c = start;
  tf::gemm(context, packed, a, weights, c);
  CHECK(c == unscaled);

  const tf::PackedMatrix spaced(context, b, 5, 7, tf::MatrixForm::plain, 6);
  const Floats scaled = product({.m = 3, .n = 5, .k = 7, .lda = 7, .ldb = 6, .ldc = 5}, a, b, start, scaling);
  c = start;
  tf::GemmPlan(context, packed).run(a, spaced, c, scaling);
  CHECK(c == scaled);
  c = start;
  tf::gemm(context, packed, a, spaced, c, scaling);
  CHECK(c == scaled);
  CHECK_THROWS(invalid_input, plan.run(a, b, std::span(c).first(3)));

  // With a budget of one thread the answer does not depend on any default.
  const tf::Context alone({.use_profile = false, .threads = 1});
  CHECK(!tf::should_parallelize_gemv(alone, 4096, 4096) && !tf::should_parallelize_gemm(alone, 8, 4096, 4096));
  for (const tf::WeightType type : {tf::WeightType::f32, tf::WeightType::q1}) {
    CHECK(!tf::should_parallelize_gemv(alone, 4096, 4096, type));
    CHECK(!tf::should_parallelize_gemm(alone, 8, 4096, 4096, type));
  }
}

void one_bit_products(const tf::Context& context) {
  constexpr int64_t m = 2;
  constexpr int64_t n = 3;
  constexpr int64_t k = 256;
  CHECK(tf::q1_bytes(n * k) == 108);
  CHECK_THROWS(invalid_input, tf::q1_bytes(100));

  // These weights and activations survive their rounding unchanged.
  Floats w = pattern(n * k, 1);
  for (float& weight : w) weight = weight > 0 ? 0.5F : -0.5F;
  Floats x = pattern(m * k, 2);
  for (int64_t i = 0; i < m * k; i += 32) x[i] = 127;
  std::vector<std::byte> blocks(108);
  tf::quantize_q1(w, blocks);
  CHECK(blocks[0] == std::byte{0x00} && blocks[1] == std::byte{0x38});
  for (int bit = 0; bit < 8; ++bit) CHECK((std::to_integer<int>(blocks[2]) >> bit & 1) == (w[bit] > 0 ? 1 : 0));
  Floats restored(n * k);
  tf::dequantize_q1(blocks, restored);
  CHECK(restored == w);

  const tf::PackedQ1 packed(context, blocks, n, k);
  CHECK(packed.n() == n && packed.k() == k && packed.bytes() > 0);
  const Floats bias{1, 2, 3};
  const tf::GemmDescription same{.m = m, .n = n, .k = k, .b = tf::MatrixForm::transposed, .lda = k, .ldb = k, .ldc = n};
  const Floats plain = product(same, x, w, Floats(m * n), {});
  const Floats biased = product(same, x, w, Floats(m * n), {.bias = bias});
  Floats y(m * n);
  const tf::GemmQ1Plan plan(context, m, n, k, one_thread());
  plan.run(x, packed, y, bias);
  CHECK(near(y, biased) && is_overridden(plan.choice(), "gemm_q1"));
  tf::GemmQ1Plan(context, m, n, k).run(x, packed, y);
  CHECK(near(y, plain));
  tf::GemmQ1Plan::cached(context, m, n, k, one_thread()).run(x, packed, y, bias);
  CHECK(near(y, biased));
  tf::gemm_q1(context, m, x, packed, y);
  CHECK(near(y, plain));
  tf::gemm_q1(context, m, x, packed, y, bias);
  CHECK(near(y, biased));
}

/// One tensor's arrays, with the update rule of torch.optim.Adam.
struct Trained {
  explicit Trained(int64_t size) : p(pattern(size, 1)), g(pattern(size, 2)), m(size), v(size) {}
  void step(const tf::AdamSettings& s, int count, double scale = 1) {
    for (size_t i = 0; i < p.size(); ++i) {
      double parameter = p[i];
      double gradient = (s.maximize ? -scale : scale) * g[i];
      if (s.decoupled_decay) {
        parameter *= 1 - s.learning_rate * s.weight_decay;
      } else {
        gradient += s.weight_decay * parameter;
      }
      m[i] = static_cast<float>(s.beta1 * m[i] + (1 - s.beta1) * gradient);
      v[i] = static_cast<float>(s.beta2 * v[i] + (1 - s.beta2) * gradient * gradient);
      const double root = std::sqrt(v[i] / (1 - std::pow(s.beta2, count))) + s.epsilon;
      p[i] = static_cast<float>(parameter - s.learning_rate * m[i] / (1 - std::pow(s.beta1, count)) / root);
    }
  }
  bool matches(const Trained& other) const { return near(p, other.p) && near(m, other.m) && near(v, other.v); }
  Floats p, g, m, v;
};

constexpr tf::AdamSettings unusual_settings{.learning_rate = 0.1,
                                            .beta1 = 0.8,
                                            .beta2 = 0.9,
                                            .epsilon = 0.01,
                                            .weight_decay = 0.25,
                                            .decoupled_decay = true,
                                            .maximize = false};

void adam_steps(const tf::Context& context) {
  const tf::AdamSettings usual;
  CHECK(usual.learning_rate == 1e-3 && usual.beta1 == 0.9 && usual.beta2 == 0.999 && usual.epsilon == 1e-8);
  CHECK(usual.weight_decay == 0 && !usual.decoupled_decay && !usual.maximize);

  Trained got(37);
  Trained expected(37);
  const tf::AdamPlan plan(context, 37, one_thread());
  plan.run({0.1, 0.8, 0.9, 0.01, 0.25, true, false}, 1, got.p, got.g, got.m, got.v);
  expected.step(unusual_settings, 1);
  CHECK(got.matches(expected) && is_overridden(plan.choice(), "adam"));
  const tf::AdamSettings climbing{.learning_rate = 0.1, .weight_decay = 0.5, .maximize = true};
  tf::AdamPlan::cached(context, 37, one_thread()).run(climbing, 2, got.p, got.g, got.m, got.v);
  expected.step(climbing, 2);
  CHECK(got.matches(expected));
  tf::adam(context, {}, 3, got.p, got.g, got.m, got.v);
  expected.step({}, 3);
  CHECK(got.matches(expected));
  CHECK_THROWS(invalid_input, plan.run({}, 0, got.p, got.g, got.m, got.v));
}

void optimizers(const tf::Context& context) {
  static_assert(std::is_same_v<std::underlying_type_t<tf::AdamHandle>, int64_t>);
  static_assert(std::is_nothrow_move_constructible_v<tf::AdamOptimizer>);
  tf::AdamOptimizer made(context, one_thread());
  CHECK(made.add_group({}) == 0 && made.add_group({.learning_rate = 0.5}) == 1);
  tf::AdamOptimizer moved(std::move(made));
  tf::AdamOptimizer optimizer(context);
  optimizer = std::move(moved);
  optimizer.set_settings(0, unusual_settings);
  optimizer.set_learning_rate(1, 0.25);
  CHECK(optimizer.settings(0).beta1 == 0.8 && optimizer.settings(1).learning_rate == 0.25);

  const tf::AdamHandle first = optimizer.add_tensor(0, 37);
  const tf::AdamHandle second = optimizer.add_tensor(1, 5);
  CHECK(first != second && first != tf::AdamHandle{} && optimizer.steps(first) == 0);
  std::array got{Trained(37), Trained(5)};
  std::array expected = got;
  const tf::AdamTensor both[] = {{first, got[0].p, got[0].g},
                                 {.handle = second, .parameters = got[1].p, .gradients = got[1].g}};
  optimizer.step(both);
  optimizer.step(both, tf::AdamStepOptions{0.5, false});
  optimizer.step(std::span(both).first(1), {.gradient_scale = 2, .zero_gradients = true});
  for (const auto& [count, scale] : {std::pair(1, 1.0), {2, 0.5}, {3, 2.0}}) {
    expected[0].step(unusual_settings, count, scale);
    if (count < 3) expected[1].step({.learning_rate = 0.25}, count, scale);
  }
  CHECK(optimizer.export_state(first, got[0].m, got[0].v) == 3 && got[0].matches(expected[0]));
  CHECK(optimizer.export_state(second, got[1].m, got[1].v) == 2 && got[1].matches(expected[1]));
  CHECK(got[0].g == Floats(37) && got[1].g == expected[1].g && is_overridden(optimizer.choice(), "adam"));

  const tf::AdamStatistics measured = optimizer.statistics();
  CHECK(measured.tensors == 2 && measured.tensors_with_state == 2 && measured.state_bytes >= 42 * 8);
  CHECK(measured.working_set_bytes >= 42 * 16 && measured.cache_level >= 1);
  const tf::AdamStatistics named{.tensors = 1,
                                 .tensors_with_state = 2,
                                 .state_bytes = 3,
                                 .working_set_bytes = 4,
                                 .cache_level = 5,
                                 .advice = {"a"}};
  for (const tf::AdamStatistics& one : {named, {1, 2, 3, 4, 5, {"a"}}}) {
    CHECK(one.tensors == 1 && one.tensors_with_state == 2 && one.state_bytes == 3 && one.working_set_bytes == 4);
    CHECK(one.cache_level == 5 && one.advice.at(0) == "a");
  }

  CHECK(optimizer.release_unused(1) == std::vector{second} && optimizer.steps(second) == 0);
  optimizer.import_state(second, expected[1].m, expected[1].v, 7);
  CHECK(optimizer.export_state(second, got[1].m, got[1].v) == 7);
  CHECK(got[1].m == expected[1].m && got[1].v == expected[1].v);
  optimizer.remove_tensor(first);
  CHECK(optimizer.statistics().tensors == 1);
  CHECK_THROWS(invalid_input, optimizer.steps(first));
}

template <class Value>
void binary_functions(const tf::Context& context, tf::DType dtype) {
  using Values = std::vector<Value>;
  const std::tuple<tf::BinaryFunction, std::string, Values> cases[] = {
      {tf::BinaryFunction::add, "add", {8, 6}},   {tf::BinaryFunction::sub, "sub", {4, 0}},
      {tf::BinaryFunction::mul, "mul", {12, 9}},  {tf::BinaryFunction::div, "div", {3, 1}},
      {tf::BinaryFunction::pow, "pow", {36, 27}}, {tf::BinaryFunction::prelu, "prelu", {6, 3}},
      {tf::BinaryFunction::min, "min", {2, 3}},   {tf::BinaryFunction::max, "max", {6, 3}}};
  for (const auto& [function, name, expected] : cases) {
    CHECK(tf::to_string(function) == name && tf::parse_binary_function(name) == function);
    Values out(2);
    tf::binary(context, {function, dtype, {{2}}, {{2}}}, Values{6, 3}, Values{2, 3}, out);
    CHECK(near(Floats(out.begin(), out.end()), Floats(expected.begin(), expected.end())));
  }
}

/// Subtracts a row from a matrix of 2 x 3, into a matrix that is stored by columns.
std::array<tf::BinaryDescription, 2> subtractions() {
  const tf::TensorLayout by_columns{{2, 3}, {1, 2}};
  return {tf::BinaryDescription{tf::BinaryFunction::sub, tf::DType::i32, {{2, 3}}, {{3}}, by_columns},
          {.function = tf::BinaryFunction::sub, .dtype = tf::DType::i32, .a = {{2, 3}}, .b = {{3}}, .out = by_columns}};
}

void binaries(const tf::Context& context) {
  binary_functions<float>(context, tf::DType::f32);
  binary_functions<double>(context, tf::DType::f64);
  binary_functions<int32_t>(context, tf::DType::i32);
  binary_functions<int64_t>(context, tf::DType::i64);
  binary_functions<uint32_t>(context, tf::DType::u32);
  binary_functions<uint64_t>(context, tf::DType::u64);
  CHECK_THROWS(invalid_input, tf::parse_binary_function("no such function"));

  for (const tf::BinaryDescription& description : subtractions()) {
    for (const tf::BinaryPlan& plan : {tf::BinaryPlan(context, description, one_thread()),
                                       tf::BinaryPlan::cached(context, description, one_thread())}) {
      Ints out(6);
      plan.run(counting<int32_t>(6), Ints{10, 20, 30}, out);
      CHECK(out == Ints{-10, -7, -19, -16, -28, -25} && plan.shape() == Longs{2, 3});
      CHECK(is_overridden(plan.choice(), "binary"));
    }
  }
  Floats values{-2, 3};
  tf::BinaryPlan(context, {.a = {{2}}}).run(values, Floats{1}, values);
  CHECK(values == Floats{-1, 4});
  tf::binary(context, {.function = tf::BinaryFunction::prelu, .a = {{2}}}, values, Floats{0.5}, values);
  CHECK(values == Floats{-0.5, 4});
  CHECK_THROWS(invalid_input, tf::BinaryPlan(context, {.a = {{2}}, .b = {{3}}}));
}

void permutes(const tf::Context& context) {
  CHECK(tf::permute_axes("NCHW", "NHWC") == std::vector{0, 2, 3, 1});
  CHECK_THROWS(invalid_input, tf::permute_axes("NCHW", "BSF"));
  const tf::PermuteDescription named{.element_bytes = 2, .in = {{2, 3}}, .axes = {1, 0}};
  for (const tf::PermutePlan& plan : {tf::PermutePlan(context, named, one_thread()),
                                      tf::PermutePlan::cached(context, {2, {{2, 3}}, {1, 0}}, one_thread())}) {
    std::vector<int16_t> out(6);
    plan.run(counting<int16_t>(6), out);
    CHECK(out == std::vector<int16_t>{0, 3, 1, 4, 2, 5} && plan.shape() == Longs{3, 2});
    CHECK(is_overridden(plan.choice(), "permute"));
  }
  Floats out(3);
  tf::permute(context, {.in = {{3}, {-1}}, .axes = {0}}, counting<float>(3), out);
  CHECK(out == Floats{2, 1, 0});
}

void gathers(const tf::Context& context) {
  // Each of two tables of 3 x 2 gives one row, and the result is stored by columns. The second index is clamped.
  const tf::GatherDescription named{.dtype = tf::DType::i64,
                                    .index_dtype = tf::DType::i32,
                                    .operand = {{3, 2, 2}, {2, 6, 1}},
                                    .indices = {{2}},
                                    .offset_dims = {1},
                                    .collapsed_slice_dims = {0},
                                    .operand_batching_dims = {1},
                                    .start_indices_batching_dims = {0},
                                    .start_index_map = {0},
                                    .index_vector_dim = 1,
                                    .slice_sizes = {1, 1, 2},
                                    .out = tf::TensorLayout{{2, 2}, {1, 2}},
                                    .distribution = tf::IndexDistribution::zipf};
  const tf::GatherDescription placed{tf::DType::i64,
                                     tf::DType::i32,
                                     named.operand,
                                     {{2}},
                                     {1},
                                     {0},
                                     {1},
                                     {0},
                                     {0},
                                     1,
                                     {1, 1, 2},
                                     named.out,
                                     tf::IndexDistribution::zipf};
  for (const tf::GatherPlan& plan :
       {tf::GatherPlan(context, named, one_thread()), tf::GatherPlan::cached(context, placed, one_thread())}) {
    Longs out(4);
    plan.run(counting<int64_t>(12), Ints{1, 9}, out);
    CHECK(out == Longs{2, 10, 3, 11} && plan.shape() == Longs{2, 2} && is_overridden(plan.choice(), "gather"));
    CHECK(plan.choice().problem.attributes.at("distribution") == "zipf");
  }

  const tf::GatherDescription rows{.operand = {{3, 2}},
                                   .indices = {{2}},
                                   .offset_dims = {1},
                                   .collapsed_slice_dims = {0},
                                   .start_index_map = {0},
                                   .index_vector_dim = 1,
                                   .slice_sizes = {1, 2}};
  Floats out(4);
  tf::gather(context, rows, counting<float>(6), Longs{2, -1}, out);
  CHECK(out == Floats{4, 5, 0, 1} && rows.distribution == tf::IndexDistribution::uniform);
  CHECK(tf::GatherPlan(context, rows).shape() == Longs{2, 2});
}

void scatters(const tf::Context& context) {
  // Each of two tables of 3 x 2 has one row replaced, and the result has the tables interleaved.
  const tf::ScatterDescription named{.combiner = tf::Combiner::replace,
                                     .dtype = tf::DType::i64,
                                     .index_dtype = tf::DType::i32,
                                     .operand = {{3, 2, 2}, {2, 6, 1}},
                                     .indices = {{2}},
                                     .updates = {{2, 2}},
                                     .update_window_dims = {1},
                                     .inserted_window_dims = {0},
                                     .input_batching_dims = {1},
                                     .scatter_indices_batching_dims = {0},
                                     .scatter_dims_to_operand_dims = {0},
                                     .index_vector_dim = 1,
                                     .clamp = true,
                                     .out = tf::TensorLayout{{3, 2, 2}},
                                     .distribution = tf::IndexDistribution::zipf};
  const tf::ScatterDescription placed{tf::Combiner::replace,
                                      tf::DType::i64,
                                      tf::DType::i32,
                                      named.operand,
                                      {{2}},
                                      {{2, 2}},
                                      {1},
                                      {0},
                                      {1},
                                      {0},
                                      {0},
                                      1,
                                      true,
                                      named.out,
                                      tf::IndexDistribution::zipf};
  for (const tf::ScatterPlan& plan :
       {tf::ScatterPlan(context, named, one_thread()), tf::ScatterPlan::cached(context, placed, one_thread())}) {
    Longs out(12);
    plan.run(counting<int64_t>(12), Ints{1, 9}, Longs{-1, -2, -3, -4}, out);
    CHECK(out == Longs{0, 1, 6, 7, -1, -2, 8, 9, 4, 5, -3, -4} && is_overridden(plan.choice(), "scatter"));
    CHECK(plan.choice().problem.attributes.at("distribution") == "zipf");
  }

  tf::ScatterDescription elements{.operand = {{2}},
                                  .indices = {{3}},
                                  .updates = {{3}},
                                  .inserted_window_dims = {0},
                                  .scatter_dims_to_operand_dims = {0},
                                  .index_vector_dim = 1};
  CHECK(elements.combiner == tf::Combiner::add && tf::ScatterPlan(context, elements).choice().problem.op == "scatter");
  const std::tuple<tf::Combiner, std::string, float> cases[] = {{tf::Combiner::add, "add", 10},
                                                                {tf::Combiner::mul, "mul", 30},
                                                                {tf::Combiner::min, "min", 2},
                                                                {tf::Combiner::max, "max", 5},
                                                                {tf::Combiner::replace, "replace", 3}};
  for (const auto& [combiner, name, expected] : cases) {
    CHECK(tf::to_string(combiner) == name && tf::parse_combiner(name) == combiner);
    elements.combiner = combiner;
    Floats values{1, 2};
    tf::scatter(context, elements, values, Longs{1, 1, 9}, Floats{5, 3, 100}, values);
    CHECK(values == Floats{1, expected});
  }
  CHECK_THROWS(invalid_input, tf::parse_combiner("no such combiner"));
}

void slices(const tf::Context& context) {
  const tf::TensorLayout by_columns{{2, 2}, {1, 2}};
  const tf::DynamicSliceDescription slice{.dtype = tf::DType::i64,
                                          .index_dtype = tf::DType::i32,
                                          .operand = {{3, 3}},
                                          .slice_sizes = {2, 2},
                                          .out = by_columns};
  for (const tf::DynamicSlicePlan& plan :
       {tf::DynamicSlicePlan(context, slice, one_thread()),
        tf::DynamicSlicePlan::cached(context, {tf::DType::i64, tf::DType::i32, {{3, 3}}, {2, 2}, by_columns},
                                     one_thread())}) {
    Longs out(4);
    plan.run(counting<int64_t>(9), Ints{9, 0}, out);
    CHECK(out == Longs{3, 6, 4, 7} && is_overridden(plan.choice(), "dynamic_slice"));
  }
  Floats part(2);
  tf::dynamic_slice(context, {.operand = {{4}}, .slice_sizes = {2}}, counting<float>(4), Longs{1}, part);
  CHECK(part == Floats{1, 2} && tf::DynamicSlicePlan(context, slice).choice().source == tf::Source::built_in);

  const tf::DynamicUpdateSliceDescription update{.dtype = tf::DType::i64,
                                                 .index_dtype = tf::DType::i32,
                                                 .operand = {{2, 2}},
                                                 .update = {{1, 2}},
                                                 .out = by_columns};
  const tf::DynamicUpdateSliceDescription placed{tf::DType::i64, tf::DType::i32, {{2, 2}}, {{1, 2}}, by_columns};
  for (const tf::DynamicUpdateSlicePlan& plan : {tf::DynamicUpdateSlicePlan(context, update, one_thread()),
                                                 tf::DynamicUpdateSlicePlan::cached(context, placed, one_thread())}) {
    Longs out(4);
    plan.run(counting<int64_t>(4), Longs{8, 9}, Ints{9, 0}, out);
    CHECK(out == Longs{0, 8, 1, 9} && is_overridden(plan.choice(), "dynamic_update_slice"));
  }
  Floats whole = counting<float>(4);
  tf::dynamic_update_slice(context, {.operand = {{4}}, .update = {{2}}}, whole, Floats{8, 9}, Longs{1}, whole);
  CHECK(whole == Floats{0, 8, 9, 3});
  CHECK(tf::DynamicUpdateSlicePlan(context, update).choice().source == tf::Source::built_in);
}

void layouts(const tf::Context& context) {
  const Longs images{2, 16, 8, 8};
  const Longs sequences{2, 8, 16};
  const tf::LayerDescription every_field{.op = tf::LayerKind::pooling,
                                         .dims = images,
                                         .outputs = 2,
                                         .kernel = 3,
                                         .stride = 4,
                                         .padded = false,
                                         .groups = 5,
                                         .heads = 6,
                                         .transpose_a = true,
                                         .transpose_b = false,
                                         .function = "max"};
  for (const tf::LayerDescription& layer :
       {every_field, {tf::LayerKind::pooling, images, 2, 3, 4, false, 5, 6, true, false, "max"}}) {
    CHECK(layer.op == tf::LayerKind::pooling && layer.dims == images && layer.outputs == 2 && layer.kernel == 3);
    CHECK(layer.stride == 4 && !layer.padded && layer.groups == 5 && layer.heads == 6 && layer.transpose_a);
    CHECK(!layer.transpose_b && layer.function == "max");
    CHECK_THROWS(invalid_input, tf::choose_layout(context, layer));
  }

  const std::pair<std::string, tf::LayerDescription> layers[] = {
      {"conv2d", {.op = tf::LayerKind::conv2d, .dims = images, .outputs = 32, .kernel = 3, .stride = 2, .groups = 2}},
      {"matmul", {.op = tf::LayerKind::matmul, .dims = sequences, .transpose_a = true, .transpose_b = true}},
      {"batch_norm", {tf::LayerKind::batch_norm, images}},
      {"layer_norm", {tf::LayerKind::layer_norm, sequences}},
      {"attention", {.op = tf::LayerKind::attention, .dims = sequences, .heads = 2}},
      {"elementwise", {.op = tf::LayerKind::elementwise, .dims = images, .function = "gelu"}},
      {"pooling", {.op = tf::LayerKind::pooling, .dims = images, .kernel = 2, .padded = false, .function = "mean"}}};
  for (const auto& [name, layer] : layers) {
    CHECK(tf::to_string(layer.op) == name && tf::parse_layer_kind(name) == layer.op);
    const tf::LayoutChoice rule = tf::choose_layout(context, layer, {.allow_blocked = false});
    CHECK(std::ranges::is_permutation(rule.layout, std::string(layer.dims == images ? "NCHW" : "BSF")));
    CHECK(rule.source == tf::Source::built_in && rule.speeds.empty() && !rule.reason.empty());
  }
  CHECK_THROWS(invalid_input, tf::parse_layer_kind("no such layer"));

  const std::map<std::string, double> speeds{{"NCHW", 1}, {"NHWC", 2}};
  const tf::Context profiled = profiled_context();
  const tf::LayerDescription norm{tf::LayerKind::batch_norm, images};
  for (const tf::LayoutChoice& choice :
       {tf::choose_layout(profiled, norm),
        tf::choose_layout(profiled, norm, tf::LayoutOptions{"cpu", 1, false}),
        tf::choose_layout(profiled, norm, {.device = "cpu", .threads = 1, .allow_blocked = true}),
        tf::LayoutChoice{"NHWC", tf::Source::exact, speeds, "oneDNN 2.6.3", "why"},
        {.layout = "NHWC",
        .source = tf::Source::exact,
        .speeds = speeds,
        .kernels = "oneDNN 2.6.3",
        .reason = "why"}}) {
    CHECK(choice.layout == "NHWC" && choice.source == tf::Source::exact && choice.speeds == speeds);
    CHECK(choice.kernels == "oneDNN 2.6.3" && !choice.reason.empty());
  }

  Floats out(6);
  tf::PermutePlan(context, tf::layout_conversion({1, 2, 1, 3}, "NCHW", "NHWC")).run(counting<float>(6), out);
  CHECK(out == Floats{0, 3, 1, 4, 2, 5});
  Longs blocked(32);
  tf::permute(context, tf::layout_conversion({1, 16, 1, 2}, "NCHW", "nChw8c", 8), counting<int64_t>(32), blocked);
  for (int i = 0; i < 32; ++i) CHECK(blocked[i] == (i / 16 * 8 + i % 8) * 2 + i / 8 % 2);
}

template <class Value>
tf::GpuBuffer uploaded(const tf::Gpu& gpu, const std::vector<Value>& values) {
  tf::GpuBuffer buffer(gpu, std::ssize(values) * int64_t{sizeof(Value)});
  buffer.upload(values);
  return buffer;
}

template <class Value>
std::vector<Value> downloaded(const tf::GpuBuffer& buffer) {
  std::vector<Value> values(buffer.bytes() / sizeof(Value));
  buffer.download(values);
  return values;
}

void gpu_commands(const tf::Gpu& gpu) {
  CHECK(tf::GpuBuffer().bytes() == 0);
  const tf::GpuBuffer buffer = uploaded(gpu, counting<int32_t>(6));
  CHECK(buffer.bytes() == 24 && downloaded<int32_t>(buffer.slice(8, 12)) == Ints{2, 3, 4});
  CHECK_THROWS(invalid_input, buffer.slice(16, 16));

  static_assert(std::is_nothrow_move_constructible_v<tf::GpuCommands>);
  tf::GpuCommands made(gpu);
  made.copy(buffer.slice(0, 8), buffer.slice(16, 8));
  tf::GpuCommands moved(std::move(made));
  tf::GpuCommands commands(gpu);
  commands = std::move(moved);
  commands.fill(buffer.slice(0, 8), 7);
  commands.submit();
  commands.wait();
  CHECK(downloaded<int32_t>(buffer) == Ints{7, 7, 2, 3, 0, 1});
  commands.run();
  const std::optional<double> nanoseconds = commands.device_nanoseconds();
  CHECK(downloaded<int32_t>(buffer) == Ints{7, 7, 2, 3, 7, 7} && nanoseconds.value_or(0) >= 0);
  commands.reset();
  commands.fill(buffer.slice(8, 4), 9);
  commands.run();
  CHECK(downloaded<int32_t>(buffer) == Ints{7, 7, 9, 3, 7, 7});
}

void gpu_plans(const tf::Gpu& gpu) {
  const tf::PlanOptions linear{.config = {{"strategy", "linear"}}};
  const tf::GpuBuffer in = uploaded(gpu, counting<int32_t>(6));
  const tf::GpuBuffer row = uploaded(gpu, Ints{10, 20, 30});
  const tf::GpuBuffer out(gpu, 24);
  const auto result_of = [&](const auto& record) {
    tf::GpuCommands commands(gpu);
    commands.fill(out, 0);
    record(commands);
    commands.run();
    return downloaded<int32_t>(out);
  };

  const Ints differences{-10, -7, -19, -16, -28, -25};
  const std::array subtraction = subtractions();
  for (const tf::GpuBinaryPlan& plan :
       {tf::GpuBinaryPlan(gpu, subtraction[0], linear), tf::GpuBinaryPlan::cached(gpu, subtraction[1], linear)}) {
    CHECK(result_of([&](tf::GpuCommands& commands) { plan.record(commands, in, row, out); }) == differences);
    CHECK(plan.shape() == Longs{2, 3} && plan.choice().source == tf::Source::overridden);
  }
  CHECK(result_of([&](tf::GpuCommands& list) { tf::binary(gpu, list, subtraction[0], in, row, out); }) == differences);
  CHECK(tf::GpuBinaryPlan(gpu, subtraction[0]).choice().source == tf::Source::built_in);

  const Ints transposed{0, 3, 1, 4, 2, 5};
  const tf::PermuteDescription transpose{.in = {{2, 3}}, .axes = {1, 0}};
  for (const tf::GpuPermutePlan& plan :
       {tf::GpuPermutePlan(gpu, transpose, linear), tf::GpuPermutePlan::cached(gpu, transpose, linear)}) {
    CHECK(result_of([&](tf::GpuCommands& commands) { plan.record(commands, in, out); }) == transposed);
    CHECK(plan.shape() == Longs{3, 2} && plan.choice().source == tf::Source::overridden);
  }
  CHECK(result_of([&](tf::GpuCommands& commands) { tf::permute(gpu, commands, transpose, in, out); }) == transposed);
  CHECK(tf::GpuPermutePlan(gpu, transpose).choice().source == tf::Source::built_in);
}

void gpu_adam(const tf::Gpu& gpu) {
  std::array expected{Trained(37), Trained(8)};
  const auto zeros = [&](size_t size) { return uploaded(gpu, Floats(size)); };
  const tf::GpuAdamTensor tensors[] = {
      {uploaded(gpu, expected[0].p), uploaded(gpu, expected[0].g), zeros(37), zeros(37)},
      {.parameters = uploaded(gpu, expected[1].p),
       .gradients = uploaded(gpu, expected[1].g),
       .m = zeros(8),
       .v = zeros(8)}};
  const tf::GpuAdamPlan plan(gpu, tensors);
  const tf::GpuAdamPlan overridden(gpu, tensors, {.config = {{"workgroup", 64}}});
  CHECK(plan.choice().problem.op == "adam" && overridden.choice().source == tf::Source::overridden);
  tf::GpuCommands commands(gpu);
  plan.record(commands, unusual_settings, 1);
  overridden.record(commands, unusual_settings, 2);
  commands.run();
  for (const size_t i : {0, 1}) {
    for (const int count : {1, 2}) expected[i].step(unusual_settings, count);
    CHECK(near(downloaded<float>(tensors[i].parameters), expected[i].p));
    CHECK(near(downloaded<float>(tensors[i].m), expected[i].m) && near(downloaded<float>(tensors[i].v), expected[i].v));
  }
}

/// Returns whether there was a device to run on.
bool gpus(const tf::Context& context) {
  const std::vector<tf::GpuInfo>& all = context.gpus();
  try {
    CHECK(tf::detect_gpus().size() == all.size());
  } catch (const tf::Error& error) {
    CHECK(error.kind() == tf::ErrorKind::unavailable && all.empty());
  }
  CHECK_THROWS(unavailable, tf::Gpu(context, "gpu:" + std::to_string(all.size())));
  if (std::ranges::any_of(all, [](const tf::GpuInfo& info) { return info.unusable.empty() && !info.software; })) {
    CHECK(!tf::Gpu(context).info().software);
  } else {
    CHECK_THROWS(unavailable, tf::Gpu(context));
  }

  const auto usable = std::ranges::find_if(all, [](const tf::GpuInfo& info) { return info.unusable.empty(); });
  if (usable == all.end()) return false;
  const tf::Gpu gpu(context, "gpu:" + std::to_string(usable->index));
  CHECK(gpu.info().name == usable->name && gpu.context().threads() == context.threads());
  CHECK_THROWS(out_of_memory, tf::GpuBuffer(gpu, gpu.info().max_allocation_bytes + 4));
  gpu_commands(gpu);
  gpu_plans(gpu);
  gpu_adam(gpu);
  return true;
}

int run() {
  const Scratch scratch;
  const tf::Context context({.use_profile = false});
  errors();
  tensors();
  problems();
  machine_structs();
  detection(scratch);
  contexts(scratch);
  plan_cache();
  plan_options(context);
  user_kernels();
  products(context);
  one_bit_products(context);
  adam_steps(context);
  optimizers(context);
  binaries(context);
  permutes(context);
  gathers(context);
  scatters(context);
  slices(context);
  layouts(context);
  if (gpus(context)) return 0;
  std::puts("The CPU's part passed. There is no usable Vulkan device for the rest.");
  return 77;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "runtime.cpp failed: %s\n", error.what());
    return 1;
  }
}

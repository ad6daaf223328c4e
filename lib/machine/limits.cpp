#include "machine/limits.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <limits>
#include <sstream>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/threads.hpp"
#include "machine/affinity.hpp"
#include "tftune/memory.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> lines_of(const fs::path& file) {
  std::vector<std::string> lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// Nothing for "max" and for -1, the two spellings of no limit.
std::optional<int64_t> leading_number(std::string_view text) {
  text = trim(text);
  int64_t value = -1;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value >= 0 ? std::optional(value) : std::nullopt;
}

/// The number that follows `key` at the start of a line.
std::optional<int64_t> number_in(const fs::path& file, std::string_view key = "") {
  for (const std::string& line : lines_of(file)) {
    if (line.starts_with(key)) return leading_number(std::string_view(line).substr(key.size()));
  }
  return std::nullopt;
}

bool lists(const std::string& commas, const char* name) { return std::ranges::count(split(commas, ','), name) > 0; }

/// The folders of this process's cgroup and of its visible parents, in every hierarchy that may hold the controller.
std::vector<fs::path> cgroup_folders(const fs::path& root, const char* controller) {
  std::optional<fs::path> groups[2];  // cgroup v1, then v2
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (controllers.empty() || lists(controllers, controller)) groups[controllers.empty()] = line.substr(second + 1);
  }
  std::vector<fs::path> folders;
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    const auto fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool unified = dash[1] == "cgroup2";
    if (!groups[unified] || !(unified || (dash[1] == "cgroup" && lists(dash[3], controller)))) continue;
    folders.push_back(root / fs::path(fields[4]).relative_path());
    // A container mounts its own group as the root. A group outside that root is not visible.
    for (const fs::path& step : groups[unified]->lexically_relative(fields[3])) {
      if (step == "." || step == "..") break;
      folders.push_back(folders.back() / step);
    }
  }
  return folders;
}

template <class T>
void lower_to(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    auto quota = number_in(folder / "cpu.cfs_quota_us");
    auto period = number_in(folder / "cpu.cfs_period_us");
    if (const auto lines = lines_of(folder / "cpu.max"); !lines.empty()) {
      quota = leading_number(lines[0]);
      period = leading_number(split(lines[0], ' ').back());
    }
    if (!quota || !period || *period == 0) continue;
    const double cpus = static_cast<double>(*quota) / *period;
    if (!limits.cpus || cpus < *limits.cpus) limits.period_seconds = *period * 1e-6;
    lower_to(limits.cpus, cpus);
  }
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    // Past memory.high the kernel stalls the process, which spoils a measurement as surely as memory.max ends it.
    auto unified_limit = number_in(folder / "memory.max");
    if (const auto high = number_in(folder / "memory.high")) lower_to(unified_limit, *high);
    const auto limit = unified_limit ? unified_limit : number_in(folder / "memory.limit_in_bytes");
    if (!limit || *limit > int64_t{1} << 60) continue;  // v1 spells "no limit" as a number near 2^63
    const auto used = number_in(folder / (unified_limit ? "memory.current" : "memory.usage_in_bytes"));
    int64_t page_cache = 0;
    for (const std::string key : {"inactive_file ", "active_file "}) {
      page_cache += number_in(folder / "memory.stat", unified_limit ? key : "total_" + key).value_or(0);
    }
    lower_to(limits.memory_bytes, *limit);
    lower_to(limits.free_memory_bytes, std::clamp<int64_t>(*limit - used.value_or(0) + page_cache, 0, *limit));
  }
  return limits;
}

int most_threads(const CgroupLimits& limits) {
  const int cpus = std::min(static_cast<int>(allowed_cpus().size()), thread_limit());
  return std::max(1, static_cast<int>(std::min<double>(cpus, limits.cpus.value_or(cpus))));
}

int allowed_threads(const CgroupLimits& limits) {
  const char* const variable = std::getenv("OMP_NUM_THREADS");
  const int64_t asked = leading_number(variable != nullptr ? variable : "").value_or(0);
  return static_cast<int>(std::min<int64_t>(most_threads(limits), asked > 0 ? asked : INT32_MAX));
}

LoadCounters::LoadCounters(const fs::path& root)
    : root_(root), cgroups_(cgroup_folders(root, "cpu")), cpus_(allowed_cpus()) {}

LoadReading LoadCounters::read() const {
  LoadReading reading;
  const double tick = 1.0 / static_cast<double>(sysconf(_SC_CLK_TCK));
  std::ifstream stat(root_ / "proc/stat");
  for (std::string line; std::getline(stat, line) && line.starts_with("cpu");) {
    // The columns are user, nice, system, idle, iowait, irq, softirq and steal.
    std::istringstream columns(line.substr(3));
    int cpu = -1;
    std::array<double, 8> ticks{};
    if (line[3] == ' ' || !(columns >> cpu) || !cpus_.contains(cpu)) continue;
    for (double& count : ticks) columns >> count;
    reading.idle_seconds += tick * (ticks[3] + ticks[4]);
    reading.stolen_seconds.push_back(tick * ticks[7]);
  }
  if (const auto lines = lines_of(root_ / "proc/pressure/cpu"); !lines.empty()) {
    reading.pressure_seconds = 1e-6 * leading_number(split(lines[0], '=').back()).value_or(0);
  }
  for (const fs::path& folder : cgroups_) {
    const auto microseconds = number_in(folder / "cpu.stat", "throttled_usec ");
    reading.throttled_seconds +=
        microseconds ? 1e-6 * *microseconds : 1e-9 * number_in(folder / "cpu.stat", "throttled_time ").value_or(0);
  }
  return reading;
}

int64_t available_memory_bytes(const fs::path& root) {
  std::optional<int64_t> available = read_cgroup_limits(root).free_memory_bytes;
  if (const auto kibibytes = number_in(root / "proc/meminfo", "MemAvailable:")) lower_to(available, *kibibytes * kibi);
  return available.value_or(std::numeric_limits<int64_t>::max());
}

int64_t spare_memory_bytes() { return available_memory_bytes(); }

}  // namespace tftune

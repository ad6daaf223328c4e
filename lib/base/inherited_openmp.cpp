#include "base/inherited_openmp.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace tftune {
namespace {

bool names_libgomp(std::string_view path) { return path.find("/libgomp") != std::string_view::npos; }

bool forked_without_exec() {
  constexpr int64_t fork_no_exec = 0x40;  // Linux's PF_FORKNOEXEC
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The fields after the program's name, which may hold spaces. The flags are the seventh.
  const std::vector<std::string> fields = split(trim(std::string_view(status).substr(status.rfind(')') + 1)), ' ');
  return fields.size() > 6 && (std::strtoll(fields[6].c_str(), nullptr, 10) & fork_no_exec) != 0;
}

bool libgomp_was_loaded_first() {
  Dl_info symbol;
  void* own = nullptr;
  dladdr1(reinterpret_cast<void*>(&names_libgomp), &symbol, &own, RTLD_DL_LINKMAP);
  for (const auto* library = static_cast<const link_map*>(own); library != nullptr; library = library->l_prev) {
    if (names_libgomp(library->l_name)) return true;
  }
  return false;
}

/// A read-only part of a library. Its anonymous pages are those that the loader has relocated.
struct ReadOnlyMapping {
  bool of_libgomp;
  int64_t resident_kib = 0, anonymous_kib = 0, shared_kib = 0;
};

std::vector<ReadOnlyMapping> read_only_mappings() {
  std::vector<ReadOnlyMapping> mappings;
  std::ifstream file("/proc/self/smaps");
  bool wanted = false;
  for (std::string line; std::getline(file, line);) {
    const std::string_view key = std::string_view(line).substr(0, line.find(' '));
    if (!key.ends_with(':')) {
      wanted = line.find(" r--p ") == key.size() && line.find('/') != std::string::npos;
      if (wanted) mappings.push_back({names_libgomp(line)});
    } else if (wanted) {
      const int64_t kib = std::strtoll(line.c_str() + key.size(), nullptr, 10);
      if (key == "Rss:") mappings.back().resident_kib = kib;
      if (key == "Anonymous:") mappings.back().anonymous_kib = kib;
      if (key == "Shared_Clean:" || key == "Shared_Dirty:") mappings.back().shared_kib += kib;
    }
  }
  return mappings;
}

}  // namespace

// Relocated pages are written once, so a child shares those of its parent's libraries for as long as the parent lives.
// Unlike the parent's own list of libraries, this can be read by a worker that has given up its privileges.
bool may_have_inherited_openmp() {
  if (!forked_without_exec() || !libgomp_was_loaded_first()) return false;
  bool has_libgomp = false;
  bool loaded_here = false;
  bool parent_lives = false;
  for (const auto& [of_libgomp, resident_kib, anonymous_kib, shared_kib] : read_only_mappings()) {
    has_libgomp |= of_libgomp;  // Not so if the name is a link to LLVM's runtime, which survives a fork().
    loaded_here |= of_libgomp && anonymous_kib > 0 && shared_kib == 0;
    parent_lives |= shared_kib > resident_kib - anonymous_kib;
  }
  return has_libgomp && !(loaded_here && parent_lives);
}

}  // namespace tftune

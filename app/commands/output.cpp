#include "commands/output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "commands/arguments.hpp"
#include "profile/format.hpp"

namespace tftune::app {
namespace {

namespace fs = std::filesystem;

bool holds_profile(const fs::path& file) {
  try {
    read_sections(file, {});
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// False for a device, a pipe, an open descriptor such as /dev/stdout, a file that is mounted on its own, and one in a
/// folder that cannot be written.
bool can_be_replaced(const fs::path& file) {
  struct statx status {};
  if (statx(AT_FDCWD, file.c_str(), 0, STATX_TYPE, &status) != 0) return true;
  const std::string& name = file.native();
  return S_ISREG(status.stx_mode) && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0 &&
         !name.starts_with("/dev/std") && !name.starts_with("/dev/fd/") && !name.starts_with("/proc/") &&
         access(real_target(file).parent_path().c_str(), W_OK) == 0;
}

}  // namespace

void check_output(std::string_view option, const fs::path& file, const std::vector<fs::path>& taken) {
  const bool exists = access(file.c_str(), F_OK) == 0;
  if (exists && fs::is_directory(file)) reject("cannot write {}: it is a folder", file.string());
  if (access((exists ? file : file.parent_path() / ".").c_str(), W_OK) != 0) fail_on_file("write", file);
  if (exists && !fs::is_regular_file(file)) return;
  const auto is_same = [&](const fs::path& other) {
    std::error_code missing;
    return !other.empty() &&
           (fs::equivalent(file, other, missing) ||
            fs::weakly_canonical(real_target(file), missing) == fs::weakly_canonical(real_target(other), missing));
  };
  if (std::ranges::any_of(taken, is_same))
    reject("{} would overwrite {}, which this command reads or writes already", option, file.string());
  if (exists && holds_profile(file)) reject("{} would overwrite {}, which is a profile", option, file.string());
}

void write_output(const fs::path& file, std::string_view bytes) {
  if (can_be_replaced(file)) return replace_file(file, bytes);
  const Descriptor output(open(file.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
  if (!output.valid() || !write_all(output, bytes)) fail_on_file("write", file);
}

CLI::Option* T4File::add_to(CLI::App& parser) {
  return add_value(parser, "--t4", file_, "FILE",
                   "Also write each config and its time, in the T4 autotuning results format");
}

void T4File::check(size_t problems, const fs::path& profile) const {
  if (file_.empty()) return;
  if (problems != 1) reject("a T4 file holds one problem, and the selectors give {}; name one with --shape", problems);
  if (fs::is_regular_file(file_) && !fs::is_empty(file_) &&
      read_file(file_, gibi).find("schema_version") == std::string::npos)
    reject("--t4: {} is left as it is: it is not a T4 file", file_);
  check_output("--t4", file_, {profile});
}

void T4File::write(const std::vector<Evaluation>& evaluations) const {
  if (file_.empty()) return;
  write_output(file_, to_t4({.best = {}, .timed = true, .history = evaluations}));
}

}  // namespace tftune::app

#include "commands/t4_file.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "commands/arguments.hpp"

namespace tftune::app {

CLI::Option* T4File::add_to(CLI::App& parser) {
  return add_value(parser, "--t4", file_, "FILE",
                   "Also write each config and its time, in the T4 autotuning results format");
}

void T4File::check(size_t problems, const std::filesystem::path& profile) const {
  namespace fs = std::filesystem;
  if (file_.empty()) return;
  if (problems != 1) reject("a T4 file holds one problem, and the selectors give {}; name one with --shape", problems);
  const fs::path file = fs::weakly_canonical(fs::absolute(file_));
  const bool holds_other =
      fs::is_directory(file) || (fs::is_regular_file(file) && !fs::is_empty(file) &&
                                 read_file(file, gibi).find("schema_version") == std::string::npos);
  if (holds_other || (!profile.empty() && file == fs::weakly_canonical(fs::absolute(profile))))
    reject("--t4: {} is left as it is: it is not a T4 file", file_);
  if (access(fs::exists(file_) ? file_.c_str() : file.parent_path().c_str(), W_OK) != 0) fail_on_file("write", file_);
}

void T4File::write(const std::vector<Evaluation>& evaluations) const {
  if (file_.empty()) return;
  write_file(file_, to_t4({.best = {}, .timed = true, .history = evaluations}));
}

}  // namespace tftune::app

#include "commands/t4_file.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "commands/arguments.hpp"
#include "commands/output.hpp"

namespace tftune::app {

CLI::Option* T4File::add_to(CLI::App& parser) {
  return add_value(parser, "--t4", file_, "FILE",
                   "Also write each config and its time, in the T4 autotuning results format");
}

void T4File::check(size_t problems, const std::filesystem::path& profile) const {
  namespace fs = std::filesystem;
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

#include "gate/harness/program.hpp"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "tune/measure/contained.hpp"

namespace tftune {
namespace {

bool runs_privileged(const std::pair<const std::string, bool>& file) {
  struct stat status {};
  return file.second && geteuid() != 0 && stat(file.first.c_str(), &status) == 0 &&
         ((status.st_mode & (S_ISUID | S_ISGID)) != 0 ||
          getxattr(file.first.c_str(), "security.capability", nullptr, 0) > 0);
}

}  // namespace

CommandResult Program::run(const ProgramRun& asked) {
  const std::string& text = asked.text.empty() ? command.text : asked.text;
  std::vector<std::string> words = terms.launcher;
  words.insert(words.end(), {"/bin/sh", "-c", text});
  if (!asked.arguments.empty()) {
    words.back() = fmt::format(R"({} "$@")", trim(text));
    words.emplace_back("sh");
    words.insert(words.end(), asked.arguments.begin(), asked.arguments.end());
  }
  const double left = asked.builds ? INFINITY : deadline_ - steady_seconds();
  const double patience_seconds = asked.stalled_seconds > 0 ? asked.stalled_seconds : terms.patience_seconds;
  const bool checked = terms.trial && !asked.unwatched && command.check_trial;
  CommandOptions options{.folder = command.folder,
                         .timeout_seconds = std::min(left, patience_seconds),
                         .keep_output = terms.trial || asked.whole_output,
                         .environment = asked.environment,
                         .cpu = terms.cpu,
                         .exact_memory = memory_,
                         .stall_factor = asked.stall_factor,
                         .watch_files = checked,
                         .output_file = asked.whole_output ? scratch("output") : ""};
  options.environment.insert(command.environment.begin(), command.environment.end());
  CommandResult result = workers_.run(words, options);
  // A watched program cannot gain privileges, so a command with sudo in it goes unwatched.
  if (result.exit_code.value_or(0) != 0 && std::ranges::any_of(result.files, runs_privileged)) {
    options.watch_files = false;
    result = workers_.run(words, options);
  }
  if (asked.builds) deadline_ += 1e-9 * result.wall_ns;
  if (result.timed_out && left <= patience_seconds) throw Stopped(false);
  if (checked) {
    std::string advice = command.check_trial(result, text == command.text && !asked.whole_output);
    if (lack.empty()) lack = std::move(advice);
  }
  // The shell's codes for a program that it cannot find or run.
  if (const int code = result.exit_code.value_or(0); code == 126 || code == 127)
    reject("{} cannot be run: {}", side_name(side), result.failure);
  if (result.left_processes && result.failure.empty())
    reject("{} cannot be timed: {}", side_name(side), left_processes_message);
  if (!asked.builds && terms.launcher.empty()) longest_seconds = std::max(longest_seconds, 1e-9 * result.wall_ns);
  return result;
}

std::filesystem::path Program::scratch(const std::string& name) {
  if (!scratch_) scratch_.emplace();
  std::filesystem::remove_all(scratch_->path() / name);
  return scratch_->path() / name;
}

}  // namespace tftune

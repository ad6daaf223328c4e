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

LastCommand::LastCommand(const ShellCommand& command) : folder(command.folder), environment(command.environment) {
  std::optional<std::string> word;
  char quote = 0;
  bool reachable = true;
  size_t start = 0;
  const auto end_word = [&] {
    if (word) all_words.push_back({*word, start, words.empty(), folder});
    if (word) words.push_back(*std::exchange(word, std::nullopt));
  };
  const std::string_view text = trim(command.text);
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (!word) start = at;
    if (letter == '\\' && quote != '\'' && at + 1 < text.size()) {
      if (text[++at] != '\n') word = word.value_or("") + text[at];
    } else if (letter == quote || (quote == 0 && (letter == '\'' || letter == '"'))) {
      quote = quote == 0 ? letter : '\0';
      word = word.value_or("");
    } else if (quote == 0 && (letter == ';' || letter == '\n' || text.substr(at).starts_with("&&"))) {
      end_word();
      if (words.size() == 2 && words[0] == "cd") folder /= words[1];
      words.clear();
      reachable = true;
      at += letter == '&' ? 1 : 0;
    } else if (quote == 0 && (letter == ' ' || letter == '\t')) {
      end_word();
    } else {
      reachable &=
          quote != 0 || (std::string_view("|&>").find(letter) == std::string_view::npos && (letter != '#' || word));
      word = word.value_or("") + letter;
    }
  }
  end_word();
  if (!reachable) words.clear();
}

Program::Program(std::string side_name, ShellCommand shell_command, const WorkerOptions& workers, double& deadline,
                 bool memory)
    : side(std::move(side_name)),
      command(std::move(shell_command)),
      workers_(workers),
      deadline_(deadline),
      memory_(memory) {}

CommandResult Program::run(const std::vector<std::string>& arguments, const Environment& environment) {
  return run_instead(command.text, arguments, environment);
}

CommandResult Program::run_instead(const std::string& text, const std::vector<std::string>& arguments,
                                   const Environment& environment) {
  std::vector<std::string> words{"/bin/sh", "-c", text};
  if (!arguments.empty()) {
    words.back() = fmt::format(R"({} "$@")", trim(text));
    words.emplace_back("sh");
    words.insert(words.end(), arguments.begin(), arguments.end());
  }
  words.insert(words.begin(), launcher.begin(), launcher.end());
  const double left = builds ? INFINITY : deadline_ - steady_seconds();
  CommandOptions options{.folder = command.folder,
                         .timeout_seconds = std::min(left, patience_seconds),
                         .keep_output = keeps_output,
                         .environment = environment,
                         .cpu = cpu,
                         .exact_memory = memory_,
                         .stalled = stalled,
                         .watch_files = on_trial && command.check_trial};
  options.environment.insert(command.environment.begin(), command.environment.end());
  CommandResult result = workers_.run(words, options);
  // A watched program cannot gain privileges, so a command with sudo in it goes unwatched.
  if (result.exit_code.value_or(0) != 0 && std::ranges::any_of(result.files, runs_privileged)) {
    options.watch_files = false;
    result = workers_.run(words, options);
  }
  if (builds) deadline_ += 1e-9 * result.wall_ns;
  if (result.timed_out && left <= patience_seconds) throw Stopped(false);
  if (on_trial && command.check_trial) {
    std::string advice = command.check_trial(result, text == command.text);
    if (lack.empty()) lack = std::move(advice);
  }
  // The shell's codes for a program that it cannot find or run.
  if (const int code = result.exit_code.value_or(0); code == 126 || code == 127)
    reject("the {} cannot be run: {}", side, result.failure);
  if (result.left_processes && result.failure.empty())
    reject("the {} cannot be timed: {}", side, left_processes_message);
  if (!builds) longest_seconds = std::max(longest_seconds, 1e-9 * result.wall_ns);
  return result;
}

std::filesystem::path Program::scratch(const std::string& name) {
  if (!scratch_) scratch_.emplace();
  std::filesystem::remove_all(scratch_->path() / name);
  return scratch_->path() / name;
}

}  // namespace tftune

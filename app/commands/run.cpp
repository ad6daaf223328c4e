#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "render/terminal.hpp"
#include "runtime/recording.hpp"
#include "tune/llama/preload.hpp"
#include "tune/llama/settings.hpp"

namespace tftune::app {
namespace {

struct RunArguments {
  std::string profile, recording;
  bool explains = false;
};

/// Calls are appended, so a file that holds anything else would be spoilt.
void check_recording(const std::filesystem::path& file) {
  if (std::error_code absent; std::filesystem::is_regular_file(file, absent) && !std::filesystem::is_empty(file))
    in_context("--record would add to a file that is no recording", [&] { read_recording(file); });
  if (!Descriptor(open(file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)).valid())
    fail_on_file("write", file);
}

/// The command may change its working directory before it reads the variable.
void set_path(const char* variable, const std::string& file) {
  if (!file.empty()) setenv(variable, std::filesystem::absolute(file).c_str(), 1);
}

/// The command runs whatever goes wrong here.
void consult_profile(const std::string& named, llama::CommandLine& command) {
  try {
    // In llama.cpp's programs, the plug-in will say if the profile is bad.
    const bool warns = !named.empty() && llama::program_of(command).empty();
    const std::string account = llama::add_settings(Context({.on_warning = warns ? warn : nullptr}), command);
    if (!account.empty()) warn(account);
  } catch (const std::exception& error) {
    warn(fmt::format("added no settings: {}", error.what()));
  }
}

[[noreturn]] void become(const RunArguments& arguments, llama::CommandLine command) {
  stop_recording();
  if (!arguments.recording.empty()) check_recording(arguments.recording);
  set_path("TFTUNE_PROFILE", arguments.profile);
  consult_profile(arguments.profile, command);
  set_path("TFTUNE_RECORD", arguments.recording);
  if (arguments.explains) {
    setenv("TFTUNE_EXPLAIN", "1", 1);
    setenv("TFTUNE_COMMAND_PID", std::to_string(getpid()).c_str(), 1);
  }
  for (const auto& [name, value] : llama::plugin_environment(TFTUNE_INSTALLED_LIBRARIES))
    setenv(name.c_str(), value.c_str(), 1);
  if (const std::string reason = llama::why_not_preloaded(command.front()); !reason.empty()) warn(reason);

  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  execvp(words.front(), words.data());
  reject("cannot start {}: {}", command.front(), std::strerror(errno));
}

}  // namespace

void add_run(CLI::App& app, Commands& commands, const std::vector<std::string>& command) {
  const auto arguments = std::make_shared<RunArguments>();
  CLI::App* parser = app.add_subcommand("run", "Run llama.cpp or whisper.cpp with tftune's kernels: run -- COMMAND...");
  add_value(*parser, "--profile", arguments->profile, "FILE", "Default: the one that the library finds");
  add_value(*parser, "--record", arguments->recording, "FILE",
            "Add the command's calls to a file for `tune --workload`");
  parser->add_flag("--explain", arguments->explains, "At the end, print each op's share of the time, and who ran it");
  parser->prefix_command();
  commands.push_back({parser, [=]() -> Exit {
                        if (const auto words = parser->remaining(); !words.empty())
                          reject("run does not take '{}'; the command and its options go after --", words.front());
                        if (command.empty())
                          reject("run needs a command, as in: tftune run -- llama-server -m model.gguf");
                        become(*arguments, command);
                      }});
}

}  // namespace tftune::app

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "render/terminal.hpp"
#include "runtime/recording.hpp"
#include "tune/llama/preload.hpp"
#include "tune/llama/stored.hpp"

namespace tftune::app {
namespace {

struct RunArguments {
  std::string profile, recording;
  bool explains = false;
  bool strict = false;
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

void set_variables(const Environment& environment) {
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
}

bool is_strict() {
  const std::string value = variable_in({}, "TFTUNE_STRICT");
  return !value.empty() && value != "0";
}

/// The command runs all the same, unless the mode is strict.
void fall_short(const std::string& message) {
  if (is_strict()) fail(ErrorKind::unavailable, "stopping, as strict mode asks: {}", message);
  warn(message);
}

/// Every Python then starts with the sitecustomize.py in that folder, which takes over Triton's tuner.
void reach_python(const std::string& folder, const llama::CommandLine& command) {
  const bool is_python = std::filesystem::path(command.front()).filename().string().starts_with("python");
  for (size_t place = 1; is_python && place < command.size() && command[place].starts_with('-'); ++place) {
    const std::string& flags = command[place];
    if (flags.find_first_of("EIS") < flags.find_first_of("-cmWX", 1))
      fall_short(fmt::format("Triton's own tuner runs, since Python with {} loads no sitecustomize of ours", flags));
  }
  const std::string others = variable_in({}, "PYTHONPATH");
  set_variables({{"TFTUNE_PYTHON_STARTUP", folder}, {"PYTHONPATH", others.empty() ? folder : folder + ":" + others}});
}

/// A router or a script gets no settings itself. The plug-in sends each llama-server that it starts back here.
llama::Stored hand_down(const llama::CommandLine& command, bool is_llamas) {
  Environment environment{{"TFTUNE_LAUNCHER", std::filesystem::canonical("/proc/self/exe")}};
  if (is_llamas) environment["TFTUNE_LAUNCHED"] = std::to_string(getpid());
  return {.additions = {.flags = {}, .environment = environment},
          .account = fmt::format("any llama-server that {} starts will get its model's settings from the profile",
                                 is_llamas ? "this router" : command.front())};
}

llama::Stored settings_for(const llama::CommandLine& command) {
  const llama::CommandLine words = llama::program_of(command);
  std::string faults;
  const Context context({.strict = is_strict(), .on_warning = [&](const std::string& warning) { faults = warning; }});
  // In llama.cpp's programs, the plug-in will say if the profile is bad.
  if (!faults.empty() && words.empty()) {
    const std::filesystem::path file = usual_profile_path();
    if (std::error_code absent; std::filesystem::exists(file, absent)) return {.account = faults, .applies = false};
    return {.account = fmt::format("there is no profile at {} yet", file.string()), .applies = false};
  }
  if (!llama::has_settings(context)) return {};
  if (words.empty()) return hand_down(command, false);
  const llama::Program program(words, words.back().ends_with("bench"));
  const llama::Options options({command.begin() + std::ssize(words), command.end()}, program.is_bench());
  if (!options.names_model() && (words.back().ends_with("server") || words.back() == "serve"))
    return hand_down(command, true);
  return llama::stored_settings(context, program, options, program.is_bench());
}

void add_settings(llama::CommandLine& command) {
  unsetenv("TFTUNE_LAUNCHER");  // The program may be asked for its devices.
  llama::Stored stored;
  try {
    stored = settings_for(command);
  } catch (const std::exception& error) {
    stored = {.account = fmt::format("{}{}", is_strict() ? "" : "added no settings: ", error.what()), .applies = false};
  }
  if (!stored.account.empty()) stored.applies ? warn(stored.account) : fall_short(stored.account);
  command.insert(command.end(), stored.additions.flags.begin(), stored.additions.flags.end());
  set_variables(stored.additions.environment);
}

[[noreturn]] void become(const RunArguments& arguments, llama::CommandLine command) {
  stop_recording();
  if (!arguments.recording.empty()) check_recording(arguments.recording);
  if (arguments.strict) setenv("TFTUNE_STRICT", "1", 1);
  set_path("TFTUNE_PROFILE", arguments.profile);
  add_settings(command);
  set_path("TFTUNE_RECORD", arguments.recording);
  if (arguments.explains) {
    setenv("TFTUNE_EXPLAIN", "1", 1);
    setenv("TFTUNE_COMMAND_PID", std::to_string(getpid()).c_str(), 1);
  }
  const std::filesystem::path plugin = llama::find_plugin(TFTUNE_INSTALLED_LIBRARIES);
  set_variables(llama::plugin_environment(plugin));
  reach_python(plugin.parent_path() / "tftune-startup", command);
  if (const std::string reason = llama::why_not_preloaded(command.front()); !reason.empty()) fall_short(reason);

  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  execvp(words.front(), words.data());
  reject("cannot start {}: {}", command.front(), std::strerror(errno));
}

}  // namespace

void add_run(CLI::App& app, Commands& commands, const std::vector<std::string>& words) {
  const auto arguments = std::make_shared<RunArguments>();
  CLI::App* parser = app.add_subcommand(
      "run", "Speed up llama.cpp or Ollama, or tune a Python program's Triton kernels: run -- COMMAND...");
  add_value(*parser, "--profile", arguments->profile, "FILE", "Default: the one that the library finds");
  add_value(*parser, "--record", arguments->recording, "FILE",
            "Add the command's calls to a file for `tune --workload`");
  parser->add_flag("--explain", arguments->explains,
                   "Print each op's share of the time and who ran it, or how each Triton kernel got its config");
  parser->add_flag("--strict", arguments->strict,
                   "End with code 4 if tftune would step aside, or the profile does not apply");
  parser->prefix_command();
  commands.push_back({parser, [=]() -> Exit {
                        if (const auto rest = parser->remaining(); !rest.empty())
                          reject("run does not take '{}'; the command and its options go after --", rest.front());
                        if (words.empty())
                          reject("run needs a command, as in: tftune run -- llama-server -m model.gguf");
                        become(*arguments, words);
                      }});
}

}  // namespace tftune::app

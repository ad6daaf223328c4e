#include "gate/harness/executables.hpp"

#include <fstream>

#include "base/fail.hpp"

namespace tftune {
namespace {

/// Linux limits one argument, such as a filter, to 128 KiB.
constexpr size_t most_filter_bytes = 30000;

/// $1 is the launcher. Each call leaves a folder, and a line in the index.
constexpr std::string_view recorder_script = R"sh(set -e
record=$(mktemp -d "$tftune_records/XXXXXX")
printf '%s\0' "$PWD" "$@" > "$record/words"
cat /proc/self/environ > "$record/environment"
echo "${record##*/}" >> "$tftune_records/index"
)sh";

constexpr std::string_view runner_script = R"sh(set -e
case " $* " in *" $timing_flag"[=\ ]*) ;; *) exec "$@" ;; esac
if $copies; then
  copy=$(mktemp -d "$tftune_records/XXXXXX")/${1##*/}
  cp "$1" "$copy"
  shift
  set -- "$copy" "$@"
fi
exec "$tftune_records/record" "$TFTUNE_LAUNCHER" "$@"
)sh";

/// Leaves out the variables whose names the shell cannot spell.
Environment read_environment(const std::filesystem::path& file) {
  Environment environment;
  for (const std::string& entry : null_ended(read_file(file, gibi))) {
    const auto end =
        std::ranges::find_if(entry, [](unsigned char one) { return std::isalnum(one) == 0 && one != '_'; });
    if (end != entry.end() && *end == '=') environment[{entry.begin(), end}] = {end + 1, entry.end()};
  }
  return environment;
}

/// Finds the executables that a command starts, without running their benchmarks.
class Interception {
 public:
  Interception(Program& program, const ExecutableFramework& framework)
      : program_(program), framework_(framework), folder_(program.scratch("records")) {
    std::filesystem::create_directory(folder_);
    write_script("record", recorder_script);
    write_script("tftune-runner", fmt::format("timing_flag={} copies={}\n{}", framework.timing_flag,
                                              framework.deletes_executables, runner_script));
    write_script("tool", fmt::format("export TFTUNE_LAUNCHER=\"$1\"\nshift\n{}\nexec \"$@\"\n", framework.hook));
  }

  std::vector<Invocation> invocations() {
    const Invocation whole_command{.script = std::string(trim(program_.command.text))};
    const std::string text = intercepted();
    if (text == whole_command.script && framework_.kind->tool.empty()) return {whole_command};
    // The tools split a runner's path at its spaces.
    const std::string runner = folder_ / "tftune-runner";
    const CommandResult result = program_.run(
        {.text = fmt::format("tftune_records={0} PATH=$PATH:{0}\n{1}\ncat /proc/self/environ > {0}/environment\n{2}",
                             shell_word(folder_.native()), framework_.hook, text),
         .environment = {{"TFTUNE_RUNNER",
                          runner.find_first_of(" \t\n'\"") == std::string::npos ? runner : "tftune-runner"}},
         .builds = !framework_.kind->tool.empty()});
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    std::vector<Invocation> found;
    std::ifstream index(folder_ / "index");
    for (std::string record; std::getline(index, record);) found.push_back(read_record(folder_ / record));
    std::vector<std::string_view> escaped = suites_that_ran(result);
    const bool hidden = found.empty() && std::erase(escaped, framework_.kind->title) > 0;
    if (hidden || !found.empty()) refuse_suites_beside(program_, escaped);
    if (hidden || (found.empty() && text == whole_command.script)) return {whole_command};
    return found;
  }

 private:
  void write_script(const char* name, std::string_view text) const {
    std::ofstream(folder_ / name) << fmt::format("#!/bin/sh\ntftune_records={}\n{}", shell_word(folder_.native()),
                                                 text);
    std::filesystem::permissions(folder_ / name, std::filesystem::perms::owner_all);
  }

  /// The command, with one of our scripts before each executable and tool of the framework that it names.
  std::string intercepted() {
    const std::string_view text = trim(program_.command.text);
    const LastCommand command(program_.command);
    std::string changed;
    size_t copied = 0;
    size_t launcher = text.size();  // Where it starts.
    bool settled = false;
    size_t step = 0;
    bool nested = false;
    for (const LastCommand::Word& word : command.all_words) {
      if (word.first) std::tie(step, launcher, settled) = std::tuple(word.start, text.size(), false);
      nested |= word.first && word.text.starts_with('(');
      if (settled || word.text.find('=') != std::string::npos) continue;
      const bool is_tool =
          !framework_.kind->tool.empty() && std::filesystem::path(word.text).filename() == framework_.kind->tool;
      if (is_tool || is_executable_with(find_program(word.text, word.folder, command.environment),
                                        framework_.kind->executable_marks)) {
        // Earlier steps may set up what this side needs in a folder that both use, so they precede each run.
        if (changed.empty() && !nested && !command.words.empty() &&
            step == command.all_words[command.all_words.size() - command.words.size()].start) {
          set_up_ = text.substr(0, step);
          set_up_builds_ = step > 0 && !is_tool;
        }
        const size_t from = std::min(launcher, word.start);
        changed += fmt::format("{}{} {} ", text.substr(copied, word.start - copied),
                               shell_word((folder_ / (is_tool ? "tool" : "record")).native()),
                               shell_word(text.substr(from, word.start - from)));
        copied = word.start;
        settled = true;
      } else if (launcher == text.size()) {
        launcher = word.start;
        settled = !is_launcher(word.text);
      }
    }
    return changed.append(text.substr(copied));
  }

  /// Keeps only what the command did to the environment, since the gate's own part differs from run to run.
  Invocation read_record(const std::filesystem::path& record) const {
    const std::vector<std::string> words = null_ended(read_file(record / "words", gibi));
    const Environment before = read_environment(folder_ / "environment");
    const Environment after = read_environment(record / "environment");
    std::error_code missing;
    Invocation invocation{.file = find_program(words.at(2), words[0], after),
                          .arguments = {words.begin() + 3, words.end()},
                          .before = set_up_ + words[1],
                          .script = fmt::format("cd {} || exit\n", shell_word(words[0]))};
    if (!set_up_builds_) invocation.built = std::filesystem::last_write_time(invocation.file, missing);
    std::ranges::set_difference(after, before, std::inserter(invocation.environment, invocation.environment.end()));
    for (const auto& [name, value] : invocation.environment)
      invocation.script += fmt::format("export {}={}\n", name, shell_word(value));
    for (const auto& variable : before) {
      if (!after.contains(variable.first)) invocation.script += fmt::format("unset {}\n", variable.first);
    }
    invocation.script += fmt::format("eval \"$ours\"\nexec {}", shell_word(words[2]));
    return invocation;
  }

  Program& program_;
  const ExecutableFramework& framework_;
  std::filesystem::path folder_;
  std::string set_up_;  ///< The steps before the suite, if that is the last and only one.
  bool set_up_builds_ = false;
};

class ExecutablesHarness final : public Harness {
 public:
  ExecutablesHarness(Program& program, ExecutableFramework framework)
      : Harness(program), framework_(std::move(framework)) {}

  std::vector<std::string> list() override {
    std::vector<Place> places;
    std::map<std::string, int> uses;
    for (Invocation& invocation : Interception(program_, framework_).invocations()) {
      SuiteExecutable& executable = *executables_.emplace_back(framework_.open(program_, std::move(invocation)));
      for (const std::string& name : executable.list()) {
        places.push_back({executables_.size() - 1, name});
        ++uses[name];
        start_seconds = std::max(start_seconds, executable.start_seconds);
      }
    }
    runs_tests = std::ranges::all_of(executables_, [](const auto& executable) { return executable->runs_tests; });
    const auto* const other = dynamic_cast<const ExecutablesHarness*>(baseline);
    std::vector<std::string> names;
    for (const Place& place : places) {
      const std::string full = fmt::format("{} ({})", place.name, executables_[place.executable]->label);
      const bool known = other != nullptr && other->names_.contains(full);
      names.push_back(known ? other->names_.at(full) : uses[place.name] > 1 ? full : place.name);
      names_[full] = names.back();
      places_.try_emplace(names.back(), place);
    }
    return names;
  }

  Readings run(std::span<const std::string> names, double seconds, std::string& failure) override {
    std::map<size_t, std::vector<std::string>> groups;
    std::map<size_t, size_t> bytes;
    Readings readings;
    for (const std::string& name : names) {
      const size_t executable = places_.at(name).executable;
      groups[executable].push_back(name);
      if ((bytes[executable] += name.size()) < most_filter_bytes) continue;
      readings.merge(run_group(groups.extract(executable).mapped(), seconds, failure));
      bytes[executable] = 0;
    }
    for (const auto& group : groups) readings.merge(run_group(group.second, seconds, failure));
    return readings;
  }

 private:
  struct Place {
    size_t executable;
    std::string name;  ///< As that executable has it.
  };

  Readings run_group(const std::vector<std::string>& names, double seconds, std::string& failure) {
    SuiteExecutable& executable = *executables_[places_.at(names.front()).executable];
    std::vector<std::string> own_names(names.size());
    std::ranges::transform(names, own_names.begin(), [&](const std::string& name) { return places_.at(name).name; });
    std::string own_failure;
    executable.peak_bytes = 0;
    const Readings own = executable.run(own_names, seconds, own_failure);
    Readings readings;
    for (size_t index = 0; index < names.size(); ++index) {
      if (own.contains(own_names[index]))
        (readings[names[index]] = own.at(own_names[index])).peak_bytes = executable.peak_bytes;
    }
    if (own_failure.empty()) return readings;
    failure = own_failure;
    // A run that fails after its last benchmark, as in a check for leaks, counts against those that it ran.
    const bool explained = readings.size() < names.size() || std::ranges::any_of(own, [](const auto& reading) {
                             return reading.second.state == Reading::State::failed;
                           });
    return explained ? readings : Readings();
  }

  ExecutableFramework framework_;
  std::vector<std::unique_ptr<SuiteExecutable>> executables_;
  std::map<std::string, Place> places_;
  std::map<std::string, std::string> names_;  ///< By the name with its executable's label.
};

}  // namespace

CommandResult SuiteExecutable::start(const std::vector<std::string>& arguments, const Environment& environment) {
  std::error_code missing;
  if (invocation_.built && *invocation_.built != std::filesystem::last_write_time(invocation_.file, missing)) {
    reject("{}'s {} was built again by a later step; give each side and suite a build folder of its own",
           side_name(program_.side), invocation_.file.string());
  }
  // The harness's variables go after the user's, which they replace.
  std::string ours;
  for (const auto& [name, value] : environment) ours += fmt::format("export {}={}\n", name, shell_word(value));
  const bool hidden = invocation_.file.empty();
  const std::filesystem::path script = program_.scratch("start.sh");
  if (!hidden) std::ofstream(script) << fmt::format("ours={}\n{} \"$@\"\n", shell_word(ours), invocation_.script);
  const std::string text =
      hidden ? ours + invocation_.script : invocation_.before + "/bin/sh " + shell_word(script.native());
  // Benchmarks may log more than a program's kept output holds.
  CommandResult result = program_.run({.text = text, .arguments = arguments, .whole_output = true});
  peak_bytes = std::max(peak_bytes, result.peak_bytes);
  return result;
}

std::vector<std::string> SuiteExecutable::arguments_without(const std::set<std::string>& with_value,
                                                            const std::set<std::string>& switches) const {
  std::vector<std::string> kept;
  for (size_t at = 0; at < invocation_.arguments.size(); ++at) {
    const std::string& argument = invocation_.arguments[at];
    const size_t dashes = std::min(argument.find_first_not_of('-'), argument.size());
    const size_t end = argument.find_first_of("=:");
    const std::string flag = dashes > 0 ? argument.substr(dashes, end - dashes) : "";
    if (with_value.contains(flag)) {
      at += end == std::string::npos ? 1 : 0;
    } else if (!switches.contains(flag)) {
      kept.push_back(argument);
    }
  }
  return kept;
}

std::unique_ptr<Harness> executables_harness(Program& program, const ExecutableFramework& framework) {
  return std::make_unique<ExecutablesHarness>(program, framework);
}

}  // namespace tftune

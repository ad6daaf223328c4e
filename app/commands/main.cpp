#include <csignal>

#include "commands/commands.hpp"
#include "render/terminal.hpp"
#include "runtime/context.hpp"
#include "tftune/error.hpp"
#include "tune/worker/worker.hpp"

namespace tftune::app {
namespace {

std::atomic<bool> interrupted{false};

Exit complain(Exit exit, std::string_view message) {
  warn(message);
  return exit;
}

/// Leaves out what each option needs and excludes. A wrong combination gets its own message.
class HelpFormatter final : public CLI::Formatter {
  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_type_size() == 0) return "";
    const std::string type = option->get_type_name();
    return fmt::format("{}{}{}", type.empty() ? "" : " " + type, option->get_expected_max() > 1 ? " ..." : "",
                       option->get_required() ? " REQUIRED" : "");
  }
};

Exit run(int argc, char** argv) {
  // A file size limit is then an error that can be reported.
  // This comes first, since Clang's OpenMP writes a file as it starts.
  if (std::signal(SIGXFSZ, [](int /*signal*/) {}) == SIG_IGN) std::signal(SIGXFSZ, SIG_IGN);  // `run` passes that on.
  restore_starting_cpus();
  CLI::App app(
      "tftune finds the fastest kernel settings for a machine, and writes them to a profile that its library reads.",
      "tftune");
  app.set_version_flag("--version", fmt::format("tftune {}", version()));
  app.require_subcommand(0, 1);
  app.formatter(std::make_shared<HelpFormatter>());
  // The parser would alter another program's arguments, such as "[a,b]".
  const std::string_view name = argc > 1 ? argv[1] : "";
  char** const end = argv + argc;
  char** const own_end =
      name == "run" || name == "bench" || name == "tune" ? std::find(argv, end, std::string_view("--")) : end;
  const std::vector<std::string> words(own_end == end ? end : own_end + 1, end);
  Commands commands;
  for (const auto add : {add_detect, add_ops}) add(app, commands);
  for (const auto add : {add_bench, add_tune}) add(app, commands, words);
  for (const auto add : {add_gate, add_profile, add_layout, add_report}) add(app, commands);
  commands.push_back({app.add_subcommand("worker")->group(""), [] {
                        serve_worker();
                        return Exit::success;
                      }});
  add_run(app, commands, words);
  // The command line being completed is unfinished, so it must not reach the parser.
  if (name == "complete") {
    complete(app, {argv + 2, end});
    return Exit::success;
  }
  std::string help_flag = "--help";
  if (name == "help") {
    std::rotate(argv + 1, argv + 2, end);
    end[-1] = help_flag.data();
  }
  try {
    app.parse(static_cast<int>(own_end - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::success : Exit::bad_input;
  }
  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.run();
  }
  fmt::print(stderr, "{}", app.help());
  return Exit::bad_input;
}

Exit run_and_report(int argc, char** argv) {
  try {
    const Exit exit = run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      return complain(Exit::machine_failed, "cannot write the results to standard output");
    return exit;
  } catch (const Error& error) {
    return complain(error.kind() == ErrorKind::invalid_input ? Exit::bad_input : Exit::machine_failed, error.what());
  } catch (const Stopped& stop) {
    return complain(Exit::interrupted, stop.what());
  } catch (const std::bad_alloc&) {
    return complain(Exit::machine_failed, "out of memory");
  } catch (const std::exception& error) {
    return complain(Exit::machine_failed, error.what());
  }
}

}  // namespace

Context context_with(const std::string& profile, int threads) {
  Context context({.use_profile = profile.empty(), .threads = threads, .on_warning = warn});
  if (!profile.empty()) profile_of(context).load({.profile = profile}, true);
  return context;
}

WorkerOptions start_measuring(bool under_load) {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  if (struct sigaction hangup{}; sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);  // Unless nohup has asked to go on.
  // The results are worth storing even if nobody reads the output any more. Unlike SIG_IGN, a handler is not inherited.
  std::signal(SIGPIPE, [](int /*signal*/) {});
  return {.command = {"/proc/self/exe", "worker"}, .interrupted = &interrupted, .under_load = under_load};
}

CLI::Option* add_under_load(CLI::App& parser, bool& under_load) {
  under_load = under_load_by_environment();
  return parser.add_flag("--under-load", under_load,
                         "The machine's load is the deployment's own, so accept what is measured under it");
}

}  // namespace tftune::app

// NOLINTNEXTLINE(bugprone-exception-escape): only a failure to print the last message can escape
int main(int argc, char** argv) { return static_cast<int>(tftune::app::run_and_report(argc, argv)); }

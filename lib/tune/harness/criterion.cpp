// Criterion, for Rust: `cargo bench`, or a benchmark's executable. It has only a wall clock.
#include <numeric>

#include "base/fail.hpp"
#include "tune/harness/harness.hpp"

namespace tftune {
namespace {

bool is_cargo_bench(const LastCommand& command) {
  const auto cargo = std::ranges::find_if(
      command.words, [](const std::string& word) { return std::filesystem::path(word).filename() == "cargo"; });
  return std::find(cargo, command.words.end(), "bench") != command.words.end();
}

double sum_at(const Json& sample, const char* key) {
  const Json& numbers = array_at(sample, key);
  return std::accumulate(numbers.begin(), numbers.end(), 0.0,
                         [](double sum, const Json& one) { return sum + (one.is_number() ? one.get<double>() : NAN); });
}

class Criterion final : public Harness {
 public:
  explicit Criterion(Program& program) : Harness(program) {
    const LastCommand command(program.command);
    const auto has = [&](std::string_view start) {
      return std::ranges::any_of(command.words, [&](const std::string& word) { return word.starts_with(start); });
    };
    const bool has_separator = std::ranges::count(command.words, "--") > 0;
    if (!is_cargo_bench(command)) {
      if (!has("--bench")) first_arguments_ = {"--bench"};  // Without it, the executable only tests its benchmarks.
    } else if (!has_separator) {
      // Cargo would also run the library's own harness, which refuses Criterion's options.
      if (!has("--bench")) first_arguments_ = {"--bench", "*"};
      first_arguments_.emplace_back("--");
    }
  }

  std::vector<std::string> list() override {
    const CommandResult result = run_with({"--list"});
    if (!result.failure.empty()) throw ListingFailed(result.failure);
    std::vector<std::string> names;
    for (const std::string& line : split(result.output, '\n')) {
      if (line.ends_with(": bench") || line.ends_with(": benchmark")) names.push_back(line.substr(0, line.rfind(':')));
    }
    // Before version 0.4, times are whole seconds.
    if (!run_with({"--list", "--warm-up-time", seconds_}).failure.empty()) seconds_ = "1";
    return names;
  }

  Readings run(std::span<const std::string> names, Clock /*clock*/, double /*seconds*/, std::string& failure) override {
    const std::string& name = names.front();
    // The list has the start of a long name, and three dots.
    const bool shortened = name.size() > 100 && name.ends_with("...");
    const std::string filter =
        "^" + regex_literal(name.substr(0, name.size() - (shortened ? 3 : 0))) + (shortened ? "" : "$");
    const CommandResult result = run_with({filter, "--warm-up-time", seconds_, "--measurement-time", seconds_,
                                           "--sample-size", "10", "--nresamples", "10", "--noplot"});
    failure = result.failure;
    if (!failure.empty()) return {};
    std::error_code none;
    for (const auto& file : std::filesystem::recursive_directory_iterator(home_, none)) {
      if (!file.path().native().ends_with("/new/sample.json")) continue;
      const Json sample = read_json(file, gibi);
      return {{name, {.ns = sum_at(sample, "times") / sum_at(sample, "iters"), .peak_bytes = result.peak_bytes}}};
    }
    return {};
  }

 private:
  /// The results go to an empty folder, so the user's own stay as they are.
  CommandResult run_with(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), first_arguments_.begin(), first_arguments_.end());
    home_ = program_.scratch("criterion");
    return program_.run(arguments, {{"CRITERION_HOME", home_}});
  }

  std::vector<std::string> first_arguments_;
  std::string seconds_ = "0.05";
  std::filesystem::path home_;
};

}  // namespace

const HarnessKind criterion_harness{
    "criterion",
    "Criterion",
    [](const LastCommand& command) {
      return is_cargo_bench(command) ||
             starts_executable_with(command, {"This executable is a Criterion.rs benchmark."});
    },
    ": Warming up for ",
    0.025,
    [](Program& program) -> std::unique_ptr<Harness> { return std::make_unique<Criterion>(program); }};

}  // namespace tftune

#include "gate/harness/harness.hpp"

#include <array>
#include <cmath>
#include <fstream>
#include <set>

#include "base/fail.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

/// What frameworks without a harness print. Each runs a benchmark for a set time.
constexpr std::pair<std::string_view, std::string_view> other_frameworks[] = {{"|    err% |", "nanobench"},
                                                                              {"sec per loop", "timeit"},
                                                                              {"Mean +- std dev:", "pyperf"},
                                                                              {" ns/iter (+/- ", "Rust's libtest"},
                                                                              {"│ slowest", "Divan"},
                                                                              {"# JMH version:", "JMH"},
                                                                              {" runs sampled)", "Benchmark.js"},
                                                                              {"Rel. StdDev", "pytest-codspeed"},
                                                                              {"Time (mean ± σ):", "hyperfine"},
                                                                              {"BenchmarkDotNet", "BenchmarkDotNet"}};

/// Whether the last command, or one whose output goes elsewhere, has the tool's name, and the subcommand after it.
bool runs_subcommand(const LastCommand& command, std::string_view tool, std::string_view subcommand) {
  std::vector<std::string> words = command.words;
  if (words.empty()) std::ranges::transform(command.all_words, std::back_inserter(words), &LastCommand::Word::text);
  const auto found = std::ranges::find_if(
      words, [&](const std::string& word) { return std::filesystem::path(word).filename() == tool; });
  return std::find(found, words.end(), subcommand) != words.end();
}

bool starts_executable_with(const LastCommand& command, const std::vector<std::string_view>& marks) {
  bool launched = false;
  for (const std::string& word : command.words) {
    if (word.find('=') != std::string::npos) continue;
    if (is_executable_with(find_program(word, command.folder, command.environment), marks)) return true;
    launched |= is_launcher(word);
    if (!launched) break;
  }
  return false;
}

}  // namespace

bool is_executable_with(const std::filesystem::path& file, const std::vector<std::string_view>& marks) {
  constexpr size_t overlap = 100;
  std::ifstream input(file, std::ios::binary);
  std::string block(mebi, '\0');
  for (bool first = true; input; first = false, input.seekg(-std::streamoff{overlap}, std::ios::cur)) {
    input.read(block.data(), std::ssize(block));
    const std::string_view bytes(block.data(), input.gcount());
    if (first && !bytes.starts_with("\177ELF")) return false;
    if (std::ranges::any_of(marks, [&](std::string_view mark) { return bytes.find(mark) != bytes.npos; })) return true;
  }
  return false;
}

bool is_launcher(const std::string& word) {
  static const std::set<std::string> launchers{"chrt",    "env",     "exec",    "nice",
                                               "numactl", "setarch", "taskset", "timeout"};
  return launchers.contains(std::filesystem::path(word).filename());
}

std::span<const HarnessKind* const> harness_kinds() {
  static constexpr std::array kinds{&pytest_harness, &criterion_harness, &go_harness,
                                    &gbench_harness, &catch2_harness,    &process_harness};
  return kinds;
}

const HarnessKind& kind_shown_by(const LastCommand& command) {
  const auto name_of = [](const std::string& word) { return std::filesystem::path(word).filename().string(); };
  for (const HarnessKind* kind : harness_kinds()) {
    if (std::ranges::find_first_of(command.words, kind->programs, {}, name_of) != command.words.end() ||
        (!kind->tool.empty() && runs_subcommand(command, kind->tool, kind->subcommand)) ||
        (!kind->executable_marks.empty() && starts_executable_with(command, kind->executable_marks)))
      return *kind;
  }
  return process_harness;
}

std::vector<std::string_view> suites_that_ran(const CommandResult& result) {
  const std::string printed = result.output + result.errors;
  std::vector<std::string_view> titles;
  for (const HarnessKind* kind : harness_kinds()) {
    if (!kind->output_mark.empty() && printed.find(kind->output_mark) != std::string::npos)
      titles.push_back(kind->title);
  }
  for (const auto& [mark, title] : other_frameworks) {
    if (printed.find(mark) != std::string::npos) titles.push_back(title);
  }
  if (!result.printed_ns.empty()) titles.emplace_back("a program that prints its own times");
  return titles;
}

void refuse_suites_beside(const Program& program, const std::vector<std::string_view>& titles) {
  if (titles.empty()) return;
  reject("in {}, {} runs beside another suite, and would not be compared; give each a gate of its own",
         side_name(program.side), titles.front());
}

void refuse_hidden_suite(const HarnessKind& kind, const std::string& obstacle) {
  reject(
      "the command runs a {} suite that the gate cannot drive ({}), and the time of the whole process would not show a "
      "slowdown. Give --cmd the suite's own command, with no pipe or redirection, and put what must come before it in "
      "--build. If a script passes its arguments on to the suite, add --harness {}",
      kind.title, obstacle, kind.name);
}

/// A closing square or curly bracket is no special character, and a POSIX expression may not escape it.
std::string regex_literal(std::string_view text) {
  std::string literal;
  for (const char letter : text) {
    if (std::string_view(R"(\.^$|?*+()[{)").find(letter) != std::string_view::npos) literal += '\\';
    literal += letter;
  }
  return literal;
}

/// A program that ends at once may spare the shell its wait, so this one sleeps, and the sleep is taken off again.
int64_t shell_waits(Program& program) {
  std::vector<double> waits(5);
  for (double& count : waits)
    count = static_cast<double>(program.run({.text = "/bin/sleep 0.005", .unwatched = true}).waits);
  return std::llround(median(waits)) - 1;
}

Usage usage_of(const CommandResult& result, int64_t usual_waits) {
  // A shell and its child overlap for a moment.
  const bool parallel = result.cpu_ns > 1.02 * result.wall_ns + 2e5;
  return {result.wall_ns, result.cpu_ns, parallel, result.waits - usual_waits, result.written_bytes, true};
}

}  // namespace tftune

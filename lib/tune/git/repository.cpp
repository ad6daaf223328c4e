#include "tune/git/repository.hpp"

#include <sys/file.h>

#include <fstream>

#include "base/fail.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// Builds and checkouts take as long as they take.
constexpr double longest_build_seconds = 1e6;

constexpr size_t shown_build_lines = 30;

/// A kept build must not be compared with one from other tools.
std::string toolchain_stamp() {
  const CpuInfo cpu = detect_cpu();
  std::string stamp = fmt::format("{} {}", cpu.model, cpu.isa);
  for (const char* tool : {"cc", "c++", "gcc", "g++", "clang", "clang++", "rustc", "python3"})
    stamp += file_stamp(find_program(tool, {}));
  for (const char* name : {"CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "RUSTFLAGS", "RUSTUP_TOOLCHAIN",
                           "CMAKE_BUILD_TYPE"}) {
    if (const char* const value = std::getenv(name)) stamp += fmt::format("{}={};", name, value);
  }
  return stamp;
}

}  // namespace

Repository::Repository(Options options) : options_(std::move(options)) {
  // A git hook sets these, and they would lead every command in a checkout back to the user's repository.
  for (const char* name : {"GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"}) unsetenv(name);
  const CommandResult result = try_git({"rev-parse", "--show-toplevel"});
  if (!result.failure.empty()) reject("--base needs a git repository: {}", result.failure);
  top_ = result.output.substr(0, result.output.size() - 1);
  prefix_ = fs::relative(fs::current_path(), top_);
}

CommandResult Repository::try_git(std::vector<std::string> arguments, const fs::path& folder,
                                  const Environment& environment) {
  // Without the first option, `git status` would rewrite the user's index.
  arguments.insert(arguments.begin(),
                   {"git", "--no-optional-locks", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"});
  return workers_.run(
      arguments,
      {.folder = folder, .timeout_seconds = longest_build_seconds, .keep_output = true, .environment = environment});
}

std::string Repository::git(const std::vector<std::string>& arguments, const fs::path& folder,
                            const Environment& environment) {
  const CommandResult result = try_git(arguments, folder, environment);
  if (!result.failure.empty()) reject("git {} failed: {}", fmt::join(arguments, " "), result.failure);
  return std::string(trim(result.output));
}

std::string Repository::merge_base(const std::string& reference) {
  const bool shallow = git({"rev-parse", "--is-shallow-repository"}) == "true";
  const char* const advice =
      "; this clone is shallow, so fetch its history with `git fetch --unshallow origin "
      "'+refs/heads/*:refs/remotes/origin/*'`, "
      "or in GitHub Actions check out with `fetch-depth: 0`";
  // A checkout in CI has its branches only as the remote's.
  for (const std::string& name : {reference, "origin/" + reference}) {
    const CommandResult commit = try_git({"rev-parse", "--verify", "--quiet", "--end-of-options", name + "^{commit}"});
    if (!commit.failure.empty()) continue;
    const CommandResult base = try_git({"merge-base", "HEAD", std::string(trim(commit.output))});
    if (!base.failure.empty()) reject("HEAD and {} have no commit in common{}", name, shallow ? advice : "");
    return std::string(trim(base.output));
  }
  reject("--base: this repository has no commit or branch '{}'{}", reference, shallow ? advice : "");
}

bool Repository::has_changes() { return !git({"status", "--porcelain"}).empty(); }

std::vector<std::string> Repository::suspects(const std::string& bad, const std::vector<std::string>& good) {
  std::vector<std::string> arguments{"rev-list", "--bisect-all", bad, "--not"};
  arguments.insert(arguments.end(), good.begin(), good.end());
  std::vector<std::string> commits = split(git(arguments), '\n');
  for (std::string& commit : commits) commit = commit.substr(0, commit.find(' '));
  std::erase(commits, "");
  return commits;
}

/// The source's own git writes the files, so that its filters apply, and a partial clone fetches what it lacks.
void Repository::check_out(const fs::path& source, const std::string& commit, const fs::path& target) {
  const fs::path store = source / git({"rev-parse", "--git-common-dir"}, source);
  const fs::path own = target / ".git";
  git({"init", "--quiet", "--template=", "--object-format=" + git({"rev-parse", "--show-object-format"}, source),
       target});
  std::ofstream(own / "objects/info/alternates") << (store / "objects").string() << '\n';
  if (fs::exists(store / "shallow")) fs::copy(store / "shallow", own / "shallow");
  std::ofstream(own / "HEAD") << commit << '\n';
  // Builds often take their version from `git describe`.
  std::ofstream(own / "packed-refs") << try_git({"show-ref", "--tags"}, source).output;
  git({"-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "--work-tree=" + target.string(), "read-tree",
       "--no-recurse-submodules", "--reset", "-u", commit},
      source, {{"GIT_INDEX_FILE", own / "index"}});
  // "MODE TYPE HASH\tPATH" for each folder and submodule.
  for (const std::string& line : split(git({"ls-tree", "-r", "-d", "-z", commit}, source), '\0')) {
    constexpr std::string_view submodule = "160000 commit ";
    if (!line.starts_with(submodule)) continue;
    const size_t tab = line.find('\t');
    const std::string path = line.substr(tab + 1);
    // One that the user has not checked out stays empty here too.
    if (!fs::exists(source / path / ".git")) continue;
    in_context(fmt::format("the submodule {} may need a `git fetch`", path),
               [&] { check_out(source / path, line.substr(submodule.size(), tab - submodule.size()), target / path); });
  }
}

void Repository::build(const fs::path& folder, const std::string& what) {
  if (options_.build.empty()) return;
  if (options_.on_build) options_.on_build(what);
  const CommandResult result =
      workers_.run({"/bin/sh", "-c", "exec 2>&1\n" + options_.build},
                   {.folder = folder, .timeout_seconds = longest_build_seconds, .keep_output = true});
  if (result.failure.empty()) return;
  const std::vector<std::string> lines = split(trim(result.output), '\n');
  throw BuildFailed(fmt::format("{}\nthe build of {} failed: {}",
                                fmt::join(std::span(lines).last(std::min(lines.size(), shown_build_lines)), "\n"), what,
                                result.failure));
}

Checkout Repository::built_tree() {
  build({}, "your tree");
  return {top_, {}};
}

Checkout Repository::built(const std::string& commit) {
  Checkout checkout;
  fs::path checkouts = cache_folder("checkouts");
  if (checkouts.empty()) checkouts = (checkout.scratch = std::make_shared<ScratchFolder>())->path();
  const fs::path entry =
      checkouts / hashed_name(dump({top_.string(), prefix_.string(), commit, options_.build, toolchain_stamp()}));
  checkout.top = entry / "tree";
  checkout.folder = checkout.top / prefix_;
  const bool again = options_.fresh && rebuilt_.insert(commit).second;
  checkout.lock = complete_entry(entry, again, [&] {
    check_out(top_, commit, checkout.top);
    if (!fs::is_directory(checkout.folder))
      throw BuildFailed(fmt::format("{} has no folder {}", describe(commit), prefix_.string()));
    build(checkout.folder, describe(commit));
    trim_cache(checkouts, cache_limit_bytes());
  });
  return checkout;
}

}  // namespace tftune

#include "gate/git/repository.hpp"

#include <fstream>

#include "base/fail.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// An index has "MODE HASH STAGE\tPATH" for each file and submodule.
fs::path indexed_path(const std::string& record) { return record.substr(record.find('\t') + 1); }

/// A copy of what a build has left would pass for up to date, or lead back to the user's tree.
bool is_build_output(const fs::path& top, const fs::path& place, const Sources& tracked) {
  fs::path folder;
  for (const fs::path& name : place) {
    if (name == "CMakeCache.txt" || name == "CMakeFiles") return true;
    if (tracked.holds(folder /= name)) continue;
    std::error_code unreadable;
    for (const char* mark : {"CMakeCache.txt", "CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "meson-private"}) {
      if (fs::exists(top / folder / mark, unreadable)) return true;
    }
  }
  return !fs::is_symlink(top / place) && is_compiled(top / place);
}

}  // namespace

Repository::Repository(const WorkerOptions& workers) : tools_(workers) {
  // A git hook sets these, and they would lead every command in a checkout back to the user's repository.
  for (const char* name : {"GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"}) unsetenv(name);
  const CommandResult result = try_git({"rev-parse", "--show-toplevel"});
  if (!result.failure.empty()) reject("--base needs a git repository: {}", result.failure);
  top_ = result.output.substr(0, result.output.size() - 1);
}

CommandResult Repository::try_git(std::vector<std::string> arguments, const fs::path& folder,
                                  const Environment& environment, std::string_view input) {
  // Without the first option, `git status` would rewrite the user's index.
  arguments.insert(arguments.begin(), {"git", "--no-optional-locks", "-c", "core.hooksPath=/dev/null", "-c",
                                       "core.fsmonitor=false", "-c", "core.splitIndex=false"});
  return tools_.run(arguments, folder, environment, input);
}

std::string Repository::git(const std::vector<std::string>& arguments, const fs::path& folder,
                            const Environment& environment, std::string_view input) {
  CommandResult result = try_git(arguments, folder, environment, input);
  if (!result.failure.empty()) reject("git {} failed: {}", fmt::join(arguments, " "), result.failure);
  if (result.output.ends_with('\n')) result.output.pop_back();
  return result.output;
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

std::vector<std::string> Repository::messages(const std::string& base) {
  return null_ended(git({"log", "-z", "--no-show-signature", "--format=%B", base + "..HEAD", "--"}));
}

Sources Repository::snapshot() {
  Sources sources;
  add_snapshot({}, sources);
  return sources;
}

/// The files are copied as they are: `git add` would touch the user's objects, and run filters that store more.
void Repository::add_snapshot(const fs::path& place, Sources& sources) {
  const fs::path origin = top_ / place;
  const std::string index = git({"ls-files", "--stage", "-z"}, origin);
  if (const CommandResult commit = try_git({"rev-parse", "--verify", "HEAD"}, origin); commit.failure.empty())
    sources.parts.push_back({place, origin, std::string(trim(commit.output)), index});
  const auto add = [&](const fs::path& file) {
    const fs::file_status status = fs::symlink_status(top_ / file);
    if (fs::is_directory(status) && fs::exists(top_ / file / ".git")) return add_snapshot(file, sources);
    // The index still has the files of a folder that a link has replaced.
    const fs::path folder = (top_ / file).parent_path();
    if (fs::exists(status) && !fs::is_other(status) && fs::canonical(folder) == folder)
      sources.files[file] = top_ / file;
  };
  for (const std::string& record : null_ended(index)) add(place / indexed_path(record));
  std::vector<fs::path> untracked;
  for (std::string& name : null_ended(git({"ls-files", "--others", "--exclude-standard", "-z"}, origin))) {
    if (name.ends_with('/')) name.pop_back();
    if (!is_build_output(top_, place / name, sources)) untracked.push_back(place / name);
  }
  std::ranges::for_each(untracked, add);
  sources.untracked.insert(untracked.begin(), untracked.end());
}

Sources Repository::exported(const std::string& commit, const fs::path& folder) {
  Sources sources;
  fs::remove_all(folder);
  add_export({}, commit, folder, sources);
  return sources;
}

/// The user's own git writes the files, so that its filters and sparse patterns apply, as they did to the user's tree.
void Repository::add_export(const fs::path& place, const std::string& commit, const fs::path& folder,
                            Sources& sources) {
  const fs::path origin = top_ / place;
  const fs::path target = folder / "files" / place;
  fs::create_directories(target);
  fs::remove(folder / "index");
  const Environment own{{"GIT_INDEX_FILE", folder / "index"}, {"GIT_WORK_TREE", target}};
  git({"-c", "index.sparse=false", "read-tree", "--no-recurse-submodules", "--reset", "-u", commit}, origin, own);
  const std::string index = git({"ls-files", "--stage", "--full-name", "-z"}, origin, own);
  sources.parts.push_back({place, origin, commit, index});
  for (const std::string& record : null_ended(index)) {
    const fs::path path = indexed_path(record);
    // A submodule that the user has not checked out stays empty here too.
    if (record.starts_with("160000 ") && fs::exists(origin / path / ".git")) {
      in_context(fmt::format("the submodule {} may need a `git fetch`", path.string()),
                 [&] { add_export(place / path, split(record, ' ')[1], folder, sources); });
    } else if (fs::exists(fs::symlink_status(target / path))) {
      sources.files[place / path] = target / path;
    }
  }
}

void Repository::attach(const Sources& sources, const fs::path& copy) {
  for (const auto& [place, origin, commit, index] : sources.parts) {
    const fs::path store = origin / git({"rev-parse", "--git-common-dir"}, origin);
    const fs::path own = copy / place / ".git";
    git({"init", "--quiet", "--template=", "--object-format=" + git({"rev-parse", "--show-object-format"}, origin),
         copy / place},
        {}, {{"GIT_DEFAULT_REF_FORMAT", "files"}});
    std::ofstream(own / "objects/info/alternates") << (store / "objects").string() << '\n';
    if (fs::exists(store / "shallow")) fs::copy(store / "shallow", own / "shallow");
    std::ofstream(own / "HEAD") << commit << '\n';
    std::ofstream(own / "packed-refs") << try_git({"show-ref", "--tags"}, origin).output;
    git({"update-index", "-z", "--index-info"}, copy / place, {}, index);
    try_git({"update-index", "-q", "--ignore-submodules", "--refresh"}, copy / place);
  }
}

}  // namespace tftune

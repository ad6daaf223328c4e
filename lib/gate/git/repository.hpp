// The git repository around the working directory, which is only read.
#pragma once

#include "gate/git/sources.hpp"
#include "gate/tool_runner.hpp"
#include "tftune/error.hpp"

namespace tftune {

/// A build's command failed.
struct BuildFailed : Error {
  explicit BuildFailed(const std::string& message) : Error(ErrorKind::invalid_input, message) {}
};

class Repository {
 public:
  /// Throws if the working directory is in no repository.
  explicit Repository(const WorkerOptions& workers);

  const std::filesystem::path& top() const { return top_; }

  /// The latest commit that HEAD and `reference` share. Throws, with advice for a shallow clone, if there is none.
  std::string merge_base(const std::string& reference);

  std::string head() { return git({"rev-parse", "HEAD"}); }
  bool has_changes();

  /// The short hash and the subject.
  std::string describe(const std::string& commit) {
    return git({"log", "-1", "--no-show-signature", "--format=%h %s", commit});
  }

  /// The full messages of the commits that HEAD has and `base` lacks, the latest first.
  std::vector<std::string> messages(const std::string& base);

  /// The commits that lead to `bad`, itself included, and to none of `good`. Those that halve them best come first.
  std::vector<std::string> suspects(const std::string& bad, const std::vector<std::string>& good);

  /// The user's tree as it is, without ignored files, and without untracked ones that a build has left.
  Sources snapshot();

  /// The files of a commit, which are written under `folder`. That is emptied first.
  Sources exported(const std::string& commit, const std::filesystem::path& folder);

  /// Makes a copy of the sources a repository, since builds often ask git for their version. It borrows the user's
  /// objects. It is no worktree, which git would list in the user's repository until someone pruned it.
  void attach(const Sources& sources, const std::filesystem::path& copy);

 private:
  CommandResult try_git(std::vector<std::string> arguments, const std::filesystem::path& folder = {},
                        const Environment& environment = {}, std::string_view input = {});

  /// What it printed, without a last newline. Throws if it fails.
  std::string git(const std::vector<std::string>& arguments, const std::filesystem::path& folder = {},
                  const Environment& environment = {}, std::string_view input = {});

  void add_snapshot(const std::filesystem::path& place, Sources& sources);
  void add_export(const std::filesystem::path& place, const std::string& commit, const std::filesystem::path& folder,
                  Sources& sources);

  ToolRunner tools_;
  std::filesystem::path top_;
};

}  // namespace tftune

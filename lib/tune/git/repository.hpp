// The git repository around the working directory, and built checkouts of its commits.
//
// A checkout lies in the cache and borrows the repository's objects. It is no worktree of git's own, since git would
// list that in the user's repository until someone pruned it.
#pragma once

#include <set>

#include "tftune/error.hpp"
#include "tune/harness/program.hpp"

namespace tftune {

/// Holds a checkout in the cache for as long as it lives.
struct Checkout {
  std::filesystem::path top;
  std::filesystem::path folder;  ///< The one that corresponds to the working directory.
  Descriptor lock{};
  std::shared_ptr<ScratchFolder> scratch{};  ///< Where it lies if there is no cache.
};

/// A build's command failed.
struct BuildFailed : Error {
  explicit BuildFailed(const std::string& message) : Error(ErrorKind::invalid_input, message) {}
};

class Repository {
 public:
  struct Options {
    std::string build;   ///< A shell command, or empty.
    bool fresh = false;  ///< Builds a commit again even if the cache has it.
    WorkerOptions workers;
    std::function<void(const std::string& what)> on_build{};
  };

  /// Throws if the working directory is in no repository.
  explicit Repository(Options options);

  /// The latest commit that HEAD and `reference` share. Throws, with advice for a shallow clone, if there is none.
  std::string merge_base(const std::string& reference);

  /// The user's own tree, with its uncommitted changes, after the build. Throws BuildFailed.
  Checkout built_tree();

  /// Throws BuildFailed.
  Checkout built(const std::string& commit);

  std::string head() { return git({"rev-parse", "HEAD"}); }
  bool has_changes();

  /// The short hash and the subject.
  std::string describe(const std::string& commit) {
    return git({"log", "-1", "--no-show-signature", "--format=%h %s", commit});
  }

  /// The commits that lead to `bad`, itself included, and to none of `good`. Those that halve them best come first.
  std::vector<std::string> suspects(const std::string& bad, const std::vector<std::string>& good);

 private:
  CommandResult try_git(std::vector<std::string> arguments, const std::filesystem::path& folder = {},
                        const Environment& environment = {});

  /// What it printed. Throws if it fails.
  std::string git(const std::vector<std::string>& arguments, const std::filesystem::path& folder = {},
                  const Environment& environment = {});

  void check_out(const std::filesystem::path& source, const std::string& commit, const std::filesystem::path& target);
  void build(const std::filesystem::path& folder, const std::string& what);

  Options options_;
  WorkerPool workers_{options_.workers};
  std::filesystem::path top_, prefix_;
  std::set<std::string> rebuilt_;
};

}  // namespace tftune

// The sides of `gate --base`: checkouts in the cache that differ by the change and by nothing else.
//
// Their paths have one length, and stay the same from one gate to the next. Each is built by the same steps, in an
// environment that leads to its own files where the user's leads to the user's.
#pragma once

#include "gate/git/repository.hpp"
#include "gate/request.hpp"
#include "gate/sides/provenance.hpp"
#include "gate/sides/python.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {

class Sides {
 public:
  /// Throws for a path that cannot be shared.
  Sides(Repository& repository, const GateRequest& request);
  ~Sides();
  Sides(const Sides&) = delete;
  Sides& operator=(const Sides&) = delete;

  /// The commands of the baseline and of the user's tree, which last as long as this object. Throws BuildFailed.
  std::array<ShellCommand, 2> build(const std::string& base);

  /// The command of a further commit, which lasts until the next call. Throws BuildFailed.
  ShellCommand build_step(const std::string& commit);

 private:
  struct Side {
    SideFolder folder;
    Sources sources{};
    bool kept = false;   ///< It has output of an earlier build.
    bool whole = false;  ///< Its build was not cut short.
    std::optional<Provenance> provenance{};
  };

  void share(const std::filesystem::path& place);
  Side& check_out(const std::string& name, Sources sources);
  ShellCommand build_side(Side& side, const std::string& what);
  Environment prepare(const Side& side, Redirection& redirection);
  std::optional<CommandResult> run_build(const SideFolder& side, const std::string& build, Environment environment);

  Repository& repository_;
  const GateRequest& request_;
  ToolRunner tools_{request_.workers};
  Project project_;
  std::optional<Pythons> pythons_;
  std::optional<ScratchFolder> scratch_;  ///< Stands in for a cache that cannot be written.
  std::filesystem::path entry_;
  Descriptor lock_;
  int64_t cache_limit_ = cache_limit_bytes();
  std::map<std::string, Side> sides_;
  Provenance::Time started_ = std::chrono::system_clock::now(), last_build_;
  std::atomic_flag warned_;
};

}  // namespace tftune

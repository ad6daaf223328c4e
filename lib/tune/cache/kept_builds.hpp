// A spec's builds, in the cache or in a scratch folder. One that an earlier run left may be sampled, but is made again
// before it is checked. If it then comes out different, an input has changed that no hash covers, and a new generation
// begins, in which no earlier build or evaluation counts.
#pragma once

#include <functional>

#include "base/file.hpp"
#include "base/json.hpp"

namespace tftune {

/// Where one run keeps its builds. The tuner claims it, and tells its workers.
class BuildPlace {
 public:
  /// In a folder that is the run's own, and that no later run sees.
  static BuildPlace scratch(const std::filesystem::path& folder);

  /// In the cache; nothing if that cannot be written. A build may hold its own path, so it is never moved. Instead,
  /// runs of one `owner` at the same time take different slots, each with its own builds. `discard` empties the slot.
  static std::optional<BuildPlace> claim(const std::string& owner, bool discard);

  /// For BuildShelf.
  Json json() const;

  /// Empty in a scratch folder.
  std::string generation() const;

 private:
  BuildPlace() = default;

  std::filesystem::path builds_, generation_file_;
  std::string prefix_;  ///< Of the names of the slot's entries.
  std::string run_;     ///< Tells this run's builds from earlier ones.
  Descriptor owner_lock_, slot_lock_;
};

/// A worker's access to a BuildPlace. What is built is noted on disk, where every worker sees it.
class BuildShelf {
 public:
  struct Build {
    std::filesystem::path folder;
    Descriptor lock;  ///< Keeps other processes from removing it.

    /// Has the next run that needs it build it again.
    void expire() const;
  };

  using Maker = std::function<void(const std::filesystem::path& folder)>;

  explicit BuildShelf(const Json& place);

  /// The build that `key` names. `make` fills an empty folder if there is none, or with `of_this_run` only an older
  /// one.
  Build get(const std::string& key, bool of_this_run, const Maker& make);

  /// Removes the builds that are not in use. For a scratch folder only.
  void clear() const;

 private:
  void fill(const std::filesystem::path& entry, const std::string& earlier_digest, const Maker& make);

  std::filesystem::path builds_, generation_file_;
  std::string prefix_, run_;
  int64_t limit_bytes_;
  int64_t untrimmed_bytes_;
};

}  // namespace tftune

// The evaluations of a user's kernel, kept from run to run. A kernel has a folder in the cache, with a file for each
// problem and device. A file's first line says which those are, and each further line is an event, in JSON.
#pragma once

#include "base/file.hpp"
#include "base/json.hpp"
#include "profile/hardware.hpp"
#include "tune/search/history.hpp"

namespace tftune {

/// Says whose evaluations they are, beyond the kernel's name.
struct HistoryKey {
  std::string owner;    ///< Sets apart different kernels of one name, as a spec's folder does.
  std::string version;  ///< Changes with anything that may change a config's cost.
  /// Names the code that is timed, as far as a hash can; empty if none does. It may change during a run.
  std::string voucher{};
};

/// How far an evaluation can still be believed.
struct Standing {
  std::string voucher{};  ///< As it was when the config was measured.
  int64_t age = 0;        ///< How many runs have ended since without measuring it.
  int64_t failures = 0;   ///< In so many runs in a row.
};

struct Recollection {
  History history;
  std::map<Config, Standing> standings;

  void note(const Evaluation& evaluation, const Standing& standing) {
    history.note(evaluation);
    standings[evaluation.config] = standing;
  }
};

/// The reasons of a config that was running when the process died or the GPU was lost.
constexpr std::string_view fatal_once = "the process or the GPU died while it ran, in an earlier run";
constexpr std::string_view fatal_twice = "the process or the GPU died while it ran, in two earlier runs";

inline bool is_fatal(const Evaluation& one) { return one.reason == fatal_once || one.reason == fatal_twice; }

Json evaluation_json(const Evaluation& evaluation);
Evaluation evaluation_from(const Json& json);

/// Without a cache, or while another process writes the same file, nothing is written. Write errors are ignored too,
/// since they only cost a later run some time.
class HistoryFile {
 public:
  HistoryFile(const HistoryKey& key, const Problem& problem, const Hardware& hardware);

  /// What earlier runs of the same version found.
  Recollection recall() const;

  /// What they found for other versions, shapes and devices, the most alike first.
  std::vector<History> neighbours(size_t most) const;

  /// Replaces the file's content. It must come before the first add() or running().
  void rewrite(const Recollection& known);

  void add(const Evaluation& evaluation, const Standing& standing);

  /// Null once the config has survived. If the process ends before that, the next run blames the config.
  void running(const Config* config);

 private:
  void append(const Json& line);

  Json header_;
  std::filesystem::path file_;
  Descriptor folder_lock_, output_;
};

}  // namespace tftune

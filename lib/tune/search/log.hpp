// What searches have done so far, on disk, so that a later run can go on from it, also after a kill. The file's first
// line says whose they are, and each further line is an event, in JSON. A run of `tune` keeps one log for all its
// searches beside the profile, until it ends well. A user's kernel has one for each problem in the cache, for good.
#pragma once

#include "base/file.hpp"
#include "base/json.hpp"
#include "profile/profile.hpp"
#include "tune/search/history.hpp"

namespace tftune {

/// How far an evaluation can still be believed.
struct Standing {
  std::string voucher{};  ///< As in the HistoryKey when the config was measured.
  int64_t age = 0;        ///< How many runs have ended since without measuring it.
  int64_t failures = 0;   ///< In so many runs in a row.
};

/// What a log holds of one search.
struct Recollection {
  History history;
  std::map<Config, Standing> standings;
  Config best;                    ///< Empty until a config has been tried.
  std::optional<Config> running;  ///< It ran when the last run died. The next event of the log forgets it.
  std::optional<Entry> result;
  std::string replaces;  ///< The profile's entry when that result was found, as JSON; empty for none.

  void note(const Evaluation& evaluation, const Standing& standing) {
    history.note(evaluation);
    standings[evaluation.config] = standing;
  }
};

/// Nothing is written while another process has the same log. Errors of the file are ignored, since they only cost a
/// later run some time. Searches are known by their numbers, from 0.
class SearchLog {
 public:
  /// A file with another header is started anew.
  SearchLog(std::filesystem::path file, const Json& header);

  /// For any log, also one that is being written. The header is unparsed, and empty if there is no such file.
  static std::string header_of(const std::filesystem::path& file);
  static std::map<size_t, Recollection> read(const std::filesystem::path& file);

  /// What earlier runs left.
  Recollection recall(size_t search) const { return earlier_.contains(search) ? earlier_.at(search) : Recollection(); }

  /// As SearchControl::on_running.
  void running(size_t search, const Config* config);

  void tried(size_t search, const Evaluation& evaluation, const Standing& standing, const Config& best);
  void finished(size_t search, const Entry& entry, const std::string& replaces);

  /// Leaves only these evaluations, as those of search 0.
  void rewrite(const Recollection& known);

  void remove();

 private:
  std::filesystem::path file_;
  std::string header_;
  Descriptor output_;  ///< Invalid if nothing is to be written, so that writes fail.
  std::map<size_t, Recollection> earlier_;
};

}  // namespace tftune

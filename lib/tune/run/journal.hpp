// What a tuning run has done so far, on disk, so that a run that was killed can be taken up again.
// It is a hidden file beside the profile with a line of JSON for each event, and is removed when the run ends well.
#pragma once

#include <filesystem>

#include "base/file.hpp"
#include "base/json.hpp"
#include "profile/profile.hpp"
#include "tune/search/search.hpp"

namespace tftune {

class Journal {
 public:
  /// What is known of one job.
  struct Record {
    std::optional<Entry> result;
    std::string replaces;  ///< The profile's entry for the job when that result was found, as JSON; empty for none.
    SearchState search;    ///< Its best is empty until a config has been tried.
  };

  /// Records nothing.
  Journal() = default;

  /// `identity` tells runs apart: only one with the same jobs and hardware resumes. What was recorded for other
  /// `kernels` is discarded. While another process holds the same journal, this one records nothing.
  Journal(const std::filesystem::path& profile, std::string_view identity, const std::string& kernels);

  /// What earlier runs left. A config that was running for the first time when a run died counts as failed.
  Record recall(size_t job) const;

  /// As SearchControl::on_running.
  void running(size_t job, const Config* config);

  void tried(size_t job, const Evaluation& evaluation, const Config& best);
  void finished(size_t job, const Entry& entry, const std::string& replaces);

  void remove();

 private:
  void replay(std::string_view text);
  void append(size_t job, Json event);

  std::filesystem::path file_;
  Descriptor output_;
  std::map<size_t, Record> records_;
};

}  // namespace tftune

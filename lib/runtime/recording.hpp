// TFTUNE_RECORD=FILE: a log of the problems that an application runs, with counts, for `tftune tune --workload`.
// The file has one JSON object a line, {"count": N, "format": F, "problem": {...}}. Processes of any release append to
// it, and counts add up.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>

#include "tftune/problem.hpp"

namespace tftune {

constexpr int64_t max_recording_bytes = int64_t{256} << 20;

/// Counts one plan's runs. Without TFTUNE_RECORD, count() is a test of a null pointer.
class CallCounter {
 public:
  CallCounter() = default;
  explicit CallCounter(const Problem& problem);

  void count(int64_t calls = 1) const {
    if (tally_ != nullptr) add(calls);
  }

  struct Tally;

 private:
  void add(int64_t calls) const;

  Tally* tally_ = nullptr;
};

/// Makes this process record nothing, and leaves TFTUNE_RECORD to the programs that it starts. Call it before any
/// Context is made.
void stop_recording();

/// Why the file that TFTUNE_RECORD names cannot be written; empty if it can, or if none is named.
std::string recording_fault();

struct Recording {
  std::map<Problem, int64_t> counts;  ///< The problems are as recorded: a caller checks them against their ops.
  size_t lines = 0;
  std::vector<size_t> torn_lines;  ///< The numbers of the lines on which a record was cut off. It is skipped.
};

Recording read_recording(const std::filesystem::path& file);

}  // namespace tftune

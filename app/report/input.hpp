// What a report is made of: the files of `bench`, `tune`, `gate` and `detect`, and profiles, sorted by device.
#pragma once

#include "gate/attribution/attribution.hpp"
#include "tune/run/hardware_limits.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::app::report {

struct SweepPoint {
  Config config;
  double ratio = 0;  ///< Its time over the chosen config's; 0 if it failed.
  std::string failure{};
};

/// Fields that the input file does not provide are 0 or empty.
struct Measurement {
  Problem problem{};
  Config config{};
  Config defaults{};
  bool is_default = false;
  double ns = 0;
  double default_ns = 0;
  Ratio ratio{};
  std::string remark{};

  // Of what was timed, which may be a slice.
  Work work{};
  double working_set_bytes = 0;

  double bandwidth_limit_ns = 0;
  double compute_limit_ns = 0;
  double fraction_of_limit = 0;
  std::vector<SweepPoint> sweep{};

  bool measured() const { return ns > 0; }
  bool surely_faster() const { return !is_default && ratio.estimate > 0 && ratio.high > 0 && ratio.high < 1; }
};

/// The kinds of input file, from the least detailed to the most.
enum class Origin { profile, tune, bench };

/// One file's results for one device.
struct Run {
  Origin origin;
  std::string file;
  std::vector<Measurement> measurements{};
  std::vector<std::pair<std::string, double>> group_speedups{};
};

/// Tokens a second, by the side's name in the JSON and by the depth.
using SpeedsBySide = std::map<std::string, std::map<int64_t, Ratio>>;

struct DeviceResults {
  Hardware hardware;
  std::optional<CpuInfo> cpu{};  ///< A profile has only `hardware`.
  std::optional<GpuInfo> gpu{};
  std::vector<MeasuredLimit> limits{};
  std::vector<Run> runs{};
  /// By the model with its set-up, and by the test with its tokens. Of two files with one depth, the later counts.
  std::map<std::string, std::map<std::pair<std::string, int64_t>, SpeedsBySide>> models{};
};

struct GateRow {
  std::string name;
  std::string verdict;
  Ratio ratio;  ///< Candidate time over baseline time; each part is 0 if it is not known.
  double baseline_ns;
  double candidate_ns;
  std::string note;
  Attribution attribution{};
  double threshold = 0;  ///< Its own, or else the gate's.
};

struct GateRun {
  std::string file;
  std::string verdict;
  std::string baseline;
  std::string candidate;
  double threshold;
  double confidence;
  double seconds;
  std::vector<GateRow> rows{};
};

struct ReportInput {
  std::vector<std::string> files;     ///< Without their folders.
  std::vector<std::string> warnings;  ///< About the measurements, each with its file's name.
  std::vector<GateRun> gates;
  std::vector<DeviceResults> devices;  ///< In the order of their first mention.
};

/// Throws, naming the file, for one that is of no known kind.
ReportInput read_input(const std::vector<std::string>& files);

}  // namespace tftune::app::report

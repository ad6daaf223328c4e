// A profile in memory: for each device, the config chosen for each problem and the evidence for it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "profile/hardware.hpp"
#include "tftune/problem.hpp"

namespace tftune {

constexpr int64_t max_profile_bytes = 256 * mebi;

/// Tuned time over default time, with its 95% interval.
struct Ratio {
  double estimate = 1;
  double low = 1;
  double high = 1;

  /// False for a tie.
  bool is_gain() const { return estimate < 1 && high < 1; }
};

/// What kept a measurement from its CPUs, each as a share of its time.
struct Conditions {
  double steal = 0;      ///< The hypervisor ran something else.
  double waiting = 0;    ///< Other threads had the CPU.
  double throttled = 0;  ///< The cgroup's quota was used up.

  double worst() const { return std::max({steal, waiting, throttled}); }

  /// Below a tenth, most rounds of a block are untouched, and their median stands.
  bool disturbed() const { return worst() > 0.1; }
};

/// The main cause in plain words.
std::string to_string(const Conditions& conditions);

/// The shapes around an entry's own at which its config beat the default too. A dimension that is not named is fixed.
struct Reach {
  Shape least{}, most{};

  bool holds(const Shape& own, const Shape& shape) const;
};

struct Evidence {
  double tuned_ns = 0;
  double default_ns = 0;
  Ratio ratio{};
  Shape slice{};  ///< The smaller shape that was timed in the problem's place, if any; the times are the slice's.
  std::string kernels{};   ///< Whose kernels were timed, if they are not the op's own.
  bool unchecked = false;  ///< Nothing verified the config's output.
  std::map<std::string, double>
      speeds{};  ///< For a choice among named alternatives: the speed of each over the default.
  std::optional<Conditions> conditions{};  ///< Nothing if they were not watched.
  Config baseline{};  ///< If the default failed: the config that default_ns and the ratio refer to in its place.
  Reach reach{};
  /// An extension of the CPU that neither the search nor the default could use, whether or not the CPU had it.
  std::string without{};
};

struct Entry {
  Problem problem{};  ///< Its device is the section's, whatever this field says.
  Config config{};
  int revision = 0;
  std::string driver{};  ///< GPU entries only.
  Evidence evidence{};
};

/// The problem as a device of this kind would be asked for it: canonical, with defaults for what it omits. Nothing if
/// its op refuses it. The problem of an unknown op stays as it is.
std::optional<Problem> as_served(const Problem& stored, const std::string& kind);

struct Section {
  /// Puts the problems into the form in which they are served, and indexes them. They must not change afterwards.
  Section(Hardware device, std::vector<Entry> stored);

  Hardware hardware;
  std::vector<Entry> entries;

  /// For each kind of Position, the entries' octaves and their places in `entries`, sorted.
  using Point = std::pair<std::vector<double>, size_t>;
  std::map<std::string, std::vector<Point>> index;
};

struct Profile {
  std::vector<Section> sections{};
};

/// Says which sections to keep; the others are checked and dropped as they are read.
using SectionFilter = std::function<bool(const Hardware&)>;

/// Loads completely or throws. Entries and devices of kinds that a later release added are passed over.
Profile parse_profile(std::string_view text, const SectionFilter& keep = {});
Profile read_profile(const std::filesystem::path& file, const SectionFilter& keep = {});

/// tftune's folder in the one that an XDG variable names, which is `usual` in the home folder by default. Empty if the
/// environment names no home.
std::filesystem::path user_folder(const char* variable, const char* usual);

/// The file that TFTUNE_PROFILE names; empty if none.
std::filesystem::path environment_profile_path();

/// The profiles that were installed with the library.
std::vector<std::filesystem::path> installed_profile_paths();

}  // namespace tftune

// What the user says of particular benchmarks, on the command line or in a commit's message.
#pragma once

#include <string>
#include <vector>

namespace tftune {

/// Whether the pattern gives the whole name or its first words. In it, * stands for any text.
bool pattern_matches(const std::string& pattern, const std::string& name);

constexpr std::string_view accept_trailer = "Tftune-Accept";

struct GateRules {
  double threshold = 0.05;
  std::vector<std::pair<std::string, double>> thresholds{};  ///< By pattern. The last that matches holds.
  std::vector<std::string> excused{};                        ///< Patterns of those that need not be compared.
  std::vector<std::string> accepted{};                       ///< Patterns of those that may be slower too.

  /// Takes "5%", or "PATTERN=5%".
  void add_threshold(const std::string& typed);

  /// Takes the patterns of a commit message's trailers.
  void add_trailers(const std::string& message);

  double threshold_of(const std::string& name) const;
  double least_threshold() const;
  bool accepts(const std::string& name) const;
  bool excuses(const std::string& name) const;
};

}  // namespace tftune

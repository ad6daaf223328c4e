// The two sides of a gate, and what one turn of each gives.
#pragma once

#include <array>
#include <string>

#include "tune/measure/conditions.hpp"

namespace tftune {

/// An index into whatever there is one of for each side.
enum GateSide : size_t { baseline_side, candidate_side };

using SideOrder = std::array<GateSide, 2>;
constexpr SideOrder baseline_first{baseline_side, candidate_side}, candidate_first{candidate_side, baseline_side};

constexpr const char* side_name(GateSide side) { return side == baseline_side ? "the baseline" : "the candidate"; }

/// The two sides' times, taken one straight after the other. For Metric::memory they are bytes.
struct Round {
  double baseline_ns = 0;
  double candidate_ns = 0;
  Conditions conditions{};
  bool together = false;  ///< They are CPU times of sides that ran at once, and do not mix with others.
};

inline void add_remark(std::string& note, const std::string& text) { note += (note.empty() ? "" : "; ") + text; }

}  // namespace tftune

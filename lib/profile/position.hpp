// Problems as points on a logarithmic scale, so that look-up and the choice of what to tune agree on what is near.
#pragma once

#include "tftune/problem.hpp"

namespace tftune {

/// An entry says nothing of a problem that is more than this factor away in any one dimension.
constexpr double nearest_cutoff = 4;

/// The same as a difference of logarithms, with room for their rounding.
constexpr double cutoff_octaves = 2 + 1e-9;

struct Position {
  std::string kind;             ///< The op, type, attributes and dimensions. An entry serves only its own kind.
  std::vector<double> octaves;  ///< The logarithm of each extent.
};

Position position_of(const Problem& problem);

/// The logarithm of the product of the extents.
double size_octaves(const Shape& shape);

}  // namespace tftune

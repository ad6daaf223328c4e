// The direction in which an entry may come to serve other shapes.
#pragma once

#include "tune/workload/job.hpp"

namespace tftune {

/// The problems that differ from a job's in one extent alone.
struct Line {
  std::string dimension;
  size_t place = 0;  ///< Among the dimension's extents.
  int64_t least = 1, most = max_elements;

  int64_t extent_of(const Problem& problem) const { return problem.shape.at(dimension).at(place); }
  Problem at(Problem problem, int64_t extent) const;

  /// The same text for all problems on one line.
  std::string name(const Problem& problem) const { return to_string(at(problem, 0)); }
};

/// Along the op's varying dimension, such as a product's rows.
Line usual_line(const Job& job);

/// For each job, its usual line, or if no other job is on that, the line with the most. It ends at the last of them.
std::vector<Line> lines_through(const std::vector<Job>& jobs);

}  // namespace tftune

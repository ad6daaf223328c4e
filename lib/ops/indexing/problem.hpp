// The profile's keys for the indexing ops. Whatever its ranks and dimension numbers, a call is keyed as the look-up of
// rows that it most resembles.
#pragma once

#include "ops/indexing/nest.hpp"
#include "ops/list.hpp"

namespace tftune {

/// The key of a gather or a scatter.
Problem lookup_problem(const Windows& windows, const Nest& nest, IndexDistribution distribution);

/// The key of a dynamic slice or update.
Problem slice_problem(const Windows& windows, const Nest& nest);

/// The elements that a problem of any of the four ops moves.
inline double moved_elements(const Problem& problem) {
  return static_cast<double>(dimension(problem, problem.shape.contains("indices") ? "indices" : "rows")) *
         dimension(problem, "width");
}

inline bool strided_window(const Problem& problem) { return problem.attributes.at("window") == "strided"; }

/// In the order of their enumerators.
const std::vector<std::string>& combiner_names();
const std::vector<std::string>& distribution_names();

}  // namespace tftune

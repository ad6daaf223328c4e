// A spec as a Tunable, so that `tune`, `bench`, `gate` and `profile` take it as they take a built-in op.
#pragma once

#include "tune/search/tunable.hpp"

namespace tftune {

/// Which builds a spec may take from the cache. With `none`, its builds go to a scratch folder.
enum class KeptBuilds { none, all, new_ones };

struct SpecProblem {
  std::shared_ptr<const Tunable> tunable;  ///< Its last owner deletes the scratch folder of the spec's builds.
  Problem problem;                         ///< On one thread.
};

/// Reads the spec and its sources, and gives a problem for each shape. `typed` shapes replace the spec's own, and take
/// the dimensions that they lack from the first of those.
std::vector<SpecProblem> read_spec(const std::filesystem::path& file, const std::vector<Shape>& typed,
                                   const std::string& device, KeptBuilds kept);

}  // namespace tftune

// Hands a search the configs that its proposer proposes, each once it is built. With several jobs, it asks for that
// many proposals ahead of their results, and has them built side by side.
#pragma once

#include "tune/search/search.hpp"

namespace tftune {

class Candidates {
 public:
  explicit Candidates(const Search& search) : search_(search) {}

  /// Nothing if no config is left, or no time to build one. It keeps at most `wanted` configs in hand, and `kept` of
  /// the sampler's clock unspent.
  std::optional<Config> next(size_t wanted, double kept = 0);

  /// As next(), but nothing if it would have to wait for a build.
  std::optional<Config> next_if_built(size_t wanted);

  /// As for the proposer, with the configs in hand.
  bool at_most_left(size_t count) { return count >= held_.size() && proposer.at_most_left(count - held_.size()); }

 private:
  double time_to_build(double kept) const;
  void take_first_builds();
  void start_builds(size_t wanted, double kept);
  std::optional<Config> take_built();

  Search search_;
  std::vector<Config> held_;
  bool first_ = true;

 public:
  ConfigProposer proposer{search_.space, search_.state.history.all(), search_.random};
};

/// Starts the builds of the search's first configs along with that of its default, and makes them its seeds.
void start_first_builds(const Search& search);

}  // namespace tftune

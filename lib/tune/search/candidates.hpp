// Hands a search the configs that its proposer proposes, each once it is built. With several jobs, it asks for that
// many proposals ahead of their results, and has them built side by side. Configs whose remembered result is in
// doubt come once no new one is left.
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

  /// As for the proposer, with the configs in hand. Doubted configs count once no new one is left.
  bool at_most_left(size_t count);

 private:
  std::vector<Config> doubted(bool overdue) const;
  std::optional<Config> repeat(bool overdue);
  std::optional<Config> propose();
  double time_to_build(double kept) const;
  void take_first_builds();
  void start_builds(size_t wanted, double kept);
  std::optional<Config> take_built();

  Search search_;
  std::vector<Config> held_;
  std::set<Config> repeated_;
  size_t proposals_ = 0;
  bool none_new_ = false;
  bool first_ = true;

 public:
  ConfigProposer proposer{search_.space, search_.state.history.all(), search_.random};
};

/// Starts the builds of the search's first configs along with that of its default, and makes them its seeds.
void start_first_builds(const Search& search);

}  // namespace tftune

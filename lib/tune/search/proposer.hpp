// Proposes the config to measure next: the default and the seeds, then each neighbour's best or else a few far apart,
// and from then on the one with the highest expected improvement under a model of the costs so far, the neighbours'
// included. Each legal config is proposed once, so a long enough search is exhaustive. The space is never enumerated,
// and the time per proposal is bounded.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tftune/tune.hpp"
#include "tune/search/observations.hpp"
#include "tune/search/surrogate.hpp"

namespace tftune {

class ConfigProposer {
 public:
  /// The configs of `history` are not proposed again. The space and the generator must outlive the proposer.
  ConfigProposer(const SearchSpace& space, const std::vector<Evaluation>& history, std::mt19937_64& random);

  /// Nothing once no config is left. May be called again before tell(); it then proposes a different config.
  std::optional<Config> next();

  /// A later result for the same config replaces an earlier one.
  void tell(const Evaluation& evaluation);

  /// Whether it is certain that next() has no more than this many configs left.
  bool at_most_left(size_t count);

  /// Whether every legal config has a result.
  bool finished();

 private:
  struct Candidate {
    GridPoint point;
    Surrogate::Site site;
    float handicap;
    float promise = 0;
  };

  void add_neighbour(const std::vector<Evaluation>& history, size_t source);
  size_t claim(const GridPoint& point);
  bool draw(int64_t attempts);
  void draw_batch(size_t count);
  std::optional<GridPoint> random_point();
  std::optional<GridPoint> opening_point();
  Surrogate::Site site(const Observation& observation) const;
  std::vector<Observation> evidence() const;
  std::vector<float> residuals(const std::vector<Observation>& evidence) const;
  void rebuild();
  void offer(const GridPoint& point);
  bool expand(const GridPoint& centre);
  void rate(size_t first_candidate, const ScoreScale& scale);
  std::optional<GridPoint> most_promising();

  Lattice lattice_;
  std::mt19937_64& random_;
  std::vector<GridPoint> seeds_;  ///< Proposed from the back.

  std::vector<Observation> borrowed_;  ///< The neighbours' observations that the model holds, ahead of its own.
  std::vector<Observation> observations_;
  std::unordered_map<GridPoint, size_t> claimed_;

  ShuffledPoints walk_;
  bool walked_ = false;
  std::vector<GridPoint> drawn_;  ///< Legal points of the walk; some may have been claimed since.

  Surrogate model_;
  std::vector<size_t> modelled_;  ///< The observations that the model holds, in its order.
  size_t caught_up_ = 0;          ///< Observations before this are in the model, or were left out of it.
  size_t rebuild_at_ = 0;

  std::vector<Candidate> candidates_;
  std::unordered_set<GridPoint> offered_, expanded_;
};

}  // namespace tftune

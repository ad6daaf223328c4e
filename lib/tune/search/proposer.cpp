#include "tune/search/proposer.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tftune {
namespace {

/// The model starts once this many configs have been proposed, and half as many have worked.
constexpr size_t opening_configs = 6;

/// Each opening config is the one with the lowest handicap among `opening_choices` random ones. Every knob value that
/// it shares with an earlier config adds `repeat_handicap`.
constexpr size_t opening_choices = 20;
constexpr float repeat_handicap = 0.3F;

/// The model learns its weights anew whenever the observations have grown by this share.
constexpr double rebuild_growth = 0.2;

/// These bound the time for each config. Past them the model keeps the best observations and a sample of the rest.
constexpr size_t most_learned_from = 128;
constexpr size_t most_modelled = 224;
constexpr size_t most_between_rebuilds = 64;

/// Candidates come from the whole space, from around the best configs, and from around the best candidates.
constexpr size_t random_candidates = 200;
constexpr size_t expanded_leaders = 5;
constexpr size_t most_climbs = 4;
constexpr size_t jumps_per_expansion = 16;
constexpr size_t most_candidates = 3000;

/// Calls of the constraint for one batch of random candidates, while there are other candidates.
constexpr int64_t usual_draws = 8000;

/// Widens the predicted deviation, since run times have heavier tails than a normal distribution.
constexpr float deviation_stretch = 1.3F;

/// A fault counts as a cost of this rank among those that worked, not as the worst: the best configs often lie right
/// beside those that exceed a hardware limit.
constexpr float fault_rank = 0.75F;

/// From a rank between 0 and 1, to a score with a mean near 0 and a deviation near 1. It tells good configs apart
/// more than bad ones.
float score_of(float rank) { return 3.6F * (std::log(1 + 2 * rank) - 0.65F); }

float expected_improvement(Surrogate::Prediction prediction, float to_beat) {
  const float margin = (to_beat - prediction.mean) / prediction.deviation;
  // Far in the tail the two terms below cancel, so return the margin, which still ranks the candidates.
  if (margin < -5) return margin;
  const float chance = std::erfc(-margin / std::numbers::sqrt2_v<float>) / 2;
  const float density = std::exp(-margin * margin / 2) / std::sqrt(2 * std::numbers::pi_v<float>);
  return prediction.deviation * (margin * chance + density);
}

std::vector<Config> known_configs(const SearchSpace& space, const std::vector<Evaluation>& history) {
  std::vector<Config> known;
  std::ranges::copy_if(space.seeds, std::back_inserter(known), space.legal);
  std::ranges::transform(history, std::back_inserter(known), &Evaluation::config);
  return known;
}

}  // namespace

ConfigProposer::ConfigProposer(const SearchSpace& space, const std::vector<Evaluation>& history,
                               std::mt19937_64& random)
    : lattice_(space, known_configs(space, history)),
      random_(random),
      walk_(lattice_.sizes(), random()),
      model_(lattice_.weights()) {
  for (const Config& seed : known_configs(space, {})) seeds_.insert(seeds_.begin(), lattice_.point(seed));
  if (space.legal(space.defaults)) seeds_.push_back(lattice_.point(space.defaults));
  for (const Evaluation& evaluation : history) tell(evaluation);
}

size_t ConfigProposer::claim(const GridPoint& point) {
  const auto [place, added] = claimed_.try_emplace(point, observations_.size());
  if (added) observations_.push_back({point, NAN});
  return place->second;
}

void ConfigProposer::tell(const Evaluation& evaluation) {
  const size_t index = claim(lattice_.point(evaluation.config));
  observations_[index].cost = evaluation.fault == Fault::none ? evaluation.cost : INFINITY;
}

/// Adds the walk's next legal point that is not claimed, if one comes within so many attempts.
bool ConfigProposer::draw(int64_t attempts) {
  for (; attempts > 0 && !walked_; --attempts) {
    const auto point = walk_.next();
    walked_ = !point;
    if (!point || claimed_.contains(*point) || !lattice_.legal(*point)) continue;
    drawn_.push_back(*point);
    return true;
  }
  return false;
}

/// Drops claimed points from drawn_ and appends up to `count` new ones. Once the walk has ended, shuffles drawn_.
void ConfigProposer::draw_batch(size_t count) {
  std::erase_if(drawn_, [&](const GridPoint& point) { return claimed_.contains(point); });
  const size_t wanted = drawn_.size() + count;
  for (int64_t attempts = 0; attempts < usual_draws && !walked_ && drawn_.size() < wanted; ++attempts) draw(1);
  if (walked_) std::ranges::shuffle(drawn_, random_);
}

bool ConfigProposer::at_most_left(size_t count) {
  std::erase_if(drawn_, [&](const GridPoint& point) { return claimed_.contains(point); });
  while (drawn_.size() <= count && draw(usual_draws)) {
  }
  return walked_ && drawn_.size() <= count;
}

bool ConfigProposer::finished() {
  return std::ranges::none_of(observations_, [](const Observation& seen) { return std::isnan(seen.cost); }) &&
         at_most_left(0);
}

std::optional<GridPoint> ConfigProposer::random_point() {
  while (!drawn_.empty() && claimed_.contains(drawn_.back())) drawn_.pop_back();
  if (!drawn_.empty() || draw(usual_draws)) return drawn_.back();
  // Legal points are rare, and likelier near those that are known.
  for (int64_t attempt = 0; attempt < usual_draws && !walked_ && !observations_.empty(); ++attempt) {
    const GridPoint point = lattice_.jump_from(observations_[random_() % observations_.size()].point, random_);
    if (!claimed_.contains(point) && lattice_.legal(point)) return point;
  }
  if (draw(most_illegal_points)) return drawn_.back();
  return std::nullopt;
}

std::optional<GridPoint> ConfigProposer::opening_point() {
  draw_batch(opening_choices);
  if (drawn_.empty()) return std::nullopt;
  return std::ranges::min(
      std::span(drawn_).last(std::min(drawn_.size(), opening_choices)), {}, [&](const GridPoint& point) {
        int repeats = 0;
        for (const Observation& seen : std::span(observations_).last(std::min(observations_.size(), most_modelled)))
          repeats =
              std::inner_product(point.begin(), point.end(), seen.point.begin(), repeats, std::plus(), std::equal_to());
        return lattice_.handicap(point) + repeat_handicap * static_cast<float>(repeats);
      });
}

/// For each observation that the model holds. Costs count by their rank, so that neither their scale nor an outlier
/// matters.
std::vector<float> ConfigProposer::scores() const {
  std::vector<double> costs;
  for (const size_t index : modelled_) {
    if (std::isfinite(observations_[index].cost)) costs.push_back(observations_[index].cost);
  }
  std::ranges::sort(costs);
  std::vector<float> scores;
  for (const size_t index : modelled_) {
    const double cost = observations_[index].cost;
    if (!std::isfinite(cost)) {
      scores.push_back(std::isnan(cost) ? NAN : score_of(fault_rank));
      continue;
    }
    const auto [first, last] = std::equal_range(costs.begin(), costs.end(), cost);
    scores.push_back(score_of(static_cast<float>(first - costs.begin() + (last - costs.begin())) / (2 * costs.size())));
  }
  return scores;
}

/// The model learns only what the handicaps do not explain.
std::vector<float> ConfigProposer::less_handicaps(std::vector<float> scores) const {
  for (size_t place = 0; place < scores.size(); ++place)
    scores[place] -= lattice_.handicap(observations_[modelled_[place]].point);
  return scores;
}

void ConfigProposer::rebuild() {
  const auto keep = [&](size_t most) {
    if (modelled_.size() <= most) return;
    std::shuffle(modelled_.begin() + most / 2, modelled_.end(), random_);
    modelled_.resize(most);
  };
  std::vector<size_t> pending;
  modelled_.clear();
  for (size_t index = 0; index < observations_.size(); ++index) {
    (std::isnan(observations_[index].cost) ? pending : modelled_).push_back(index);
  }
  std::ranges::stable_sort(modelled_, {}, [&](size_t index) { return observations_[index].cost; });
  keep(most_modelled);
  const std::vector<size_t> kept = modelled_;
  keep(most_learned_from);
  std::vector<Features> places;
  for (const size_t index : modelled_) places.push_back(lattice_.features(observations_[index].point));
  model_.learn(places, less_handicaps(scores()));
  modelled_ = kept;
  modelled_.insert(modelled_.end(), pending.begin(), pending.end());
  for (const size_t index : modelled_) model_.observe(lattice_.features(observations_[index].point));
  caught_up_ = observations_.size();
  rebuild_at_ = caught_up_ + std::min(most_between_rebuilds, static_cast<size_t>(rebuild_growth * caught_up_) + 1);

  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::promise);
  std::vector<GridPoint> points(std::min(candidates_.size(), random_candidates / 2));
  for (size_t index = 0; index < points.size(); ++index) points[index] = candidates_[index].point;
  candidates_.clear();
  offered_.clear();
  expanded_.clear();
  draw_batch(random_candidates);
  points.insert(points.end(), drawn_.end() - std::min(drawn_.size(), random_candidates), drawn_.end());
  for (const GridPoint& point : points) offer(point);
}

void ConfigProposer::offer(const GridPoint& point) {
  if (claimed_.contains(point) || !offered_.insert(point).second || !lattice_.legal(point)) return;
  candidates_.push_back({point, {lattice_.features(point)}, lattice_.handicap(point)});
}

/// Adds the neighbours of `centre` as candidates. False if they were added before.
bool ConfigProposer::expand(const GridPoint& centre) {
  if (!expanded_.insert(centre).second) return false;
  for (const GridPoint& point : lattice_.steps_from(centre)) offer(point);
  for (size_t jump = 0; jump < jumps_per_expansion; ++jump) offer(lattice_.jump_from(centre, random_));
  return true;
}

void ConfigProposer::rate(size_t first_candidate) {
  for (Candidate& candidate : std::span(candidates_).subspan(first_candidate)) {
    const auto [mean, deviation] = model_.predict(candidate.site);
    candidate.promise = expected_improvement({mean + candidate.handicap, deviation_stretch * deviation}, to_beat_);
  }
}

std::optional<GridPoint> ConfigProposer::most_promising() {
  if (observations_.size() >= rebuild_at_) rebuild();
  for (; caught_up_ < observations_.size(); ++caught_up_) {
    modelled_.push_back(caught_up_);
    model_.observe(lattice_.features(observations_[caught_up_].point));
  }
  const std::vector<float> scored = scores();
  model_.set_scores(less_handicaps(scored));
  std::vector<size_t> leaders(scored.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  std::erase_if(leaders, [&](size_t place) { return std::isnan(scored[place]); });
  std::ranges::stable_sort(leaders, {}, [&](size_t place) { return scored[place]; });
  leaders.resize(std::min(leaders.size(), expanded_leaders));
  to_beat_ = scored[leaders.front()];

  std::erase_if(candidates_, [&](const Candidate& candidate) { return claimed_.contains(candidate.point); });
  if (candidates_.size() > most_candidates) {
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::promise);
    candidates_.erase(candidates_.begin() + most_candidates / 2, candidates_.end());
  }
  for (const size_t place : leaders) expand(observations_[modelled_[place]].point);
  rate(0);
  if (candidates_.empty()) return std::nullopt;

  for (size_t climb = 0;; ++climb) {
    const size_t rated = candidates_.size();
    const GridPoint top = std::ranges::max_element(candidates_, {}, &Candidate::promise)->point;
    if (climb == most_climbs || !expand(top)) return top;
    rate(rated);
  }
}

std::optional<Config> ConfigProposer::next() {
  while (!seeds_.empty() && claimed_.contains(seeds_.back())) seeds_.pop_back();
  const auto worked = [&] {
    return static_cast<size_t>(
        std::ranges::count_if(observations_, [](const Observation& seen) { return std::isfinite(seen.cost); }));
  };
  std::optional<GridPoint> point;
  if (!seeds_.empty()) {
    point = seeds_.back();
  } else if (rebuild_at_ > 0 || (observations_.size() >= opening_configs && 2 * worked() >= opening_configs)) {
    point = most_promising();
  } else {
    point = opening_point();
  }
  if (!point) point = random_point();
  if (!point) return std::nullopt;
  claim(*point);
  return lattice_.config(*point);
}

}  // namespace tftune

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

/// The model learns its weights anew whenever the observations have grown by this share. A neighbour's count a third.
constexpr double rebuild_growth = 0.2;

/// These bound the time for each config. Past them the model keeps the best observations and a sample of the rest.
constexpr size_t most_learned_from = 128;
constexpr size_t most_modelled = 224;
constexpr size_t most_between_rebuilds = 64;

/// From the nearest neighbour; the second gives half as many, and so on. Twice as many did no better.
constexpr size_t most_borrowed = 48;

/// A neighbour is dropped once the model's trust in it falls below this.
constexpr float least_trust = 0.35F;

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

/// The stretch while another config is pending. One greedy config in a batch is enough, so the others explore more.
constexpr float batch_stretch = 1.8F;

/// A fault says less about the configs around it than a cost does.
constexpr float fault_noise_factor = 15;

float expected_improvement(Surrogate::Prediction prediction, float to_beat) {
  const float margin = (to_beat - prediction.mean) / prediction.deviation;
  // Far in the tail the two terms below cancel, so return the margin, which still ranks the candidates.
  if (margin < -5) return margin;
  const float chance = std::erfc(-margin / std::numbers::sqrt2_v<float>) / 2;
  const float density = std::exp(-margin * margin / 2) / std::sqrt(2 * std::numbers::pi_v<float>);
  return prediction.deviation * (margin * chance + density);
}

/// Leaves at most so many items of a list that starts with the best: the first ones, and as many drawn from the rest.
template <typename Item>
void thin_out(std::vector<Item>& items, size_t most, std::mt19937_64& random) {
  if (items.size() <= most) return;
  std::shuffle(items.begin() + (most + 1) / 2, items.end(), random);
  items.resize(most);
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
      model_(lattice_.weights(), space.neighbours.size()) {
  for (const Config& seed : known_configs(space, {})) seeds_.insert(seeds_.begin(), lattice_.point(seed));
  if (space.legal(space.defaults)) seeds_.push_back(lattice_.point(space.defaults));
  for (const Evaluation& evaluation : history) tell(evaluation);
  for (size_t index = 0; index < space.neighbours.size(); ++index) add_neighbour(space.neighbours[index], index + 1);
}

void ConfigProposer::add_neighbour(const std::vector<Evaluation>& history, size_t source) {
  std::vector<Observation> all = borrow(history, source, lattice_);
  if (all.empty() || std::isinf(all.front().cost)) return;
  const auto opener = std::ranges::find_if(
      all, [&](const Observation& seen) { return std::isfinite(seen.cost) && lattice_.legal(seen.point); });
  if (opener != all.end()) seeds_.insert(seeds_.begin(), opener->point);
  thin_out(all, most_borrowed / source, random_);
  borrowed_.insert(borrowed_.end(), all.begin(), all.end());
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

Surrogate::Site ConfigProposer::site(const Observation& observation) const {
  return {lattice_.features(observation.point), observation.source,
          std::isinf(observation.cost) ? fault_noise_factor : 1};
}

/// What the model holds, in its order.
std::vector<Observation> ConfigProposer::evidence() const {
  std::vector<Observation> all = borrowed_;
  for (const size_t index : modelled_) all.push_back(observations_[index]);
  return all;
}

/// The scores less the handicaps, since the Gaussian process learns only what those do not explain.
std::vector<float> ConfigProposer::residuals(const std::vector<Observation>& evidence) const {
  const ScoreScale scale(evidence);
  std::vector<float> all(evidence.size());
  std::ranges::transform(evidence, all.begin(),
                         [&](const Observation& seen) { return scale.score(seen) - lattice_.handicap(seen.point); });
  return all;
}

void ConfigProposer::rebuild() {
  std::vector<size_t> pending;
  modelled_.clear();
  for (size_t index = 0; index < observations_.size(); ++index) {
    (std::isnan(observations_[index].cost) ? pending : modelled_).push_back(index);
  }
  std::ranges::stable_sort(modelled_, {}, [&](size_t index) { return observations_[index].cost; });
  thin_out(modelled_, most_modelled, random_);
  const std::vector<size_t> kept = modelled_;
  thin_out(modelled_, most_learned_from, random_);
  const std::vector<Observation> lessons = evidence();
  std::vector<Surrogate::Site> places(lessons.size());
  std::ranges::transform(lessons, places.begin(), [&](const Observation& seen) { return site(seen); });
  model_.learn(places, residuals(lessons));
  if (!kept.empty() && std::isfinite(observations_[kept.front()].cost))
    std::erase_if(borrowed_, [&](const Observation& seen) { return model_.trust(seen.source) < least_trust; });
  modelled_ = kept;
  modelled_.insert(modelled_.end(), pending.begin(), pending.end());
  for (const Observation& seen : evidence()) model_.observe(site(seen));
  caught_up_ = observations_.size();
  const size_t counted = caught_up_ + borrowed_.size() / 3;
  const auto growth = static_cast<size_t>(rebuild_growth * static_cast<double>(counted));
  rebuild_at_ = caught_up_ + std::min(most_between_rebuilds, growth + 1);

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

/// Adds `centre` and the points around it as candidates. False if they were added before.
bool ConfigProposer::expand(const GridPoint& centre) {
  if (!expanded_.insert(centre).second) return false;
  offer(centre);
  for (const GridPoint& point : lattice_.steps_from(centre)) offer(point);
  for (size_t jump = 0; jump < jumps_per_expansion; ++jump) offer(lattice_.jump_from(centre, random_));
  return true;
}

void ConfigProposer::rate(size_t first_candidate, const ScoreScale& scale) {
  const bool in_batch = !observations_.empty() && std::isnan(observations_.back().cost);
  const float stretch = in_batch ? batch_stretch : deviation_stretch;
  const float to_beat = scale.score(0.0);
  for (Candidate& candidate : std::span(candidates_).subspan(first_candidate)) {
    const auto [mean, deviation] = model_.predict(candidate.site);
    candidate.promise = expected_improvement({mean + candidate.handicap, stretch * deviation}, to_beat);
  }
}

std::optional<GridPoint> ConfigProposer::most_promising() {
  if (observations_.size() >= rebuild_at_) rebuild();
  for (; caught_up_ < observations_.size(); ++caught_up_) {
    modelled_.push_back(caught_up_);
    model_.observe(site(observations_[caught_up_]));
  }
  std::vector<Observation> leaders = evidence();
  const ScoreScale scale(leaders);
  model_.set_scores(residuals(leaders));
  std::erase_if(leaders, [](const Observation& seen) { return !std::isfinite(seen.cost); });
  std::ranges::stable_sort(leaders, {}, [&](const Observation& seen) { return scale.log_ratio(seen); });
  leaders.resize(std::min(leaders.size(), borrowed_.empty() ? expanded_leaders : 3 * expanded_leaders));

  std::erase_if(candidates_, [&](const Candidate& candidate) { return claimed_.contains(candidate.point); });
  if (candidates_.size() > most_candidates) {
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::promise);
    candidates_.erase(candidates_.begin() + most_candidates / 2, candidates_.end());
  }
  for (const Observation& leader : leaders) expand(leader.point);
  rate(0, scale);
  if (candidates_.empty()) return std::nullopt;

  for (size_t climb = 0;; ++climb) {
    const size_t rated = candidates_.size();
    const GridPoint top = std::ranges::max_element(candidates_, {}, &Candidate::promise)->point;
    if (climb == most_climbs || !expand(top)) return top;
    rate(rated, scale);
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
  } else if (rebuild_at_ > 0 || !borrowed_.empty() ||
             (observations_.size() >= opening_configs && 2 * worked() >= opening_configs)) {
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

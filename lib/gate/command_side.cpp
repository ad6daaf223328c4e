#include "gate/command_side.hpp"

#include <cmath>

#include "base/fail.hpp"

namespace tftune {
namespace {

constexpr size_t most_command_benchmarks = 10000;

}  // namespace

Names CommandSide::list(const HarnessKind& kind, const CommandSide* baseline, double patience_seconds) {
  harness_ = kind.make(program);
  if (baseline != nullptr) harness_->baseline = baseline->harness_.get();
  program.terms = {.patience_seconds = patience_seconds, .trial = true};
  Names names = harness_->list();
  if (names.size() > most_command_benchmarks)
    reject("{} has benchmarks under more than {} names", side_name(program.side), most_command_benchmarks);
  const std::string tree = program.command.tree;
  for (std::string& name : names) {
    const std::string own = name;
    if (!tree.empty()) name = replaced(name, tree, ".");
    own_names_[name] = own;
  }
  return names;
}

Readings CommandSide::run_once(const Names& names, double seconds, const RunTerms& terms, std::string& failure) {
  Names own(names.size());
  std::ranges::transform(names, own.begin(), [&](const std::string& name) {
    return own_names_.contains(name) ? own_names_.at(name) : name;
  });
  program.terms = terms;
  Readings all = harness_->run(own, seconds, failure);
  Readings readings;
  for (size_t index = 0; index < names.size(); ++index) {
    if (!all.contains(own[index])) continue;
    Reading& reading = readings[names[index]] = all.at(own[index]);
    if (reading.state == Reading::State::timed && !(reading.ns > 0 && std::isfinite(reading.ns)))
      reading = {Reading::State::unreadable, fmt::format("its time is {}", reading.ns)};
  }
  return readings;
}

Readings CommandSide::run(const Names& names, double seconds, const RunTerms& terms) {
  const std::string& first = names.front();
  if (names.size() == 1 && is_slow(first)) seconds = std::min(seconds, most_seconds_.at(first));
  const bool apart = !terms.by_cpu_time() && std::isfinite(start_seconds());
  std::string failure;
  const double start = steady_seconds();
  // A shared run that is cut short only gets split, so one benchmark's hang need not be waited out in each half.
  RunTerms own = terms;
  if (apart && names.size() > 1 && program.side == candidate_side)
    own.patience_seconds = 5 + terms.patience_seconds / 16;
  Readings readings = run_once(names, seconds, own, failure);
  const double took = steady_seconds() - start;
  // The listing may have been slow for cold caches, or for being watched.
  const double timed = seconds * static_cast<double>(names.size());
  if (failure.empty() && std::isfinite(start_seconds()))
    harness_->start_seconds = std::min(start_seconds(), std::max(took - timed, took / 2));

  // A framework counts only the timed part of an iteration. The faster that is, the more often it repeats the rest.
  double expected = start_seconds() + 2 * timed;
  for (const auto& reading : readings) expected += 3e-9 * reading.second.ns;
  if (apart && seconds > 0 && took > 1 + 10 * expected) {
    for (const std::string& name : names) most_seconds_[name] = names.size() > 1 ? INFINITY : seconds * expected / took;
    if (names.size() == 1 && took >= terms.patience_seconds) {
      readings = run_once(names, 0, terms, failure);
      if (readings.contains(first)) most_seconds_[first] = std::min(most_seconds_[first], 5e-9 * readings[first].ns);
    }
  } else if (apart && names.size() == 1 && is_slow(first) && std::isinf(most_seconds_.at(first))) {
    most_seconds_.erase(first);  // It only shared a run with a slow one.
  }

  Names unreached;
  std::ranges::copy_if(names, std::back_inserter(unreached),
                       [&](const std::string& name) { return !failure.empty() && !readings.contains(name); });
  if (!apart || names.size() == 1) {
    for (const std::string& name : unreached) readings[name] = {Reading::State::failed, failure};
    return readings;
  }
  // One benchmark's crash must not be blamed on the others.
  const auto middle = unreached.begin() + std::ssize(unreached) / 2;
  for (const Names& half : {Names(unreached.begin(), middle), Names(middle, unreached.end())}) {
    if (!half.empty()) readings.merge(run(half, seconds, terms));
  }
  return readings;
}

std::string CommandSide::profile(const std::string& name, double seconds, const RunTerms& terms) {
  std::string failure;
  run_once({name}, is_slow(name) ? std::min(seconds, most_seconds_.at(name)) : seconds, terms, failure);
  return failure;
}

double candidate_patience(const CommandSides& sides) { return 5 + 50 * sides[0].program.longest_seconds; }

Settled side_failed(GateSide side, const std::string& cause) {
  return {side == candidate_side ? Verdict::wrong : Verdict::unmeasured, side_name(side) + (" failed: " + cause)};
}

}  // namespace tftune

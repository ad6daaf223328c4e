// The configs that a search has tried, each with its cost or its fault.
#pragma once

#include "tftune/tune.hpp"

namespace tftune {

class History {
 public:
  /// A later result for a config replaces the earlier one, and keeps its position in the history.
  void note(const Evaluation& evaluation) {
    const auto [place, added] = places_.try_emplace(evaluation.config, evaluations_.size());
    if (added) evaluations_.emplace_back();
    evaluations_[place->second] = evaluation;
  }

  bool contains(const Config& config) const { return places_.contains(config); }
  const Evaluation& at(const Config& config) const { return evaluations_[places_.at(config)]; }
  bool failed(const Config& config) const { return contains(config) && at(config).fault != Fault::none; }
  double cost(const Config& config) const { return at(config).cost; }
  size_t size() const { return evaluations_.size(); }
  const std::vector<Evaluation>& all() const { return evaluations_; }

  /// A config that declared itself illegal is not among them.
  std::vector<Evaluation> failures() const {
    std::vector<Evaluation> failures = evaluations_;
    std::erase_if(failures,
                  [](const Evaluation& one) { return one.fault == Fault::none || one.fault == Fault::illegal; });
    return failures;
  }

 private:
  std::vector<Evaluation> evaluations_;
  std::map<Config, size_t> places_;
};

}  // namespace tftune

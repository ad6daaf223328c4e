// A Gaussian process: from the configs measured so far, it predicts any other's score and how unsure that is.
// It knows a config only as a list of features. The distance between two configs is a weighted sum of their features'
// differences, each capped at 1. The weights are learned from the scores.
// Scores may also come from other sources, which are related searches. Each source has its own level, and a learned
// distance from source 0 that is added to the distance between configs. So trust in a source that misleads fades.
#pragma once

#include <span>
#include <vector>

namespace tftune {

using Features = std::vector<float>;

class Surrogate {
 public:
  /// A point to predict at. It caches its triangular solve, so that each further observation costs it one dot product.
  /// It is invalid after clear().
  struct Site {
    Features features;
    size_t source = 0;
    float noise_factor = 1;  ///< Multiplies the variance of the noise, if the site is observed.
    std::vector<float> solved{};
    float explained = 0;
  };

  struct Prediction {
    float mean;
    float deviation;
  };

  /// `weights` are the features' prior weights. The other sources are numbered from 1, the nearest first.
  Surrogate(const std::vector<float>& weights, size_t other_sources);

  /// Moves the weights, the signal's variance and the noise towards the most probable ones for these scores, which are
  /// of the order of 1. Then clears. Takes time cubic in the number of places.
  void learn(const std::vector<Site>& places, std::span<const float> scores);

  void clear();
  void observe(Site site);
  size_t observations() const { return places_.size(); }

  /// One for each observation. NaN marks a pending score, which is taken to be a little worse than its prediction.
  void set_scores(std::span<const float> scores);

  Prediction predict(Site& site) const;

  /// The share of the variance of a source's scores that source 0 has too.
  float trust(size_t source) const;

 private:
  float correlation(const Site& one, const Site& other) const;
  void catch_up(Site& site) const;
  void apply_parameters();
  std::vector<float> likelihood_gradient() const;

  /// Logarithms of the weights, the signal's variance, the other sources' distances and the noise's variance.
  std::vector<float> expected_, parameters_;
  std::vector<float> weights_;
  std::vector<float> distances_;  ///< For each source.
  float signal_ = 0;
  float noise_ = 0;

  std::vector<Site> places_;
  std::vector<std::vector<float>> factor_;  ///< Rows of the covariance's Cholesky factor, the diagonal last.
  std::vector<float> solved_scores_;
};

}  // namespace tftune

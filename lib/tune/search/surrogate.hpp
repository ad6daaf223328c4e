// A Gaussian process: from the configs measured so far, it predicts any other's score and how unsure that is.
// It knows a config only as a list of features. The distance between two configs is a weighted sum of their features'
// differences, each capped at 1. The weights are learned from the scores.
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
    std::vector<float> solved{};
    float explained = 0;
  };

  struct Prediction {
    float mean;
    float deviation;
  };

  /// `weights` are the features' prior weights.
  explicit Surrogate(const std::vector<float>& weights);

  /// Moves the weights, the signal's variance and the noise towards the most probable ones for these scores, which are
  /// of the order of 1. Then clears. Takes time cubic in the number of places.
  void learn(const std::vector<Features>& places, std::span<const float> scores);

  void clear();
  void observe(Features place);
  size_t observations() const { return places_.size(); }

  /// One for each observation. NaN marks a pending score, which is replaced by its prediction.
  void set_scores(std::span<const float> scores);

  Prediction predict(Site& site) const;

 private:
  float correlation(const Features& one, const Features& other) const;
  void catch_up(Site& site) const;
  void apply_parameters();
  std::vector<float> likelihood_gradient() const;

  /// Logarithms of the weights, then of the signal's variance and of the noise's.
  std::vector<float> expected_, parameters_;
  std::vector<float> weights_;
  float signal_ = 0;
  float noise_ = 0;

  std::vector<Features> places_;
  std::vector<std::vector<float>> factor_;  ///< Rows of the covariance's Cholesky factor, the diagonal last.
  std::vector<float> solved_scores_;
};

}  // namespace tftune

// A reference for Adam, and the arrays of one tensor.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/arrays.hpp"
#include "tftune/adam.hpp"

namespace tftune::test {

/// One parameter under torch.optim.Adam's documented algorithm, in double precision.
struct ReferenceAdam {
  double p;
  double m = 0;
  double v = 0;
  int steps = 0;
  double max_v = 0;

  void step(const AdamSettings& s, double g, bool amsgrad = false) {
    ++steps;
    if (s.maximize) g = -g;
    if (s.decoupled_decay) {
      p *= 1 - s.learning_rate * s.weight_decay;
    } else {
      g += s.weight_decay * p;
    }
    m = s.beta1 * m + (1 - s.beta1) * g;
    v = s.beta2 * v + (1 - s.beta2) * g * g;
    max_v = amsgrad ? std::max(max_v, v) : v;
    p -= s.learning_rate * m / (1 - std::pow(s.beta1, steps)) /
         (std::sqrt(max_v / (1 - std::pow(s.beta2, steps))) + s.epsilon);
  }
};

struct AdamArraySet {
  explicit AdamArraySet(int64_t size) : p(size, 1), g(size, 2, 0.25, 1), m(size, 3), v(size, 4, 0, 1) {}
  void step(const AdamPlan& plan, const AdamSettings& settings, int64_t number) {
    plan.run(settings, number, p, g, m, v);
  }
  bool same_bits(const AdamArraySet& other) const {
    return p.same_bits(other.p) && m.same_bits(other.m) && v.same_bits(other.v);
  }
  Unaligned p, g, m, v;
};

constexpr AdamSettings with_l2{.learning_rate = 0.01, .weight_decay = 0.1};

}  // namespace tftune::test

#include "ops/attention/tune/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tftune {

ExpectedAttention reference_attention_row(std::span<const float> query, int64_t keys, const CacheRow& key_at,
                                          const CacheRow& value_at) {
  const std::vector<double> wide(query.begin(), query.end());
  std::vector<double> weights(keys);
  for (int64_t key = 0; key < keys; ++key)
    weights[key] = std::inner_product(wide.begin(), wide.end(), key_at(key).begin(), 0.0) / std::sqrt(wide.size());
  const double largest = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - largest);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);

  ExpectedAttention expected{std::vector<double>(value_at(0).size())};
  for (int64_t key = 0; key < keys; ++key) {
    const double share = weights[key] / total;
    const std::span<const float> value = value_at(key);
    for (size_t at = 0; at < value.size(); ++at) expected.row[at] += share * value[at];
    expected.focus += share * share;
  }
  return expected;
}

}  // namespace tftune

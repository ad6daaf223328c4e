// One row of attention's result, in double precision, key by key.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace tftune {

struct ExpectedAttention {
  std::vector<double> row;
  /// The sum of the squares of the softmax. The row is a mean of about 1 / focus values, and errors average out as
  /// they do.
  double focus = 0;
};

/// The numbers of a key, or of its value.
using CacheRow = std::function<std::span<const float>(int64_t key)>;

/// The query sees the first `keys` keys, which are at least one. The scale is 1 / sqrt(head).
ExpectedAttention reference_attention_row(std::span<const float> query, int64_t keys, const CacheRow& key_at,
                                          const CacheRow& value_at);

}  // namespace tftune

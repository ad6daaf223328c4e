#include "base/shuffled_points.hpp"

#include <bit>

namespace tftune {

ShuffledPoints::ShuffledPoints(std::vector<size_t> sizes, uint64_t seed) : sizes_(std::move(sizes)), random_(seed) {
  for (const size_t size : sizes_) points_ = points_ * size >> 40 == 0 ? points_ * size : 0;
}

std::optional<GridPoint> ShuffledPoints::next() {
  GridPoint point(sizes_.size(), 0);
  if (points_ == 0) {
    for (size_t knob = 0; knob < sizes_.size(); ++knob) point[knob] = random_() % sizes_[knob];
    return point;
  }
  // Adding, multiplying by an odd number and folding the high half in each permute the numbers below a power of two.
  const uint64_t mask = std::bit_ceil(points_) - 1;
  const int half = std::popcount(mask) / 2 + 1;
  while (counter_ <= mask) {
    uint64_t index = counter_++;
    for (int round = 0; round < 4; ++round) {
      index = (index + std::rotr(key_, 16 * round)) * 0x9E3779B97F4A7C15U & mask;
      index ^= index >> half;
    }
    if (index >= points_) continue;
    for (size_t knob = 0; knob < sizes_.size(); index /= sizes_[knob++]) point[knob] = index % sizes_[knob];
    return point;
  }
  return std::nullopt;
}

}  // namespace tftune

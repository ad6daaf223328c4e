// Arrays that start off any vector boundary and end where their allocation does, so that ASan sees any overrun.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "tune/search/tunable.hpp"

namespace tftune::test {

class Unaligned {
 public:
  Unaligned(int64_t size, uint32_t seed, float low = -1, float high = 1)
      : offset_(1 + seed % 3), storage_(size + offset_) {
    fill_random(*this, seed, low, high);
  }

  operator std::span<float>() { return std::span(storage_).subspan(offset_); }
  operator std::span<const float>() const { return std::span(storage_).subspan(offset_); }
  float& operator[](int64_t index) { return storage_[offset_ + index]; }
  float operator[](int64_t index) const { return storage_[offset_ + index]; }
  int64_t size() const { return std::ssize(storage_) - offset_; }

  void fill(float value) { std::fill(storage_.begin() + offset_, storage_.end(), value); }

  /// Bit for bit, so that NaN equals itself.
  bool same_bits(const Unaligned& other) const {
    return size() == other.size() &&
           std::memcmp(storage_.data() + offset_, other.storage_.data() + other.offset_, 4 * size()) == 0;
  }

 private:
  int64_t offset_;
  std::vector<float> storage_;
};

}  // namespace tftune::test

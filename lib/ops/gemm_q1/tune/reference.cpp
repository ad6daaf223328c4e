#include "ops/gemm_q1/tune/reference.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "tftune/gemm_q1.hpp"

namespace tftune {

Q1Expected q1_reference(std::span<const float> x, const std::byte* blocks) {
  std::vector<float> weights(x.size());
  dequantize_q1({blocks, static_cast<size_t>(q1_bytes(std::ssize(x)))}, weights);
  double sum = 0;
  double magnitude = 0;
  for (size_t first = 0; first < x.size(); first += 32) {
    float largest = 0;
    for (const float value : x.subspan(first, 32)) largest = std::max(largest, std::abs(value));
    if (largest == 0) continue;
    int exponent = 0;
    const double significand = std::frexp(largest / 127, &exponent);
    const double scale = std::ldexp(std::nearbyint(significand * 2048), exponent - 11);
    for (size_t at = first; at < first + 32; ++at) {
      const double term = scale * std::nearbyint(x[at] * (127 / largest)) * weights[at];
      sum += term;
      magnitude += std::abs(term);
    }
  }
  return {sum, (8 + static_cast<double>(x.size()) / 128) * 0x1p-24 * magnitude};
}

std::vector<std::byte> random_q1_blocks(int64_t n, int64_t k) {
  std::vector<std::byte> blocks(q1_bytes(n * k));
  std::mt19937_64 random(n + k);
  for (size_t at = 0; at < blocks.size(); at += 18) {
    const uint64_t bits[2] = {random(), random()};
    const auto scale = static_cast<uint16_t>(0x2000 + (bits[0] ^ bits[1]) % 0x800);
    std::memcpy(&blocks[at], &scale, sizeof scale);
    std::memcpy(&blocks[at + 2], bits, sizeof bits);
  }
  return blocks;
}

}  // namespace tftune

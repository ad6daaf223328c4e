// What ggml made of fixed inputs in each weight format, and those inputs. fixtures/matmul/record.py records it.
#pragma once

#include <random>

#include "base/arithmetic.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "ops/matmul/formats.hpp"

namespace tftune::test {

/// Sums of twelve uniform integers, which are exact in fp32 and the same in every language.
inline std::vector<float> gaussian(int64_t count, uint32_t seed, int64_t outlier_every = 0) {
  std::minstd_rand random(seed);
  std::vector<float> values(count);
  for (int64_t index = 0; index < count; ++index) {
    int total = 0;
    for (int term = 0; term < 12; ++term) total += static_cast<int>(random() % 4096) - 2048;
    values[index] = static_cast<float>(total) / (outlier_every > 0 && index % outlier_every == 0 ? 64 : 4096);
  }
  return values;
}

inline std::vector<float> decoded(const Format& format, std::span<const std::byte> blocks) {
  std::vector<float> weights(blocks.size() / format.block_bytes * format.block_weights);
  dequantize(format.name, blocks, weights);
  return weights;
}

struct Golden {
  static constexpr int64_t n = 4, k = 256, m = 32;
  static constexpr int64_t depth = 2048;  ///< Of the products, for which each row of the weights is repeated.

  explicit Golden(const Format& format)
      : facts(read_json(fmt::format("{}/matmul/{}.json", TFTUNE_FIXTURES, format.name), mebi)) {
    const std::string hex = facts["blocks"];
    for (size_t at = 0; at < hex.size(); at += 2)
      blocks.push_back(static_cast<std::byte>(std::stoi(hex.substr(at, 2), nullptr, 16)));
  }

  Json facts;
  std::vector<std::byte> blocks;  ///< ggml's for the weights gaussian(n * k, 1).
};

template <class Wanted>
double rms_difference(const std::vector<float>& got, const std::vector<Wanted>& wanted) {
  double squares = 0;
  for (size_t at = 0; at < got.size(); ++at) squares += std::pow(double{got[at]} - wanted[at], 2);
  return std::sqrt(squares / static_cast<double>(got.size()));
}

}  // namespace tftune::test

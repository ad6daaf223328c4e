#include "ops/gemm_q1/format.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.hpp"
#include "tftune/gemm_q1.hpp"

namespace tftune {
namespace {

/// Rounds to nearest, ties to even. `value` is at least 0 and below 65520, which would round to infinity.
uint16_t half_bits(float value) {
  const int exponent = std::max(std::ilogb(value), -14);
  // A significand that rounds up to 2048 carries into the exponent by itself.
  return static_cast<uint16_t>(((exponent + 14) << 10) + std::lrint(std::ldexp(value, 10 - exponent)));
}

void require_matching(size_t weights, size_t bytes) {
  const int64_t expected = q1_bytes(static_cast<int64_t>(weights));
  if (static_cast<int64_t>(bytes) != expected)
    reject("gemm_q1: {} weights take {} bytes; got {}", weights, expected, bytes);
}

}  // namespace

float half_to_float(const std::byte* half) {
  uint16_t bits = 0;
  std::memcpy(&bits, half, sizeof bits);
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const float magnitude = exponent == 31 ? (fraction == 0 ? INFINITY : NAN)
                          : exponent == 0
                              ? static_cast<float>(fraction) * 0x1p-24F
                              : static_cast<float>(1024 + fraction) * 0x1p-25F * static_cast<float>(1 << exponent);
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

void require_whole_groups(int64_t k) {
  if (k < 0 || k % q1_group != 0) reject("gemm_q1: k must be a multiple of 128, the size of a Q1_0 block; got {}", k);
}

int64_t q1_bytes(int64_t weights) {
  if (weights < 0 || weights % q1_group != 0)
    reject("gemm_q1: Q1_0 takes weights in multiples of 128; got {}", weights);
  return weights / q1_group * q1_block_bytes;
}

void quantize_q1(std::span<const float> weights, std::span<std::byte> blocks) {
  require_matching(weights.size(), blocks.size());
  for (size_t first = 0; first < weights.size(); first += q1_group) {
    std::byte* block = &blocks[first / q1_group * q1_block_bytes];
    std::fill_n(block, q1_block_bytes, std::byte{});
    float sum = 0;  // In fp32 and in order, so that the bytes are ggml's.
    for (size_t j = 0; j < q1_group; ++j) {
      sum += std::abs(weights[first + j]);
      if (weights[first + j] >= 0) block[2 + j / 8] |= std::byte{1} << (j % 8);
    }
    if (!(sum / q1_group < 65520)) {
      reject("gemm_q1: the 128 weights from index {} have a mean magnitude of {}, which fp16 cannot hold", first,
             sum / q1_group);
    }
    const uint16_t scale = half_bits(sum / q1_group);
    std::memcpy(block, &scale, sizeof scale);
  }
}

void dequantize_q1(std::span<const std::byte> blocks, std::span<float> weights) {
  require_matching(weights.size(), blocks.size());
  for (size_t first = 0; first < weights.size(); first += q1_group) {
    const std::byte* block = &blocks[first / q1_group * q1_block_bytes];
    const float scale = half_to_float(block);
    for (size_t j = 0; j < q1_group; ++j) {
      weights[first + j] = (std::to_integer<int>(block[2 + j / 8] >> (j % 8)) & 1) != 0 ? scale : -scale;
    }
  }
}

void pack_panel(const std::byte* blocks, int64_t present, int64_t groups, int64_t rows, std::byte* panel) {
  if (present < rows) std::fill_n(panel, groups * q1_block_bytes * rows, std::byte{});
  for (int64_t group = 0; group < groups; ++group, panel += q1_block_bytes * rows) {
    for (int64_t position = 0; position < rows; ++position) {
      const int64_t row = row_at(position, rows);
      if (row >= present) continue;
      const std::byte* block = blocks + (row * groups + group) * q1_block_bytes;
      std::memcpy(panel + 2 * row, block, 2);
      for (int64_t j = 2; j < q1_block_bytes; ++j) panel[j * rows + position] = block[j];
    }
  }
}

}  // namespace tftune

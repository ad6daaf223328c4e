#include "ops/matmul/tune/reference.hpp"

#include <random>

#include "ops/matmul/formats.hpp"

namespace tftune {
namespace {

/// The largest magnitude that a weight's terms can have for each unit of x. A minimum may cancel most of a weight, and
/// so may the zero that kernels add to a value.
std::vector<float> weight_bounds(const Format& format, const std::byte* blocks, std::vector<float> weights) {
  const Encoding& encoding = format.encoding;
  ChunkFields fields{};
  for (int64_t at = 0; at < std::ssize(weights); ++at) {
    weights[at] = std::abs(weights[at]);
    if (format.family != &integer_family) continue;
    const int place = static_cast<int>(at % chunk_weights);
    if (place == 0) fields = chunk_fields(format, blocks + stored_bytes(format, at), std::ssize(weights) - at);
    const int block = place / encoding.activation_block(), run = place / 16;
    const float step = fields.scales[block] * (encoding.sub_scales ? fields.sub_scales[run] : 1.0F);
    weights[at] += encoding.minima ? 2 * std::abs(fields.minimum_scales[block]) * (encoding.sub_scales ? 63 : 1)
                                   : std::abs(step) * (encoding.wide() ? 128 : encoding.zero);
  }
  return weights;
}

/// A kernel's scales have 15 bits, so a weight that is close to where the cut falls may go either way.
ExpectedSum bf16_sum(std::span<const float> x, std::span<const float> weights, std::span<const float> bounds) {
  const auto cut = [](float weight) -> double {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(weight * bf16_rounding_factor) & 0xFFFF0000);
  };
  ExpectedSum expected{0, 0};
  for (int64_t at = 0; at < std::ssize(x); ++at) {
    const double value = bf16_to_float(float_to_bf16(x[at]));
    const double low = cut(weights[at] - 0x1p-13F * bounds[at]);
    const double high = cut(weights[at] + 0x1p-13F * bounds[at]);
    expected.sum += value * (low + high) / 2;
    // The instructions take subnormal numbers for zero.
    expected.tolerance +=
        std::abs(value) * ((high - low) / 2 + (8 + 0.5 * x.size()) * 0x1p-24 * bounds[at] + 0x1p-126) + 0x1p-126;
  }
  return expected;
}

bool moderate(const Format& format, const std::byte* block) {
  // No quantiser writes -128, and some peers cannot multiply it.
  if (format.encoding.bits == 8 && std::count(block, block + format.block_bytes, std::byte{0x80}) > 0) return false;
  float weights[chunk_weights];
  format.family->decode(format, block, std::span(weights, format.block_weights));
  const float largest = std::abs(extreme_weight(weights, static_cast<int>(format.block_weights)));
  return largest >= 0x1p-9F && largest <= (format.encoding.floats() ? 0.5F : 32);
}

}  // namespace

bool rounds_to_bf16(const Format& format, bool in_place, const Config& config) {
  const MatmulMicrokernel tile = named_microkernel(format, config);
  return tile.in_bf16 && (is_amx(tile.tier) || !in_place || text_knob(config, "method") != "direct");
}

ExpectedSum reference_sum(const Format& format, std::span<const float> x, const std::byte* blocks, bool in_bf16) {
  const int64_t k = std::ssize(x);
  std::vector<float> weights(k);
  dequantize(format.name, {blocks, static_cast<size_t>(stored_bytes(format, k))}, weights);
  const std::vector<float> bounds = weight_bounds(format, blocks, weights);
  if (in_bf16) return bf16_sum(x, weights, bounds);
  const int scale_bits = format.family->activation_scale_bits;
  const bool rounds = scale_bits > 0;
  const int64_t length = rounds ? format.encoding.activation_block() : 1;
  double sum = 0;
  double magnitude = 0;
  for (int64_t first = 0; first < k; first += length) {
    float largest = 0;
    for (const float value : x.subspan(first, length)) largest = std::max(largest, std::abs(value));
    if (largest == 0) continue;
    int exponent = 0;
    const double significand = std::frexp(largest / 127, &exponent);
    const double scale = std::ldexp(std::nearbyint(std::ldexp(significand, scale_bits)), exponent - scale_bits);
    for (int64_t at = first; at < first + length; ++at) {
      const double value = rounds ? scale * std::nearbyint(x[at] * (127 / largest)) : x[at];
      sum += value * weights[at];
      magnitude += std::abs(value) * bounds[at];
    }
  }
  // Floats are added one by one, each to half of the magnitude on average.
  const double additions = static_cast<double>(k) / (rounds ? format.encoding.group : 2);
  return {sum, (8 + additions) * 0x1p-24 * magnitude};
}

std::vector<std::byte> random_blocks(const Format& format, int64_t n, int64_t k) {
  // Drawing a block until its scales suit is slow, so the weights are runs from a pool of such blocks.
  std::mt19937_64 random(n + k);
  std::vector<std::byte> blocks(stored_bytes(format, n * k));
  const int64_t size = format.block_bytes;
  const int64_t pool = std::min(std::ssize(blocks) / size, std::max<int64_t>(251, 8192 / size));
  std::vector<uint64_t> bits((size + 7) / 8);
  for (int64_t block = 0; block < pool; ++block) {
    do {
      std::ranges::generate(bits, std::ref(random));
    } while (!moderate(format, reinterpret_cast<const std::byte*>(bits.data())));
    std::memcpy(&blocks[block * size], bits.data(), size);
  }
  for (int64_t at = pool * size; at < std::ssize(blocks);) {
    const int64_t from = static_cast<int64_t>(random() % pool) * size;
    const int64_t count = std::min(pool * size - from, std::ssize(blocks) - at);
    std::memcpy(&blocks[at], &blocks[from], count);
    at += count;
  }
  return blocks;
}

}  // namespace tftune

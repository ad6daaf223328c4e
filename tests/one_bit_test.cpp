// What is particular to matmul with Q1_0 weights. matmul_test.cpp has what holds for every format.
#include <cmath>
#include <random>

#include "ops/matmul/formats.hpp"
#include "ops/matmul/kernels.hpp"
#include "ops/matmul/tune/reference.hpp"
#include "support/arrays.hpp"
#include "support/common.hpp"

namespace tftune::test {
namespace {

std::vector<std::byte> quantized(std::span<const float> weights) {
  std::vector<std::byte> blocks(weights_bytes("q1_0", std::ssize(weights)));
  quantize("q1_0", weights, blocks);
  return blocks;
}

Unaligned q1_product(const Context& context, std::span<const float> x, std::span<const std::byte> blocks, int64_t k,
                     const Config& config = {}, std::span<const float> bias = {}) {
  const int64_t m = std::ssize(x) / k;
  const int64_t n = std::ssize(blocks) / weights_bytes("q1_0", k);
  Unaligned y(m * n, 1);
  y.fill(NAN);
  const Weights w(context, blocks, {"q1_0", n, k});
  MatmulPlan(context, {w.description(), m}, {.config = config}).run(w, {x, std::span<float>(y), bias});
  return y;
}

int64_t wrong_q1_elements(const Unaligned& y, std::span<const float> x, std::span<const std::byte> blocks, int64_t k,
                          std::span<const float> bias = {}) {
  const int64_t n = std::ssize(blocks) / weights_bytes("q1_0", k);
  int64_t wrong = 0;
  for (int64_t place = 0; place < y.size(); ++place) {
    const auto [sum, tolerance] =
        reference_sum(formats::q1_0, x.subspan(place / n * k, k), &blocks[place % n * weights_bytes("q1_0", k)]);
    const double offset = bias.empty() ? 0 : bias[place % n];
    wrong += std::abs(y[place] - sum - offset) <= tolerance + std::abs(offset) * 0x1p-21 ? 0 : 1;
  }
  return wrong;
}

void check_odd_sizes(const Context& context, const std::vector<MatmulMicrokernel>& tiles) {
  std::mt19937 random(3);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{1, 700, 128},
                                {2, 1, 384},
                                {3, 130, 256},
                                {5, 63, 384},
                                {6, 129, 128},
                                {7, 192, 256},
                                {16, 140, 128}}) {
    const Unaligned x(m * k, m);
    const Unaligned bias(n, 5);
    // One byte in, since a GGUF file promises its blocks no more than that here.
    std::vector<std::byte> shifted = random_blocks(formats::q1_0, n, k);
    shifted.insert(shifted.begin(), std::byte{});
    const auto blocks = std::span(shifted).subspan(1);
    const Unaligned expected =
        q1_product(context, x, blocks, k, {{"microkernel", "1x" + std::to_string(tiles.front().nr)}}, bias);
    CHECK(wrong_q1_elements(expected, x, blocks, k, bias) == 0);
    for (const MatmulMicrokernel& tile : tiles) {
      const Config blocked{{"microkernel", tile.name}, {"mc", up_to(9)},
                           {"nc", up_to(200)},         {"kc", 128 * up_to(2)},
                           {"threads", up_to(3)},      {"split", std::array{"m", "n", "mn"}[random() % 3]}};
      INFO(to_string(kernel_isa(context)), " outputs=", expected.size(), " ", to_string(blocked));
      CHECK(q1_product(context, x, blocks, k, blocked, bias).same_bits(expected));
      CHECK(q1_product(context, x, blocks, k, {{"microkernel", tile.name}, {"threads", 1}}, bias).same_bits(expected));
    }
  }
}

/// Activations of +-127 that all agree or all disagree with the weights, at a large k.
void check_no_overflow(const Context& context, const std::vector<MatmulMicrokernel>& tiles) {
  constexpr int64_t k = 32768;
  std::vector<float> x(2 * k, 127);
  std::vector<float> weights(3 * k, 1);
  for (int64_t at = 0; at < k; ++at) {
    weights[k + at] = -1;
    weights[2 * k + at] = at % 3 == 0 ? -1 : 1;
    x[k + at] *= weights[2 * k + at];
  }
  const auto blocks = quantized(weights);
  for (const MatmulMicrokernel& tile : tiles) {
    const Unaligned y = q1_product(context, x, blocks, k, {{"microkernel", tile.name}});
    CHECK(y[0] == 127 * k);
    CHECK(y[1] == -127 * k);
    CHECK(y[5] == 127 * k);
  }
}

void check_q1_tiles(const Context& context, bool vnni) {
  std::vector<MatmulMicrokernel> tiles = matmul_microkernels(context.cpu(), formats::q1_0, false);
  std::erase_if(tiles, [&](const MatmulMicrokernel& tile) { return (tile.tier == Tier::dot) != vnni; });
  REQUIRE_FALSE(tiles.empty());
  check_odd_sizes(context, tiles);
  check_no_overflow(context, tiles);
}

bool has_vnni() { return can_run(Isa::avx512) && has_extension({.isa = detect_extensions()}, "avx512_vnni"); }

}  // namespace

TEST_SUITE("one_bit") {
  TEST_CASE("a block is an fp16 mean magnitude and then sign bits, least significant first") {
    std::vector<float> weights(128, -1.5F);
    weights[0] = weights[9] = weights[127] = 1.5F;
    std::vector<std::byte> expected(18);
    expected[1] = std::byte{0x3E};  // 1.5 is 0x3E00
    expected[2] = std::byte{0x01};
    expected[3] = std::byte{0x02};
    expected[17] = std::byte{0x80};
    CHECK(quantized(weights) == expected);
    std::vector<float> back(128);
    dequantize("q1_0", expected, back);
    CHECK(back == weights);
  }

  TEST_CASE("scales round to the nearest fp16, subnormals and ties included, and zero counts as positive") {
    for (const auto& [magnitude, rounded] : {std::pair(0.0F, 0.0F),
                                             {0x1p-24F, 0x1p-24F},
                                             {0x1p-25F, 0.0F},
                                             {0x1.8p-24F, 0x1p-23F},
                                             {0x1.002p0F, 1.0F},
                                             {0x1.006p0F, 0x1.008p0F},
                                             {0x1.fffp0F, 2.0F},
                                             {65504.0F, 65504.0F}}) {
      std::vector<float> weights(128, magnitude);
      const auto blocks = quantized(weights);
      dequantize("q1_0", blocks, weights);
      CHECK(weights[5] == rounded);
      CHECK(blocks[2] == std::byte{0xFF});
    }
  }

  TEST_CASE("every plain tile is right, with the same bits as the others, on each ISA that this CPU has") {
    for (const Context& context : context_per_isa()) check_q1_tiles(context, false);
  }

  TEST_CASE("needs AVX-512 VNNI: every VNNI tile is right, with the same bits as the others" * needs(has_vnni())) {
    check_q1_tiles(context_for(Isa::avx512), true);
  }

  TEST_CASE("tiny, huge, zero and outlying activations are right, and NaN stays in its row") {
    constexpr int64_t k = 256;
    constexpr int64_t n = 70;
    const auto blocks = random_blocks(formats::q1_0, n, k);
    Unaligned x(5 * k, 9);
    for (int64_t at = 0; at < k; ++at) {
      x[at] *= 1e-20F;
      x[k + at] *= 1e20F;
      x[2 * k + at] = 0;
      x[3 * k + at] *= at == 40 ? 1e4F : 1;
    }
    for (const Context& context : context_per_isa()) {
      const Unaligned clean = q1_product(context, x, blocks, k);
      CHECK(wrong_q1_elements(clean, x, blocks, k) == 0);
      for (const float bad : {NAN, INFINITY}) {
        Unaligned spoiled = x;
        spoiled[4 * k + 200] = bad;
        const Unaligned y = q1_product(context, spoiled, blocks, k);
        CHECK(y[4 * n - 1] == clean[4 * n - 1]);
        CHECK(std::isnan(y[4 * n]));
        CHECK(std::isnan(y[5 * n - 1]));
      }
    }
  }

  TEST_CASE("the result is within int8 rounding of the unquantised product") {
    constexpr int64_t k = 1024;
    const Unaligned x(k, 4);
    const auto blocks = quantized(Unaligned(k, 5));
    std::vector<float> weights(k);
    dequantize("q1_0", blocks, weights);
    double exact = 0;
    for (int64_t at = 0; at < k; ++at) exact += x[at] * weights[at];
    // Five standard deviations of k errors, each uniform within half a step of 1/127, times a weight of about a half.
    for (const Context& context : context_per_isa())
      CHECK(std::abs(q1_product(context, x, blocks, k)[0] - exact) < 0.19);
  }

  TEST_CASE("bad arguments are refused by name") {
    const Context& context = context_per_isa().back();
    const auto blocks = random_blocks(formats::q1_0, 2, 128);
    const Weights weights(context, blocks, {"q1_0", 2, 128});
    std::vector<float> x(128);
    std::vector<float> y(2);
    CHECK_REJECTS(Weights(context, blocks, {"q1_0", 4, 64}), "k must be a multiple of 128");
    CHECK_REJECTS(MatmulPlan(context, {{"q1_0", 3, 128}, 1}).run(weights, {x, y}), "the weights have n=2");
    const MatmulDescription one_row{weights.description(), 1};
    CHECK_REJECTS(MatmulPlan(context, one_row).run(weights, {x, x}), "overlap");
    CHECK_REJECTS(MatmulPlan(context_per_isa().front(), one_row).run(weights, {x, y}), "the plan runs portable");
    CHECK_REJECTS(quantized(std::vector<float>(128, NAN)), "q1_0 cannot hold");
    CHECK_REJECTS(quantized(std::vector<float>(128, 7e4F)), "q1_0 cannot hold");
  }
}

}  // namespace tftune::test

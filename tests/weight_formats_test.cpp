// Decoders and quantisers, against what ggml made of the same inputs.
#include "support/common.hpp"
#include "support/matmul.hpp"

namespace tftune::test {
namespace {

/// FNV-1a over the floats' bytes. Adding zero turns -0 into 0.
uint32_t checksum_of(const std::vector<float>& values) {
  uint32_t sum = 2166136261;
  for (const float value : values) {
    for (const uint8_t byte : std::bit_cast<std::array<uint8_t, 4>>(value + 0.0F)) sum = (sum ^ byte) * 16777619;
  }
  return sum;
}

std::vector<std::byte> blocks_of(std::string_view format, const std::vector<float>& weights) {
  std::vector<std::byte> blocks(weights_bytes(format, std::ssize(weights)));
  quantize(format, weights, blocks);
  return blocks;
}

}  // namespace

TEST_SUITE("weight_formats") {
  TEST_CASE("every format decodes ggml's blocks to ggml's floats") {
    for (const Format& format : all_formats) {
      INFO(format.name);
      const Golden golden(format);
      CHECK(format.gguf_type == golden.facts["gguf_type"].get<int>());
      CHECK(weights_bytes(format.name, Golden::n * Golden::k) == std::ssize(golden.blocks));
      CHECK(checksum_of(decoded(format, golden.blocks)) == golden.facts["decoded_checksum"].get<uint32_t>());
    }
  }

  TEST_CASE("the quantisers give ggml's bytes, or for q4_k no larger an error") {
    const std::vector<float> weights = gaussian(Golden::n * Golden::k, 1);
    for (const Format& format : all_formats) {
      if (format.write == nullptr) continue;
      INFO(format.name);
      const Golden golden(format);
      const auto blocks = blocks_of(format.name, weights);
      CHECK(rms_difference(decoded(format, blocks), weights) <= 1.001 * golden.facts["weights_error"].get<double>());
      if (format.name != "q4_k") CHECK(blocks == golden.blocks);
    }
  }

  TEST_CASE("the quantisers keep zeros and constants, and refuse what a format cannot hold") {
    for (const Format& format : all_formats) {
      if (format.write == nullptr) continue;
      INFO(format.name);
      for (const float value : {0.0F, 1e-40F, 3.0F, -3.0F}) {
        const std::vector<float> weights(256, value);
        CHECK(rms_difference(decoded(format, blocks_of(format.name, weights)), weights) <=
              0.003 * std::abs(value) + 1e-39);
      }
      std::vector<float> weights(512, 1);
      weights[300] = std::numeric_limits<float>::max();
      if (format.name != "f32") CHECK_REJECTS(blocks_of(format.name, weights), "cannot hold");
      weights[300] = NAN;
      if (format.block_weights > 1) CHECK_REJECTS(blocks_of(format.name, weights), "which reach nan");
    }
  }

  TEST_CASE("every fp16 and bf16 survives the way through float, and ties go to even") {
    int64_t changed = 0;
    for (uint32_t bits = 0; bits < 65536; ++bits) {
      const float half = half_to_float(bits), brain = bf16_to_float(bits);
      changed +=
          (std::isnan(half) ? std::isnan(half_to_float(float_to_half(half))) : float_to_half(half) == bits) ? 0 : 1;
      changed +=
          (std::isnan(brain) ? std::isnan(bf16_to_float(float_to_bf16(brain))) : float_to_bf16(brain) == bits) ? 0 : 1;
    }
    CHECK(changed == 0);
    CHECK(float_to_bf16(0x1.01p0F) == 0x3F80);
    CHECK(float_to_bf16(0x1.03p0F) == 0x3F82);
  }

  TEST_CASE("the inline conversions of fp16 agree with the compiler's, at every fp16 and around every tie") {
    const auto same = [](float one, float other) {
      return std::signbit(one) == std::signbit(other) && (one == other || (std::isnan(one) && std::isnan(other)));
    };
    int64_t different = 0;
    for (uint32_t bits = 0; bits < 65536; ++bits) {
      const float value = half_to_float(bits);
      const float tie = (value + half_to_float(bits + 1)) / 2;
      different += same(widen_half(bits), value) ? 0 : 1;
      for (const float near :
           {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie), value * (65520.0F / 32768)})
        different += same(half_to_float(narrow_to_half(near)), half_to_float(float_to_half(near))) ? 0 : 1;
    }
    CHECK(different == 0);
  }

  // As constants, which all formats are, these would not compile.
  TEST_CASE("an encoding that the kernels cannot serve is refused with the reason") {
    const auto make = [](const Encoding& encoding, int64_t block_bytes = 2, const Family& family = integer_family) {
      return Format({"new", 99, encoding.group, block_bytes, formats::packs}, family, encoding);
    };
    CHECK_REJECTS(make({.bits = 5, .largest = 31, .group = 64, .minima = true}), "minima need sub-scales");
    CHECK_REJECTS(make(formats::q5_1.encoding), "packed scales are used as they are");
    CHECK_REJECTS(make({.bits = 4, .zero = 8, .largest = 8, .group = 256, .sub_scales = true, .minima = true}),
                  "minima need a zero of 0");
    CHECK_REJECTS(make({.bits = 3, .zero = 4, .largest = 4, .group = 256, .run = 16, .sub_scales = true}),
                  "fills whole lines");
    CHECK_REJECTS(make({.bits = 4, .largest = 15, .group = 64, .sub_scales = true}), "sub-scales need a group of 256");
    CHECK_REJECTS(make({.bits = 4, .largest = 15, .run = 16}), "a run has 32 weights");
    CHECK_REJECTS(make({.bits = 4, .largest = 15, .group = 512}), "a group has 16");
    CHECK_REJECTS(make({.bits = 9, .largest = 511}), "2 to 8 bits");
    CHECK_REJECTS(make({.bits = 4, .zero = 8, .largest = 7}), "beyond `largest`");
    CHECK_REJECTS(make({.bits = 7, .largest = 127}), "values beyond 64");
    CHECK_REJECTS(make({.bits = 4, .largest = 15, .levels = {1, 2}}), "the last is not 0");
    CHECK_REJECTS(make({.bits = 4, .largest = 12, .levels = formats::mxfp4.encoding.levels}), "from 0 to 127");
    CHECK_REJECTS(make(formats::q4_0.encoding, 20), "no room");
    CHECK_REJECTS(make(formats::q4_0.encoding, 18, sign_family), "128 signs");
    CHECK_REJECTS(make(formats::q4_0.encoding, 18, float_family), "one bf16, fp16 or fp32");
    CHECK_NOTHROW(make(formats::iq4_nl.encoding, 18));
  }

  TEST_CASE("a name is taken in any case, and a bad name or size is refused by name") {
    CHECK(weights_bytes(" Q4_K", 512) == 288);
    std::vector<float> weights(256);
    std::vector<std::byte> blocks(210);
    CHECK_REJECTS(weights_bytes("q7_k", 256), "no weight format 'q7_k'; they are q4_k, bf16");
    CHECK_REJECTS(weights_bytes("q4_k", 576), "multiple of 256, the size of a q4_k block; got 576");
    CHECK_REJECTS(dequantize("q8_0", blocks, weights), "256 weights take 272 bytes; got 210");
    CHECK_REJECTS(quantize("q6_k", weights, blocks), "q6_k has no quantiser");
  }
}

}  // namespace tftune::test

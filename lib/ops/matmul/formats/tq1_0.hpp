// 256 digits in base 3, five or four to a byte, and an fp16 scale. A value is its digit minus 1.
#pragma once

#include "ops/matmul/formats/tq2_0.hpp"

namespace tftune::formats {

inline constexpr Format tq1_0{{"tq1_0", 34, 256, 54}, integer_family, tq2_0.encoding};

template <>
struct Decoder<tq1_0.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block + 52); });
    chunk.take_trits(block, [](int at) {
      const auto [first, width, before] = at < 160   ? std::array{0, 32, 0}
                                          : at < 240 ? std::array{32, 16, 160}
                                                     : std::array{48, 4, 240};
      return Field{first + at % width, (at - before) / width, 1};
    });
  }
};

}  // namespace tftune::formats

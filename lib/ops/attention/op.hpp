// The methods of attention, and the sizes of its problems.
#pragma once

#include "ops/attention/kernels.hpp"
#include "problem/op.hpp"

namespace tftune {

struct AttentionMethodFacts {
  AttentionMethod method;
  std::string_view name;
  /// Without it the method is illegal, or for bf16 on an ISA other than AVX-512, emulated.
  std::string_view extension{};
  double peak_over_fma = 1;
  bool in_bf16 = false;
};

inline constexpr std::array<AttentionMethodFacts, 4> attention_methods{{
    {AttentionMethod::direct, "direct"},
    {AttentionMethod::fma, "fma"},
    {AttentionMethod::bf16, "bf16", "avx512_bf16", 2, true},
    {AttentionMethod::amx, "amx", "amx_tile", 16, true},
}};

/// Null if the config names none.
const AttentionMethodFacts* method_of(const Config& config);

/// The most rows that a piece has, whatever its blocks are, unless one query has more.
constexpr int64_t most_piece_rows = 2048;

/// Of a canonical problem, with every size and type filled in, and without a mask.
AttentionDescription attention_description(const Problem& problem);

CacheType cache_type(std::string_view name);

}  // namespace tftune

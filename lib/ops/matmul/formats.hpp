// Every weight format, once.
#pragma once

#include "ops/matmul/formats/bf16.hpp"
#include "ops/matmul/formats/f16.hpp"
#include "ops/matmul/formats/f32.hpp"
#include "ops/matmul/formats/iq1_m.hpp"
#include "ops/matmul/formats/iq1_s.hpp"
#include "ops/matmul/formats/iq2_s.hpp"
#include "ops/matmul/formats/iq2_xs.hpp"
#include "ops/matmul/formats/iq2_xxs.hpp"
#include "ops/matmul/formats/iq3_s.hpp"
#include "ops/matmul/formats/iq3_xxs.hpp"
#include "ops/matmul/formats/iq4_nl.hpp"
#include "ops/matmul/formats/iq4_xs.hpp"
#include "ops/matmul/formats/mxfp4.hpp"
#include "ops/matmul/formats/nvfp4.hpp"
#include "ops/matmul/formats/q1_0.hpp"
#include "ops/matmul/formats/q2_0.hpp"
#include "ops/matmul/formats/q2_k.hpp"
#include "ops/matmul/formats/q3_k.hpp"
#include "ops/matmul/formats/q4_0.hpp"
#include "ops/matmul/formats/q4_1.hpp"
#include "ops/matmul/formats/q4_k.hpp"
#include "ops/matmul/formats/q5_0.hpp"
#include "ops/matmul/formats/q5_1.hpp"
#include "ops/matmul/formats/q5_k.hpp"
#include "ops/matmul/formats/q6_k.hpp"
#include "ops/matmul/formats/q8_0.hpp"
#include "ops/matmul/formats/tq1_0.hpp"
#include "ops/matmul/formats/tq2_0.hpp"

namespace tftune {

/// The first is the default of a problem that names none.
inline constexpr std::array all_formats{
    formats::q4_k,   formats::bf16,  formats::f16,    formats::f32,     formats::q8_0,  formats::q6_k,
    formats::q5_k,   formats::q5_1,  formats::q5_0,   formats::q4_1,    formats::q4_0,  formats::iq4_xs,
    formats::iq4_nl, formats::mxfp4, formats::nvfp4,  formats::q3_k,    formats::iq3_s, formats::iq3_xxs,
    formats::q2_k,   formats::iq2_s, formats::iq2_xs, formats::iq2_xxs, formats::q2_0,  formats::tq2_0,
    formats::tq1_0,  formats::iq1_m, formats::iq1_s,  formats::q1_0};

/// A row of all_formats, by its name in any case; null if there is none.
const Format* find_format(std::string_view name);

/// Throws, listing the formats, for an unknown name.
const Format& require_format(std::string_view name);

std::vector<std::string> format_names();

/// Throws, starting with `op`, unless `count` weights are a whole number of blocks. `what` names the count.
void require_whole_blocks(std::string_view op, const Format& format, std::string_view what, int64_t count);

inline int64_t stored_bytes(const Format& format, int64_t weights) {
  return weights / format.block_weights * format.block_bytes;
}

/// With UBSan, GCC cannot compare two addresses at compile time.
template <const Family* one, const Family* other>
constexpr bool same_family = false;
template <const Family* one>
constexpr bool same_family<one, one> = true;

/// Calls the template lambda `pick` with the index of `format`, which is one of the family's rows of all_formats.
template <const Family& family, class Result, size_t index = 0, class Pick>
Result with_format(const Format& format, const Pick& pick) {
  if constexpr (same_family<all_formats[index].family, &family>) {
    if (format.gguf_type == all_formats[index].gguf_type) return pick.template operator()<index>();
  }
  if constexpr (index + 1 < all_formats.size()) return with_format<family, Result, index + 1>(format, pick);
  refuse_format("it is no row of all_formats");
}

/// For Family::kernels. The template lambda `pick` takes a format's index and a tier, and gives the address of their
/// kernels. It is compiled only for the tiers that the ISA has for each of the family's formats.
template <const Family& family, Isa isa, size_t row = family.tiers.size() - 1, class Pick>
const MatmulKernels& pick_kernels(const Format& format, Tier tier, const Pick& pick) {
  if constexpr (row > 0) {
    if (tier != family.tiers[row].tier || isa != family.tiers[row].isa)
      return pick_kernels<family, isa, row - 1>(format, tier, pick);
  }
  return *with_format<family, const MatmulKernels*>(format, [&]<size_t index>() -> const MatmulKernels* {
    if constexpr (family.tiers[row].covers(isa, all_formats[index].encoding))
      return pick.template operator()<index, family.tiers[row].tier>();
    refuse_format("this tier has no tiles for it");
  });
}

}  // namespace tftune

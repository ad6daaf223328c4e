// Every weight format, once.
#pragma once

#include "ops/matmul/formats/bf16.hpp"
#include "ops/matmul/formats/f16.hpp"
#include "ops/matmul/formats/iq4_xs.hpp"
#include "ops/matmul/formats/mxfp4.hpp"
#include "ops/matmul/formats/q1_0.hpp"
#include "ops/matmul/formats/q2_0.hpp"
#include "ops/matmul/formats/q4_0.hpp"
#include "ops/matmul/formats/q4_k.hpp"
#include "ops/matmul/formats/q5_0.hpp"
#include "ops/matmul/formats/q5_k.hpp"
#include "ops/matmul/formats/q6_k.hpp"
#include "ops/matmul/formats/q8_0.hpp"
#include "ops/matmul/formats/tq2_0.hpp"

namespace tftune {

/// The first is the default of a problem that names none.
inline constexpr std::array all_formats{formats::q4_k, formats::bf16,  formats::f16,  formats::q8_0,   formats::q6_k,
                                        formats::q5_k, formats::q5_0,  formats::q4_0, formats::iq4_xs, formats::mxfp4,
                                        formats::q2_0, formats::tq2_0, formats::q1_0};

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

}  // namespace tftune

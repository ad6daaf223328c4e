// What a problem of matmul says about its weights.
#pragma once

#include "ops/matmul/formats.hpp"
#include "problem/op.hpp"

namespace tftune {

/// The problem is canonical.
inline const Format& format_of(const Problem& problem) { return require_format(problem.attributes.at("weights")); }

inline bool lies_in_place(const Problem& problem) { return problem.attributes.contains("storage"); }

inline bool is_among(const Format& format, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, format.name) > 0;
}

bool slow_in_place(const CpuInfo& cpu, int threads, const Format& format);

/// Blocks along k are multiples of this.
inline int64_t k_granule(const Format& format, bool in_place) {
  return in_place ? format.family->chunk : format.encoding.group;
}

}  // namespace tftune

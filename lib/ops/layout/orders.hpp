// The names of layouts, and the order of axes that each stands for.
#pragma once

#include "tftune/layout.hpp"

namespace tftune {

/// NCHW, NHWC and CHWN for 4 axes; BSF and SBF for 3.
std::vector<std::string> plain_layouts(size_t rank);

/// The channels in a group of a blocked layout; 0 for a plain one.
int64_t channel_block(std::string_view layout);

/// The blocked layout whose groups fill this CPU's vectors.
std::string blocked_layout(const CpuInfo& cpu);

/// The name in its usual letter case. Throws unless a tensor of these extents can lie so.
std::string checked_layout_name(std::string_view name, const std::vector<int64_t>& dims);

}  // namespace tftune

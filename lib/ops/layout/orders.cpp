#include "ops/layout/orders.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "machine/isa.hpp"

namespace tftune {
namespace {

/// The channels are X groups of 16 or 8, of Y groups of 8, of Z channels.
std::string with_split_channels(std::string layout, bool groups_of_16) {
  if (channel_block(layout) == 0) return layout.replace(layout.find('C'), 1, groups_of_16 ? "XYZ" : "XZ");
  return channel_block(layout) == 16 ? "NXHWYZ" : groups_of_16 ? "NXYHWZ" : "NXHWZ";
}

}  // namespace

std::vector<std::string> plain_layouts(size_t rank) {
  if (rank == 4) return {"NCHW", "NHWC", "CHWN"};
  if (rank == 3) return {"BSF", "SBF"};
  reject("dims must be N, C, H, W or B, S, F; got {} extents", rank);
}

int64_t channel_block(std::string_view layout) { return layout == "nChw16c" ? 16 : layout == "nChw8c" ? 8 : 0; }

std::string blocked_layout(const CpuInfo& cpu) { return kernel_isa(cpu) == Isa::avx512 ? "nChw16c" : "nChw8c"; }

std::string checked_layout_name(std::string_view name, const std::vector<int64_t>& dims) {
  std::vector<std::string> names = plain_layouts(dims.size());
  if (dims.size() == 4) names.insert(names.end(), {"nChw8c", "nChw16c"});
  const auto found = std::ranges::find(names, lower_case(trim(name)), lower_case);
  if (found == names.end()) {
    reject("a tensor of {} axes lies as one of {}; got '{}'", dims.size(), fmt::join(names, ", "), name);
  }
  if (const int64_t block = channel_block(*found); block > 0 && dims[1] % block != 0) {
    reject("{} needs a multiple of {} channels; got {}", *found, block, dims[1]);
  }
  return *found;
}

PermuteDescription layout_conversion(const std::vector<int64_t>& dims, std::string_view from, std::string_view to,
                                     int element_bytes) {
  std::array orders{plain_layouts(dims.size()).front(), checked_layout_name(from, dims), checked_layout_name(to, dims)};
  std::vector<int64_t> extents = dims;
  if (const int64_t block = std::max(channel_block(orders[1]), channel_block(orders[2])); block > 0) {
    for (std::string& order : orders) order = with_split_channels(order, block == 16);
    extents = {dims[0], dims[1] / block, 8, dims[2], dims[3]};
    if (block == 16) extents.insert(extents.begin() + 2, 2);
  }
  PermuteDescription description{.element_bytes = element_bytes, .axes = permute_axes(orders[1], orders[2])};
  for (const int axis : permute_axes(orders[0], orders[1])) description.in.shape.push_back(extents[axis]);
  return description;
}

}  // namespace tftune

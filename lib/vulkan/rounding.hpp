// Vulkan lets a shader round a sum or a product up or down, unless its module declares a rounding mode, and only some
// devices accept that declaration. So it is added when a module is loaded, which spares the build a second set of them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tftune::vulkan {

/// A module of SPIR-V 1.4 or later, made to round floats of these widths, in bits, to the nearest even value.
std::vector<uint32_t> rounding_to_nearest(std::span<const uint32_t> module, std::span<const uint32_t> widths);

}  // namespace tftune::vulkan

// The SPIR-V that the build compiled from shaders/ and embedded.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tftune::vulkan {

struct Shader {
  std::string_view name;
  std::span<const uint32_t> code;
};

std::span<const Shader> embedded_shaders();

}  // namespace tftune::vulkan

#include "vulkan/rounding.hpp"

namespace tftune::vulkan {

std::vector<uint32_t> rounding_to_nearest(std::span<const uint32_t> module, std::span<const uint32_t> widths) {
  // The numbers are from the SPIR-V specification. An instruction's first word holds its length above its opcode.
  constexpr size_t header_words = 5;
  constexpr uint32_t op_entry_point = 15;
  constexpr uint32_t op_execution_mode = 16;
  constexpr uint32_t op_capability = 17;
  constexpr uint32_t rte_mode = 4462;
  constexpr uint32_t rte_capability = 4467;

  std::vector<uint32_t> code(module.begin(), module.end());
  if (widths.empty()) return code;
  // Capabilities come first, and execution modes follow the entry point, of which our modules have one.
  size_t entry = header_words;
  while ((code.at(entry) & 0xffff) != op_entry_point) entry += code[entry] >> 16;
  const size_t after_entry = entry + (code[entry] >> 16);
  const uint32_t function = code.at(entry + 2);
  for (const uint32_t width : widths) {
    code.insert(code.begin() + after_entry, {4 << 16 | op_execution_mode, function, rte_mode, width});
  }
  code.insert(code.begin() + header_words, {2 << 16 | op_capability, rte_capability});
  return code;
}

}  // namespace tftune::vulkan

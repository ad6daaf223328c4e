#include "ops/adam/arrays.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tftune {

AdamPrecision parse_adam_precision(std::string_view name) {
  return static_cast<AdamPrecision>(
      index_among({"f32", "mixed_bf16", "mixed_f16", "bf16"}, name, "adam: the precision"));
}

int64_t adam_elements(AdamPrecision precision, const AdamArrays<int64_t>& bytes,
                      const AdamArrays<uint64_t>& addresses) {
  if (precision < AdamPrecision::f32 || precision > AdamPrecision::bf16)
    reject("adam: {} is not an AdamPrecision", static_cast<int>(precision));
  const AdamArrays<int64_t> widths = adam_widths(precision);
  const int64_t elements = bytes[adam_array::parameters] / widths[adam_array::parameters];
  for (size_t array = 0; array < adam_array::count; ++array) {
    if (array >= adam_array::max_v && bytes[array] == 0) continue;
    const char* const name = adam_array::names[array];
    const int64_t width = widths[array];
    if (width == 0) reject("adam: only mixed precision has a copy");
    if (bytes[array] % width != 0 || (bytes[array] > 0 && addresses[array] % width != 0))
      reject("adam: {} must be whole floats, aligned to {} bytes", name, width);
    if (bytes[array] != elements * width)
      reject("adam: {} must have {} elements; got {}, at {} bytes each", name, elements, bytes[array] / width, width);
  }
  return elements;
}

bool are_apart(std::span<AdamExtent> extents) {
  std::ranges::sort(extents, {}, &AdamExtent::begin);
  uintptr_t any_end = 0;
  uintptr_t written_end = 0;
  for (const auto& [begin, end, written] : extents) {
    if (begin < (written ? any_end : written_end)) return false;
    any_end = std::max(any_end, end);
    if (written) written_end = end;
  }
  return true;
}

Problem adam_problem(int64_t elements, int64_t tensors, AdamPrecision precision) {
  Problem problem{.shape = {{"n", {std::max<int64_t>(elements, 1)}}, {"tensors", {std::max<int64_t>(tensors, 1)}}}};
  if (precision == AdamPrecision::f32) return problem;
  problem.dtype = precision == AdamPrecision::mixed_f16 ? "f16" : "bf16";
  problem.attributes["master"] = precision == AdamPrecision::bf16 ? "none" : "f32";
  return problem;
}

AdamPrecision adam_precision(const Problem& problem) {
  if (problem.dtype == "f32") return AdamPrecision::f32;
  if (problem.dtype == "f16") return AdamPrecision::mixed_f16;
  const auto master = problem.attributes.find("master");
  return master != problem.attributes.end() && master->second == "f32" ? AdamPrecision::mixed_bf16
                                                                       : AdamPrecision::bf16;
}

}  // namespace tftune

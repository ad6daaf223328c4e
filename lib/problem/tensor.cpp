#include "tftune/tensor.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace tftune {
namespace {

constexpr std::array<std::string_view, 6> dtype_names{"f32", "f64", "i32", "i64", "u32", "u64"};

}  // namespace

std::string to_string(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= dtype_names.size()) reject("{} is not a DType", static_cast<int>(dtype));
  return std::string(dtype_names[index]);
}

DType parse_dtype(std::string_view name) {
  const auto found = std::ranges::find(dtype_names, name);
  if (found == dtype_names.end()) reject("dtype must be one of {}; got '{}'", fmt::join(dtype_names, ", "), name);
  return static_cast<DType>(found - dtype_names.begin());
}

int size_of(DType dtype) { return dtype == DType::f64 || dtype == DType::i64 || dtype == DType::u64 ? 8 : 4; }

}  // namespace tftune

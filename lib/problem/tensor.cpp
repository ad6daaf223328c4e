#include "tftune/tensor.hpp"

#include "base/fail.hpp"

namespace tftune {

static const std::vector<std::string>& dtype_names() {
  static const std::vector<std::string> names{"f32", "f64", "i32", "i64", "u32", "u64"};
  return names;
}

std::string to_string(DType dtype) { return name_among(dtype_names(), dtype, "a DType"); }

DType parse_dtype(std::string_view name) { return DType(index_among(dtype_names(), name, "dtype")); }

int size_of(DType dtype) { return dtype == DType::f64 || dtype == DType::i64 || dtype == DType::u64 ? 8 : 4; }

}  // namespace tftune

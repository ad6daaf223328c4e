#include "bindings/ggml/table.hpp"

#include <algorithm>
#include <array>

namespace tftune::ggml {

extern const OpRow mul_mat_row, mul_mat_id_row;
constexpr std::array op_table{&mul_mat_row, &mul_mat_id_row};

const OpRow* row_for(const Host& host, const Tensor& node, bool packed) {
  const auto* const found = std::ranges::find_if(op_table, [&](const OpRow* row) {
    return (packed || !row->packs) && host.is_op(node, row->op) && node.type == f32_type && host.is_contiguous(&node) &&
           row->serves(host, node);
  });
  return found == op_table.end() ? nullptr : *found;
}

bool op_packs(const Host& host, const Tensor& node) {
  return std::ranges::any_of(op_table, [&](const OpRow* row) { return row->packs && host.is_op(node, row->op); });
}

}  // namespace tftune::ggml

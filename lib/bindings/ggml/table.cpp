#include "bindings/ggml/table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "bindings/ggml/variables.hpp"

namespace tftune::ggml {

extern const OpRow mul_mat_row, mul_mat_id_row, flash_attn_ext_row, gated_delta_net_row, get_rows_row, mul_row;
constexpr std::array op_table{&mul_mat_row,         &mul_mat_id_row, &flash_attn_ext_row,
                              &gated_delta_net_row, &get_rows_row,   &mul_row};

namespace {

std::array<bool, op_table.size()> wanted_rows;

}  // namespace

void choose_rows(const CpuInfo& cpu) {
  // Weights are raced against ggml as they load. The other ops' portable kernels lose even to a ggml without AVX.
  const bool vectors = std::ranges::count(cpu.isa, "avx2") + std::ranges::count(cpu.isa, "asimd") > 0;
  if (!vectors) say("left all but the matrix products to ggml, which is faster without AVX2 or NEON");
  std::set<std::string> words = words_in("TFTUNE_GGML_OPS");
  const bool all = words.erase("all") > 0 || std::ranges::all_of(words, [](auto& word) { return word[0] == '-'; });
  std::vector<std::string> known, left;
  for (const OpRow* row : op_table) {
    const std::string& name = known.emplace_back(in_lower_case(row->op));
    const bool named = words.erase(name) > 0, refused = words.erase("-" + name) > 0;
    const bool asked = (all || named) && !refused;
    wanted_rows[known.size() - 1] = asked && (vectors || row->has_weights);
    if (!asked) left.push_back(name);
  }
  for (const std::string& word : words)
    say(fmt::format("TFTUNE_GGML_OPS names '{}', which is not one of {}", word, fmt::join(known, ", ")));
  if (!left.empty()) say(fmt::format("left {} to ggml, as TFTUNE_GGML_OPS asks", fmt::join(left, ", ")));
}

bool is_wanted(const OpRow& row) { return wanted_rows[std::ranges::find(op_table, &row) - op_table.begin()]; }

const OpRow* row_for(const Host& host, const Tensor& node, bool takes_weights) {
  const auto* const found = std::ranges::find_if(op_table, [&](const OpRow* row) {
    return (row->has_weights ? takes_weights : is_wanted(*row)) && host.is_op(node, row->op) && node.type == f32_type &&
           host.is_contiguous(&node) && row->serves(host, node);
  });
  return found == op_table.end() ? nullptr : *found;
}

bool op_has_weights(const Host& host, const Tensor& node) {
  return std::ranges::any_of(op_table, [&](const OpRow* row) { return row->has_weights && host.is_op(node, row->op); });
}

}  // namespace tftune::ggml

// The register tiles that each ISA offers. This is plain data, so it also answers for ISAs that are not built in.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "machine/isa.hpp"
#include "tftune/gemm.hpp"

namespace tftune {

enum class TileKind {
  panels,  ///< Vectors run along n, over B in packed panels. "6x16".
  direct,  ///< The same over a plain B where it lies, which saves packing when few rows share it. "direct_4x24".
  dot,     ///< Vectors run along k, over a plain A and a transposed B where they lie. "dot_4x3".
};

struct Microkernel {
  std::string name;
  TileKind kind;
  int64_t mr;
  int64_t nv;  ///< Accumulators a row.
  int64_t nr;  ///< Columns: nv vectors of them, or nv for a dot tile.
};

constexpr int64_t max_mr = 14;
constexpr int64_t max_nv = 8;

/// Whether this tile is compiled. It needs its accumulators, the shorter side's operands and one more register.
/// If a tile exists, so do those with fewer rows and those with a single vector, so edges need no padding.
constexpr bool has_tile(Isa isa, TileKind kind, int64_t mr, int64_t nv) {
  const bool wide_registers = vector_registers(isa) == 32;
  const int64_t most_rows = kind != TileKind::panels ? 4 : wide_registers ? max_mr : 6;
  const bool width = nv <= 4 || nv == 8 || (nv == 6 && wide_registers);
  return width && mr <= most_rows && mr * nv + std::min(mr, nv) + 1 <= vector_registers(isa);
}

const std::vector<Microkernel>& microkernels(Isa isa);

/// Null if the ISA has none of that name.
const Microkernel* find_microkernel(Isa isa, const std::string& name);

/// Whether the microkernel can read operands in these forms.
bool reads(const Microkernel& microkernel, MatrixForm a, MatrixForm b);

std::string to_string(MatrixForm form);
MatrixForm form_of(const Problem& problem, const std::string& operand);

}  // namespace tftune

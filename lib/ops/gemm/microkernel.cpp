#include "ops/gemm/microkernel.hpp"

#include <array>

#include "base/text.hpp"

namespace tftune {
namespace {

/// For each width, the most rows that fit; and the single row of a matrix-vector product.
std::vector<Microkernel> list_microkernels(Isa isa) {
  std::vector<Microkernel> list;
  for (const TileKind kind : {TileKind::panels, TileKind::direct, TileKind::dot}) {
    const auto add = [&](int64_t mr, int64_t nv) {
      const int64_t nr = kind == TileKind::dot ? nv : nv * float_lanes(isa);
      const char* prefix = std::array{"", "direct_", "dot_"}.at(static_cast<size_t>(kind));
      list.push_back({fmt::format("{}{}x{}", prefix, mr, nr), kind, mr, nv, nr});
    };
    // A single vector is slow at arithmetic, but cuts a narrow matrix into enough pieces for many threads.
    for (int64_t nv = kind == TileKind::panels ? 1 : 2; nv <= max_nv; ++nv) {
      int64_t mr = 0;
      while (has_tile(isa, kind, mr + 1, nv)) ++mr;
      if (mr > 1) add(mr, nv);
    }
    add(1, 4);
    add(1, max_nv);
  }
  return list;
}

// Made at load time, since a child that is forked while another thread makes a static waits for it for ever.
[[maybe_unused]] const bool microkernels_listed = !microkernels(Isa::portable).empty();

}  // namespace

const std::vector<Microkernel>& microkernels(Isa isa) {
  static const std::array lists{list_microkernels(Isa::portable), list_microkernels(Isa::neon),
                                list_microkernels(Isa::avx2), list_microkernels(Isa::avx512)};
  return lists.at(static_cast<size_t>(isa));
}

const Microkernel* find_microkernel(Isa isa, const std::string& name) {
  const auto found = std::ranges::find(microkernels(isa), name, &Microkernel::name);
  return found == microkernels(isa).end() ? nullptr : &*found;
}

bool reads(const Microkernel& microkernel, MatrixForm a, MatrixForm b) {
  if (microkernel.kind == TileKind::dot) return a == MatrixForm::plain && b == MatrixForm::transposed;
  return microkernel.kind == TileKind::panels || b == MatrixForm::plain;
}

std::string to_string(MatrixForm form) {
  return std::array{"plain", "transposed", "packed"}.at(static_cast<size_t>(form));
}

MatrixForm form_of(const Problem& problem, const std::string& operand) {
  const std::string& form = problem.attributes.at(operand);
  return form == "plain" ? MatrixForm::plain : form == "transposed" ? MatrixForm::transposed : MatrixForm::packed;
}

}  // namespace tftune

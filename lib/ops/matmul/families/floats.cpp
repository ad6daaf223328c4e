#include "ops/matmul/families/floats.hpp"

#include "ops/matmul/packing.hpp"
#include "ops/matmul/transpose.hpp"

namespace tftune {
namespace {

/// Each row in turn has one `Piece` of its bytes.
template <class Piece>
void interleave(const std::byte* rows, int64_t present, int64_t row_bytes, std::byte* panel) {
  constexpr int64_t piece = sizeof(Piece);
  int64_t at = 0;
  for (; present == line_rows && at + 16 <= row_bytes; at += 16) {
    for (int64_t first = 0; first < line_rows; first += 16 / piece) {
      transpose_square<Piece>([&](int64_t row) { return rows + (first + row) * row_bytes + at; },
                              panel + at * line_rows + first * piece, piece * line_rows);
    }
  }
  for (; at < row_bytes; at += piece) {
    for (int64_t row = 0; row < present; ++row)
      std::memcpy(panel + at * line_rows + row * piece, rows + row * row_bytes + at, std::min(piece, row_bytes - at));
  }
}

}  // namespace

void dequantize_floats(const Format& format, const std::byte* blocks, std::span<float> weights) {
  for (float& weight : weights) {
    const auto bits = read_bytes<uint16_t>(blocks);
    weight = format.block_bytes == 4    ? read_bytes<float>(blocks)
             : is_bf16(format.encoding) ? bf16_to_float(bits)
                                        : widen_half(bits);
    blocks += format.block_bytes;
  }
}

void pack_floats(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel) {
  (is_bf16(layout.format.encoding) ? interleave<uint32_t> : interleave<uint16_t>)(blocks, present, layout.row_bytes,
                                                                                  panel);
}

const MatmulKernels& float_kernels_for(const Format& format, Isa isa, Tier tier) {
  return with_isa(isa, []<Isa chosen>() { return float_kernels<chosen>; })(format, tier);
}

}  // namespace tftune

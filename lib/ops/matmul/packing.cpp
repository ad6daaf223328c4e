#include "ops/matmul/packing.hpp"

#include "base/fail.hpp"
#include "ops/matmul/formats.hpp"
#include "ops/product/grid.hpp"
#include "runtime/context.hpp"

namespace tftune {

PanelLayout::PanelLayout(const WeightsDescription& description, Isa kernel_isa)
    : format(require_format(description.format)),
      weights(description),
      isa(kernel_isa),
      packed(format.packs && !description.in_place) {
  weights.format = format.name;
  const auto& [name, n, k, experts, in_place] = weights;
  if (n < 0) reject("matmul: n must be at least 0; got {}", n);
  if (experts < 1 || experts > INT32_MAX) reject("matmul: experts must be from 1 to {}; got {}", INT32_MAX, experts);
  require_whole_blocks("matmul", format, "k", k);
  checked_elements(std::array{k, std::max<int64_t>(n, 1), experts}, "matmul: W");
  checked_elements(std::array{n, experts}, "matmul: the number of W's rows");
  const Encoding& encoding = format.encoding;
  const int64_t groups = divide_up(k, encoding.group);
  rows = format.family->panel_rows(isa);
  row_bytes = stored_bytes(format, k);
  group_bytes = rows / line_rows * encoding.group_bytes();
  panel_bytes = groups * group_bytes;
  const bool wasteful = 10 * divide_up(n, rows) * panel_bytes > 11 * n * stored_bytes(format, groups * encoding.group);
  loose_rows = !packed ? n : wasteful ? n % rows : 0;
  panels = divide_up(n - loose_rows, rows);
  expert_bytes = panels * panel_bytes + loose_rows * row_bytes;
}

void PanelLayout::pack(const std::byte* blocks, int64_t present, std::byte* panel) const {
  if (present < rows || weights.k % format.encoding.group != 0) std::fill_n(panel, panel_bytes, std::byte{});
  format.family->pack(*this, blocks, present, panel);
}

void PanelLayout::check_stored_bytes(int64_t given) const {
  const int64_t expected = weights.experts * weights.n * row_bytes;
  if (given == expected) return;
  reject("matmul: n={},k={}{} takes {} bytes as {}; got {}", weights.n, weights.k,
         weights.experts > 1 ? fmt::format(",experts={}", weights.experts) : "", expected, format.name, given);
}

PackedWeights::PackedWeights(const PackedWeights& other) : layout(other.layout), memory(layout.bytes()) {
  std::copy_n(other.panel(0, 0), layout.bytes(), panel(0, 0));
}

PackedWeights::PackedWeights(const Context& context, std::span<const std::byte> data,
                             const WeightsDescription& description, std::span<std::byte> storage)
    : layout(description, kernel_isa(context)) {
  const int64_t n = description.n;
  layout.check_stored_bytes(std::ssize(data));
  if (description.in_place) {
    if (!storage.empty()) reject("matmul: weights in place take no storage");
    memory = Buffer(std::span(const_cast<std::byte*>(data.data()), data.size()));  // Only packing writes to it.
    return;
  }
  if (storage.data() == nullptr) {
    memory = Buffer(layout.bytes());
  } else {
    if (std::ssize(storage) < layout.bytes())
      reject("matmul: the storage must have at least {} bytes; got {}", layout.bytes(), storage.size());
    if (reinterpret_cast<uintptr_t>(storage.data()) % cache_line_bytes != 0)
      reject("matmul: the storage must start at a multiple of {}", cache_line_bytes);
    memory = Buffer(storage.first(layout.bytes()));
    if (overlap(data, storage.first(layout.bytes()))) reject("matmul: the storage must not overlap the data");
  }
  if (data.empty()) return;
  const int64_t each = divide_up(n, layout.rows);
  parallel_parts(packing_threads(context, std::ssize(data)), description.experts * each, [&](Range share) {
    for (int64_t place = share.begin; place < share.end; ++place) {
      const int64_t expert = place / each;
      const int64_t index = place % each;
      const std::byte* blocks = &data[(expert * n + index * layout.rows) * layout.row_bytes];
      const int64_t present = std::min(layout.rows, n - index * layout.rows);
      if (index < layout.panels) {
        layout.pack(blocks, present, panel(expert, index));
      } else {
        std::copy_n(blocks, present * layout.row_bytes,
                    panel(expert, layout.panels) + (index - layout.panels) * layout.rows * layout.row_bytes);
      }
    }
  });
}

}  // namespace tftune

// Holds weights: packed into the panels of encoding.hpp, or as GGUF stores them.
#pragma once

#include "ops/matmul/format.hpp"

namespace tftune {

/// Where the panels lie. Each expert's matrix is its panels, and then its loose rows. Weights that are not packed
/// have only loose rows.
struct PanelLayout {
  /// Throws if the description is invalid.
  PanelLayout(const WeightsDescription& description, Isa isa);

  /// Packs `present` rows as one panel, with zeros for the rest.
  void pack(const std::byte* blocks, int64_t present, std::byte* panel) const;

  /// Throws unless the tensor takes that many bytes as GGUF stores it.
  void check_stored_bytes(int64_t given) const;

  int64_t bytes() const { return weights.experts * expert_bytes; }

  const Format& format;
  WeightsDescription weights;
  Isa isa;
  bool packed;
  int64_t rows;         ///< In a panel.
  int64_t row_bytes;    ///< As GGUF stores a row.
  int64_t group_bytes;  ///< Of a panel.
  int64_t panel_bytes;
  /// Where padding the last panel would add over a tenth, its rows stay as blocks, and each call packs them.
  int64_t loose_rows;
  int64_t panels;
  int64_t expert_bytes;
};

/// Immutable.
struct PackedWeights {
  PackedWeights(const Context& context, std::span<const std::byte> data, const WeightsDescription& description,
                std::span<std::byte> storage = {});

  /// Copies the data, also from in place, which is much quicker than packing it again.
  PackedWeights(const PackedWeights& other);

  void unpack(std::span<std::byte> data) const;

  /// With the index after the last, the loose rows.
  std::byte* panel(int64_t expert, int64_t index) const {
    return memory.as<std::byte>() + expert * layout.expert_bytes + index * layout.panel_bytes;
  }

  PanelLayout layout;
  Buffer memory;
};

}  // namespace tftune

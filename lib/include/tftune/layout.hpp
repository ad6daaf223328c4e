// Advice on the memory layout in which a network's op runs fastest, and the permutes between layouts.
//
// Images are laid out as "NCHW", "NHWC" or "CHWN", or blocked as oneDNN's "nChw8c" or "nChw16c", which keep groups of
// that many channels innermost. Sequences are laid out as "BSF" (batch first) or "SBF". Extents are always given as N,
// C, H, W or as B, S, F, whatever the layout.
#pragma once

#include "tftune/permute.hpp"

#pragma GCC visibility push(default)
namespace tftune {

enum class LayerKind { conv2d, matmul, batch_norm, layer_norm, attention, elementwise, pooling };

std::string to_string(LayerKind kind);

/// The inverse of to_string. Throws, listing the kinds, for another name.
LayerKind parse_layer_kind(std::string_view name);

/// One op on fp32 data. Setting a field that the op does not have throws.
struct LayerDescription {
  LayerKind op = LayerKind::conv2d;
  std::vector<int64_t> dims{};  ///< The input's; for attention, those of each of Q, K and V.
  int64_t outputs = 0;          ///< conv2d and matmul: the output's channels or features. 0 keeps their number.
  int64_t kernel = 1;           ///< conv2d and pooling: the window's side.
  int64_t stride = 1;           ///< conv2d and pooling.
  bool padded = true;           ///< conv2d and pooling: by (kernel - 1) / 2 on every side.
  int64_t groups = 1;           ///< conv2d.
  int64_t heads = 1;            ///< attention.
  bool transpose_a = false;     ///< matmul: sums over S and gives B, F, outputs. Else it sums over F.
  bool transpose_b = false;     ///< matmul: the weights are stored as in torch.nn.Linear.
  std::string function{};       ///< elementwise: "relu" if empty, "gelu", "bias" or "add". pooling: "max" or "mean".
};

struct LayoutOptions {
  std::string device = "cpu";  ///< "cpu", "gpu" or "gpu:N".
  int threads = 0;             ///< Lowers the context's thread budget; 0 keeps it.
  bool allow_blocked = true;   ///< False for a caller whose kernels take only plain layouts.
};

struct LayoutChoice {
  std::string layout{};
  Source source = Source::built_in;  ///< built_in: nothing was measured on this hardware.
  /// For each layout that was timed, how many times as fast as the rule of thumb's layout it ran. Empty for built_in.
  std::map<std::string, double> speeds{};
  std::string kernels{};  ///< Whose kernels were timed, as in "oneDNN 3.1.1".
  std::string reason{};   ///< For people; the wording may change.
};

/// From the profile's entry for this op or a near one. Without one, a CPU gets what measured best on other CPUs, and a
/// GPU a rule of thumb. Runs nothing.
LayoutChoice choose_layout(const Context& context, const LayerDescription& layer, const LayoutOptions& options = {});

/// The permute that takes a dense tensor from one layout to another. With a blocked layout, its shapes have the
/// channels split into several axes. Throws if a layout does not suit the extents.
PermuteDescription layout_conversion(const std::vector<int64_t>& dims, std::string_view from, std::string_view to,
                                     int element_bytes = 4);

}  // namespace tftune
#pragma GCC visibility pop

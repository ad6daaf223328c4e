// Activations times weights in the formats that models are shipped in: fp32, bf16, fp16 and GGUF's quantised formats.
//
// As in ggml, activations that meet quantised weights are rounded to int8, with a scale for each 32 or 256 of them.
// Those that meet bf16 weights may be rounded to bf16, and AMX may round both operands to bf16, which loses less than
// int8 does. One config gives the same bits on any number of threads.
#pragma once

#include <memory>

#include "tftune/context.hpp"
#include "tftune/tensor.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

struct WeightFormat {
  std::string_view name;  ///< GGUF's name in lower case, such as "q4_k". Functions take it in any case.
  int gguf_type;
  int64_t block_weights;
  int64_t block_bytes;
  bool packs = false;  ///< A copy is put into an order of its own. Else it runs as weights in place do.
};

std::vector<WeightFormat> weight_formats();

/// Whether a model runs over a tenth more slowly on this machine with such weights in place than packed.
bool slow_in_place(const Context& context, std::string_view format);

/// The size of that many weights as GGUF stores them. Throws unless they fill whole blocks.
int64_t weights_bytes(std::string_view format, int64_t weights);

/// Writes f32, bf16, f16, q8_0, q5_0, q4_0, q4_k or q1_0. Throws for a weight that the format cannot hold.
void quantize(std::string_view format, std::span<const float> weights, std::span<std::byte> blocks);
void dequantize(std::string_view format, std::span<const std::byte> blocks, std::span<float> weights);

/// W[n,k], or a stack W[experts,n,k]. k is a whole number of the format's blocks.
struct WeightsDescription {
  std::string format{};
  int64_t n = 0;
  int64_t k = 0;
  int64_t experts = 1;
  bool in_place = false;  ///< The kernels read the caller's own bytes, at any alignment, and nothing is copied.
};

/// A copy of the weights in the order in which kernels read them, or a view of them `in_place`. Either serves every
/// config and any number of rows, so it outlives any retuning. Immutable; copies share the data.
class Weights {
 public:
  /// `data` is the tensor as a GGUF file stores it. The copy goes into `storage` if one is given, which must have
  /// packed_bytes(), start at a multiple of 64, and outlive every copy of this object. In place, `data` must do that.
  Weights(const Context& context, std::span<const std::byte> data, const WeightsDescription& description,
          std::span<std::byte> storage = {});

  /// At most 1.1 times the size of the data, once k is rounded up to a multiple of 32. In place, 0.
  static int64_t packed_bytes(const Context& context, const WeightsDescription& description);

  const WeightsDescription& description() const;
  int64_t bytes() const;  ///< That the kernels read.

  /// Writes the bytes that the weights were made from, so that the caller need not keep them. It is slower than
  /// packing.
  void unpack(std::span<std::byte> data) const;

 private:
  friend class MatmulPlan;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

enum class FloatType { f32, bf16 };

/// Y[m,n] = X[m,k] * W[n,k] transposed + bias.
///
/// For a mixture of experts, set `experts_used`. Each of the m tokens then has that many routes, each of which names an
/// expert and gives a row of Y, so Y is [m * experts_used, n].
struct MatmulDescription {
  WeightsDescription weights{};
  int64_t m = 0;
  FloatType x = FloatType::f32;
  FloatType y = FloatType::f32;
  int64_t ldx = 0;  ///< Elements from one row to the next; 0 for rows without gaps.
  int64_t ldy = 0;
  int64_t experts_used = 0;
  bool x_per_route = false;  ///< X has a row for each route, as for a down projection, and not one for each token.
};

struct MatmulArrays {
  HostInput x;
  HostOutput y;
  std::span<const float> bias{};      ///< Empty, or n values for each expert.
  std::span<const int32_t> routes{};  ///< [m, experts_used]. A route of -1 gives a row of zeros.
};

/// Immutable and safe to share between threads.
class MatmulPlan {
 public:
  MatmulPlan(const Context& context, const MatmulDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static MatmulPlan cached(const Context& context, const MatmulDescription& description,
                           const PlanOptions& options = {});

  /// With quantised weights, a row of X that holds NaN or an infinity gives a row of NaN.
  void run(const Weights& w, const MatmulArrays& arrays, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tftune
#pragma GCC visibility pop

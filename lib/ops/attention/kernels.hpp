// What the plan hands to the kernels of attention.
//
// A *row* is one head of one query. A *granule* is 32 neighbouring keys, whose visibility to a query is one word.
// Logits are kept in units of ln 2, so that their weights are powers of two.
#pragma once

#include "base/arithmetic.hpp"
#include "machine/isa.hpp"
#include "tftune/attention.hpp"

namespace tftune {

/// In the order of cache_types().
enum class CacheType { f16, bf16, f32, q8_0, q4_0 };

constexpr bool is_quantised(CacheType type) { return type >= CacheType::q8_0; }

/// Of that many numbers, which fill whole blocks.
constexpr int64_t row_bytes(CacheType type, int64_t width) {
  if (is_quantised(type)) return width / 32 * (type == CacheType::q8_0 ? 34 : 18);
  return width * (type == CacheType::f32 ? 4 : 2);
}

/// `direct` takes dot products on the cache in place. The others convert a block of it once, for all the rows of a
/// piece, and multiply tiles: of floats, of pairs of bf16, or on AMX.
enum class AttentionMethod { direct, fma, bf16, amx };

constexpr int64_t granule_keys = 32;
constexpr int64_t most_block_keys = 1024;

/// The most vectors of rows in a tile.
constexpr int64_t most_tile_vectors(AttentionMethod method) { return method == AttentionMethod::amx ? 2 : 3; }

/// Whether dot products for the `needed` pairs of a row and a key take less time than tiles, which convert some keys
/// and then compute some pairs. The unit is one dot product. Decoding a key for a group's dot products costs two.
constexpr bool is_direct_faster(AttentionMethod tiles, int64_t group, double needed, double converted,
                                double computed) {
  const double tiled_pair = tiles == AttentionMethod::amx ? 0.07 : tiles == AttentionMethod::bf16 ? 0.25 : 0.4;
  return needed * (1 + 2.0 / group) < 13 * converted + tiled_pair * computed;
}

template <class Byte>
struct AttentionOperand {
  Byte* data;
  CacheType type;
  AttentionStrides strides;

  Byte* row(int64_t sequence, int64_t head, int64_t token) const {
    return data + sequence * strides.sequence + head * strides.head + token * strides.token;
  }
};

/// What a pass over the mask found, so that no piece has to read it again.
struct MaskMap {
  uint32_t* visible;  ///< [sequence, head, granule, query]
  bool* biased;       ///< [sequence, head, query]: the row has a number other than 0 and minus infinity.
  int64_t heads;      ///< 1 unless each head has a mask of its own.
};

/// The checked arguments of one call.
struct AttentionCall {
  AttentionOperand<const std::byte> q, k, v, mask;  ///< The mask's data is null if there is none.
  AttentionOperand<std::byte> y;
  int64_t queries, keys, heads, group, head, value_head;
  float scale;     ///< Of Q. With a soft cap, the products are then the arguments of tanh.
  float soft_cap;  ///< In units of ln 2.
  const float* slopes;
  const float* sinks;
  const int32_t* rows;
  int64_t tile, key_block;
  MaskMap map;
  /// [sequence, query, head, part] of partial_floats(), if the keys are in several parts.
  float* partials;
  int64_t parts;

  int64_t granules() const { return divide_up(keys, granule_keys); }
  int64_t cache_row(int64_t sequence, int64_t key) const { return rows != nullptr ? rows[sequence * keys + key] : key; }
};

/// The floats that a row of this width takes in the scratch.
constexpr int64_t padded(int64_t width) { return round_up(width, 32); }

/// A row's weighted values, then its reference logit and the sum of its weights, in whole cache lines.
constexpr int64_t partial_floats(int64_t value_head) { return padded(value_head) + 16; }

/// The work that one thread does at a time.
struct AttentionPiece {
  int64_t sequence;
  Range kv_heads, queries, granules;
  int64_t part;
};

/// Hands out whole cache lines of a thread's scratch, or with no memory only counts them.
class ScratchCarver {
 public:
  explicit ScratchCarver(std::byte* memory) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    T* const place = memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + bytes_);
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), 64);
    return place;
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_ = 0;
};

struct AttentionKernel {
  /// For a piece of no more queries and key-value heads. It reads only the call's sizes.
  int64_t (*scratch_bytes)(const AttentionCall& call, int64_t queries, int64_t kv_heads);
  void (*run)(const AttentionCall& call, const AttentionPiece& piece, std::byte* scratch);
};

struct AttentionSteps {
  /// Fills in the call's map for these rows of the mask.
  void (*map_mask)(const AttentionCall& call, int64_t sequence, int64_t head, Range queries);
  /// Writes these heads of Y from their parts, in the parts' order.
  void (*join)(const AttentionCall& call, int64_t sequence, int64_t query, Range heads);
};

template <Isa isa>
AttentionKernel direct_attention();

template <Isa isa>
AttentionKernel tiled_attention(AttentionMethod method);

template <Isa isa>
AttentionSteps attention_steps();

}  // namespace tftune

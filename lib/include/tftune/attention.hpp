// softmax(Q K' * scale + mask) V, on a cache of keys and values that the caller owns and that is read where it lies.
//
// Sums are fp32. Some methods round the operands to bf16; docs/reference/attention.md bounds their error. One config
// gives the same bits on any number of threads.
#pragma once

#include <memory>

#include "tftune/context.hpp"
#include "tftune/tensor.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// The types that K and V may have: "f16", "bf16", "f32", "q8_0" and "q4_0". Q, Y and the mask may have the first
/// three.
const std::vector<std::string>& cache_types();

constexpr int64_t max_head_width = 1024;

/// For each sequence: Q[queries, heads, head], K[keys, kv_heads, head] and V[keys, kv_heads, value_head] give
/// Y[queries, heads, value_head]. Each key-value head serves heads / kv_heads neighbouring heads.
struct AttentionDescription {
  int64_t queries = 0;
  int64_t keys = 0;  ///< The config is chosen for this many. The plan runs on any number.
  int64_t heads = 0;
  int64_t kv_heads = 0;    ///< 0 for as many as heads.
  int64_t head = 0;        ///< A multiple of 8, and of 32 for q8_0 and q4_0, up to max_head_width.
  int64_t value_head = 0;  ///< Likewise; 0 for the same as head.
  int64_t sequences = 1;
  std::string cache = "f16";  ///< The type of K.
  std::string value_cache{};  ///< Empty for the same.
  std::string dtype = "f32";  ///< Of Q and Y.
  std::string mask{};         ///< Its type; empty for no mask.
  bool mask_per_head = false;

  bool operator==(const AttentionDescription&) const = default;
};

/// The bytes from one row to the next along each axis. They need no alignment, and must not be negative. In an input, 0
/// repeats a row. A row itself has no gaps.
struct AttentionStrides {
  int64_t token = 0;  ///< From query to query, or from key to key.
  int64_t head = 0;
  int64_t sequence = 0;
};

struct AttentionArrays {
  HostInput q;
  HostInput k;
  HostInput v;
  HostOutput y;
  int64_t keys = 0;

  /// A row of `keys` numbers for each query, which are added to its logits. Minus infinity hides a key, and the cache
  /// may hold anything there. A query that sees no key gives zeros.
  HostInput mask = std::span<const std::byte>();

  /// Where unset, Q, K, V and Y are [sequences, tokens, heads, width] without gaps, and the mask is
  /// [sequences, queries, keys], or with `mask_per_head` [sequences, heads, queries, keys].
  std::optional<AttentionStrides> q_strides{}, k_strides{}, v_strides{}, y_strides{}, mask_strides{};

  std::optional<float> scale{};  ///< Unset for 1 / sqrt(head).
  float soft_cap = 0;            ///< Unless it is 0, a logit x becomes soft_cap * tanh(x / soft_cap) before the mask.
  std::span<const float> slopes{};  ///< Empty, or for each head a positive factor for the mask, as in ALiBi.
  std::span<const float> sinks{};   ///< Empty, or for each head the logit of one more key, whose value is zero.

  /// Empty, or [sequences, keys]: each key's row in K and V, which then have `cache_rows` tokens. A negative one hides
  /// the key. Without strides, all sequences share that cache.
  std::span<const int32_t> rows{};
  int64_t cache_rows = 0;
};

/// Immutable and safe to share between threads.
class AttentionPlan {
 public:
  AttentionPlan(const Context& context, const AttentionDescription& description, const PlanOptions& options = {});

  /// Through the context's plan cache, for rung_of(description.keys) keys. So a growing cache seldom needs a new plan.
  static AttentionPlan cached(const Context& context, const AttentionDescription& description,
                              const PlanOptions& options = {});

  /// The power of two, from 256 up, that stands for this many keys: from over 3/4 of it to 3/2 of it.
  static int64_t rung_of(int64_t keys);

  /// A query that sees NaN or an infinity in the cache may get NaN in all of its row.
  void run(const AttentionArrays& arrays, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes(int64_t keys) const;  ///< For lent threads. It never falls as the keys grow.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tftune
#pragma GCC visibility pop

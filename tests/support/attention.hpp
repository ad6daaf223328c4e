// Seeded inputs for attention, and what a plan must make of them. The reference works in double precision, and decodes
// the arrays by itself.
#pragma once

#include <array>
#include <random>

#include "tftune/attention.hpp"

namespace tftune::test {

/// Rows of one type. They start off any boundary, and the last one ends where the allocation does, so that ASan sees
/// any overrun. Bytes that are never written read as NaN in every type.
class AttentionRows {
 public:
  struct Extents {
    int64_t sequences = 1, tokens = 0, heads = 1, width = 0;
  };

  AttentionRows() = default;

  /// An axis of one row repeats it. `gap` is the bytes between rows, and between the blocks of each axis.
  AttentionRows(std::string type, const Extents& extents, bool heads_first, int64_t gap);

  std::vector<float> read(int64_t sequence, int64_t token, int64_t head) const;
  void write(int64_t sequence, int64_t token, int64_t head, const std::vector<float>& values);

  /// Sets one element, or the scale of its block, to any value.
  void spoil(int64_t sequence, int64_t token, int64_t head, int64_t element, float value);

  bool gaps_untouched() const;

  template <class Visit>
  void for_each_row(const Visit& visit) const {
    for (int64_t sequence = 0; sequence < extents.sequences; ++sequence) {
      for (int64_t token = 0; token < extents.tokens; ++token) {
        for (int64_t head = 0; head < extents.heads; ++head) visit(sequence, token, head);
      }
    }
  }

  std::span<const std::byte> bytes() const { return std::span(storage_).subspan(1); }
  std::span<std::byte> bytes() { return std::span(storage_).subspan(1); }
  bool same_bits(const AttentionRows& other) const { return storage_ == other.storage_; }

  Extents extents;
  AttentionStrides strides;

 private:
  int64_t offset(int64_t sequence, int64_t token, int64_t head) const;
  int64_t bytes_of(int64_t elements) const;

  std::string type_;
  std::vector<std::byte> storage_{std::byte{}};
};

enum class Masking {
  causal,
  window,
  sparse,  ///< Hides runs of keys from all queries, single keys from some, and all keys from a few.
  padded,  ///< One row, of hidden keys at both ends, for all queries of a sequence.
  biased,  ///< Causal, with the distance as a penalty.
  lowest,  ///< Causal, with the type's lowest number for minus infinity. The first query has nothing else.
};

enum class Logits {
  usual,
  huge,       ///< Thousands apart.
  offset,     ///< Hundreds from zero and close to each other, as when one channel of Q and K has outliers.
  scattered,  ///< Like offset, but only for a few queries and for the last keys.
  rising,
  falling,
};

struct AttentionRecipe {
  AttentionDescription description{};  ///< With kv_heads, value_head and value_cache filled in.
  Masking masking = Masking::causal;   ///< If the description has a mask.
  Logits logits = Logits::usual;
  bool strided = false;
  bool listed = false;  ///< The keys are a list of the cache's rows.
  bool v_in_k = false;  ///< Each row of V is the start of K's.
  bool slopes = false;
  bool sinks = false;
  std::optional<float> scale{};
  float soft_cap = 0;
  uint32_t seed = 1;
};

std::string recipe_text(const AttentionRecipe& recipe);

class AttentionCase {
 public:
  explicit AttentionCase(const AttentionRecipe& recipe);

  AttentionRows blank_y() const { return y_; }
  AttentionArrays arrays(AttentionRows& y) const;

  /// Says where y is further from the reference than rounding explains; empty if nowhere.
  std::string fault_in(const AttentionRows& y, bool in_bf16) const;

  /// Puts NaN, infinities and huge numbers in all rows of the cache that no query sees. Returns how many there are.
  int64_t spoil_unseen_rows();

  /// Puts `value` in K or V, at some keys that one query sees and another does not. Returns how many.
  int64_t spoil_partly_seen_rows(bool in_k, float value);

  const AttentionRecipe recipe;

 private:
  struct Expected {
    std::vector<double> values;
    std::array<std::vector<double>, 2> tolerances;  ///< In fp32, and in bf16.
    bool sees_garbage = false;                      ///< Then the row may hold anything.
  };
  using Cache = std::vector<std::vector<float>>;

  AttentionRows make_rows(const std::string& type, const AttentionRows::Extents& extents, bool heads_first = false);
  void fill_inputs();
  void fill_mask();
  int64_t cache_row(int64_t sequence, int64_t key) const;
  std::vector<float> biases(int64_t sequence, int64_t query, int64_t head) const;
  std::vector<int64_t> watchers() const;
  int64_t cache_index(int64_t sequence, int64_t row, int64_t kv_head) const;
  Expected expect_row(int64_t sequence, int64_t query, int64_t head, const Cache& k, const Cache& v) const;
  void expect();

  std::mt19937 random_;
  AttentionRows q_, k_, v_, y_, mask_;
  std::vector<float> slopes_, sinks_;
  std::vector<int32_t> rows_;
  std::vector<Expected> expected_;
  bool garbage_is_nan_ = false;  ///< Then a query that sees it must show it.
};

}  // namespace tftune::test

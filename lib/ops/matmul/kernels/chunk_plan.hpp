// Works out, as the library is compiled, the loads, shuffles and shifts that bring a format's bits into vectors.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune {

/// In a shuffle, this index gives a zero.
constexpr uint8_t no_byte = 0x80;

/// Where a number for each `span` weights of a chunk lies in vectors of `parts` parts. Each part has a stretch of the
/// chunk to itself, in order, so a code always lies in the same part as its scale.
template <class Element, int span, int parts>
struct ChunkOrder {
  static constexpr int slots = 16 / sizeof(Element);  ///< Of a part.
  static constexpr int in_part = chunk_weights / parts / span;
  static constexpr int vectors = (in_part + slots - 1) / slots;
  static constexpr int elements = slots * parts;

  /// The first weight that an element stands for; negative if the element is unused.
  static constexpr int weight(int vector, int element) {
    const int slot = vector * slots + element % slots;
    return slot < in_part ? (element / slots * in_part + slot) * span : -1;
  }
};

/// Each part is loaded from a window of 16 bytes. Then `picks` shuffles it, and the bits are moved and masked. A
/// compiler takes microseconds for each step here, so there are as few as may be.
template <class Element, int span, int parts>
struct FieldPlan : ChunkOrder<Element, span, parts> {
  using Order = ChunkOrder<Element, span, parts>;
  using Order::elements, Order::slots, Order::vectors;
  static constexpr bool shorts = sizeof(Element) == 2;

  /// No window reaches past `limit`. Numbers of 16 bits go `up` bits higher than their fields say.
  template <class FieldOf>
  constexpr FieldPlan(const FieldOf& field_of, int limit, int up) : first(field_of(0)) {
    int starts[vectors][elements]{}, lowest[vectors][parts]{}, highest[vectors][parts]{};
    bool straddles[vectors][elements]{};
    for (int vector = 0; vector < vectors; ++vector) {
      least_bits[vector] = 7;
      for (int part = 0; part < parts; ++part) {
        int low = limit, high = 0;
        for (int at = part * slots, weight = Order::weight(vector, at); at < (part + 1) * slots; ++at, weight += span) {
          const auto [byte, bit, count, to] = at % slots < Order::in_part ? field_of(weight) : formats::no_bits;
          starts[vector][at] = count > 0 ? byte : -1;
          if (count == 0) continue;
          straddles[vector][at] = bit + count > 8;
          low = byte < low ? byte : low;
          high = byte + (bit + count > 8) > high ? byte + (bit + count > 8) : high;
          factors[vector][at] = 1 << (shorts ? to + up - bit : bit);
          if constexpr (shorts) {
            masks[vector][at] = ((1 << count) - 1) << (to + up);
            whole_bytes = whole_bytes && count == 8;
          } else if (at % 4 == 0) {
            word_bits[vector][at / 4] = bit;
            least_bits[vector] = std::min(least_bits[vector], bit);
          } else if (factors[vector][at] != factors[vector][at - 1]) {
            by_words = false;
          }
        }
        lowest[vector][part] = low;
        highest[vector][part] = high;
      }
    }
    for (int vector = 0; vector < vectors; ++vector) {
      for (int part = 0; part < parts; ++part) {
        const int from = windows[vector][part] = std::min(window(lowest, highest, vector, part), limit - 16);
        for (int slot = 0, at = part * slots; slot < slots; ++slot, ++at) {
          const int pick = starts[vector][at] < 0 ? no_byte : starts[vector][at] - from;
          picks[vector][at] = shorts ? pick | (straddles[vector][at] ? pick + 1 : no_byte) << 8 : pick;
          shuffles = shuffles || shorts || pick != slot;
        }
      }
      for (uint32_t& bit : word_bits[vector]) uneven = (bit -= least_bits[vector]) != 0 || uneven;
    }
  }

  formats::Field first;
  int windows[vectors][parts]{};
  Element picks[vectors][elements]{};
  bool shuffles = false;
  /// For 16 bits, what moves a field into place. For a byte, its field's lowest bit.
  Element factors[vectors][elements]{};

  // For 16 bits.
  Element masks[vectors][elements]{};
  bool whole_bytes = true;

  // For bytes.
  bool by_words = true;  ///< The four fields of each word start at one bit: the least of its vector, plus its own.
  int least_bits[vectors]{};
  uint32_t word_bits[vectors][4 * parts]{};
  bool uneven = false;  ///< Not all of word_bits are 0.

 private:
  using Bounds = int[vectors][parts];

  /// Neighbouring parts share a window where they can, and then neighbouring vectors. Both spare loads.
  static constexpr int window(const Bounds& lowest, const Bounds& highest, int vector, int part) {
    for (int wide = parts; wide > 0; wide /= 2) {
      int found = -1;
      for (int deep = 1; deep <= vectors; deep *= 2) {
        int low = INT32_MAX, high = 0;
        for (int at = 0; at < wide * deep; ++at) {
          const int row = vector / deep * deep + at / wide, column = part / wide * wide + at % wide;
          low = lowest[row][column] < low ? lowest[row][column] : low;
          high = highest[row][column] > high ? highest[row][column] : high;
        }
        if (high - low >= 16) break;
        found = low;
      }
      if (found >= 0) return found;
    }
    refuse_format("the fields of neighbouring weights lie over 16 bytes apart");
  }
};

}  // namespace tftune

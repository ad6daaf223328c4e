// Works out, as the library is compiled, the loads, shuffles and shifts that bring a format's bits into vectors.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune {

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

/// Each part is loaded from a window of 16 bytes. Then `picks` shuffles it, and the bits are moved and masked.
template <class Element, int span, int parts>
struct FieldPlan : ChunkOrder<Element, span, parts> {
  using Order = ChunkOrder<Element, span, parts>;
  using Order::elements, Order::slots, Order::vectors;

  /// No window reaches past `limit`.
  template <class FieldOf>
  constexpr FieldPlan(const FieldOf& field_of, int limit) {
    for (int vector = 0; vector < vectors; ++vector) {
      for (int element = 0; element < elements; ++element) {
        const int weight = Order::weight(vector, element);
        fields[vector][element] = weight < 0 ? formats::no_bits : field_of(weight);
      }
    }
    for (int vector = 0; vector < vectors; ++vector) {
      for (int part = 0; part < parts; ++part) windows[vector][part] = std::min(window(vector, part), limit - 16);
      for (int at = 0; at < 16 * parts; ++at) {
        const formats::Field& field = fields[vector][at / sizeof(Element)];
        const int byte = field.byte + static_cast<int>(at % sizeof(Element));
        const bool used = field.count > 0 && byte <= last_byte(field);
        picks[vector][at] = used ? byte - windows[vector][at / 16] : 0x80;
        shuffles = shuffles || picks[vector][at] != at % 16;
      }
    }
  }

  /// A table of `value(field)` for every element.
  template <class Value, class ValueOf>
  constexpr auto table(const ValueOf& value) const {
    std::array<std::array<Value, elements>, vectors> values{};
    for (int at = 0; at < vectors * elements; ++at)
      values[at / elements][at % elements] = static_cast<Value>(value(fields[at / elements][at % elements]));
    return values;
  }

  template <class Test>
  constexpr bool all(const Test& test) const {
    for (int at = 0; at < vectors * elements; ++at) {
      const formats::Field& field = fields[at / elements][at % elements];
      if (field.count > 0 && !test(field, fields[at / elements][at % elements / 4 * 4])) return false;
    }
    return true;
  }

  formats::Field fields[vectors][elements]{};
  int windows[vectors][parts]{};
  uint8_t picks[vectors][16 * parts]{};
  bool shuffles = false;

 private:
  static constexpr int last_byte(const formats::Field& field) { return field.byte + (field.bit + field.count - 1) / 8; }

  /// Neighbouring vectors share a window where they can, which spares loads.
  constexpr int window(int vector, int part) const {
    for (int shared = vectors; shared > 0; shared /= 2) {
      int first = INT32_MAX, last = 0;
      for (int at = 0; at < shared * slots; ++at) {
        const formats::Field& field = fields[vector / shared * shared + at / slots][part * slots + at % slots];
        if (field.count == 0) continue;
        first = std::min(first, field.byte);
        last = std::max(last, last_byte(field));
      }
      if (last - first < 16) return first;
    }
    refuse_format("the fields of neighbouring weights lie over 16 bytes apart");
  }
};

}  // namespace tftune

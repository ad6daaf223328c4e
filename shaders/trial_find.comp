#version 460
// Finds the first and the last element of an output that still holds the tuner's poison in every byte.
#include "common.glsl"

layout(constant_id = 2) const uint ELEMENT_BYTES = 4;

layout(buffer_reference, std430, buffer_reference_align = 8) buffer Pairs { uvec2 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Found {
  uint first;
  uint last_inverted;
};
layout(push_constant, std430) uniform Arguments {
  Pairs from;
  Found found;
  uint elements;
  uint poison;
};

void main() {
  const uint per_pair = 8 / ELEMENT_BYTES;
  const uint pair = group_index() * THREADS + gl_LocalInvocationID.x;
  if (pair * per_pair >= elements) return;
  const uvec2 changed = from.at[pair] ^ poison;
  [[unroll]] for (uint part = 0; part < per_pair; ++part) {
    const uint bit = 8 * ELEMENT_BYTES * part;
    const uint own = ELEMENT_BYTES == 8 ? changed.x | changed.y
                                        : (changed[bit / 32] >> bit % 32) << (32 - 8 * min(ELEMENT_BYTES, 4));
    const uint element = pair * per_pair + part;
    if (own == 0 && element < elements) {
      atomicMin(found.first, element);
      atomicMin(found.last_inverted, ~element);
    }
  }
}

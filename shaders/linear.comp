#version 460
// One element at a time, in the output's order.
#include "elementwise.glsl"

void main() {
  const uint first = group_index() * THREADS * ITEMS + gl_LocalInvocationID.x;
  uint offsets[ITEMS];
  T left[ITEMS];
  T right[ITEMS];
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const Place place = locate(min(first + item * THREADS, total_steps - 1), uvec2(1));
    offsets[item] = place.offsets[0];
    left[item] = load(a, ACCESS_A, place.offsets[1]);
    right[item] = load(b, ACCESS_B, place.offsets[2]);
  }
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    if (first + item * THREADS < total_steps) result.at[offsets[item]] = STORED(apply(left[item], right[item]));
  }
}

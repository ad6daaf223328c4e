#version 460
// A plain copy in 16-byte packs: the bandwidth limit that the tuner compares kernels with.
#include "common.glsl"

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Packs { uvec4 at[]; };
layout(push_constant, std430) uniform Arguments {
  Packs from;
  Packs to;
  uint packs;
};

void main() {
  const uint first = group_index() * THREADS * ITEMS + gl_LocalInvocationID.x;
  uvec4 held[ITEMS];
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) held[item] = from.at[min(first + item * THREADS, packs - 1)];
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    if (first + item * THREADS < packs) to.at[first + item * THREADS] = held[item];
  }
}

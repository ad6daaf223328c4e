#version 460
// Fills the tuner's inputs with seeded random bits, of which the masks keep some and set others.
#include "common.glsl"

layout(buffer_reference, std430, buffer_reference_align = 8) buffer Pairs { uvec2 at[]; };
layout(push_constant, std430) uniform Arguments {
  Pairs to;
  uvec2 keep;
  uvec2 force;
  uint pairs;
  uint seed;
};

void main() {
  const uint pair = group_index() * THREADS + gl_LocalInvocationID.x;
  uvec2 bits = (2 * pair + uvec2(0, 1)) * 0x9E3779B1u + seed * 0x7F4A7C15u;
  bits = (bits ^ (bits >> 15)) * 0x2C1B3C6Du;
  bits = (bits ^ (bits >> 13)) * 0x297A2D39u;
  if (pair < pairs) to.at[pair] = ((bits ^ (bits >> 16)) & keep) | force;
}
